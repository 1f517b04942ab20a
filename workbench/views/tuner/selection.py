"""Which items the tuner plans: limits on their length, and a mixture's shares. Each has a tab."""

import functools
from typing import Any

import ipywidgets as widgets
import numpy as np

from workbench.corpus.corpus import Corpus
from workbench.corpus.joining import mix
from workbench.errors import WorkbenchError, plural, require_int
from workbench.units import format_seconds
from workbench.views import corpus_charts, html, summaries
from workbench.views.chart import INK, Boxes, Chart, shorten
from workbench.views.corpus_charts import histogram, sides_of
from workbench.views.panel import Number, row
from workbench.views.snippets import Setting

_ONCE, _TEMPERATURE, _WEIGHTS = "each item once", "temperature", "weights"


class LengthLimits:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus, lengths = corpus, corpus.input_lengths
        self._histogram = functools.cache(functools.partial(histogram, corpus))
        self._percentiles = functools.cache(lambda: html.block(summaries.percentiles(corpus)))
        speech = corpus.unit == "frames"
        typed = ", or seconds as in 30s" if speech else ""
        shift = corpus.frame_shift if speech else None
        self.controls: dict[str, Number] = {}
        ends = ("shortest", "shorter", np.median(lengths)), ("longest", "longer", lengths.max())
        for name, beyond, high in ends:
            tooltip = f"Drop items whose input is {beyond}, in {corpus.unit}{typed}."
            self.controls[name] = Number(
                f"{name} item", 0, 0, max(1, int(high)), tooltip, optional=True, frame_shift=shift
            )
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
        lefts = np.clip([start, (high or np.inf) / step + 0.5], start, stop)
        rights = np.clip([low / step - 0.5, stop], start, stop)
        return chart.with_marks(Boxes(lefts, rights, 0, chart.y.stop, INK, "dropped", 0.3))

    def show(self, step: int) -> None:
        charts = [(self.chart(side, step, self.limits), 305) for side in sides_of(self._corpus)]
        self.box.value = row(charts, 250) + self._percentiles()

    def _kept(self) -> np.typing.NDArray[np.bool_]:
        (low, high), lengths = self.limits, self._corpus.input_lengths
        return np.asarray((lengths >= low) & (lengths <= (high or np.inf)))


class Shares:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus, mixture = corpus, corpus.require_mixture()
        first = mixture.weights or [float(f"{x:.3g}") for x in corpus.shares()["share_of_epoch"]]
        most = max(1, *first)
        self._weights = {
            name: Number(shorten(name, 14), float(weight), 0, most, f"The weight of {name}.")
            for name, weight in zip(mixture.names, first, strict=True)
        }
        tooltip = "1 keeps the corpora's own shares; higher evens them out."
        self._temperature = Number("temperature", float(mixture.temperature or 1), 1, 11, tooltip)
        self._by = widgets.Dropdown(
            options=[_ONCE, _TEMPERATURE, _WEIGHTS],
            value=mixture.setting.partition("=")[0] or _ONCE,
            description="mix by",
            layout={"width": "auto"},
        )
        self.every = [self._by, self._temperature, *self._weights.values()]
        self.epochs = widgets.BoundedIntText(10, min=1, max=10**6, description="run's epochs")
        self._shown = widgets.HTML()
        self.box = widgets.VBox([self.epochs, self._shown])

    @property
    def controls(self) -> dict[str, Any]:
        own = {
            _TEMPERATURE: {"temperature": self._temperature},
            _WEIGHTS: {f"weight {name}": control for name, control in self._weights.items()},
        }
        return {"mix_by": self._by, **own.get(self._by.value, {})}

    def read(self) -> Corpus:
        """The same object for as long as the setting is the same."""
        weights = {name: control.value for name, control in self._weights.items()}
        mixed = mix(
            self._corpus,
            weights=weights if self._by.value == _WEIGHTS else None,
            temperature=self._temperature.value if self._by.value == _TEMPERATURE else None,
        )
        if mixed.require_mixture().setting != self._corpus.require_mixture().setting:
            self._corpus = mixed
        return self._corpus

    def show(self, now: Setting) -> None:
        table = now.plan.shares(self.epochs.value)
        charts = [(chart, 200) for chart in corpus_charts.shares(table, self.epochs.value)]
        self._shown.value = row(charts, 85 + 30 * len(table)) + html.block(html.table(table))
