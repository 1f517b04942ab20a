"""Plots of comparisons, cost models, races and blends."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, some
from workbench.models.scores import SCORE_NAMES
from workbench.views import pictures
from workbench.views.canvas import AxesLike, draw_all, dress, legend, new_figure, panels, plain, png
from workbench.views.chart import ACCENT, INK, REAL, SERIES, shorten
from workbench.views.headlines import FORMATS, applicable, count

_COMPARED = {
    "input_padding": ("Input padding", "of input cells"),
    "target_padding": ("Target padding", "of target cells"),
    "idle": ("Idle", "of rank time"),
    "repeat": ("Repeat", "of batch-mates"),
    "mixing": ("Mixing", "longer is better"),
    "max_padded": ("Largest batch", "items × longest"),
}


def compared(table: pd.DataFrame) -> list[str]:
    """The columns that `compare` gives a panel: those that apply."""
    _require_columns(table, ["input_padding"], "wb.compare")
    return applicable(table, _COMPARED)


def compare(table: pd.DataFrame, *, ax: AxesLike = None) -> list[Axes]:
    """The table of `wb.compare` as bars, a panel a metric. Shorter is better, but for mixing.

    A largest batch that is over its strategy's budget is marked in red.
    """
    keys, rows = compared(table), np.arange(len(table))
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
    figure, axes = new_figure(1, 2, (9, 3.2))
    race(frame, label=frame.attrs.get("error", "error"), ax=axes)
    runs = len(frame.groupby(["strategy", "seed"]))
    return {"image/png": png(figure), "text/plain": f"<race of {runs} runs>"}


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
