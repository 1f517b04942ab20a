"""Which pretrained weights a run began with. They are known by what they are, not by their name."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.messages import Option, Settings
from workbench.models.pretrained.model import Pretrained
from workbench.models.tasks import Task
from workbench.runs.folder import RunFolder


class Origin(NamedTuple):
    #: As it was asked for, which may be a branch.
    revision: str | None = None
    #: A commit on the hub, or a checksum of a folder's weights. None where neither is known.
    weights: str | None = None


def with_origin(task: Task, folder: RunFolder) -> tuple[Task, Origin]:
    """A hub model's config gets the commit as its revision, so the run never follows a branch."""
    builder, keys = task.builder, task.config.model
    if not isinstance(builder, Pretrained):
        return task, Origin()
    if folder.started:
        origin = _on_resume(task, builder, folder)
    else:
        origin = Origin(keys.revision, builder.weights_id())
    return _pinned(task, builder, origin), origin


def _pinned(task: Task, builder: Pretrained, origin: Origin) -> Task:
    if origin.weights is None or not builder.is_on_hub:
        return task
    keys = replace(task.config.model, revision=origin.weights)
    config = replace(task.config, model=keys)
    return dataclasses.replace(task, config=config, builder=builder.under(keys))


def _on_resume(task: Task, builder: Pretrained, folder: RunFolder) -> Origin:
    record: dict[str, Any] = folder.read_record()
    began, keys = Origin(**record["origin"]), task.config.model
    name = json.loads(record["identity"].get("model.pretrained", "null"))
    if name is None:  # a model of another kind, which its other settings will show
        return began
    same_name = keys.pretrained == name
    has_adapter = keys.lora is not None
    same_revision = keys.revision in (None, began.revision, began.weights)
    is_settled = began.weights or not has_adapter
    if builder.is_on_hub and same_name and same_revision and is_settled:
        return began
    now = Origin(keys.revision, builder.weights_id())
    if now.weights is None and same_name:
        return began
    if now.weights and now.weights == began.weights:
        return now
    if has_adapter:  # its checkpoints have a checksum of the frozen weights, which settles it
        from workbench.training.trained import load_trained

        load_trained(folder, _pinned(task, builder, now))
        return now
    has_moved = Path(name).is_absolute() and not Path(name).exists()
    if not (began.weights and now.weights) and (same_name or has_moved):
        return now
    earlier = {"model.pretrained": name} | ({"model.revision": began.weights} if same_name else {})
    raise WorkbenchError(
        f"{folder.path} holds a different run: it began with the weights of {name}, and those of "
        f"{keys.pretrained} are not the same. Resume it with ",
        Settings(earlier) if builder.is_on_hub else "the model that it began with",
        ", or choose another ",
        Option("out"),
    )
