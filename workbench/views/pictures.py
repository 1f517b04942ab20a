"""The charts of a corpus and of a plan.

Nothing is sampled. Where there are more values than pixels, a column stands for all that it covers.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.arrays import Ints, by_update
from workbench.batching.metrics import bare_shapes, cells_of
from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, plural, require_choice, require_int
from workbench.views.chart import (
    ACCENT,
    INK,
    PADDING,
    REAL,
    TARGET,
    Axis,
    Boxes,
    Chart,
    Dots,
    Line,
    Mark,
    Numbers,
    Point,
    column_means,
    shorten,
)
from workbench.views.rows import pieces

COLOURS = {"input": REAL, "target": TARGET}
#: The most rectangles across a chart.
_COLUMNS = 600


def sides_of(corpus: Corpus) -> list[str]:
    """The sides that a corpus has lengths for. It must have items."""
    if not isinstance(corpus, Corpus):
        raise WorkbenchError(f"expected a corpus from wb.read, got {type(corpus).__name__}")
    if not len(corpus):
        raise WorkbenchError(f"{corpus.name} has no items, so there is nothing to show")
    return ["input"] if corpus.target_lengths is None else ["input", "target"]


def lengths_of(corpus: Corpus, side: str, step: int = 1) -> tuple[Ints, str]:
    """One side's lengths and their unit. Inputs count rows after an LFR of this `step`."""
    require_choice(f"side of {corpus.name}", side, sides_of(corpus))
    if side == "target":
        assert corpus.target_lengths is not None
        return corpus.target_lengths, corpus.target_unit
    if step > 1:
        return -(-corpus.input_lengths // step), "rows after LFR"
    return corpus.input_lengths, corpus.unit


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
    lefts = np.cumsum(rows + gap) - rows - gap
    which = f"first {count} batches" if count < plan.steps else "all batches"
    which += " of rank 0" if plan.world_size > 1 else ""
    if plan.strategy.packs:
        placed = pieces(plan, shown, side, step)
        low = placed.row + np.repeat(np.arange(count) * gap, rows)[placed.row]
        inset = 0.05 * (rows.sum() <= columns / 3)
        return Chart(
            "Batches as tensors",
            Axis(f"{which}, rows upright", 0, low[-1] + 1, names=()),
            Axis(unit, 0, max(1, placed.width.max()) * 1.03),
            placed.boxes(low + inset, low + 1 - inset, COLOURS[side], upright=True),
        )
    parts = []
    for b, left in zip(shown.tolist(), lefts, strict=True):
        own = _tensor_rows(plan, b, lengths)
        edges, heights = column_means(own, max(1, int(columns * len(own) / rows.sum())))
        parts.append([left + edges[:-1], left + edges[1:], heights, heights * 0 + widths[b]])
    left, right, real, top = np.concatenate(parts, axis=1)
    return Chart(
        "Batches as tensors",
        Axis(f"{which}, an item a column", 0, right[-1], names=()),
        Axis(unit, 0, max(1, top.max()) * 1.03),
        [
            Boxes(left, right, 0, real, COLOURS[side], "real"),
            Boxes(left, right, real, top, PADDING, "padding"),
        ],
    )


def batch(plan: Plan, b: int, side: str = "input", step: int = 1, named: int = 24) -> Chart:
    """One batch's tensor, an item a row, longest input first. Up to `named` rows show their ids."""
    lengths, widths, unit = _side(plan, side, step)
    members = as_drawn(plan, b)
    if plan.strategy.packs:
        return _packed_batch(plan, b, side, step)
    rows, width = int(plan.shapes[b, 0]), int(widths[b])
    own = np.pad(lengths[members], (0, rows - len(members)))
    edges, real = column_means(own, _COLUMNS)
    gap = 0.08 * (rows <= 48)
    low, high = edges[:-1] - 0.5 + gap, edges[1:] - 0.5 - gap
    names = [shorten(name, 22) for name in plan.corpus.ids[members[:named]].tolist()]
    share = 1 - own.sum() / (rows * width) if width else 0
    return Chart(
        f"Batch {b}: {rows:,} × {width:,}, {share:.1%} padding",
        Axis(f"{side} length ({unit})", 0, max(1, width)),
        Axis(
            "items" if rows > named else "",
            rows - 0.5,
            -0.5,
            names=names if rows <= named else None,
        ),
        [
            Boxes(0, real, low, high, COLOURS[side], "real"),
            Boxes(real, width, low, high, PADDING, "padding"),
        ],
    )


def _packed_batch(plan: Plan, b: int, side: str, step: int) -> Chart:
    placed, rows = pieces(plan, np.array([b]), side, step), int(plan.shapes[b, 0])
    (padded, every), width = batch_padding(plan, side, step), int(placed.width[0])
    half = 0.42 if rows <= 48 else 0.5
    return Chart(
        f"Batch {b}: {plural(len(placed.row), 'item')} in {rows:,} × {width:,}, "
        f"{max(0, padded[b]) / max(1, every[b]):.1%} padding",
        Axis(f"{side} length ({lengths_of(plan.corpus, side, step)[1]})", 0, max(1, width)),
        Axis("rows", rows - 0.5, -0.5),
        placed.boxes(placed.row - half, placed.row + half, COLOURS[side], upright=False),
    )


def pointer(plan: Plan, b: int, place: int, side: str, step: int) -> Point:
    """At the item in this place of `as_drawn`, in the chart of `batch`."""
    if not plan.strategy.packs:
        return Point(max(1, _side(plan, side, step)[1][b]), place, ACCENT)
    row, start, stop, _ = (part[place] for part in pieces(plan, np.array([b]), side, step))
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
    colour = COLOURS[side]
    return Chart(
        "Lengths in each batch",
        Axis("batches, by their longest item", 0, len(plan)),
        Axis(f"{side} length ({unit})", 0, max(1, high.max()) * 1.03),
        [
            Boxes(edges[:-1], edges[1:], low, high, PADDING, "shortest to longest", 0.7),
            Line(edges[:-1] + np.diff(edges) / 2, mean, colour, "mean"),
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
    marks: list[Mark] = [Line(x, y, REAL, "Balanced", opacity, dots=True), *points]
    return Chart(
        "Padding against repeat",
        Axis("batch-mates repeated next epoch", 0, 1, "root"),
        Axis("input padding", 0, 1.15 * max(0.01, *y, *(point.y for point in points)), "root"),
        marks,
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
            Dots(x[~held_out], y[~held_out], REAL, "fitted"),
            Dots(x[held_out], y[held_out], ACCENT, "held out"),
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


def _tensor_rows(plan: Plan, b: int, lengths: Ints) -> Ints:
    """A batch's lengths, falling, with 0 for each filler row."""
    return np.pad(np.sort(lengths[plan[b]])[::-1], (0, plan.shapes[b, 0] - len(plan[b])))


def bars(
    edges: Numbers, heights: Numbers, colour: str, label: str = "", opacity: float = 1.0
) -> Boxes:
    gap = np.diff(edges) * 0.07 * (len(heights) <= 64)
    return Boxes(edges[:-1] + gap, edges[1:] - gap, 0, heights, colour, label, opacity)
