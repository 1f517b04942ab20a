"""The report of a corpus or an evaluation: one HTML file, with no network and no script."""

import itertools
from collections.abc import Sequence
from html import escape
from pathlib import Path

import pandas as pd

from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus
from workbench.files import PathLike, write_whole
from workbench.scoring.comparison import Comparison
from workbench.training.evaluation import Evaluation, items_of
from workbench.views import headlines, html, pictures
from workbench.views.evaluation import comparison_html, evaluation_html
from workbench.views.lengths import histogram
from workbench.views.svg import to_svg
from workbench.views.tuner.snippets import python_of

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
svg {{ margin-top: 16px }} dt {{ font-weight: 600; float: left; width: 120px }}
.wb-tiles {{ display: flex; flex-wrap: wrap }} .wb-tile {{ flex: 1 1 0 }} dl {{ font-size: 12px }}
</style></head><body><h1>{title}</h1>
{body}
</body></html>
"""


def write_report(
    path: PathLike,
    corpus: Corpus,
    problems: pd.DataFrame,
    table: pd.DataFrame,
    plan: Plan,
    reasons: Sequence[str] = (),
) -> Path:
    """`problems` is from `wb.check`, `table` from `wb.compare`, and `plan` the one to recommend."""
    sides = pictures.sides_of(corpus)
    meanings = (f"<dt>{k}</dt><dd>{text}</dd>" for k, text in headlines.MEANINGS.items())
    body = [
        html.tiles(headlines.of_corpus(corpus)),
        *(to_svg(histogram(corpus, side), 920 // len(sides), 200) for side in sides),
        html.what_was_read(corpus),
        *(html.note(f"Note: {text}") for text in corpus.notes),
        "<h2>Problems</h2>",
        *_problems(problems),
        "<h2>Strategies side by side</h2>",
        html.table(table),
        f"<details><summary>What the columns mean</summary><dl>{''.join(meanings)}</dl></details>",
        "<h2>Recommended setting</h2>",
        html.code(python_of(plan, (1, 1))),
        *map(html.note, reasons),
        html.tiles(headlines.of_plan(plan)),
        *(html.alert(text) for text in headlines.cautions(plan)),
    ]
    if len(plan):
        by_batch = pictures.padding_by_batch(*pictures.batch_padding(plan))
        body += [
            html.note(headlines.closed_by(plan)),
            to_svg(pictures.cells(plan), 920, 200),
            to_svg(by_batch, 460, 200),
            to_svg(pictures.updates(plan), 460, 200),
            to_svg(pictures.timeline(plan), 920, 200) if plan.world_size > 1 else "",
            "<h2>Its largest batches</h2>",
            html.table(plan.worst()),
        ]
    write_whole(path, _PAGE.format(title=escape(corpus.name), sources="", body="".join(body)))
    return Path(path)


def write_evaluation_report(
    path: PathLike,
    results: Sequence[Evaluation],
    columns: Sequence[str],
    comparisons: Sequence[Comparison],
) -> None:
    """`columns` are those to give scores by. There is a comparison for each result, or none."""
    body = []
    for result, comparison in itertools.zip_longest(results, comparisons):
        body.append(evaluation_html(result, _REPORTED_ITEMS, columns))
        if comparison:
            body += ["<h2>Against the baseline</h2>", comparison_html(comparison)]
    title = escape(f"Evaluation of {items_of(results[0]).label or 'a run'}")
    page = _PAGE.format(title=title, sources="; media-src data:", body="<br>".join(body))
    write_whole(Path(path).expanduser(), page)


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
        f"<details><summary>{len(shown):,} of {len(problems):,}, by id</summary>",
        html.table(shown, index=False),
        "</details>",
    ]
