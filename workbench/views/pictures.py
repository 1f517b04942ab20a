"""The charts of a plan and of a cost model.

Nothing is sampled. Where there are more values than pixels, a column stands for all that it covers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.arrays import Ints, by_update
from workbench.batching.metrics import bare_shapes, cells_of
from workbench.batching.packed import Packed
from workbench.batching.plan import Plan
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, plural, require_int
from workbench.views.chart import (
    ACCENT,
    INK,
    PADDING,
    REAL,
    Axis,
    Boxes,
    Chart,
    Line,
    Numbers,
    Point,
    column_means,
    shorten,
)
from workbench.views.corpus_charts import COLOURS, bars, lengths_of

#: The most rectangles across a chart.
_COLUMNS = 600
#: The opacity of every other item in a packed row, so that neighbours can be told apart.
_PALER = 0.62


def require_plan(plan: object) -> None:
    if not isinstance(plan, Plan):
        raise WorkbenchError(f"expected a plan from wb.plan, got {type(plan).__name__}")
    if not len(plan):
        raise WorkbenchError(f"{plan.strategy!r} leaves no batches; loosen its limits")


def batch_padding(plan: Plan, side: str = "input", step: int = 1) -> tuple[Ints, Ints]:
    """Each batch's padded cells, and all its cells."""
    lengths, widths, _ = _side(plan, side, step)
    cells = cells_of(plan.corpus, plan.batches)[:, int(side == "target")]
    if step > 1 and side == "input":
        cells = plan.shapes[:, 0] * widths
    return cells - plan.batches.sums(lengths), cells


def padding_share(plan: Plan, side: str = "input", step: int = 1) -> float:
    """Of all the epoch's cells."""
    padded, every = batch_padding(plan, side, step)
    return float(padded.sum() / max(1, every.sum()))


def cells(
    plan: Plan, side: str = "input", step: int = 1, count: int = 16, columns: int = _COLUMNS
) -> Chart:
    """Rank 0's first batches side by side, a row a column, so that area is tensor cells."""
    lengths, widths, unit = _side(plan, side, step)
    shown = np.arange(min(require_int("batches", count), plan.steps)) * plan.world_size
    count, rows = len(shown), plan.shapes[shown, 0]
    gap = rows.sum() * 0.1 / max(count, 10)
    which = f"first {count} batches" if count < plan.steps else "all batches"
    which += " of rank 0" if plan.world_size > 1 else ""
    if plan.strategy.packs:
        pieces = _pieces(plan, shown, side, step)
        row, _, _, width = pieces
        low = row + np.repeat(np.arange(count) * gap, rows)[row]
        inset = 0.05 * (rows.sum() <= columns / 3)
        flat = _packed_boxes(pieces, low + inset, low + 1 - inset, COLOURS[side])
        marks = [replace(x, left=x.low, right=x.high, low=x.left, high=x.right) for x in flat]
        x_axis = Axis(f"{which}, rows upright", 0, low[-1] + 1, names=())
    else:
        parts = []
        for b, left in zip(shown.tolist(), np.cumsum(rows + gap) - rows - gap, strict=True):
            own = _with_filler_rows(plan, b, np.sort(lengths[plan[b]])[::-1])
            edges, heights = column_means(own, max(1, int(columns * len(own) / rows.sum())))
            parts.append([left + edges[:-1], left + edges[1:], heights, heights * 0 + widths[b]])
        left, right, real, width = np.concatenate(parts, axis=1)
        marks = [
            Boxes(left, right, 0, real, COLOURS[side], "real"),
            Boxes(left, right, real, width, PADDING, "padding"),
        ]
        x_axis = Axis(f"{which}, an item a column", 0, right[-1], names=())
    return Chart("Batches as tensors", x_axis, Axis(unit, 0, max(1, width.max()) * 1.03), marks)


def batch(plan: Plan, b: int, side: str = "input", step: int = 1, named: int = 24) -> Chart:
    """One batch's tensor, an item a row, longest input first. Up to `named` rows show their ids."""
    lengths, widths, unit = _side(plan, side, step)
    members = as_drawn(plan, b)
    rows = int(plan.shapes[b, 0])
    gap = 0.08 * (rows <= 48)
    y_axis = Axis("rows" if plan.strategy.packs else "items", rows - 0.5, -0.5)
    if plan.strategy.packs:
        pieces = _pieces(plan, np.array([b]), side, step)
        row, _, _, widths = pieces
        low, high = row - 0.5 + gap, row + 0.5 - gap
        marks = _packed_boxes(pieces, low, high, COLOURS[side])
        (padded, every), width = batch_padding(plan, side, step), int(widths[0])
        share = max(0, padded[b]) / max(1, every[b])
    else:
        own, width = _with_filler_rows(plan, b, lengths[members]), int(widths[b])
        edges, real = column_means(own, _COLUMNS)
        low, high = edges[:-1] - 0.5 + gap, edges[1:] - 0.5 - gap
        marks = [
            Boxes(0, real, low, high, COLOURS[side], "real"),
            Boxes(real, width, low, high, PADDING, "padding"),
        ]
        share = 1 - own.sum() / (rows * width) if width else 0
        if rows <= named:
            names = [shorten(name, 22) for name in plan.corpus.ids[members].tolist()]
            y_axis = replace(y_axis, label="", names=names)
    items = f"{plural(len(members), 'item')} in " if plan.strategy.packs else ""
    title = f"Batch {b}: {items}{rows:,} × {width:,}, {share:.1%} padding"
    return Chart(title, Axis(f"{side} length ({unit})", 0, max(1, width)), y_axis, marks)


