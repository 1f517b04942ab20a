"""The timing modes: how long a model, its encoder or its decoder takes over a set."""

import time

import numpy as np
import torch

from workbench.errors import WorkbenchError
from workbench.evaluation.decoding import batches_of
from workbench.evaluation.job import EvalJob
from workbench.loading.collate import Batch
from workbench.models.base import Model, Work
from workbench.scoring.evaluation import Evaluation
from workbench.training.bad_items import BadItems
from workbench.training.devices import autocast
from workbench.training.group import Group


@torch.no_grad()
def time_set(model: Model, job: EvalJob, name: str, group: Group) -> Evaluation:
    """Seconds of computing, added over ranks, without loading. The first batch also warms up."""
    corpus, seconds = job.sets[name].corpus, 0.0
    items: list[int] = []
    bad = BadItems(corpus, job.sets[name].data, group, name)
    for batch in batches_of(model, job, name, group, bad):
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
