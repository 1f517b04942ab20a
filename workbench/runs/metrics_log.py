"""Rank 0's record of a run: metrics.jsonl, TensorBoard's copy, and lines on the console."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from workbench.errors import WorkbenchError, from_extra
from workbench.runs.folder import RunFolder
from workbench.runs.history import Row, metrics_rows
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


@dataclass
class _Sums:
    """Over the updates since the last row."""

    loss: float = 0.0
    count: float = 0.0
    frames: float = 0.0
    cells: float = 0.0
    wait: float = 0.0
    seconds: float = 0.0


class MetricsLog:
    """Rows after the first `size` bytes go, since a resumed run does those updates again."""

    def __init__(self, folder: RunFolder, size: int, unit: str, tensorboard: bool) -> None:
        path = folder.metrics
        self._path, self._unit = path, unit
        self.size = min(size, path.stat().st_size) if path.exists() else 0
        self._sums = _Sums()
        self._printed = -math.inf
        self._waited, self._seconds, self._advised = 0.0, 0.0, False
        self._append(b"")
        self._events = None
        if tensorboard:
            self._events = Events(folder.tensorboard, metrics_rows(folder, unit))

    def close(self) -> None:
        if self._events:
            self._events.close()

    def add(self, frames: float, cells: float, wait: float, seconds: float) -> None:
        """Count an update, over all ranks. `cells` are its frames with their padding."""
        self._sums.frames += frames
        self._sums.cells += cells
        self._sums.wait += wait
        self._sums.seconds += seconds
        self._waited += wait
        self._seconds += seconds
        if not self._advised and self._seconds > 60:
            self._advised = True
            if advice := data_advice(self._waited, self._seconds):
                log_line(advice)

    def add_loss(self, total: float, count: float) -> None:
        self._sums.loss += total
        self._sums.count += count

    @property
    def has_loss(self) -> bool:
        """Whether any update since the last row had one."""
        return bool(self._sums.count)

    def write_updates(self, row: Row) -> None:
        """Complete the row with the means of the updates since the last one."""
        sums, text = self._sums, "skipped"
        if self.has_loss:
            row = row | {"loss": sums.loss / sums.count}
            text = f"loss {row['loss']:.4g}"
        speed, padding = sums.frames / sums.seconds, 1 - sums.frames / max(1, sums.cells)
        self._sums = _Sums()
        self._write(
            row | {"frames_per_second": speed, "padding": padding, "wait_seconds": sums.wait}
        )
        if time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._print(row, f"{text}, {speed:,.0f} {self._unit}/s, padding {padding:.1%}")

    def write_scores(self, row: Row, scores: dict[str, float]) -> None:
        self._write(row | scores)
        self._print(row, ", ".join(f"{name} {value:.4g}" for name, value in scores.items()))

    def _write(self, row: Row) -> None:
        self._append(msgspec.json.encode(row) + b"\n")
        if self._events:
            self._events.add(row)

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


def require_tensorboard() -> None:
    from_extra("tensorboard", "tensorboard")


class Events:
    """A resumed run writes its rows anew, so those that a failure undid are not shown twice."""

    def __init__(self, folder: Path, rows: Sequence[Row]) -> None:
        for earlier in folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
            earlier.unlink()
        writers = from_extra("torch.utils.tensorboard", "tensorboard")
        self._writer = writers.SummaryWriter(str(folder), filename_suffix=_SUFFIX)
        # TensorBoard's relative time is then the training time, without the gaps between launches.
        self._origin = time.time() - (rows[-1]["seconds"] if rows else 0)
        self._written: dict[str, int] = {}
        self.add(*rows)

    def add(self, *rows: Row) -> None:
        for row in rows:
            for name, value in row.items():
                # A row of scores repeats the place of the row before it.
                if name != "step" and value is not None and self._written.get(name) != row["step"]:
                    self._written[name] = row["step"]
                    tag = name if "/" in name else f"train/{name}"
                    self._writer.add_scalar(tag, value, row["step"], self._origin + row["seconds"])
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
