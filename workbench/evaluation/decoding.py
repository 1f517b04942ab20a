"""Decoding and scoring a set. Each item counts once, on any number of ranks."""

import math
from collections.abc import Iterator

import msgspec
import torch

from workbench.config.schema import Decoding
from workbench.errors import WorkbenchError
from workbench.evaluation.scores import OF_LOSS, OF_TEXT, joined_subwords
from workbench.loading.collate import Batch
from workbench.loading.loader import Loader
from workbench.models.base import Model
from workbench.models.search.prefixes import Fusion
from workbench.progress import progress
from workbench.training.evaluation import Evaluation
from workbench.training.group import Group, autocast
from workbench.training.job import BaseJob, EvaluationSet


def validate(model: Model, job: BaseJob, group: Group) -> dict[str, float]:
    """Greedy scores of every set, under names such as "valid/wer"."""
    greedy = msgspec.structs.replace(job.config.decoding, beam_size=1)
    group.share_buffers(model)
    model.eval()
    results = [score(model, job, name, group, greedy, None) for name in job.sets]
    model.train()
    return {f"{r.name}/{key}": value for r in results for key, value in r.scores.items()}


def batches_of(model: Model, job: BaseJob, one: EvaluationSet, group: Group) -> Iterator[Batch]:
    """No item's neighbours in its batch depend on the number of ranks."""
    options = job.preprocessor.loader_options(one.data)
    options |= {"cache_mb": 0, "persistent_workers": False}
    options |= {"shuffle": False, "tail": "empty", "keep_empty": True}
    loader = Loader(one.corpus, one.strategy, rank=group.rank, world_size=group.size, **options)
    device = next(model.parameters()).device
    for batch in loader if group.rank else progress(loader, "evaluating", len(loader)):
        if len(batch.indices):
            yield batch.to(device)


@torch.no_grad()
def score(
    model: Model, job: BaseJob, name: str, group: Group, options: Decoding, fusion: Fusion | None
) -> Evaluation:
    one, tokenizer, scoring = job.sets[name], job.preprocessor.target, job.task.scoring(model)
    corpus, group = one.corpus, group if one.data.shard else Group()
    texts: dict[int, str] = {}
    losses: list[list[float]] = []
    for batch in batches_of(model, job, one, group):
        with autocast(job.config, batch.inputs.device):
            if scoring in OF_LOSS:
                losses.append([float(value) for value in model.loss(batch)])
                found = model.item_results(batch)
            else:
                # A model can have ids beyond the tokenizer's, such as a BOS that it added.
                rows = model.decode(batch, options, fusion)
                found = [tokenizer.decode([i for i in ids if i < len(tokenizer)]) for ids in rows]
                sizes = corpus.input_lengths[batch.indices]  # a blank line stays blank
                found = [text if size else "" for text, size in zip(found, sizes, strict=False)]
        texts.update(zip(batch.indices.tolist(), found, strict=False))
    parts = group.gather((texts, losses))
    texts = dict(sorted(item for own, _ in parts for item in own.items()))
    ids, hypotheses = corpus.ids[list(texts)].tolist(), list(texts.values())
    column = corpus.texts if job.task.has_targets else corpus.sentences
    references = None if column is None else column[list(texts)].tolist()

    if scoring in OF_LOSS:
        total, count = (math.fsum(pair[k] for _, own in parts for pair in own) for k in (0, 1))
        if not count:
            raise WorkbenchError(f"{corpus.name} has nothing to score")
        return Evaluation(name, OF_LOSS[scoring](total / count), ids, hypotheses, references)
    hypotheses = joined_subwords(hypotheses, tokenizer)
    if references is None:
        return Evaluation(name, {}, ids, hypotheses)
    scorer, references = OF_TEXT[scoring], joined_subwords(references, tokenizer)
    if scorer.normalizes:
        references = [tokenizer.normalize(text) for text in references]
    return Evaluation(
        name, scorer.score(references, hypotheses, options), ids, hypotheses, references
    )
