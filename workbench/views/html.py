"""The elements that the views are made of: notes, tiles, pictures and tables.

Styles are inline and pictures are images, since JupyterLab strips style sheets and SVG elements
from a notebook that it does not trust yet. Every text from a user passes through `escape`.
"""

import base64
import numbers
from collections.abc import Iterable, Mapping, Sequence
from html import escape

import pandas as pd

from workbench.views import headlines
from workbench.views.chart import ACCENT, PADDING, TARGET, Chart
from workbench.views.headlines import Headline, count, share
from workbench.views.svg import to_svg

_ALARM_ABOVE = {"peak": 1, "dropped": 0, "repeated": 0, "copies_together": 0}
TABLE_STYLE = "border-collapse:collapse;font-size:12px;margin:6px 0;table-layout:auto"
_CELL = "padding:2px 8px;line-height:1.8;border-bottom:1px solid rgba(128,128,128,0.2);text-align:"
#: In a table that has a note below each row.
_TIGHT_CELL = "padding:3px 5px 0;line-height:1.3;text-align:"
_NOTE_CELL = "padding:0 8px 4px 20px;text-align:left"


def tint(colour: str, opacity: float) -> str:
    """A see-through form of a colour such as "#d55e00"."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def block(*parts: str) -> str:
    """The parts as one element, in which dollar signs are not mathematics."""
    return (
        '<div class="mathjax_ignore tex2jax_ignore" style="line-height:1.45;font-size:13px">'
        f"{''.join(parts)}</div>"
    )


def sentence(message: str) -> str:
    """An error's message with a capital and a full stop."""
    return f"{message[0].upper()}{message[1:]}."


def heading(title: str, detail: str = "") -> str:
    return f'<div><b>{escape(title)}</b> <span style="opacity:0.8">{escape(detail)}</span></div>'


def note(text: str) -> str:
    return f'<div style="opacity:0.8;font-size:12px">{escape(text)}</div>'


def alert(text: str) -> str:
    return (
        f'<div class="wb-alert" style="border-left:3px solid {ACCENT};padding:1px 8px;'
        f'background-color:{tint(ACCENT, 0.12)};font-size:12px">{escape(text)}</div>'
    )


def code(text: str) -> str:
    return (
        '<pre class="wb-code" style="margin:0;padding:5px 9px;font-size:12px;line-height:1.4;'
        "white-space:pre;border-radius:5px;background-color:rgba(128,128,128,0.1);"
        f'font-family:monospace;max-height:260px;overflow:auto">{escape(text)}</pre>'
    )


def tiles(figures: Sequence[Headline], baseline: Mapping[str, float] | None = None) -> str:
    """A row of large figures. With a baseline, each has a line for its change."""
    cells = []
    for figure in figures:
        change = "" if baseline is None else _change(figure, baseline.get(figure.name))
        cells.append(
            f'<div class="wb-tile" title="{escape(figure.meaning)}" style="display:inline-block;'
            "padding:4px 10px;margin:3px 5px 3px 0;border-radius:5px;white-space:nowrap;"
            'line-height:1.3;background-color:rgba(128,128,128,0.1)">'
            f'<div style="font-size:11px">{escape(figure.name)}</div>'
            f'<b style="font-size:18px">{figure.show(figure.value)}</b> '
            f'<span style="font-size:11px">{escape(figure.unit)}</span>{change}</div>'
        )
    return f'<div class="wb-tiles">{"".join(cells)}</div>'


def _change(figure: Headline, before: float | None) -> str:
    """As in "▼ 1.2 pt"."""
    text, colour = "–" if before is None else "as baseline", "inherit"
    if before is not None and figure.show(figure.value) != figure.show(before):
        change = figure.value - before
        points = f"{max(abs(change) * 100, 0.1):.1f} pt"
        size = points if figure.show is share else figure.show(abs(change))
        text = f"▲ {size}" if change > 0 else f"▼ {size}"
        if figure.better:
            colour = TARGET if change * figure.better > 0 else ACCENT
    return f'<div style="font-size:11px;color:{colour}">{text}</div>'


def image(content: bytes, kind: str, name: str, style: str = "max-width:100%") -> str:
    data = base64.b64encode(content).decode()
    return f'<img alt="{escape(name)}" style="{style}" src="data:image/{kind};base64,{data}">'


def charts(every: Iterable[Chart], width: int, height: int) -> str:
    images = (
        image(to_svg(chart, width, height, image=True).encode(), "svg+xml", chart.title)
        for chart in every
    )
    return f"<div>{''.join(images)}</div>"


def table(
    frame: pd.DataFrame,
    *,
    index: bool = True,
    headings: Mapping[str, str] | None = None,
    marked: Mapping[str, Iterable[bool]] | None = None,
    sides: Sequence[str] = (),
    below: Sequence[str] = (),
) -> str:
    """Any flat table. Shares get a bar, and overshoot or lost items the alarm colour.

    Args:
        headings: what to show in place of these columns' names.
        marked: for these columns, which rows get the alarm colour too.
        sides: "left" or "right" for each column. By default numbers go to the right.
        below: for each row, a note on a line of its own.
    """
    shown = frame.reset_index(allow_duplicates=True) if index else frame
    names = [str(name) for name in shown.columns]
    sides = sides or ["right" if dtype.kind in "iuf" else "left" for dtype in shown.dtypes]
    styles = [(_TIGHT_CELL if below else _CELL) + side for side in sides]
    alarms = {name: list(flags) for name, flags in (marked or {}).items()}
    head = "".join(
        f'<th title="{escape(headlines.MEANINGS.get(name, ""))}" style="{style}">'
        f"{escape((headings or {}).get(name, name)).replace('_', '_<wbr>')}</th>"
        for name, style in zip(names, styles, strict=True)
    )
    rows = []
    for i, values in enumerate(shown.itertuples(index=False, name=None)):
        alarmed = [name in alarms and alarms[name][i] for name in names]
        rows.append(f"<tr>{''.join(map(_cell, names, values, styles, alarmed))}</tr>")
        if below:
            cell = f'<td colspan="{len(names)}" style="{_NOTE_CELL}">{note(below[i])}</td>'
            rows.append(f"<tr>{cell}</tr>")
    return (
        f'<div style="overflow-x:auto"><table style="{TABLE_STYLE}">'
        f"<thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table></div>"
    )


def _cell(column: str, value: object, style: str, alarmed: bool) -> str:
    text = "–" if value is None else str(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        show = headlines.FORMATS.get(column, count if number.is_integer() else "{:,.4g}".format)
        text = show(number) if number == number else "–"
        if show is share and number > 0:
            part = f"{min(number, 1):.0%}"
            bar = f"linear-gradient(to left,{PADDING} {part},#0000 {part})"
            style += f";background:{bar} no-repeat content-box bottom/100% 3px"
        alarmed = alarmed or number > _ALARM_ABOVE.get(column, number)
    if alarmed:
        style += f";color:{ACCENT};font-weight:bold"
    return f'<td style="{style}">{escape(text)}</td>'
