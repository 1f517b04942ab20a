"""The arguments that launch a run again, from its folder and from the handle that launched it."""

from collections.abc import Mapping
from typing import Any

from workbench.batching.configured import strategy_of
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, some
from workbench.launching.starting import Started
from workbench.runs.folder import RunFolder

_OBJECTS = {
    "train": "its training corpus",
    "valid": "its validation corpus",
    "model": "its model",
    "strategy": "its strategy",
}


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
