"""The house style for matplotlib, and a `Chart` drawn in it. No global setting is changed."""

import functools
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.text import Text

from workbench.errors import WorkbenchError
from workbench.views.chart import INK, Boxes, Chart, Line, Point, Rule, place_names

Size = tuple[float, float]
#: One axes, or as many as the plot has panels; or an empty figure to put them in.
AxesLike = Axes | Sequence[Axes] | np.ndarray[Any, Any] | Figure | None

_FIGURE: dict[str, Any] = {"dpi": 100, "layout": "constrained", "facecolor": (1, 1, 1, 0)}
#: Pixels of `place_names` to a point, at the font size of the names.
_PIXELS = 12 / 9
#: Jupyter's inline backend puts a white sheet behind a clear figure if all its tick labels are
#: darker than mid-grey, and a black one if all are lighter. `INK` is just darker; this, lighter.
_LIGHTER_INK = "#7a818a"
_CJK_FONTS = ("Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS")


def panels(ax: AxesLike, count: int, size: Size, *, rows: int = 1) -> list[Axes]:
    """The axes given, or `count` new ones."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, **_FIGURE)
    if isinstance(ax, Figure) and not ax.axes:
        ax.set_size_inches(size)
        grid = ax.add_gridspec(rows, -(-count // rows), hspace=0.03 * rows, wspace=0.04)
        return [ax.add_subplot(grid[i]) for i in range(count)]
    given = list(np.ravel(np.array(ax, object)))
    if len(given) != count or not all(isinstance(one, Axes) for one in given):
        raise WorkbenchError(
            f"this plot needs {count} matplotlib axes, got {ax!r}; "
            f"pass ax=plt.subplots(1, {count})[1], or leave ax out"
        )
    return given


def png(plot: Callable[..., object], **options: Any) -> bytes:
    """What ``plot(ax=...)`` draws, in a figure that pyplot neither shows nor keeps."""
    figure, buffer = Figure(**_FIGURE), io.BytesIO()
    plot(ax=figure)
    figure.savefig(buffer, format="png", metadata={"Software": None}, **options)
    return buffer.getvalue()


def plain(text: object) -> str:
    """Text that matplotlib shows as written: no mathematics, and □ for what no font has."""
    fonts = _fonts().values()
    shown = (c if any(font.get_char_index(ord(c)) for font in fonts) else "□" for c in str(text))
    return "".join(shown).replace("$", r"\$")


def dress(ax: Axes, title: str, x: str, y: str, *, grid: Any = "y") -> Axes:
    """Label finished axes and give them the house style."""
    ax.set_facecolor("none")
    ax.set_title(plain(title), loc="left", color=INK, fontsize=10.5, fontweight="bold")
    ax.set_xlabel(plain(x), color=INK, fontsize=9.5)
    ax.set_ylabel(plain(y), color=INK, fontsize=9.5)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set(color=INK, alpha=0.6)
    ax.tick_params(which="both", colors=INK, labelsize=9, length=0, pad=4)
    ax.tick_params(axis="x", labelcolor=_LIGHTER_INK)
    if not len(ax.get_xticks()):
        ax.set_xticks(ax.get_xlim()[:1], [""])  # so that a label has that colour
    ax.set_axisbelow(True)
    ax.grid(False)
    if grid:
        ax.grid(axis=grid, color=INK, alpha=0.18, linewidth=0.8)
    for text in ax.findobj(Text):
        text.set_fontfamily(list(_fonts()))
    return ax


def legend(ax: Axes, handles: Sequence[Any], *, inside: bool = False) -> None:
    """A key on the title's line, or where there is room among the data."""
    above: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": len(handles)}
    ax.legend(
        handles=handles,
        frameon=False,
        fontsize=9,
        labelcolor=INK,
        handlelength=0.9,
        handletextpad=0.4,
        columnspacing=1,
        borderaxespad=0.1,
        **({} if inside else above),
    )


