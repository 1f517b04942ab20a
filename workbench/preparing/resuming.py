"""What a resumed run takes from its folder, rather than from its corpus."""

import math
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from workbench.config.schema import Config, Data
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, plural, some, warn
from workbench.messages import Option
from workbench.migrations.digests import is_same_corpus
from workbench.models.tasks import Task
from workbench.preparing.bad_items import SKIPPING, listing_of_unread
from workbench.preparing.preprocessor import Preprocessor
from workbench.preparing.stored_items import (
    Sample,
    StoredLabels,
    WithGaps,
    has_other_tokens,
    items_to_bytes,
    samples_of,
    sounds_different,
    stored_places,
    unread_ids,
)
from workbench.preparing.tokenizers import Pair
from workbench.runs.folder import CORPUS, RunFolder

#: Fewer items are tokenized again in well under a second.
_FEWEST_TO_STORE = 50_000


class StoredRun:
    """What a folder has of a run's data. It has nothing yet if the run is new."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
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
        if not folder.started or folder.read_record()["labels_version"] == task.labels_version:
            return corpus
        places = stored_places(corpus, folder.items)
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
        folder = self.folder
        if not folder.started:
            known = task.follows_config or task.is_pretrained  # not what a user's own loss counts
            return replace(config, divide_by=config.divide_by or ("mean" if known else "update"))
        began = msgspec.json.decode(folder.read_record()["identity"]["divide_by"])
        if config.divide_by not in (None, began):
            raise folder.different_run(
                f"divide_by was {began}, now {config.divide_by}", "the same settings"
            )
        return replace(config, divide_by=began)

    def began_unpacked(self) -> bool:
        identity = self.folder.read_record()["identity"] if self.folder.started else {}
        return not identity.get("the strategy", "Packed").startswith("Packed")

    def began_without(self) -> set[str]:
        """The ids of the items that had no input when the run began."""
        return set(unread_ids(self.folder.items)) if self.folder.started else set()

    def check_unmeasured(self, as_read: Corpus, data: Data) -> None:
        """A file that could not be measured has length 0. To a new run, it is a bad item."""
        if not self.folder.started and as_read.unit == "frames":
            unread = np.flatnonzero(as_read.input_lengths == 0)
            self.files |= listing_of_unread(as_read, unread, data, self.folder.bad_items)

    def samples(self, corpus: Corpus) -> list[Sample]:
        recorded = self.folder.read_record()["samples"] if self.folder.started else []
        return recorded or samples_of(corpus)

    def require_same_inputs(self, corpus: Corpus) -> None:
        """Beyond what the digest in the run's record covers."""
        folder = self.folder
        comparable = not (isinstance(corpus, WithGaps) or self.relabelled)
        other_tokens = comparable and has_other_tokens(corpus, folder.items)
        if other_tokens or sounds_different(corpus, folder.read_record()["samples"]):
            raise folder.different_run(
                "the corpus has the ids, lengths and targets that it had, but other inputs or "
                "token ids",
                "the same data and tokenizer",
            )

    def _digest(self) -> str:
        return str(self.folder.read_record()["identity"][CORPUS]).rpartition(" ")[2]

    def as_planned(self, corpus: Corpus, as_read: Corpus, data: Data) -> Corpus:
        """The items that the run began with, with a gap for each that has been lost since.

        In `as_read`, a file that could not be measured has length 0.
        """
        folder = self.folder
        if self.relabelled:
            self.files[folder.items] = items_to_bytes(corpus, self._never_learnt)
            return corpus
        if not folder.started or is_same_corpus(self._digest(), corpus.digest):
            if not (folder.started and folder.items.exists()):
                unread = as_read.ids[as_read.input_lengths == 0].tolist()
                self.files[folder.items] = items_to_bytes(corpus, unread)
            return corpus
        absent = self.began_without()
        mended = np.array([name in absent for name in corpus.ids.tolist()])
        if mended.any():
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
