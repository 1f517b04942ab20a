"""The rich form of another toolkit's setting."""

from html import escape

from workbench.errors import plural
from workbench.toolkits.imported import Imported
from workbench.views.html import alert, block, code, heading

_CELL = (
    "padding:2px 8px;text-align:left;vertical-align:top;"
    "border-bottom:1px solid rgba(128,128,128,0.2)"
)


def setting_html(setting: Imported, rows: list[tuple[str, str]], cautions: list[str]) -> str:
    """A label is shown on the first of its rows only."""
    before = ["", *(label for label, _ in rows)]
    body = "".join(
        f'<tr style="background:none"><th style="{_CELL};white-space:nowrap">'
        f"{escape(label) if label != last else ''}</th>"
        f'<td style="{_CELL};overflow-wrap:anywhere">{escape(text)}</td></tr>'
        for (label, text), last in zip(rows, before, strict=False)
    )
    return block(
        heading(setting.title, f"on {plural(setting.world_size, 'rank')}"),
        code(repr(setting)),
        *(alert(text) for text in cautions),
        '<table style="border-collapse:collapse;font-size:12px;margin:6px 0;table-layout:auto">'
        f"<tbody>{body}</tbody></table>",
    )
