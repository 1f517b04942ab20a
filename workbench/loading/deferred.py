"""Batches that hold audio until they are on their device, where their features are computed.

The collator is given frames' numbers in place of their features. So it orders, stacks, pads and
packs them as it always does, and the device has only to look each number up.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.arrays import Floats, Ints
from workbench.augmentation.distortion import MASKED, Distort, Distortion
from workbench.features.on_device import FrontEnd
from workbench.loading.collate import Batch, Deferred, Extracted, as_tensor

#: Numbers in float32 are exact for twice as many frames, which leaves room for stretching.
_MOST_FRAMES = 2**23


def can_defer(front_end: FrontEnd, clips: Sequence[Floats], most_frames: Ints) -> bool:
    return most_frames.sum() < _MOST_FRAMES and all(map(front_end.takes, clips))


def deferred(
    front_end: FrontEnd,
    clips: Sequence[Floats],
    most_frames: Ints,
    distorts: Sequence[Distort],
    collate: Callable[[Sequence[Any]], Batch],
) -> Batch:
    """There is a way to distort each clip's features, or none for any."""
    samples, spans = front_end.laid_out(clips, most_frames)
    given: dict[str, Any] = {"samples": samples, "spans": spans, **front_end.tables}
    bins = given["triangles"].shape[1]
    firsts = 1 + np.cumsum(spans) - spans
    places, bands, inputs, number = [np.zeros(1, np.int64)], [], [], 1
    for k, (clip, count, first) in enumerate(zip(clips, spans[::2], firsts[::2], strict=True)):
        real = front_end.real_frames(clip, count)
        own = distorts[k](real, bins) if distorts else Distortion(np.arange(real), np.arange(bins))
        times = np.append(own.times, np.arange(real, front_end.width).clip(max=count - 1))
        places.append(np.where(times == MASKED, 0, first + times))
        bands.append(1 + own.bands)
        numbers = np.arange(number, number + len(times), dtype=np.float32)[:, None]
        inputs.append(Extracted(numbers, real) if front_end.width else numbers)
        number += len(times)
    batch = collate(inputs)
    given["frames"] = as_tensor(np.concatenate(places)[batch.inputs.numpy().astype(np.intp)])
    if distorts:
        given["bands"] = np.array(bands)
    no_features = batch.inputs.new_empty(*batch.inputs.shape[:2], 0)
    return dataclasses.replace(batch, inputs=no_features, deferred=Deferred(front_end, given))
