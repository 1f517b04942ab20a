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
from workbench.launching.torchrun import under_torchrun
from workbench.models.build import config_and_model
from workbench.preparing.optimizer import require_keys_used
from workbench.preparing.prepare import prepare
from workbench.preparing.splits import absolute
from workbench.runs.folder import Launch, RunFolder
from workbench.runs.history import LAUNCHED, Row, new_run_warning
from workbench.runs.output import copying_warnings, wording
from workbench.runs.records import Record, Tail, decoded

Callback = Callable[[dict[str, float]], object]
_POLL_SECONDS = 0.1
#: The arguments of `launch` that stand for config keys.
_CONFIG_KEYS = {
    "max_steps": "max_steps",
    "seed": "seed",
    "lfr": "features.lfr",
    "tensorboard": "tensorboard",
}
_PATHS = ("train", "train_target", "valid", "valid_target")
#: A background process stops its run when its stdin closes, so these must outlive the handles.
_PROCESSES: list[Process] = []


class Follower(threading.Thread):
    """Hands each row of metrics.jsonl to the user's function, without a waiting cell or a view.

    It is made before the run starts, to know which rows are old. After a restart the ranks cut
    the file back to their checkpoint and log some updates again, and those are not passed on.
    """

    def __init__(self, folder: RunFolder, callback: Callback, process: Process) -> None:
        super().__init__(daemon=True)
        self._folder, self._callback, self._process = folder, callback, process
        self._tail, self._failures = Tail(folder.metrics), set[type]()
        old_rows = decoded(self._tail.new_lines())
        if not folder.checkpoints():  # the run starts afresh, and logs those updates again
            old_rows = []
        self._passed_on = max(map(_order, old_rows), default=(0, False))

    def run(self) -> None:
        ended = False
        while not ended:
            time.sleep(_POLL_SECONDS)
            ended = self._process.poll() is not None
            with contextlib.suppress(OSError):  # the next round tries again
                for row in decoded(self._tail.new_lines()):
                    if _order(row) > self._passed_on:
                        self._passed_on = _order(row)
                        self._call(row)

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
    environment: Mapping[str, str] | None = None,
    **options: Any,
) -> Started:
    """Its arguments are those of `launch`, and variables to add to the ranks' `environment`."""
    require_int("nproc", nproc)
    if under_torchrun() and os.environ["WORLD_SIZE"] != "1":
        raise WorkbenchError(
            "wb.launch starts its own ranks, so each of torchrun's would train a run of its own. "
            "Run this script with python and pass nproc=, or for several machines give torchrun "
            "`-m workbench train` and a config"
        )
    if not (callback is None or callable(callback)):
        raise WorkbenchError(f"callback must be a function of a row of metrics, got {callback!r}")
    named = {key: options.pop(name, None) for name, key in _CONFIG_KEYS.items()}
    overrides = dict(set or {}) | {key: value for key, value in named.items() if value is not None}
    if options.get("augment") and any(key.partition(".")[0] == "augment" for key in overrides):
        raise WorkbenchError("augment= replaces all of the config's keys; set them there instead")
    require_keys_used(options.get("optimizer"), overrides)
    resolved, model = config_and_model(config, model, overrides)
    warned: list[Warning | str] = []
    with (
        _new_folder(resolved.name) if out is None else contextlib.nullcontext(out) as path,
        _background(nproc, detach, environment or {}) as (process, scratch),
        copying_warnings(warned.append),
    ):
        folder = RunFolder(path)
        job = prepare(resolved, folder, model=model, **options)
        advice = new_run_warning(folder, job.identity) if out is None else None
        if advice:
            warnings.warn(WorkbenchWarning(advice), stacklevel=4)  # at the call of `launch`
        follower = None if callback is None else Follower(folder, callback, process)
        identity = job.identity._replace(launch=replace(job.identity.launch, detached=bool(detach)))
        scratch.write("identity", (folder, identity, job.summary(nproc)))
        scratch.write("job", job.for_ranks())
    _await_ready(process)
    LAUNCHED.append(folder.path)
    for warning in warned:
        folder.add_warning(Record.of("note", wording(warning)))
    if follower:
        follower.start()
    again = {
        name: absolute(value) if name in _PATHS and isinstance(value, str | os.PathLike) else value
        for name, value in options.items()
    }
    # The job's config has all the settings. Edited code is allowed for one launch only.
    again["config"] = replace(job.config, allow_changed_code=False)
    again |= {"model": model, "nproc": nproc, "detach": detach, "callback": callback}
    definitions = {name: definitions_in(value) for name, value in again.items()}
    launch, plan = folder.read_launch(), job.plan(nproc)
    return Started(folder, again, definitions, launch, plan, process, follower)


@contextlib.contextmanager
def _background(
    nproc: int, detach: bool, environment: Mapping[str, str]
) -> Iterator[tuple[Process, Scratch]]:
    """It starts first, so that its ranks import torch while the data is read."""
    scratch = Scratch.new()
    module = [sys.executable, "-P", "-m", "workbench.launching.background"]
    process = subprocess.Popen(
        [*module, scratch.path, str(nproc), "detached" if detach else "attached"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**child_environment(), **environment},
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
    for ended in [other for other in _PROCESSES if other.poll() is not None]:
        ended.stdin.close()  # type: ignore[union-attr]
        _PROCESSES.remove(ended)
    _PROCESSES.append(process)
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
                    process.wait()
                    raise record.exception()
                output.append(line.decode(errors="replace"))
    except BaseException:
        process.terminate()
        raise
    process.wait()
    raise WorkbenchError("".join(output).strip() or "the run ended before it could start")


@contextlib.contextmanager
def _new_folder(name: str) -> Iterator[Path]:
    """It is made at once, so that launches at the same time each get their own."""
    stem = re.sub(r"[^\w.-]+", "-", name).strip("-.") or "run"
    for number in itertools.count(1):
        folder = Path("runs", f"{stem}-{number}").absolute()
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not os.path.lexists(folder):
                raise WorkbenchError(f"cannot use {folder}: {error.strerror}") from error
    try:
        yield folder
    except BaseException:
        with contextlib.suppress(OSError):
            folder.rmdir()
        raise


def resume_arguments(
    folder: RunFolder, started: Started | None, changes: Mapping[str, Any]
) -> dict[str, Any]:
    """Those of the folder's last launch, with the changes. `started` is the handle's own launch."""
    held = held_arguments(folder, started)
    given = {name: value for name, value in held.items() if name not in changes}
    if started:
        given = {name: _latest(started, name) for name in given}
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


def _latest(started: Started, name: str) -> Any:
    """An argument of the launch, as its cell has last defined it, unless that was with edits."""
    value, definitions = started.arguments[name], started.definitions[name]
    itself = next((one for one in definitions if one.value is value), None)
    if outdated := sorted({one.name for one in definitions if one.is_outdated}):
        allowing = ', set={"allow_changed_code": True}' if name == "model" else ""
        raise WorkbenchError(
            f"the definition of {some(outdated)} has changed since the launch, and the run's "
            "handle still has the old one. To go on with the new one, make again whatever is built "
            f"from it, and call run.resume({name}={itself.name if itself else '...'}{allowing}); "
            "to go on as before, run the old definition again"
        )
    return itself.latest if itself else value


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
        return (
            "this run was given objects, which a run folder does not store; to go on, pass them "
            f"again, as in wb.Run({folder.short_path!r}).resume({'=..., '.join(missing)}=...)"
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
        "augment": "augment" in launch.objects,
        "optimizer": "optimizer" in launch.objects,
    }
    return [name for name, is_needed in needed.items() if is_needed]
