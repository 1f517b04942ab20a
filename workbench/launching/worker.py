"""One rank's process, started by a supervisor or by torchrun."""

import contextlib
import functools
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.errors import WorkbenchError, warnings_to
from workbench.runs.records import Level, Record, RecordFile

if TYPE_CHECKING:
    from workbench.training.group import Group
    from workbench.training.job import BaseJob


def work(job: "BaseJob", group: "Group", stop: threading.Event) -> Any:
    """Whether a training finished, or an evaluation's results."""
    import torch

    from workbench.evaluation.decoding import validate
    from workbench.evaluation.job import EvalJob
    from workbench.evaluation.run import evaluate_on_rank
    from workbench.training.job import Job
    from workbench.training.loop import Training

    # A confident model's tiny gradients would slow a CPU several times over.
    torch.set_flush_denormal(True)
    if job.config.threads:
        torch.set_num_threads(job.config.threads)
    if isinstance(job, EvalJob):
        return evaluate_on_rank(job, group)
    assert isinstance(job, Job)
    return Training(job, group, stop, validate).run()


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR"))


def join_torchrun(prepare: Callable[[], "BaseJob"]) -> tuple[Any, bool]:
    """Rank 0 prepares the job and holds its folder. Returns the result, and whether this is it."""
    stop = _stop_on_signals()
    import cloudpickle

    from workbench.training.group import joined
    from workbench.training.job import Job

    with contextlib.ExitStack() as stack:
        group, payload = stack.enter_context(joined()), None
        if not group.rank:
            try:
                job = prepare()
                if isinstance(job, Job):
                    stack.enter_context(job.folder.locked(10))
                    job.folder.take(job.identity)
                    job.folder.write_status(state="running", nproc=group.size)
                    print(job.summary(group.size), flush=True)
                payload = cloudpickle.dumps(job)
            except WorkbenchError as error:
                payload = cloudpickle.dumps(error)
        if isinstance(job := pickle.loads(group.share(payload)), WorkbenchError):
            raise job
        result = work(job, group, stop)
        if isinstance(job, Job) and not group.rank:
            job.folder.write_status(state="finished" if result else "stopped", nproc=group.size)
        return result, not group.rank


def _stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop


def _obey_supervisor(stop: threading.Event, scratch: Path) -> None:
    """A byte on stdin asks for a stop. Its end means that the supervisor is dead."""
    while os.read(0, 1):
        stop.set()
    shutil.rmtree(scratch, ignore_errors=True)
    if os.name == "posix":
        os.killpg(0, signal.SIGKILL)  # loader workers too
    os._exit(1)


def main(job_file: Path, attempt: Path) -> None:
    stop, rank = _stop_on_signals(), int(os.environ["RANK"])
    threading.Thread(target=_obey_supervisor, args=(stop, job_file.parent), daemon=True).start()
    records, code = RecordFile(attempt / "records"), 0

    def report(level: Level, said: object) -> None:
        try:
            records.append(Record.of(level, said, rank))
        except OSError:  # the disk is full
            print(f"{level}: {said}", file=sys.stderr)

    try:
        from workbench.training.group import joined

        store = (attempt / "store").as_uri()
        with warnings_to(functools.partial(report, "warning")), joined(store) as group:
            result = work(pickle.loads(job_file.read_bytes()), group, stop)
            if not rank:
                (attempt / "result").write_bytes(pickle.dumps(result))
    except WorkbenchError as error:
        code = 1
        report("error", error)
    except BaseException:
        code = 1
        report("crash", f"rank {rank} failed:\n{traceback.format_exc()}")
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(code)  # an orderly exit would wait for ranks that may never answer


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
