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

from workbench.arrays import Floats, Ints, Ragged
from workbench.corpus import tables
from workbench.corpus.corpus import Corpus
from workbench.corpus.texts import SIDES
from workbench.corpus.tolerance import Features
from workbench.errors import WorkbenchError
from workbench.files import require_version
from workbench.text.tokenizer import Tokenizer

VERSION = 1
#: An item's position, and the mean and standard deviation of its features.
Sample = tuple[int, float, float]
_ITEMS = 16
#: Of the standard deviation. Another decoder, or compressed features, stay within this.
_TOLERANCE = 0.02
Arrays = dict[str, NDArray[Any]]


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
        checksum = zlib.crc32(np.ascontiguousarray(corpus.rows).data)
        for texts in filter(None, (corpus.input_texts, corpus.target_texts)):
            for chunk in texts.chunks():
                checksum = zlib.crc32("\0".join(chunk).encode(), checksum)
        self._key = " ".join([*(one.fingerprint for one in tokenizers), str(checksum)])

    def to_bytes(self, encoded: Corpus) -> bytes:
        """The ids are stored by row, and a row that was not selected has none."""
        arrays: dict[str, Any] = {"key": self._key}
        rows, items = np.unique(encoded.rows, return_index=True)
        for side, tokenizer in zip(SIDES, self._tokenizers, strict=True):
            if side in encoded.token_ids:
                ids = tables.to_ragged(encoded.table[side.ids].take(items))
                sizes = np.zeros(rows.max(initial=-1) + 1, np.int64)
                sizes[rows] = ids.lengths
                arrays[f"values_{side.ids}"] = ids.values.astype(np.min_scalar_type(len(tokenizer)))
                arrays[f"offsets_{side.ids}"] = np.append(0, np.cumsum(sizes))
        return _packed(arrays)

    def load(self, path: Path) -> Corpus | None:
        """The corpus as `with_tokenizer` would give it; None if the file is of other texts."""
        corpus, stored = self._corpus, _unpacked(path)
        if corpus.counting.given_ids or stored is None or stored["key"] != self._key:
            return None
        sample = range(0, len(corpus), 1 + len(corpus) // 500)
        sides = zip(SIDES, (corpus.input_texts, corpus.target_texts), self._tokenizers, strict=True)
        found = {}
        for side, texts, tokenizer in sides:
            if texts is None:
                continue
            by_row = Ragged(stored[f"values_{side.ids}"], stored[f"offsets_{side.ids}"])
            ids = found[side] = tables.to_ragged(tables.column_of(by_row).take(corpus.rows))
            # A fingerprint does not cover the code of a user's own tokenizer.
            if any(ids[i].tolist() != list(tokenizer.encode(texts[i])) for i in sample):
                return None
        return corpus.with_token_ids(found, self._tokenizers)


def items_to_bytes(corpus: Corpus, unread: list[str]) -> bytes:
    """`unread` are the ids of those that were left out for having no input."""
    arrays: dict[str, Any] = {name: one.astype(np.int32) for name, one in _marks(corpus).items()}
    if corpus.target_lengths is not None:
        arrays["target_lengths"] = corpus.target_lengths.astype(np.int32)
    if corpus.mixture:
        arrays["members"] = corpus.mixture.members
    for name, ids in (("ids", corpus.ids.tolist()), ("unread", unread)):
        arrays[name] = np.frombuffer(msgspec.json.encode(ids), np.uint8)
    return _packed(arrays | {"digest": corpus.digest})


def unread_ids(path: Path) -> list[str]:
    stored = _unpacked(path, "unread")
    return [] if stored is None else msgspec.json.decode(stored["unread"].data, type=list[str])


def stored_places(corpus: Corpus, path: Path) -> Ints | None:
    """Of the stored items in this corpus; None unless it has them all."""
    if (stored := _unpacked(path)) is None:
        return None
    then = msgspec.json.decode(stored["ids"].data, type=list[str])
    now = enumerate(zip(corpus.ids.tolist(), corpus.input_lengths.tolist(), strict=True))
    wanted = zip(then, stored["input_lengths"].tolist(), strict=True)
    # They are in the corpus's order, so each search goes on where the last one ended.
    places = np.array([next((i for i, one in now if one == item), -1) for item in wanted])
    return None if (places < 0).any() else places


def has_other_tokens(corpus: Corpus, path: Path) -> bool:
    """Whether any item is not the stored one. Without the file, that cannot be told."""
    stored = _unpacked(path) or {}
    marks = _marks(corpus)
    return any(not np.array_equal(marks[name], stored[name]) for name in marks.keys() & stored)


def _marks(corpus: Corpus) -> dict[str, NDArray[Any]]:
    """By which an item is known again: its input's length, and its tokens' count and a sum."""
    marks: Arrays = {"input_lengths": corpus.input_lengths}
    for side, ids in corpus.token_ids.items():
        sums, filled = np.zeros(len(corpus), np.int32), ids.lengths > 0
        starts = ids.offsets[:-1][filled]
        sums[filled] = np.add.reduceat(ids.values, starts, dtype=np.int32)
        sums[filled] += ids.values[starts].astype(np.int32) << 12  # the first token counts more
        marks |= {f"counts_{side.ids}": ids.lengths, f"sums_{side.ids}": sums}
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
        mixture = corpus.mixture if "members" in stored else None
        if mixture:  # its corpora may share ids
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
        lengths = {side.length: stored.get(f"{side.length}s") for side in SIDES}
        lengths = {
            name: own if own is None else own.astype(np.int64) for name, own in lengths.items()
        }
        whole = corpus.select(found.clip(0)).with_table(id=ids, **lengths)
        fields = {field.name: getattr(whole, field.name) for field in dataclasses.fields(whole)}
        fields["former_digest"] = digest
        if mixture:
            fields["mixture"] = dataclasses.replace(mixture, members=stored["members"])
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


def samples_of(corpus: Corpus) -> list[Sample]:
    """By which a run tells its corpus from, say, a noisy copy with equal lists.

    There are none of text, which its digest covers, or of a source that varies from read to read.
    """
    if corpus.unit != "frames":
        return []
    items = range(0, len(corpus), -(-len(corpus) // _ITEMS))
    first, second = ([_measure(corpus, item) for item in items] for _ in range(2))
    return [sample for sample in first if sample] if first == second else []


def sounds_different(corpus: Corpus, samples: list[Sample]) -> bool:
    """Whether over a quarter of these items differ. A few may have been mended, or lost."""
    different = 0
    for item, mean, deviation in samples:
        now = _measure(corpus, item)
        if now:
            change = max(abs(now[1] - mean), abs(now[2] - deviation))
            different += change > _TOLERANCE * deviation
    return 4 * different > len(samples)


def _measure(corpus: Corpus, item: int) -> Sample | None:
    with contextlib.suppress(Exception):  # training will report a bad item
        features = corpus.features(item).astype(np.float64)
        if features.size and np.isfinite(features).all():
            return item, float(features.mean()), float(features.std())
    return None
