"""The arguments that launch a run again, as far as its folder has them."""

from collections.abc import Mapping
from typing import Any

from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.runs.folder import RunFolder
from workbench.training.splits import evaluation_sets
from workbench.training.strategies import strategy_of

_OBJECTS = {
    "train": "its training corpus",
    "valid": "its validation corpus",
    "model": "its model",
    "strategy": "its strategy",
}


def stored_arguments(folder: RunFolder, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` are those that the caller has, which must include what is not stored."""
    if obstacle := resume_obstacle(folder, given):
        raise WorkbenchError(obstacle)
    launch, config = folder.read_launch(), folder.read_config()
    if isinstance(config.batching.get("cost"), str) and folder.cost.exists():
        config.batching["cost"] = str(folder.cost)  # the folder may have been moved
    arguments = {"config": config, "mode": launch.mode, "nproc": folder.read_ranks() or 1}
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
    """A folder of an earlier release does not list them, but its config shows the gaps."""
    launch, config = folder.read_launch(), folder.read_config()
    scored = any("/" in key for row in folder.read_metrics() for key in row)
    unnamed = not launch.time and scored and not evaluation_sets(config, launch.mode)
    # A model without code of its own is rebuilt from the config, and its weights from a checkpoint.
    unsaved = "model" in launch.objects and not folder.checkpoints()
    needed = {
        "train": not (config.data.path or config.data.mix or config.data.dataset),
        "valid": "valid" in launch.objects or unnamed,
        "model": folder.read_own_model() or unsaved,
        "strategy": "strategy" in launch.objects,
    }
    return [name for name, is_needed in needed.items() if is_needed]
