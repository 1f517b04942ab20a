"""What a notebook shows of a corpus, a plan and a cost model."""

from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus
from workbench.corpus.summary import parts_of
from workbench.costs.model import CostModel
from workbench.errors import plural, some
from workbench.views import headlines, pictures
from workbench.views.headlines import Headline, count, ratio, share
from workbench.views.html import alert, block, heading, note, picture, table, text_table, tiles
from workbench.views.lengths import histogram


def what_was_read(corpus: Corpus) -> str:
    parts = parts_of(corpus)
    return text_table(parts[0], parts[1:], ["left"] * 3) if parts else ""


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
    return text_table(["percentile of the items", *names], rows, ["left", *["right"] * len(names)])


def corpus_html(corpus: Corpus) -> str:
    parts = [heading(corpus.name), tiles(headlines.of_corpus(corpus))]
    if len(corpus):
        charts = (histogram(corpus, side) for side in pictures.sides_of(corpus))
        parts.append(f"<div>{''.join(picture(chart, 360, 190) for chart in charts)}</div>")
        parts.append(percentiles(corpus))
    parts.append(what_was_read(corpus))
    if corpus.mixture:
        parts.append(table(corpus.shares().drop(columns="seen_in_run")))
    if corpus.columns:
        parts.append(note(f"Columns: {', '.join(corpus.columns)}."))
    if inputs := corpus.model:
        parts.append(note(f"Counted for {inputs}."))
    return block(*parts, *(note(f"Note: {text}") for text in corpus.all_notes))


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
    meaning = "Relative error on the shapes that were held out of the fit."
    figures = [Headline("shapes measured", len(cost.measurements), count, f"{held_out} held out")]
    for key, name in ("seconds", "time"), ("bytes", "memory"):
        worst = f"worst {share(cost.error[f'worst_{key}'])}"
        figures.append(Headline(f"{name} error", cost.error[key], share, worst, meaning))
    failed = some(cost.out_of_memory)
    return block(
        heading(f"Cost of {cost.name}", f"on {cost.device}"),
        tiles(figures),
        f"<div>{''.join(picture(chart, 340, 200) for chart in pictures.fit(cost))}</div>",
        note(f"Memory is from {cost.memory_source}."),
        alert(f"Out of memory at (n, T, U) = {failed}.") if failed else "",
    )
