"""What a run keeps of its corpus: its labels, to resume sooner, and its items, to keep its plan."""

import contextlib
import dataclasses
import io
import math
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.arrays import Floats, Ints, Ragged
from workbench.config.schema import Config, Data
from workbench.corpus import tables
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import LEARNT
from workbench.corpus.texts import SIDES
from workbench.corpus.tolerance import Features
from workbench.errors import WorkbenchError, plural, some, warn
from workbench.files import require_version
from workbench.messages import Option
from workbench.migrations.digests import is_same_corpus
from workbench.models.tasks import Task
from workbench.preparing.bad_items import SKIPPING
from workbench.preparing.preprocessor import Pair, Preprocessor
from workbench.runs.folder import CORPUS, RunFolder
from workbench.text.tokenizer import Tokenizer

#: Of items.npz and labels.npz.
VERSION = 1
#: Fewer items are tokenized again in well under a second.
_FEWEST_TO_STORE = 50_000
#: A key that the identity of a run lacks if its `augment` applied only to features.
AUGMENTS_WAVEFORMS = "augmentation of waveforms"
#: An item's position, and the mean and standard deviation of its features.
Sample = tuple[int, float, float]
_SAMPLES = 16
#: Of the standard deviation. Another decoder, or compressed features, stay within this.
_TOLERANCE = 0.02
Arrays = dict[str, NDArray[Any]]


class StoredRun:
    """What a folder has of a run's data. It has nothing yet if the run is new."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._record = folder.read_record() if folder.started else {}
        self._items = _unpacked(folder.items) if self._record else None
        #: The files about the corpus that the folder still lacks.
        self.files: dict[Path, bytes] = {}
        #: Whether the run began with labels that have since been corrected.
        self.relabelled = False
        self._never_learnt: list[str] = []

    def tokenized(self, preprocessor: Preprocessor, corpus: Corpus) -> Corpus:
        if len(corpus) < _FEWEST_TO_STORE:
            return preprocessor.tokenized(corpus)
        return preprocessor.tokenized(corpus, self._encode)

    def _encode(self, corpus: Corpus, pair: Pair) -> Corpus:
        labels = StoredLabels(corpus, pair)
        encoded = labels.load(self.folder.labels)
        if encoded is None:
            encoded = corpus.with_tokenizer(pair)
            self.files[self.folder.labels] = labels.to_bytes(encoded)
        return encoded

    def under_corrected_labels(self, corpus: Corpus, task: Task) -> Corpus:
        """The items that a run with earlier labels began with. Other data is left to be refused."""
        folder = self.folder
        if not self._items or self._record["labels_version"] == task.labels_version:
            return corpus
        places = _places(corpus, self._items)
        former = None if places is None else task.formerly_counted(corpus.select(places))
        if places is None or former is None or not is_same_corpus(self._digest(), former.digest):
            return corpus
        self.relabelled = True
        self._never_learnt = np.delete(corpus.ids, places).tolist()
        configs = {name: one for name, one in task.files().items() if name.endswith("config.json")}
        self.files |= {folder.pretrained / name: one for name, one in configs.items()}
        return corpus.select(places)

    def with_divisor(self, config: Config, task: Task) -> Config:
        """With `divide_by` settled. A stored run goes on as it began."""
        usual = "update"
        if self._record:
            usual = msgspec.json.decode(self._record["identity"]["divide_by"])
        elif task.follows_config or task.is_pretrained:  # not what a user's own loss counts
            usual = "mean"
        return replace(config, divide_by=config.divide_by or usual)

    def began_unpacked(self) -> bool:
        strategy = self._record["identity"]["the strategy"] if self._record else "Packed"
        return not strategy.startswith("Packed")

    def began_ignoring_augment(self, task: Task) -> bool:
        is_old = bool(self._record) and AUGMENTS_WAVEFORMS not in self._record["identity"]
        return is_old and task.input_kind == "waveform"

    def began_without(self) -> set[str]:
        """The ids of the items that had no input when the run began."""
        return set(_ids(self._items["unread"])) if self._items else set()

    def samples(self, corpus: Corpus) -> list[Sample]:
        """By which a run tells its corpus from, say, a noisy copy with equal lists.

        There are none of text, which its digest covers, or of a source that varies between reads.
        """
        if self._record.get("samples") or corpus.unit != "frames":
            return list(self._record.get("samples", []))
        items = range(0, len(corpus), -(-len(corpus) // _SAMPLES))
        first, second = ([_measure(corpus, item) for item in items] for _ in range(2))
        return [sample for sample in first if sample] if first == second else []

    def require_same_inputs(self, corpus: Corpus) -> None:
        """Beyond what the digest in the run's record covers."""
        same_tokens = True
        if self._items and not (isinstance(corpus, WithGaps) or self.relabelled):
            then, now = self._items, _marks(corpus)
            same_tokens = all(np.array_equal(now[name], then[name]) for name in now.keys() & then)
        if not same_tokens or _sounds_different(corpus, self._record.get("samples", [])):
            raise self.folder.different_run(
                "the corpus has the ids, lengths and targets that it had, but other inputs or "
                "token ids",
                "the same data and tokenizer",
            )

    def _digest(self) -> str:
        return str(self._record["identity"][CORPUS]).rpartition(" ")[2]

    def as_planned(self, corpus: Corpus, as_read: Corpus, data: Data) -> Corpus:
        """The items that the run began with, with a gap for each that has been lost since.

        In `as_read`, a file that could not be measured has length 0.
        """
        folder = self.folder
        if self.relabelled:
            self.files[folder.items] = _items_to_bytes(corpus, self._never_learnt)
            return corpus
        if not self._record or is_same_corpus(self._digest(), corpus.digest):
            if not self._items:
                unread = as_read.ids[as_read.input_lengths == 0].tolist()
                self.files[folder.items] = _items_to_bytes(corpus, unread)
            return corpus
        absent = self.began_without()
        mended = np.array([name in absent for name in corpus.ids.tolist()])
        if mended.any():
            names = some(corpus.ids[mended].tolist())
            warn(f"the run began without {names}, and goes on so; a new run would use them")
            corpus = corpus.select(~mended)
            if is_same_corpus(self._digest(), corpus.digest):
                return corpus
        whole = WithGaps.of(corpus, self._items, self._digest()) if self._items else None
        if whole is None or len(whole.lost) > math.ceil(data.max_bad_share * len(whole)):
            return corpus  # to be refused as another corpus
        names = some(whole.ids[sorted(whole.lost)[:5]].tolist(), len(whole.lost))
        change = (
            f"since the run in {folder.path} began, the corpus has lost or changed "
            f"{plural(len(whole.lost), 'item')} ({names})"
        )
        if data.bad_items != "skip":
            raise WorkbenchError(
                f"{change}; restore that, choose another ", Option("out"), ", or ", SKIPPING
            )
        warn(f"{change}; the plan is kept, and such items are skipped")
        return whole


