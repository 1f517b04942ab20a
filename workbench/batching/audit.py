"""Measuring anyone's sampler or DataLoader by the figures of a plan."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.arrays import Ints
from workbench.batching.batches import Batches
from workbench.batching.metrics import Metrics, measure, work_shapes
from workbench.batching.packed import Packed
from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy, default_cost, items_of
from workbench.corpus.corpus import Corpus, require_corpus
from workbench.errors import WorkbenchError, require_int, some

_AS_RANKS = "ranks must list one sampler for each rank, as in [sampler]"


def audit_ranks(
    corpus: Corpus,
    ranks: Sequence[Iterable[Any]],
    *,
    budget: int | None = None,
    next_epoch: Sequence[Iterable[Any]] | None = None,
    accumulate: int | None = None,
) -> Metrics:
    """The metrics of `Plan.metrics`, with `overshoot`, `rank_steps` and `problems`. See `audit`."""
    require_corpus(corpus)
    budget = None if budget is None else require_int("budget", budget)
    batches, sizes, strategy = _collect(corpus, ranks)
    if accumulate is None:
        accumulate = strategy.accumulate if strategy else 1
    accumulate = require_int("accumulate", accumulate)
    counts = [len(own) for own in sizes]
    filled = np.zeros((len(counts), max(counts)), bool)
    for rank, own in enumerate(sizes):
        filled[rank, : len(own)] = own > 0
    costs = np.zeros(filled.shape)
    costs[filled] = default_cost(*work_shapes(corpus, batches, bare=True).T)
    following = None if next_epoch is None else _collect(corpus, next_epoch)[0]
    updates = np.nonzero(filled)[1] // accumulate
    metrics = measure(
        corpus, batches, costs.T, updates, accumulate=accumulate, budget=budget, following=following
    )

    problems = []
    over = int((batches.shapes[:, :2].prod(axis=1) > budget).sum()) if budget else None
    if over:
        problems.append(
            f"{over:,} of {len(batches):,} batches exceed the budget of {budget:,}; "
            f"the largest is {metrics['max_padded']:,} padded {corpus.unit}"
        )
    seen = np.bincount(batches.order, minlength=len(corpus))
    for what, which in (("are lost (never appear)", seen == 0), ("are repeated", seen > 1)):
        count = int(which.sum())
        if count and not corpus.is_weighted:
            ids = some(corpus.ids[which][:5].tolist(), count)
            problems.append(f"{count:,} items {what}: {ids}")
    if metrics["copies_together"]:
        problems.append(f"{metrics['copies_together']:.1%} of the batches hold an item twice")
    if len(set(counts)) > 1:
        problems.append(
            f"ranks take unequal numbers of steps ({some(counts, most=16)}), "
            "so distributed training will hang when the first one ends"
        )
    return metrics | {"overshoot": over, "rank_steps": counts, "problems": problems}


def _collect(
    corpus: Corpus, ranks: Sequence[Iterable[Any]]
) -> tuple[Batches, list[Ints], Strategy | None]:
    """The batches that are not empty, rank by rank; each rank's sizes; any strategy of ours."""
    is_list = isinstance(ranks, Iterable) and not hasattr(ranks, "batch_sampler")
    sources = [_index_source(rank) for rank in ranks] if is_list else []
    if not sources or not all(isinstance(source, Iterable) for source in sources):
        raise WorkbenchError(f"{_AS_RANKS}; got {ranks!r:.60}")
    members, rows, sizes = [], [], []
    for source in sources:
        own_sizes = []
        for batch, row_sizes in _with_rows(source):
            members += batch
            rows += row_sizes
            own_sizes.append(len(batch))
        sizes.append(np.array(own_sizes, np.int64))
    order, all_sizes = _indices_of(members, corpus), np.concatenate(sizes)
    batches = Batches.cut(items_of(corpus), order, all_sizes[all_sizes > 0], "")
    plan = getattr(sources[0], "plan", None)
    strategy = plan.strategy if isinstance(plan, Plan) else None
    if isinstance(strategy, Packed):
        packed = strategy
    elif len(rows) < len(order):
        packed = Packed(corpus.widths.fixed[0] or 2**62)
    else:
        return batches, sizes, strategy
    heads = np.isin(np.arange(len(order)), np.cumsum(rows) - rows)
    shapes = packed.shapes_of(packed.items(corpus), order, heads, batches.starts)
    return dataclasses.replace(batches, shapes=shapes, heads=heads), sizes, strategy


def _indices_of(members: list[Any], corpus: Corpus) -> Ints:
    if members and isinstance(members[0], str):
        index = {name: i for i, name in enumerate(corpus.ids.tolist())}
        if unknown := [name for name in members if name not in index]:
            raise WorkbenchError(f"these ids are not in {corpus.name}: {some(unknown)}")
        members = [index[name] for name in members]
    if wrong := [member for member in members if not isinstance(member, int | np.integer)]:
        raise WorkbenchError(f"batches must hold corpus indices or ids, got {wrong[0]!r}")
    indices = np.array(members, np.int64)
    outside = indices[(indices < 0) | (indices >= len(corpus))]
    if len(outside):
        raise WorkbenchError(f"index {outside[0]} is not in a corpus of {len(corpus):,} items")
    return indices


def _with_rows(source: Any) -> Iterator[tuple[list[Any], list[int]]]:
    """Each batch's members, and how many of them each of its rows holds."""
    plan = getattr(source, "plan", None)
    if isinstance(plan, Plan) and plan.strategy.packs and hasattr(source, "state_dict"):  # a Loader
        own = range(source.rank, len(plan), plan.world_size)
        yield from ((plan[b].tolist(), [*map(len, plan.rows(b))]) for b in own)
        return
    for batch in source:
        members = _members(batch)
        yield members, list(getattr(batch, "row_sizes", None) or [1] * len(members))


def _index_source(rank: Any) -> Any:
    if hasattr(rank, "batch_sampler") and not hasattr(rank, "plan"):  # a DataLoader
        return rank.sampler if rank.batch_sampler is None else rank.batch_sampler
    return rank


def _members(batch: Any) -> list[Any]:
    if isinstance(indices := getattr(batch, "indices", None), np.ndarray):  # from a Loader
        batch = indices
    if hasattr(batch, "tolist"):
        batch = batch.tolist()
    if isinstance(batch, str) or not isinstance(batch, Iterable):
        raise WorkbenchError(f"expected a batch of indices, got {batch!r}; {_AS_RANKS}")
    return [getattr(member, "id", member) for member in batch]
