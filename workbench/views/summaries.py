"""What a notebook shows of a corpus, a plan, a cost model, a table and a toolkit's setting."""

from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus
from workbench.corpus.summary import parts_of
from workbench.costs.model import CostModel
from workbench.errors import plural, some
from workbench.views import headlines, html, pictures
from workbench.views.corpus_charts import histogram, sides_of
from workbench.views.headlines import Headline, count, ratio, share

if TYPE_CHECKING:
    from workbench.toolkits.imported import Imported

_MOST_RICH_ROWS = 200
_SETTING_CELL = (
    "padding:2px 8px;text-align:left;vertical-align:top;"
    "border-bottom:1px solid rgba(128,128,128,0.2)"
)


def what_was_read(corpus: Corpus) -> str:
    parts = parts_of(corpus)
    if not parts:
        return ""
    return html.table(pd.DataFrame(parts[1:], columns=parts[0], dtype=object), index=False)


def percentiles(corpus: Corpus) -> str:
    """`Corpus.percentiles`, with a column for each."""
    lengths_at = corpus.percentiles()
    amount = "hours" if corpus.unit == "frames" else corpus.unit
    row_formats = {
        "input_length": (f"input {corpus.unit}", count),
        "seconds": ("seconds", ratio),
        "share_above": (f"share of the {amount} in longer items", share),
        "target_length": (f"target {corpus.target_unit}", count),
    }
    rows = [
        [name, *map(show, lengths_at[key])]
        for key, (name, show) in row_formats.items()
        if key in lengths_at
    ]
    named = {0: "shortest", 100: "longest"}
    names = [named.get(at, f"{at:g}%") for at in lengths_at.index]
    frame = pd.DataFrame(rows, columns=["percentile of the items", *names])
    return html.table(frame, index=False, sides=["left", *["right"] * len(names)])


def corpus_html(corpus: Corpus) -> str:
    parts = [html.heading(corpus.name), html.tiles(headlines.of_corpus(corpus))]
    if len(corpus):
        lengths = [histogram(corpus, side) for side in sides_of(corpus)]
        parts += [html.charts(lengths, 360, 190), percentiles(corpus)]
    parts.append(what_was_read(corpus))
    if corpus.mixture:
        parts.append(html.table(corpus.shares().drop(columns="seen_in_run")))
    if corpus.columns:
        parts.append(html.note(f"Columns: {', '.join(corpus.columns)}."))
    if inputs := corpus.model:
        parts.append(html.note(f"Counted for {inputs}."))
    return html.block(*parts, *(html.note(f"Note: {text}") for text in corpus.all_notes))


def plan_html(plan: Plan) -> str:
    ranks = plural(plan.world_size, "rank")
    parts = [
        html.heading(repr(plan.strategy), f"on {plan.corpus.name}, epoch {plan.epoch}, {ranks}"),
        html.tiles(headlines.of_plan(plan)),
        *map(html.alert, headlines.cautions(plan)),
    ]
    if len(plan):
        fewest = f"A cap of this size needs at least {plan.min_batches():,}."
        parts.append(html.charts([pictures.cells(plan, count=12, columns=200)], 680, 170))
        parts.append(html.note(f"{headlines.closed_by(plan)} {fewest}"))
    return html.block(*parts)


def cost_html(cost: CostModel) -> str:
    held_out = sum(one.held_out for one in cost.measurements)
    meaning = "Relative error on the shapes that were held out of the fit."
    figures = [Headline("shapes measured", len(cost.measurements), count, f"{held_out} held out")]
    for key, name in ("seconds", "time"), ("bytes", "memory"):
        worst = f"worst {share(cost.error[f'worst_{key}'])}"
        figures.append(Headline(f"{name} error", cost.error[key], share, worst, meaning))
    failed = some(cost.out_of_memory)
    return html.block(
        html.heading(f"Cost of {cost.name}", f"on {cost.device}"),
        html.tiles(figures),
        html.charts(pictures.fit(cost), 340, 200),
        html.note(f"Memory is from {cost.memory_source}."),
        html.alert(f"Out of memory at (n, T, U) = {failed}.") if failed else "",
    )


def table_html(frame: pd.DataFrame) -> str | None:
    if frame.columns.nlevels > 1 or max(frame.shape) > _MOST_RICH_ROWS:
        return pd.DataFrame._repr_html_(frame)  # type: ignore[attr-defined,no-any-return]
    named = any(frame.index.names) or frame.index.dtype.kind != "i"
    return html.block(html.table(frame, index=named))


def runs_html(runs: pd.DataFrame) -> str | None:
    """To fit a laptop's screen, each run's settings go below it, and empty columns are left out."""
    if runs.empty or runs.columns.nlevels > 1 or "settings" not in runs.columns:
        return table_html(runs)
    runs = runs.dropna(axis="columns", how="all")
    notes = runs.filter(["launched", "settings"]).fillna("").astype(str)
    below = [" · ".join(filter(None, parts)) for parts in notes.to_numpy()]
    headings = {str(name): str(name).replace("/", " ") for name in runs}  # so that they can wrap
    return html.block(html.table(runs.drop(columns=notes.columns), headings=headings, below=below))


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
