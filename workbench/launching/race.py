"""Does batching matter? The same training under several strategies and seeds."""

import contextlib
import inspect
import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.batching.strategy import Strategy, require_strategy
from workbench.config.load import ConfigLike
from workbench.config.schema import Config
from workbench.errors import (
    RankError,
    WorkbenchError,
    each_warning_once,
    require_between,
    require_choice,
    require_int,
    warn,
)
from workbench.files import PathLike
from workbench.launching.run import Run, launch
from workbench.launching.supervisor import threads_for
from workbench.loading.workers import RUNS_AT_ONCE
from workbench.models.build import config_and_model
from workbench.preparing.optimizer import takes_rate
from workbench.progress import progress
from workbench.runs.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd

    from workbench.launching.search import Entry, Result
    from workbench.models.custom import ModelLike
    from workbench.runs.tables import Race

#: The first of these that a model has is its error. BLEU counts as 100 − BLEU.
_ERRORS = {"wer": "WER (%)", "bleu": "100 − BLEU", "perplexity": "perplexity", "loss": "loss"}
_LAUNCH_OPTIONS = sorted(
    {*inspect.signature(launch).parameters, "budgets", "rates", "seeds"} - {"seed"}
)
_DATA = ("train", "train_target", "valid", "valid_target", "callback")


def race(
    config: "ConfigLike | ModelLike",
    strategies: Mapping[str, Strategy] | None = None,
    *,
    budgets: Iterable[int] | None = None,
    rates: Iterable[float] | None = None,
    error: float | None = None,
    seeds: Iterable[int] | None = None,
    out: PathLike | None = None,
    parallel: int = 1,
    **options: Any,
) -> "Race":
    """Train once for each strategy and seed, scoring after every epoch; or search for a setting.

    The result has a row a score: strategy, seed, step, seconds (of training, without scoring),
    error and frames_per_second. In a notebook it shows itself as `plot.race` does.

    Without `strategies`, or with any of the next three arguments, it searches by short trials,
    and drops the worse half after each round. The result's `best` reaches the error soonest.

    Args:
        budgets: the padded sizes to try. By default the strategy's own, a half and a quarter.
        rates: the peak learning rates to try. By default the config's, half and twice that.
        error: the WER, 100 − BLEU or perplexity to reach. By default that of the config's own run.
        seeds: by default three, or one for a search.
        out: a folder to keep the runs in. A race that was cut short goes on from there.
        parallel: the most runs at a time. They get equal shares of the GPUs and the cores, so of
            six on four GPUs, only four run at a time. Runs that share a GPU slow each other.
        options: those of `launch`, such as `train`, `valid`, `nproc` and `set`.
    """
    import pandas as pd

    from workbench.launching.search import Entry, Search
    from workbench.runs.tables import Race

    searches = strategies is None or any(x is not None for x in (budgets, rates, error))
    if strategies is not None and not (isinstance(strategies, Mapping) and strategies):
        raise WorkbenchError(f'expected strategies as {{"name": strategy}}, got {strategies!r}')
    for strategy in (strategies or {}).values():
        require_strategy(strategy)
    for name in options:
        require_choice("argument of race", name, _LAUNCH_OPTIONS)
    if not isinstance(seeds, Iterable | None):
        raise WorkbenchError(f"seeds must list them, as in range(3), got {seeds!r}")
    seeds = [*(range(1 if searches else 3) if seeds is None else seeds)]
    if not seeds:
        raise WorkbenchError("a race needs at least one seed")
    best = None
    with tempfile.TemporaryDirectory() as scratch, each_warning_once():
        track = _Track(config, options, Path(out or scratch), require_int("parallel", parallel))
        if strategies and not searches:
            # Seed by seed, so that a machine that slows down meanwhile favours no strategy.
            entries = [
                Entry(name, strategy, seed, {}, f"{number}-{name}-seed{seed}")
                for seed in seeds
                for number, (name, strategy) in enumerate(strategies.items())
            ]
            curves = [result.curve for result in track.train(entries, False) if result]
        else:
            search = Search(track.train, seeds, _whole_config(config, options))
            given = strategies or {"": options.pop("strategy", None)}
            best = search.run(given, *_checked(budgets, rates, error, options.get("optimizer")))
            best = best._replace(given={k: v for k, v in options.items() if k not in _DATA})
            curves = search.curves
    columns = ["strategy", "seed", "step", "seconds", "error", "frames_per_second"]
    table = Race(pd.concat(curves, ignore_index=True)[columns].drop_duplicates(ignore_index=True))
    table.attrs["error"], table.best = curves[0].attrs["error"], best
    return table


def _whole_config(config: Any, options: dict[str, Any]) -> Config:
    """Its length is taken out of the options, since each trial has its own."""
    if steps := options.pop("max_steps", None):
        options["set"] = {**(options.get("set") or {}), "max_steps": steps}
    return config_and_model(config, options.get("model"), options.get("set"))[0]


def _checked(
    budgets: Any, rates: Any, error: float | None, optimizer: object
) -> tuple[list[int], list[float], float | None]:
    if callable(optimizer) and not takes_rate(optimizer):
        raise WorkbenchError("a search sets the learning rate; give the optimiser's function `lr`")
    budgets, rates = ([*x] if np.iterable(x) else [x] * (x is not None) for x in (budgets, rates))
    return (
        [require_int("a budget", budget) for budget in budgets],
        [require_between("a learning rate", rate, 1e-12, 100) for rate in rates],
        None if error is None else require_between("error", error, 0, 1e12),
    )


class _Track:
    """Trains entries, so many at a time, each in its folder."""

    def __init__(self, config: Any, options: dict[str, Any], out: Path, parallel: int) -> None:
        self._config, self._options, self._out, self._parallel = config, options, out, parallel
        self._nproc = require_int("nproc", options.get("nproc", 1))

    def train(self, entries: "Sequence[Entry]", may_fail: bool) -> "list[Result | None]":
        shares = _shares(min(self._parallel, len(entries)), self._nproc)
        keys = {"valid_every": 1, "keep_epochs": 0}
        if len(shares) > 1:
            keys["threads"] = threads_for(len(shares) * self._nproc)
        keys |= self._options.get("set") or {}
        runs: list[Run] = []
        results: list[Result | None] = []
        try:
            for entry in progress(entries, "training"):
                if len(runs) >= len(shares):
                    results.append(_result(runs[len(results)], entries[len(results)], may_fail))
                own = {"config": self._config, "seed": entry.seed, "set": keys | entry.keys}
                own["out"] = self._out / re.sub(r"\W+", "-", entry.folder)
                own["environment"] = shares[len(runs) % len(shares)]  # of the run that has ended
                # Not through `launch`, which would warn of the race's other runs.
                runs.append(Run._launched(self._options | own | {"strategy": entry.strategy}))
            rest = zip(runs[len(results) :], entries[len(results) :], strict=True)
            return results + [_result(run, entry, may_fail) for run, entry in rest]
        finally:
            for run in runs:
                with contextlib.suppress(RankError):  # the others must be stopped too
                    run.stop()


def _result(run: Run, entry: "Entry", may_fail: bool) -> "Result | None":
    from workbench.launching.search import Result

    try:
        curve = _curve(run).assign(strategy=entry.name, seed=entry.seed)
    except RankError as error:
        if not may_fail:
            raise RankError(f"{entry.name}, seed {entry.seed}: ", error) from None
        warn(f"{entry.name} is out of the race: {str(error).splitlines()[0]}")
        return None
    assert run.plan is not None
    return Result(curve, run.metrics(), run.plan, RunFolder(run.folder).read_config().accumulate)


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