def draw(chart: Chart, ax: AxesLike = None, size: Size = (8, 2.8)) -> Axes:
    (axes,) = panels(ax, 1, size)
    for mark in chart.marks:
        _draw_mark(axes, mark)
    for line in axes.lines:
        line.set_in_layout(False)
    box = axes.get_window_extent()
    width, height = (side * 72 / axes.figure.dpi for side in (box.width, box.height))
    for name, axis, most in (("x", chart.x, width / 50), ("y", chart.y, height / 24)):
        if axis.kind == "root":
            getattr(axes, f"set_{name}scale")("function", functions=(_root, np.square))
        elif axis.kind == "log":
            getattr(axes, f"set_{name}scale")("log")
            axes.minorticks_off()
        ticks = axis.ticks(max(3, int(most)))
        labels = [label if axis.seconds else plain(label) for _, label in ticks]
        getattr(axes, f"set_{name}ticks")([value for value, _ in ticks], labels)
        getattr(axes, f"set_{name}lim")(axis.start, axis.stop)
    _write_names(axes, chart, width * _PIXELS, height * _PIXELS)
    keys = [
        Patch(facecolor=mark.colour, alpha=mark.opacity, label=plain(label))
        if isinstance(mark, Boxes) or not mark.style
        else Line2D([], [], color=mark.colour, alpha=mark.opacity, label=plain(label))
        for label, mark in chart.legend.items()
    ]
    if keys:
        legend(axes, keys)
    rows = chart.y.start > chart.y.stop
    return dress(axes, chart.title, chart.x.label, chart.y.label, grid=None if rows else "y")


def draw_all(
    charts: Sequence[Chart], ax: AxesLike, size: Size = (8, 2.8), *, rows: int = 1
) -> list[Axes]:
    """A panel for each."""
    return list(map(draw, charts, panels(ax, len(charts), size, rows=rows)))


def _draw_mark(ax: Axes, mark: Boxes | Line | Point | Rule) -> None:
    if isinstance(mark, Boxes):
        # One path for all rectangles leaves no seams between those that touch.
        corners = mark.sides[:, [[0, 2], [0, 3], [1, 3], [1, 2]]]
        path = Path.make_compound_path_from_polys(corners)
        patch = PathPatch(path, fc=mark.colour, alpha=mark.opacity, lw=0, label=mark.label)
        patch.set(snap=False, in_layout=False)
        ax.add_artist(patch)
    elif isinstance(mark, Line):
        (line,) = ax.plot(mark.x, mark.y, c=mark.colour, alpha=mark.opacity, ls=mark.style, lw=1.6)
        line.set(marker="o" if mark.dots else "", markersize=3.5 if mark.style else 4.5)
        line.set(label=plain(mark.label), clip_on=False)
    elif isinstance(mark, Point):
        fill = "none" if mark.hollow else mark.colour
        ax.plot(mark.x, mark.y, "o", color=mark.colour, mfc=fill, ms=7, clip_on=False)
    else:
        ax.axvline(mark.x, color=mark.colour, linewidth=1, linestyle=(0, (3, 3)))


def _write_names(ax: Axes, chart: Chart, width: float, height: float) -> None:
    for mark, x, y, tie in place_names(chart, width, height):
        place: dict[str, Any] = {"xycoords": "axes fraction", "ha": "center", "va": "center"}
        ax.annotate(plain(mark.name), (x / width, y / height), c=mark.colour, size=9, **place)
        if tie and isinstance(mark, Point):
            start = float(chart.x.position(mark.x)), float(chart.y.position(mark.y))
            ends = Path([start, (tie[0] / width, tie[1] / height)])
            ax.add_artist(PathPatch(ends, ec=mark.colour, lw=0.6, transform=ax.transAxes))


def _root(values: Any) -> Any:
    return np.sqrt(np.maximum(values, 0))


@functools.cache
def _fonts() -> dict[str, Any]:
    """Matplotlib's own font, then those for Chinese and Japanese that are installed."""
    installed = set(font_manager.get_font_names())
    families = ["DejaVu Sans", *(family for family in _CJK_FONTS if family in installed)]
    return {
        family: font_manager.get_font(
            font_manager.findfont(font_manager.FontProperties(family=[family]))
        )
        for family in families
    }
