"""The rich forms of corpora, plans and tables.

Styles are inline and pictures are images, since JupyterLab strips style sheets and SVG elements
from a notebook that it does not trust yet. Every text from a user passes through `escape`.
"""

import base64
import numbers
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus, mixture_of, model_of, notes_of
from workbench.corpus.summary import parts_of
from workbench.costs.model import CostModel
from workbench.errors import plural, some
from workbench.views import headlines, pictures
from workbench.views.chart import ACCENT, PADDING, TARGET, Chart
from workbench.views.headlines import Headline, count, ratio, share
from workbench.views.lengths import histogram
from workbench.views.svg import to_svg

if TYPE_CHECKING:
    import pandas as pd

_FORMATS = {
    **dict.fromkeys(("input_padding", "target_padding", "idle", "waste"), share),
    **dict.fromkeys(("copies_together", "share_of_data", "share_of_epoch", "share_above"), share),
    **dict.fromkeys(("seen_per_epoch", "seen_in_run"), ratio),
    **dict.fromkeys(("peak", "repeat", "mixing", "randomness", "target_weight"), ratio),
    **dict.fromkeys(("wer", "cer", "bleu", "chrf", "perplexity"), "{:,.2f}".format),
}
_ALARM_ABOVE = {"peak": 1, "dropped": 0, "repeated": 0, "copies_together": 0}
_CELL = "padding:2px 8px;line-height:1.8;border-bottom:1px solid rgba(128,128,128,0.2);text-align:"


def block(*parts: str) -> str:
    """The parts as one element, in which dollar signs are not mathematics."""
    return (
        '<div class="mathjax_ignore tex2jax_ignore" style="line-height:1.45;font-size:13px">'
        f"{''.join(parts)}</div>"
    )


def heading(title: str, detail: str = "") -> str:
    return f'<div><b>{escape(title)}</b> <span style="opacity:0.8">{escape(detail)}</span></div>'


def note(text: str) -> str:
    return f'<div style="opacity:0.8;font-size:12px">{escape(text)}</div>'


