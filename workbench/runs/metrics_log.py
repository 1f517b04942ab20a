"""Rank 0's record of a run: rows of metrics.jsonl, and a line on the console now and then."""

import collections
import math
import time
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.runs.folder import RunFolder
from workbench.runs.history import metrics_rows
from workbench.runs.output import log_line
from workbench.runs.tensorboard import Events
from workbench.units import format_seconds

_SECONDS_BETWEEN_LINES = 5
#: Workers start, and caches fill, in a run's first seconds.
_FEWEST_SECONDS = 5


def data_advice(waited: float, seconds: float) -> str | None:
    """For a run that has mostly waited for data over so many seconds."""
    if seconds < _FEWEST_SECONDS or waited <= seconds / 2:
        return None
    return (
        f"The run waits for data {min(1, waited / seconds):.0%} of the time. Raise data.workers if "
        "there are cores to spare, or compute the features once with wb.cache_features."
    )


class MetricsLog:
    """Rows after the first `size` bytes go, since a resumed run does those updates again."""

    def __init__(self, folder: RunFolder, size: int, unit: str, tensorboard: bool) -> None:
        path = folder.metrics
        self._path, self._unit = path, unit
        self.size = min(size, path.stat().st_size) if path.exists() else 0
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._printed = -math.inf
        self._waited, self._seconds, self._advised = 0.0, 0.0, False
        self._append(b"")
        self._events = None
        if tensorboard:
            self._events = Events(folder.tensorboard, metrics_rows(folder, unit))

    def close(self) -> None:
        if self._events:
            self._events.close()

    def add(self, **amounts: float) -> None:
        """One update's loss, count, frames, cells, wait and seconds, summed over ranks."""
        for name, amount in amounts.items():
            self._sums[name] += amount
        self._waited += amounts.get("wait", 0)
        self._seconds += amounts.get("seconds", 0)
        if not self._advised and self._seconds > 60:
            self._advised = True
            if advice := data_advice(self._waited, self._seconds):
                log_line(advice)

    @property
    def has_loss(self) -> bool:
        """Whether any update since the last row had one."""
        return bool(self._sums["count"])

    def write(self, place: dict[str, Any], scores: dict[str, float] | None = None) -> None:
        """A row of the updates since the last one, or of validation scores."""
        row, sums = dict(place), self._sums
        if scores is not None:
            row |= scores
            said = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
        else:
            if self.has_loss:
                row["loss"] = sums["loss"] / sums["count"]
            row |= {
                "frames_per_second": sums["frames"] / sums["seconds"],
                "padding": 1 - sums["frames"] / max(1, sums["cells"]),
                "wait_seconds": sums["wait"],
            }
            said = f"loss {row['loss']:.4g}" if "loss" in row else "skipped"
            said += (
                f", {row['frames_per_second']:,.0f} {self._unit}/s, padding {row['padding']:.1%}"
            )
            sums.clear()
        self._append(msgspec.json.encode(row) + b"\n")
        if self._events:
            self._events.add(row)
        if scores is not None or time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            log_line(
                f"{row['progress']:4.0%} {format_seconds(row['seconds']):>8}  "
                f"epoch {row['epoch']}, update {row['step']:,}: {said}"
            )

    def _append(self, line: bytes) -> None:
        try:
            with self._path.open("ab") as file:
                file.truncate(self.size)
                file.write(line)
        except OSError as error:
            raise WorkbenchError(
                f"cannot write {self._path}: {error.strerror}; the checkpoints are intact"
            ) from error
        self.size += len(line)
