"""One rank's part in ranking a corpus by how unlikely a model finds each item's target."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from workbench.arrays import Ints, Reals
from workbench.evaluation.decoding import batches_of, evaluate_on_rank, on_its_device, score
from workbench.evaluation.job import EvalJob, JudgingJob
from workbench.models.base import Model
from workbench.scoring.evaluation import Evaluation
from workbench.training.devices import autocast
from workbench.training.feed import BadItems
from workbench.training.group import Group


class Judgement(NamedTuple):
    #: Each item's loss per token; NaN for one that was not judged.
    scores: Reals
    #: The worst items, and what the model wrote for them, in the same order.
    decoded: Ints
    evaluation: Evaluation | None


def work_on_rank(job: EvalJob, group: Group) -> Judgement | list[Evaluation]:
    return (
        judge_on_rank(job, group) if isinstance(job, JudgingJob) else evaluate_on_rank(job, group)
    )


@torch.no_grad()
def judge_on_rank(job: JudgingJob, group: Group) -> Judgement:
    ((name, whole),) = job.sets.items()
    with on_its_device(job, group) as model:
        scores = _scores(model, job, group)
        worst = np.argsort(-scores, stable=True)[: job.decode]
        worst = worst[~np.isnan(scores[worst])]
        if not (len(worst) and model.decodes):
            return Judgement(scores, worst[:0], None)
        part = dataclasses.replace(whole, corpus=whole.corpus.select(worst))
        greedy = replace(job.config.decoding, beam_size=1)
        result = score(
            model, dataclasses.replace(job, sets={name: part}), name, group, greedy, None
        )
    assert result is not None
    return Judgement(scores, worst, result)


def _scores(model: Model, job: JudgingJob, group: Group) -> Reals:
    ((name, whole),) = job.sets.items()
    items = np.flatnonzero(job.judged)
    corpus = job.task.for_judging(whole.corpus).select(items)
    own = dataclasses.replace(job, sets={name: dataclasses.replace(whole, corpus=corpus)})
    bad, found = BadItems(corpus, whole.data, group, name), dict[int, float]()
    for batch in batches_of(model, own, name, group, bad, [np.arange(len(corpus))]):
        with autocast(job.config, batch.inputs.device):
            losses = model.losses_per_token(batch).tolist()
        found.update(zip(items[batch.indices].tolist(), losses, strict=False))
    bad.gather(0)
    scores = np.where(job.impossible, math.inf, math.nan)
    for part in group.gather(found):
        scores[list(part)] = list(part.values())
    return scores
