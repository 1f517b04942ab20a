"""The handle of a run. It knows only what the run folder says, so any process can have one."""

import contextlib
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus
from workbench.errors import RankError, WorkbenchError, warn
from workbench.files import PathLike, write_whole
from workbench.launching.supervisor import Process
from workbench.runs.folder import RunFolder
from workbench.runs.records import RecordFile

if TYPE_CHECKING:
    import pandas as pd

    from workbench.models.custom import ModelLike

_POLL_SECONDS = 0.1
_POLLS_BETWEEN_REDRAWS = 10
_MOST_WARNINGS = 10
_COLUMNS = (
    *("step", "epoch", "progress", "seconds", "ranks", "rate"),
    *("loss", "frames_per_second", "padding", "wait_seconds"),
)


class Run:
    """A training, running or not. `launch` returns one, and ``Run(folder)`` reattaches.

    In a notebook it shows itself with live curves, progress and a stop button.

    Attributes:
        folder: the run folder.
        plan: the first epoch as the ranks train on it; None for a handle that was reattached.
    """

    def __init__(self, folder: PathLike) -> None:
        self._files = RunFolder(folder)
        self.folder = self._files.path
        self.name = self._files.read_config().name
        self.plan: Plan | None = None
        self._process: Process | None = None
        self._detached = True
        self._warnings = RecordFile(self._files.warnings)
        # Whether `wait` is blocking the kernel, which then hears no button.
        self.waiting = False
        self._watchers: list[Callable[[], object]] = []

    @property
    def state(self) -> str:
        """One of "running", "finished", "stopped" and "failed"."""
        if self._files.in_use:
            return "running"
        said = str(self._files.read_status().get("state", "stopped"))
        return "failed" if said == "running" else said

    @property
    def error(self) -> str | None:
        """Why the run failed, with the rank's traceback if it has one."""
        if self.state != "failed":
            return None
        unsaid = "the run's processes were killed; launch it again to resume"
        return str(self._files.read_status().get("error", unsaid))

    @property
    def progress(self) -> float:
        """The share of the run that is done."""
        rows = self._files.read_metrics()
        return float(rows[-1]["progress"]) if rows else 0.0

    @property
    def restarts(self) -> int:
        """How often the ranks were started again, since the launch, after one was killed."""
        return int(self._files.read_status().get("restarts", 0))

    @property
    def pids(self) -> list[int]:
        """The process ids of the ranks, while they run on this machine."""
        return list(self._files.read_status().get("pids", [])) if self._files.in_use else []

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """The last validation, by set: ``{"valid": {"wer": 3.1, "cer": 2.4}}``."""
        scores: dict[str, dict[str, float]] = {}
        for row in self._files.read_metrics():
            for key in row:
                if "/" in key:
                    data, _, score = key.rpartition("/")
                    scores.setdefault(data, {})[score] = row[key]
        return scores

    def metrics(self) -> "pd.DataFrame":
        """A row for each logged update. Scores are in columns such as "valid/wer"."""
        import pandas as pd

        by_step: dict[int, dict[str, Any]] = {}
        for row in self._files.read_metrics():
            by_step.setdefault(row["step"], {}).update(row)
        scores = dict.fromkeys(key for row in by_step.values() for key in row if "/" in key)
        return pd.DataFrame(list(by_step.values()), columns=[*_COLUMNS, *scores])

    def wait(self, timeout: float | None = None, *, step: int | None = None) -> "Run":
        """Block until the run ends, or has logged update `step`. A failure raises its error.

        The ranks' first warnings are repeated here; warnings.jsonl has them all.
        Interrupting the wait stops the run too, unless it is detached. `timeout` is in seconds,
        and leaves the run going.
        """
        self.waiting = True
        try:
            self._poll(timeout, step)
        except KeyboardInterrupt:
            if not self._detached:
                self.stop()
            raise
        finally:
            self.waiting = False
            self._notify()
        for record in self._warnings.read_new()[:_MOST_WARNINGS]:
            warn(record.message)
        if error := self.error:
            raise RankError(error)
        return self

    def stop(self, wait: bool = True) -> "Run":
        """Save a checkpoint and end. Launching again with the same folder goes on from there."""
        if self._files.in_use:
            write_whole(self._files.stop, "")
        if wait:
            self._poll(None, None)
            self._notify()
        return self

    def average(
        self,
        epochs: Iterable[int] | None = None,
        *,
        exponential: bool = False,
        train: Corpus | None = None,
        model: "ModelLike | None" = None,
    ) -> Path:
        """Average the weights after these epochs, for ``checkpoint="average"``.

        Args:
            epochs: counted from 1. By default all that were kept, the last `keep_epochs`.
            exponential: 0.1 of the running average and 0.9 of each newer epoch, not equal shares.
            train, model: what was given to `launch` as objects. Batch normalisation measures its
                statistics afresh on the training data.
        """
        from workbench.training.average import average

        return average(self._files, epochs, exponential, train, model)

    def export(
        self,
        folder: PathLike,
        *,
        checkpoint: PathLike | None = None,
        merge: bool = True,
        model: "ModelLike | None" = None,
    ) -> Path:
        """Write a fine-tuned model to a new folder, for ``from_pretrained`` and ``pipeline``.

        Args:
            checkpoint: "best", "average", or a checkpoint file. By default the newest.
            merge: add an adapter into the weights. False writes the adapter alone, for peft.
            model: what was given to `launch`, if it has code of its own.
        """
        from workbench.training.trained import export

        return export(self._files, Path(folder).expanduser().absolute(), checkpoint, merge, model)

    def __repr__(self) -> str:
        return f"<Run {self.name}: {self.state}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        from workbench.views.live import run_view

        return run_view(self)

    def on_poll(self, callback: Callable[[], object]) -> None:
        """Have `wait` call this about once a second, and when it returns."""
        self._watchers.append(callback)

    def _poll(self, timeout: float | None, step: int | None) -> None:
        began, polls = time.monotonic(), 0
        while self._files.in_use:
            if step is not None and any(row["step"] >= step for row in self._files.read_metrics()):
                break
            if timeout is not None and time.monotonic() - began > timeout:
                raise _TimeoutError(f"{self.name} is still running after {timeout:g} s")
            time.sleep(_POLL_SECONDS)
            if (polls := polls + 1) % _POLLS_BETWEEN_REDRAWS == 0:
                self._notify()
        else:
            if self._process:
                with contextlib.suppress(OSError):
                    self._process.wait()

    def _notify(self) -> None:
        for callback in self._watchers:
            callback()


class _TimeoutError(WorkbenchError, TimeoutError):
    pass
