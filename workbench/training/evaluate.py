"""`evaluate`: a trained run on held-out data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_int, warn
from workbench.files import PathLike, write_whole
from workbench.loading.splits import evaluation_sets, read_set, role_of, trains
from workbench.training.folder import RunFolder
from workbench.training.inputs import Inputs
from workbench.training.job import Exam
from workbench.training.overrides import DataLike, section_for, splits_in
from workbench.training.prepare import evaluation_set, section_of
from workbench.training.supervisor import Supervisor

if TYPE_CHECKING:
    from workbench.models.custom import ModelLike
    from workbench.training.evaluation import Evaluation


def evaluate(
    run_folder: PathLike,
    data: DataLike,
    target: PathLike | None = None,
    *,
    out: PathLike | None = None,
    nproc: int = 1,
    mode: str | None = None,
    checkpoint: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    model: "ModelLike | None" = None,
) -> "Evaluation":
    """Decode and score a corpus or a path with a run's model, alike on any `nproc`.

    Args:
        out: a file for ``id<TAB>hypothesis``, a line an item, in corpus order.
        mode: picks a split of a LibriSpeech root, such as "test-clean"; or "eval_time",
            "eval_time_encoder" or "eval_time_decoder" to time instead of score.
        checkpoint: "average", or a checkpoint file. By default the newest.
        set: dotted config keys to override, such as ``{"decoding.beam_size": 8}``.
        model: the class or function that was given to `launch`, if any.
    """
    require_writable(out)
    exam = prepare_exam(run_folder, data, target, mode, checkpoint, set, model)
    results = run_exam(exam, nproc)
    if out is not None:
        write_hypotheses(results, out)
    return results[0]


def prepare_exam(
    run_folder: PathLike,
    data: DataLike | None,
    target: PathLike | None,
    mode: str | None,
    checkpoint: PathLike | None,
    overrides: Mapping[str, Any] | None,
    model: "ModelLike | None" = None,
) -> Exam:
    """Without `data`, the sets are those that the run's config has for the mode."""
    folder = RunFolder(run_folder)
    config = folder.read_config(overrides)
    trained = msgspec.structs.replace(folder.read_config().features, cache_mb=0)
    if msgspec.structs.replace(config.features, cache_mb=0) != trained:
        warn("the features that are set differ from those that the model was trained on")
    if isinstance(data, str | Path) and not mode and len(splits := splits_in(str(data))) > 1:
        warn(f"all of {', '.join(splits)} in {data} are scored as one set; --mode picks a split")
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
        raise WorkbenchError(f"the config of {folder.path} has no {role} data; pass --data PATH")
    inputs, sets = Inputs.load(folder, config), {}
    for name, section in sections.items():
        corpus = data if isinstance(data, Corpus) else read_set(section, role)
        sets[name] = evaluation_set(inputs, corpus, section, folder.read_record()["largest_batch"])
    return Exam(
        folder=folder,
        inputs=inputs,
        sets=sets,
        model=model,
        mode=mode or "test-clean",
        checkpoint=None if checkpoint is None else os.fspath(checkpoint),
    )


def run_exam(exam: Exam, nproc: int) -> list["Evaluation"]:
    if require_int("nproc", nproc) > 1:
        results: list[Evaluation] = Supervisor.of(exam, nproc).run()
        return results
    from workbench.training.group import Group
    from workbench.training.trained import examine

    return examine(exam, Group())


def require_writable(out: PathLike | None) -> None:
    """Better said before the decoding than after it."""
    if out is not None and Path(out).expanduser().is_dir():
        raise WorkbenchError(f"{out} is a folder; name a file for the hypotheses")


def write_hypotheses(results: list["Evaluation"], out: PathLike) -> list[Path]:
    """Of several sets, each gets a file with its name before the suffix."""
    out, paths = Path(out).expanduser(), []
    for result in results:
        paths.append(out if len(results) == 1 else out.with_stem(f"{out.stem}.{result.name}"))
        pairs = zip(result.ids, result.hypotheses, strict=True)
        write_whole(paths[-1], "".join(f"{_field(name)}\t{text}\n" for name, text in pairs))
    return paths


def _field(name: str) -> str:
    return " ".join(name.replace("\t", " ").splitlines())
