"""A run's metrics as a table, its last scores, and how much data it has seen."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from workbench.migrations import runs as migrations
from workbench.runs.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
_COLUMNS = (
    *("step", "epoch", "progress", "seconds", "ranks", "rate"),
    *("loss", "frames_per_second", "padding", "wait_seconds", "skipped"),
)
#: By the unit of a corpus's lengths, the column that counts the input so far.
SEEN = {"frames": "hours_seen", "tokens": "tokens_seen"}


def metrics_table(folder: RunFolder) -> "pd.DataFrame":
    """Its ``attrs["folder"]`` lets a plot look up the run's settings."""
    import pandas as pd

    unit = folder.read_unit()
    rows = metrics_rows(folder, unit)
    by_step: dict[int, Row] = {}
    for row in rows:
        by_step.setdefault(row["step"], {}).update(row)
    scores = last_scores(rows)
    # A run's last row has neither loss nor scores if its updates were all skipped.
    measured = [row for row in by_step.values() if "loss" in row or row.keys() & scores.keys()]
    columns = migrations.metric_columns([*_COLUMNS, SEEN[unit], *scores], rows)
    table = pd.DataFrame(measured, columns=columns)
    table.attrs["folder"] = str(folder.path)
    return table


def metrics_rows(folder: RunFolder, unit: str) -> list[Row]:
    """Each with the count of the data seen."""
    return migrations.metrics(folder.read_metrics(), SEEN[unit])


def last_scores(rows: Iterable[Row]) -> Row:
    """By names such as "valid/wer"."""
    return {key: value for row in rows for key, value in row.items() if "/" in key}
