"""The trained weights that a run begins with, and the tokenizer and statistics they bring.

Weights are identified by a commit or a checksum, since a name can come to mean others.
"""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.config.schema import Config
from workbench.errors import WorkbenchError
from workbench.messages import Settings
from workbench.models.pretrained.task import Pretrained
from workbench.models.tasks import Task
from workbench.preparing.splits import under_root
from workbench.runs.folder import RunFolder
from workbench.text.tokenizer import Tokenizer


class Origin(NamedTuple):
    #: As it was asked for, which may be a branch.
    revision: str | None = None
    #: A commit on the hub, or a checksum of the weights. None where neither is known.
    weights: str | None = None


def with_origin(task: Task, folder: RunFolder, model: object) -> tuple[Task, Origin]:
    """A hub model's config gets the commit as its revision, so the run never follows a branch."""
    if earlier_run := _loaded_from(model):
        run, checksum = earlier_run
        return task, _of_earlier_run(run, checksum, folder)
    if not isinstance(task, Pretrained):
        return task, Origin(**folder.read_record()["origin"]) if folder.started else Origin()
    if folder.started:
        origin = _on_resume(task, folder)
    else:
        origin = Origin(task.config.model.revision, task.weights_id())
    return _pinned(task, origin), origin


def _loaded_from(model: object) -> tuple[str, str] | None:
    """The run folder and the checksum of the weights, if the model came from `load_model`."""
    return getattr(model, "_workbench_source", None)


def _of_earlier_run(run: str, checksum: str, folder: RunFolder) -> Origin:
    """For a model from `load_model`."""
    if not folder.started:
        return Origin(weights=checksum)
    began = Origin(**folder.read_record()["origin"])
    if began.weights not in (None, checksum) and Path(run).resolve() != folder.path.resolve():
        raise folder.different_run(
            f"it began with other weights than these from {run}", "the model that it began with"
        )
    return began


def _pinned(task: Pretrained, origin: Origin) -> Task:
    is_commit = origin.weights and not origin.weights.startswith("checksum")
    if not (is_commit and task.is_on_hub):
        return task
    return task.with_model(revision=origin.weights)


def _on_resume(task: Pretrained, folder: RunFolder) -> Origin:
    record: dict[str, Any] = folder.read_record()
    began, keys = Origin(**record["origin"]), task.config.model
    name = json.loads(record["identity"].get("model.pretrained", "null"))
    if name is None:  # a model of another kind, which its other settings will show
        return began
    same_name = keys.pretrained in (name, os.path.abspath(name))
    has_adapter = keys.lora is not None
    same_revision = keys.revision in (None, began.revision, began.weights)
    is_settled = began.weights or not has_adapter
    if task.is_on_hub and same_name and same_revision and is_settled:
        return began
    now = Origin(keys.revision, task.weights_id())
    if now.weights is None and same_name:
        return began
    if now.weights and now.weights == began.weights:
        return now
    if has_adapter:  # its checkpoints have a checksum of the frozen weights, which settles it
        from workbench.runs.checkpoints import load_trained

        load_trained(folder, _pinned(task, now))
        return now
    has_moved = Path(name).is_absolute() and not Path(name).exists()
    if not (began.weights and now.weights) and (same_name or has_moved):
        return now
    earlier = {"model.pretrained": name} | ({"model.revision": began.weights} if same_name else {})
    raise folder.different_run(
        f"it began with the weights of {name}, and those of {keys.pretrained} are not the same",
        Settings(earlier) if task.is_on_hub else "the model that it began with",
    )


def inherited(config: Config, model: Any) -> Config:
    """Trained weights mean something only with the vocabulary and statistics of their run."""
    earlier_run = _loaded_from(model)
    if config.model.pretrained or earlier_run is None:
        return config
    before = RunFolder(earlier_run[0])
    tokenizer, features = config.tokenizer, config.features
    if not tokenizer.path or _names_its_tokens(config, before):
        source = str(before.source_tokenizer) if before.source_tokenizer.exists() else None
        tokenizer = replace(tokenizer, path=str(before.tokenizer), source_path=source)
    if not features.cmvn and before.cmvn.exists():
        features = replace(features, cmvn=str(before.cmvn))
    return replace(config, tokenizer=tokenizer, features=features)


def _names_its_tokens(config: Config, before: RunFolder) -> bool:
    """Whether the config's files list the run's tokens, which then keep the run's special ids."""
    named = [path for path in (config.tokenizer.path, config.tokenizer.source_path) if path]
    stored = [path for path in (before.tokenizer, before.source_tokenizer) if path.exists()]
    try:
        listed = [Tokenizer.load(under_root(config.data, path)).tokens for path in named]
    except WorkbenchError:  # it may be a run folder; any fault is reported when it is opened
        return False
    return listed == [Tokenizer.load(path).tokens for path in stored]
