"""The charts of a training run."""

from typing import Any

import numpy as np

from workbench.views.chart import SERIES, Axis, Chart, Line, column_means
from workbench.views.headlines import SCORES


def curve_charts(metrics: Any) -> list[Chart]:
    """From a run's metrics: the loss, then a chart for each kind of score, such as "valid/wer"."""
    groups: dict[str, list[str]] = {"loss": ["loss"] if "loss" in metrics else []}
    for column in metrics.columns:
        if "/" in column:
            groups.setdefault(column.rpartition("/")[2], []).append(column)
    charts = []
    for score, columns in groups.items():
        lines = []
        for i, column in enumerate(columns):
            steps, values = metrics[["step", column]].to_numpy(float, na_value=np.nan).T
            known = np.isfinite(values)
            if known.any():
                x, y = (column_means(side[known], 300)[1] for side in (steps, values))
                name = column.rpartition("/")[0] or "train"
                colour = SERIES[(i + (score != "loss")) % len(SERIES)]
                lines.append(Line(x, y, colour, name, dots=len(x) < 30))
        if lines or score == "loss":
            every = np.concatenate([[0], *(line.y for line in lines)])
            last = max([1, *(line.x[-1] for line in lines)])
            name, unit = SCORES.get(score, (score.capitalize(), ""))
            label = f"{name} ({unit})" if unit else name
            y_axis = Axis(label, every.min(), every.max() * 1.05 or 1, "number")
            charts.append(Chart(name, Axis("updates", 0, last), y_axis, lines))
    return charts
