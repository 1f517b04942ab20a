"""Starting a training in the background, for `launch` and for `Run.resume`."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.batching.plan import Plan
from workbench.errors import WorkbenchError, WorkbenchWarning, require_int
from workbench.files import PathLike
from workbench.launching.background import READY
from workbench.launching.callback import Callback, Follower
from workbench.launching.other_runs import LAUNCHED, new_run_warning
from workbench.launching.redefined import Definition, definitions_in
from workbench.launching.scratch import GO, Scratch
from workbench.launching.supervisor import Process, child_environment
from workbench.messages import Option
from workbench.models.build import config_and_model
from workbench.preparing.data_paths import absolute
from workbench.preparing.prepare import prepare
from workbench.runs.folder import Launch, RunFolder
from workbench.runs.output import copying_warnings, wording
from workbench.runs.records import Record, RecordFile

#: The arguments of `launch` that stand for config keys.
CONFIG_KEYS = {
    "max_steps": "max_steps",
    "seed": "seed",
    "lfr": "features.lfr",
    "tensorboard": "tensorboard",
}
#: A background process stops its run when its stdin closes, so these must outlive the handles.
_PROCESSES: list[Process] = []


class Started(NamedTuple):
    folder: RunFolder
    #: The arguments of `start` that repeat this launch, from any working folder.
    arguments: dict[str, Any]
    #: By argument, the classes and functions that it holds.
    definitions: dict[str, list[Definition]]
    launch: Launch
    plan: Plan
    process: Process
    #: Read up to where this launch's records begin.
    warnings: RecordFile
    follower: Follower | None


def start(
    config: Any,
    *,
    nproc: int = 1,
    out: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    model: Any = None,
    detach: bool = False,
    callback: Callback | None = None,
    **options: Any,
) -> Started:
    """Its arguments are those of `launch`."""
    require_int("nproc", nproc)
    if not (callback is None or callable(callback)):
        raise WorkbenchError(f"callback must be a function of a row of metrics, got {callback!r}")
    named = {key: options.pop(name, None) for name, key in CONFIG_KEYS.items()}
    overrides = dict(set or {}) | {key: value for key, value in named.items() if value is not None}
    resolved, model = config_and_model(config, model, overrides)
    folder = RunFolder(_new_folder(resolved.name) if out is None else out)
    warned: list[Warning | str] = []
    with _background(nproc, detach) as (process, scratch), copying_warnings(warned.append):
        job = prepare(resolved, folder, model=model, **options)
        advice = new_run_warning(folder, job.identity) if out is None else None
        if advice:
            warnings.warn(WorkbenchWarning(advice), stacklevel=4)  # at the call of `launch`
        records = RecordFile(folder.warnings)
        records.read_new()  # those of earlier launches
        follower = None if callback is None else Follower(folder, callback)
        identity = job.identity._replace(launch=replace(job.identity.launch, detached=bool(detach)))
        scratch.write("identity", (folder, identity, job.summary(nproc)))
        scratch.write("job", job.for_ranks())
    try:
        _await_ready(process)
    except WorkbenchError:
        process.wait()
        if folder.in_use:
            raise _in_use(folder) from None
        raise
    LAUNCHED.append(folder.path)
    for warning in warned:
        folder.add_warning(Record.of("note", wording(warning)))
    if follower:
        follower.start(process)
    again = {
        name: absolute(value) if name != "mode" and isinstance(value, str | os.PathLike) else value
        for name, value in options.items()
    }
    # The job's config has all the settings. Edited code is allowed for one launch only.
    again["config"] = replace(job.config, allow_changed_code=False)
    again |= {"model": model, "nproc": nproc, "detach": detach, "callback": callback}
    definitions = {name: definitions_in(value) for name, value in again.items()}
    launch, plan = folder.read_launch(), job.plan(nproc)
    return Started(folder, again, definitions, launch, plan, process, records, follower)


def _in_use(folder: RunFolder) -> WorkbenchError:
    handle = f"wb.Run({folder.short_path!r})"
    return WorkbenchError(
        f"{folder.path} is in use by another run, which is still going. To see it, show {handle}; "
        f"to stop it, call {handle}.stop(); to train beside it, choose another ",
        Option("out"),
    )


@contextlib.contextmanager
def _background(nproc: int, detach: bool) -> Iterator[tuple[Process, Scratch]]:
    """It starts first, so that its ranks import torch while the data is read."""
    scratch = Scratch.new()
    module = [sys.executable, "-P", "-m", "workbench.launching.background"]
    process = subprocess.Popen(
        [*module, scratch.path, str(nproc), "detached" if detach else "attached"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=child_environment(),
        start_new_session=True,  # interrupting some other cell must not end the run
    )
    assert process.stdin is not None
    try:
        yield process, scratch
    except BaseException:
        process.kill()  # which ends its ranks
        process.communicate()
        shutil.rmtree(scratch.path, ignore_errors=True)
        raise
    _PROCESSES[:] = [*(other for other in _PROCESSES if not _ended(other)), process]
    with contextlib.suppress(OSError):  # it has failed, and will say why
        os.write(process.stdin.fileno(), GO)


def _await_ready(process: Process) -> None:
    assert process.stdout is not None
    output = []
    try:
        with process.stdout:
            for line in process.stdout:
                if line.strip() == READY.encode():
                    return
                if record := Record.from_line(line):
                    raise record.exception()
                output.append(line.decode(errors="replace"))
    except BaseException:
        process.terminate()
        raise
    process.wait()
    raise WorkbenchError("".join(output).strip() or "the run ended before it could start")


def _ended(process: Process) -> bool:
    if process.poll() is not None and process.stdin:
        process.stdin.close()
    return process.returncode is not None


def _new_folder(name: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", name).strip("-.") or "run"
    folders = (Path("runs", f"{stem}-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
