"""What a notebook shows of a result's table, a list of runs, and another toolkit's setting."""

import numbers
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from workbench.errors import plural
from workbench.views import html

if TYPE_CHECKING:
    from workbench.toolkits.imported import Imported

_MOST_RICH_ROWS = 200
_SETTING_CELL = (
    "padding:2px 8px;text-align:left;vertical-align:top;"
    "border-bottom:1px solid rgba(128,128,128,0.2)"
)
_CELL = "padding:3px 6px 0;text-align:"
_RULE = "border-top:1px solid rgba(128,128,128,0.3)"


def table_html(frame: pd.DataFrame) -> str | None:
    if frame.columns.nlevels > 1 or max(frame.shape) > _MOST_RICH_ROWS:
        return pd.DataFrame._repr_html_(frame)  # type: ignore[attr-defined,no-any-return]
    named = any(frame.index.names) or frame.index.dtype.kind != "i"
    return html.block(html.table(frame, index=named))


def runs_html(runs: pd.DataFrame) -> str | None:
    """To fit a laptop's screen, each run's settings go below it, and empty columns are left out."""
    if runs.empty or runs.columns.nlevels > 1 or "settings" not in runs.columns:
        return table_html(runs)
    runs = runs.dropna(axis="columns", how="all").reset_index(allow_duplicates=True)
    names = [str(name) for name in runs.columns]
    below = [name for name in ("launched", "settings") if name in names]
    top = runs.drop(columns=below)
    sides = html.alignments(top)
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
    return html.block(html.scrolling_table(head, "".join(lines)))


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


def setting_html(setting: "Imported", rows: list[tuple[str, str]], cautions: list[str]) -> str:
    """A label is shown on the first of its rows only."""
    before = ["", *(label for label, _ in rows)]
    body = "".join(
        f'<tr style="background:none"><th style="{_SETTING_CELL};white-space:nowrap">'
        f"{escape(label) if label != last else ''}</th>"
        f'<td style="{_SETTING_CELL};overflow-wrap:anywhere">{escape(text)}</td></tr>'
        for (label, text), last in zip(rows, before, strict=False)
    )
    return html.block(
        html.heading(setting.title, f"on {plural(setting.world_size, 'rank')}"),
        html.code(repr(setting)),
        *map(html.alert, cautions),
        f'<table style="{html.TABLE_STYLE}"><tbody>{body}</tbody></table>',
    )
