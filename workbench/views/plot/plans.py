"""Plots of an epoch's batches. `side` is "input" or "target"."""

from collections.abc import Callable, Mapping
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
from workbench.views.canvas import AxesLike, draw, draw_all
from workbench.views.chart import ACCENT, REAL, Chart, Point, shorten


def batch(plan: Plan, b: int = 0, *, side: str = "input", ax: AxesLike = None) -> Axes:
    """Batch `b` as real and padded cells. Items that share a row alternate in shade."""
    chart = pictures.batch(plan, b, side)
    return draw(chart, ax, (8, min(4.4, 1.2 + 0.17 * plan.shapes[b, 0])))


def padding(
    plan: Plan | Mapping[str, Plan], *, side: str = "input", batches: int = 16, ax: AxesLike = None
) -> Any:
    """A rank's first `batches` as real and padded cells, a row a column; area is tensor size.

    The title has the whole epoch's padding. Given named plans, it draws a panel for each, and
    returns the list of axes.
    """

    def share(one: Plan) -> str:
        return f"{pictures.padding_share(one, side):.1%} {side} padding"

    return _each(plan, lambda one: pictures.cells(one, side, count=batches), share, ax)


def batch_lengths(plan: Plan, *, side: str = "input", ax: AxesLike = None) -> Axes:
    """Every batch from its shortest item to its longest. A thin band means little padding."""
    return draw(pictures.spread(plan, side), ax)


def updates(
    plan: Plan | Mapping[str, Plan], *, start: int = 0, updates: int = 40, ax: AxesLike = None
) -> Any:
    """The input lengths in each of so many `updates` from `start`. Tall bars are well mixed.

    The title has the whole epoch's `mixing`. Named plans get a panel each, as in `padding`.
    """
    return _each(
        plan,
        lambda one: pictures.updates(one, start, updates),
        lambda one: f"mixing {one.metrics()['mixing']:.2f}",
        ax,
    )


def _each(
    plan: Plan | Mapping[str, Plan],
    chart_of: Callable[[Plan], Chart],
    figure_of: Callable[[Plan], str],
    ax: AxesLike,
) -> Any:
    plans = plan if isinstance(plan, Mapping) else {"": plan}
    if not plans:
        raise WorkbenchError('there are no plans to draw; pass a plan, or {"name": plan, ...}')
    charts = []
    for name, one in plans.items():
        chart = chart_of(one)
        title = shorten(str(name), 36) or type(one.strategy).__name__
        charts.append(replace(chart, title=f"{title}: {figure_of(one)}"))
    axes = draw_all(charts, ax, (8, 0.9 + 1.6 * len(plans)), stacked=True)
    return axes if isinstance(plan, Mapping) else axes[0]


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
