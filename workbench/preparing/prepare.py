"""From a config and data to a job. Whatever can be wrong without a model is found here."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from workbench.augmentation.augment import Augment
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
from workbench.batching.stages import unbatchable
from workbench.batching.strategy import Strategy, require_strategy
from workbench.config.load import ConfigLike
from workbench.config.schema import Config, Data
from workbench.corpus.corpus import Corpus
from workbench.corpus.joining import mix
from workbench.corpus.labels import count_token
from workbench.errors import WorkbenchError, from_extra, some, warn
from workbench.features.lfr import checked_lfr
from workbench.files import PathLike
from workbench.loading.rows import require_window_for_stretches
from workbench.messages import Option
from workbench.models.build import config_and_model, task_of
from workbench.models.tasks import Task, cannot_pack
from workbench.preparing.augmenting import augment_of, with_augment
from workbench.preparing.bad_items import listing_of_unread, readable_features
from workbench.preparing.job import EvaluationSet, Job
from workbench.preparing.optimizer import OwnOptimizer, with_optimizer
from workbench.preparing.origin import Origin, inherited, with_origin
from workbench.preparing.preprocessor import Preprocessor
from workbench.preparing.resuming import StoredRun
from workbench.preparing.schedule import learning_rate_at
from workbench.preparing.splits import (
    DataLike,
    as_data,
    chosen,
    evaluation_sets,
    read_set,
    role_of,
    section_of,
    training_set,
    trains,
    with_data,
)
from workbench.runs.folder import Launch, RunFolder
from workbench.runs.own_code import require_resumable

if TYPE_CHECKING:
    from workbench.models.custom import ModelLike

#: The items of each split, by its name.
Splits = dict[str, NDArray[np.bool_]]
_HELD_OUT = re.compile(
    r"(subset_)?(test|dev|val|valid|validation|eval)([-_.].*|\d*)", re.IGNORECASE
)
_TRAINING = re.compile(r"train.*|subset_.*", re.IGNORECASE)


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
    augment: Augment | None = None,
    optimizer: OwnOptimizer | str | None = None,
) -> Job:
    """Nothing is written to the folder, so a mistake leaves no trace."""
    if not trains(mode):
        raise WorkbenchError(f"mode {mode} does not train; pass it to evaluate")
    config, model = config_and_model(source, model, overrides)
    if config.tensorboard:
        from_extra("tensorboard", "tensorboard")
    train, valid = as_data(train), as_data(valid)
    config = with_augment(with_data(config, train, train_target, valid, valid_target), augment)
    config, optimizer = with_optimizer(config, optimizer)
    launch = _launch(mode, train, valid, model, strategy, augment, optimizer)
    folder.require_checkpoint()
    task, origin = _task(config, model, folder)
    stored, data = StoredRun(folder), training_set(task.config, mode)
    is_augment_given = augment is not None
    augment = Augment() if stored.began_ignoring_augment(task) else augment_of(task, augment)
    as_read = _training_corpus(train, data, task, folder)

    if not folder.started and as_read.unit == "frames":
        stored.files |= listing_of_unread(as_read, data, folder.bad_items)
    preprocessor = Preprocessor.learn(task, as_read, folder)
    corpus = preprocessor.limited(stored.tokenized(preprocessor, as_read), data)
    task = task.for_training(corpus, folder.read_model_keys() if folder.started else None)
    # That may have settled a default, such as Whisper's language, on which the labels depend.
    corpus = stored.under_corrected_labels(task.count(corpus), task)
    corpus = _learnable(task, corpus, augment, is_new=not folder.started)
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
        optimizer=optimizer,
        sets={},
        corpus_files=stored.files,
        launch=msgspec.structs.replace(launch, unit=corpus.unit),
        origin=origin,
        samples=stored.samples(corpus),
        relabelled=stored.relabelled,
    )
    _require_batches(job, as_read if previewed else None, is_augment_given)
    # Their batches are no larger than the training's, so they fit too.
    job.sets.update(sets_to_score(job.preprocessor, mode, valid, job.identity.largest_batch))
    for one in job.sets.values():
        _require_targets(task, one.corpus, "score", Option("valid_target"))
    folder.require_room_for(job.identity)
    if folder.started:
        stored.require_same_inputs(corpus)
        require_resumable(folder.read_record(), task, job.identity.descriptions, folder.path)
    return job


def _launch(
    mode: str,
    train: object,
    valid: object,
    model: object,
    strategy: Strategy | None,
    augment: Augment | None,
    optimizer: OwnOptimizer | None,
) -> Launch:
    is_object = {
        "train": isinstance(train, Corpus),
        "valid": isinstance(valid, Corpus),
        "model": model is not None,
        "strategy": strategy is not None and not fits_a_config(strategy),
        "augment": bool(augment and augment.objects),
        "optimizer": optimizer is not None,
    }
    objects = tuple(name for name in is_object if is_object[name])
    return Launch(mode=mode, objects=objects, strategy_given=strategy is not None)


def _task(config: Config, model: "ModelLike | None", folder: RunFolder) -> tuple[Task, Origin]:
    """Its settings are checked now, before any data is read."""
    stored = folder.pretrained if folder.started and folder.pretrained.is_dir() else None
    task, origin = with_origin(task_of(inherited(config, model), model, stored), folder, model)
    if folder.started:
        task = task.as_begun(folder.read_record()["labels_version"])
    else:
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
    _require_targets(task, corpus, "train on", Option("train_target"))
    if not (folder.started or data.split or "split" in data.where):
        _require_no_held_out(corpus)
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


def sets_to_score(
    preprocessor: Preprocessor, mode: str, given: object, budget: int | None
) -> dict[str, EvaluationSet]:
    """Unless a corpus is `given`, they are those that the config has for the mode."""
    config, role = preprocessor.config, role_of(mode)
    if isinstance(given, Corpus):
        return {role: _evaluation_set(preprocessor, given, section_of(config, role), budget)}
    return {
        name: _evaluation_set(preprocessor, read_set(section, role), section, budget)
        for name, section in evaluation_sets(config, mode).items()
    }


def _evaluation_set(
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


def _require_no_held_out(corpus: Corpus) -> None:
    """A corpus of a mixture may be a held-out split as a whole, since the user has named it."""
    mixture = corpus.mixture
    parts = list(mixture.parts().values()) if mixture else [np.arange(len(corpus))]
    for splits in _labellings(corpus):
        for items in parts:
            present = [name for name, members in splits.items() if members[items].any()]
            held_out = [name for name in present if _HELD_OUT.fullmatch(name)]
            training = [name for name in present if name not in held_out]
            if held_out and training:
                raise WorkbenchError(
                    f"{corpus.name} holds {some(held_out)} beside {some(training)}, so the run "
                    "would train on held-out data; choose the training items with ",
                    Option("split"),
                    ", data.where or corpus.select, or join the splits that you want with wb.mix",
                )


def _labellings(corpus: Corpus) -> Iterator[Splits]:
    """The ways in which corpora name an item's split: by folder, by column, and by flags."""
    folders, slashes, _ = np.strings.partition(corpus.ids, np.array("/", corpus.ids.dtype))
    yield _by_value(np.where(slashes == "/", folders, ""))
    if "split" in corpus.columns:
        yield _by_value(corpus.columns["split"])
    flags = (name for name in corpus.columns if name.startswith("subset_"))
    yield {name: corpus.columns[name] for name in flags if corpus.columns[name].dtype == bool}


