"""A sample of a loader's batches, and the times that some batches take in the user's loop."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from workbench.arrays import Ints
from workbench.auditing.fields import Example, Lengths, Side, fields_of, find_sides
from workbench.auditing.loaders import PROBES, Loading, Seen, seen_in
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import Widths
from workbench.errors import WorkbenchError

Step = Callable[[Any], object]
#: From a batch's number in its pass and the batch, to its shape and size as `Timed` has them.
Measure = Callable[[int, Any], tuple[Sequence[int], int]]


class Timed(NamedTuple):
    shape: Sequence[int]
    #: Its input without padding, which is what takes time to read.
    size: int
    #: In seconds. The wait is None while workers start, and their first batches come at once.
    step: float
    wait: float | None


@dataclass
class Timings:
    batches: list[Timed] = field(default_factory=list)
    #: The seconds that each pass took to start its workers, and to end them.
    upkeep: list[float] = field(default_factory=list)

    def add(self, batches: Iterable[Any], measure: Measure, step: Step | None, ahead: int) -> None:
        """One pass over batches, of which so many are read `ahead` at its start."""
        asked, spare = time.perf_counter(), 0.0
        for number, batch in enumerate(batches):
            waited = time.perf_counter() - asked
            shape, size = measure(number, batch)
            began = time.perf_counter()
            if step:
                step(batch)
            returned = time.perf_counter()
            if step and torch.cuda.is_initialized():
                torch.cuda.synchronize()
            if ahead and not number:
                self.upkeep.append(waited)
            wait = max(0, waited - spare) if number >= ahead else None
            asked = time.perf_counter()
            # The user's loop would fetch the next batch while the GPU ends this one.
            spare = asked - returned
            self.batches.append(Timed(shape, size, asked - began, wait))
        if ahead and self.upkeep:
            self.upkeep[-1] += time.perf_counter() - asked

    @property
    def wait_by_size(self) -> float:
        known = [(one.wait, one.size) for one in self.batches if one.wait is not None]
        return sum(wait for wait, _ in known) / max(1, sum(size for _, size in known))


@dataclass
class Sample:
    """Runs of consecutive batches, each of which makes an update."""

    sides: list[Side]
    seen: list[Seen]
    #: The items of an epoch on all ranks, if that is known.
    epoch_items: int | None
    #: Of a loader that reads by index: each batch's keys, and its sampler's seconds for a batch.
    keys: list[Sequence[Any]] = field(default_factory=list)
    choosing: float = 0.0
    #: Why no plan can take the loader's place.
    obstacle: str | None = None

    @functools.cached_property
    def corpus(self) -> Corpus:
        return corpus_of(self.sides, [one.lengths for one in self.seen])

    @property
    def shapes(self) -> Ints:
        return np.array([one.shape for one in self.seen], np.int64)


def corpus_of(sides: Sequence[Side], batches: Iterable[Sequence[Ints]]) -> Corpus:
    """The lengths are as they lie in the tensors, so no token is to be added to them."""
    lengths = [np.concatenate(side) for side in zip(*batches, strict=True)]
    unit = "tokens" if sides[0].unit == "tokens" else "frames"
    corpus = Corpus.from_lengths(*lengths, unit=unit)
    return corpus.with_widths(Widths()).changed(name="the loader's items")


def until(deadline: float, items: Iterable[Any], least: int = 1) -> Iterator[Any]:
    """Those that come before this time on the monotonic clock, and `least` in any case."""
    for count, item in enumerate(items, 1):
        yield item
        if count >= least and time.monotonic() > deadline:
            return


def sample_by_index(source: Loading, run: int, seconds: float) -> Sample:
    """Runs from all over the epoch, since a sampler may begin with its longest items."""
    began, batches = time.monotonic(), source.batches_of_keys()
    epoch = [batch for batch in until(began + seconds / 3, batches) if len(batch)]
    if not epoch:
        raise WorkbenchError("the loader gave no batch")
    choosing, is_whole = (time.monotonic() - began) / len(epoch), next(batches, None) is None
    runs = np.random.default_rng(0).permutation(len(epoch) // run)
    order = np.append(runs[:, None] * run + np.arange(run), range(len(runs) * run, len(epoch)))
    keys = [epoch[int(number)] for number in order]
    seen = list(until(began + seconds, source.mapped(source.see, keys), least=2))
    items = sum(map(len, epoch)) * source.ranks if is_whole else None
    obstacle = source.obstacle(epoch, is_whole)
    return Sample(source.sides, seen, items, keys[: len(seen)], choosing, obstacle)


def sample_in_order(
    loader: Iterable[Any], step: Step | None, lengths: Lengths | None, seconds: float
) -> tuple[Sample, Timings]:
    """Of a loader that can only be iterated over, perhaps only once."""
    deadline, batches = time.monotonic() + seconds, iter(loader)
    first = list(itertools.islice(batches, PROBES))
    if not first:
        raise WorkbenchError("the loader gave no batch")
    sides = find_sides([Example(batch, fields_of(batch), []) for batch in first], lengths)
    seen: list[Seen] = []

    def measure(_: int, batch: Any) -> tuple[Sequence[int], int]:
        seen.append(seen_in(batch, sides))
        return seen[-1].shape, int(seen[-1].lengths[0].sum())

    timings = Timings()
    timings.add(until(deadline, itertools.chain(first, batches), least=2), measure, step, PROBES)
    timings.upkeep.clear()
    if step and len(timings.batches) > 1:
        del timings.batches[0]  # which warmed up
    count = len(seen) if time.monotonic() <= deadline else _length_of(loader)
    items = count and round(sum(len(one.lengths[0]) for one in seen) * count / len(seen))
    obstacle = (
        "its batches cannot be made anew by index. A map-style dataset takes wb.Sampler, and "
        "wb.read opens manifests and shards for wb.Loader"
    )
    return Sample(sides, seen, items, obstacle=obstacle), timings


def _length_of(loader: object) -> int | None:
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except TypeError:  # a DataLoader has the method even where its dataset has not
        return None
