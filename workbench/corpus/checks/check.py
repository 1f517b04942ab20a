"""Finding the items that would spoil a training run, and dropping them."""

import collections
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.arrays import Ints, groups
from workbench.corpus import tables
from workbench.corpus.chats import TURNS
from workbench.corpus.checks.duplicates import repeated_ids
from workbench.corpus.checks.files import (
    MISMATCH,
    MISSING,
    UNLOADABLE,
    UNREADABLE,
    problems_in_files,
)
from workbench.corpus.checks.letters import commonest_first, listed, unknown_letters
from workbench.corpus.corpus import Corpus, counted_for
from workbench.corpus.counting import (
    CUT_SUPERVISION,
    LEARNT,
    PLACEHOLDER,
    TOO_LONG,
    TOO_SHORT,
    Finding,
)
from workbench.corpus.directions import directions
from workbench.corpus.labels import (
    blank_texts,
    count_token,
    counted_by,
    label_lengths,
    too_short_for_ctc,
)
from workbench.corpus.recounting import recounted
from workbench.errors import WorkbenchError, require_choice, require_int, warn
from workbench.features.lfr import checked_lfr
from workbench.messages import Option
from workbench.text.languages import script_of

if TYPE_CHECKING:
    import pandas as pd

PROBLEMS = (
    "duplicate id",
    MISSING,
    UNREADABLE,
    UNLOADABLE,
    "empty transcript",
    "empty sentence",
    "zero duration",
    PLACEHOLDER,
    MISMATCH,
    CUT_SUPERVISION,
    "mixed sample rate",
    "mixed feature width",
    "token rate outlier",
    "length ratio outlier",
    TOO_SHORT,
    TOO_LONG,
    "unknown tokens",
)
#: An outlier has this many times more or fewer targets than the corpus's median pace predicts…
_OUTLIER_FACTOR = 4
#: …once both counts are raised by this, since one short word in silence is no fault.
_OUTLIER_ALLOWANCE = 4
#: A language or script with fewer items is held to the whole corpus's pace, by that factor squared.
_FEWEST_FOR_PACE = 3
#: An item is listed if more than this share of its tokens is unknown.
_MOST_UNKNOWN = 0.2
_ONLY_THE_ID = "has the same id, but is another item"


def check(
    corpus: Corpus,
    *,
    lfr: tuple[int, int] = (1, 1),
    subsampling: int = 1,
    files: bool = True,
    model: Any = None,
    decode: bool = False,
) -> "pd.DataFrame":
    """A row for each problem of each item: id, problem, detail, hours and index.

    Args:
        lfr: the (m, n) that training will use.
        subsampling: the factor by which the encoder shortens its input, rounding up.
        files: also read every file's header, to compare it with the manifest.
        model: from `pretrained`, in place of `lfr` and `subsampling`. It also finds what is too
            long for that model. A corpus from `for_model` brings its own.
        decode: also decode every item as a loader would, in parallel. A later `check` or `clean`
            of this corpus, or of one made from it, decodes just the items that failed.
    """
    corpus = counted_for(corpus, model)
    return problem_table(corpus, find_problems(corpus, lfr, subsampling, files, decode))


def problem_table(corpus: Corpus, found: list[Finding]) -> "pd.DataFrame":
    import pandas as pd

    from workbench.table import Table

    items = np.array([finding.item for finding in found], np.int64)
    hours = corpus.seconds(items) / 3600
    return Table(
        {
            "id": pd.Series(corpus.ids[items].tolist(), dtype=str),
            "problem": pd.Series([finding.problem for finding in found], dtype=str),
            "detail": pd.Series([str(finding.detail) for finding in found], dtype=str),
            "hours": hours if corpus.unit == "frames" else np.zeros(len(items)),
            "index": items,
        }
    )


