"""The live view of a training run."""

import contextlib
import threading
from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets

from workbench.errors import WorkbenchError, cause_of, warnings_to
from workbench.launching.other_runs import still_going
from workbench.launching.run import Run
from workbench.runs.folder import RunFolder
from workbench.runs.history import last_scores
from workbench.views import html, run_html
from workbench.views.chart import ACCENT, INK, PADDING, REAL, TARGET, Chart
from workbench.views.curves import curve_charts
from workbench.views.panel import Panel, button, later, row

_POLL_SECONDS = 1.0
_COLOURS = {"running": REAL, "finished": TARGET, "stopped": INK, "failed": ACCENT}
#: With a larger share of skipped updates, the bar has a colour of warning.
_FEW_SKIPPED = 0.01
_MOST_OTHERS = 3


class RunView(Panel):
    """It follows the run from a timer between cells, and from `wait` while a cell blocks.

    The timer goes on after the run has ended, since any process may start it again.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._files, self._lock = run, RunFolder(run.folder), threading.RLock()
        self._stopping = self._was_running = False
        #: Why the last press of a button did nothing.
        self._refusal = ""
        self._others: dict[RunFolder, Any] = {}
        self._status_shown: tuple[int, int] | None = None
        self._heading = self._about = self._failure = self._tiles = ""
        self._curves: list[Chart] = []
        # Apart, since a browser closes a fold whenever the HTML around it changes.
        self.status, self.about, self.failure, self.view, self.warnings, self.prints = (
            widgets.HTML(layout={"margin": "0 2px"}) for _ in range(6)
        )
        self.others = widgets.VBox()
        self.bar = widgets.FloatProgress(max=1, layout={"flex": "1", "height": "14px"})
        self.stop = button("Stop", self._stop, "Save a checkpoint and stop: run.stop()")
        self.resume = button("Resume", self._resume, "Go on from the checkpoint: run.resume()")
        top = widgets.HBox(
            [self.status, self.bar, self.stop, self.resume], layout={"align_items": "center"}
        )
        parts = [top, self.about, self.others, self.failure, self.view, self.warnings, self.prints]
        super().__init__("<training run>", parts)
        self.layout.max_width = "930px"
        run.on_poll(self.refresh)
        self.refresh()
        later(_POLL_SECONDS, self._tick)

    def refresh(self) -> None:
        """Show what the run's files say now."""
        with self._lock:
            self._status_shown = self._status_stamp()
            try:
                self._show_run()
            except (WorkbenchError, OSError) as error:  # its folder is gone, or cannot be read
                self._show_problem(str(error))
            self._save_soon()

    def _show_run(self) -> None:
        run = self._run
        state, metrics = run.state, run.metrics()
        running = state == "running"
        self._stopping &= running
        if running and not self._was_running:
            others = still_going(self._files)[:_MOST_OTHERS]
            self._others = {other: self._other_run(other) for other in others}
            self._refusal = ""
        self._was_running = running
        self._others = {other: box for other, box in self._others.items() if other.in_use}
        self.others.children = [*self._others.values()]

        rows = self._files.read_metrics()
        last = rows[-1] if rows else {}
        progress, skipped, updates = (last.get(k, 0) for k in ("progress", "skipped", "step"))
        text = f"{'stopping' if self._stopping else state}, {progress:.0%}"
        text += f", {skipped:,} of {updates:,} updates skipped" if skipped else ""
        text += f", restarts: {run.restarts}" if run.restarts else ""
        self._heading = html.heading(run.name, text)
        self._about = run_html.about(self._files)
        self._tiles = run_html.tiles(metrics, updates, last_scores(rows))
        self._curves = curve_charts(metrics)
        troubled = skipped > _FEW_SKIPPED * updates and state in ("running", "finished")
        self.bar.value = progress
        self.bar.style.bar_color = PADDING if troubled else _COLOURS[state]

        unfinished = state in ("stopped", "failed")
        obstacle = run.resume_obstacle if unfinished else None
        waiting = [handle for handle in run.handles() if handle.waiting]
        self.stop.disabled = self._stopping or bool(waiting) or not running
        self.resume.disabled = not unfinished or bool(obstacle)
        notes = [html.alert(self._refusal)] if self._refusal else []
        if obstacle:
            notes.append(html.note(f"Resume is off, since {obstacle}."))
        if running and waiting:
            notes.append(run_html.waiting(any(one.stops_on_interrupt for one in waiting)))

        parts = [self._tiles]
        if len(metrics):
            lines = (self._curves[i : i + 3] for i in range(0, len(self._curves), 3))
            parts += [row([(c, 250) for c in line], 200) for line in lines]
        elif running:
            parts.append(html.note("Waiting for the first update."))
        self._failure = run_html.failure(self._files, run.error)
        _fill(self.status, self._heading)
        _fill(self.about, self._about, *notes)
        _fill(self.failure, self._failure)
        _fill(self.view, *parts, run_html.advice(metrics))
        _fill(self.warnings, run_html.warnings(run.warnings))
        _fill(self.prints, run_html.prints(run.prints))

    def _show_problem(self, problem: str) -> None:
        """The last curves stay."""
        self._was_running, self._others, self.others.children = False, {}, []
        self._heading = html.heading(self._run.name)
        self._about = html.alert(html.sentence(problem))
        self.stop.disabled = self.resume.disabled = True
        self.bar.style.bar_color = _COLOURS["failed"]
        _fill(self.status, self._heading)
        _fill(self.about, self._about)

    def _status_stamp(self) -> tuple[int, int] | None:
        """It changes whenever a run starts or ends in the folder."""
        with contextlib.suppress(OSError):
            status = self._files.status.stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def _charts(self) -> Sequence[Chart]:
        return self._curves

    def _saved(self) -> str:
        """What a saved notebook shows beside the charts, without a kernel."""
        return html.block(self._heading, self._about, self._failure, self._tiles)

    def _tick(self) -> None:
        if self.comm is None:  # the widget was closed
            return
        later(_POLL_SECONDS, self._tick)
        if self._was_running or self._others or self._status_stamp() != self._status_shown:
            self.refresh()

    def _stop(self) -> None:
        self._stopping, self._refusal = True, ""
        try:
            self._run.stop(wait=False)
        except WorkbenchError as error:  # as in someone else's folder
            self._stopping, self._refusal = False, f"Could not stop: {error}"
        self.refresh()

    def _resume(self) -> None:
        self.refresh()
        if self.resume.disabled:  # a second click, or the run was started from elsewhere
            return
        self.resume.disabled, self._refusal = True, ""
        self.status.value = html.block(html.heading(self._run.name, "resuming"))
        try:
            with warnings_to(lambda _: None):  # the view shows them, from the run's records
                self._run.resume()
        except Exception as error:  # JupyterLab would hide it in its log console
            self._refusal = f"Could not resume: {cause_of(error)}"
        self.refresh()

    def _other_run(self, other: RunFolder) -> Any:
        def stop() -> None:
            try:
                other.ask_to_stop()
            except WorkbenchError as error:
                self._refusal = f"Could not stop {other.short_path}: {error}"
            else:
                stopper.disabled, stopper.description = True, "Stopping"
            self.refresh()

        text = html.block(html.alert(f"Another run is still going, in {other.short_path}."))
        stopper = button("Stop that run", stop, "It saves a checkpoint first.")
        parts = [widgets.HTML(text, layout={"flex": "1"}), stopper]
        return widgets.HBox(parts, layout={"align_items": "center"})


def _fill(widget: Any, *content: str) -> None:
    widget.value = html.block(*content)
    widget.layout.display = None if any(content) else "none"
