"""One rank's part in scoring or timing a set. Each item counts once, on any number of ranks."""

import contextlib
import dataclasses
import functools
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import torch

from workbench.arrays import Ints
from workbench.config.schema import Decoding
from workbench.corpus.labels import blank_texts
from workbench.corpus.mixture import Mask
from workbench.errors import WorkbenchError
from workbench.evaluation.job import EvalJob
from workbench.loading.collate import Batch
from workbench.loading.loader import Loader
from workbench.loading.workers import naming_lost_workers, outlast_sigterm
from workbench.messages import Settings
from workbench.models.base import Model, Work
from workbench.models.scores import (
    SCORERS,
    UNCHANGED,
    LossScorer,
    ScoreGroup,
    joined_subwords,
    normalization_of,
)
from workbench.models.search import Fusion
from workbench.preparing.bad_items import advising
from workbench.preparing.job import BaseJob, Job
from workbench.preparing.preprocessor import stored_pair
from workbench.progress import progress
from workbench.runs.checkpoints import load_trained
from workbench.runs.folder import RunFolder
from workbench.runs.pulse import SLOW_SECONDS
from workbench.scoring.analysis import ANALYSES, ErrorRates
from workbench.scoring.evaluation import Evaluation, items_of, with_items
from workbench.scoring.items import ScoredItems
from workbench.text.subtitles import Segment, Segments
from workbench.text.tokenizer import Tokenizer
from workbench.training.devices import autocast, gpu_kernels, visiting
from workbench.training.feed import BadItems
from workbench.training.group import Group


def evaluate_on_rank(job: EvalJob, group: Group) -> list[Evaluation]:
    with on_its_device(job, group) as model:
        if job.mode.startswith("eval_time"):
            return [time_set(model, job, name, group) for name in job.sets]
        fusion, options = _fusion(job, group.device(job.config)), job.config.decoding
        results = [score(model, job, name, group, options, fusion) for name in job.sets]
        return [result for result in results if result is not None]


@contextlib.contextmanager
def on_its_device(job: EvalJob, group: Group) -> Iterator[Model]:
    device, config = group.device(job.config), job.config
    group.pulse.at("the loading of the model", SLOW_SECONDS)
    if job.folder:
        model = load_trained(job.folder, job.task, job.checkpoint, job.blend)
    else:
        with torch.random.fork_rng([]):  # for weights that the model lacks
            torch.default_generator.manual_seed(config.seed)
            model = job.task.build().eval()
    with naming_lost_workers(group.rank), gpu_kernels(config), visiting(model, device):
        yield model


def _fusion(job: EvalJob, device: torch.device) -> Fusion | None:
    options = job.config.decoding
    if not (options.lm and options.lm_weight):
        return None
    folder = RunFolder(options.lm)
    lm = load_trained(folder, folder.read_task()).to(device)
    fusion = lm.fusion(options.lm_weight, options.lm_temperature)
    if fusion is None:
        raise WorkbenchError(f"decoding.lm: {folder.path} holds no language model")
    ours = job.preprocessor.target
    _, theirs = stored_pair(folder, [ours])
    if (theirs.tokens, theirs.blank) != (ours.tokens, ours.blank):
        raise WorkbenchError(
            f"the language model in {folder.path} has another vocabulary; train it with ",
            Settings({"tokenizer.path": str(job.folder.path) if job.folder else "VOCABULARY"}),
        )
    return fusion


def validate(
    model: Model, job: BaseJob, group: Group, stop: threading.Event
) -> dict[str, float] | None:
    """Greedy scores of every set, under names such as "valid/wer"; None if a stop cut it short."""
    greedy = msgspec.structs.replace(job.config.decoding, beam_size=1)
    group.share_buffers(model)
    model.eval()
    scores: dict[str, float] = {}
    for name in job.sets:
        result = score(model, job, name, group, greedy, None, stop)
        if group.total([result is None])[0] or result is None:  # on any rank
            return None
        scores |= {f"{name}/{key}": value for key, value in result.scores.items()}
    model.train()
    return scores


def batches_of(
    model: Model,
    job: BaseJob,
    name: str,
    group: Group,
    bad: BadItems,
    parts: list[Ints],
    stoppable: bool = False,
) -> Iterator[Batch]:
    """A batch holds items of one of the `parts`, so that its loss is that part's.

    No item's neighbours in its batch depend on the number of ranks.
    """
    one, device = job.sets[name], next(model.parameters()).device
    group.pulse.at(f"the scoring of the {name} set", SLOW_SECONDS)
    options = job.preprocessor.loader_options(one.data, device.type == "cuda")
    options |= {"cache_mb": 0, "persistent_workers": False}
    options |= {"shuffle": False, "tail": "empty", "keep_empty": True}
    options |= {"worker_init_fn": outlast_sigterm if stoppable else None}
    options |= {"rank": group.rank, "world_size": group.size}
    for items in parts:
        corpus = one.corpus.select(items) if len(parts) > 1 else one.corpus
        collect = bad.collector and functools.partial(_among, items, bad.collector)
        loader = Loader(corpus, one.strategy, on_bad_item=collect, **options)
        batches = loader if group.rank else progress(loader, "evaluating", len(loader))
        with advising(one.data):
            for done, batch in enumerate(batches):
                group.pulse.advance(done / len(loader))
                if len(parts) > 1:
                    batch = dataclasses.replace(batch, indices=items[batch.indices])
                if len(batch.indices):
                    yield batch.to(device)