def clean(
    corpus: Corpus,
    *,
    lfr: tuple[int, int] = (1, 1),
    subsampling: int = 1,
    files: bool = True,
    keep: Iterable[str] = (),
    model: Any = None,
    decode: bool = False,
) -> Corpus:
    """The corpus without the items that `check` lists. A warning and its notes say how many went.

    `keep` names problems to put up with, such as "mixed sample rate". Items with "unknown tokens"
    always stay, since it is their tokenizer that needs mending. So does one with a "duplicate id",
    unless its input and target are the same too. With `decode`, or after a `check` with it, every
    item that is left can be loaded. If none would be left, that is an error.
    """
    corpus = counted_for(corpus, model)
    kept = [keep] if isinstance(keep, str) else list(keep)
    kept.append("unknown tokens")
    for problem in kept:
        require_choice("problem", problem, PROBLEMS)
    found = find_problems(corpus, lfr, subsampling, files, decode)
    found = [f for f in found if f.problem not in kept and not f.detail.endswith(_ONLY_THE_ID)]
    if not found:
        return corpus
    sound = np.ones(len(corpus), bool)
    sound[[finding.item for finding in found]] = False
    if not sound.any():
        first = next((f for f in found if f.problem == UNLOADABLE), found[0])
        raise WorkbenchError(
            f"no item of {corpus.name} would be left; {corpus.ids[first.item]}: ",
            first.detail,
            f" ({first.problem})",
        )
    counts = collections.Counter(finding.problem for finding in found)
    hours = corpus.seconds(~sound).sum() / 3600
    note = (
        f"dropped {np.count_nonzero(~sound):,} of {len(corpus):,} items"
        + (f" ({hours:.3g} h): " if corpus.unit == "frames" else ": ")
        + ", ".join(f"{problem} ({count:,})" for problem, count in counts.most_common())
    )
    warn(f"{corpus.name}: {note}")
    return corpus.select(sound).with_notes(note)


