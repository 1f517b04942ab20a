"""Items that cannot be read: ending the run for them, or listing them and going on."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workbench.config.schema import Data
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, cause_of, plural, warn
from workbench.features.cmvn import finite_features
from workbench.messages import Message, Settings
from workbench.progress import progress

if TYPE_CHECKING:
    from workbench.training.group import Group

#: Of a line of bad_items.jsonl.
VERSION = 1
SKIPPING = Message("to go on without such items, pass ", Settings({"data.bad_items": "skip"}))


class BadItems:
    """Those of one set, since this process started. Rank 0 lists them in any `file`."""

    def __init__(
        self, corpus: Corpus, data: Data, group: "Group", name: str, file: Path | None = None
    ) -> None:
        self._corpus, self._data, self._group = corpus, data, group
        self._name, self._file = name, file
        self._known: set[int] = set()
        #: What this rank has found since the last `settle`: each item's cause.
        self.found: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._known)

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
            self._list(new, step)
        if len(self) > math.ceil(self._data.max_bad_share * len(self._corpus)):
            raise WorkbenchError(
                f"{plural(len(self), 'item')} of {self._corpus.name} could not be read, which is "
                f"more than data.max_bad_share ({self._data.max_bad_share:g}) of its "
                f"{len(self._corpus):,}; mend them or raise that. The last: {[*found.values()][-1]}"
            )

    def _list(self, new: dict[int, str], step: int) -> None:
        rows = [
            {"version": VERSION, "set": self._name, "id": self._corpus.ids[i], "cause": cause}
            for i, cause in new.items()
        ]
        for row in rows:
            warn(f"skipped {row['id']} of the {self._name} set: {row['cause']}")
        if self._file is None:
            return
        with contextlib.suppress(OSError), self._file.open("a+") as file:
            file.seek(0)
            listed = {line.rpartition(', "step"')[0] for line in file}
            for row in rows:
                if json.dumps(row)[:-1] not in listed:
                    print(json.dumps(row | {"step": step}), file=file)


@contextlib.contextmanager
def advising(data: Data) -> Iterator[None]:
    """An error in reading says what the other choice is."""
    try:
        yield
    except Exception as error:
        if data.bad_items == "error" and isinstance(error, WorkbenchError):
            raise WorkbenchError(error, "; ", SKIPPING) from error
        if data.bad_items == "error":
            error.add_note(SKIPPING)
        raise


def sound_features(corpus: Corpus, data: Data, finite: bool) -> Iterator[NDArray[Any]]:
    """Each item's features. Training will report the bad ones that are passed over here."""
    found, cause = False, "it has no frames"
    for i in progress(np.flatnonzero(corpus.input_lengths).tolist(), "Measuring features"):
        try:
            with advising(data):
                x = finite_features(corpus, i) if finite else corpus.features(i)
        except Exception as error:
            if data.bad_items == "error":
                raise
            cause = cause_of(error)
        else:
            found = True
            yield x
    if not found:
        raise WorkbenchError(f"no item of {corpus.name} can be read: {cause}")
