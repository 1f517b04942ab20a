"""A run's metrics as a table, its last scores, and how much data it has seen."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from workbench.runs.folder import RunFolder
from workbench.units import USUAL_SHIFT

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
_COLUMNS = (
    *("step", "epoch", "progress", "seconds", "ranks", "rate"),
    *("loss", "frames_per_second", "padding", "wait_seconds"),
)
#: By the unit of a corpus's lengths, the column that counts the input so far.
SEEN = {"frames": "hours_seen", "tokens": "tokens_seen"}


def metrics_table(folder: RunFolder) -> "pd.DataFrame":
    """Its ``attrs["folder"]`` lets a plot look up the run's settings."""
    import pandas as pd

    rows, unit = folder.read_metrics(), folder.read_unit()
    by_step: dict[int, Row] = {}
    for row in with_data_seen(rows, unit):
        by_step.setdefault(row["step"], {}).update(row)
    scores = last_scores(rows)
    # A run's last row has neither loss nor scores if its updates were all skipped.
    measured = [row for row in by_step.values() if "loss" in row or row.keys() & scores.keys()]
    skipped = ["skipped"] if not rows or "skipped" in rows[-1] else []  # not in earlier releases
    table = pd.DataFrame(measured, columns=[*_COLUMNS, *skipped, SEEN[unit], *scores])
    table.attrs["folder"] = str(folder.path)
    return table


def with_data_seen(rows: Iterable[Row], unit: str) -> list[Row]:
    """The rows of earlier releases lack that count, which follows from their speed and time."""
    column, scale = SEEN[unit], USUAL_SHIFT / 3600 if unit == "frames" else 1
    whole, seen, seconds, speed = [], 0.0, 0.0, 0.0
    for row in rows:
        speed = row.get("frames_per_second") or speed
        seen = row.get(column, seen + speed * (row["seconds"] - seconds) * scale)
        seconds = row["seconds"]
        whole.append(row | {column: seen})
    return whole


def last_scores(rows: Iterable[Row]) -> Row:
    """By names such as "valid/wer"."""
    return {key: value for row in rows for key, value in row.items() if "/" in key}
