"""A picture as data. `canvas` draws it with matplotlib, and `svg` for the widgets and reports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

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