def alert(text: str) -> str:
    return (
        f'<div class="wb-alert" style="border-left:3px solid {ACCENT};padding:1px 8px;'
        f'background-color:rgba(213,94,0,0.12);font-size:12px">{escape(text)}</div>'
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
        change = ""
        if baseline is not None:
            before = baseline.get(figure.name, figure.value)
            colour = TARGET if (figure.value - before) * figure.better > 0 else ACCENT
            text = figure.change_from(before)
            colour = colour if text and figure.better else "inherit"
            text = text or ("as baseline" if figure.name in baseline else "–")
            change = f'<div style="font-size:11px;color:{colour}">{text}</div>'
        cells.append(
            f'<div class="wb-tile" title="{escape(figure.meaning)}" style="display:inline-block;'
            "padding:4px 10px;margin:3px 5px 3px 0;border-radius:5px;white-space:nowrap;"
            'line-height:1.3;background-color:rgba(128,128,128,0.1)">'
            f'<div style="font-size:11px">{escape(figure.name)}</div>'
            f'<b style="font-size:18px">{figure.show(figure.value)}</b> '
            f'<span style="font-size:11px">{escape(figure.unit)}</span>{change}</div>'
        )
    return f'<div class="wb-tiles">{"".join(cells)}</div>'


def image(content: bytes, kind: str, name: str, style: str = "max-width:100%") -> str:
    data = base64.b64encode(content).decode()
    return f'<img alt="{escape(name)}" style="{style}" src="data:image/{kind};base64,{data}">'


def picture(chart: Chart, width: int, height: int) -> str:
    return image(to_svg(chart, width, height, image=True).encode(), "svg+xml", chart.title)


def table(
    frame: "pd.DataFrame",
    *,
    index: bool = True,
    headings: Mapping[str, str] | None = None,
    marked: Mapping[str, Iterable[bool]] | None = None,
) -> str:
    """Any flat table. Shares get a bar, and overshoot or lost items the alarm colour.

    Args:
        headings: what to show in place of these columns' names.
        marked: for these columns, which rows get the alarm colour too.
    """
    shown = frame.reset_index(allow_duplicates=True) if index else frame
    sides = ["right" if dtype.kind in "iuf" else "left" for dtype in shown.dtypes]
    names = [str(name) for name in shown.columns]
    alarms = [list((marked or {}).get(name, [False] * len(shown))) for name in names]
    rows = (
        "".join(_cell(*cell) for cell in zip(names, row, sides, alarmed, strict=True))
        for row, alarmed in zip(
            shown.itertuples(index=False, name=None), zip(*alarms, strict=True), strict=False
        )
    )
    return _table(names, sides, rows, headings)


def _table(
    names: Sequence[str],
    sides: Sequence[str],
    rows: Iterable[str],
    headings: Mapping[str, str] | None = None,
) -> str:
    head = "".join(
        f'<th title="{escape(headlines.MEANINGS.get(name, ""))}" style="{_CELL}{side}">'
        f"{escape((headings or {}).get(name, name)).replace('_', '_<wbr>')}</th>"
        for name, side in zip(names, sides, strict=True)
    )
    return (
        '<div style="overflow-x:auto"><table style="border-collapse:collapse;font-size:12px;'
        f'margin:6px 0;table-layout:auto"><thead><tr>{head}</tr></thead>'
        f"<tbody>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbody></table></div>"
    )


def what_was_read(corpus: Corpus) -> str:
    if not (parts := parts_of(corpus)):
        return ""
    return _table(
        parts[0], ["left"] * 3, ("".join(_cell("", x, "left") for x in part) for part in parts[1:])
    )


def lengths(corpus: Corpus) -> str:
    """`Corpus.percentiles`, with a column for each."""
    found = corpus.percentiles()
    amount = "hours" if corpus.unit == "frames" else corpus.unit
    known = {
        "input_length": (f"input {corpus.unit}", count),
        "seconds": ("seconds", ratio),
        "share_above": (f"share of the {amount} in longer items", share),
        "target_length": (f"target {corpus.target_unit}", count),
    }
    rows = (
        _cell("", name, "left") + "".join(_cell("", show(x), "right") for x in found[key])
        for key, (name, show) in known.items()
        if key in found
    )
    named = {0: "shortest", 100: "longest"}
    names = [named.get(at, f"{at:g}%") for at in found.index]
    return _table(["percentile of the items", *names], ["left", *["right"] * len(names)], rows)


def corpus_html(corpus: Corpus) -> str:
    parts = [heading(corpus.name), tiles(headlines.of_corpus(corpus))]
    if len(corpus):
        charts = (histogram(corpus, side) for side in pictures.sides_of(corpus))
        parts.append(f"<div>{''.join(picture(chart, 360, 190) for chart in charts)}</div>")
        parts.append(lengths(corpus))
    parts.append(what_was_read(corpus))
    if mixture_of(corpus):
        parts.append(table(corpus.shares().drop(columns="seen_in_run")))
    if corpus.columns:
        parts.append(note(f"Columns: {', '.join(corpus.columns)}."))
    if inputs := model_of(corpus):
        parts.append(note(f"Counted for {inputs}."))
    return block(*parts, *(note(f"Note: {text}") for text in notes_of(corpus)))


def plan_html(plan: Plan) -> str:
    ranks = plural(plan.world_size, "rank")
    parts = [
        heading(repr(plan.strategy), f"on {plan.corpus.name}, epoch {plan.epoch}, {ranks}"),
        tiles(headlines.of_plan(plan)),
        *(alert(text) for text in headlines.cautions(plan)),
    ]
    if len(plan):
        fewest = f"A cap of this size needs at least {plan.min_batches():,}."
        parts.append(f"<div>{picture(pictures.cells(plan, count=12, columns=200), 680, 170)}</div>")
        parts.append(note(f"{headlines.closed_by(plan)} {fewest}"))
    return block(*parts)


def cost_html(cost: CostModel) -> str:
    held_out = sum(one.held_out for one in cost.measurements)
    said = "Relative error on the shapes that were held out of the fit."
    figures = [Headline("shapes measured", len(cost.measurements), count, f"{held_out} held out")]
    for key, name in ("seconds", "time"), ("bytes", "memory"):
        worst = f"worst {share(cost.error[f'worst_{key}'])}"
        figures.append(Headline(f"{name} error", cost.error[key], share, worst, said))
    failed = some(cost.out_of_memory)
    return block(
        heading(f"Cost of {cost.name}", f"on {cost.device}"),
        tiles(figures),
        f"<div>{''.join(picture(chart, 340, 200) for chart in pictures.fit(cost))}</div>",
        note(f"Memory is from {cost.memory_source}."),
        alert(f"Out of memory at (n, T, U) = {failed}.") if failed else "",
    )


def _cell(column: str, value: object, side: str, alarmed: bool = False) -> str:
    style, text = _CELL + side, "–" if value is None else str(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        show = _FORMATS.get(column, count if number.is_integer() else "{:,.4g}".format)
        text = show(number) if number == number else "–"
        if show is share and number > 0:
            part = f"{min(number, 1):.0%}"
            bar = f"linear-gradient(to left,{PADDING} {part},#0000 {part})"
            style += f";background:{bar} no-repeat content-box bottom/100% 3px"
        alarmed = alarmed or number > _ALARM_ABOVE.get(column, number)
    if alarmed:
        style += f";color:{ACCENT};font-weight:bold"
    return f'<td style="{style}">{escape(text)}</td>'
