"""Plots of a corpus and of its features."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus, require_corpus
from workbench.errors import WorkbenchError
from workbench.features.lfr import lfr as stack_frames
from workbench.views import groups, pictures
from workbench.views.canvas import AxesLike, draw_all, dress, panels
from workbench.views.chart import INK, REAL
from workbench.views.lengths import bin_edges, has_long_tail, histogram

_DENSITY = LinearSegmentedColormap.from_list("density", ["#56b4e955", REAL, "#5b3fa8"])


def lengths(corpus: Corpus, *, by: str | None = None, ax: AxesLike = None) -> list[Axes]:
    """Histograms of the input lengths and, where there are any, of the target lengths.

    Bars are each length's share of the items, and the line is its share of the hours or tokens.
    A long tail gets a log scale, and a bar that holds any item is drawn tall enough to see.

    With `by`, a column such as "speaker", each of its values gets a box, with its count of items.
    """
    sides = pictures.sides_of(corpus)
    if by is not None:
        charts = [groups.lengths_by(corpus, by, side) for side in sides]
        return draw_all(charts, ax, (8, 1.1 + 0.24 * len(charts[0].y.names or ())))
    return draw_all([histogram(corpus, side) for side in sides], ax, (9, 3))


def shares(mixture: Corpus | Plan, epochs: float = 1, *, ax: AxesLike = None) -> list[Axes]:
    """The table of `Corpus.shares` or `Plan.shares` as bars, for a run of so many epochs."""
    if not isinstance(mixture, Plan):
        require_corpus(mixture)
    table = mixture.shares(epochs)
    charts = groups.shares(table, None if epochs == 1 else epochs)
    return draw_all(charts, ax, (9, 1.1 + 0.4 * len(table)))


def joint(corpus: Corpus, *, ax: AxesLike = None) -> Axes:
    """Target length against input length. The wider the cloud, the more targets are padded."""
    if "target" not in pictures.sides_of(corpus):
        raise WorkbenchError(f"{corpus.name} has no target lengths; use wb.plot.lengths")
    (x, x_unit), (y, y_unit) = (pictures.lengths_of(corpus, side) for side in ("input", "target"))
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
    axes = panels(ax, 2, (8, 4.2), stacked=True)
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
