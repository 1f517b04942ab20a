"""Starting a training in the background, for `launch`, and again for `Run.resume`."""

import contextlib
import itertools
import math
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.batching.configured import strategy_of
from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, WorkbenchWarning, cause_of, require_int, some
from workbench.files import PathLike
from workbench.launching.background import READY
from workbench.launching.redefined import Definition, definitions_in
from workbench.launching.scratch import GO, Scratch
from workbench.launching.supervisor import Process, child_environment
from workbench.messages import Option
from workbench.models.build import config_and_model
from workbench.preparing.prepare import prepare
from workbench.preparing.splits import absolute
from workbench.runs.folder import Launch, RunFolder
from workbench.runs.history import LAUNCHED, Row, new_run_warning
from workbench.runs.output import copying_warnings, wording
from workbench.runs.records import Record, RecordFile, Tail, decoded

Callback = Callable[[dict[str, float]], object]
_POLL_SECONDS = 0.1
#: The arguments of `launch` that stand for config keys.
CONFIG_KEYS = {
    "max_steps": "max_steps",
    "seed": "seed",
    "lfr": "features.lfr",
    "tensorboard": "tensorboard",
}
#: A background process stops its run when its stdin closes, so these must outlive the handles.
_PROCESSES: list[Process] = []
_OBJECTS = {
    "train": "its training corpus",
    "valid": "its validation corpus",
    "model": "its model",
    "strategy": "its strategy",
}


class Follower:
    """A thread that follows metrics.jsonl, so that it needs no waiting cell and no view.

    It is made before the run starts, to know which rows are old. After a restart the ranks cut
    the file back to their checkpoint and log some updates again, and those are not passed on.
    """

    def __init__(self, folder: RunFolder, callback: Callback) -> None:
        self._folder, self._callback = folder, callback
        self._tail = Tail(folder.metrics)
        old_rows = decoded(self._tail.new_lines())
        if not folder.checkpoints():  # the run starts afresh, and logs those updates again
            old_rows = []
        self._passed_on = max(map(_order, old_rows), default=(0, False))
        self._rounds, self._failures = 0, set[type]()

    def start(self, process: Process) -> None:
        self._thread = threading.Thread(target=self._follow, args=(process,), daemon=True)
        self._thread.start()

    def catch_up(self) -> None:
        """Block until the rows that are in the file now have been passed on."""
        if threading.current_thread() is not self._thread:  # a callback may stop its run
            goal = self._rounds + 2
            while self._thread.is_alive() and self._rounds < goal:
                time.sleep(_POLL_SECONDS / 10)

    def _follow(self, process: Process) -> None:
        ended = False
        while not ended:
            time.sleep(_POLL_SECONDS)
            ended = process.poll() is not None
            for row in self._new_rows():
                if _order(row) > self._passed_on:
                    self._passed_on = _order(row)
                    self._call(row)
            self._rounds += 1

    def _new_rows(self) -> list[Row]:
        try:
            return decoded(self._tail.new_lines())
        except OSError:  # the next round tries again
            return []

    def _call(self, row: Row) -> None:
        try:
            self._callback({key: math.nan if v is None else v for key, v in row.items()})
        except BaseException as error:
            if type(error) not in self._failures:
                self._failures.add(type(error))
                message = (
                    f"the callback failed at update {row['step']:,} with {cause_of(error)}; "
                    "the run goes on, and the callback still gets the later rows"
                )
                self._folder.add_warning(Record.of("warning", message))


def _order(row: Row) -> tuple[int, bool]:
    """An update's scores come after its loss."""
    return row["step"], any("/" in key for key in row)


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


