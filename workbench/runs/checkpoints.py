"""Checkpoints, which are whole or absent and free of pickled code, and a run's model from them."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from workbench.errors import WorkbenchError, require_between, some, warn
from workbench.files import PathLike, replacing, require_version
from workbench.messages import Option
from workbench.migrations import runs as migrations
from workbench.models.base import Model, checksum_of_tensors
from workbench.models.custom import ModelLike
from workbench.models.tasks import Task
from workbench.runs.folder import RunFolder

VERSION = 1
State = dict[str, Any]
_AVERAGE = "call Run.average(), or run the command workbench average"


class DamagedError(WorkbenchError):
    pass


def save(path: Path, state: State) -> None:
    with replacing(path) as file:
        try:
            torch.save({"version": VERSION} | state, file)
        except RuntimeError as error:  # torch's writer hides a full disk behind its own error
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


def prune(files: dict[int, Path], keep: int) -> None:
    for path in list(files.values())[: max(0, len(files) - keep)]:
        path.unlink(missing_ok=True)


def load(path: Path, device: str = "cpu") -> State:
    """On the device "meta", its tensors take no memory."""
    try:
        # torch.load does not verify checksums, so a flipped bit would load as a weight.
        with zipfile.ZipFile(path) as archive:
            if broken := archive.testzip():
                raise ValueError(f"wrong checksum of {broken}")
        state: State = torch.load(path, map_location=device, weights_only=True)
        state["model"]
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise WorkbenchError(f"cannot open {path}: {error.strerror}") from error
    except MemoryError:
        raise
    except Exception as error:  # damage can surface as almost anything
        raise DamagedError(f"{path} is damaged ({str(error).partition('.')[0]})") from error
    require_version(path, state.get("version"), VERSION)
    return state


def newest(folder: RunFolder, set_aside: bool = False) -> State | None:
    """The last checkpoint that loads, or None if there is none at all.

    `set_aside` renames the damaged ones, so that they do not count as kept.
    """
    damaged: dict[Path, DamagedError] = {}
    state = None
    for path in reversed(folder.checkpoints().values()):
        try:
            state = load(path)
            break
        except DamagedError as error:
            damaged[path] = error
    if set_aside:
        for bad in damaged:
            bad.replace(bad.with_suffix(".damaged"))
    if damaged and state is None:
        raise WorkbenchError(
            f"{next(iter(damaged.values()))}, and no earlier checkpoint loads; "
            "to start afresh, choose another ",
            Option("out"),
        )
    for reason in damaged.values():
        warn(f"{reason}; falling back to {path.name}")
    return state


def load_weights(model: torch.nn.Module, state: State, origin: object) -> None:
    try:
        model.load_state_dict(state["model"])
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise WorkbenchError(f"the weights in {origin} do not fit: {detail}") from error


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
    # Without the optimiser's state, which is twice as large.
    state = {"model": _chosen(folder, checkpoint)["model"]}
    with torch.random.fork_rng([]):
        model = task.build()
        load_weights(model, state, folder.path)
        if blend < 1:
            model.blend(task.original(folder.read_record()["origin"]["weights"]), blend)
    return model.eval()


def _chosen(folder: RunFolder, checkpoint: PathLike | None) -> State:
    if checkpoint == "average":
        return _average(folder)
    if checkpoint == "best":
        if not folder.best.exists():
            raise WorkbenchError(f"{folder.path} has no best checkpoint: no score was recorded")
        return load(folder.best)
    kept = {path.name: path for path in (*folder.checkpoints().values(), *folder.results())}
    if checkpoint is None:
        if state := newest(folder):
            return state
        if not kept:
            raise WorkbenchError(f"{folder.path} has no checkpoint yet")
        left = f"{folder.path} has no checkpoint left; name one of {some([*kept])} as "
        raise WorkbenchError(left, Option("checkpoint"))
    for place in (Path(checkpoint), folder.path / checkpoint, kept.get(str(Path(checkpoint)))):
        if place and place.exists():
            return load(place)
    names = some([*kept], most=14)
    raise WorkbenchError(f"there is no checkpoint {checkpoint}; the run has {names}")


def _average(folder: RunFolder) -> State:
    if not folder.average.exists():
        raise WorkbenchError(f"{folder.path} has no average yet; {_AVERAGE}")
    state = migrations.average(load(folder.average))
    last = max(folder.epochs(), default=0)
    if last > state["last_epoch"]:
        warn(
            f"the average is of epochs {state['epochs']}, and the run has since reached epoch "
            f"{last}; to renew it, {_AVERAGE}"
        )
    return state
