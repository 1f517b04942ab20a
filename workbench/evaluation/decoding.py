"""Decoding and scoring a set. Each item counts once, on any number of ranks."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Iterator

import msgspec
import numpy as np
import torch

from workbench.arrays import Ints
from workbench.config.schema import Decoding
from workbench.corpus.labels import blank_texts
from workbench.errors import WorkbenchError
from workbench.loading.collate import Batch
from workbench.loading.loader import Loader
from workbench.loading.workers import outlast_sigterm
from workbench.models.base import Model
from workbench.models.scores import SCORERS, LossScorer, Normalization, TextScorer, joined_subwords
from workbench.models.search.prefixes import Fusion
from workbench.progress import progress
from workbench.runs.pulse import SLOW_SECONDS
from workbench.scoring.evaluation import Evaluation, with_items
from workbench.scoring.items import ScoredItems
from workbench.training.bad_items import BadItems, advising
from workbench.training.devices import autocast
from workbench.training.group import Group
from workbench.training.job import BaseJob, Job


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
    model: Model, job: BaseJob, name: str, group: Group, bad: BadItems, stoppable: bool = False
) -> Iterator[Batch]:
    """No item's neighbours in its batch depend on the number of ranks."""
    one, device = job.sets[name], next(model.parameters()).device
    group.pulse.at(f"the scoring of the {name} set", SLOW_SECONDS)
    options = job.preprocessor.loader_options(one.data, device.type == "cuda")
    options |= {"cache_mb": 0, "persistent_workers": False}
    options |= {"shuffle": False, "tail": "empty", "keep_empty": True}
    options |= {"worker_init_fn": outlast_sigterm if stoppable else None}
    options |= {"rank": group.rank, "world_size": group.size}
    # A batch holds one corpus of a mixture, so that its loss is that corpus's.
    for items in one.parts.values() or [np.arange(len(one.corpus))]:
        corpus = one.corpus.select(items) if one.parts else one.corpus
        collect = bad.collector and functools.partial(_among, items, bad.collector)
        loader = Loader(corpus, one.strategy, on_bad_item=collect, **options)
        with advising(one.data):
            for batch in loader if group.rank else progress(loader, "evaluating", len(loader)):
                group.pulse.advance()
                if one.parts:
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
    scorer = SCORERS[job.task.scoring(model)]
    listing = job.folder.bad_items if isinstance(job, Job) and not group.rank else None
    corpus, group = one.corpus, group if one.data.shard else Group(pulse=group.pulse)
    bad, cut = BadItems(corpus, one.data, group, name, listing), False
    blank = blank_texts(corpus, inputs=True)  # a blank line stays blank
    texts: dict[int, str] = {}
    losses: dict[int, list[float]] = {}  # by each batch's first item
    counts: dict[int, int] = {}  # of the tokens that a language model predicts
    for batch in batches_of(model, job, name, group, bad, stop is not None):
        if cut := bool(stop and stop.is_set()):
            break
        with autocast(job.config, batch.inputs.device):
            if isinstance(scorer, LossScorer):
                losses[int(batch.indices[0])] = [float(value) for value in model.loss(batch)]
                found = model.item_results(batch)
                counts.update(zip(batch.indices.tolist(), model.item_counts(batch), strict=False))
            else:
                # A model can have ids beyond the tokenizer's, such as a BOS that it added.
                rows = model.decode(batch, options, fusion)
                found = [tokenizer.decode([i for i in ids if i < len(tokenizer)]) for ids in rows]
                found = ["" if blank[i] else x for i, x in zip(batch.indices, found, strict=False)]
        texts.update(zip(batch.indices.tolist(), found, strict=False))
    if group.total([cut])[0]:
        return None
    bad.settle(model.updates)
    parts = group.gather((texts, (losses, counts)))
    texts = dict(sorted(item for own, _ in parts for item in own.items()))
    losses = {item: pair for _, (own, _) in parts for item, pair in own.items()}
    counts = {item: count for _, (_, own) in parts for item, count in own.items()}
    whole = _scored(job, name, scorer, options, texts, losses)
    for part, items in one.parts.items():
        held = set(items.tolist())
        own_texts = {i: text for i, text in texts.items() if i in held}
        own_losses = {i: pair for i, pair in losses.items() if i in held}
        if own_texts or own_losses:
            scores = _scored(job, name, scorer, options, own_texts, own_losses).scores
            whole.scores.update({f"{part}/{key}": value for key, value in scores.items()})
    if isinstance(job, Job):  # a validation needs only the scores
        return whole
    scored = ScoredItems.of(
        corpus,
        np.array(list(texts), np.int64),
        tokens=[counts[item] for item in texts] if counts else None,
        bleu_tokenize=options.bleu_tokenize,
    )
    return with_items(whole, scored)


def _scored(
    job: BaseJob,
    name: str,
    scorer: TextScorer | LossScorer,
    options: Decoding,
    texts: dict[int, str],
    losses: dict[int, list[float]],
) -> Evaluation:
    corpus, tokenizer = job.sets[name].corpus, job.preprocessor.target
    ids, hypotheses = corpus.ids[list(texts)].tolist(), list(texts.values())
    column = corpus.texts if job.task.has_targets else corpus.sentences
    references = None if column is None else column[list(texts)].tolist()

    if isinstance(scorer, LossScorer):
        total, count = (math.fsum(pair[k] for pair in losses.values()) for k in (0, 1))
        if not count:
            raise WorkbenchError(f"{corpus.name} has nothing to score")
        return Evaluation(name, scorer.score(total / count), ids, hypotheses, references)
    if normalization := job.task.normalization():
        return _normalized(
            Evaluation(name, {}, ids, hypotheses, references), normalization, scorer, options
        )
    hypotheses = joined_subwords(hypotheses, tokenizer)
    if references is None:
        return Evaluation(name, {}, ids, hypotheses)
    references = joined_subwords(references, tokenizer)
    if scorer.normalizes:
        references = [tokenizer.normalize(text) for text in references]
    return Evaluation(
        name, scorer.score(references, hypotheses, options), ids, hypotheses, references
    )


def _normalized(
    found: Evaluation, how: Normalization, scorer: TextScorer, options: Decoding
) -> Evaluation:
    """Scored after a model's own normalisation. The texts stay as they were written."""
    found = dataclasses.replace(found, hypotheses=[" ".join(x.split()) for x in found.hypotheses])
    if found.references is None:
        return found
    references, hypotheses = (
        [" ".join(how.apply(text).split()) for text in side]
        for side in (found.references, found.hypotheses)
    )
    scores = scorer.score(references, hypotheses, options)
    return dataclasses.replace(
        found, scores=scores, normalization=how.name, normalized=(references, hypotheses)
    )
