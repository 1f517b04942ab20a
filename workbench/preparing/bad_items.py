"""Items that cannot be read: how many are allowed, and how they are reported."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.config.schema import Data
from workbench.corpus.corpus import Corpus
from workbench.errors import AugmentError, WorkbenchError, cause_of, plural, warn
from workbench.messages import Message, Settings
from workbench.progress import progress

#: Of a line of bad_items.jsonl.
VERSION = 1
SKIPPING = Message("to go on without such items, pass ", Settings({"data.bad_items": "skip"}))


def listing_of_unread(corpus: Corpus, data: Data, file: Path) -> dict[Path, bytes]:
    """A new run's bad_items.jsonl, if any of the files that have length 0 cannot be read."""
    causes = {}
    for i in np.flatnonzero(corpus.input_lengths == 0).tolist():
        try:
            corpus.features(i)
        except Exception as error:
            causes[i] = cause_of(error)
    if causes and data.bad_items == "error":
        first, cause = next(iter(causes.items()))
        raise WorkbenchError(
            f"{len(causes):,} of the {len(corpus):,} items of {corpus.name} cannot be read, "
            f"such as {corpus.ids[first]}: {cause}; ",
            SKIPPING,
            ", and a higher data.max_bad_share" if len(causes) > most_allowed(corpus, data) else "",
        )
    require_few(corpus, data, len(causes), causes)
    return {file: "".join(report_lines(corpus, "train", causes, 0)).encode()} if causes else {}


def report_lines(corpus: Corpus, name: str, causes: dict[int, str], step: int) -> list[str]:
    """A line of bad_items.jsonl for each item, which also gets a warning."""
    lines = []
    for i, cause in causes.items():
        warn(f"skipped {corpus.ids[i]} of the {name} set: {cause}")
        row = {"version": VERSION, "set": name, "id": corpus.ids[i], "cause": cause, "step": step}
        lines.append(json.dumps(row) + "\n")
    return lines


def most_allowed(corpus: Corpus, data: Data) -> int:
    return math.ceil(data.max_bad_share * len(corpus))


def require_few(corpus: Corpus, data: Data, count: int, latest: dict[int, str]) -> None:
    if count > most_allowed(corpus, data):
        last, cause = [*latest.items()][-1]
        raise WorkbenchError(
            f"{plural(count, 'item')} of {corpus.name} could not be read, which is more than "
            f"data.max_bad_share ({data.max_bad_share:g}) of its {len(corpus):,}; mend them or "
            f"raise that. The last was {corpus.ids[last]}: {cause}"
        )


@contextlib.contextmanager
def advising(data: Data) -> Iterator[None]:
    """Add to an error in reading the advice to skip bad items."""
    try:
        yield
    except Exception as error:
        if data.bad_items == "skip" or isinstance(error, AugmentError):
            raise
        if isinstance(error, WorkbenchError):
            raise WorkbenchError(error, "; ", SKIPPING) from error
        error.add_note(SKIPPING)
        raise


def readable_features(corpus: Corpus, data: Data) -> Iterator[NDArray[Any]]:
    """Each item's features. Training will report the bad ones that are passed over here."""
    found, cause = False, "it has no frames"
    for i in progress(np.flatnonzero(corpus.input_lengths).tolist(), "Measuring features"):
        try:
            with advising(data):
                x = corpus.features(i)
        except Exception as error:
            if data.bad_items == "error":
                raise
            cause = cause_of(error)
        else:
            found = True
            yield x
    if not found:
        raise WorkbenchError(f"no item of {corpus.name} can be read: {cause}")
