"""The parts of a run's view that are text: what it is, its figures, and what went wrong."""

import math
import re
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from workbench.errors import plural
from workbench.launching.background import what_is_saved
from workbench.models.scores import SCORE_NAMES
from workbench.runs.folder import RunFolder
from workbench.runs.history import Row
from workbench.runs.metrics_log import data_advice
from workbench.units import format_seconds
from workbench.views import html
from workbench.views.curves import format_score
from workbench.views.headlines import SCORE_UNITS, Headline, count, share

if TYPE_CHECKING:
    import pandas as pd

#: Rates and shares are means over this many of the last rows, so that they hold still.
_RECENT = 20
_WARNINGS_SHOWN, _WARNINGS_FOLDED, _LINES_SHOWN = 3, 100, 8
_LONGEST_ALERT = 400
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def about(folder: RunFolder) -> str:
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


def waiting(interrupt_stops: bool) -> str:
    what_to_do = "Interrupting the cell leaves the run going; Stop works after that."
    if interrupt_stops:
        what_to_do = "To stop the run, interrupt the cell."
    return html.note(f"A cell is waiting for this run. {what_to_do}")


def tiles(metrics: "pd.DataFrame", updates: int, scores: Row) -> str:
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


def advice(metrics: "pd.DataFrame") -> str:
    """From the later half of the run so far, so that it goes once a resume has mended it."""
    rows = metrics[["seconds", "wait_seconds"]].dropna()
    rows = rows.iloc[len(rows) // 2 :].tail(10 * _RECENT)
    if len(rows) < 2:
        return ""
    seconds = rows["seconds"].iloc[-1] - rows["seconds"].iloc[0]
    text = data_advice(rows["wait_seconds"].iloc[1:].sum(), seconds)
    return html.note(text) if text else ""


def failure(folder: RunFolder, error: str | None) -> str:
    if error is None:
        return ""
    crash = folder.read_crash()
    if crash is None:
        first, _, rest = _printable(error).partition("\n")
        return html.alert(f"The run failed: {first}") + (html.code(rest) if rest else "")
    parts = [html.alert(_cut(f"The run failed on rank {crash.rank}: {crash.exception}"))]
    if crash.place:
        parts.append(html.code(_printable(f"{crash.place}\n{crash.source}")))
    if saved := what_is_saved(folder):
        parts.append(html.note(saved))
    return _spaced([*parts, _folded("Full traceback", crash.traceback)])


def warnings(texts: Sequence[str]) -> str:
    """The first few, which usually name the cause; and the latest in full, folded."""
    parts = [html.alert(_cut(text)) for text in texts[:_WARNINGS_SHOWN]]
    if len(texts) > _WARNINGS_SHOWN or any(len(text) > _LONGEST_ALERT for text in texts):
        title = f"All {len(texts):,} warnings" if len(texts) > 1 else "The whole warning"
        if len(texts) > _WARNINGS_FOLDED:
            title = f"The last {_WARNINGS_FOLDED} of {len(texts):,} warnings (run.warnings has all)"
        parts.append(_folded(title, "\n".join(texts[-_WARNINGS_FOLDED:])))
    return _spaced(parts)


def prints(lines: Sequence[str]) -> str:
    if not lines:
        return ""
    title = "Printed by the model"
    if len(lines) > _LINES_SHOWN:
        title += f" (the last {_LINES_SHOWN} lines; run.log has all)"
    return html.note(title) + html.code(_printable("\n".join(lines[-_LINES_SHOWN:])))


def _folded(title: str, text: str) -> str:
    summary = f'<summary style="cursor:pointer;font-size:12px">{escape(title)}</summary>'
    return f"<details>{summary}{html.code(_printable(text))}</details>"


def _spaced(parts: Sequence[str]) -> str:
    return "".join(f'<div style="margin:3px 0">{part}</div>' for part in parts)


def _cut(text: str) -> str:
    return _printable(text if len(text) <= _LONGEST_ALERT else text[:_LONGEST_ALERT] + "…")


def _printable(text: str) -> str:
    """Without a terminal's colour codes, or bytes of a file name that are not Unicode."""
    return _TERMINAL_CODES.sub("", text).encode(errors="replace").decode()
