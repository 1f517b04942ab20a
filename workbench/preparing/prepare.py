"""From a config and data to a job. Whatever can be wrong without a model is found here."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from workbench.batching.balanced import Balanced
from workbench.batching.compare import usual_budget
from workbench.batching.configured import (
    PLAN_KEYS,
    fits_a_config,
    keys_of,
    packed_windows,
    plan_options,
    require_memory_cap_holds,
    strategy_of,
)
from workbench.batching.plan import plan
from workbench.batching.strategy import Strategy, require_strategy
from workbench.config.load import ConfigLike
from workbench.config.schema import Config, Data
from workbench.corpus.corpus import Corpus
from workbench.corpus.joining import mix
from workbench.errors import WorkbenchError, require_choice, warn
from workbench.features.augment import Augment
from workbench.features.lfr import checked_lfr
from workbench.files import PathLike
from workbench.loading.rows import require_window_for_stretches
from workbench.messages import Option
from workbench.models.build import config_and_model, task_of
from workbench.models.tasks import Task, cannot_pack
from workbench.preparing.bad_items import readable_features
from workbench.preparing.checks import (
    learnable,
    require_batches,
    require_no_held_out,
    require_targets,
)
from workbench.preparing.data_paths import DataLike, as_data, with_data
from workbench.preparing.job import EvaluationSet, Job
from workbench.preparing.origin import Origin, inherited, with_origin
from workbench.preparing.preprocessor import Preprocessor
from workbench.preparing.resuming import StoredRun
from workbench.preparing.schedule import learning_rate_at
from workbench.preparing.splits import (
    chosen,
    evaluation_sets,
    read_set,
    section_of,
    training_set,
    trains,
)
from workbench.runs.folder import Launch, RunFolder
from workbench.runs.own_code import require_resumable
from workbench.runs.tensorboard import require_tensorboard

if TYPE_CHECKING:
    from workbench.models.custom import ModelLike


def prepare(
    source: ConfigLike,
    folder: RunFolder,
    *,
    train: DataLike | None = None,
    train_target: PathLike | None = None,
    valid: DataLike | None = None,
    valid_target: PathLike | None = None,
    mode: str = "training",
    overrides: Mapping[str, Any] | None = None,
    strategy: Strategy | None = None,
    model: "ModelLike | None" = None,
) -> Job:
    """Nothing is written to the folder, so a mistake leaves no trace."""
    if not trains(mode):
        raise WorkbenchError(f"mode {mode} does not train; pass it to evaluate")
    config, model = config_and_model(source, model, overrides)
    if config.tensorboard:
        require_tensorboard()
    train, valid = as_data(train), as_data(valid)
    launch = _launch(mode, train, valid, model, strategy)
    config = with_data(config, train, train_target, valid, valid_target)
    folder.require_checkpoint()
    task, origin = _task(config, model, folder)
    augment, data = _augment(task), training_set(task.config, mode)
    as_read = _training_corpus(train, data, task, folder)

    stored = StoredRun(folder)
    stored.check_unmeasured(as_read, data)
    preprocessor = Preprocessor.learn(task, as_read, folder)
    corpus = preprocessor.limited(stored.tokenized(preprocessor, as_read), data)
    task = task.for_training(corpus, folder.read_model_keys() if folder.started else None)
    # That may have settled a default, such as Whisper's language, on which the labels depend.
    corpus = stored.under_corrected_labels(task.count(corpus), task)
    corpus = learnable(task, corpus, augment, is_new=not folder.started)
    previewed = isinstance(train, Corpus) and strategy is not None
    if previewed and not (stored.began_without() or task.is_pretrained):
        corpus = _with_previewed_lengths(corpus, as_read)
    corpus = stored.as_planned(corpus, as_read, data)

    strategy, config = _batching(strategy, task, corpus, stored)
    task = task.with_config(stored.with_divisor(config, task))
    task = task.sized_for(preprocessor.source, preprocessor.target, _input_size(task, corpus, data))
    job = Job(
        folder=folder,
        preprocessor=dataclasses.replace(preprocessor, task=task),
        corpus=corpus,
        strategy=strategy,
        augment=augment,
        sets={},
        corpus_files=stored.files,
        launch=msgspec.structs.replace(launch, unit=corpus.unit),
        origin=origin,
        samples=stored.samples(corpus),
        relabelled=stored.relabelled,
    )
    require_batches(job, as_read if previewed else None)
    _add_validation_sets(job, valid, mode)
    folder.require_room_for(job.identity)
    if folder.started:
        stored.require_same_inputs(corpus)
        require_resumable(folder.read_record(), task, job.identity.descriptions, folder.path)
    return job


def _launch(
    mode: str, train: object, valid: object, model: object, strategy: Strategy | None
) -> Launch:
    is_object = {
        "train": isinstance(train, Corpus),
        "valid": isinstance(valid, Corpus),
        "model": model is not None,
        "strategy": strategy is not None and not fits_a_config(strategy),
    }
    objects = tuple(name for name in is_object if is_object[name])
    return Launch(mode=mode, objects=objects, strategy_given=strategy is not None)


def _task(config: Config, model: "ModelLike | None", folder: RunFolder) -> tuple[Task, Origin]:
    """Its settings are checked now, before any data is read."""
    stored = folder.pretrained if folder.started and folder.pretrained.is_dir() else None
    task, origin = with_origin(task_of(inherited(config, model), model, stored), folder, model)
    if not folder.started:
        task.require_sound_start()
    learning_rate_at(task.config.schedule, 1, 0)
    checked_lfr(*task.config.features.lfr)
    return task, origin


def _training_corpus(train: object, data: Data, task: Task, folder: RunFolder) -> Corpus:
    """Before tokenising and length limits. Unless `train` is a corpus, `data` names it."""
    if not isinstance(train, Corpus):
        train = read_set(data, "train")
    elif data.weights or data.temperature:
        train.require_mixture()
        train = mix(train, weights=data.weights, temperature=data.temperature)
    corpus = chosen(train, data)
    if not len(corpus):
        raise WorkbenchError(f"{corpus.name} has no items to train on")
    require_targets(task, corpus, "train on", Option("train_target"))
    if not (folder.started or data.split or "split" in data.where):
        require_no_held_out(corpus)
    corpus.unpack()
    return corpus


def _batching(
    strategy: Strategy | None, task: Task, corpus: Corpus, stored: StoredRun
) -> tuple[Strategy, Config]:
    """The given strategy, or else the config's; and the config that describes it."""
    config, folder = task.config, stored.folder
    unnamed = strategy is None and config.batching.keys() <= set(PLAN_KEYS)
    if unnamed and corpus.widths.window and not stored.began_unpacked():
        strategy = packed_windows(corpus)
    if strategy is None:
        strategy = strategy_of(config.batching, corpus)
    else:
        require_strategy(strategy)
        batching = keys_of(strategy, folder.cost) | plan_options(config.batching)
        config = msgspec.structs.replace(config, batching=batching)
    strategy, config = _fitted_to_model(strategy, config, task)
    require_window_for_stretches(corpus, strategy)
    if not folder.started:
        require_memory_cap_holds(strategy, config)
    return strategy, config