def find_problems(
    corpus: Corpus, lfr: Any, subsampling: int, files: bool, decode: bool = False
) -> list[Finding]:
    if not isinstance(lfr, tuple | list) or len(lfr) != 2:
        raise WorkbenchError(f"lfr must be a pair (m, n), got {lfr!r}")
    stride = checked_lfr(lfr[0], lfr[1])[1] * require_int("subsampling", subsampling)
    if decode and not files:
        raise WorkbenchError(
            "decoding opens every file; leave out ", Option("decode"), " to open none"
        )
    if decode and corpus.kind is None:
        warn(f"{corpus.name} holds lengths only, so there is nothing to decode")
    found = list(problems_in_files(corpus, decode)) if files else []
    # An item without a readable file has no length either, which is not a second problem.
    unread = {f.item for f in found if f.problem in (MISSING, UNREADABLE, UNLOADABLE)}
    found += (f for f in _empty(corpus) if f.problem != "zero duration" or f.item not in unread)
    found += (*_duplicates(corpus, files), *_noted(corpus), *_outliers(corpus), *_unknown(corpus))
    if corpus.model:
        found += corpus.model.misfits(corpus)
    elif corpus.unit == "frames":
        found += too_short_for_ctc(corpus, -(-corpus.input_lengths // stride))
    return sorted(found, key=lambda finding: (finding.item, PROBLEMS.index(finding.problem)))


def _where(mask: NDArray[np.bool_]) -> list[int]:
    return [int(i) for i in np.flatnonzero(mask)]


def _duplicates(corpus: Corpus, files: bool) -> Iterator[Finding]:
    for i, earlier, is_copy in repeated_ids(corpus, files):
        if is_copy:
            yield Finding(i, "duplicate id", f"it is a copy of item {earlier}")
        else:
            yield Finding(i, "duplicate id", f"item {earlier} {_ONLY_THE_ID}")


def _noted(corpus: Corpus) -> Iterator[Finding]:
    """What the reader found in the manifest."""
    for i in _where(_has_fault(corpus, CUT_SUPERVISION)):
        detail = "the cut holds only a part of a supervision, so its text and audio differ"
        yield Finding(i, CUT_SUPERVISION, detail)


def _has_fault(corpus: Corpus, fault: str) -> NDArray[np.bool_]:
    faults = tables.get(corpus.table, "fault")
    if faults is None:
        return np.zeros(len(corpus), bool)
    return tables.mask_of(pc.equal(faults, fault))


def _empty(corpus: Corpus) -> Iterator[Finding]:
    placeholder = _has_fault(corpus, PLACEHOLDER)
    for i in _where(blank_texts(corpus, inputs=True)):
        if corpus.unit == "tokens":
            yield Finding(i, "empty sentence", "the input has no tokens")
        elif placeholder[i]:
            yield Finding(i, PLACEHOLDER, "it came from the header of a piped WAV")
        else:
            yield Finding(i, "zero duration", "the input has no frames")
    problem = "empty transcript" if corpus.unit == "frames" else "empty sentence"
    for i in _where(blank_texts(corpus)):
        yield Finding(i, problem, "the target has no tokens")


def _outliers(corpus: Corpus) -> Iterator[Finding]:
    """Each corpus of a mixture has its own pace, and so has each language and script in it."""
    if corpus.model and LEARNT in corpus.table.column_names and corpus.has_texts:
        corpus = recounted(corpus)  # without its prompts and audio tokens
    inputs, targets = corpus.input_lengths, corpus.target_lengths
    if targets is None:
        return
    usable, kinds = (inputs > 0) & (targets > 0), _languages_and_scripts(corpus)
    if TURNS in corpus.table.column_names:  # a short question may have a long answer
        usable &= np.asarray(corpus.table[TURNS].is_null())
    for part in corpus.mixture.parts().values() if corpus.mixture else [np.arange(len(corpus))]:
        items = part[usable[part]]
        paces = targets[items] / inputs[items]
        for _, own in groups(kinds[items]):
            if len(own) >= min(_FEWEST_FOR_PACE, len(items)):
                pace, factor = np.median(paces[own]), _OUTLIER_FACTOR
            else:
                pace, factor = np.median(paces), _OUTLIER_FACTOR**2
            yield from _outliers_among(corpus, items[own], float(pace), factor)


def _languages_and_scripts(corpus: Corpus) -> Ints:
    """A number for each item, which is the same for those that are alike in both."""
    kinds = np.zeros(len(corpus), np.int64)
    for number, items in enumerate(directions(corpus).values()):
        kinds[items] = number
    for texts in (corpus.input_texts, corpus.target_texts):
        if texts and not texts.are_ids:
            numbers: dict[str, int] = {}
            scripts = (script_of(text) for chunk in texts.chunks() for text in chunk)
            own = np.fromiter((numbers.setdefault(x, len(numbers)) for x in scripts), np.int64)
            kinds = kinds * len(numbers) + own
    return kinds


def _outliers_among(corpus: Corpus, items: Ints, pace: float, factor: int) -> Iterator[Finding]:
    inputs, targets = corpus.input_lengths, corpus.target_lengths
    assert targets is not None
    ratio = (targets[items] + _OUTLIER_ALLOWANCE) / (inputs[items] * pace + _OUTLIER_ALLOWANCE)
    problem, scale, per = "token rate outlier", 1 / corpus.frame_shift, "a second"
    if corpus.unit == "tokens":
        problem, scale, per = "length ratio outlier", 1, "for each input token"
    for i in items[np.maximum(ratio, 1 / ratio) > factor].tolist():
        rate = f"{scale * targets[i] / inputs[i]:.3g} {corpus.target_unit} {per}"
        yield Finding(i, problem, f"{rate}; the median is {scale * pace:.3g}")


def _unknown(corpus: Corpus) -> Iterator[Finding]:
    """Under a pretrained model's tokenizer, every item with a letter that it lacks."""
    sides = zip(("input", "target"), (corpus.input_lengths, label_lengths(corpus)), strict=True)
    for (side, lengths), tokenizer in zip(sides, counted_by(corpus) or (), strict=False):
        unknown = count_token(corpus, tokenizer.unknown, inputs=side == "input")
        if lengths is None or not unknown.any():
            continue
        overall = f"{unknown.sum() / lengths.sum():.1%} in the whole corpus"
        letters = unknown_letters(corpus, inputs=side == "input") if corpus.model else {}
        for i in {*_where(unknown > _MOST_UNKNOWN * lengths), *letters}:
            detail = f"the tokenizer lacks {unknown[i]} of its {lengths[i]} {side} tokens"
            if i in letters:
                detail += f" (for {listed(commonest_first([letters[i]]))})"
            yield Finding(i, "unknown tokens", f"{detail}, and {overall}")
