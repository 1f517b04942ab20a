"""The live view of a training run."""

import contextlib
import math
import re
import threading
from collections.abc import Sequence
from html import escape
from typing import Any

import ipywidgets as widgets
import pandas as pd

from workbench.errors import WorkbenchError, cause_of, plural, warnings_to
from workbench.launching.background import what_is_saved
from workbench.launching.run import Run
from workbench.models.scores import SCORE_NAMES
from workbench.runs.folder import RunFolder
from workbench.runs.history import Row, last_scores, still_going
from workbench.runs.metrics_log import data_advice
from workbench.units import format_seconds
from workbench.views import html
from workbench.views.chart import ACCENT, INK, PADDING, REAL, TARGET, Chart, cut
from workbench.views.curves import curve_charts, format_score
from workbench.views.headlines import SCORE_UNITS, Headline, count, share
from workbench.views.panel import Panel, button, later, row

_POLL_SECONDS = 1.0
_COLOURS = {"running": REAL, "finished": TARGET, "stopped": INK, "failed": ACCENT}
#: With a larger share of skipped updates, the bar has a colour of warning.
_FEW_SKIPPED = 0.01
_MOST_OTHERS = 3

#: Rates and shares are means over this many of the last rows, so that they hold still.
_RECENT = 20
_WARNINGS_SHOWN, _WARNINGS_FOLDED, _LINES_SHOWN = 3, 100, 8
_LONGEST_ALERT = 400
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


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
        #: What a saved notebook shows beside the charts, without a kernel.
        self._summary = ""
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
        heading, about = html.heading(run.name, text), _about(self._files)
        failure = _failure(self._files, run.error)
        tiles = _tiles(metrics, updates, last_scores(rows))
        self._summary = html.block(heading, about, failure, tiles)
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
            what_to_do = "Interrupting the cell leaves the run going; Stop works after that."
            if any(one.stops_on_interrupt for one in waiting):
                what_to_do = "To stop the run, interrupt the cell."
            notes.append(html.note(f"A cell is waiting for this run. {what_to_do}"))

        parts = [tiles]
        if len(metrics):
            lines = (self._curves[i : i + 3] for i in range(0, len(self._curves), 3))
            parts += [row([(c, 250) for c in line], 200) for line in lines]
        elif running:
            parts.append(html.note("Waiting for the first update."))
        _fill(self.status, heading)
        _fill(self.about, about, *notes)
        _fill(self.failure, failure)
        _fill(self.view, *parts, _advice(metrics))
        _fill(self.warnings, _warnings(run.warnings))
        _fill(self.prints, _prints(run.prints))

    def _show_problem(self, problem: str) -> None:
        """The last curves stay."""
        self._was_running, self._others, self.others.children = False, {}, []
        heading, alert = html.heading(self._run.name), html.alert(html.sentence(problem))
        self._summary = html.block(heading, alert)
        self.stop.disabled = self.resume.disabled = True
        self.bar.style.bar_color = _COLOURS["failed"]
        _fill(self.status, heading)
        _fill(self.about, alert)

    def _status_stamp(self) -> tuple[int, int] | None:
        """It changes whenever a run starts or ends in the folder."""
        with contextlib.suppress(OSError):
            status = self._files.status.stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def _saved(self) -> tuple[str, Sequence[Chart]]:
        return self._summary, self._curves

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


def _about(folder: RunFolder) -> str:
    ranks, launch = folder.read_ranks(), folder.read_launch()
    resumed_from = launch.resumed_from
    parts = [folder.short_path, f"model {folder.read_model_name()}"]
    if ranks:
        parts.append(plural(ranks, "rank"))
    if launch.detached:
        parts.append("detached")
    if resumed_from is not None:
        parts.append(f"resumed from update {resumed_from:,}" if resumed_from else "new run")
    text = escape(_printable(" · ".join(parts)))
    return f'<div style="font-size:12px;overflow-wrap:anywhere">{text}</div>'


def _tiles(metrics: pd.DataFrame, updates: int, scores: Row) -> str:
    figures = [Headline("updates", updates, count)] if updates else []
    speed = "real tokens" if "tokens_seen" in metrics else "real frames"
    for column, name, show, unit, rows in (
        ("seconds", "time", format_seconds, "", 1),
        ("loss", "loss", format_score, "", 1),
        ("frames_per_second", speed, count, "a second", _RECENT),
        ("padding", "padding", share, "", _RECENT),
    ):
        known = metrics[column].dropna()
        if len(known):
            figures.append(Headline(name, float(known.tail(rows).mean()), show, unit))
    for key, value in scores.items():
        data, _, score = key.rpartition("/")
        name, unit = SCORE_NAMES.get(score, score), SCORE_UNITS.get(score, "")
        value = math.nan if value is None else value
        figures.append(Headline(f"{data} {name}", value, format_score, unit))
    return html.tiles(figures)


def _advice(metrics: pd.DataFrame) -> str:
    """From the later half of the run so far, so that it goes once a resume has mended it."""
    rows = metrics[["seconds", "wait_seconds"]].dropna()
    rows = rows.iloc[len(rows) // 2 :].tail(10 * _RECENT)
    if len(rows) < 2:
        return ""
    seconds = rows["seconds"].iloc[-1] - rows["seconds"].iloc[0]
    text = data_advice(rows["wait_seconds"].iloc[1:].sum(), seconds)
    return html.note(text) if text else ""


def _failure(folder: RunFolder, error: str | None) -> str:
    if error is None:
        return ""
    crash = folder.read_crash()
    if crash is None:
        first, _, rest = _printable(error).partition("\n")
        return html.alert(f"The run failed: {first}") + (html.code(rest) if rest else "")
    parts = [_alert(f"The run failed on rank {crash.rank}: {crash.exception}")]
    if crash.place:
        parts.append(html.code(_printable(f"{crash.place}\n{crash.source}")))
    if saved := what_is_saved(folder):
        parts.append(html.note(saved))
    return _spaced([*parts, _folded("Full traceback", crash.traceback)])


def _warnings(texts: Sequence[str]) -> str:
    """The first few, which usually name the cause; and the latest in full, folded."""
    parts = [_alert(text) for text in texts[:_WARNINGS_SHOWN]]
    if len(texts) > _WARNINGS_SHOWN or any(len(text) > _LONGEST_ALERT for text in texts):
        title = f"The last {min(len(texts), _WARNINGS_FOLDED)} in full (run.warnings has all)"
        parts.append(_folded(title, "\n".join(texts[-_WARNINGS_FOLDED:])))
    return _spaced(parts)


def _prints(lines: Sequence[str]) -> str:
    title = html.note("Printed by the model (the last lines; run.log has all)")
    return title + html.code(_printable("\n".join(lines[-_LINES_SHOWN:]))) if lines else ""


def _folded(title: str, text: str) -> str:
    summary = f'<summary style="cursor:pointer;font-size:12px">{escape(title)}</summary>'
    return f"<details>{summary}{html.code(_printable(text))}</details>"


def _spaced(parts: Sequence[str]) -> str:
    return "".join(f'<div style="margin:3px 0">{part}</div>' for part in parts)


def _alert(text: str) -> str:
    return html.alert(_printable(cut(text, _LONGEST_ALERT)))


def _printable(text: str) -> str:
    """Without a terminal's colour codes, or bytes of a file name that are not Unicode."""
    return _TERMINAL_CODES.sub("", text).encode(errors="replace").decode()
