"""Reading and collating one batch, in the main process or a worker."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from workbench.arrays import Floats, Ints
from workbench.augmentation.augment import Augment
from workbench.corpus.corpus import Corpus
from workbench.errors import AugmentError, WorkbenchError, cause_of, some
from workbench.features.on_device import FrontEnd
from workbench.loading.clips import Cache, ClipReader
from workbench.loading.collate import Arrays, Batch, Collator, Packing, padded
from workbench.loading.deferred import can_defer, deferred
from workbench.loading.request import BatchRequest
from workbench.loading.rows import RowReader
from workbench.storage.kaldi_fast import loaded

Normalize = Callable[[Floats], Floats]
#: These are no fault of the item that was being read.
_NEVER_SKIPPED = (MemoryError, AugmentError)


class Loaded(NamedTuple):
    batch: Batch
    #: The items that were left out of it, with the cause of each.
    bad: dict[int, str]


@dataclass(eq=False)
class BatchReader(Dataset[Loaded | WorkbenchError]):
    corpus: Corpus
    collator: Collator
    normalize: Normalize | None
    augment: Augment
    clips: ClipReader
    #: Of normalised features, where no clips are needed.
    cache: Cache
    skip_bad: bool
    #: Where the model's template makes the examples.
    rows: RowReader | None
    #: Where features are left to the device, as from `Collator.on_device`.
    on_device: tuple[FrontEnd, Collator] | None

    def __getitem__(self, request: BatchRequest) -> Loaded | WorkbenchError:
        try:
            return self.read(request)
        except WorkbenchError as error:
            # Raised in a worker, its message would be buried in that worker's traceback.
            return error

    def read(self, request: BatchRequest) -> Loaded:
        try:
            return Loaded(self._collate(request), {})
        except Exception as error:
            if not self.skip_bad or isinstance(error, _NEVER_SKIPPED):
                raise
        bad: dict[int, str] = {}
        for alone in self._parts(request):
            try:
                self._collate(alone)
            except _NEVER_SKIPPED:
                raise
            except Exception as error:
                bad |= dict.fromkeys(alone.indices.tolist(), cause_of(error))
        rest = request.only(~np.isin(request.indices, list(bad)))
        return Loaded(self._collate(rest), bad)

    def _parts(self, request: BatchRequest) -> list[BatchRequest]:
        """Each item alone, except that a stretch of a recording is read in one piece."""
        if self.rows and self.rows.timeline:
            return request.rows()
        return [request.only(np.array([k])) for k in range(len(request.indices))]

    def _collate(self, request: BatchRequest) -> Batch:
        if not len(request.indices):
            return self._stacked(self.collator.for_empty_batch(self.corpus), request, [], [])
        if self.rows:
            batch = self._of_examples(request, self.rows)
        else:
            labels = [self.corpus.labels(i) for i in request.indices.tolist()]
            if (
                self.collator.input_kind == "waveform"
                or self.on_device
                or self.augment.changes_audio
            ):
                batch = self._of_clips(request, self.clips.read(request), labels)
            else:
                batch = self._stacked(self.collator, request, self._features(request), labels)
        # The corpus gives only finite inputs, but these compute others from them.
        if self.normalize or self.collator.input_kind == "waveform":
            self._require_finite(batch, request)
        return batch

    def _of_examples(self, request: BatchRequest, rows: RowReader) -> Batch:
        """A window's items become one example. Other packed items stay apart in their row."""
        examples = map(rows.example, rows.rows(request))
        inputs, labels, shifted, tokens = zip(*examples, strict=True)
        if tokens[0] is not None:
            batch = self._stacked(
                self.collator, request, [*zip(inputs, tokens, strict=True)], labels
            )
        elif self.collator.input_kind == "tokens":
            batch = self._stacked(self.collator, request, inputs, labels)
        else:
            batch = self._of_clips(request, inputs, labels)
        if shifted[0] is None:
            return batch
        decoder_inputs, _ = padded(shifted, 0, *batch.targets.shape)
        return dataclasses.replace(batch, decoder_inputs=decoder_inputs)

    def _of_clips(self, request: BatchRequest, clips: Sequence[Floats], labels: Arrays) -> Batch:
        """There is a clip for each item, or for each window. A window goes by its first item."""
        collator, most, firsts = self.collator, self.clips.lengths(request), [*range(len(clips))]
        if self.corpus.widths.window:
            most = np.full(len(clips), self.corpus.widths.fixed[0])
            firsts = request.row_starts()
        distorts = [
            functools.partial(self.augment.distortion, rng=request.rng(k))
            for k in (firsts if self.augment.feature_keys else ())
        ]
        if self.on_device and can_defer(self.on_device[0], clips, most):
            front_end, of_numbers = self.on_device
            collate = functools.partial(self._stacked, of_numbers, request, labels=labels)
            return deferred(front_end, clips, most, distorts, collate)
        inputs: Sequence[Any] = clips
        if collator.input_kind == "features":
            bank, normalize = self.corpus.filterbank, self.normalize or np.asarray
            inputs = [normalize(bank(x)[:frames]) for x, frames in zip(clips, most, strict=True)]
            inputs = self._distorted(request, inputs)
        elif distorts:
            inputs = list(map(collator.distorted, clips, distorts))
        return self._stacked(collator, request, inputs, labels)

    def _stacked(
        self, collator: Collator, request: BatchRequest, inputs: Sequence[Any], labels: Arrays
    ) -> Batch:
        if request.row_of is None or self.corpus.widths.window:
            return collator(request.indices, inputs, labels, request.size)
        _, row_sizes = np.unique(request.row_of, return_counts=True)
        packing = Packing(row_sizes, request.size, *request.spacing)
        return collator.pack(request.indices, inputs, labels, packing)

    def _require_finite(self, batch: Batch, request: BatchRequest) -> None:
        if np.isfinite(batch.inputs.numpy()).all():
            return
        parts = self._parts(request)
        if len(parts) > 1:
            for alone in parts:
                self._collate(alone)  # which refuses the one at fault
        raise WorkbenchError(
            f"item {some(self.corpus.ids[request.indices].tolist())} holds NaN or infinity once it "
            "is normalised or turned into the model's features; leave it out, or normalise in "
            "another way"
        )

    def _features(self, request: BatchRequest) -> list[Any]:
        if not (self.normalize or self.augment.feature_keys or self.cache):
            return self.corpus.read_features(request.indices)
        return self._distorted(request, self.cache.read(request.indices, self._normalized))

    def _normalized(self, items: Ints) -> list[Floats]:
        return list(
            map(self.normalize or np.asarray, map(loaded, self.corpus.read_features(items)))
        )

    def _distorted(self, request: BatchRequest, features: list[Floats]) -> list[Floats]:
        if not self.augment.feature_keys:
            return features
        return [self.augment(x, request.rng(k)) for k, x in enumerate(features)]
