"""The curves of training runs."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from workbench.errors import WorkbenchError, some
from workbench.files import PathLike
from workbench.runs.comparing import differences
from workbench.runs.folder import RunFolder
from workbench.runs.history import metrics_table
from workbench.views.canvas import AxesLike, draw, draw_all, panels, plain
from workbench.views.chart import INK, SERIES, Chart, Line
from workbench.views.curves import compared_charts, curve_charts

if TYPE_CHECKING:
    from workbench.launching.run import Run

RunLike: TypeAlias = "Run | PathLike | pd.DataFrame"
#: Once the colours are used up.
_DASHES = ("-", "--", ":", "-.")
_MOST_IN_A_ROW = 3
_LONGEST_LABEL = 120


def curves(
    metrics: "RunLike | Iterable[RunLike] | Mapping[str, RunLike]",
    *,
    by: Literal["update", "time", "data"] = "update",
    ax: AxesLike = None,
) -> list[Axes]:
    """The loss and the validation scores of one run or several, a panel for each.

    A first loss that would flatten the curve is left off the scale, and the panel gives its value.

    Args:
        metrics: a run, its folder or its `metrics()`; or a list of those, or a dict by name.
            Several runs are labelled with the settings in which they differ.
        by: "update"; "time", of training without validation; or "data", the hours of speech or
            the tokens that the run has seen.
    """
    if isinstance(metrics, pd.DataFrame | str) or not isinstance(metrics, Iterable):
        table = _table(metrics)
        if table.empty:
            raise WorkbenchError("the table from run.metrics() has no rows yet")
        return draw_all(curve_charts(table, by), ax)
    runs = _labelled(metrics)
    charts = compared_charts(runs, by)
    axes = _grid(len(charts), len(runs)) if ax is None else panels(ax, len(charts), (8, 2.8))
    styles: dict[str, dict[str, Any]] = {
        name: {"color": SERIES[i % len(SERIES)], "ls": _DASHES[i // len(SERIES) % len(_DASHES)]}
        for i, name in enumerate(runs)
    }
    for chart, one in zip(charts, axes, strict=True):
        _draw_without_legend(chart, one, styles)
    keys = [Line2D([], [], **style) for style in styles.values()]
    labels = [plain(_cut(name)) for name in runs]
    look: dict[str, Any] = {"frameon": False, "fontsize": 9, "labelcolor": INK}
    if ax is None:
        key = axes[0].figure.legend(keys, labels, loc="outside lower left", **look)
    else:  # the rest of the figure is the caller's
        key = axes[0].legend(keys, labels, **look)
    for text in key.get_texts():
        text.set_fontfamily(axes[0].xaxis.label.get_fontfamily())
    return axes


def _table(run: Any) -> pd.DataFrame:
    source = run if isinstance(run, pd.DataFrame) else getattr(run, "folder", run)
    if isinstance(source, str | os.PathLike):
        return metrics_table(RunFolder(source))
    if not isinstance(source, pd.DataFrame):
        raise WorkbenchError(
            f"expected a run, its folder or the table from run.metrics(), got {type(run).__name__}"
        )
    if missing := [column for column in ("step", "loss") if column not in source]:
        raise WorkbenchError(f"the table has no {some(missing)}; pass the one from run.metrics()")
    return source


def _labelled(runs: Iterable[Any]) -> dict[str, pd.DataFrame]:
    """By each run's name, and the settings in which it differs if its folder is still there."""
    tables = [_table(run) for run in (runs.values() if isinstance(runs, Mapping) else runs)]
    if all(table.empty for table in tables):
        raise WorkbenchError("there is no run with any rows of metrics yet")
    named = {i: RunFolder(x.attrs["folder"]) for i, x in enumerate(tables) if "folder" in x.attrs}
    folders = {i: folder for i, folder in named.items() if folder.record.exists()}
    settings = dict(zip(folders, differences([*folders.values()]), strict=True))
    names = [str(name) for name in runs] if isinstance(runs, Mapping) else _names(tables)
    labelled: dict[str, pd.DataFrame] = {}
    for i, (name, table) in enumerate(zip(names, tables, strict=True)):
        name += f" ({i + 1})" if names.count(name) > 1 else ""
        name += f": {settings[i]}" if settings.get(i) else ""
        labelled[name + (" (no updates yet)" if table.empty else "")] = table
    return labelled


def _names(tables: list[pd.DataFrame]) -> list[str]:
    """Each folder's name, with its parent's if that is what tells them apart."""
    paths = [Path(table.attrs.get("folder", f"run {i}")) for i, table in enumerate(tables, 1)]
    depth = 1 if len({path.name for path in paths}) == len(set(paths)) else 2
    return ["/".join(path.parts[-depth:]) for path in paths]


def _grid(count: int, legend_lines: int) -> list[Axes]:
    rows = -(-count // _MOST_IN_A_ROW)
    (first,) = panels(None, 1, (9, 2.8 * rows + 0.2 * legend_lines))
    figure = first.figure
    first.remove()
    grid = figure.add_gridspec(rows, -(-count // rows))
    return [figure.add_subplot(grid[i]) for i in range(count)]


def _draw_without_legend(chart: Chart, ax: Axes, styles: Mapping[str, Mapping[str, Any]]) -> None:
    """The labels are long, so all panels share one legend."""
    names = [mark.label for mark in chart.marks if isinstance(mark, Line)]
    marks = [replace(mark, label="") if isinstance(mark, Line) else mark for mark in chart.marks]
    before = len(ax.lines)
    draw(replace(chart, marks=marks), ax)
    for name, line in zip(names, ax.lines[before:], strict=False):
        line.set(linestyle=styles[name]["ls"], label=plain(name))


def _cut(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"
