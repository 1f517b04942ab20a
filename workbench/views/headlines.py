"""The few figures that head a view of a corpus or a plan, with their units and meanings."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from workbench.batching.plan import Plan
from workbench.batching.stages import unbatchable
from workbench.corpus.corpus import Corpus
from workbench.errors import plural, some
from workbench.models.scores import SCORE_NAMES
from workbench.units import format_seconds
from workbench.views.pictures import padding_share

#: A plan's metrics in words, in the order of a report's table.
NAMES = {
    "input_padding": "input padding",
    "target_padding": "target padding",
    "max_padded": "largest batch",
    "peak": "× the budget",
    "idle": "ranks idle",
    "waste": "time wasted",
    **{key: key for key in ("repeat", "mixing", "steps", "shapes")},
    "dropped": "items dropped",
    "repeated": "items repeated",
    "copies_together": "batches with copies",
}
MEANINGS = {
    "input_padding": "The share of input cells that are padding.",
    "target_padding": "The share of target cells that are padding.",
    "repeat": "Of the pairs that share a batch, the share that do so again next epoch.",
    "idle": "The share of the ranks' time spent waiting for the slowest.",
    "mixing": "The share of the variance of log length within updates: 1 at random, 0 if sorted.",
    "waste": "Padding and idling together, as a share of the estimated time.",
    "peak": "The largest batch over the budget. Above 1, the budget is not a cap.",
    "max_padded": "Items × longest input, of the largest batch on one rank.",
    "steps": "The steps that every rank takes in an epoch.",
    "shapes": "Distinct (n, T, U), which is what makes compilers recompile.",
    "dropped": "Items that are missing from the epoch.",
    "repeated": "Extra appearances of items, and of their copies from select.",
    "copies_together": "The share of batches that hold an item twice.",
    "share_of_data": "Of the input length of all the corpora.",
    "share_of_epoch": "Of an epoch's input length.",
    "share_above": "The share of all input length that lies in longer items.",
    "seen_per_epoch": "How many times an epoch goes through this corpus.",
    "seen_in_run": "How many times the whole run does.",
}
_ONLY_IF_ANY = ("idle", "dropped", "repeated", "copies_together")
SCORE_UNITS = {"wer": "%", "cer": "%"}

share = "{:.1%}".format
ratio = "{:.2f}".format
count = "{:,.0f}".format
#: How a column of a table is written.
FORMATS = {
    **dict.fromkeys(("input_padding", "target_padding", "idle", "waste"), share),
    **dict.fromkeys(("copies_together", "share_of_data", "share_of_epoch", "share_above"), share),
    **dict.fromkeys(("seen_per_epoch", "seen_in_run"), ratio),
    **dict.fromkeys(("peak", "repeat", "mixing", "randomness", "target_weight"), ratio),
    **dict.fromkeys(SCORE_NAMES, "{:,.2f}".format),
    "done": "{:.0%}".format,
}


class Headline(NamedTuple):
    name: str
    value: float
    show: Callable[[float], str]
    unit: str = ""
    meaning: str = ""
    #: The sign of a change that is good news; one in steps, say, is neither good nor bad.
    better: int = -1


def applicable(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """Those that say something in a table of `wb.compare`: one rank is never idle, for example."""
    known = [key for key in columns if key in table and table[key].notna().any()]
    return [key for key in known if key not in _ONLY_IF_ANY or table[key].any()]


def of_corpus(corpus: Corpus) -> list[Headline]:
    inputs, targets = corpus.input_lengths, corpus.target_lengths
    figures = [Headline("items", len(corpus), count)]
    if corpus.unit == "frames":
        durations = corpus.seconds()
        figures.append(Headline("speech", float(durations.sum()), format_seconds))
    else:
        figures.append(Headline("input", float(inputs.sum()), count, "tokens"))
    for side, lengths, unit in (
        ("input", inputs, corpus.unit),
        ("target", targets, corpus.target_unit),
    ):
        if lengths is None or not len(lengths):
            continue
        timed = side == "input" and unit == "frames"
        for name, pick in ("median", np.median), ("longest", np.max):
            seconds = f", {pick(durations):,.1f} s" if timed else ""
            figures.append(Headline(f"{name} {side}", float(pick(lengths)), count, unit + seconds))
    return figures


def of_plan(plan: Plan, step: int = 1) -> list[Headline]:
    """An LFR `step` above 1 adds the padding after it."""
    metrics = plan.metrics()
    figures = []
    for key in "input_padding", "target_padding", "repeat", "mixing", "idle", "steps", "max_padded":
        if metrics[key] is not None:
            unit = plan.corpus.unit if key == "max_padded" else ""
            better = {"mixing": 1, "steps": 0, "max_padded": 0}.get(key, -1)
            show = FORMATS.get(key, count)
            figures.append(Headline(NAMES[key], metrics[key], show, unit, MEANINGS[key], better))
    if step > 1:
        after = padding_share(plan, step=step)
        figures.insert(1, Headline("after LFR", after, share, "", "Input padding, counting rows."))
    return figures


def cautions(plan: Plan) -> list[str]:
    """What a plan does that its user may not expect."""
    metrics, texts = plan.metrics(), []
    if (metrics["peak"] or 0) > 1:
        texts.append(f"The largest batch is {metrics['peak']:.2f} times the budget.")
    corpus, mixture = plan.corpus, plan.corpus.mixture
    if corpus.is_weighted:  # it leaves items to later epochs, and repeats others, on purpose
        if never := unbatchable(corpus.unweighted(), plan.strategy, plan.items()):
            texts.append(f"Items that no epoch holds: {never:,}.")
    else:
        texts += [f"Items {k}: {metrics[k]:,}." for k in ("dropped", "repeated") if metrics[k]]
    if mixture and not mixture.is_weighted:  # with shares, planning warns of this
        held = np.bincount(mixture.members[plan.batches.flat()], minlength=len(mixture.names))
        if gone := [mixture.names[k] for k in np.flatnonzero(held == 0)]:
            texts.append(f"No item of {some(gone)} is left.")
    if metrics["copies_together"]:
        texts.append(f"{metrics['copies_together']:.1%} of the batches hold an item twice.")
    return texts


def closed_by(plan: Plan) -> str:
    shares = ", ".join(f"{name} {part:.1%}" for name, part in plan.closed_by().items())
    return f"{plural(len(plan), 'batch')}, closed by: {shares}."
