"""The live view of a training run."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

from workbench.runs.metrics_log import data_advice
from workbench.units import format_seconds
from workbench.views import html
from workbench.views.chart import ACCENT, INK, REAL, TARGET, Chart
from workbench.views.curves import curve_charts
from workbench.views.headlines import SCORES, Headline, count, share
from workbench.views.panel import Panel, button, later, row

if TYPE_CHECKING:
    import pandas as pd

    from workbench.launching.run import Run

_POLL_SECONDS = 1.0
_COLOURS = {"running": REAL, "finished": TARGET, "stopped": INK, "failed": ACCENT}
#: Rates and shares are means over this many of the last rows, so that they hold still.
_RECENT = 20


def run_view(run: "Run") -> dict[str, Any]:
    """The mime bundle of a run: a widget that follows it, a constant text, and a picture."""
    return RunView(run)._repr_mimebundle_()


class RunView(Panel):
    """It follows the run from a timer between cells, and from `wait` while a cell blocks."""

    def __init__(self, run: "Run") -> None:
        self._run, self._lock, self._stopping = run, threading.RLock(), False
        self.status, self.view = widgets.HTML(), widgets.HTML()
        self.bar = widgets.FloatProgress(max=1, layout={"flex": "1", "height": "14px"})
        self.stop = button("Stop", self._stop, "Save a checkpoint and stop.")
        top = widgets.HBox([self.status, self.bar, self.stop], layout={"align_items": "center"})
        super().__init__("<training run>", [top, self.view])
        self.layout.max_width = "800px"
        run.on_poll(self.refresh)
        self._follow()

    def refresh(self, *_: object) -> bool:
        """Show what the run's files say now, and return whether it is still running."""
        with self._lock:
            run = self._run
            state, progress, metrics = run.state, run.progress, run.metrics()
            running = state == "running"
            said = "stopping" if running and self._stopping else state
            said += f", {progress:.0%}" + (f", restarts: {run.restarts}" if run.restarts else "")
            self.status.value = html.block(html.heading(run.name, said))
            self.bar.value, self.bar.style.bar_color = progress, _COLOURS[state]
            self.stop.disabled = self._stopping or run.waiting or not running
            self._curves = curve_charts(metrics)
            parts = [html.tiles(_headlines(metrics, run.scores))]
            if len(metrics):
                lines = (self._curves[i : i + 3] for i in range(0, len(self._curves), 3))
                parts += [row([(c, 780 // len(line)) for c in line], 190) for line in lines]
            elif running:
                parts.append(html.note("Waiting for the first update."))
            if advice := _data_advice(metrics):
                parts.append(html.note(advice))
            if running and run.waiting:
                parts.append(html.note("A cell is waiting for this run. To stop, interrupt it."))
            if run.error:
                parts += [html.alert("The run failed."), html.code(run.error)]
            self.view.value = html.block(*parts)
            return running

    def _charts(self) -> Sequence[Chart]:
        return self._curves

    def _follow(self) -> None:
        if self.refresh():
            later(_POLL_SECONDS, self._follow)

    def _stop(self) -> None:
        self._stopping = True
        self._run.stop(wait=False)
        self.refresh()


def _data_advice(metrics: "pd.DataFrame") -> str | None:
    """From the later half of the run so far, so that it goes once a resume has mended it."""
    rows = metrics.reindex(columns=["seconds", "wait_seconds"]).dropna()
    rows = rows.iloc[len(rows) // 2 :].tail(10 * _RECENT)
    if len(rows) < 2:
        return None
    seconds = rows["seconds"].iloc[-1] - rows["seconds"].iloc[0]
    return data_advice(rows["wait_seconds"].iloc[1:].sum(), seconds)


def _headlines(metrics: "pd.DataFrame", scores: dict[str, dict[str, float]]) -> list[Headline]:
    figures = []
    for column, name, show, unit, rows in (
        ("step", "updates", count, "", 1),
        ("seconds", "time", format_seconds, "", 1),
        ("loss", "loss", "{:.3g}".format, "", 1),
        ("frames_per_second", "real frames or tokens", count, "a second", _RECENT),
        ("padding", "padding", share, "", _RECENT),
    ):
        if column in metrics and len(known := metrics[column].dropna()):
            figures.append(Headline(name, float(known.tail(rows).mean()), show, unit))
    return figures + [
        Headline(f"{data} {name}", value, "{:.3g}".format, unit)
        for data, own in scores.items()
        for score, value in own.items()
        for name, unit in [SCORES.get(score, (score, ""))]
    ]
