"""`suspects`: a corpus's items, from the one whose target a model believes least."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, plural, require_int, some, warn
from workbench.evaluation.job import JudgingJob, evaluation_of, open_task
from workbench.files import PathLike
from workbench.formats.read import read
from workbench.launching.evaluate import on_ranks
from workbench.messages import Option
from workbench.models.tasks import UNALIGNED
from workbench.preparing.splits import DataLike

if TYPE_CHECKING:
    from workbench.models.custom import ModelLike
    from workbench.scoring.suspects import Suspects


def suspects(
    model_or_run: "PathLike | ModelLike",
    corpus: DataLike,
    target: PathLike | None = None,
    *,
    nproc: int = 1,
    decode: int = 200,
    checkpoint: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    model: "ModelLike | None" = None,
) -> "Suspects":
    """Rank a corpus by how likely each transcript or translation is to be wrong, worst first.

    The table has each item's `index` in the corpus, `id`, `score`, `text`, and any `source`. The
    score is the model's loss per token of the text: infinite where CTC cannot align it, and NaN
    where the model cannot take the item. ``.review()`` opens a widget to go through them.

    Args:
        model_or_run: a model from `pretrained`, or a run. A short run on this same corpus will do.
        decode: for so many of the worst, `heard` has what the model writes.
        checkpoint, set, model: as in `evaluate`.
    """
    from workbench.scoring.suspects import Suspects

    if not isinstance(corpus, Corpus):
        corpus = read(corpus, target)
    if not corpus.has_texts:
        fix = ("; pass ", Option("target")) if corpus.kind == "text" else ()
        raise WorkbenchError(f"{corpus.name} has no transcripts or targets to judge", *fix)
    overrides = dict(set or {}) | {"test.batching": None, "test.shard": True}
    folder, task = open_task(model_or_run, overrides, model)
    job = evaluation_of(folder, task, corpus, None, None, checkpoint, overrides)
    (counted,) = (one.corpus for one in job.sets.values())
    if len(counted) != len(corpus):
        raise WorkbenchError("every item is ranked, so choose them with corpus.select, not set=")
    if not counted.has_texts:
        raise WorkbenchError(
            f"{task.name} writes no target for an input, so it cannot judge one; use a recogniser, "
            "a translation model, or a language model with a prompt"
        )
    judged, impossible = np.ones(len(corpus), bool), np.zeros(len(corpus), bool)
    for reason, unfit in task.unlearnable(task.for_judging(counted), 1).items():
        judged &= ~unfit
        if reason == UNALIGNED:  # more tokens than frames, so the text is surely another's
            impossible |= unfit
        elif unfit.any():
            names = some(corpus.ids[unfit][:5].tolist(), int(unfit.sum()))
            warn(f"{plural(int(unfit.sum()), 'item')} come last, unjudged, for {reason}: {names}")
    if not judged.any():
        raise WorkbenchError(f"{task.name} can judge no item of {corpus.name}")
    fields = {field.name: getattr(job, field.name) for field in dataclasses.fields(job)}
    count = require_int("decode", decode, 0)
    own = JudgingJob(**fields, judged=judged, impossible=impossible, decode=count)
    return Suspects.of(corpus, *on_ranks(own, nproc))
