"""The report of a corpus or an evaluation: one HTML file, with no network and no script."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.corpus.summary import parts_of
from workbench.errors import plural
from workbench.files import PathLike, write_whole
from workbench.scoring.comparison import Comparison
from workbench.scoring.evaluation import Evaluation, items_of
from workbench.views import headlines, html, pictures, summaries
from workbench.views.corpus_charts import histogram, sides_of
from workbench.views.evaluation import comparison_html, evaluation_html
from workbench.views.headlines import MEANINGS, NAMES
from workbench.views.snippets import plan_code
from workbench.views.svg import to_svg

_MOST_PROBLEMS, _REPORTED_ITEMS = 200, 10
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'{sources}">
<title>{title}</title><style>
:root {{ color-scheme: light dark }}
body {{ font: 14px/1.5 system-ui, sans-serif; max-width: 920px; margin: 2em auto; padding: 0 1em }}
h1 {{ font-size: 24px; overflow-wrap: anywhere }} h2 {{ font-size: 17px; margin: 36px 0 8px }}
svg {{ margin-top: 16px }} dt {{ font-weight: 600; float: left; width: 160px }}
.wb-tiles {{ display: flex; flex-wrap: wrap }} .wb-tile {{ flex: 1 1 0 }} dl {{ font-size: 12px }}
</style></head><body><h1>{title}</h1>
{body}
</body></html>
"""


class Inspection(NamedTuple):
    """What `workbench inspect` found."""

    #: Of the recommended strategy, with the reason for it and further notes.
    plan: Plan
    reason: str
    notes: Sequence[str]
    #: As from `wb.check`.
    problems: pd.DataFrame
    #: The strategies are set for this budget, and `table` is their `wb.compare`.
    budget: int
    strategies: Mapping[str, Strategy]
    table: pd.DataFrame


def write_report(
    path: PathLike,
    found: Inspection,
    settings: Mapping[str, object],
    lfr: tuple[int, int],
    reading: str,
    worded: Callable[[str], str],
) -> None:
    """`reading` is the corpus as Python. `worded` puts a note in the terms of the command line."""
    plan, corpus = found.plan, found.plan.corpus
    sides = sides_of(corpus)
    used = {f"--{name.replace('_', '-')}": [value] for name, value in settings.items()}
    code = ["import workbench as wb", f"strategy = wb.{plan.strategy!r}"]
    body = [
        html.tiles(headlines.of_corpus(corpus)),
        "<h2>Settings of this report</h2>",
        html.table(pd.DataFrame(used), index=False),
        html.note(
            "The budget is for each rank, and counts frames before LFR. LFR and subsampling find "
            "speech that is too short for CTC, and are not used for text or a pretrained model."
        ),
        "<h2>Lengths</h2>",
        *(to_svg(histogram(corpus, side), 920 // len(sides), 230) for side in sides),
        summaries.percentiles(corpus),
        "<h2>How it was read</h2>" if parts_of(corpus) or corpus.all_notes else "",
        summaries.what_was_read(corpus),
        *(html.note(f"Note: {worded(text)}") for text in corpus.all_notes),
        "<h2>Problems</h2>",
        *_problems(found.problems),
        "<h2>Strategies side by side</h2>",
        *_strategies(found),
        "<h2>Recommended setting</h2>",
        html.code("\n".join(code + plan_code(plan, lfr, reading))),
        *map(html.note, [found.reason, *found.notes]),
        html.tiles(headlines.of_plan(plan, lfr[1])),
        *map(html.alert, headlines.cautions(plan)),
    ]
    if len(plan):
        by_batch = pictures.padding_by_batch(*pictures.batch_padding(plan))
        body += [
            html.note(headlines.closed_by(plan)),
            to_svg(pictures.cells(plan), 920, 200),
            to_svg(by_batch, 460, 200),
            to_svg(pictures.updates(plan), 460, 200),
            to_svg(pictures.timeline(plan), 920, 200) if plan.world_size > 1 else "",
            "<h2>The largest batches of this setting</h2>",
            _largest_batches(plan),
        ]
    write_whole(path, _PAGE.format(title=escape(corpus.name), sources="", body="".join(body)))


def write_evaluation_report(
    path: PathLike,
    results: Sequence[Evaluation],
    columns: Sequence[str],
    comparisons: Sequence[Comparison],
) -> None:
    """`columns` are those to give scores by. There is a comparison for each result, or none."""
    body = []
    for result, comparison in itertools.zip_longest(results, comparisons):
        if comparison:
            body += ["<h2>Against the baseline</h2>", comparison_html(comparison)]
        body += ["<h2>Scores and errors</h2>", evaluation_html(result, _REPORTED_ITEMS, columns)]
    title = escape(f"Evaluation of {items_of(results[0]).label or 'a run'}")
    page = _PAGE.format(title=title, sources="; media-src data:", body="".join(body))
    write_whole(Path(path).expanduser(), page)


def _strategies(found: Inspection) -> list[str]:
    """Every row is held against the report's budget, also where its strategy has none."""
    table = found.table.assign(peak=found.table["max_padded"] / found.budget)
    unit, ranks = found.plan.corpus.unit, plural(found.plan.world_size, "rank")
    columns = headlines.applicable(table, NAMES)
    listed = "".join(f"<dt>{NAMES[key]}</dt><dd>{MEANINGS[key]}</dd>" for key in columns)
    settings = "\n".join(f"{name}: wb.{one!r}" for name, one in found.strategies.items())
    return [
        f"<p>Each is set for about {found.budget:,} padded {unit} a batch, on {ranks}. "
        "A largest batch that passes this budget is marked.</p>",
        html.table(table[columns], headings=NAMES, marked={"max_padded": table["peak"] > 1}),
        f"<details><summary>What the columns mean</summary><dl>{listed}</dl></details>",
        f"<details><summary>How each was set</summary>{html.code(settings)}</details>",
    ]


def _largest_batches(plan: Plan) -> str:
    headings = {"by": "largest by", "batch": "batch number", "n": "rows (n)"}
    headings |= {"T": "input length (T)", "U": "target length (U)", "longest": "longest item"}
    return html.table(plan.worst().drop(columns=["size", "epoch"]), headings=headings)


def _problems(problems: pd.DataFrame) -> list[str]:
    if problems.empty:
        return ["<p>None found.</p>"]
    kinds = problems.groupby("problem", sort=False, observed=True)
    shown = kinds.head(max(1, _MOST_PROBLEMS // len(kinds)))
    totals = kinds.size().to_frame("items")
    if "hours" in problems:
        totals["hours"] = kinds["hours"].sum(min_count=1)
    return [
        html.table(totals),
        f"<details><summary>The items: {len(shown):,} of {len(problems):,}</summary>",
        html.table(shown, index=False),
        "</details>",
    ]
