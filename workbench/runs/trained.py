"""The model of a run folder: loading it from a checkpoint, and exporting it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from workbench.errors import WorkbenchError, require_between, some, warn
from workbench.files import PathLike, replacing_folder
from workbench.messages import Option
from workbench.migrations import runs as migrations
from workbench.models.base import Model
from workbench.models.checksum import checksum_of_tensors
from workbench.models.custom import ModelLike
from workbench.models.tasks import Task
from workbench.runs import checkpoints
from workbench.runs.folder import RunFolder

_AVERAGE = "call Run.average(), or run the command workbench average"


def load_model(
    run_folder: PathLike,
    *,
    checkpoint: PathLike | None = None,
    model: ModelLike | None = None,
    set: Mapping[str, Any] | None = None,
) -> torch.nn.Module:
    """A run's trained model, on the CPU and in evaluation mode.

    Args:
        checkpoint: "best", "average", or a checkpoint file. By default the newest that loads.
        model: the class or function that was given to `launch`, if any. A run folder holds no code.
            One whose code has changed since is refused.
        set: dotted config keys to override, such as ``{"allow_changed_code": True}``.
    """
    folder = RunFolder(run_folder)
    loaded = load_trained(folder, folder.read_task(model, set), checkpoint)
    module = loaded.unwrapped()
    # A run that starts from this model needs to know its origin.
    checksum = checksum_of_tensors(filter(torch.is_tensor, module.state_dict().values()))
    vars(module)["_workbench_source"] = str(folder.path), f"checksum {checksum:08x}"
    return module


def load_trained(
    folder: RunFolder, task: Task, checkpoint: PathLike | None = None, blend: float = 1
) -> Model:
    blend = require_between("blend", blend, 0, 1)
    if checkpoint is None:
        state = _newest(folder)
    elif checkpoint == "average":
        state = _average(folder)
    elif checkpoint == "best":
        state = _best(folder)
    else:
        state = checkpoints.load(_find(folder, Path(checkpoint)))
    with torch.random.fork_rng([]):
        model = task.build()
        checkpoints.load_weights(model, state, folder.path)
        if blend < 1:
            model.blend(task.original(folder.read_record()["origin"]["weights"]), blend)
    return model.eval()


def export(
    folder: RunFolder,
    out: Path,
    checkpoint: PathLike | None,
    merge: bool,
    model: ModelLike | None,
    overrides: Mapping[str, Any] | None = None,
    blend: float = 1,
) -> Path:
    """The folder appears only once it is whole."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise WorkbenchError(f"{out} exists already; remove it, or name a new folder")
    if blend != 1 and not merge:
        raise WorkbenchError("a blend is of whole weights, so it cannot be exported as an adapter")
    loaded = load_trained(folder, folder.read_task(model, overrides), checkpoint, blend)
    with replacing_folder(out) as unfinished:
        loaded.export(unfinished, merge)
    return out


def _newest(folder: RunFolder) -> checkpoints.State:
    if state := checkpoints.newest(folder):
        return state
    if others := [path.name for path in folder.results()]:
        raise WorkbenchError(
            f"{folder.path} has no checkpoint left; name one of {some(others)} as ",
            Option("checkpoint"),
        )
    raise WorkbenchError(f"{folder.path} has no checkpoint yet")


def _average(folder: RunFolder) -> checkpoints.State:
    if not folder.average.exists():
        raise WorkbenchError(f"{folder.path} has no average yet; {_AVERAGE}")
    state = migrations.average(checkpoints.load(folder.average))
    last = max(folder.epochs(), default=0)
    if last > state["last_epoch"]:
        warn(
            f"the average is of epochs {state['epochs']}, and the run has since reached epoch "
            f"{last}; to renew it, {_AVERAGE}"
        )
    return state


def _best(folder: RunFolder) -> checkpoints.State:
    if not folder.best.exists():
        raise WorkbenchError(
            f"{folder.path} has no best checkpoint: no validation has given a score"
        )
    return checkpoints.load(folder.best)


def _find(folder: RunFolder, path: Path) -> Path:
    kept = {one.name: one for one in (*folder.checkpoints().values(), *folder.epochs().values())}
    for place in (path, folder.path / path, kept.get(str(path))):
        if place and place.exists():
            return place
    raise WorkbenchError(f"there is no checkpoint {path}; the run has {some(list(kept), most=12)}")