def resume_arguments(
    folder: RunFolder, started: Started | None, changes: Mapping[str, Any]
) -> dict[str, Any]:
    """Those of the folder's last launch, with the changes. `started` is the handle's own launch."""
    held = held_arguments(folder, started)
    given = {name: value for name, value in held.items() if name not in changes}
    if started:
        _require_current_code(started, [*given])
        for name, value in given.items():
            versions = (one.latest for one in started.definitions[name] if one.value is value)
            given[name] = next(versions, value)
    given |= changes
    return given if "config" in held else stored_arguments(folder, given) | given


def held_arguments(folder: RunFolder, started: Started | None) -> dict[str, Any]:
    """The handle's own arguments; only its objects, if the run was since launched elsewhere."""
    if started is None:
        return {}
    if started.launch.time == folder.read_launch().time:
        return started.arguments
    lent = [name for name in _objects(folder) if name in started.launch.objects]
    return {name: started.arguments[name] for name in (*lent, "callback")}


def _require_current_code(started: Started, arguments: list[str]) -> None:
    names, call = [], []
    for argument in arguments:
        if outdated := [one for one in started.definitions[argument] if one.is_outdated]:
            names += [one.name for one in outdated]
            itself = [one for one in outdated if one.value is started.arguments[argument]]
            named = itself and itself[0].module == "__main__"
            call.append(f"{argument}={itself[0].name if named else '...'}")
    if not call:
        return
    remake = "make again what is built from it, and " if "..." in "".join(call) else ""
    if any(part.startswith("model=") for part in call) and started.folder.checkpoints():
        call.append('set={"allow_changed_code": True}')
    raise WorkbenchError(
        f"the definition of {some(sorted(set(names)))} has changed since the launch, and the run's "
        f"handle still has the old one. To go on with the new one, {remake}call "
        f"run.resume({', '.join(call)}); to go on as before, run the old definition again"
    )


def stored_arguments(folder: RunFolder, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` are those that the caller has, which must include what is not stored."""
    if obstacle := resume_obstacle(folder, given):
        raise WorkbenchError(obstacle)
    launch, config = folder.read_launch(), folder.read_config()
    if isinstance(config.batching.get("cost"), str) and folder.cost.exists():
        config.batching["cost"] = str(folder.cost)  # the folder may have been moved
    arguments = {"config": config, "mode": launch.mode, "detach": launch.detached}
    arguments["nproc"] = folder.read_ranks() or 1
    train = given.get("train")
    if launch.strategy_given and isinstance(train, Corpus) and "strategy" not in given:
        # A corpus that comes with a strategy is planned by the lengths that a preview counted.
        arguments["strategy"] = strategy_of(config.batching, train)
    return arguments


def resume_obstacle(folder: RunFolder, given: Mapping[str, Any]) -> str | None:
    if missing := [name for name in _objects(folder) if name not in given]:
        *others, last = (_OBJECTS[name] for name in missing)
        what = f"{', '.join(others)} and {last} as objects" if others else f"{last} as an object"
        return (
            f"this run was given {what}, which a run folder does not store; to go on, pass "
            f"{'them' if others else 'it'} again, as in wb.Run({folder.short_path!r}).resume("
            f"{', '.join(f'{name}=...' for name in missing)})"
        )
    status = folder.read_status()
    if "nproc" in status and "restarts" not in status and "nproc" not in given:
        return (
            "torchrun started this run, perhaps on several machines; run that command again, or "
            f"go on here with wb.Run({folder.short_path!r}).resume(nproc=...)"
        )
    return None


def _objects(folder: RunFolder) -> list[str]:
    """The arguments that the folder cannot give."""
    launch, config = folder.read_launch(), folder.read_config()
    # A model without code of its own is rebuilt from the config, and its weights from a checkpoint.
    unsaved = "model" in launch.objects and not folder.checkpoints()
    needed = {
        "train": not (config.data.path or config.data.mix or config.data.dataset),
        "valid": "valid" in launch.objects,
        "model": folder.read_own_model() or unsaved,
        "strategy": "strategy" in launch.objects,
    }
    return [name for name, is_needed in needed.items() if is_needed]
