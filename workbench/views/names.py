"""Where a chart's points and rules get their names, so that no two are written over each other.

Sizes are those of the plotting area, in pixels at the charts' font size. Up is positive.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from workbench.views.chart import LETTER, LINE, Chart, Line, Point, Rule

_DOT = 6.0
#: A name that is further than this from its point gets a line to it.
_NEAR = 12
#: From a point to the nearest edge of its name, nearest first.
_GAPS = sorted(
    itertools.product((0, 8, -8, 24, -24, 48, -48), range(-9 * LINE, 9 * LINE + 1, LINE // 2)),
    key=lambda gap: math.hypot(*gap) - 0.1 * (gap[0] > 0),
)


class Name(NamedTuple):
    """`x` and `y` are its centre. `tie` is where a line from its point ends, if it needs one."""

    mark: Point | Rule
    x: float
    y: float
    tie: tuple[float, float] | None = None


def place_names(chart: Chart, width: float, height: float) -> list[Name]:
    return [*_of_points(chart, width, height), *_of_rules(chart, width, height)]


def _of_points(chart: Chart, width: float, height: float) -> list[Name]:
    points = [mark for mark in chart.marks if isinstance(mark, Point)]
    if not any(point.name for point in points):
        return []
    spots = [
        (width * float(chart.x.position(p.x)), height * float(chart.y.position(p.y)))
        for p in points
    ]
    # What is in the way: a centre, half a width, half a height, and how bad it is to cover it.
    taken = [(x, y, _DOT, _DOT, 10.0) for x, y in spots]
    for line in (mark for mark in chart.marks if isinstance(mark, Line) and len(mark.x)):
        corners = width * chart.x.position(line.x), height * chart.y.position(line.y)
        along = np.linspace(0, len(line.x) - 1, 40)
        xs, ys = (np.interp(along, np.arange(len(line.x)), side) for side in corners)
        taken += [(x, y, 1, 1, 1.0) for x, y in zip(xs, ys, strict=True)]
    (dx, dy), names = np.array(_GAPS, float).T, []
    for point, (x, y) in zip(points, spots, strict=True):
        if not point.name:
            continue
        half = LETTER * len(point.name) / 2
        xs, ys = x + dx + np.sign(dx) * half, y + dy
        u, v, wide, tall, harm = np.array(taken).T[:, :, None]
        harms = (harm * ((abs(xs - u) < half + wide) & (abs(ys - v) < LINE / 2 + tall))).sum(0)
        outside = (xs < half) | (xs > width + 12 - half) | (ys < LINE / 2) | (ys > height)
        best = int((harms + 1000 * outside).argmin())
        taken.append((xs[best], ys[best], half + 2, LINE / 2, 100.0))
        tie = x + dx[best], ys[best] - (0 if dx[best] else np.sign(dy[best]) * LINE / 2)
        far = math.dist((x, y), tie) > _NEAR
        names.append(Name(point, xs[best], ys[best], tie if far else None))
    return names


def _of_rules(chart: Chart, width: float, height: float) -> list[Name]:
    """At the top, to the right of the rule if there is room, and lower where another is there."""
    names: list[Name] = []
    for rule in (mark for mark in chart.marks if isinstance(mark, Rule) and mark.name):
        x, half = width * float(chart.x.position(rule.x)), LETTER * len(rule.name) / 2
        x += half + 3 if x + 2 * half < width + 12 else -half - 3
        rows = {n.y for n in names if abs(n.x - x) < half + LETTER * (len(n.mark.name) + 1) / 2}
        heights = (height - LINE * (row + 0.4) for row in itertools.count())
        names.append(Name(rule, x, next(y for y in heights if y not in rows)))
    return names