def _packed(arrays: dict[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), version=VERSION, **arrays)
    return file.getvalue()


def _unpacked(path: Path) -> Arrays | None:
    """None if it is absent or damaged, since a run can do without."""
    damage = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
    with contextlib.suppress(*damage), path.open("rb") as file, np.load(file) as stored:
        require_version(path, int(stored["version"]), VERSION)
        return dict(stored)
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


def _items_to_bytes(corpus: Corpus, unread: list[str]) -> bytes:
    """`unread` are the ids of those that were left out for having no input."""
    arrays: dict[str, Any] = {name: one.astype(np.int32) for name, one in _marks(corpus).items()}
    if corpus.target_lengths is not None:
        arrays["target_lengths"] = corpus.target_lengths.astype(np.int32)
    if corpus.mixture:
        arrays["members"] = corpus.mixture.members
    for name, ids in (("ids", corpus.ids.tolist()), ("unread", unread)):
        arrays[name] = np.frombuffer(msgspec.json.encode(ids), np.uint8)
    return _packed(arrays | {"digest": corpus.digest})


def _ids(stored: NDArray[np.uint8]) -> list[str]:
    return msgspec.json.decode(stored.data, type=list[str])


def _places(corpus: Corpus, stored: Arrays) -> Ints | None:
    """Of the stored items in this corpus; None unless it has them all."""
    now = enumerate(zip(corpus.ids.tolist(), corpus.input_lengths.tolist(), strict=True))
    wanted = zip(_ids(stored["ids"]), stored["input_lengths"].tolist(), strict=True)
    # They are in the corpus's order, so each search goes on where the last one ended.
    places = np.array([next((i for i, one in now if one == item), -1) for item in wanted])
    return None if (places < 0).any() else places


def _marks(corpus: Corpus) -> dict[str, NDArray[Any]]:
    """By which an item is known again: its input's length, and its tokens' count and a sum."""
    marks: Arrays = {"input_lengths": corpus.input_lengths}
    for side, ids in corpus.token_ids.items():
        sums, filled = np.zeros(len(corpus), np.int32), ids.lengths > 0
        starts = ids.offsets[:-1][filled]
        sums[filled] = np.add.reduceat(ids.values, starts, dtype=np.int32)
        sums[filled] += ids.values[starts].astype(np.int32) << 12  # the first token counts more
        marks |= {f"counts_{side.ids}": ids.lengths, f"sums_{side.ids}": sums}
    if corpus.counting.given_ids and LEARNT in corpus.table.column_names:
        masks = (corpus.learnt(item) for item in range(len(corpus)))
        marks["masks"] = np.array([0 if x is None else zlib.crc32(x.data) >> 1 for x in masks])
    return marks


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WithGaps(Corpus):
    """A corpus as it once was. The items that it has lost are planned, and cannot be read."""

    lost: frozenset[int]
    former_digest: str

    @classmethod
    def of(cls, corpus: Corpus, stored: Arrays, digest: str) -> "WithGaps | None":
        """None unless it differs from the stored items only by having lost or damaged some."""
        ids = _ids(stored["ids"])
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


def _sounds_different(corpus: Corpus, samples: list[Sample]) -> bool:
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
