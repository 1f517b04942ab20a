"""Plots of results: comparisons, cost models, races, blends and the curves of runs."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, some
from workbench.files import PathLike
from workbench.models.scores import SCORE_NAMES
from workbench.runs.folder import RunFolder
from workbench.runs.history import differences, metrics_table
from workbench.views import html, pictures
from workbench.views.canvas import AxesLike, draw_all, dress, legend, panels, plain, png
from workbench.views.chart import ACCENT, INK, REAL, SERIES, cut, shorten
from workbench.views.curves import compared_charts, curve_charts, line_style
from workbench.views.headlines import FORMATS, applicable, count

if TYPE_CHECKING:
    from workbench.launching.run import Run

_COMPARED = {
    "input_padding": ("Input padding", "of input cells"),
    "target_padding": ("Target padding", "of target cells"),
    "idle": ("Idle", "of rank time"),
    "repeat": ("Repeat", "of batch-mates"),
    "mixing": ("Mixing", "longer is better"),
    "max_padded": ("Largest batch", "items × longest"),
}
RunLike: TypeAlias = "Run | PathLike | pd.DataFrame"
_MOST_IN_A_ROW = 3
_LONGEST_LABEL = 120


def compare(table: pd.DataFrame, *, ax: AxesLike = None) -> list[Axes]:
    """The table of `wb.compare` as bars, a panel a metric. Shorter is better, but for mixing.

    A largest batch that is over its strategy's budget is marked in red.
    """
    _require_columns(table, ["input_padding"], "wb.compare")
    keys, rows = applicable(table, _COMPARED), np.arange(len(table))
    axes = panels(ax, len(keys), (9, 0.9 + 0.3 * len(table)))
    for key, one in zip(keys, axes, strict=True):
        values = table[key].to_numpy(float)
        over = table["peak"] > 1 if key == "max_padded" and "peak" in table else rows < 0
        bars = one.barh(rows, values, 0.68, color=np.where(over, ACCENT, REAL))
        labels = list(map(FORMATS.get(key, count), values))
        one.bar_label(bars, labels, padding=3, color=INK, fontsize=9)
        names = [plain(shorten(str(name), 28)) if one is axes[0] else "" for name in table.index]
        one.set_yticks(rows, names)
        one.set(xticks=[], xlim=(0, np.nanmax(values) * 1.6 or 1), ylim=(len(rows) - 0.4, -0.6))
        dress(one, *_COMPARED[key], "", grid=None)
        one.xaxis.set_label_text(one.get_xlabel(), x=0, ha="left", fontsize=8.5)
        one.spines["bottom"].set_visible(False)
    return axes


def cost(cost: CostModel, *, ax: AxesLike = None) -> list[Axes]:
    """Predicted against measured time and memory. Titles have the mean error on held-out shapes."""
    return draw_all(pictures.fit(cost), ax, (8, 3.2))


def race(frame: pd.DataFrame, *, label: str = "error", ax: AxesLike = None) -> list[Axes]:
    """Error against wall-clock time and against updates, for each strategy.

    `frame` has the columns strategy, seed, step, seconds and error. A line is the mean over seeds
    and its band their range, over the span that all of them reached. `label` names the error.
    """
    _require_columns(frame, ["strategy", "seed", "step", "seconds", "error"], "wb.race")
    axes = panels(ax, 2, (9, 3.2))
    by_strategy = frame.dropna(subset="error").groupby("strategy", sort=False)
    clocks = ("seconds", "By the clock", "wall-clock time (s)"), ("step", "By update", "updates")
    for one, (key, title, unit) in zip(axes, clocks, strict=True):
        for i, (name, rows) in enumerate(by_strategy):
            runs = [run.sort_values(key) for _, run in rows.groupby("seed")]
            first, last = max(r[key].min() for r in runs), min(r[key].max() for r in runs)
            x = np.unique(np.clip(rows[key].to_numpy(float), min(first, last), last))
            y = np.array([np.interp(x, run[key], run["error"]) for run in runs])
            colour = SERIES[i % len(SERIES)]
            one.fill_between(x, y.min(axis=0), y.max(axis=0), color=colour, alpha=0.18, lw=0)
            one.plot(x, y.mean(axis=0), "o-", c=colour, ms=4, markevery=[-1], label=plain(name))
        one.set(xlim=(0, None), ylim=(0, None))
        if one is axes[-1]:
            legend(one, one.get_lines(), inside=True)
        dress(one, title, unit, label)
    return axes


def race_mimebundle(frame: pd.DataFrame) -> dict[str, object]:
    """What a notebook shows of the table of `wb.race`."""
    picture = png(partial(race, frame, label=frame.attrs.get("error", "error")))
    runs = len(frame.groupby(["strategy", "seed"]))
    if best := getattr(frame, "best", None):
        shown = html.image(picture, "png", "the trials"), html.heading("Soonest", repr(best))
        return {"text/html": html.block(*shown), "text/plain": f"<search of {runs} settings>"}
    return {"image/png": picture, "text/plain": f"<race of {runs} runs>"}


def blends(table: pd.DataFrame, *, ax: AxesLike = None) -> Axes:
    """What a fine-tuned run trades: each score of `Run.versus_original` against the blend."""
    source = "Run.versus_original"
    _require_columns(table, [], source)
    names = [name for name in map(str, table) if name.rpartition(" ")[2] in SCORE_NAMES.values()]
    if table.index.name != "blend" or not names:
        raise WorkbenchError(f"the table has no scores by blend; pass the one from {source}")
    (one,) = panels(ax, 1, (6.5, 3.4))
    for name, colour in zip(names, itertools.cycle(SERIES)):
        one.plot(table.index, table[name], "o-", c=colour, ms=4, label=plain(shorten(name, 32)))
    # Scores lie decades apart, but may be 0.
    one.set_yscale("symlog", linthresh=1, linscale=0.3)
    top = 1.3 * max(1, np.nanmax(table[names].to_numpy()))
    ticks = [tick for tick in (0, 1, 2, 5, 10, 20, 50, 100, 1000) if tick <= top]
    one.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
    one.set(xticks=table.index, ylim=(0, top))
    one.minorticks_off()
    legend(one, one.get_lines(), inside=True)
    unit = "WER (%)" if all(name.endswith("WER") for name in names) else "score"
    return dress(one, "Won and lost", "blend, from the original (0) to the run (1)", unit)


def _require_columns(frame: object, columns: Sequence[str], source: str) -> None:
    if not isinstance(frame, pd.DataFrame):
        raise WorkbenchError(f"expected the table from {source}, got {type(frame).__name__}")
    if frame.empty:
        raise WorkbenchError(f"the table from {source} has no rows yet")
    if missing := [column for column in columns if column not in frame]:
        raise WorkbenchError(f"the table has no {some(missing)}; pass the one from {source}")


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
        table = _metrics(metrics)
        if table.empty:
            raise WorkbenchError("the table from run.metrics() has no rows yet")
        return draw_all(curve_charts(table, by), ax)
    runs = _labelled(metrics)
    charts = compared_charts(runs, by)
    rows = -(-len(charts) // _MOST_IN_A_ROW)
    axes = draw_all(charts, ax, (9, 2.8 * rows + 0.2 * len(runs)), rows=rows)
    for own_key in filter(None, (one.get_legend() for one in axes)):
        own_key.remove()  # the labels are long, so all panels share one
    keys = [Line2D([], [], c=SERIES[i % len(SERIES)], ls=line_style(i)) for i in range(len(runs))]
    labels = [plain(cut(name, _LONGEST_LABEL)) for name in runs]
    look: dict[str, Any] = {"frameon": False, "fontsize": 9, "labelcolor": INK}
    if ax is None:
        key = axes[0].figure.legend(keys, labels, loc="outside lower left", **look)
    else:  # the rest of the figure is the caller's
        key = axes[0].legend(keys, labels, **look)
    for text in key.get_texts():
        text.set_fontfamily(axes[0].xaxis.label.get_fontfamily())
    return axes


def _metrics(run: Any) -> pd.DataFrame:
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
    tables = [_metrics(run) for run in (runs.values() if isinstance(runs, Mapping) else runs)]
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
