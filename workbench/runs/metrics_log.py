"""Rank 0's record of a run: metrics.jsonl, TensorBoard's copy, and lines on the console."""

import math
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError, from_extra
from workbench.runs.folder import RunFolder
from workbench.runs.history import Row, last_scores, metrics_rows
from workbench.runs.output import log_line
from workbench.units import format_seconds

_SECONDS_BETWEEN_LINES = 5
#: Workers start, and caches fill, in a run's first seconds.
_FEWEST_SECONDS = 5
_SUFFIX = ".workbench"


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
        #: Over all ranks, of the updates since the last row.
        self._sums = defaultdict[str, float](float)
        self._printed = -math.inf
        self._append(b"")
        self._events: Any = None
        if tensorboard:
            self._open_events(folder.tensorboard, metrics_rows(folder, unit))

    def close(self) -> None:
        if self._events:
            self._events.close()

    def add(self, **amounts: float) -> None:
        """Count an update's `Statistics`, its `seconds`, or its `loss` and that loss's `count`."""
        for name, amount in amounts.items():
            self._sums[name] += amount

    @property
    def has_loss(self) -> bool:
        """Whether any update since the last row had one."""
        return bool(self._sums["count"])

    def write_updates(self, row: Row) -> None:
        """Complete the row with the means of the updates since the last one."""
        sums, text = self._sums, "skipped"
        if self.has_loss:
            row["loss"] = sums["loss"] / sums["count"]
            text = f"loss {row['loss']:.4g}"
        row["frames_per_second"] = speed = sums["frames"] / sums["seconds"]
        row["padding"] = padding = 1 - sums["frames"] / max(1, sums["cells"])
        row["wait_seconds"] = sums["wait"]
        sums.clear()
        self._write(row)
        if time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._print(row, f"{text}, {speed:,.0f} {self._unit}/s, padding {padding:.1%}")

    def write_scores(self, row: Row, scores: dict[str, float]) -> None:
        self._write(row | scores)
        self._print(row, ", ".join(f"{name} {value:.4g}" for name, value in scores.items()))

    def _write(self, row: Row) -> None:
        self._append(msgspec.json.encode(row) + b"\n")
        if self._events:
            self._add_events([row])

    def _print(self, row: Row, text: str) -> None:
        self._printed = time.monotonic()
        log_line(
            f"{row['progress']:4.0%} {format_seconds(row['seconds']):>8}  "
            f"epoch {row['epoch']}, update {row['step']:,}: {text}"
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

    def _open_events(self, folder: Path, rows: list[Row]) -> None:
        """A resumed run writes its rows anew, so those that a failure undid are not shown twice."""
        for earlier in folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
            earlier.unlink()
        writers = from_extra("torch.utils.tensorboard", "tensorboard")
        self._events = writers.SummaryWriter(str(folder), filename_suffix=_SUFFIX)
        # TensorBoard's relative time is then the training time, without the gaps between launches.
        self._origin = time.time() - (rows[-1]["seconds"] if rows else 0)
        self._add_events(rows)

    def _add_events(self, rows: list[Row]) -> None:
        for row in rows:
            figures = {f"train/{name}": value for name, value in row.items() if name != "step"}
            for tag, value in (last_scores([row]) or figures).items():
                if value is not None:
                    self._events.add_scalar(tag, value, row["step"], self._origin + row["seconds"])
        self._events.flush()
