"""What a run keeps of its corpus: its labels, to start sooner, and its items, to keep its plan."""

import contextlib
import dataclasses
import io
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats, Ints, Ragged, strings
from workbench.corpus.corpus import Corpus, Features, changed
from workbench.errors import WorkbenchError
from workbench.files import require_version
from workbench.text.tokenizer import Tokenizer

VERSION = 1
Arrays = dict[str, NDArray[Any]]
_SIDES = {"_input_ids": "sentences", "_target_ids": "texts"}


def _packed(arrays: dict[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), version=VERSION, **arrays)
    return file.getvalue()


def _unpacked(path: Path, *names: str) -> Arrays | None:
    """None if it is absent or damaged, since a run can do without."""
    damage = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
    with contextlib.suppress(*damage), path.open("rb") as file, np.load(file) as stored:
        require_version(path, int(stored["version"]), VERSION)
        return {name: stored[name] for name in names or stored}
    return None


class StoredLabels:
    """The token ids of a corpus's texts under a pair of tokenizers."""

    def __init__(self, corpus: Corpus, tokenizers: tuple[Tokenizer, Tokenizer]) -> None:
        self._corpus, self._tokenizers = corpus, tokenizers
        checksum = zlib.crc32(corpus._row_numbers.data)
        for column in (getattr(corpus, name) for name in _SIDES.values()):
            for start in range(0, 0 if column is None else len(corpus), 2000):
                text = "\0".join(column[start : start + 2000].tolist())
                checksum = zlib.crc32(text.encode(), checksum)
        self._key = " ".join([*(one.fingerprint for one in tokenizers), str(checksum)])

    def to_bytes(self, encoded: Corpus) -> bytes:
        arrays: dict[str, Any] = {"key": self._key}
        for side, tokenizer in zip(_SIDES, self._tokenizers, strict=True):
            if (ids := getattr(encoded, side)) is not None:
                arrays[f"values{side}"] = ids.values.astype(np.min_scalar_type(len(tokenizer)))
                arrays[f"offsets{side}"] = ids.offsets
        return _packed(arrays)

    def load(self, path: Path) -> Corpus | None:
        """The corpus as `with_tokenizer` would give it; None if the file is of other texts."""
        corpus, changes = self._corpus, dict[str, Any]()
        if corpus._given_ids or (stored := _unpacked(path)) is None or stored["key"] != self._key:
            return None
        sample = np.arange(len(corpus))[:: 1 + len(corpus) // 500]
        for (side, name), tokenizer in zip(_SIDES.items(), self._tokenizers, strict=True):
            if (texts := getattr(corpus, name)) is None:
                continue
            changes[side] = ids = Ragged(stored[f"values{side}"], stored[f"offsets{side}"])
            rows = corpus._row_numbers
            # A fingerprint does not cover the code of a user's own tokenizer.
            if any(ids[rows[i]].tolist() != list(tokenizer.encode(texts[i])) for i in sample):
                return None
            changes[side.strip("_").replace("ids", "lengths")] = ids.lengths[rows]
        changes |= {"target_unit": "tokens", "_tokenizers": self._tokenizers}
        return changed(corpus, **changes)


def items_to_bytes(corpus: Corpus, unread: list[str]) -> bytes:
    """`unread` are the ids of those that were left out for having no input."""
    arrays: dict[str, Any] = {name: one.astype(np.int32) for name, one in _marks(corpus).items()}
    if corpus.target_lengths is not None:
        arrays["target_lengths"] = corpus.target_lengths.astype(np.int32)
    if corpus._mixture:
        arrays["members"] = corpus._mixture.members
    for name, ids in (("ids", corpus.ids.tolist()), ("unread", unread)):
        arrays[name] = np.frombuffer(msgspec.json.encode(ids), np.uint8)
    return _packed(arrays | {"digest": corpus.digest})


def unread_ids(path: Path) -> list[str]:
    stored = _unpacked(path, "unread")
    return [] if stored is None else msgspec.json.decode(stored["unread"].data, type=list[str])


def formerly_labelled(corpus: Corpus, path: Path) -> tuple[Ints, str] | None:
    """The places of the stored items, and their digest with the target lengths that they had."""
    if (stored := _unpacked(path)) is None:
        return None
    then = msgspec.json.decode(stored["ids"].data, type=list[str])
    now = enumerate(zip(corpus.ids.tolist(), corpus.input_lengths.tolist(), strict=True))
    wanted = zip(then, stored["input_lengths"].tolist(), strict=True)
    # They are in the corpus's order, so each search goes on where the last one ended.
    places = np.array([next((i for i, one in now if one == item), -1) for item in wanted])
    if (places < 0).any():
        return None
    return places, changed(corpus.select(places), target_lengths=stored["target_lengths"]).digest


def has_other_tokens(corpus: Corpus, path: Path) -> bool:
    """Whether any item is not the stored one. Without the file, that cannot be told."""
    stored = _unpacked(path) or {}
    marks = _marks(corpus)
    return any(not np.array_equal(marks[name], stored[name]) for name in marks.keys() & stored)


def _marks(corpus: Corpus) -> dict[str, NDArray[Any]]:
    """By which an item is known again: its input's length, and its tokens' count and a sum."""
    marks: Arrays = {"input_lengths": corpus.input_lengths}
    rows = corpus._row_numbers
    for side in _SIDES:
        if (ids := getattr(corpus, side)) is not None:
            sums, filled = np.zeros(len(ids.lengths), np.int32), ids.lengths > 0
            sums[filled] = np.add.reduceat(ids.values, ids.offsets[:-1][filled], dtype=np.int32)
            sums[filled] += ids.values[ids.offsets[:-1][filled]].astype(np.int32) << 12  # the first
            marks |= {f"counts{side}": ids.lengths[rows], f"sums{side}": sums[rows]}
    return marks


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WithGaps(Corpus):
    """A corpus as it once was. The items that it has lost are planned, and cannot be read."""

    lost: frozenset[int]
    former_digest: str

    @classmethod
    def of(cls, corpus: Corpus, path: Path, digest: str) -> "WithGaps | None":
        """None unless it differs from the stored items only by having lost or damaged some."""
        if (stored := _unpacked(path)) is None:
            return None
        ids = msgspec.json.decode(stored["ids"].data, type=list[str])
        then: list[Any] = ids
        now: Any = corpus.ids.tolist()
        if mixture := corpus._mixture if "members" in stored else None:  # its corpora may share ids
            then = list(zip(stored["members"].tolist(), then, strict=True))
            now = zip(mixture.members.tolist(), now, strict=True)
        position = {name: i for i, name in enumerate(now)}
        if len(position) < len(corpus) or not position.keys() <= set(then):
            return None
        found = np.array([position.get(name, -1) for name in then])
        lost = found < 0
        for name, now in _marks(corpus).items():
            lost |= now[found] != stored.get(name)
        if not lost.any() or (np.diff(found[found >= 0]) <= 0).any():
            return None
        whole = corpus.select(found.clip(0))
        fields = {field.name: getattr(whole, field.name) for field in dataclasses.fields(whole)}
        fields |= {name: stored.get(name) for name in ("input_lengths", "target_lengths")}
        fields |= {"_ids": strings(ids), "former_digest": digest}
        if mixture:
            fields["_mixture"] = dataclasses.replace(mixture, members=stored["members"])
        return cls(**fields, lost=frozenset(np.flatnonzero(lost).tolist()))

    @property
    def digest(self) -> str:
        return self.former_digest

    def read_features(self, items: Ints) -> list[Features]:
        return super().read_features(self._present(items))

    def read_audio(self, items: Ints) -> list[Floats]:
        return super().read_audio(self._present(items))

    def _present(self, items: Ints) -> Ints:
        if lost := self.lost.intersection(items.tolist()):
            raise WorkbenchError(
                f"item {self.ids[min(lost)]} has left {self.name}, or changed, since the run began"
            )
        return items
