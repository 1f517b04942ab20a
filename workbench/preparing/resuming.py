"""What a resumed run takes from its folder, rather than from its corpus."""

import math
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from workbench.config.schema import Config, Data
from workbench.corpus.corpus import Corpus
from workbench.corpus.samples import Sample, samples_of, sounds_different
from workbench.corpus.stored import (
    StoredLabels,
    WithGaps,
    formerly_labelled,
    has_other_tokens,
    items_to_bytes,
    unread_ids,
)
from workbench.errors import WorkbenchError, plural, some, warn
from workbench.messages import Option
from workbench.migrations.digests import is_same_corpus
from workbench.models.tasks import Task
from workbench.preparing.bad_items import SKIPPING, listing_of_unread
from workbench.preparing.preprocessor import Preprocessor
from workbench.preparing.tokenizers import Pair
from workbench.runs.folder import CORPUS, RunFolder

#: Fewer items are tokenized again in well under a second.
_FEWEST_TO_STORE = 50_000


class Kept:
    """`files` are those that the folder still lacks."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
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
        if (encoded := labels.load(self._folder.labels)) is None:
            encoded = corpus.with_tokenizer(pair)
            self.files[self._folder.labels] = labels.to_bytes(encoded)
        return encoded

    def under_corrected_labels(self, corpus: Corpus, task: Task) -> Corpus:
        """The items that a run with earlier labels began with. Other data is left to be refused."""
        folder = self._folder
        if not folder.started or folder.read_record()["labels_version"] == task.labels_version:
            return corpus
        former = formerly_labelled(corpus, folder.items)
        if former is None or not is_same_corpus(self._digest(), former[1]):
            return corpus
        self.relabelled = True
        self._never_learnt = np.delete(corpus.ids, former[0]).tolist()
        configs = {name: one for name, one in task.files().items() if name.endswith("config.json")}
        self.files |= {folder.pretrained / name: one for name, one in configs.items()}
        return corpus.select(former[0])

    def began_unpacked(self) -> bool:
        identity = self._folder.read_record()["identity"] if self._folder.started else {}
        return not identity.get("the strategy", "Packed").startswith("Packed")

    def began_without(self) -> set[str]:
        """The ids of the items that had no input when the run began."""
        return set(unread_ids(self._folder.items)) if self._folder.started else set()

    def check_unmeasured(self, seen: Corpus, data: Data) -> None:
        """A file that could not be measured has length 0. To a new run, it is a bad item."""
        if not self._folder.started and seen.unit == "frames":
            unread = np.flatnonzero(seen.input_lengths == 0)
            self.files |= listing_of_unread(seen, unread, data, self._folder.bad_items)

    def samples(self, corpus: Corpus) -> list[Sample]:
        recorded = self._folder.read_record()["samples"] if self._folder.started else []
        return recorded or samples_of(corpus)

    def require_same_inputs(self, corpus: Corpus) -> None:
        """Beyond what the digest in the run's record covers."""
        folder = self._folder
        comparable = not (isinstance(corpus, WithGaps) or self.relabelled)
        other_tokens = comparable and has_other_tokens(corpus, folder.items)
        if other_tokens or sounds_different(corpus, folder.read_record()["samples"]):
            raise WorkbenchError(
                f"{folder.path} holds a different run: the corpus has the ids, lengths and targets "
                "that it had, but other inputs or token ids. Resume it with the same data and "
                "tokenizer, or choose another ",
                Option("out"),
            )

    def _digest(self) -> str:
        return str(self._folder.read_record()["identity"][CORPUS]).rpartition(" ")[2]

    def as_planned(self, corpus: Corpus, seen: Corpus, data: Data) -> Corpus:
        """The items that the run began with, with a gap for each that has been lost since.

        `seen` is the corpus as it was read, where a file that could not be measured has length 0.
        """
        folder = self._folder
        if self.relabelled:
            self.files[folder.items] = items_to_bytes(corpus, self._never_learnt)
            return corpus
        if not folder.started or is_same_corpus(self._digest(), corpus.digest):
            if not (folder.started and folder.items.exists()):
                unread = seen.ids[seen.input_lengths == 0].tolist()
                self.files[folder.items] = items_to_bytes(corpus, unread)
            return corpus
        absent = self.began_without()
        if (mended := np.array([name in absent for name in corpus.ids.tolist()])).any():
            names = some(corpus.ids[mended].tolist())
            warn(f"the run began without {names}, and goes on so; a new run would use them")
            corpus = corpus.select(~mended)
            if is_same_corpus(self._digest(), corpus.digest):
                return corpus
        whole = WithGaps.of(corpus, folder.items, self._digest())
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


def with_divisor(config: Config, task: Task, folder: RunFolder) -> Config:
    """A stored run goes on as it began. What a user's own loss counts is not known."""
    if not folder.started:
        known = task.follows_config or task.is_pretrained
        return replace(config, divide_by=config.divide_by or ("mean" if known else "update"))
    stored = folder.read_record()["identity"]["divide_by"]
    began = msgspec.json.decode(stored)
    if config.divide_by not in (None, began):
        raise WorkbenchError(
            f"{folder.path} holds a different run: divide_by was {began}, now {config.divide_by}. "
            "Resume it with the same settings, or choose another ",
            Option("out"),
        )
    return replace(config, divide_by=began)
