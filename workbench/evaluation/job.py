"""From a run folder and data to what the ranks of an evaluation need."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from workbench.config.load import AS_PRETRAINED
from workbench.corpus.mixture import Mask
from workbench.errors import WorkbenchError, require_between, warn
from workbench.files import PathLike
from workbench.messages import READING_KEYS, Option
from workbench.models.build import config_and_model, task_of
from workbench.models.tasks import Task
from workbench.preparing.job import BaseJob
from workbench.preparing.prepare import sets_to_score
from workbench.preparing.preprocessor import Preprocessor
from workbench.preparing.splits import (
    CHOOSING_KEYS,
    DataLike,
    as_data,
    evaluation_sets,
    role_of,
    section_for,
    splits_in,
    trains,
)
from workbench.runs.folder import RunFolder

if TYPE_CHECKING:
    from workbench.models.custom import ModelLike


@dataclass(frozen=True, kw_only=True)
class EvalJob(BaseJob):
    """An evaluation."""

    #: None for a pretrained model as it is.
    folder: RunFolder | None
    mode: str
    checkpoint: str | None
    #: The share of the way from the original weights to the run's.
    blend: float = 1.0
    #: Whether to decode with timestamps.
    timed: bool = False

    def __post_init__(self) -> None:
        name = self.config.name
        if require_between("blend", self.blend, 0, 1) < 1 and not self.folder:
            raise WorkbenchError(f"{name} is no run folder, so there is nothing to blend it with")
        if self.timed and not self.task.gives_timestamps:
            raise WorkbenchError(f"{name} gives no timestamps; Whisper does")


@dataclass(frozen=True, kw_only=True)
class JudgingJob(EvalJob):
    """A ranking of one set's items by their losses."""

    #: The items that the model can take, and those whose loss is known to be infinite.
    judged: Mask
    impossible: Mask
    #: So many of the worst are decoded too.
    decode: int


def prepare_evaluation(
    run_folder: "PathLike | ModelLike | Mapping[str, Any]",
    data: DataLike | None,
    target: PathLike | None,
    mode: str | None,
    checkpoint: PathLike | None,
    overrides: Mapping[str, Any] | None,
    model: "ModelLike | None" = None,
) -> EvalJob:
    return evaluation_of(
        *open_task(run_folder, overrides, model), data, target, mode, checkpoint, overrides
    )


def open_task(
    source: "PathLike | ModelLike | Mapping[str, Any]",
    overrides: Mapping[str, Any] | None,
    model: "ModelLike | None",
) -> tuple[RunFolder | None, Task]:
    """A run's folder and task; or no folder, and the task of a pretrained model as it is."""
    if not isinstance(source, str | os.PathLike):
        task = task_of(*config_and_model(source, model, overrides))
        if not task.is_pretrained:
            raise WorkbenchError(
                f"expected a run folder or a pretrained model, got {type(source).__name__}"
            )
        return None, task.completed()
    folder = RunFolder(source)
    if not folder.record.exists():
        raise WorkbenchError(
            f"{folder.path} is not a run folder: it has no run.json; name the folder that a "
            "training wrote. ",
            AS_PRETRAINED,
        )
    task = folder.read_task(model, overrides)
    trained = msgspec.structs.replace(folder.read_config().features, cache_mb=0)
    if msgspec.structs.replace(task.config.features, cache_mb=0) != trained:
        warn("the features that are set differ from those that the model was trained on")
    return folder, task


def evaluation_of(
    folder: RunFolder | None,
    task: Task,
    data: DataLike | None,
    target: PathLike | None,
    mode: str | None,
    checkpoint: PathLike | None,
    overrides: Mapping[str, Any] | None,
) -> EvalJob:
    """Without `data`, the sets are those that the config has for the mode."""
    config, data = task.config, as_data(data)
    if checkpoint is not None and not folder:
        raise WorkbenchError(f"{config.name} is no run folder, so it has no checkpoints")
    if isinstance(data, str | Path) and not mode:
        _check_splits(str(data))
    if mode and trains(mode):
        raise WorkbenchError(f"mode {mode} trains; to evaluate, use one such as test-clean")
    if data is None and not mode:
        mode = "test-clean" if evaluation_sets(config, "test-clean") else "validation-clean"
    role = role_of(mode or "test")
    if data is not None:
        keys = dict(getattr(config, role))
        # What chose the items of other data does not apply to this, unless it is set here again.
        for key in ("sets", "root", *CHOOSING_KEYS):
            if f"{role}.{key}" not in (overrides or {}):
                keys.pop(key, None)
        keys |= section_for(data, target, keys.get("layout", config.data.layout), bool(mode))
        unset = dict.fromkeys(READING_KEYS)
        config = msgspec.structs.replace(config, **{role: unset | keys})
    mode, task = mode or "test-clean", task.with_config(config)
    preprocessor = Preprocessor.load(folder, task, data)
    budget = folder.read_record()["largest_batch"] if folder else None
    sets = sets_to_score(preprocessor, mode, data, budget)
    if not sets:
        owner = folder.path if folder else config.name
        raise WorkbenchError(f"the config of {owner} has no {role} data; pass ", Option("data"))
    name = None if checkpoint is None else os.fspath(checkpoint)
    return EvalJob(folder=folder, preprocessor=preprocessor, sets=sets, mode=mode, checkpoint=name)


def _check_splits(path: str) -> None:
    """Of a folder that is about to be scored as a whole."""
    splits = splits_in(path)
    if len(splits) < 2:
        return
    if any(split.startswith("train") for split in splits):
        raise WorkbenchError(
            f"{path} holds {', '.join(splits)}, so its training data would be scored too; "
            "name one split's folder, or pick one with ",
            Option("mode"),
        )
    warn(
        f"all of {', '.join(splits)} in {path} are scored as one set; ",
        Option("mode"),
        " picks a split",
    )
