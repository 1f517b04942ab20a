"""Sliders that show what LFR does to one utterance and to a whole epoch."""

from collections.abc import Sequence

import ipywidgets as widgets
import numpy as np

from workbench.batching.balanced import Balanced
from workbench.batching.compare import usual_budget
from workbench.batching.plan import plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_int
from workbench.features.lfr import checked_lfr, lfr
from workbench.views import html, media, pictures
from workbench.views.chart import Chart
from workbench.views.corpus_charts import histogram, lengths_of, sides_of
from workbench.views.headlines import Headline, count, share
from workbench.views.panel import Number, Panel, row


def lfr_sliders(
    corpus: Corpus, strategy: Strategy | None = None, *, m: int = 4, n: int = 3
) -> "LfrSliders":
    """A spectrogram before and after LFR, and the corpus's lengths and padding, as m and n move.

    Padding is that of `strategy`, by default `Balanced` at a usual budget.
    """
    sides_of(corpus)
    if corpus.unit != "frames":
        raise WorkbenchError(f"LFR stacks frames, but {corpus.name} holds tokens; use speech")
    return LfrSliders(corpus, strategy or Balanced(usual_budget(corpus)), *checked_lfr(m, n)[:2])


class LfrSliders(Panel):
    """`controls` has the widgets "m", "n", "item" and "centred"."""

    def __init__(self, corpus: Corpus, strategy: Strategy, m: int, n: int) -> None:
        self._plan = plan(corpus, strategy)
        typical = int(np.argsort(corpus.input_lengths, kind="stable")[len(corpus) * 2 // 3])
        self.controls = {
            "m": Number("stack m", m, 1, 10, "Frames stacked in a row."),
            "n": Number("step n", n, 1, 10, "Frames from one row to the next."),
            "item": Number("item", typical, 0, len(corpus) - 1, bounded=True),
            "centred": widgets.Checkbox(False, description="centred", indent=False),
        }
        for control in self.controls.values():
            control.layout.flex = "1"
            getattr(control, "slider", control).style.description_width = "52px"
            control.observe(lambda _: self._redraw(), "value")
        self.controls["centred"].layout = {"width": "90px"}
        self._view = widgets.HTML(layout={"max_width": "860px"})
        top = widgets.HBox(list(self.controls.values()), layout={"max_width": "860px"})
        super().__init__(f"<LFR sliders of {corpus.name}>", [top, self._view])
        self._redraw()

    def _saved(self) -> tuple[str, Sequence[Chart]]:
        return self._shown

    def _redraw(self) -> None:
        try:
            require_int("item", self.controls["item"].value, 0)
            m, n, _ = checked_lfr(self.controls["m"].value, self.controls["n"].value)
        except WorkbenchError as error:
            self._view.value = html.block(html.alert(str(error)))
            return
        corpus, left = self._plan.corpus, (m - 1) // 2 * self.controls["centred"].value
        rows, _ = lengths_of(corpus, "input", n)
        _, cells = pictures.batch_padding(self._plan, step=n)
        shift = 1000 * corpus.frame_shift
        figures = [
            Headline("a row every", shift * n, count, "ms"),
            Headline("a row covers", shift * m, count, "ms"),
            Headline("median length", float(np.median(rows)), count, "rows"),
            Headline("longest", float(rows.max()), count, "rows"),
            Headline("largest batch", float(cells.max()), count, "rows"),
            Headline("input padding", pictures.padding_share(self._plan, step=n), share),
        ]
        skipped = f"With m below n, {n - m} of every {n} frames are never seen."
        top = html.tiles(figures) + self._spectrograms(m, n, left)
        charts = histogram(corpus, step=n), pictures.cells(self._plan, step=n)
        drawn = row([(chart, 340) for chart in charts], 190)
        self._view.value = html.block(top, drawn, html.alert(skipped) if m < n else "")
        self._shown = html.heading(corpus.name, f"LFR with m={m}, n={n}, left={left}") + top, charts
        self._save_soon()

    def _spectrograms(self, m: int, n: int, left: int) -> str:
        corpus, i = self._plan.corpus, self.controls["item"].value
        try:
            before = corpus.features(i)
        except WorkbenchError as error:
            return html.note(f"No spectrogram: {error}")
        if not before.size:
            return html.note(f"No spectrogram: {corpus.ids[i]} is empty")
        parts = []
        text = "" if corpus.texts is None else f": {corpus.texts[i][:80]}"
        for name, x, height, detail in (
            ("Before", before, 70, corpus.ids[i] + text),
            ("After", lfr(before, m, n, left=left), 130, "on the same scale of time steps"),
        ):
            style = f"width:{len(x) / len(before):.1%};height:{height}px;image-rendering:pixelated"
            parts.append(html.heading(f"{name}: {len(x):,} × {x.shape[1]:,}", detail))
            parts.append(html.image(media.spectrogram(x, before), "png", name, style))
        return "".join(parts)