def pointer(plan: Plan, b: int, place: int, side: str, step: int) -> Point:
    """At the item in this place of `as_drawn`, in the chart of `batch`."""
    if not plan.strategy.packs:
        return Point(max(1, _side(plan, side, step)[1][b]), place, ACCENT)
    row, start, stop, _ = (part[place] for part in _pieces(plan, np.array([b]), side, step))
    return Point((start + stop) / 2, row, ACCENT)


def as_drawn(plan: Plan, b: int) -> Ints:
    """A batch's items, longest first, or as they lie in packed rows."""
    if require_int("the batch number", b, 0) >= len(plan):
        raise WorkbenchError(f"there is no batch {b}; choose from 0 to {len(plan) - 1}")
    if plan.strategy.packs:
        return plan[b]
    return plan[b][np.argsort(-plan.corpus.input_lengths[plan[b]], kind="stable")]


def spread(plan: Plan, side: str = "input") -> Chart:
    """Every batch from its shortest item to its longest, in order of the longest."""
    lengths, _, unit = _side(plan, side, 1)
    sizes, members = plan.batches.sizes, lengths[plan.batches.flat()]
    starts = np.cumsum(sizes) - sizes
    longest, shortest = (f.reduceat(members, starts) for f in (np.maximum, np.minimum))
    order = np.argsort(longest, kind="stable")
    edges, mean = column_means((np.add.reduceat(members, starts) / sizes)[order], _COLUMNS)
    low = np.minimum.reduceat(shortest[order], edges[:-1])
    high = np.maximum.reduceat(longest[order], edges[:-1])
    return Chart(
        "Lengths in each batch",
        Axis("batches, by their longest item", 0, len(plan)),
        Axis(f"{side} length ({unit})", 0, max(1, high.max()) * 1.03),
        [
            Boxes(edges[:-1], edges[1:], low, high, PADDING, "shortest to longest", 0.7),
            Line(edges[:-1] + np.diff(edges) / 2, mean, COLOURS[side], "mean"),
        ],
    )


def updates(plan: Plan, start: int = 0, count: int = 40) -> Chart:
    """The input lengths that each update trains on, over all ranks, in the order of training."""
    lengths, _, unit = _side(plan, "input", 1)
    if require_int("start", start, 0) >= plan.updates:
        raise WorkbenchError(f"there is no update {start}; choose from 0 to {plan.updates - 1}")
    size = plan.world_size * plan.accumulate
    shown = np.arange(start, min(plan.updates, start + require_int("updates", count)))
    each = (lengths[plan.batches[u * size : (u + 1) * size].flat()] for u in shown.tolist())
    quantiles = np.array([np.quantile(x, [0, 0.25, 0.75, 1]) for x in each])
    low, first, third, high = quantiles.clip(1).T
    y = Axis(unit, max(1, lengths.min()) / 1.15, max(1, lengths.max()) * 1.15, "log")
    thick = (y.stop / y.start) ** 0.008  # so that an update of one length still shows
    left, right = shown - 0.4, shown + 0.4
    return Chart(
        "Lengths by update",
        Axis("update", start - 0.5, shown[-1] + 0.5),
        y,
        [
            Boxes(left, right, low, high, REAL, "all", 0.3),
            Boxes(left, right, first / thick, third * thick, REAL, "middle half"),
        ],
    )


def padding_by_batch(padded: Ints, every: Ints) -> Chart:
    """Takes `batch_padding`. Where a column holds several batches, it shows the worst too."""
    shares = padded / every.clip(1)
    edges, mean = column_means(shares, 100)
    marks = [bars(edges, mean, PADDING, "mean" if len(mean) < len(shares) else "")]
    if len(mean) < len(shares):
        marks.insert(0, bars(edges, np.maximum.reduceat(shares, edges[:-1]), PADDING, "max", 0.3))
    y = Axis("padded cells", 0, max(0.01, shares.max() * 1.05), "share")
    return Chart("Padding by batch", Axis("batch", 0, len(shares)), y, marks)