def _by_value(values: NDArray[np.generic]) -> Splits:
    names = sorted(str(value) for value in set(values.tolist()))
    known = (name for name in names if _HELD_OUT.fullmatch(name) or _TRAINING.fullmatch(name))
    return {name: values == name for name in known}


def _require_targets(task: Task, corpus: Corpus, use: str, second_file: Option) -> None:
    if task.has_targets and corpus.texts is None:
        fix = ("pass ", second_file) if corpus.kind == "text" else ("it needs transcripts",)
        raise WorkbenchError(f"{corpus.name} has no targets to {use}; ", *fix)


def _learnable(task: Task, corpus: Corpus, augment: Augment, *, is_new: bool) -> Corpus:
    """Without the items that have nothing to learn from, or whose loss would be infinite.

    A stored run goes on with what it began with, however few those were.
    """
    reasons = task.unlearnable(corpus, augment.stretch * max(1, *augment.speed))
    unfit = np.any(list(reasons.values()), axis=0)
    reports = [
        _left_out_text(corpus, mask, reason) for reason, mask in reasons.items() if mask.any()
    ]
    for report in reports:
        warn(f"left {report}")
    if unfit.all():
        raise WorkbenchError(
            f"no item of {corpus.name} is left to train on; check data.max_input and max_target, "
            "and that LFR and subsampling leave a frame for each token"
        )
    if is_new and unfit.mean() > 0.5:
        raise WorkbenchError(
            f"most of {corpus.name} cannot be learnt: training would leave {'; '.join(reports)}. "
            "Mend that, or train on the rest by selecting it, as wb.clean does"
        )
    if task.needs_free_blank:
        _check_blank(corpus, is_new)
    return corpus.select(~unfit) if unfit.any() else corpus


