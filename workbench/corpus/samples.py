"""A few items' sound, by which a run tells its corpus from, say, a noisy copy with equal lists."""

import contextlib

import numpy as np

from workbench.corpus.corpus import Corpus

#: An item's position, and the mean and standard deviation of its features.
Sample = tuple[int, float, float]
_ITEMS = 16
#: Of the standard deviation. Another decoder, or compressed features, stay within this.
_TOLERANCE = 0.02


def samples_of(corpus: Corpus) -> list[Sample]:
    """None of text, which its digest covers, or of a source that varies from read to read."""
    if corpus.unit != "frames":
        return []
    items = range(0, len(corpus), -(-len(corpus) // _ITEMS))
    first, second = ([_measure(corpus, item) for item in items] for _ in range(2))
    return [sample for sample in first if sample] if first == second else []


def sounds_different(corpus: Corpus, samples: list[Sample]) -> bool:
    """Whether over a quarter of these items differ. A few may have been mended, or lost."""
    different = 0
    for item, mean, deviation in samples:
        if now := _measure(corpus, item):
            change = max(abs(now[1] - mean), abs(now[2] - deviation))
            different += change > _TOLERANCE * deviation
    return 4 * different > len(samples)


def _measure(corpus: Corpus, item: int) -> Sample | None:
    with contextlib.suppress(Exception):  # training will report a bad item
        features = corpus.features(item).astype(np.float64)
        if features.size and np.isfinite(features).all():
            return item, float(features.mean()), float(features.std())
    return None
