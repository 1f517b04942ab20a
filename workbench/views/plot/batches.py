"""Plots of a corpus, its features and its batches. `side` is "input" or "target"."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from workbench.batching import compare
from workbench.batching.balanced import Balanced
from workbench.batching.plan import Plan
from workbench.batching.plan import plan as plan_of
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus, require_corpus
from workbench.errors import WorkbenchError
from workbench.features.lfr import lfr as stack_frames
from workbench.files import PathLike, write_whole
from workbench.views import corpus_charts, pictures
from workbench.views.canvas import AxesLike, draw, draw_all, dress, panels, png
from workbench.views.chart import ACCENT, INK, REAL, Chart, shorten
from workbench.views.corpus_charts import bin_edges, has_long_tail, histogram, lengths_of, sides_of
from workbench.views.plot import results

_DENSITY = LinearSegmentedColormap.from_list("density", ["#56b4e955", REAL, "#5b3fa8"])


def lengths(corpus: Corpus, *, by: str | None = None, ax: AxesLike = None) -> list[Axes]:
    """Histograms of the input lengths and, where there are any, of the target lengths.

    Bars are each length's share of the items, and the line is its share of the hours or tokens.
    A long tail gets a log scale, and a bar that holds any item is drawn tall enough to see.

    With `by`, a column such as "speaker", each of its values gets a box, with its count of items.
    """
    sides = sides_of(corpus)
    if by is not None:
        charts = [corpus_charts.lengths_by(corpus, by, side) for side in sides]
        return draw_all(charts, ax, (8, 1.1 + 0.24 * len(charts[0].y.names or ())))
    return draw_all([histogram(corpus, side) for side in sides], ax, (9, 3))


def shares(mixture: Corpus | Plan, epochs: float = 1, *, ax: AxesLike = None) -> list[Axes]:
    """The table of `Corpus.shares` or `Plan.shares` as bars, for a run of so many epochs."""
    if not isinstance(mixture, Plan):
        require_corpus(mixture)
    table = mixture.shares(epochs)
    charts = corpus_charts.shares(table, None if epochs == 1 else epochs)
    return draw_all(charts, ax, (9, 1.1 + 0.4 * len(table)))


def joint(corpus: Corpus, *, ax: AxesLike = None) -> Axes:
    """Target length against input length. The wider the cloud, the more targets are padded."""
    if "target" not in sides_of(corpus):
        raise WorkbenchError(f"{corpus.name} has no target lengths; use wb.plot.lengths")
    (x, x_unit), (y, y_unit) = (lengths_of(corpus, side) for side in ("input", "target"))
    x_edges, y_edges = bin_edges(x, 80) - 0.5, bin_edges(y, 50) - 0.5
    counts = np.histogram2d(x.clip(x_edges[0]), y.clip(y_edges[0]), (x_edges, y_edges))[0].T
    (axes,) = panels(ax, 1, (6, 3.6))
    norm = LogNorm(1, max(10, counts.max()))
    mesh = axes.pcolormesh(x_edges, y_edges, counts, cmap=_DENSITY, norm=norm)
    bar = axes.figure.colorbar(mesh, ax=axes, aspect=30, pad=0.02, format="{x:,.0f}")
    bar.set_label("items", color=INK, fontsize=9.5)
    bar.ax.yaxis.set_minor_formatter(NullFormatter())
    bar.ax.tick_params(which="both", colors=INK, labelsize=9, length=0)
    bar.ax.spines[:].set_visible(False)
    for axis, scale, own in (axes.xaxis, axes.set_xscale, x), (axes.yaxis, axes.set_yscale, y):
        if has_long_tail(own):
            scale("log", subs=[])
        else:
            axis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
        axis.set_major_formatter("{x:,.0f}")
    title = "Targets against inputs"
    if x.std() and y.std():
        title += f", correlation {np.corrcoef(x, y)[0, 1]:.2f}"
    return dress(axes, title, f"input length ({x_unit})", f"target length ({y_unit})")


def lfr(x: ArrayLike, m: int, n: int, *, left: int = 0, ax: AxesLike = None) -> list[Axes]:
    """Frames × features before and after `wb.lfr`, on one scale so that the shortening shows."""
    before, after = np.asarray(x), stack_frames(x, m, n, left=left)
    if not before.size:
        raise WorkbenchError(f"there is nothing to show in features of shape {before.shape}")
    axes = panels(ax, 2, (8, 4.2), rows=2)
    low, high = np.quantile(before, [0.02, 0.999])
    titles = ("Before", "frames"), (f"After stacking {m} and stepping {n}", "rows")
    for one, matrix, (title, unit) in zip(axes, (before, after), titles, strict=True):
        rows, width = matrix.shape
        image = one.imshow(matrix.T, "magma", origin="lower", extent=(0, rows, 0, width))
        image.set(clim=(low, high), interpolation="nearest")
        one.set_aspect("auto")
        one.set_xlim(0, len(before))
        one.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        one.set_yticks(np.arange(0, width + 1, before.shape[1] * -(-m // 4))[: 1 + m])
        dress(one, f"{title}: {rows:,} × {width:,}", f"time ({unit})", "features", grid=None)
    axes[0].set_yticks([0, before.shape[1]])
    return axes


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

    return _each(
        plan,
        lambda one: pictures.cells(one, side, count=batches),
        lambda one: f"{pictures.padding_share(one, side):.1%} {side} padding",
        ax,
    )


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
    axes = draw_all(charts, ax, (8, 0.9 + 1.6 * len(plans)), rows=len(plans))
    return axes if isinstance(plan, Mapping) else axes[0]


def timeline(plan: Plan, *, start: int = 0, steps: int = 24, ax: AxesLike = None) -> Axes:
    """Which ranks wait in `steps` steps from `start`. The title has the epoch's idle share."""
    chart = pictures.timeline(plan, start, steps)
    size = (8, min(4, 1.1 + 0.16 * plan.world_size))
    return draw(replace(chart, title=f"{type(plan.strategy).__name__}: {_idle(plan)}"), ax, size)


