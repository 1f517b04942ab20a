"""Checkpoints: whole or absent, versioned, and free of pickled code."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from workbench.errors import WorkbenchError, warn
from workbench.files import replacing, require_version
from workbench.messages import Option
from workbench.runs.folder import RunFolder

VERSION = 1
State = dict[str, Any]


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


def load(path: Path) -> State:
    try:
        # torch.load does not verify checksums, so a flipped bit would load as a weight.
        with zipfile.ZipFile(path) as archive:
            if broken := archive.testzip():
                raise ValueError(f"wrong checksum of {broken}")
        state: State = torch.load(path, map_location="cpu", weights_only=True)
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