def _among(items: Ints, collect: Callable[[int, str], object], item: int, cause: str) -> None:
    collect(int(items[item]), cause)


@torch.no_grad()
def score(
    model: Model,
    job: BaseJob,
    name: str,
    group: Group,
    options: Decoding,
    fusion: Fusion | None,
    stop: threading.Event | None = None,
) -> Evaluation | None:
    """None if `stop` cut it short. A training lists bad items in its folder."""
    one, tokenizer = job.sets[name], job.preprocessor.target
    timed = isinstance(job, EvalJob) and job.timed
    groups = job.task.score_groups(one.corpus, model.decodes)
    scorer = SCORERS[groups[0].scoring]
    listing = job.folder.bad_items if isinstance(job, Job) and not group.rank else None
    corpus = one.corpus
    if not one.data.shard:  # each rank scores the whole set
        group = Group(pulse=group.pulse)
    bad, cut = BadItems(corpus, one.data, group, name, listing), False
    blank = blank_texts(corpus, inputs=True)  # a blank line stays blank
    texts: dict[int, str] = {}
    losses: dict[int, list[float]] = {}  # by each batch's first item
    counts: dict[int, int] = {}  # of the tokens that a language model predicts
    segments: dict[int, Segments] = {}
    parts = [own.items for own in groups]
    for batch in batches_of(model, job, name, group, bad, parts, stop is not None):
        if stop and stop.is_set():
            cut = True
            break
        with autocast(job.config, batch.inputs.device):
            if isinstance(scorer, LossScorer):
                losses[int(batch.indices[0])] = [float(value) for value in model.loss(batch)]
                outputs = model.item_results(batch)
                counts.update(zip(batch.indices.tolist(), model.item_counts(batch), strict=False))
            elif timed:
                decoded = model.decode_timed(batch, options)
                for item, own in zip(batch.indices.tolist(), decoded, strict=True):
                    spoken = (Segment(x.start, x.end, tokenizer.decode(x.tokens)) for x in own)
                    segments[item] = Segments(one for one in spoken if one.text)
                outputs = [tokenizer.decode([i for x in own for i in x.tokens]) for own in decoded]
            else:
                # A model can have ids beyond the tokenizer's, such as a BOS that it added.
                rows = model.decode(batch, options, fusion)
                outputs = [tokenizer.decode([i for i in ids if i < len(tokenizer)]) for ids in rows]
                pairs = zip(batch.indices, outputs, strict=False)
                outputs = ["" if blank[item] else text for item, text in pairs]
        texts.update(zip(batch.indices.tolist(), outputs, strict=False))
    if group.total([cut])[0]:
        return None
    bad.gather(model.updates)
    by_rank = group.gather((texts, losses, counts, segments))
    texts, losses, counts, segments = map(_merged, zip(*by_rank, strict=True))
    whole = _scored(job, name, groups, texts, losses, counts)
    if not timed:
        return whole
    with_segments = dataclasses.replace(whole, segments=list(segments.values()))
    return with_items(with_segments, items_of(whole))


def _merged(parts: Iterable[dict[int, Any]]) -> dict[int, Any]:
    """By item, in corpus order."""
    whole = {item: value for part in parts for item, value in part.items()}
    return {item: whole[item] for item in sorted(whole)}


def _scored(
    job: BaseJob,
    name: str,
    groups: list[ScoreGroup],
    texts: dict[int, str],
    losses: dict[int, list[float]],
    counts: dict[int, int],
) -> Evaluation:
    """With the scores of the set, and of each of its corpora and languages."""
    one, items = job.sets[name], np.array(list(texts), np.int64)
    group_of = {item: group for group in groups for item in group.items.tolist()}
    ways = [group_of[item] for item in texts]
    scored = ScoredItems.of(
        one.corpus,
        items,
        tokens=[counts[item] for item in texts] if counts else None,
        scorings=[way.scoring for way in ways],
        languages=[way.language for way in ways],
        bleu_tokenizers=[way.bleu_tokenize for way in ways],
    )
    column = one.corpus.sentences if groups[0].scoring == "perplexity" else one.corpus.texts
    references = None if column is None else column[items].tolist()
    result = Evaluation(name, {}, scored.ids, list(texts.values()), references)
    parts = {"": items} | {f"{part}/": own for part, own in one.named_parts(groups).items()}
    scorer = SCORERS[groups[0].scoring]
    if isinstance(scorer, LossScorer):
        _add_losses(result, scorer, parts, losses, one.corpus.name)
    else:
        result = _normalized(result, ways, normalization_of(groups), job.preprocessor.target)
        _add_text_scores(result, scored, {key: np.isin(items, own) for key, own in parts.items()})
    return with_items(result, scored)


