"""Plots of an epoch's batches. `side` is "input" or "target"."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes

from workbench.batching import compare
from workbench.batching.balanced import Balanced
from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.views import pictures
from workbench.views.canvas import AxesLike, draw, panels
from workbench.views.chart import ACCENT, REAL, Point, shorten


def batch(plan: Plan, b: int = 0, *, side: str = "input", ax: AxesLike = None) -> Axes:
    """Batch `b` as real and padded cells, an item a row."""
    chart = pictures.batch(plan, b, side)
    return draw(chart, ax, (8, min(4.4, 1.2 + 0.17 * plan.shapes[b, 0])))


def padding(
    plan: Plan | Mapping[str, Plan], *, side: str = "input", batches: int = 16, ax: AxesLike = None
) -> Any:
    """A rank's first `batches` as real and padded cells, an item a column; area is tensor size.

    The title has the whole epoch's padding. Given named plans, it draws a panel for each, and
    returns the list of axes.
    """
    plans = plan if isinstance(plan, Mapping) else {"": plan}
    if not plans:
        raise WorkbenchError('there are no plans to draw; pass a plan, or {"name": plan, ...}')
    charts = {name: pictures.cells(one, side, count=batches) for name, one in plans.items()}
    axes = panels(ax, len(plans), (8, 0.9 + 1.6 * len(plans)), stacked=True)
    for (name, chart), one in zip(charts.items(), axes, strict=True):
        padded, cells = pictures.batch_padding(plans[name], side)
        name = shorten(str(name), 36) or type(plans[name].strategy).__name__
        title = f"{name}: {padded.sum() / max(1, cells.sum()):.1%} {side} padding"
        draw(replace(chart, title=title), one)
    return axes if isinstance(plan, Mapping) else axes[0]


def batch_lengths(plan: Plan, *, side: str = "input", ax: AxesLike = None) -> Axes:
    """Every batch from its shortest item to its longest. A thin band means little padding."""
    return draw(pictures.spread(plan, side), ax)


def timeline(plan: Plan, *, start: int = 0, steps: int = 24, ax: AxesLike = None) -> Axes:
    """Which ranks wait in `steps` steps from `start`. The title has the epoch's idle share."""
    chart = pictures.timeline(plan, start, steps)
    title = f"{type(plan.strategy).__name__}: ranks idle {plan.metrics()['idle']:.1%} of the epoch"
    size = (8, min(4, 1.1 + 0.16 * plan.world_size))
    return draw(replace(chart, title=title), ax, size)


def frontier(
    corpus: Corpus,
    strategy: Balanced | int,
    others: Mapping[str, Strategy] | None = None,
    *,
    ax: AxesLike = None,
    **options: Any,
) -> Axes:
    """Padding against repeat as `Balanced`'s randomness goes from 0 to 1. Lower left is better.

    `strategy` is a `Balanced` or a budget. `others` are drawn as points, and default to the usual
    strategies at that budget. Other options are those of `wb.plan`.
    """
    pictures.sides_of(corpus)
    base = strategy if isinstance(strategy, Balanced) else Balanced(strategy)
    if others is None:
        others = compare.usual_strategies(corpus, base.budget or compare.usual_budget(corpus))
        others["Balanced"] = base
    curve = compare.frontier(corpus, base, **options).to_dict("records")
    points: list[Point] = []
    for name, row in compare.compare(corpus, others, **options).to_dict("index").items():
        one = others[str(name)]
        if isinstance(one, Balanced) and name == "Balanced":
            points.append(pictures.point(f"randomness {one.randomness:g}", row, REAL))
        else:
            points.append(pictures.point(shorten(str(name), 28), row, ACCENT))
    return draw(pictures.frontier(curve, points), ax, (6.6, 3.8))
