"""The report of a corpus or an evaluation: one HTML file, with no network and no script."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.corpus.summary import parts_of
from workbench.errors import plural
from workbench.files import PathLike, write_whole
from workbench.scoring.comparison import Comparison
from workbench.scoring.evaluation import Evaluation, items_of
from workbench.views import headlines, html, pictures, summaries
from workbench.views.evaluation import comparison_html, evaluation_html
from workbench.views.lengths import histogram
from workbench.views.svg import to_svg
from workbench.views.tuner.snippets import plan_code

_MOST_PROBLEMS, _REPORTED_ITEMS = 200, 10
_STRATEGY_HEADINGS = {
    "input_padding": "input padding",
    "target_padding": "target padding",
    "max_padded": "largest batch",
    "peak": "× the budget",
    "idle": "ranks idle",
    "waste": "time wasted",
    "repeat": "repeat",
    "mixing": "mixing",
    "batches": "batches",
    "steps": "steps",
    "shapes": "distinct shapes",
    "dropped": "items dropped",
    "repeated": "items repeated",
    "copies_together": "batches with copies",
}
_LARGEST_BY = {
    "n·T": "padded input (n·T)",
    "n·T²": "attention (n·T²)",
    "n·T·U": "input × target (n·T·U)",
    "n": "items",
}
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


class Inspected(NamedTuple):
    """What a corpus was inspected with, beside what its plan says."""

    budget: int
    #: The Python that reads the corpus, and counts it for the model.
    reading: str
    strategies: Mapping[str, Strategy] = {}
    lfr: tuple[int, int] = (1, 1)
    subsampling: int = 1
    model: str | None = None
    #: Whether each item's file was opened, and whether it was decoded too.
    files: bool = True
    decode: bool = False
    #: Puts a note in the terms of the command line.
    worded: Callable[[str], str] = str


def write_report(
    path: PathLike,
    corpus: Corpus,
    problems: pd.DataFrame,
    table: pd.DataFrame,
    plan: Plan,
    options: Inspected,
    reasons: Sequence[str] = (),
) -> Path:
    """`problems` is from `wb.check`, `table` from `wb.compare`, and `plan` the one to recommend."""
    sides = pictures.sides_of(corpus)
    lfr = options.lfr if corpus.unit == "frames" and not corpus.model else (1, 1)
    code = ["import workbench as wb", f"strategy = wb.{plan.strategy!r}"]
    body = [
        html.tiles(headlines.of_corpus(corpus)),
        "<h2>Settings of this report</h2>",
        html.table(_settings(corpus, plan, options), index=False),
        "<h2>Lengths</h2>",
        *(to_svg(histogram(corpus, side), 920 // len(sides), 230) for side in sides),
        summaries.percentiles(corpus),
        "<h2>How it was read</h2>" if parts_of(corpus) or corpus.all_notes else "",
        summaries.what_was_read(corpus),
        *(html.note(f"Note: {options.worded(text)}") for text in corpus.all_notes),
        "<h2>Problems</h2>",
        *_problems(problems),
        "<h2>Strategies side by side</h2>",
        *_strategies(table, corpus, plan, options),
        "<h2>Recommended setting</h2>",
        html.code("\n".join(code + plan_code(plan, lfr, options.reading))),
        *map(html.note, reasons),
        html.tiles(headlines.of_plan(plan, lfr[1])),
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
            "<h2>The largest batches of this setting</h2>",
            _largest_batches(plan, options.budget),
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
        if comparison:
            body += ["<h2>Against the baseline</h2>", comparison_html(comparison)]
        body += ["<h2>Scores and errors</h2>", evaluation_html(result, _REPORTED_ITEMS, columns)]
    title = escape(f"Evaluation of {items_of(results[0]).label or 'a run'}")
    page = _PAGE.format(title=title, sources="; media-src data:", body="".join(body))
    write_whole(Path(path).expanduser(), page)


def _settings(corpus: Corpus, plan: Plan, options: Inspected) -> pd.DataFrame:
    speech, (stack, step) = corpus.unit == "frames", options.lfr
    budget = f"{options.budget:,} padded {corpus.unit} a batch, on each rank"
    if speech:
        budget += f" ({options.budget * corpus.frame_shift:,.10g} s"
        budget += ", counted before LFR)" if step > 1 and not corpus.model else ")"
    lfr = "none" if options.lfr == (1, 1) else f"stack {plural(stack, 'frame')}, advance by {step}"
    subsampling = "none" if options.subsampling == 1 else f"by {options.subsampling}"
    if not speech or corpus.model:
        lfr = subsampling = "not used for " + ("a pretrained model" if speech else "text")
    elif options.subsampling > 1:
        subsampling += ", for the check of CTC lengths"
    checked = "each one opened and decoded" if options.decode else "each one opened, not decoded"
    rows = [
        ("Budget", budget, "--budget"),
        ("Ranks", f"{plan.world_size:,}", "--world-size"),
        ("LFR", lfr, "--lfr"),
        ("Subsampling", subsampling, "--subsampling"),
        ("Model", options.model or "none", "--model"),
    ]
    if corpus.kind in ("audio", "features"):
        rows.append(("Files", checked if options.files else "not opened", "--decode, --no-files"))
    return pd.DataFrame(rows, columns=["setting", "value", "flag"])


def _strategies(table: pd.DataFrame, corpus: Corpus, plan: Plan, options: Inspected) -> list[str]:
    """Every row is held against the report's budget, also where its strategy has none."""
    table = table.assign(peak=table["max_padded"] / options.budget)
    columns = headlines.applicable(table, _STRATEGY_HEADINGS)
    headings = _STRATEGY_HEADINGS | {"max_padded": f"largest batch, {corpus.unit}"}
    meanings = headlines.MEANINGS | {
        "peak": "The largest batch divided by the budget. Above 1, it passes the budget.",
        "batches": "The batches of an epoch, on all ranks.",
    }
    listed = "".join(f"<dt>{headings[key]}</dt><dd>{meanings[key]}</dd>" for key in columns)
    settings = "\n".join(f"{name}: wb.{one!r}" for name, one in options.strategies.items())
    passing = table["max_padded"][table["peak"] > 1]
    over = ", ".join(f"{name} ({size:,})" for name, size in passing.items())
    return [
        f"<p>Each is set for about {options.budget:,} padded {corpus.unit} a batch, "
        f"on {plural(plan.world_size, 'rank')}.</p>",
        html.table(table[columns], headings=headings, marked={"max_padded": table["peak"] > 1}),
        html.alert(f"The largest batch passes the budget under {over}.")
        if over
        else html.note("No batch passes the budget."),
        f"<details><summary>What the columns mean</summary><dl>{listed}</dl></details>",
        f"<details><summary>How each was set</summary>{html.code(settings)}</details>"
        if settings
        else "",
    ]


def _largest_batches(plan: Plan, budget: int) -> str:
    worst = plan.worst().rename(index=_LARGEST_BY)
    worst["items"] = plan.batches.sizes[worst["batch"]]
    items = ["items"] if plan.strategy.packs else []
    worst["size"], unit = worst["n"] * worst["T"], plan.corpus.unit
    targets = ["U"] if plan.corpus.target_lengths is not None else []
    headings = {"by": "largest by", "batch": "batch number", "n": "rows (n)"}
    headings |= {"T": "input length (T)", "U": "target length (U)"}
    headings |= {"size": f"padded {unit}", "longest": "longest item"}
    shown = worst[["batch", *items, "n", "T", *targets, "size", "longest"]]
    return html.table(shown, headings=headings, marked={"size": worst["size"] > budget})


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
