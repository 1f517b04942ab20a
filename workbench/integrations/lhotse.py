"""Lhotse's cuts as a corpus, and a plan's batches as the CutSets that its datasets take."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from workbench.arrays import Ints
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.units import FRAMES_A_SECOND

#: By each sampler that goes once through one CutSet, what it has of them.
_CUT_SETS: dict[str, Callable[[Any], Any]] = {
    "DynamicBucketingSampler": lambda sampler: sampler.cuts,
    "DynamicCutSampler": lambda sampler: sampler.cuts,
    "BucketingSampler": lambda sampler: sampler.cut_sets,
    "SimpleCutSampler": lambda sampler: [sampler.data_source._orig_items],
}


def holds_cuts(value: object) -> bool:
    module = sys.modules.get("lhotse")
    return module is not None and (isinstance(value, module.CutSet) or is_lhotse_sampler(value))


def is_lhotse_sampler(value: object) -> bool:
    module = sys.modules.get("lhotse.dataset.sampling.base")
    return module is not None and isinstance(value, module.CutSampler)


def frames_of(cuts: Iterable[Any]) -> Ints:
    return np.array([round(cut.duration * FRAMES_A_SECOND) for cut in cuts], np.int64)


def cut_set_of(source: Any) -> Any:
    """A CutSet, or the one that a sampler draws from. Raises unless a plan can be made of it."""
    cuts = source
    if is_lhotse_sampler(source):
        kind = type(source).__name__
        cut_sets = _CUT_SETS[kind](source) if kind in _CUT_SETS else []
        if len(cut_sets) != 1:
            raise WorkbenchError(
                f"this {kind} does more than go once through one CutSet, which a plan would not "
                "do; pass wb.Sampler the cuts that an epoch should hold"
            )
        (cuts,) = cut_sets
    if any(map(_never_ends, _lazy_parts(getattr(cuts, "data", cuts)))):
        raise WorkbenchError("these cuts repeat without end; pass those of one epoch")
    if getattr(cuts, "is_lazy", True) and any(x.is_in_memory for x in islice(cuts, 1)):
        raise WorkbenchError(
            "these cuts are streamed with their data, and a plan would hold it all in memory; "
            "open the shards with wb.read, and load them with wb.Loader"
        )
    return cuts


def _lazy_parts(part: Any) -> Iterator[Any]:
    yield part
    inner = [getattr(part, name, None) for name in ("iterator", "data")]
    for one in filter(lambda one: one is not None, [*inner, *getattr(part, "iterators", ())]):
        yield from _lazy_parts(one)


def _never_ends(part: Any) -> bool:
    kind = type(part).__name__
    return "Infinite" in kind or (kind == "LazyRepeater" and part.times is None)


class Cuts:
    """Those of a CutSet; or of a Lhotse sampler, with its filter and its transforms."""

    def __init__(self, source: Any) -> None:
        cuts, self._transforms = cut_set_of(source), getattr(source, "_transforms", [])
        if is_lhotse_sampler(source):
            cuts = filter(getattr(source, "bucket_samplers", [source])[0]._filter_fn, cuts)
        self._cuts = list(cuts)
        ids = [cut.id for cut in self._cuts]
        self.corpus = Corpus.from_lengths(frames_of(self._cuts), ids=ids).changed(name="the cuts")

    def batch(self, indices: Iterable[int]) -> Any:
        return batch_of([self._cuts[i] for i in indices], self._transforms)


def batch_of(cuts: Iterable[Any], transforms: Iterable[Callable[[Any], Any]] = ()) -> Any:
    batch = sys.modules["lhotse"].CutSet.from_cuts(cuts)
    for transform in transforms:
        batch = transform(batch)
    return batch
