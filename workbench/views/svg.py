"""A `Chart` as SVG. It takes a millisecond, is sharp on any screen and follows the page's theme."""

from html import escape

import numpy as np

from workbench.views.chart import (
    INK,
    LETTER,
    LINE,
    Boxes,
    Chart,
    Line,
    Mark,
    Name,
    Numbers,
    Point,
    place_names,
)

_RIGHT = 18
#: An image cannot inherit the page's text colour, but is told whether the page is dark. Both greys
#: can still be read where it is told wrong.
_IMAGE_STYLE = (
    "<style>svg{color:#57606a}@media(prefers-color-scheme:dark){svg{color:#a8b0ba}}</style>"
)


def to_svg(
    chart: Chart, width: int, height: int, *, image: bool = False, stretch: bool = False
) -> str:
    """A picture of this size in pixels, which shrinks with its container.

    Args:
        image: it will be the source of an `img` element.
        stretch: fill the container's width instead, and keep the size of the text.
    """
    area = _Area(chart, width, height, stretch)
    parts = [*area.labels(), *map(area.mark, chart.marks)]
    parts += map(area.name, place_names(chart, area.wide, area.tall))
    if stretch:
        padding = f"padding:0 {_RIGHT}px 0 {area.left}px"
        size = f'width="100%" height="{height}" overflow="visible" style="{padding}"'
    else:
        size = f'viewBox="{-area.left} 0 {width} {height}" width="{width}" style="max-width:100%"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" '
        f'aria-label="{escape(chart.title)}" fill="currentColor" font-size="12" '
        f'font-family="system-ui,sans-serif">{_IMAGE_STYLE if image else ""}{"".join(parts)}</svg>'
    )


