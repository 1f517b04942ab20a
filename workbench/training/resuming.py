"""What a resumed run takes from its folder, rather than from its corpus."""

import math
from pathlib import Path

import numpy as np

from workbench.config.schema import Data
from workbench.corpus.corpus import Corpus
from workbench.corpus.stored import StoredLabels, WithGaps, items_to_bytes, unread_ids
from workbench.errors import WorkbenchError, plural, some, warn
from workbench.messages import Option
from workbench.runs.folder import RunFolder
from workbench.training.bad_items import SKIPPING, listing_of_unread
from workbench.training.preprocessor import Preprocessor
from workbench.training.tokenizers import Pair

#: Fewer items are tokenized again in well under a second.
_FEWEST_TO_STORE = 50_000


class Kept:
    """`files` are those that the folder still lacks."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.files: dict[Path, bytes] = {}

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

    def began_without(self) -> set[str]:
        """The ids of the items that had no input when the run began."""
        return set(unread_ids(self._folder.items)) if self._folder.started else set()

    def as_planned(self, corpus: Corpus, seen: Corpus, data: Data) -> Corpus:
        """The items that the run began with, with a gap for each that has been lost since.

        `seen` is the corpus as it was read, where a file that could not be measured has length 0.
        """
        folder, unread = self._folder, np.flatnonzero(seen.input_lengths == 0)
        then = folder.read_record()["identity"]["the corpus"] if folder.started else None
        if then is None and data.bad_items == "skip" and seen.unit == "frames":
            self.files |= listing_of_unread(seen, unread, data, folder.bad_items)
        if then is None or then.endswith(corpus.digest):
            if then is None or not folder.items.exists():
                self.files[folder.items] = items_to_bytes(corpus, seen.ids[unread].tolist())
            return corpus
        absent = self.began_without()
        if (mended := np.array([name in absent for name in corpus.ids.tolist()])).any():
            names = some(corpus.ids[mended].tolist())
            warn(f"the run began without {names}, and goes on so; a new run would use them")
            if then.endswith((corpus := corpus.select(~mended)).digest):
                return corpus
        whole = WithGaps.of(corpus, folder.items)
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
