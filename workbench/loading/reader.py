"""Reading and collating one batch, in the main process or a worker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from workbench.arrays import Floats, Ints
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.features.augment import Augment
from workbench.loading.collate import Batch, Collator, MinShape
from workbench.storage.kaldi_fast import loaded


class BatchRequest(NamedTuple):
    epoch: int
    indices: Ints
    size: MinShape


@dataclass(eq=False)
class BatchReader(Dataset[Batch | WorkbenchError]):
    corpus: Corpus
    collator: Collator
    normalize: Callable[[Floats], Floats] | None
    augment: Augment | None
    seed: int
    #: What may still be added to the cache of normalised features.
    cache_bytes: int
    _cache: dict[int, Floats] = field(default_factory=dict)

    def __getitem__(self, request: BatchRequest) -> Batch | WorkbenchError:
        try:
            return self.read(request)
        except WorkbenchError as error:
            # Raised in a worker, its message would be buried in that worker's traceback.
            return error

    def read(self, request: BatchRequest) -> Batch:
        corpus, collator, (epoch, indices, size) = self.corpus, self.collator, request
        items, inputs = indices.tolist(), list[Any]()
        if not items:
            collator = collator.for_empty_batch(corpus)
        elif collator.input_kind == "waveform":
            inputs = corpus.read_audio(indices)
        elif self.normalize or self.augment or self.cache_bytes or self._cache:
            inputs = self._features(indices, epoch)
        else:
            inputs = corpus.read_features(indices)
        return collator(indices, inputs, [corpus.labels(i) for i in items], size)

    def _features(self, indices: Ints, epoch: int) -> list[Floats]:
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
        return [
            self.augment(found[i], np.random.default_rng([self.seed, epoch, i, 1])) for i in items
        ]