def _left_out_text(corpus: Corpus, left_out: NDArray[np.bool_], reason: str) -> str:
    count, hours = int(left_out.sum()), ""
    if corpus.unit == "frames":
        hours = f" ({corpus.select(left_out).hours:.3g} h)"
    names = some(corpus.ids[left_out][:5].tolist(), count)
    return f"{count:,} of {len(corpus):,} items{hours} out for {reason}: {names}"


def _check_blank(corpus: Corpus, is_new: bool) -> None:
    """An unknown token may share the blank's id. Any other token could never be written."""
    tokenizer = corpus.tokenizer
    if lost := count_token(corpus, tokenizer.blank).sum():
        problem = (
            f"{lost:,} target tokens have id {tokenizer.blank} "
            f"({tokenizer.tokens[tokenizer.blank]!r}), which is the blank and cannot be learnt; "
            "use a vocabulary that covers the transcripts and keeps an id free for the blank"
        )
        if is_new and tokenizer.blank != tokenizer.unknown:
            raise WorkbenchError(problem)
        warn(problem)


def _require_batches(job: Job, previewed: Corpus | None, is_augment_given: bool) -> None:
    first = job.plan(1)
    if not len(first):
        raise WorkbenchError(
            f"{job.strategy!r} makes no batch of the {len(job.corpus):,} items of "
            f"{job.corpus.name}; lower its batch size or loosen its filter"
        )
    left = len(job.corpus) - len(first.batches.flat())
    if job.corpus.is_weighted:  # it leaves items to later epochs on purpose
        left = unbatchable(first.corpus.unweighted(), job.strategy, first.items())
    if left:
        warn(f"{job.strategy!r} leaves {left:,} of {len(job.corpus):,} items out of an epoch")
    if previewed is None:
        return
    causes = []
    if len(previewed) != len(job.corpus):
        causes.append("items were left out")
    elif previewed.widths.fixed != job.corpus.widths.fixed or any(
        not np.array_equal(getattr(previewed, side), getattr(job.corpus, side))
        for side in ("input_lengths", "target_lengths")
    ):
        exact = "from for_model" if job.task.is_pretrained else "that was read with tokenizer="
        causes.append(
            f"the run's tokenizer or filterbank gives other lengths (a corpus {exact} keeps them)"
        )
    if not is_augment_given and (job.augment.changes_speed or job.augment.stretch > 1):
        causes.append(
            "augmentation changes lengths, as with wb.plan(..., augment=run.plan.augment)"
        )
    if causes:
        warn(f"the run's batches (run.plan) differ from a preview: {' and '.join(causes)}")
