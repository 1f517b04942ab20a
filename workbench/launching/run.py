"""`launch`, and a run's handle, which needs only the run folder, so any process can have one."""

import builtins
import inspect
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.config.load import ConfigLike
from workbench.corpus.corpus import Corpus
from workbench.display import show
from workbench.errors import RankError, WorkbenchError, require_choice, warn
from workbench.files import PathLike, replacing_folder
from workbench.launching.background import FOLDER_LOST
from workbench.launching.starting import (
    Callback,
    Started,
    held_arguments,
    resume_arguments,
    resume_obstacle,
    start,
)
from workbench.preparing.optimizer import OwnOptimizer
from workbench.preparing.splits import DataLike
from workbench.runs.folder import RunFolder
from workbench.runs.history import Row, last_scores, listing, metrics_table, still_going_warning
from workbench.runs.output import read_prints
from workbench.runs.records import Record, RecordFile

if TYPE_CHECKING:
    import pandas as pd

    from workbench.augmentation.augment import Augment
    from workbench.models.custom import ModelLike
    from workbench.preparing.splits import DataLike

_POLL_SECONDS = 0.1
_POLLS_BETWEEN_REDRAWS = 10
_MOST_WARNINGS = 10
#: How long a run may take to see that its folder is gone, and end its ranks.
_ENDING_SECONDS = 1.0
_HANDLES: "weakref.WeakSet[Run]" = weakref.WeakSet()


def launch(
    config: "ConfigLike | ModelLike",
    *,
    nproc: int = 1,
    train: DataLike | None = None,
    train_target: PathLike | None = None,
    valid: DataLike | None = None,
    valid_target: PathLike | None = None,
    out: PathLike | None = None,
    max_steps: int | None = None,
    mode: str = "training",
    set: Mapping[str, Any] | None = None,
    strategy: Strategy | None = None,
    seed: int | None = None,
    lfr: tuple[int, ...] | None = None,
    model: "ModelLike | None" = None,
    detach: bool = False,
    tensorboard: bool | None = None,
    callback: Callback | None = None,
    augment: "Augment | None" = None,
    optimizer: OwnOptimizer | str | None = None,
) -> "Run":
    """Start or resume a training, and return its handle once the data is read and checked.

    Args:
        config: a preset's name, a config file or a dict. A model alone is trained under the
            config that it was built from, or else under "tiny-ctc"; one from `pretrained`, under
            the defaults for fine-tuning.
        nproc: the number of ranks, each on a GPU of its own if there are any.
        train, valid: a corpus or a path, in place of the config's.
        out: the run folder. A run that is there resumes. Without it, each launch starts a new
            run in a new folder under ``runs``.
        max_steps: the total number of updates of the run.
        set: dotted config keys to override, such as ``{"epochs": 20}``.
        strategy, seed, lfr, augment: in place of the config's `batching`, `seed`, `features.lfr`
            and `augment`.
        model: your own torch module, or a class or function of (input_size, vocab_size) that
            builds one. The manual has a page on this.
        optimizer: a name such as "Muon"; or a class or function that builds a torch optimiser, or
            a list of them. It gets the trained weights, or the module if its first argument is
            named `model`, and the schedule's peak as `lr` unless it fixes that itself.
        detach: let the run outlive this process. `Run(folder)` finds it again.
        tensorboard: also write the metrics as event files, in the run folder's ``tensorboard``.
        callback: called with each row of metrics, as a dict of numbers: once, in order, on a
            thread of this process. If it raises, the run gets a warning and goes on.
    """
    run = Run._launched(dict(locals()))
    if advice := still_going_warning(run._files):
        warn(advice)
    return run


