"""A list of runs that fits a laptop's screen: a line for each, and its settings below that."""

import numbers
from html import escape

import pandas as pd

from workbench.views import html

_CELL = "padding:3px 6px 0;text-align:"
_RULE = "border-top:1px solid rgba(128,128,128,0.3)"


def run_list(runs: pd.DataFrame) -> str:
    """Columns with nothing in them are left out."""
    runs = runs.dropna(axis="columns", how="all").reset_index(allow_duplicates=True)
    names = [str(name) for name in runs.columns]
    below = [name for name in ("launched", "settings") if name in names]
    top = runs.drop(columns=below)
    sides = ["right" if dtype.kind in "iuf" else "left" for dtype in top.dtypes]
    head = "".join(
        f'<th style="{_CELL}{side};vertical-align:bottom">'
        f"{escape(str(name)).replace('/', '/<br>')}</th>"
        for name, side in zip(top.columns, sides, strict=True)
    )
    lines = []
    for values, notes in zip(top.to_numpy(object), runs[below].to_numpy(object), strict=True):
        cells = "".join(map(_cell, top.columns, values, sides))
        note = " · ".join(str(one) for one in notes if pd.notna(one) and one != "")
        lines.append(f'<tr style="background:none;{_RULE}">{cells}</tr>')
        lines.append(
            f'<tr style="background:none"><td colspan="{len(sides)}" '
            f'style="padding:0 6px 4px 20px;text-align:left">{html.note(note)}</td></tr>'
        )
    return html.block(
        '<div style="overflow-x:auto"><table style="border-collapse:collapse;font-size:12px;'
        f'margin:6px 0;table-layout:auto"><thead><tr>{head}</tr></thead>'
        f"<tbody>{''.join(lines)}</tbody></table></div>"
    )


def _cell(column: object, value: object, side: str) -> str:
    text = str(value)
    if value is None or value != value:
        text = "–"
    elif isinstance(value, numbers.Real):
        number = float(value)
        text = f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"
        text = f"{number:.0%}" if column == "done" else text
    style = f"{_CELL}{side};white-space:nowrap"
    if column in ("folder", "model"):  # only a long one is broken
        style = f"{_CELL}{side};overflow-wrap:anywhere;min-width:{min(len(text), 24)}ch"
    if column == "folder":
        style += ";font-weight:bold"
    return f'<td style="{style}">{escape(text)}</td>'
