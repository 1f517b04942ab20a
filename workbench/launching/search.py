"""The budget and learning rate that reach an error soonest, by trials that halve the field.

A round gives every setting the same time, with a whole schedule of that length: a run that is cut
short at a high rate says little of how it would end. The better half goes on, for twice the time.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.config.schema import Config
from workbench.errors import WorkbenchError, warn
from workbench.preparing.schedule import peak_rate
from workbench.runs.tables import Setting, cosine_keys

if TYPE_CHECKING:
    import pandas as pd

#: By default, shares of the config's size, and multiples of its learning rate.
SIZES, RATES = (1, 0.5, 0.25), (0.5, 1, 2)
#: Each round's time, as a share of that of the config's own run.
_ROUNDS = (0.125, 0.25, 0.5, 1)
_PROBED_UPDATES, _FEWEST_UPDATES, _WARMUP = 24, 10, 0.15
#: A model with more error than this has not begun to write, so only its loss can rank it.
_UNTRAINED = {"WER (%)": 80, "100 − BLEU": 97}
_SIZES = ("budget", "target_budget", "row_length", "target_length", "batch_size", "max_items")


class Entry(NamedTuple):
    """One training. Without a strategy, it has the config's."""

    name: str
    strategy: Strategy | None
    seed: int
    keys: dict[str, Any]
    folder: str


class Result(NamedTuple):
    #: Its rows of the race's table, and all its metrics.
    curve: "pd.DataFrame"
    metrics: "pd.DataFrame"
    plan: Plan
    accumulate: int


#: Trains the entries. Where `may_fail`, one that fails gives None.
Train = Callable[[Sequence[Entry], bool], list[Result | None]]


class _Candidate(NamedTuple):
    name: str
    strategy: Strategy
    rate: float
    #: The seconds of an update.
    pace: float


