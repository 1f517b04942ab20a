"""Does batching matter? The same training under several strategies and seeds."""

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.batching.strategy import Strategy, require_strategy
from workbench.config.load import ConfigLike
from workbench.errors import RankError, WorkbenchError, require_int
from workbench.files import PathLike
from workbench.launching.run import Run
from workbench.launching.supervisor import threads_for
from workbench.loading.workers import RUNS_AT_ONCE
from workbench.progress import progress

if TYPE_CHECKING:
    import pandas as pd

    from workbench.models.custom import ModelLike

#: The first of these that a model has is its error. BLEU counts as 100 − BLEU.
_ERRORS = {"wer": "WER (%)", "bleu": "100 − BLEU", "perplexity": "perplexity", "loss": "loss"}


def race(
    config: "ConfigLike | ModelLike",
    strategies: Mapping[str, Strategy],
    *,
    seeds: Iterable[int] = (0, 1, 2),
    out: PathLike | None = None,
    parallel: int = 1,
    **options: Any,
) -> "pd.DataFrame":
    """Train once for each strategy and seed, scoring after every epoch.

    The result has a row a score: strategy, seed, step, seconds (of training, without scoring),
    error and frames_per_second. In a notebook it shows itself as `plot.race` does.

    Args:
        out: a folder to keep the runs in. A race that was cut short goes on from there.
        parallel: the most runs at a time. They get equal shares of the GPUs and the cores, so of
            six on four GPUs, only four run at a time. Runs that share a GPU slow each other.
        options: those of `launch`, such as `train`, `valid`, `nproc` and `set`.
    """
    import pandas as pd

    from workbench.runs.tables import Race

    if not isinstance(strategies, Mapping) or not strategies:
        raise WorkbenchError(f'expected strategies as {{"name": strategy}}, got {strategies!r}')
    for strategy in strategies.values():
        require_strategy(strategy)
    # Seed by seed, so that a machine that slows down meanwhile favours no strategy.
    entries = list(itertools.product(seeds, enumerate(strategies)))
    if not entries:
        raise WorkbenchError("a race needs at least one seed")
    usual = {"valid_every": 1, "keep_epochs": 0}
    nproc = require_int("nproc", options.get("nproc", 1))
    shares = _shares(min(require_int("parallel", parallel), len(entries)), nproc)
    parallel = len(shares)
    if parallel > 1:
        usual["threads"] = threads_for(parallel * nproc)
    options["set"] = usual | dict(options.get("set") or {})
    runs: list[Run] = []
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for seed, (number, name) in progress(entries, "training"):
                if len(runs) >= parallel:
                    _curve(runs[-parallel])
                folder = Path(out or scratch, re.sub(r"\W+", "-", f"{number}-{name}-seed{seed}"))
                # Not through `launch`, which would warn of the race's other runs.
                own = {"strategy": strategies[name], "seed": seed, "out": folder}
                share = shares[len(runs) % parallel]  # that of the run that has just ended
                runs.append(Run._launched(dict(config=config, environment=share, **own, **options)))
            curves = [
                _curve(run).assign(strategy=name, seed=seed)
                for run, (seed, (_, name)) in zip(runs, entries, strict=True)
            ]
        finally:
            for run in runs:
                with contextlib.suppress(RankError):  # the others must be stopped too
                    run.stop()
    columns = ["strategy", "seed", "step", "seconds", "error", "frames_per_second"]
    table = Race(pd.concat(curves, ignore_index=True)[columns])
    table.attrs["error"] = curves[0].attrs["error"]
    return table


def _shares(parallel: int, nproc: int) -> list[dict[str, str]]:
    """The environment of each of the runs that go on at a time."""
    gpus = _visible_gpus() if parallel > 1 else []
    groups = [gpus[first : first + nproc] for first in range(0, len(gpus) - nproc + 1, nproc)]
    if not groups:
        return [{RUNS_AT_ONCE: str(parallel)}] * parallel
    if parallel > len(groups):  # a run that had a GPU to itself, while others did not, would win
        parallel -= parallel % len(groups)
    return [
        {RUNS_AT_ONCE: str(parallel), "CUDA_VISIBLE_DEVICES": ",".join(group)}
        for group in itertools.islice(itertools.cycle(groups), parallel)
    ]


def _visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. CUDA ignores all from the first name that is wrong."""
    import torch

    count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [*map(str, range(count))]


def _curve(run: Run) -> "pd.DataFrame":
    metrics = run.wait().metrics()
    if run.state != "finished":
        raise WorkbenchError(
            f"the run in {run.folder} was stopped at {run.progress:.0%}, so the race is not over; "
            "a race with out= goes on from there when you call it again"
        )
    if not run.scores:
        raise WorkbenchError("a race needs data to score on; pass valid=")
    data, scores = next(iter(run.scores.items()))
    score = next(name for name in _ERRORS if name in scores)
    error = metrics[f"{data}/{score}"]
    logged = metrics.dropna(subset="frames_per_second")
    frames = (
        logged["frames_per_second"] * logged["seconds"].diff().fillna(logged["seconds"])
    ).sum()
    curve = metrics.assign(
        error=100 - error if score == "bleu" else error,
        frames_per_second=frames / logged["seconds"].max(),
    ).dropna(subset="error")
    curve.attrs["error"] = _ERRORS[score]
    return curve