class Run:
    """A training, running or not. `launch` returns one, and ``Run(folder)`` reattaches.

    In a notebook it shows itself with live curves, warnings, and Stop and Resume buttons.
    It can stand for its folder, as in ``wb.evaluate(run, corpus)``.

    Attributes:
        folder: the run folder.
        plan: the first epoch as the ranks train on it; None for a handle that was reattached.
    """

    def __init__(self, folder: PathLike) -> None:
        self._run_folder = RunFolder(folder)
        self.folder = self._run_folder.path
        self.name = self._run_folder.read_config().name
        self.plan: Plan | None = None
        # Only if this handle has launched the run.
        self._started: Started | None = None
        self._unreported = RecordFile(self._run_folder.warnings)
        # Whether `wait` is blocking the kernel, which then hears no button.
        self.waiting = False
        self._watchers: builtins.list[Callable[[], object]] = []
        _HANDLES.add(self)

    def __fspath__(self) -> str:
        return str(self._files.path)

    @classmethod
    def _launched(cls, arguments: dict[str, Any]) -> "Run":
        started = start(**arguments)
        return cls(started.folder.path)._follow(started)

    def _follow(self, started: Started) -> "Run":
        self._started, self.plan = started, started.plan
        self._notify()
        return self

    @property
    def _files(self) -> RunFolder:
        if absence := self.absence:
            raise WorkbenchError(absence)
        return self._run_folder

    @property
    def absence(self) -> str | None:
        # What to say of a run that is not in its folder any more.
        if self._run_folder.record.exists() and not self._lost_folder:
            return None
        return (
            f"the run is no longer in {self._run_folder.short_path}. Deleting or moving its folder "
            "ends a run; if it was moved, open it there with wb.Run"
        )

    @property
    def _lost_folder(self) -> bool:
        """Whatever is at that path by now belongs to another run."""
        return bool(self._started and self._started.process.poll() == FOLDER_LOST)

    @property
    def _own_launch_is_going(self) -> bool:
        return bool(self._started and self._started.process.poll() is None)

    @staticmethod
    def list(folder: PathLike = "runs") -> "pd.DataFrame":
        """A row for each run in a folder, or up to three levels below it.

        The columns have its state, its last loss and scores, and the settings in which it
        differs from the others.
        """
        return listing(folder)

    @property
    def state(self) -> str:
        """One of "running", "finished", "stopped" and "failed"."""
        if self.absence:
            return "running" if self._own_launch_is_going else "failed"
        return self._run_folder.state

    @property
    def error(self) -> str | None:
        """Why the run failed. After an exception: that, your own line, then the traceback."""
        if self.state != "failed":
            return None
        killed = "the run was killed, or its folder was moved; launch it again to resume"
        return self.absence or str(self._run_folder.read_status().get("error", killed))

    @property
    def progress(self) -> float:
        """The share of the run that is done."""
        return float(self._last_row.get("progress", 0))

    @property
    def resumed_from(self) -> int | None:
        """The update that the last launch went on from: 0 for a new run, None if not recorded."""
        return self._files.read_launch().resumed_from

    @property
    def skipped(self) -> int:
        """How many of the logged updates left the weights unchanged, as for a NaN loss."""
        return int(self._last_row.get("skipped", 0))

    @property
    def warnings(self) -> builtins.list[str]:
        """The different warnings since the last launch, oldest first."""
        records = self._since_launch(RecordFile(self._files.warnings))
        return [*dict.fromkeys(str(one.message) for one in records)]

    @property
    def prints(self) -> builtins.list[str]:
        """The latest lines that the model has printed since the last launch. run.log has all."""
        return read_prints(self._files)

    @property
    def restarts(self) -> int:
        """How often the ranks were started again, since the launch, after one was killed."""
        return int(self._files.read_status().get("restarts", 0))

    @property
    def pids(self) -> builtins.list[int]:
        """The process ids of the ranks, while they run on this machine."""
        return list(self._run_folder.read_status().get("pids", [])) if self._in_use else []

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """The last validation, by set, as in ``run.scores["valid"]["wer"]``."""
        scores: dict[str, dict[str, float]] = {}
        for key, value in last_scores(self._files.read_metrics()).items():
            data, _, score = key.rpartition("/")
            scores.setdefault(data, {})[score] = value
        return scores

    def metrics(self) -> "pd.DataFrame":
        """A row for each logged update. Scores are in columns such as "valid/wer"."""
        return metrics_table(self._files)

    def wait(self, timeout: float | None = None, *, step: int | None = None) -> "Run":
        """Block until the run ends, or has logged update `step`. A failure raises its error.

        The ranks' first warnings are repeated here; `warnings` has them all.
        Interrupting the wait stops the run too, if this handle started it and it is not detached.
        `timeout` is in seconds, and leaves the run going.
        """
        self.waiting = True
        try:
            self._notify()
            self._poll(timeout, step)
        except KeyboardInterrupt:
            if self.stops_on_interrupt:
                self.stop()
            raise
        finally:
            self.waiting = False
            self._notify()
        records = [] if self.absence else self._since_launch(self._unreported)
        for record in [one for one in records if one.level == "warning"][:_MOST_WARNINGS]:
            warn(record.message)
        if error := self.error:
            raise RankError(error)
        return self

    @property
    def stops_on_interrupt(self) -> bool:
        return self._own_launch_is_going and not (self._started and self._started.launch.detached)

    def stop(self, wait: bool = True) -> "Run":
        """Save a checkpoint and end. `resume` goes on from there.

        If the run fails instead, as on a full disk, that error is raised.
        """
        was_going = self._in_use
        if was_going:
            self._run_folder.ask_to_stop()
        if wait:
            self._poll()
            self._notify()
            error = self.error if was_going and not self.absence else None
            if error:
                raise RankError(error)
        return self

    def resume(self, **changes: Any) -> "Run":
        """Go on from the last checkpoint, in the same folder, and return this handle.

        It keeps the settings of the run's last launch, `detach` too. A handle from ``Run(folder)``
        asks for any corpus or model that was given as an object. So does the one that `launch`
        returned, for an object whose class or function you have edited since.

        Args:
            changes: arguments of `launch`, such as ``max_steps=2000``, ``nproc=4`` or
                ``train=corpus``. The keys of `set` are added to the earlier ones, and
                ``max_steps=None`` lifts an earlier limit.
        """
        known = inspect.signature(launch).parameters.keys() - {"config", "out"}
        for name in changes:
            require_choice("argument of resume", name, sorted(known))
        if self._files.in_use:
            raise WorkbenchError(f"the run in {self.folder} is still going; stop() it first")
        self._poll()
        if changes.get("max_steps", 0) is None:  # to `launch`, None means the config's
            changes["set"] = {"max_steps": None, **(changes.get("set") or {})}
        self._follow(start(**resume_arguments(self._files, self._started, changes), out=self))
        if advice := still_going_warning(self._files):
            warn(advice)
        return self

    @property
    def resume_obstacle(self) -> str | None:
        # Why `resume` would need arguments, which a button cannot give.
        return resume_obstacle(self._files, held_arguments(self._files, self._started))

    def average(
        self,
        epochs: Iterable[int] | None = None,
        *,
        exponential: bool = False,
        train: Corpus | None = None,
        model: "ModelLike | None" = None,
        set: Mapping[str, Any] | None = None,
    ) -> Path:
        """Average the weights after these epochs, for ``checkpoint="average"``.

        Args:
            epochs: counted from 1. By default the last `keep_epochs`.
            exponential: 0.1 of the running average and 0.9 of each newer epoch, not equal shares.
            train, model: what was given to `launch` as objects. Batch normalisation measures its
                statistics afresh on the training data.
            set: dotted config keys to override, such as ``{"allow_changed_code": True}``.
        """
        from workbench.training.average import average

        return average(self._files, epochs, exponential, train, model, set)

    def export(
        self,
        folder: PathLike,
        *,
        checkpoint: PathLike | None = None,
        merge: bool = True,
        blend: float = 1.0,
        model: "ModelLike | None" = None,
        set: Mapping[str, Any] | None = None,
    ) -> Path:
        """Write a fine-tuned model to a new folder, for ``from_pretrained`` and ``pipeline``.

        Args:
            checkpoint: "best", "average", or a checkpoint file. By default the newest.
            merge: add an adapter into the weights. False writes the adapter alone, for peft.
            blend: go only this share of the way from the original weights to the run's.
            model: what was given to `launch`, if it has code of its own.
            set: dotted config keys to override, such as ``{"model.trust_remote_code": True}``.
        """
        from workbench.runs.checkpoints import load_trained

        out = Path(folder).expanduser().absolute()
        if out.exists() and not (out.is_dir() and not any(out.iterdir())):
            raise WorkbenchError(f"{out} exists already; remove it, or name a new folder")
        if blend != 1 and not merge:
            raise WorkbenchError("a blend is of whole weights, so it cannot be an adapter")
        loaded = load_trained(self._files, self._files.read_task(model, set), checkpoint, blend)
        with replacing_folder(out) as unfinished:
            loaded.export(unfinished, merge)
        return out

    def versus_original(
        self,
        test: "DataLike",
        others: "Mapping[str, DataLike] | None" = None,
        *,
        blends: float | Iterable[float] = (),
        nproc: int = 1,
        checkpoint: PathLike | None = None,
        set: Mapping[str, Any] | None = None,
    ) -> "pd.DataFrame":
        """Score a fine-tuned run and its original model, for what was won and what was lost.

        There is a row for each blend, from 0 for the original to 1 for the run. Whisper is also
        scored on the test clips joined into long recordings, and on where its segments end there.

        Args:
            others: further corpora by name, such as speech that it should still recognise. Where
                they name no language, Whisper detects it.
            blends: shares between the two to score as well, as `export` takes them.
        """
        from workbench.launching.versus import versus_original

        if not isinstance(others, Mapping | None):
            raise WorkbenchError(f'expected others as {{"name": corpus}}, got {others!r:.60}')
        return versus_original(self.folder, test, others or {}, blends, nproc, checkpoint, set)

    def __repr__(self) -> str:
        status = self.state
        if self.absence:
            status += ", its folder is gone"
        elif skipped := self.skipped:
            status += f", {skipped:,} of {self._last_row['step']:,} updates skipped"
        return f"<Run {self.name}: {status}>"

    def _ipython_display_(self) -> None:
        show(self, "widget")._ipython_display_()

    def on_poll(self, callback: Callable[[], object]) -> None:
        """Have `wait` call this about once a second, and when it returns."""
        self._watchers.append(callback)

    def handles(self) -> builtins.list["Run"]:
        # All that this process has of the run, since a view shows what any of them does.
        place = self.folder.resolve()
        return [one for one in [*_HANDLES] if one.folder.resolve() == place]

    @property
    def _in_use(self) -> bool:
        return not self._lost_folder and self._run_folder.in_use

    @property
    def _last_row(self) -> Row:
        return (self._files.read_metrics() or [{}])[-1]

    def _since_launch(self, file: RecordFile) -> builtins.list[Record]:
        began = self._files.read_launch().time
        return [record for record in file.read_new() if record.time >= began]

    def _poll(self, timeout: float | None = None, step: int | None = None) -> None:
        began, polls = time.monotonic(), 0
        while self._in_use:
            rows = [] if step is None else self._run_folder.read_metrics()
            if any(row["step"] >= step for row in rows):
                return
            if timeout is not None and time.monotonic() - began > timeout:
                raise _TimeoutError(f"{self.name} is still running after {timeout:g} s")
            time.sleep(_POLL_SECONDS)
            polls += 1
            if polls % _POLLS_BETWEEN_REDRAWS == 0:
                self._notify()
        if self.absence and not (self._own_launch_is_going or self._lost_folder):
            time.sleep(_ENDING_SECONDS)  # there is neither a lock nor a process to wait for
        if self._started:
            self._started.process.wait()
            follower = self._started.follower
            if follower and follower is not threading.current_thread():  # it may stop its run
                follower.join()

    def _notify(self) -> None:
        for handle in self.handles():
            for callback in handle._watchers:
                callback()


class _TimeoutError(WorkbenchError, TimeoutError):
    pass
