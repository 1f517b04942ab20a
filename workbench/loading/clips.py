"""A batch's audio as the model hears it, and a worker's memory of what it has read."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from workbench.arrays import Floats, Ints
from workbench.augmentation.augment import Augment
from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus
from workbench.features.fbank import most_samples
from workbench.features.speed import at_speed, frames_at_speed
from workbench.loading.request import BatchRequest


@dataclass(eq=False)
class Cache:
    """The arrays of the first items that are read, as far as there is room."""

    free_bytes: int = 0
    _arrays: dict[int, Floats] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.free_bytes or self._arrays)

    def read(self, indices: Ints, read: Callable[[Ints], list[Floats]]) -> list[Floats]:
        items = indices.tolist()
        found = {i: self._arrays[i] for i in items if i in self._arrays}
        unread = [i for i in items if i not in found]
        for i, x in zip(unread, read(np.array(unread, np.int64)), strict=True):
            found[i] = x
            if x.nbytes < self.free_bytes:
                self._arrays[i] = np.array(x)
                self.free_bytes -= x.nbytes
        return [found[i] for i in items]


@dataclass(eq=False)
class ClipReader:
    corpus: Corpus
    augment: Augment
    cache: Cache = field(default_factory=Cache)

    def read(self, request: BatchRequest) -> list[Floats]:
        clips = self.cache.read(request.indices, self.corpus.read_audio)
        if request.speeds is not None:
            sizes = most_samples(self.lengths(request))
            played = zip(map(at_speed, clips, request.speeds), sizes, strict=True)
            clips = [clip[:most] for clip, most in played]
        return [self.sound(clip, request, k) for k, clip in enumerate(clips)]

    def sound(self, samples: Floats, request: BatchRequest, k: int) -> Floats:
        if not self.augment.changes_sound:
            return samples
        return self.augment.sound(samples, request.rng(k, for_audio=True))

    def lengths(self, request: BatchRequest) -> Ints:
        """The frames that the plan allows its items."""
        lengths = self.corpus.input_lengths[request.indices]
        if request.speeds is None:
            return lengths
        return frames_at_speed(lengths, request.speeds, self.corpus.filterbank.extra_frames)


def clip_of(plan: Plan, batch: int, item: int) -> Floats:
    """The samples of an item of this batch, as a loader of the plan would give them."""
    request = BatchRequest.of(plan, batch)
    reader = ClipReader(plan.recorded, plan.augment or Augment())
    return reader.read(request.only(request.indices == item))[0]
