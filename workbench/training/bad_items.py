"""Items that cannot be read: ending the run for them, or listing them and going on."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.config.schema import Data
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, cause_of, plural, warn
from workbench.messages import Message, Settings
from workbench.progress import progress
from workbench.runs.pulse import SLOW_SECONDS

if TYPE_CHECKING:
    from workbench.training.group import Group

#: Of a line of bad_items.jsonl.
VERSION = 1
SKIPPING = Message("to go on without such items, pass ", Settings({"data.bad_items": "skip"}))


class BadItems:
    """Those of one set. Rank 0 lists them in any `file`."""

    def __init__(
        self, corpus: Corpus, data: Data, group: "Group", name: str, file: Path | None = None
    ) -> None:
        self._corpus, self._data, self._group = corpus, data, group
        self._name, self._file = name, file
        self._known: set[int] = set()
        #: What this rank has found since the last `settle`: each item's cause.
        self.found: dict[int, str] = {}
        #: Those of earlier launches, which may have been mended since, and the test of that.
        self._earlier: set[int] = set()
        self._is_bad: Callable[[int], bool] = lambda item: True

    def state(self) -> list[int]:
        return sorted(self._known | self._earlier)

    def restore(self, items: list[int], is_bad: Callable[[int], bool]) -> None:
        self._earlier, self._is_bad = set(items), is_bad

    @property
    def collector(self) -> Callable[[int, str], None] | None:
        """For a `Loader`."""
        return self.found.__setitem__ if self._data.bad_items == "skip" else None

    def settle(self, step: int) -> None:
        """All ranks call it together."""
        found = {i: cause for own in self._group.gather(self.found) for i, cause in own.items()}
        self.found.clear()
        new = {i: cause for i, cause in sorted(found.items()) if i not in self._known}
        self._known.update(new)
        if new and not self._group.rank:
            lines = _lines(self._corpus, self._name, new, step)
            if self._file:
                with contextlib.suppress(OSError), self._file.open("a+") as file:
                    file.seek(0)
                    listed = set(map(_without_step, file))
                    file.writelines(line for line in lines if _without_step(line) not in listed)
        if self._earlier and len(self.state()) > _most(self._corpus, self._data):
            self._try_earlier_again()
        _require_few(self._corpus, self._data, len(self._known), found)

    def _try_earlier_again(self) -> None:
        group = self._group
        group.pulse.at("the checking of items that were bad before", SLOW_SECONDS)
        own = sorted(self._earlier - self._known)[group.rank :: group.size]
        self._known = self._known.union(*group.gather(list(filter(self._is_bad, own))))
        self._earlier = set()


def listing_of_unread(corpus: Corpus, items: Ints, data: Data, file: Path) -> dict[Path, bytes]:
    """The first lines of a new run's list: those of these items, without input, that are bad."""
    causes = {}
    for i in items.tolist():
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
            ", and a higher data.max_bad_share" if len(causes) > _most(corpus, data) else "",
        )
    _require_few(corpus, data, len(causes), causes)
    return {file: "".join(_lines(corpus, "train", causes, 0)).encode()} if causes else {}


def _lines(corpus: Corpus, name: str, causes: dict[int, str], step: int) -> list[str]:
    """Each item is also warned of."""
    lines = []
    for i, cause in causes.items():
        warn(f"skipped {corpus.ids[i]} of the {name} set: {cause}")
        row = {"version": VERSION, "set": name, "id": corpus.ids[i], "cause": cause, "step": step}
        lines.append(json.dumps(row) + "\n")
    return lines


def _without_step(line: str) -> str:
    return line.rpartition(', "step"')[0]


def _most(corpus: Corpus, data: Data) -> int:
    return math.ceil(data.max_bad_share * len(corpus))


def _require_few(corpus: Corpus, data: Data, count: int, latest: dict[int, str]) -> None:
    if count > _most(corpus, data):
        last, cause = [*latest.items()][-1]
        raise WorkbenchError(
            f"{plural(count, 'item')} of {corpus.name} could not be read, which is more than "
            f"data.max_bad_share ({data.max_bad_share:g}) of its {len(corpus):,}; mend them or "
            f"raise that. The last was {corpus.ids[last]}: {cause}"
        )


@contextlib.contextmanager
def advising(data: Data) -> Iterator[None]:
    """An error in reading says what the other choice is."""
    try:
        yield
    except Exception as error:
        if data.bad_items == "skip":
            raise
        if isinstance(error, WorkbenchError):
            raise WorkbenchError(error, "; ", SKIPPING) from error
        error.add_note(SKIPPING)
        raise


def sound_features(corpus: Corpus, data: Data) -> Iterator[NDArray[Any]]:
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
