"""A copy of a run's metrics as TensorBoard's event files."""

import time
from collections.abc import Sequence
from pathlib import Path

from workbench.errors import from_extra
from workbench.runs.history import Row

_SUFFIX = ".workbench"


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
