"""The shortest and the longest item to train on, and the tab that shows what they drop."""

import dataclasses
import functools

import ipywidgets as widgets
import numpy as np

from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, plural, require_int
from workbench.units import format_seconds
from workbench.views import html, pictures, summaries
from workbench.views.chart import INK, Boxes, Chart
from workbench.views.lengths import histogram
from workbench.views.number import Number
from workbench.views.panel import row
from workbench.views.tuner.knobs import seconds_in


class LengthLimits:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus, lengths = corpus, corpus.input_lengths
        self._histogram = functools.cache(functools.partial(histogram, corpus))
        self._percentiles = functools.cache(lambda: html.block(summaries.percentiles(corpus)))
        typed = ", or seconds as in 30s" if corpus.unit == "frames" else ""
        self.controls = {
            name: Number(
                f"{name} item",
                0,
                0,
                max(1, int(high)),
                f"Drop items whose input is {beyond}, in {corpus.unit}{typed}.",
                optional=True,
                suffixes=seconds_in(corpus),
            )
            for name, beyond, high in (
                ("shortest", "shorter", np.median(lengths)),
                ("longest", "longer", lengths.max()),
            )
        }
        self.box = widgets.HTML()
        self._last: tuple[Corpus, tuple[int, int], Corpus] = corpus, (0, 0), corpus

    @property
    def limits(self) -> tuple[int, int]:
        """0 is no limit."""
        low, high = (require_int(c.description, c.value or 0, 0) for c in self.controls.values())
        return low, high

    def select(self, corpus: Corpus) -> Corpus:
        """The same object for as long as the corpus and the limits are the same."""
        limits = self.limits
        if self._last[:2] != (corpus, limits):
            kept, lengths = self._kept(), corpus.input_lengths
            if not kept.any():
                raise WorkbenchError(
                    f"no item lies between the shortest and the longest allowed; inputs run from "
                    f"{lengths.min():,} to {lengths.max():,} {corpus.unit}"
                )
            self._last = corpus, limits, corpus if kept.all() else corpus.select(kept)
        return self._last[2]

    def remark(self) -> str:
        """What the limits drop; "" without limits."""
        if not any(self.limits):
            return ""
        corpus, dropped = self._corpus, ~self._kept()
        speech = corpus.unit == "frames"
        sizes = corpus.seconds() if speech else corpus.input_lengths
        lost = float(sizes[dropped].sum())
        amount = f"{format_seconds(lost)} of speech" if speech else plural(int(lost), "token")
        return (
            f"The length limits drop {plural(int(dropped.sum()), 'item')} ({dropped.mean():.1%}) "
            f"and {amount} ({lost / (sizes.sum() or 1):.1%})."
        )

    def chart(self, side: str, step: int, limits: tuple[int, int]) -> Chart:
        """The whole corpus's histogram, shaded where inputs are dropped."""
        chart, (low, high) = self._histogram(side, step), limits
        if side != "input" or not (low or high):
            return chart
        start, stop = chart.x.start, chart.x.stop
        low_edge, high_edge = np.clip(
            [low / step - 0.5, (high or np.inf) / step + 0.5], start, stop
        )
        sides = np.array([start, high_edge]), np.array([low_edge, stop])
        shade = Boxes(*sides, 0, chart.y.stop, INK, "dropped", 0.3)
        return dataclasses.replace(chart, marks=[*chart.marks, shade])

    def show(self, step: int, limits: tuple[int, int]) -> None:
        charts = [(self.chart(side, step, limits), 305) for side in pictures.sides_of(self._corpus)]
        self.box.value = row(charts, 250) + self._percentiles()

    def _kept(self) -> np.typing.NDArray[np.bool_]:
        (low, high), lengths = self.limits, self._corpus.input_lengths
        return np.asarray((lengths >= low) & (lengths <= (high or np.inf)))
