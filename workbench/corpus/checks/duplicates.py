"""Items that share an id, and which of them are the same item twice."""

import collections
import contextlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from workbench.corpus.corpus import Corpus
from workbench.storage.checksums import Checksums


class RepeatedId(NamedTuple):
    item: int
    earlier: int
    #: Whether it also has the earlier item's input and target.
    is_copy: bool


def repeated_ids(corpus: Corpus, files: bool) -> Iterator[RepeatedId]:
    """Each item whose id an earlier one has. The corpora of a mixture may use the same ids.

    Without `files`, none is opened, and only inputs that lie in the same place are the same.
    """
    names: list[object] = corpus.ids.tolist()
    if corpus.mixture:
        names = list(zip(corpus.mixture.members.tolist(), names, strict=True))
    counts = collections.Counter(names)
    described = {
        i: (name, *_declared(corpus, i)) for i, name in enumerate(names) if counts[name] > 1
    }
    alike = collections.Counter(described.values())
    checksums = Checksums() if files else None
    first_of_name: dict[object, int] = {}
    first_of_item: dict[object, int] = {}
    for i, description in described.items():
        own_input = _input(corpus, i, checksums) if alike[description] > 1 else None
        original = first_of_item.setdefault((description, own_input), i)
        namesake = first_of_name.setdefault(names[i], i)
        if original != i:
            yield RepeatedId(i, original, is_copy=True)
        elif namesake != i:
            yield RepeatedId(i, namesake, is_copy=False)


def _declared(corpus: Corpus, i: int) -> tuple[Hashable, ...]:
    target_length = None if corpus.target_lengths is None else corpus.target_lengths[i]
    text = corpus.target_texts and corpus.target_texts[i]
    return corpus.input_lengths[i], target_length, text


def _input(corpus: Corpus, i: int, checksums: Checksums | None) -> Hashable:
    source, row = corpus.source, corpus.row_of(i)
    if corpus.input_texts:
        return corpus.input_texts[i]
    if source is None:  # its other fields are all that is known of it
        return repr([column[i].as_py() for column in corpus.columns.table.columns])
    if checksums is not None:
        with contextlib.suppress(Exception):  # the check of its file says what is wrong
            return source._checksum(row, checksums)
    location = source._location(row)
    return location if location and location.name else row