def timeline(plan: Plan, start: int = 0, steps: int = 24) -> Chart:
    """A lane a rank. Ranks wait for the slowest after each step, or update under `mix_updates`."""
    require_plan(plan)
    turn = "update" if plan.accumulate > 1 else "step"
    if require_int("start", start, 0) >= plan.updates:
        raise WorkbenchError(f"there is no {turn} {start}; choose from 0 to {plan.updates - 1}")
    costs = by_update(plan.rank_costs(), plan.accumulate)
    costs = costs[start : start + require_int("steps", steps)].clip(1e-9)
    costs = costs / costs.max(axis=1).mean()
    lasts = costs.max(axis=1, keepdims=True)
    gap = len(costs) / 250
    begins = np.cumsum(lasts + gap, axis=0) - lasts - gap
    lanes = np.arange(plan.world_size)
    left, done, right, lane = (
        side.ravel() for side in np.broadcast_arrays(begins, begins + costs, begins + lasts, lanes)
    )
    return Chart(
        f"Ranks by {turn}",
        Axis(f"time, {turn}s {start:,}–{start + len(costs) - 1:,}", 0, right[-1], names=()),
        Axis("rank", plan.world_size - 0.5, -0.5),
        [
            Boxes(left, done, lane - 0.42, lane + 0.42, REAL, "busy"),
            Boxes(done, right, lane - 0.42, lane + 0.42, ACCENT, "waiting", 0.45),
        ],
    )


def frontier(
    curve: Sequence[Mapping[Any, Any]], points: Sequence[Point], opacity: float = 1.0
) -> Chart:
    """`curve` is the metrics of `Balanced` as its randomness rises."""
    x, y = (np.array([row[key] for row in curve]) for key in ("repeat", "input_padding"))
    return Chart(
        "Padding against repeat",
        Axis("batch-mates repeated next epoch", 0, 1, "root"),
        Axis("input padding", 0, 1.15 * max(0.01, *y, *(point.y for point in points)), "root"),
        [Line(x, y, REAL, "Balanced", opacity, dots=True), *points],
    )


def point(name: str, metrics: Mapping[Any, Any], colour: str = INK, hollow: bool = False) -> Point:
    return Point(metrics["repeat"], metrics["input_padding"], colour, name, hollow)


def fit(cost: CostModel) -> list[Chart]:
    """Predicted against measured, for a step's time and its memory."""
    if not isinstance(cost, CostModel):
        raise WorkbenchError(f"expected a cost model from wb.profile, got {type(cost).__name__}")
    table, charts = cost.to_frame(), []
    held_out = table["held_out"].to_numpy()
    time = ("s", 1) if table["seconds"].max() >= 2 else ("ms", 1e-3)
    memory = ("GiB", 2**30) if table["bytes"].max() >= 2**31 else ("MiB", 2**20)
    for key, name, (unit, scale) in ("seconds", "Time", time), ("bytes", "Memory", memory):
        x, y = table[[key, f"predicted_{key}"]].to_numpy(float).T / scale
        top = 1.05 * max(x.max(), y.max()) or 1
        marks = [
            Line(np.array([0, top]), np.array([0, top]), INK, opacity=0.4),
            Line(x[~held_out], y[~held_out], REAL, "fitted", dots=True, style=""),
            Line(x[held_out], y[held_out], ACCENT, "held out", dots=True, style=""),
        ]
        measured = Axis(f"measured ({unit})", 0, top, "number")
        predicted = Axis(f"predicted ({unit})", 0, top, "number")
        charts.append(Chart(f"{name}: {cost.error[key]:.1%} off", measured, predicted, marks))
    return charts


def _side(plan: Plan, side: str, step: int) -> tuple[Ints, Ints, str]:
    """Lengths by item, widths by batch, and their unit."""
    require_plan(plan)
    lengths, unit = lengths_of(plan.corpus, side, step)
    _, t, u = bare_shapes(plan.corpus, plan.batches).T
    return lengths, u if side == "target" else -(-t // step), unit


def _with_filler_rows(plan: Plan, b: int, lengths: Ints) -> Ints:
    return np.pad(lengths, (0, plan.shapes[b, 0] - len(lengths)))


def _pieces(plan: Plan, batches: Ints, side: str, step: int) -> list[Numbers]:
    """For each item of these packed batches: its row, its start and stop, and the row's width.

    The batches' rows are numbered on from each other. Inputs are after LFR.
    """
    assert isinstance(plan.strategy, Packed)
    own, target = plan.batches.take(batches), side == "target"
    first_rows = np.cumsum(own.shapes[:, 0]) - own.shapes[:, 0]
    row = np.concatenate([own.row_of(b) + first for b, first in enumerate(first_rows)])
    items = plan.items().take(own.flat())
    start, stop = plan.strategy.extents(items, row, target=target)
    width = np.repeat(own.shapes[:, 1 + target], own.sizes)
    scale = 1 if target else step
    return [row, *(-(-edge // scale) for edge in (start, stop, width))]


def _packed_boxes(pieces: list[Numbers], low: Numbers, high: Numbers, colour: str) -> list[Boxes]:
    """`low` and `high` are the edges of each item's row."""
    row, start, stop, width = pieces
    odd = (np.arange(len(row)) - np.searchsorted(row, row)) % 2 == 1
    is_last = np.append(row[1:] != row[:-1], True)
    until = np.where(is_last, width, np.roll(start, -1))
    gap = until >= stop
    return [
        Boxes(start[~odd], stop[~odd], low[~odd], high[~odd], colour, "real"),
        Boxes(start[odd], stop[odd], low[odd], high[odd], colour, "", _PALER),
        Boxes(stop[gap], until[gap], low[gap], high[gap], PADDING, "padding"),
    ]