def _add_losses(
    result: Evaluation,
    scorer: LossScorer,
    parts: dict[str, Ints],
    losses: dict[int, list[float]],
    name: str,
) -> None:
    """`parts` are the items of the set and of its parts, by what their scores' names begin with."""
    for prefix, items in parts.items():
        pairs = [losses[i] for i in items.tolist() if i in losses]
        total, count = (math.fsum(pair[k] for pair in pairs) for k in (0, 1))
        if not count and (pairs or not prefix):
            raise WorkbenchError(f"{name} has nothing to score")
        for key, value in scorer.score(total / count).items() if count else ():
            result.scores[prefix + key], result.counted[prefix + key] = value, scorer.counted


def _add_text_scores(result: Evaluation, items: ScoredItems, parts: dict[str, Mask]) -> None:
    """From the counts that its errors are shown by. Each is of the items that it applies to."""
    references, hypotheses = result.normalized or (result.references, result.hypotheses)
    if references is None:
        return
    kinds = (kind for name, kind in ANALYSES.items() if name in (items.scorings or ()))
    analyses = [kind(items, references, hypotheses) for kind in kinds]
    for (prefix, in_part), analysis in itertools.product(parts.items(), analyses):
        chosen = np.flatnonzero(in_part & analysis.applies).tolist()
        for key, how in analysis.counted(chosen).items() if chosen else ():
            measure = analysis.measures[key]
            value = measure.score(measure.counts[chosen].sum(axis=0))
            if not math.isnan(value):
                result.scores[prefix + key], result.counted[prefix + key] = value, how


def _normalized(
    result: Evaluation, ways: list[ScoreGroup], name: str | None, tokenizer: Tokenizer
) -> Evaluation:
    """`ways` has each item's group. Under a model's own normalisation, the texts also stay."""
    references = result.references
    if not name:
        if references is not None:
            references = [
                tokenizer.normalize(text) if way.scoring == ErrorRates.scoring else text
                for way, text in zip(ways, joined_subwords(references, tokenizer), strict=True)
            ]
        hypotheses = joined_subwords(result.hypotheses, tokenizer)
        return dataclasses.replace(result, hypotheses=hypotheses, references=references)
    hypotheses = [" ".join(text.split()) for text in result.hypotheses]
    result = dataclasses.replace(result, hypotheses=hypotheses)
    if references is None:
        return result
    rules = [(way.normalization or UNCHANGED).apply for way in ways]
    first, second = (
        [" ".join(rule(text).split()) for rule, text in zip(rules, side, strict=True)]
        for side in (references, hypotheses)
    )
    return dataclasses.replace(result, normalization=name, normalized=(first, second))


@torch.no_grad()
def time_set(model: Model, job: EvalJob, name: str, group: Group) -> Evaluation:
    """Seconds of computing, added over ranks, without loading. The first batch also warms up."""
    corpus, seconds = job.sets[name].corpus, 0.0
    items: list[int] = []
    bad = BadItems(corpus, job.sets[name].data, group, name)
    for batch in batches_of(model, job, name, group, bad, [np.arange(len(corpus))]):
        device = batch.inputs.device
        with autocast(job.config, device):
            work = _work(model, batch, job.mode.removeprefix("eval_time").strip("_"))
            if not items:
                work()
            began = _now(device)
            work()
            seconds += _now(device) - began
        items += batch.indices.tolist()
    bad.gather(0)
    items = sorted(item for part in group.gather(items) for item in part)
    (seconds,), length = group.total([seconds]), max(1, int(corpus.input_lengths[items].sum()))
    speech = float(corpus.seconds(np.array(items, np.int64)).sum())
    scores = {"rtf": seconds / max(speech, corpus.frame_shift)}
    if corpus.unit == "tokens":
        scores = {"tokens_per_second": length / seconds}
    ids = corpus.ids[items].tolist()
    return Evaluation(name, scores | {"seconds": seconds}, ids, [""] * len(ids))


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def _work(model: Model, batch: Batch, part: str) -> Work:
    """A decoder is stepped over the reference labels."""
    if not part:
        return lambda: model.decode(batch)
    parts = model.timed_parts(batch)
    if part not in parts:
        raise WorkbenchError(f"{model.config.name} has no {part} to time; use mode eval_time")
    return parts[part]