def _idle(plan: Plan) -> str:
    return f"ranks idle {plan.metrics()['idle']:.1%} of the epoch"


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
    sides_of(corpus)
    base = strategy if isinstance(strategy, Balanced) else Balanced(strategy)
    if others is None:
        others = compare.usual_strategies(corpus, base.budget or compare.usual_budget(corpus))
        others["Balanced"] = base
    curve = compare.frontier(corpus, base, **options).to_dict("records")
    points = []
    for name, row in compare.compare(corpus, others, **options).to_dict("index").items():
        one = others[str(name)]
        if isinstance(one, Balanced) and name == "Balanced":
            points.append(pictures.point(f"randomness {one.randomness:g}", row, REAL))
        else:
            points.append(pictures.point(shorten(str(name), 28), row, ACCENT))
    return draw(pictures.frontier(curve, points), ax, (6.6, 3.8))


def save_all(
    corpus: Corpus, strategies: Mapping[str, Strategy], folder: PathLike, *, world_size: int = 1
) -> list[Path]:
    """Write lengths.png, padding.png and compare.png, on white, and return their paths.

    With targets there is also joint.png; with a `Balanced`, frontier.png; and on several ranks,
    timeline.png.
    """
    if not isinstance(strategies, Mapping) or not strategies:
        raise WorkbenchError(f'expected strategies as {{"name": strategy}}, got {strategies!r}')
    table = compare.compare(corpus, strategies, world_size=world_size)
    plans = {name: plan_of(corpus, one, world_size=world_size) for name, one in strategies.items()}
    plots: dict[str, Callable[..., object]] = {"lengths": partial(lengths, corpus)}
    if "target" in sides_of(corpus):
        plots["joint"] = partial(joint, corpus)
    plots |= {"padding": partial(padding, plans), "compare": partial(results.compare, table)}
    if ours := [one for one in strategies.values() if isinstance(one, Balanced)]:
        plots["frontier"] = partial(frontier, corpus, ours[0], strategies)
    if world_size > 1:
        plots["timeline"] = partial(_each, plans, pictures.timeline, _idle)
    paths = [Path(folder) / f"{name}.png" for name in plots]
    for path, plot in zip(paths, plots.values(), strict=True):
        write_whole(path, png(plot, dpi=150, facecolor="white"))
    return paths
