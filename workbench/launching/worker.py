"""One rank's process, as a supervisor starts it.

It imports torch while its job is still being prepared, and takes its orders as bytes on stdin.
"""

import contextlib
import functools
import gc
import importlib
import os
import pickle
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.errors import WorkbenchError, WorkerLost, warnings_to
from workbench.files import write_whole
from workbench.launching.scratch import GIVE_UP, GO, Attempt, Scratch
from workbench.launching.watchdog import Watchdog, exit_now
from workbench.preparing.job import BaseJob, Job
from workbench.runs.output import recording
from workbench.runs.records import Record

if TYPE_CHECKING:
    from workbench.training.group import Group

_OTHER_FAILED = "another rank has failed"
#: Any optimiser imports this, which takes as long as torch. An evaluation does without it.
_FOR_OPTIMIZERS = "torch._dynamo"


def work(job: BaseJob, group: "Group", watchdog: Watchdog, *, supervised: bool) -> Any:
    """Whether a training finished, or an evaluation's results."""
    import torch

    from workbench.evaluation.decoding import validate
    from workbench.evaluation.job import EvalJob
    from workbench.evaluation.judging import work_on_rank
    from workbench.loading.workers import naming_lost_workers
    from workbench.training.loop import Training

    # A confident model's tiny gradients would slow a CPU several times over.
    torch.set_flush_denormal(True)
    if job.config.threads:
        torch.set_num_threads(job.config.threads)
    if isinstance(job, EvalJob):
        return work_on_rank(job, group)
    assert isinstance(job, Job)
    with contextlib.ExitStack() as stack:
        if supervised or not group.rank:  # other machines need not have the folder
            stack.enter_context(recording(job.folder, group.rank, supervised=supervised))
        stack.enter_context(naming_lost_workers(group.rank))
        training = Training(job, group, watchdog.stop, validate)
        watchdog.rescue = training.state.abandon
        return training.run()


def _import_quickly(module: str) -> None:
    """Collecting garbage takes a fifth of the time of importing torch, and finds none."""
    gc.disable()
    importlib.import_module(module)
    gc.freeze()
    gc.enable()


def _obey_supervisor(watchdog: Watchdog, go: threading.Event, scratch: Scratch) -> None:
    """The end of stdin means that the supervisor is dead."""
    while order := os.read(0, 1):
        if order == GO:
            go.set()
        elif order == GIVE_UP:
            watchdog.give_up(_OTHER_FAILED)
        else:
            watchdog.stop.set()
    shutil.rmtree(scratch.path, ignore_errors=True)
    if os.name == "posix":
        os.killpg(0, signal.SIGKILL)  # loader workers too
    os._exit(1)


def main(attempt: Attempt) -> None:
    rank, scratch, code = int(os.environ["RANK"]), Scratch(attempt.path.parent), 0

    def report(record: Record) -> int:
        try:
            attempt.records.append(record)
        except OSError:  # the disk is full
            print(f"{record.level}: {record.message}", file=sys.stderr)
        return 1

    def conclude(reason: str | None) -> int:
        if reason is None:
            write_whole(attempt.result, pickle.dumps(False))
        elif reason != _OTHER_FAILED:  # which the supervisor knows of
            return report(Record.of("error", reason, rank))
        return 0

    watchdog = Watchdog(rank, functools.partial(attempt.post, rank), conclude)
    go = threading.Event()
    watchdog.start()
    threading.Thread(target=_obey_supervisor, args=(watchdog, go, scratch), daemon=True).start()
    try:
        _import_quickly("torch")
        from workbench.training.group import joined

        if not go.is_set():  # the data is still being read, so this time is free
            _import_quickly(_FOR_OPTIMIZERS)
        go.wait()
        scratch.redirect_output()
        with warnings_to(lambda warning: report(Record.of("warning", warning, rank))):
            job = scratch.read("job")
            if isinstance(job, Job):
                _import_quickly(_FOR_OPTIMIZERS)
            with joined(attempt.store.as_uri(), watchdog.pulse) as group:
                result = work(job, group, watchdog, supervised=True)
                if not rank:
                    write_whole(attempt.result, pickle.dumps(result))
    except WorkbenchError as error:
        code = report(Record.of("lost" if isinstance(error, WorkerLost) else "error", error, rank))
    except BaseException as error:
        code = report(Record.of_crash(error, rank))
    with contextlib.suppress(RuntimeError):  # of a data worker that ends meanwhile
        watchdog.close()
    exit_now(code)


if __name__ == "__main__":
    main(Attempt(Path(sys.argv[1]), int(os.environ["WORLD_SIZE"])))
