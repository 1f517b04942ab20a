"""Reading and collating one batch, in the main process or a worker."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from workbench.arrays import Floats, Ints
from workbench.corpus.corpus import Corpus, model_of
from workbench.errors import WorkbenchError, cause_of, some
from workbench.features.augment import Augment
from workbench.loading.collate import Batch, Collator, MinShape, Packing, padded
from workbench.loading.rows import RowReader
from workbench.storage.kaldi_fast import loaded


class BatchRequest(NamedTuple):
    epoch: int
    indices: Ints
    size: MinShape
    #: Where items are packed: the row of each, and the strategy's `spacing`.
    row_of: Ints | None = None
    spacing: tuple[int, int] = (0, 1)
    #: Where an epoch may draw an item twice: a number that tells each draw from its others.
    draws: Ints | None = None

    def only(self, kept: NDArray[Any]) -> "BatchRequest":
        row_of, draws = (None if x is None else x[kept] for x in (self.row_of, self.draws))
        return self._replace(indices=self.indices[kept], row_of=row_of, draws=draws)


class Loaded(NamedTuple):
    batch: Batch
    #: The items that were left out of it, with the cause of each.
    bad: dict[int, str]


@dataclass(eq=False)
class BatchReader(Dataset[Loaded | WorkbenchError]):
    corpus: Corpus
    collator: Collator
    normalize: Callable[[Floats], Floats] | None
    augment: Augment | None
    seed: int
    #: What may still be added to the cache of normalised features.
    cache_bytes: int
    skip_bad: bool
    #: Where the model's template makes the examples.
    rows: RowReader | None = None
    _cache: dict[int, Floats] = field(default_factory=dict)

    def __getitem__(self, request: BatchRequest) -> Loaded | WorkbenchError:
        try:
            return self.read(request)
        except WorkbenchError as error:
            # Raised in a worker, its message would be buried in that worker's traceback.
            return error

    def read(self, request: BatchRequest) -> Loaded:
        if not self.skip_bad:
            return Loaded(self._collate(request), {})
        if isinstance(batch := self._attempt(request), Batch):
            return Loaded(batch, {})
        bad, parts = dict[int, str](), np.arange(len(request.indices))
        if self.rows and self.rows.timeline and request.row_of is not None:
            parts = request.row_of  # a stretch is read in one piece
        for part in np.unique(parts).tolist():
            if isinstance(cause := self._attempt(own := request.only(parts == part)), str):
                bad |= dict.fromkeys(own.indices.tolist(), cause)
        return Loaded(self._collate(request.only(~np.isin(request.indices, list(bad)))), bad)

    def _attempt(self, request: BatchRequest) -> Batch | str:
        """The batch, or what is wrong with it."""
        try:
            return self._collate(request)
        except MemoryError:
            raise
        except Exception as error:
            return cause_of(error)

    def _collate(self, request: BatchRequest) -> Batch:
        corpus, collator = self.corpus, self.collator
        epoch, indices, size, row_of, spacing, draws = request
        items, inputs = indices.tolist(), list[Any]()
        labels, decoder_inputs = list[Any](), list[Any]()
        if not items:
            collator = collator.for_empty_batch(corpus)
        elif self.rows and (model := model_of(corpus)):
            joins = corpus.widths.window is not None
            rows = self.rows.rows(epoch, indices, row_of if joins else None)
            inputs, labels, decoder_inputs = map(list, zip(*map(model.render, rows), strict=True))
        elif collator.input_kind == "waveform":
            inputs = corpus.read_audio(indices)
        elif self.normalize or self.augment or self.cache_bytes or self._cache:
            inputs = self._features(indices, epoch, draws)
        else:
            inputs = corpus.read_features(indices)
        labels = labels or [corpus.labels(i) for i in items]
        if row_of is None or corpus.widths.window:
            batch = collator(indices, inputs, labels, size)
        else:
            sizes = np.unique(row_of, return_counts=True)[1]
            batch = collator.pack(indices, inputs, labels, Packing(sizes, size, *spacing))
        if decoder_inputs and decoder_inputs[0] is not None:
            shifted, _ = padded(decoder_inputs, 0, *batch.targets.shape)
            batch = dataclasses.replace(batch, decoder_inputs=shifted)
        # The corpus gives only finite inputs, but these compute others from them.
        if self.normalize or collator.input_kind == "waveform":
            self._require_finite(batch)
        return batch

    def _require_finite(self, batch: Batch) -> None:
        if not np.isfinite(batch.inputs.numpy()).all():
            inputs = zip(batch.indices.tolist(), batch.item_inputs(), strict=True)
            names = [self.corpus.ids[i] for i, x in inputs if not x.isfinite().all()]
            raise WorkbenchError(
                f"item {some(names)} holds NaN or infinity once it is normalised or turned into "
                "the model's features; leave it out, or normalise in another way"
            )

    def _features(self, indices: Ints, epoch: int, draws: Ints | None) -> list[Floats]:
        items = indices.tolist()
        found = {i: self._cache[i] for i in items if i in self._cache}
        unread = [i for i in items if i not in found]
        for i, one in zip(unread, self.corpus.read_features(np.array(unread, int)), strict=True):
            x = loaded(one)
            found[i] = x = self.normalize(x) if self.normalize else x
            if x.nbytes < self.cache_bytes:
                self._cache[i] = np.array(x)
                self.cache_bytes -= x.nbytes
        if not self.augment:
            return [found[i] for i in items]
        # Seeded by item, so it is the same whichever rank or worker reads it, and on resume.
        streams = [1] * len(items) if draws is None else (2 + draws).tolist()
        return [
            self.augment(found[i], np.random.default_rng([self.seed, epoch, i, stream]))
            for i, stream in zip(items, streams, strict=True)
        ]
