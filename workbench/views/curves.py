"""The charts of one training run, or of several together."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from workbench.errors import WorkbenchError, require_choice
from workbench.models.scores import SCORE_NAMES
from workbench.runs.history import SEEN
from workbench.units import time_unit
from workbench.views.chart import INK, SERIES, Axis, Chart, Line, Mark, Numbers, Point, column_means
from workbench.views.headlines import SCORE_UNITS

_MOST_POINTS = 300
#: These can begin far above where they settle, and can fall through several powers of ten.
_UNBOUNDED = ("loss", "perplexity")
#: A first spike lies within this share of a run, and is over twice as high as all that follows.
_BEGINNING = 0.05
#: The largest value over the smallest, from which an axis is logarithmic.
_LOG_RATIO = 20


class _XAxis(NamedTuple):
    """What an x axis shows: a column of the metrics, divided by `unit`."""

    column: str
    unit: float
    label: str
    #: The furthest that any run has come. All charts end there.
    end: float


def curve_charts(metrics: pd.DataFrame, by: str = "update") -> list[Chart]:
    """From a run's metrics: the loss, then a chart for each kind of score, such as "valid/wer"."""
    along = _x_axis({"the table": metrics}, by)
    groups: dict[str, list[Line]] = {"loss": []}
    for column in _columns(metrics):
        data, _, score = column.rpartition("/")
        curves = groups.setdefault(score, [])
        colour = SERIES[(len(curves) + (score != "loss")) % len(SERIES)]
        curves.append(Line(*_points(metrics, along, column), colour, data or "train"))
    return [_chart(_name(score), score, curves, along) for score, curves in groups.items()]


def compared_charts(runs: Mapping[str, pd.DataFrame], by: str) -> list[Chart]:
    """A chart for the loss and for each set's scores, with a line for each run that has them."""
    along, charts = _x_axis(runs, by), []
    for column in dict.fromkeys(["loss", *(c for one in runs.values() for c in _columns(one))]):
        curves = [
            Line(
                *_points(metrics, along, column), SERIES[i % len(SERIES)], name, style=line_style(i)
            )
            for i, (name, metrics) in enumerate(runs.items())
            if column in _columns(metrics)
        ]
        data, _, score = column.rpartition("/")
        charts.append(_chart(f"{data} {_name(score)}".strip(), score, curves, along))
    return charts


def line_style(run: int) -> str:
    """Dashes tell runs apart once the colours are used up."""
    return ("-", "--", ":", "-.")[run // len(SERIES) % 4]


def format_score(value: float) -> str:
    """A loss or a score: 1,804 rather than 1.8e+03."""
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def _columns(metrics: pd.DataFrame) -> list[str]:
    """The loss and the scores, where they have any value."""
    named = [str(c) for c in metrics.columns if c == "loss" or "/" in str(c)]
    known = [c for c in named if np.isfinite(metrics[c].to_numpy(float, na_value=np.nan)).any()]
    return sorted(known, key=lambda column: column != "loss")


def _x_axis(runs: Mapping[str, pd.DataFrame], by: str) -> _XAxis:
    require_choice("by", by, ("update", "time", "data"))
    choices = {"update": ["step"], "time": ["seconds"], "data": [*SEEN.values()]}[by]
    found = set()
    for name, metrics in runs.items():
        own = [column for column in choices if column in metrics]
        if not own:
            raise WorkbenchError(
                f'by="{by}" needs the column {" or ".join(choices)}, which {name} lacks; pass the '
                "run, its folder or the whole of run.metrics()"
            )
        found.add(own[0])
    if len(found) > 1:
        raise WorkbenchError(
            'some of these runs count hours of speech and others tokens; use by="update" or "time"'
        )
    column = found.pop()
    most = max(np.nanmax(one[column].to_numpy(float), initial=0) for one in runs.values()) or 1
    if column == "seconds":
        unit, word = time_unit(most)
        return _XAxis(column, unit, f"training time ({word})", most / unit)
    labels = {"step": "updates", SEEN["frames"]: "speech seen (h)", SEEN["tokens"]: "tokens seen"}
    return _XAxis(column, 1, labels[column], most)


def _points(metrics: pd.DataFrame, along: _XAxis, column: str) -> tuple[Numbers, Numbers]:
    x, y = metrics[[along.column, column]].to_numpy(float, na_value=np.nan).T
    known = np.isfinite(x) & np.isfinite(y)
    return x[known] / along.unit, y[known]


def _name(score: str) -> str:
    name = SCORE_NAMES.get(score, score)
    return name.capitalize() if name.islower() else name


def _chart(title: str, score: str, curves: list[Line], along: _XAxis) -> Chart:
    curves = [curve for curve in curves if len(curve.x)]
    spikes = [_spike_length(curve) if score in _UNBOUNDED else 0 for curve in curves]
    kept = [
        [column_means(side[spike:], _MOST_POINTS)[1] for side in (curve.x, curve.y)]
        for curve, spike in zip(curves, spikes, strict=True)
    ]
    values = np.concatenate([y for _, y in kept] or [np.zeros(1)])
    y_axis = _y_axis(score, values.min(), values.max(), any(spikes))
    marks, peaks = list[Mark](), []
    for curve, spike, (x, y) in zip(curves, spikes, kept, strict=True):
        if not spike:
            marks.append(replace(curve, x=x, y=y, dots=len(x) < 30))
            continue
        peaks.append((curve.y.max(), curve.x[curve.y.argmax()]))
        # The line comes in from the spike's last point, at the top edge if that lies above it.
        before_x, before_y = curve.x[spike - 1], curve.y[spike - 1]
        top = min(before_y, y_axis.stop)
        edge = np.interp(top, [y[0], before_y], [x[0], before_x])
        marks.append(replace(curve, x=np.r_[edge, x], y=np.r_[top, y]))
    peak, peak_x = max(peaks, default=(-np.inf, 0))
    if peak > y_axis.stop:
        label = f"off the scale: {format_score(peak)}"
        marks.append(Point(peak_x, y_axis.stop, INK, label, hollow=True))
    x_axis = Axis(along.label, 0, along.end, "count" if along.column == "step" else "number")
    return Chart(title, x_axis, y_axis, marks)


def _spike_length(curve: Line) -> int:
    """How many of the first points to leave out, so that they do not flatten the others."""
    first = max(1, int(np.searchsorted(curve.x, _BEGINNING * curve.x[-1], "right")))
    later = curve.y[first:]
    if len(later) < 3 or later.max() <= 0:
        return 0
    high = np.flatnonzero(curve.y[:first] > 2 * later.max())
    return int(high[-1]) + 1 if len(high) else 0


def _y_axis(score: str, low: float, high: float, headroom: bool) -> Axis:
    name, unit = _name(score), SCORE_UNITS.get(score)
    if score in _UNBOUNDED and low > 0 and high > _LOG_RATIO * low:
        room = (high / low) ** (0.2 if headroom else 0.04)
        return Axis(f"{name} (log scale)", low / 1.1, high * room, "log")
    top = max(0, high) * (1.3 if headroom else 1.05)
    return Axis(f"{name} ({unit})" if unit else name, min(0, low), top or 1, "number")