def _add_validation_sets(job: Job, valid: object, mode: str) -> None:
    """Their batches are no larger than the training's, so they fit too."""
    sections = evaluation_sets(job.config, mode)
    if isinstance(valid, Corpus):
        sections = {"valid": section_of(job.config, "valid")}
    for name, section in sections.items():
        corpus = valid if isinstance(valid, Corpus) else read_set(section, "valid")
        budget = job.identity.largest_batch
        job.sets[name] = evaluation_set(job.preprocessor, corpus, section, budget)
        require_targets(job.task, corpus, "score", Option("valid_target"))


def evaluation_set(
    preprocessor: Preprocessor, corpus: Corpus, data: Data, budget: int | None
) -> EvaluationSet:
    """Unless the section says otherwise, no item is left out, however long."""
    preprocessor.target.decode([])  # a tokenizer without its code says so now, not on a rank
    whole = preprocessor.tokenized(chosen(corpus.unweighted(), data))
    corpus = preprocessor.task.for_decoding(preprocessor.limited(whole, data))
    corpus.unpack()
    budget = budget or usual_budget(corpus)
    strategy: Strategy = Balanced(budget, randomness=0, target_weight=0, oversize="alone")
    if data.batching:
        strategy = strategy_of({"oversize": "alone"} | data.batching, corpus)
    if strategy.packs:
        raise WorkbenchError("evaluation takes one item a row; choose another strategy for it")
    scored = len(plan(corpus, strategy).batches.flat())
    if not scored:
        raise WorkbenchError(f"{corpus.name} has no items to evaluate")
    if scored < len(whole):
        warn(f"the config's limits leave {len(whole) - scored:,} items of {corpus.name} unscored")
    wanted = preprocessor.config.model.input_size
    width = _input_size(preprocessor.task, corpus, data)
    if width not in (None, wanted):
        raise WorkbenchError(
            f"{corpus.name} has {width} features a step after LFR, but the model reads "
            f"{wanted}; compute them as for the training data"
        )
    return EvaluationSet(corpus, strategy, data)


def _augment(task: Task) -> Augment | None:
    keys = task.config.augment
    for key in keys:
        require_choice("augment key", key, [field.name for field in dataclasses.fields(Augment)])
    return Augment(**keys) if keys and task.input_kind == "features" else None


def _with_previewed_lengths(corpus: Corpus, as_read: Corpus) -> Corpus:
    """Plan by the characters that a preview counted. Tokens are fewer, so every cap still holds."""
    if corpus.unit != "frames" or len(as_read) != len(corpus) or as_read.target_lengths is None:
        return corpus
    assert corpus.target_lengths is not None
    lengths = np.maximum(as_read.target_lengths, corpus.target_lengths)
    return corpus.with_table(target_length=lengths).changed(target_unit=as_read.target_unit)


def _input_size(task: Task, corpus: Corpus, data: Data) -> int | None:
    """The numbers in one step of the model's input; None for tokens."""
    if task.input_kind != "features":
        return 1 if task.input_kind == "waveform" else None
    some_frames = corpus.input_lengths.any()
    first = next(readable_features(corpus, data)) if some_frames else corpus.features(0)
    return int(first.shape[1]) * task.config.features.lfr[0]


def _fitted_to_model(strategy: Strategy, config: Config, task: Task) -> tuple[Strategy, Config]:
    """The strategy as the model's tensors need it, and the config with its accumulation."""
    obstacle = task.packing_obstacle() if strategy.packs else None
    if obstacle:
        name = config.name if task.follows_config or task.is_pretrained else "your model"
        raise cannot_pack(name, obstacle, strategy.input_cap)
    stride = config.features.lfr[1] if task.input_kind == "features" else 1
    aligned = strategy.for_stride(stride)
    if aligned != strategy:
        warn(f"under LFR, items begin at multiples of {stride} frames; preview that as {aligned!r}")
    if isinstance(strategy, Balanced) and strategy.mix_updates:
        steps = strategy.mix_updates
        if config.accumulate not in (1, steps):
            warn(f"mix_updates={steps} replaces the config's accumulate={config.accumulate}")
        config = msgspec.structs.replace(config, accumulate=steps)
    return aligned, config
