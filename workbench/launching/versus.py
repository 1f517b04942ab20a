"""A fine-tuned run against its original model: what it has won, and what it has lost."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.errors import WorkbenchError, require_between
from workbench.evaluation.job import EvalJob, evaluation_of, open_task
from workbench.evaluation.joined import NEAR, end_errors, joined
from workbench.files import PathLike
from workbench.launching.evaluate import run_evaluation
from workbench.models.scores import SCORE_NAMES
from workbench.models.tasks import Task
from workbench.preparing.data_paths import DataLike

if TYPE_CHECKING:
    import pandas as pd


def versus_original(
    run_folder: PathLike,
    test: DataLike,
    others: Mapping[str, DataLike],
    blends: float | Iterable[float],
    nproc: int,
    checkpoint: PathLike | None,
    overrides: Mapping[str, Any] | None,
) -> "pd.DataFrame":
    """As `Run.versus_original`."""
    from workbench.table import Table

    blends = blends if isinstance(blends, Iterable) else [blends]
    shares = sorted({0.0, 1.0, *(require_between("blend", one, 0, 1) for one in blends)})
    if taken := {"clips", "joined"} & others.keys():
        raise WorkbenchError(f"{taken.pop()!r} stands for the test set; name the other corpus anew")
    folder, task = open_task(run_folder, overrides, None)

    def job_for(data: DataLike, own: Task = task) -> EvalJob:
        job = evaluation_of(folder, own, data, None, None, checkpoint, overrides)
        (one,) = job.sets.values()
        if task.has_targets and not one.corpus.has_texts:
            raise WorkbenchError(f"{one.corpus.name} has no references to score against")
        return job

    jobs, ends = {"clips": job_for(test)}, None
    if task.gives_timestamps:
        (clips,) = (one.corpus for one in jobs["clips"].sets.values())
        recordings, ends = joined(clips, task.score_groups(clips))
        jobs["joined"] = dataclasses.replace(job_for(recordings), timed=True)
    jobs |= {name: job_for(data, task.for_other_data()) for name, data in others.items()}
    rows: dict[float, dict[str, float]] = {share: {} for share in shares}
    for share, row in rows.items():
        times = {}
        for name, job in jobs.items():
            (result,) = run_evaluation(dataclasses.replace(job, blend=share), nproc)
            for key in ("wer", "bleu", "perplexity"):
                if key in result.scores:
                    row[f"{name} {SCORE_NAMES[key]}"] = result.scores[key]
            if ends is not None and result.segments is not None:
                errors = end_errors(ends, result.segments)
                times = {
                    "segments": sum(map(len, result.segments)),
                    f"ends within {NEAR:g} s (%)": 100 * np.mean(errors <= NEAR),
                    "median end error (s)": np.median(errors),
                }
        row |= times
    return Table(Table.from_dict(rows, orient="index").rename_axis("blend"))
