"""A picture as data. `canvas` draws it with matplotlib, and `svg` for the widgets and reports."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[Any]

# Backgrounds are clear, and the ink has a contrast of over 4:1 on white and on near black.
INK = "#787f88"
#: The room for a letter and for a line of a chart's text, in pixels.
LETTER, LINE = 7, 14
# After Okabe and Ito, whose hues stay apart under the common kinds of colour blindness.
REAL, PADDING, TARGET, ACCENT = "#2a7fc1", "#f0a532", "#009e73", "#d55e00"
SERIES = (REAL, ACCENT, TARGET, "#cc79a7", PADDING, "#56b4e9", INK)
_DOT = 6.0
#: A name that is further than this from its point gets a line to it.
_NEAR = 12
#: From a point to the nearest edge of its name, nearest first.
_GAPS = sorted(
    itertools.product((0, 8, -8, 24, -24, 48, -48), range(-9 * LINE, 9 * LINE + 1, LINE // 2)),
    key=lambda gap: math.hypot(*gap) - 0.1 * (gap[0] > 0),
)


@dataclass(frozen=True)
class Boxes:
    """Rectangles. The four sides broadcast against each other."""

    left: Numbers | float
    right: Numbers | float
    low: Numbers | float
    high: Numbers | float
    colour: str
    label: str = ""
    opacity: float = 1.0

    @property
    def sides(self) -> Numbers:
        """A row a rectangle: left, right, low, high."""
        sides = np.broadcast_arrays(self.left, self.right, self.low, self.high)
        return np.column_stack(sides).astype(float)


@dataclass(frozen=True)
class Line:
    x: Numbers
    y: Numbers
    colour: str
    label: str = ""
    opacity: float = 1.0
    dots: bool = False
    #: A line style of matplotlib, or "" to draw only the dots. An SVG's lines are all solid.
    style: str = "-"


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    colour: str
    name: str = ""
    hollow: bool = False


@dataclass(frozen=True)
class Rule:
    """A dashed vertical line."""

    x: float
    name: str = ""
    colour: str = INK


Mark = Boxes | Line | Point | Rule


@dataclass(frozen=True)
class Axis:
    """`start` is at the left or the bottom, and may be the larger end.

    "root" is a share on a square-root scale, which shows 0%, 1% and 60% together. "log" needs
    both ends above 0.
    """

    label: str
    start: float
    stop: float
    kind: Literal["number", "count", "share", "root", "log"] = "count"
    #: Names for the positions 0, 1, 2… in place of numbers.
    names: Sequence[str] | None = None
    #: The seconds of one unit, to write under each tick; for a horizontal axis.
    seconds: float = 0

    def position(self, values: Numbers | float) -> Numbers:
        """From 0 at `start` to 1 at `stop`."""
        scale: Any = {"root": np.sqrt, "log": np.log}.get(self.kind, np.asarray)
        start, stop = scale(self.start), scale(self.stop)
        return np.asarray((scale(values) - start) / (stop - start))

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Up to about `most` round values, with their labels."""
        ticks = self._ticks(most)
        if self.seconds:
            return [(value, f"{label}\n{value * self.seconds:,g} s") for value, label in ticks]
        return ticks

    def _ticks(self, most: int) -> list[tuple[float, str]]:
        if self.names is not None:
            return list(enumerate(self.names))
        low, high = sorted((self.start, self.stop))
        if self.kind == "root":
            kept = [0.0]
            for share in (0.001, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1):
                if share <= high and self.position(share) - self.position(kept[-1]) > 0.8 / most:
                    kept.append(share)
            return [(share, f"{share * 100:g}%") for share in kept]
        if self.kind == "log":
            kept = _log_ticks(low, high, most)
            if len(kept) > 1:
                return [(value, _short(value, value)) for value in kept]
        power = 10.0 ** math.floor(math.log10((high - low) / most))
        step = next(k * power for k in (1, 2, 5, 10) if (high - low) / (k * power) <= most)
        step = max(1, step) if self.kind == "count" else step
        values = step * np.arange(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)
        if self.kind == "share":
            return [(value, f"{value * 100:g}%") for value in values.tolist()]
        return [(value, _short(value, high)) for value in values.tolist()]


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    marks: Sequence[Mark]

    @property
    def legend(self) -> dict[str, Boxes | Line]:
        return {m.label: m for m in self.marks if isinstance(m, Boxes | Line) and m.label}

    def with_marks(self, *more: Mark) -> "Chart":
        return replace(self, marks=[*self.marks, *more])


def column_means(values: Numbers, most: int) -> tuple[Numbers, Numbers]:
    """The edges of at most so many runs of values, and each run's mean."""
    count = min(most, len(values))
    edges = np.arange(count + 1) * len(values) // count
    return edges, np.add.reduceat(values, edges[:-1]) / np.diff(edges)


def shorten(text: str, most: int) -> str:
    """The end of a long name, which is where ids and paths differ."""
    return text if len(text) <= most else "…" + text[1 - most :]


def cut(text: str, most: int) -> str:
    """The start of a long text."""
    return text if len(text) <= most else f"{text[:most]}…"


def _log_ticks(low: float, high: float, most: int) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    for digits in (1, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,):
        values = (float(f"{digit}e{power}") for power in powers for digit in digits)
        kept = [value for value in values if low <= value <= high]
        if len(kept) <= most:
            break
    return kept[:: -(-len(kept) // most) or 1]


def _short(value: float, largest: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value and largest >= 10 * size:
            return f"{value / size:g}{suffix}"
    return f"{value:,g}"


class Name(NamedTuple):
    """`x` and `y` are its centre. `tie` is where a line from its point ends, if it needs one."""

    mark: Point | Rule
    x: float
    y: float
    tie: tuple[float, float] | None = None


def place_names(chart: Chart, width: float, height: float) -> list[Name]:
    """Where the points and rules get their names, so that no two are written over each other.

    Sizes are those of the plotting area, in pixels at the charts' font size. Up is positive.
    """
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
