"""Reading and collating one batch, in the main process or a worker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from workbench.arrays import Floats, Ints
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.features.augment import Augment
from workbench.features.fbank import HOP
from workbench.loading import collate
from workbench.loading.collate import Batch, MinShape
from workbench.storage.kaldi_fast import OpenArchives

COLLATIONS = ("features", "waveform", "translation", "lm")


class BatchRequest(NamedTuple):
    epoch: int
    indices: Ints
    size: MinShape


@dataclass(eq=False)
class BatchReader(Dataset[Batch | WorkbenchError]):
    corpus: Corpus
    collation: str
    lfr: tuple[int, int, int]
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
        corpus, (epoch, indices, size) = self.corpus, request
        items = indices.tolist()
        if self.collation == "lm":
            return collate.collate_lm(indices, [corpus.features(i) for i in items], size)
        labels = [corpus.labels(i) for i in items]
        if self.collation == "translation":
            source, target = (
                (t.bos, t.eos, t.pad) for t in (corpus.source_tokenizer, corpus.tokenizer)
            )
            sources = [corpus.features(i) for i in items]
            return collate.collate_translation(indices, sources, labels, source, target, size)
        if self.collation == "waveform":
            size = size._replace(inputs=size.inputs and _samples(size.inputs))
            audio = [corpus.audio(i)[: _samples(corpus.input_lengths[i])] for i in items]
            return collate.collate_waveforms(indices, audio, labels, size)
        width = 0 if items else corpus.features(0).shape[1]
        if self.normalize or self.augment or self.cache_bytes or self._cache:
            features = [self._features(i, epoch) for i in items]
            return collate.collate_features(indices, features, labels, self.lfr, size, width)
        with OpenArchives() as archives:
            unread = corpus._unread_features(indices, archives)
            return collate.collate_features(indices, unread, labels, self.lfr, size, width)

    def _features(self, i: int, epoch: int) -> Floats:
        x = self._cache.get(i)
        if x is None:
            x = self.corpus.features(i)
            if self.normalize:
                x = self.normalize(x)
            if x.nbytes < self.cache_bytes:
                self._cache[i] = x = np.array(x)
                self.cache_bytes -= x.nbytes
        if self.augment:
            # Seeded by item, so it is the same whichever rank or worker reads it, and on resume.
            return self.augment(x, np.random.default_rng([self.seed, epoch, i, 1]))
        return x


def _samples(frames: int) -> int:
    """The most samples that give no more than so many frames."""
    return frames * HOP + 399
