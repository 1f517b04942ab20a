"""An audit as a picture, with its verdict and its lines to paste."""

from html import escape

import numpy as np
from matplotlib.axes import Axes

from workbench.auditing.report import PARTS, Audit
from workbench.units import time_unit
from workbench.views import html
from workbench.views.canvas import AxesLike, draw
from workbench.views.chart import ACCENT, PADDING, REAL, TARGET, Axis, Boxes, Chart
from workbench.views.headlines import Headline

_COLOURS = dict(zip(PARTS, (REAL, PADDING, TARGET, ACCENT), strict=True))
_PER_CENT = "{:.0%}".format


def audit_chart(audit: Audit) -> Chart:
    scale, end = 1.0, max(1, 1 / audit.gain)
    axis = Axis("share of your loader's time", 0, end, "share")
    if audit.seconds:
        length, unit = time_unit(audit.seconds)
        scale = audit.seconds / length
        axis = Axis(f"an epoch ({unit})", 0, scale * end, "number")
    lanes, left, marks = np.arange(2), np.zeros(2), []
    for part in _shown(audit):
        right = left + scale * np.array([audit.shares[part], audit.planned[part]])
        marks.append(Boxes(left, right, lanes - 0.36, lanes + 0.36, _COLOURS[part], part))
        left = right
    rows = Axis("", 1.5, -0.5, names=("your loader", "best plan"))
    return Chart("Where the time goes", axis, rows, marks)


def _shown(audit: Audit) -> list[str]:
    """One rank waits for no other."""
    return [part for part in PARTS[: 3 + (audit.world_size > 1)] if part in audit.shares]


def plot_audit(audit: Audit, *, ax: AxesLike = None) -> Axes:
    return draw(audit_chart(audit), ax, (9, 2))


def audit_html(audit: Audit) -> str:
    figures = [Headline(part, audit.shares[part], _PER_CENT) for part in _shown(audit)]
    figures.append(Headline("the best plan", audit.gain, "{:.2f}×".format, "as fast"))
    return html.block(
        html.heading("Your loader", audit.about),
        html.tiles(figures),
        html.charts([audit_chart(audit)], 760, 140),
        f'<div style="margin:4px 0"><b>{escape(audit.verdict)}</b></div>',
        html.code(audit.code) if audit.code and audit.is_worthwhile else "",
        *map(html.note, audit.notes),
    )