class _Area:
    """The plotting area, which turns data into pixels. Its left edge is at x = 0."""

    def __init__(self, chart: Chart, width: int, height: int, stretch: bool) -> None:
        self._chart, self._height, self._stretch = chart, height, stretch
        heading = 1.15 * len(chart.title) + sum(len(name) + 3.2 for name in chart.legend)
        self._key_y = 12 + LINE * (bool(chart.legend) and LETTER * heading > width - _RIGHT)
        self._top = self._key_y + 12
        lines_below = 1 + (chart.x.names != ()) + bool(chart.x.seconds)
        self.tall = height - self._top - 8 - LINE * lines_below
        self._y_ticks = chart.y.ticks(max(3, self.tall // 26))
        longest = max((len(label) for _, label in self._y_ticks), default=0)
        self.left = 8 + LINE * bool(chart.y.label) + (LETTER + 1) * longest
        self.wide = width - self.left - _RIGHT

    def x(self, values: Numbers | float) -> Numbers:
        return np.asarray(self.wide * self._chart.x.position(values))

    def y(self, values: Numbers | float) -> Numbers:
        return np.asarray(self._top + self.tall * (1 - self._chart.y.position(values)))

    def labels(self) -> list[str]:
        """The title, the key, the grid and both axes."""
        chart, middle = self._chart, 'text-anchor="middle"'
        keys = "".join(
            f'<tspan dx="7" fill="{_ink(mark.colour)}" fill-opacity="{mark.opacity}">■</tspan> '
            + escape(name)
            for name, mark in chart.legend.items()
        )
        parts = [
            self._text(0, 12, chart.title, f'dx="{-self.left}" font-weight="600"'),
            f'<text x="{self._at(self.wide)}" y="{self._key_y}" text-anchor="end">{keys}</text>',
        ]
        for value, label in self._y_ticks:
            y = float(self.y(value))
            parts.append(self._text(0, y + 4, label, 'dx="-4" text-anchor="end"'))
            if chart.y.start < chart.y.stop:
                parts.append(self._line(0, y, self.wide, y, 'stroke="currentColor" opacity=".15"'))
        for value, label in chart.x.ticks(max(3, self.wide // 55)):
            for row, line in enumerate(label.split("\n"), 1):
                y = self._top + self.tall + 2 + LINE * row
                parts.append(self._text(float(self.x(value)), y, line, middle))
        # Centred under the whole picture, since it may be wider than the area.
        shift = f'dx="{(_RIGHT - self.left) // 2}"'
        parts.append(
            self._text(self.wide / 2, self._height - 4, chart.x.label, f"{shift} {middle}")
        )
        centre = 11 - self.left, self._top + self.tall // 2
        turned = f'transform="translate{centre} rotate(-90)"'
        return [*parts, self._text(0, 0, chart.y.label, f"{turned} {middle}")]

    def mark(self, mark: Mark) -> str:
        colour = _ink(mark.colour)
        if isinstance(mark, Boxes):
            sides = mark.sides
            pixels = np.column_stack([self.x(sides[:, :2]), self.y(sides[:, 2:])]).round(1)
            seen = (sides[:, 0] != sides[:, 1]) & (sides[:, 2] != sides[:, 3])
            d = "".join(f"M{a:g} {c:g}H{b:g}V{d:g}H{a:g}z" for a, b, c, d in pixels[seen].tolist())
            return self._scaled(f'<path d="{d}" fill="{mark.colour}" opacity="{mark.opacity}"/>')
        if isinstance(mark, Line):
            spots = list(zip(self.x(mark.x).tolist(), self.y(mark.y).tolist(), strict=True))
            parts = [
                f'<circle cx="{self._at(x)}" cy="{y:.1f}" r="{2.2 if mark.style else 3}"/>'
                for x, y in spots
                if mark.dots
            ]
            if mark.style:
                points = " ".join(f"{x:.1f},{y:.1f}" for x, y in spots)
                line = (
                    f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.6" '
                    'stroke-linejoin="round" vector-effect="non-scaling-stroke"/>'
                )
                parts.append(self._scaled(line))
            return f'<g fill="{colour}" opacity="{mark.opacity}">{"".join(parts)}</g>'
        x = float(self.x(mark.x))
        if isinstance(mark, Point):
            radius, fill = (6, "none") if mark.hollow else (3.4, colour)
            return (
                f'<circle cx="{self._at(x)}" cy="{self.y(mark.y):.1f}" r="{radius}" fill="{fill}" '
                f'stroke="{colour}" stroke-width="1.4"/>'
            )
        style = f'stroke="{colour}" stroke-dasharray="3" opacity=".6"'
        return self._line(x, self._top, x, self._top + self.tall, style)

    def name(self, name: Name) -> str:
        mark, bottom, tie = name.mark, self._top + self.tall, ""
        colour = _ink(mark.colour)
        if name.tie and isinstance(mark, Point):
            ends = float(self.x(mark.x)), float(self.y(mark.y)), name.tie[0], bottom - name.tie[1]
            tie = self._line(*ends, f'stroke="{colour}" opacity=".5"')
        # Held by the end that is nearer to its mark, so that it stays there in a wider picture.
        side = int(np.sign(round(name.x - float(self.x(mark.x)))))
        style = f'text-anchor="{("middle", "start", "end")[side]}" fill="{colour}"'
        x = name.x - side * LETTER * len(mark.name) / 2
        return tie + self._text(x, bottom - name.y + 4, mark.name, style)

    def _at(self, x: float) -> str:
        return f"{x / self.wide:.2%}" if self._stretch else f"{x:.1f}"

    def _scaled(self, shape: str) -> str:
        """For shapes whose coordinates cannot be percentages."""
        box = f'viewBox="0 0 {self.wide} {self._height}" preserveAspectRatio="none"'
        return f'<svg {box} overflow="visible">{shape}</svg>' if self._stretch else shape

    def _line(self, x1: float, y1: float, x2: float, y2: float, style: str) -> str:
        return (
            f'<line x1="{self._at(x1)}" y1="{y1:.1f}" x2="{self._at(x2)}" y2="{y2:.1f}" {style}/>'
        )

    def _text(self, x: float, y: float, text: str, style: str) -> str:
        return f'<text x="{self._at(x)}" y="{y:.1f}" {style}>{escape(text)}</text>' if text else ""


def _ink(colour: str) -> str:
    """Unlike a PNG, an SVG can have the page's own text colour."""
    return "currentColor" if colour == INK else colour