class Search:
    def __init__(self, train: Train, seeds: Sequence[int], config: Config) -> None:
        self._train, self._seeds, self._config = train, seeds, config
        self.curves: list[pd.DataFrame] = []

    def run(
        self,
        strategies: Mapping[str, Strategy | None],
        budgets: Sequence[int],
        rates: Sequence[float],
        error: float | None,
    ) -> Setting:
        """Without an `error`, the first strategy is trained in full, and its error is the aim."""
        probes = [self._probe(name, strategy) for name, strategy in strategies.items()]
        first = probes[0]
        config, plan = self._config, first.plan
        updates = config.max_steps or config.epochs * math.ceil(plan.steps / first.accumulate)
        whole, given = updates * _pace(first), None
        if error is None:
            entries = [_entry("as given", plan.strategy, seed, {}) for seed in self._seeds]
            results = [one for one in self._train(entries, False) if one]
            self.curves += [one.curve for one in results]
            given = Setting(plan.strategy, peak_rate(config.schedule), updates, *_outcome(results))
            whole, error = given.seconds, given.error
        rates = rates or [factor * peak_rate(config.schedule) for factor in RATES]
        field = [
            _Candidate(f"{name}, rate {rate:g}", strategy, rate, pace)
            for name, strategy, pace in self._sized(list(strategies), probes, budgets)
            for rate in rates
        ]
        for share in _ROUNDS:
            ranked = self._round(field, share * whole)
            best = ranked[0][1]
            if best.error <= error:
                return given if given and given.seconds < best.seconds else best
            # A longer trial tells the pace better, as the first epoch may be slowed by reading.
            paces = {x.strategy: x.seconds / x.steps for _, x in reversed(ranked)}
            better_half = ranked[: max(1, len(ranked) // 2)]
            field = [one._replace(pace=paces[one.strategy]) for one, _ in better_half]
        if given:
            return given
        warn(f"no setting reached an error of {error:g}; the best one has {best.error:.4g}")
        return best

    def _probe(self, name: str, strategy: Strategy | None) -> Result:
        keys = cosine_keys(peak_rate(self._config.schedule) / 10, _PROBED_UPDATES, _WARMUP)
        keys |= {"log_every": 1, "valid_steps": _PROBED_UPDATES}
        (result,) = self._train([_entry(f"{name}, pace", strategy, self._seeds[0], keys)], False)
        assert result is not None
        return result

    def _sized(
        self, names: list[str], probes: list[Result], budgets: Sequence[int]
    ) -> list[tuple[str, Strategy, float]]:
        """Each strategy at each size, with its pace."""
        found: dict[Strategy, tuple[str, Strategy, float]] = {}
        for name, probe in zip(names, probes, strict=True):
            plan = probe.plan
            size = plan.strategy.input_cap or int(plan.shapes[:, :2].prod(axis=1).max())
            for budget in budgets or [round(share * size) for share in SIZES]:
                strategy = resized(plan, budget, size)
                if strategy not in found:
                    label = f"{name} {budget:,}".strip()
                    own = probe if strategy == plan.strategy else self._probe(label, strategy)
                    found[strategy] = label, strategy, _pace(own)
        return list(found.values())

    def _round(self, field: list[_Candidate], seconds: float) -> list[tuple[_Candidate, Setting]]:
        """Best first, without those that failed."""
        settings = [
            Setting(
                x.strategy, x.rate, max(_FEWEST_UPDATES, round(seconds / x.pace)), 0, 0, _WARMUP
            )
            for x in field
        ]
        entries = [
            _entry(one.name, one.strategy, seed, setting.keys | {"valid_steps": setting.steps})
            for seed, (one, setting) in itertools.product(
                self._seeds, zip(field, settings, strict=True)
            )
        ]
        results, ranked = self._train(entries, True), []
        for number, (one, setting) in enumerate(zip(field, settings, strict=True)):
            own = [result for result in results[number :: len(field)] if result]
            if len(own) == len(self._seeds):
                self.curves += [result.curve for result in own]
                took, error = _outcome(own)
                most = _UNTRAINED.get(own[0].curve.attrs["error"], math.inf)
                rank = min(error, most), sum(map(_last_loss, own))
                ranked.append((rank, one, setting._replace(seconds=took, error=error)))
        if not ranked:
            raise WorkbenchError("every trial of a round failed; try lower rates or budgets")
        return [(one, setting) for _, one, setting in sorted(ranked, key=lambda row: row[0])]


def _entry(name: str, strategy: Strategy | None, seed: int, keys: dict[str, Any]) -> Entry:
    return Entry(name, strategy, seed, keys, f"{name}-{keys.get('max_steps', 'all')}-seed{seed}")


def resized(plan: Plan, budget: int, size: int) -> Strategy:
    """The plan's strategy, whose batches have this `size`, with all its caps in proportion."""
    strategy, factor = plan.strategy, budget / size
    if factor == 1:
        return strategy
    names = ["rows"] if strategy.packs and plan.corpus.widths.fixed[0] else _SIZES
    caps = {name: getattr(strategy, name) for name in names if getattr(strategy, name, None)}
    changes: dict[str, Any] = {name: max(1, round(cap * factor)) for name, cap in caps.items()}
    if hasattr(strategy, "budget"):  # which a cap on memory may have stood for
        changes["budget"] = budget
    if not changes:
        raise WorkbenchError(f"the size of {strategy!r} cannot be searched; try wb.Balanced")
    if strategy.oversize == "error" and not plan.corpus.widths.fixed[0]:
        changes["oversize"] = "alone"  # such an item has fitted the larger batches
    return dataclasses.replace(strategy, **changes)


def _pace(probe: Result) -> float:
    """Without the first updates, which warm up."""
    seconds = probe.metrics.drop_duplicates("step").set_index("step")["seconds"]
    first = seconds.index[len(seconds) // 4]
    return float((seconds.iloc[-1] - seconds[first]) / max(1, seconds.index[-1] - first))


def _outcome(results: list[Result]) -> tuple[float, float]:
    """The mean seconds and the mean error at their ends."""
    ends = [result.curve.iloc[-1] for result in results]
    seconds, error = (sum(end[key] for end in ends) / len(ends) for key in ("seconds", "error"))
    return float(seconds), float(error)


def _last_loss(result: Result) -> float:
    losses = result.metrics["loss"].dropna()
    return float(losses.tail(1 + len(losses) // 5).mean()) if len(losses) else math.inf
