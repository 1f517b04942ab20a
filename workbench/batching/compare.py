"""Strategies side by side."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.arrays import Ints
from workbench.batching.balanced import Balanced
from workbench.batching.baseline import Baseline
from workbench.batching.classic import Adaptive, Bucketed, FixedSize, FrameSum, TokenBudget
from workbench.batching.plan import plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus, require_corpus
from workbench.errors import WorkbenchError, require_int
from workbench.progress import progress

if TYPE_CHECKING:
    import pandas as pd

_TENTHS = tuple(step / 10 for step in range(11))


def compare(
    corpus: Corpus | Baseline,
    strategies: Mapping[str, Strategy | Baseline] | int | None = None,
    *,
    world_size: int | None = None,
    **options: Any,
) -> "pd.DataFrame":
    """The metrics of each named strategy, a row each. Other options are those of `plan`.

    Given a budget instead of strategies, it compares the usual ones, each set to about that size.

    The result of `audit` may stand for a strategy. Or it may stand for the corpus: the first row is
    then the audited loader, and the ranks, the items and the default strategy are its own.
    """
    import pandas as pd

    from workbench.table import Table

    first: dict[str, Strategy | Baseline] = {}
    if isinstance(corpus, Baseline):
        first, world_size = {"your loader": corpus}, world_size or corpus.world_size
        if strategies is None:
            strategies = {type(corpus.strategy).__name__: corpus.strategy}
        corpus = corpus.corpus
    require_corpus(corpus)
    world_size = 1 if world_size is None else require_int("world_size", world_size)
    if not isinstance(strategies, Mapping):
        strategies = usual_strategies(corpus, require_int("a budget (or a dict)", strategies))
    strategies = first | dict(strategies)
    rows = []
    for name, strategy in progress(strategies.items(), "planning"):
        if isinstance(strategy, Baseline):
            rows.append(strategy.metrics(world_size, len(corpus)))
            continue
        try:
            rows.append(plan(corpus, strategy, world_size=world_size, **options).metrics())
        except WorkbenchError as error:
            raise WorkbenchError(f"{name}: ", error) from error
    table = Table(rows, index=pd.Index(list(strategies), name="strategy"))
    return table.astype(
        {key: float for key in ("target_padding", "peak", "repeat") if key in table}
    )


def frontier(
    corpus: Corpus,
    strategy: Balanced | int,
    *,
    randomness: Sequence[float] | float = _TENTHS,
    target_weight: Sequence[float] | float | None = None,
    **options: Any,
) -> "pd.DataFrame":
    """The metrics of `Balanced` over a grid of its two knobs. Other options are those of `plan`.

    `strategy` is a `Balanced` whose caps are kept, or a budget. `target_weight` defaults to
    its own. A knob may be given as one number.
    """
    base = strategy if isinstance(strategy, Balanced) else Balanced(strategy)
    weights = base.target_weight if target_weight is None else target_weight
    knobs: list[Any] = [k if np.iterable(k) else [k] for k in (weights, randomness)]
    grid = list(itertools.product(*knobs))
    settings = {
        str(i): dataclasses.replace(base, randomness=r, target_weight=w)
        for i, (w, r) in enumerate(grid)
    }
    table = compare(corpus, settings, **options).reset_index(drop=True)
    table.insert(0, "randomness", [r for _, r in grid])
    table.insert(1, "target_weight", [w for w, _ in grid])
    return table


def usual_budget(corpus: Corpus) -> int:
    """A starting point: the field's usual size, less for a small corpus, and never too little."""
    sides = [_planned_lengths(corpus)]
    usual = min(20_000 if corpus.unit == "frames" else 4096, int(sides[0].sum()) // 40)
    if corpus.unit == "tokens" and corpus.target_lengths is not None:
        sides.append(corpus.target_lengths)
    added = 0 if corpus.widths.fixed[0] else max(1, *corpus.widths.added)
    needed = max(usual, *(int(side.max(initial=0)) + added for side in sides))
    step = 10 ** (len(str(needed)) - 1)
    return needed if needed == 4096 else int(-(-needed // step) * step)


def usual_strategies(corpus: Corpus, budget: int) -> dict[str, Strategy]:
    """Each kind of strategy, set as its users would for about `budget` padded input a rank."""
    lengths, added = _planned_lengths(corpus), corpus.widths.added[0]
    if not len(lengths):
        raise WorkbenchError(f"{corpus.name} has no items")
    percentile_99, median = (max(1, int(q)) for q in np.quantile(lengths, [0.99, 0.5]))
    # Ten buckets that each hold the same total length, as Lhotse has them.
    ordered = np.sort(lengths)
    total = np.cumsum(ordered)
    ends = np.searchsorted(total, total[-1] * np.arange(1, 11) / 10)
    edges = np.unique(ordered[ends].clip(1)).tolist()
    usual: dict[str, Strategy] = {"FixedSize": FixedSize(max(1, budget // percentile_99))}
    if corpus.unit == "frames":
        targets = corpus.target_lengths
        fold = 150 if targets is None else max(1, 2 * int(np.median(targets)))
        usual["Adaptive"] = Adaptive(max(1, budget // (2 * median)), 2 * median, fold)
        usual["FrameSum"] = FrameSum(budget)
    else:
        usual["TokenBudget"] = TokenBudget(budget)
    usual["Bucketed"] = Bucketed(edges, [max(1, budget // (edge + added)) for edge in edges])
    is_translation = corpus.unit == "tokens" and corpus.target_lengths is not None
    usual["Balanced"] = Balanced(budget, target_budget=budget if is_translation else None)
    if corpus.input_lengths.max() > corpus.widths.fixed[0] > 0:  # no budget would hold these
        return {name: dataclasses.replace(one, oversize="skip") for name, one in usual.items()}
    return usual


def _planned_lengths(corpus: Corpus) -> Ints:
    """Under a fixed window, every item costs that."""
    if window := corpus.widths.fixed[0]:
        return np.full(len(corpus), window)
    return np.asarray(corpus.widths.blocks.width_of(corpus.input_lengths))
