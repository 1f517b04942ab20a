"""What is checked of a corpus before it is trained on: its splits, its targets and its batches."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from workbench.batching.stages import unbatchable
from workbench.corpus.corpus import Corpus
from workbench.corpus.labels import count_token
from workbench.errors import WorkbenchError, some, warn
from workbench.features.augment import Augment
from workbench.messages import Option
from workbench.models.tasks import Task
from workbench.preparing.job import Job

#: The items of each split, by its name.
Splits = dict[str, NDArray[np.bool_]]
_HELD_OUT = re.compile(
    r"(subset_)?(test|dev|val|valid|validation|eval)([-_.].*|\d*)", re.IGNORECASE
)
_TRAINING = re.compile(r"train.*|subset_.*", re.IGNORECASE)


def require_no_held_out(corpus: Corpus) -> None:
    """A corpus of a mixture may be a held-out split as a whole, since the user has named it."""
    mixture = corpus.mixture
    parts = list(mixture.parts().values()) if mixture else [np.arange(len(corpus))]
    for splits in _labellings(corpus):
        for items in parts:
            present = [name for name, members in splits.items() if members[items].any()]
            held_out = [name for name in present if _HELD_OUT.fullmatch(name)]
            training = [name for name in present if name not in held_out]
            if held_out and training:
                raise WorkbenchError(
                    f"{corpus.name} holds {some(held_out)} beside {some(training)}, so the run "
                    "would train on held-out data; choose the training items with ",
                    Option("split"),
                    ", data.where or corpus.select, or join the splits that you want with wb.mix",
                )


def _labellings(corpus: Corpus) -> Iterator[Splits]:
    """The ways in which corpora name an item's split: by folder, by column, and by flags."""
    folders, slashes, _ = np.strings.partition(corpus.ids, np.array("/", corpus.ids.dtype))
    yield _by_value(np.where(slashes == "/", folders, ""))
    if "split" in corpus.columns:
        yield _by_value(corpus.columns["split"])
    flags = (name for name in corpus.columns if name.startswith("subset_"))
    yield {name: corpus.columns[name] for name in flags if corpus.columns[name].dtype == bool}


def _by_value(values: NDArray[np.generic]) -> Splits:
    names = sorted(str(value) for value in set(values.tolist()))
    known = (name for name in names if _HELD_OUT.fullmatch(name) or _TRAINING.fullmatch(name))
    return {name: values == name for name in known}


def require_targets(task: Task, corpus: Corpus, use: str, second_file: Option) -> None:
    if task.has_targets and corpus.texts is None:
        fix = ("pass ", second_file) if corpus.kind == "text" else ("it needs transcripts",)
        raise WorkbenchError(f"{corpus.name} has no targets to {use}; ", *fix)


def learnable(task: Task, corpus: Corpus, augment: Augment | None, *, is_new: bool) -> Corpus:
    """Without the items that have nothing to learn from, or whose loss would be infinite.

    A stored run goes on with what it began with, however few those were.
    """
    reasons = task.unlearnable(corpus, augment.stretch if augment else 1)
    unfit = np.any(list(reasons.values()), axis=0)
    reports = [
        _left_out_text(corpus, mask, reason) for reason, mask in reasons.items() if mask.any()
    ]
    for report in reports:
        warn(f"left {report}")
    if unfit.all():
        raise WorkbenchError(
            f"no item of {corpus.name} is left to train on; check data.max_input and max_target, "
            "and that LFR and subsampling leave a frame for each token"
        )
    if is_new and unfit.mean() > 0.5:
        raise WorkbenchError(
            f"most of {corpus.name} cannot be learnt: training would leave {'; '.join(reports)}. "
            "Mend that, or train on the rest by selecting it, as wb.clean does"
        )
    if task.needs_free_blank:
        _check_blank(corpus, is_new)
    return corpus.select(~unfit) if unfit.any() else corpus


def _left_out_text(corpus: Corpus, left_out: NDArray[np.bool_], reason: str) -> str:
    count, hours = int(left_out.sum()), ""
    if corpus.unit == "frames":
        hours = f" ({corpus.select(left_out).hours:.3g} h)"
    names = some(corpus.ids[left_out][:5].tolist(), count)
    return f"{count:,} of {len(corpus):,} items{hours} out for {reason}: {names}"


def _check_blank(corpus: Corpus, is_new: bool) -> None:
    """An unknown token may share the blank's id. Any other token could never be written."""
    tokenizer = corpus.tokenizer
    if lost := count_token(corpus, tokenizer.blank).sum():
        problem = (
            f"{lost:,} target tokens have id {tokenizer.blank} "
            f"({tokenizer.tokens[tokenizer.blank]!r}), which is the blank and cannot be learnt; "
            "use a vocabulary that covers the transcripts and keeps an id free for the blank"
        )
        if is_new and tokenizer.blank != tokenizer.unknown:
            raise WorkbenchError(problem)
        warn(problem)


def require_batches(job: Job, previewed: Corpus | None) -> None:
    first = job.plan(1)
    if not len(first):
        raise WorkbenchError(
            f"{job.strategy!r} makes no batch of the {len(job.corpus):,} items of "
            f"{job.corpus.name}; lower its batch size or loosen its filter"
        )
    left = len(job.corpus) - len(first.batches.flat())
    if job.corpus.is_weighted:  # it leaves items to later epochs on purpose
        items = job.strategy.items(job.corpus, first.stretch)
        left = unbatchable(job.corpus.unweighted(), job.strategy, items)
    if left:
        warn(f"{job.strategy!r} leaves {left:,} of {len(job.corpus):,} items out of an epoch")
    if previewed is None:
        return
    causes = []
    if len(previewed) != len(job.corpus):
        causes.append("items were left out")
    elif previewed.widths.fixed != job.corpus.widths.fixed or any(
        not np.array_equal(getattr(previewed, side), getattr(job.corpus, side))
        for side in ("input_lengths", "target_lengths")
    ):
        exact = "from for_model" if job.task.is_pretrained else "that was read with tokenizer="
        causes.append(
            f"the run's tokenizer or filterbank gives other lengths (a corpus {exact} keeps them)"
        )
    stretch = job.options["stretch"]
    if stretch > 1:
        causes.append(f"augmentation needs room, as with wb.plan(..., stretch={stretch})")
    if causes:
        warn(f"the run's batches (run.plan) differ from a preview: {' and '.join(causes)}")
