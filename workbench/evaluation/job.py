"""From a run folder and data to what the ranks of an evaluation need."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, warn
from workbench.files import PathLike
from workbench.messages import Option
from workbench.models.build import task_of
from workbench.runs.folder import RunFolder
from workbench.training.data_paths import DataLike, section_for, splits_in
from workbench.training.job import BaseJob
from workbench.training.prepare import evaluation_set, section_of
from workbench.training.preprocessor import Preprocessor
from workbench.training.splits import evaluation_sets, read_set, role_of, trains

if TYPE_CHECKING:
    from workbench.models.custom import ModelLike


@dataclass(frozen=True, kw_only=True)
class EvalJob(BaseJob):
    """An evaluation."""

    mode: str
    checkpoint: str | None


def prepare_evaluation(
    run_folder: PathLike,
    data: DataLike | None,
    target: PathLike | None,
    mode: str | None,
    checkpoint: PathLike | None,
    overrides: Mapping[str, Any] | None,
    model: "ModelLike | None" = None,
) -> EvalJob:
    """Without `data`, the sets are those that the run's config has for the mode."""
    folder = RunFolder(run_folder)
    config = folder.read_config(overrides)
    trained = msgspec.structs.replace(folder.read_config().features, cache_mb=0)
    if msgspec.structs.replace(config.features, cache_mb=0) != trained:
        warn("the features that are set differ from those that the model was trained on")
    if isinstance(data, str | Path) and not mode and len(splits := splits_in(str(data))) > 1:
        warn(
            f"all of {', '.join(splits)} in {data} are scored as one set; ",
            Option("mode"),
            " picks a split",
        )
    if mode and trains(mode):
        raise WorkbenchError(f"mode {mode} trains; to evaluate, use one such as test-clean")
    if data is None and not mode:
        mode = "test-clean" if evaluation_sets(config, "test-clean") else "validation-clean"
    role = role_of(mode or "test")
    if data is not None:
        keys = dict(getattr(config, role))
        # What chose the items of other data does not apply to this, unless it is set here again.
        for key in ("sets", "subset", "split", "max_input", "max_target", "root"):
            if f"{role}.{key}" not in (overrides or {}):
                keys.pop(key, None)
        keys |= section_for(data, target, keys.get("layout", config.data.layout), bool(mode))
        unset = dict.fromkeys(("format", "unit", "root"))
        config = msgspec.structs.replace(config, **{role: unset | keys})
    sections = evaluation_sets(config, mode or "test-clean")
    if isinstance(data, Corpus):
        sections = {role: section_of(config, role)}
    if not sections:
        raise WorkbenchError(
            f"the config of {folder.path} has no {role} data; pass ", Option("data")
        )
    preprocessor, sets = Preprocessor.load(folder, task_of(config, model), data), {}
    for name, section in sections.items():
        corpus = data if isinstance(data, Corpus) else read_set(section, role)
        sets[name] = evaluation_set(
            preprocessor, corpus, section, folder.read_record()["largest_batch"]
        )
    return EvalJob(
        folder=folder,
        preprocessor=preprocessor,
        sets=sets,
        mode=mode or "test-clean",
        checkpoint=None if checkpoint is None else os.fspath(checkpoint),
    )
