"""The kinds of loader: how each is sampled, and the lines that put a plan in its place."""

import contextlib
import copy
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    SubsetRandomSampler,
)

from workbench.arrays import Ints
from workbench.auditing.fields import Example, Lengths, Side, fields_of, find_sides
from workbench.batching.strategy import Strategy
from workbench.errors import WorkbenchError, cause_of
from workbench.integrations import lhotse
from workbench.loading.sampler import Items
from workbench.loading.spawning import PortableLoader
from workbench.loading.workers import unchanged
from workbench.units import FRAMES_A_SECOND

#: Batches of these sizes show where a loader has its lengths. No axis equals them all by chance.
_PROBED_SIZES = (6, 3, 5, 2)
PROBES = len(_PROBED_SIZES)
#: Those of a DataLoader that say how it works, rather than what it reads.
_SETTINGS = ("pin_memory", "timeout", "worker_init_fn")
_WORKER_SETTINGS = ("prefetch_factor", "multiprocessing_context", "persistent_workers")
#: For what no variable holds. A usual name might be that of the validation loader.
_UNNAMED = {"loader": "AUDITED_LOADER", "trainer": "AUDITED_TRAINER"}


class Seen(NamedTuple):
    """One batch."""

    #: Each item's input length, and any target length.
    lengths: list[Ints]
    #: (n, T, U) with its padding.
    shape: tuple[int, int, int]


def seen_in(batch: Any, sides: Sequence[Side]) -> Seen:
    fields = fields_of(batch)
    inputs, *targets = (side.measure(batch, fields) for side in sides)
    first = sides[0]
    rows = fields[first.name].shape[0 if first.axis else 1] if first.name else len(inputs.lengths)
    shape = rows, inputs.width, targets[0].width if targets else 0
    return Seen([side.lengths for side in (inputs, *targets)], shape)


@contextlib.contextmanager
def _collating_anew() -> Iterator[None]:
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:
        raise WorkbenchError(
            "a plan needs a collator that makes one padded batch of any items, and drops none. "
            f"Yours fails on an item alone, or on a new choice of them: {cause_of(error)}. "
            "To audit the batches as they come, pass iter(loader)"
        ) from error


class Loading:
    """A DataLoader that reads items by index, so that any batch can be made of them.

    `name` is the code that stands for it in the user's script.
    """

    _batch_size: int | None = 1

    def __init__(self, loader: Any, name: str, lengths: Lengths | None) -> None:
        self.given, self.name, self._lengths = loader, name, lengths
        self.loader = getattr(loader, "base_dataloader", loader)  # Accelerate's
        self.workers: int = self.loader.num_workers
        self.sides = self._find_sides()

    def _find_sides(self) -> list[Side]:
        examples, probed = [], iter(self._probed())
        read = [self._read(list(itertools.islice(probed, size))) for size in _PROBED_SIZES]
        with _collating_anew():
            for items in read:
                batch = self._collate(items)
                alone = [fields_of(self._collate([item])) for item in items]
                examples.append(Example(batch, fields_of(batch), alone))
            return find_sides(examples, self._lengths)

    def _probed(self) -> list[int]:
        places = np.linspace(0, len(self.loader.dataset) - 1, sum(_PROBED_SIZES))
        return [int(place) for place in np.random.default_rng(0).permutation(places)]

    def _read(self, indices: Sequence[int]) -> list[Any]:
        return list(Items(indices).read_from(self.loader.dataset))

    def _collate(self, items: list[Any]) -> Any:
        """Of copies, since a collator may take its items apart."""
        return self.loader.collate_fn([copy.copy(item) for item in items])

    @property
    def sampler(self) -> Any:
        return self.loader.batch_sampler

    @property
    def ranks(self) -> int:
        """Of which it gives one's share."""
        return int(getattr(self.loader.sampler, "num_replicas", 1))

    def batches_of_keys(self) -> Iterator[Sequence[Any]]:
        """An epoch's batches, without reading an item."""
        return map(list, self.sampler)

    def see(self, keys: Sequence[Any]) -> Seen:
        items = self._read(keys)
        return Seen(self._lengths_of(items), seen_in(self._collate(items), self.sides).shape)

    def lengths(self, keys: Sequence[Any]) -> list[Ints]:
        return self._lengths_of(self._read(keys))

    def _lengths_of(self, items: list[Any]) -> list[Ints]:
        """A collator may sort its items, so each one's length is that of a batch of it alone."""
        with _collating_anew():
            alone = [seen_in(self._collate([item]), self.sides).lengths for item in items]
        return [np.array([own.sum() for own in side]) for side in zip(*alone, strict=True)]

    def variation(self) -> float:
        """How many times as long an item may be at its next reading, as under random speeds."""
        first, second = (self.lengths(self._probed())[0].clip(1) for _ in range(2))
        return float(np.maximum(first / second, second / first).max())

    def mapped(self, work: Callable[[Any], Any], batches: Sequence[Sequence[Any]]) -> Iterable[Any]:
        """What `work` makes of each batch's keys, on as many workers as the loader has."""
        options: dict[str, Any] = self._options(self.workers) | {"pin_memory": False}
        return PortableLoader(_Mapped(work, batches), None, collate_fn=unchanged, **options)

    def loading(self, batches: Sequence[Sequence[Any]], workers: int) -> Iterable[Any]:
        """These batches, as the user's step gets them."""
        loader = PortableLoader(
            self.loader.dataset,
            collate_fn=self.loader.collate_fn,
            **self._sampling(batches),
            **self._options(workers),
        )
        device = getattr(self.given, "device", None) if self.given is not self.loader else None
        if device is None:
            return loader
        return (sys.modules["accelerate.utils"].send_to_device(x, device) for x in loader)

    def _sampling(self, batches: Sequence[Sequence[Any]]) -> dict[str, Any]:
        return {"batch_sampler": batches}

    def _options(self, workers: int) -> dict[str, Any]:
        names = _SETTINGS + (_WORKER_SETTINGS[:2] if workers and self.workers else ())
        return {name: getattr(self.loader, name) for name in names} | {"num_workers": workers}

    def obstacle(self, epoch: Sequence[Sequence[Any]], is_whole: bool) -> str | None:
        """Why a plan of the whole dataset would not stand for this epoch of its sampler."""
        drawn = [key for batch in epoch for key in batch]
        if not all(hasattr(key, "__index__") for key in drawn):
            return "its sampler gives other keys than indices"
        if isinstance(self.loader.sampler, SubsetRandomSampler):
            return None
        if self.ranks > 1 and type(self.loader.sampler) is not DistributedSampler:
            return "one rank's share does not show which items its sampler draws, or how often"
        if len(set(map(int, drawn))) < 0.99 * len(drawn) - self.ranks:
            return "its sampler draws some items several times; wb.mix weighs corpora in a plan"
        if not is_whole:
            return "its sampler's epoch did not end in time to see which items it holds"
        # What `drop_last` leaves out is other items in each epoch.
        drops_last = type(self.sampler) is BatchSampler and self.sampler.drop_last
        return self.why_partial(len(self.sampler.sampler) if drops_last else len(drawn))

    def why_partial(self, drawn: int) -> str | None:
        """The obstacle, if a rank that draws so many items leaves some of the dataset out."""
        if (drawn + 1) * self.ranks > len(self.loader.dataset):
            return None
        return (
            f"its sampler draws {drawn:,} of the dataset's {len(self.loader.dataset):,} items, "
            "and a plan would train on all; load a torch Subset of it instead"
        )

    def code(self, strategy: Strategy, workers: int) -> str:
        lines = [f"strategy = wb.{strategy!r}", *self._lines(workers)]
        if self.name in _UNNAMED.values():
            lines.insert(0, f"# Write your own name for what you audited in place of {self.name}.")
        return "\n".join(sorted(lines, key=lambda line: not line.startswith("from ")))

    def _lines(self, workers: int) -> list[str]:
        name = self.name
        lines, imported = [], "DataLoader"
        if isinstance(self.loader.sampler, SubsetRandomSampler):
            imported = "DataLoader, Subset"
            subset = f"Subset({name}.dataset, {name}.sampler.indices)"
            lines += self._new_loader(workers, subset)
        lines += [self._corpus(name), "sampler = wb.Sampler(corpus, strategy)"]
        lines += self._new_loader(workers, f"{name}.dataset", "batch_sampler=sampler")
        if self.given is not self.loader:
            lines.append(f"{name} = wb.integrations.AccelerateLoader(accelerator, {name})")
        else:
            lines.append("# Call sampler.set_epoch(epoch) before each epoch.")
        return [f"from torch.utils.data import {imported}", *lines]

    def _corpus(self, source: str) -> str:
        how = "" if self._lengths is None else f", lengths={self._lengths!r}"
        if callable(self._lengths):
            own = getattr(self._lengths, "__name__", "")
            how = f", lengths={own if own.isidentifier() else 'your_lengths_function'}"
        return f"corpus = wb.lengths_of({source}{how})  # reads every item once"

    def _new_loader(self, workers: int, *first: str) -> list[str]:
        usual = DataLoader(_Mapped(len, []), self._batch_size, num_workers=min(1, self.workers))
        changed = (
            key
            for key in ("collate_fn", *_SETTINGS, *_WORKER_SETTINGS)
            if getattr(self.loader, key) != getattr(usual, key)
        )
        arguments = [*first, *(f"{key}={self.name}.{key}" for key in changed)]
        arguments += [f"num_workers={workers}"] if workers else []
        return [f"{self.name} = DataLoader(", *(f"    {one}," for one in arguments), ")"]


class _Mapped(Dataset[Any]):
    def __init__(self, work: Callable[[Any], Any], batches: Sequence[Sequence[Any]]) -> None:
        self._work, self._batches = work, batches

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, number: int) -> Any:
        return self._work(self._batches[number])


class TrainerLoading(Loading):
    """The loader of a transformers Trainer, whose `name` is the trainer's."""

    def _lines(self, workers: int) -> list[str]:
        lines = [self._corpus(self.name), f"wb.use_batches({self.name}, corpus, strategy)"]
        if workers != self.workers:
            lines.append(f"{self.name}.args.dataloader_num_workers = {workers}")
        return lines


class LhotseLoading(Loading):
    """A DataLoader on a Lhotse sampler, whose keys are cuts and tell their own lengths."""

    _batch_size = None

    def _find_sides(self) -> list[Side]:
        if self.sampler._just_restored_state:
            raise WorkbenchError("an audit would use up the sampler's restored position")
        probed = list(itertools.islice(self.batches_of_keys(), PROBES))
        if not probed:
            raise WorkbenchError("the loader gave no batch")
        batches = [self._load(cuts) for cuts in probed]
        sides = find_sides([Example(x, fields_of(x), []) for x in batches], self._lengths)[:1]
        ends = (x.end for cut in itertools.chain(*probed) for x in cut.supervisions[-1:])
        frames = FRAMES_A_SECOND * sum(ends) or sum(lhotse.frames_of(x).sum() for x in probed)
        #: The frames of 10 ms in one of its own, whatever the features or the sample rate.
        self._scale = frames / sum(seen_in(batch, sides).lengths[0].sum() for batch in batches)
        return sides

    def _load(self, cuts: Sequence[Any]) -> Any:
        return self.loader.collate_fn(self.loader.dataset[lhotse.batch_of(cuts)])

    @property
    def sampler(self) -> Any:
        return self.loader.sampler

    @property
    def ranks(self) -> int:
        return int(self.sampler.world_size)

    def see(self, keys: Sequence[Any]) -> Seen:
        """A change of speed in the dataset is no padding, and a plan's cuts would get it too."""
        lengths, seen = lhotse.frames_of(keys), seen_in(self._load(keys), self.sides)
        rows, width, _ = seen.shape
        is_longest = rows == len(keys) and width <= seen.lengths[0].max() + 2
        return Seen(
            [lengths], (rows, lengths.max() if is_longest else round(width * self._scale), 0)
        )

    def _sampling(self, batches: Sequence[Sequence[Any]]) -> dict[str, Any]:
        return {"sampler": [lhotse.batch_of(cuts) for cuts in batches], "batch_size": None}

    def obstacle(self, epoch: Sequence[Sequence[Any]], is_whole: bool) -> str | None:
        return None

    def variation(self) -> float:
        return 1

    def _lines(self, workers: int) -> list[str]:
        first = f"{self.name}.dataset", "sampler=sampler", "batch_size=None"
        return [
            "from torch.utils.data import DataLoader",
            f"sampler = wb.Sampler({self.name}.sampler, strategy)",
            *self._new_loader(workers, *first),
            "# Call sampler.set_epoch(epoch) before each epoch.",
        ]


def is_trainer(value: object) -> bool:
    module = sys.modules.get("transformers.trainer")
    return module is not None and isinstance(value, module.Trainer)


def loader_of(given: Any) -> Any:
    return given.get_train_dataloader() if is_trainer(given) else given


def source_of(loader: Any, names: dict[str, Any], lengths: Lengths | None) -> Loading | None:
    """None for what can only be iterated over. `names` are the caller's variables."""

    def name_of(is_it: Callable[[Any], bool], kind: str) -> str:
        found = (name for name, value in names.items() if name[0] != "_" and is_it(value))
        return next(found, _UNNAMED[kind])

    def has_made_it(value: Any) -> bool:
        return is_trainer(value) and any(x is loader for x in value.accelerator._dataloaders)

    given, loader = loader, loader_of(loader)
    base = getattr(loader, "base_dataloader", loader)
    if not isinstance(base, DataLoader) or isinstance(base.dataset, IterableDataset):
        return None
    if type(base).__iter__ is not DataLoader.__iter__:  # which may do more to a batch
        return None
    name = name_of(lambda value: value is given, "loader")
    if lhotse.is_lhotse_sampler(base.sampler) and base.batch_sampler is None:
        try:
            lhotse.cut_set_of(base.sampler)
        except WorkbenchError:  # no plan can stand for it
            return None
        return LhotseLoading(loader, name, lengths)
    if base.batch_sampler is None or not isinstance(base.dataset, Sized):
        return None
    try:
        base.dataset[0]
    except (LookupError, TypeError):  # it has keys of its own, or no items
        return None
    starts_workers = getattr(base.worker_init_fn, "func", None)
    if is_trainer(given) or getattr(starts_workers, "__module__", "").startswith("transformers."):
        return TrainerLoading(loader, name_of(has_made_it, "trainer"), lengths)
    return Loading(loader, name, lengths)


def require_loader(loader: object) -> None:
    if lhotse.holds_cuts(loader):
        raise WorkbenchError(
            "an audit needs the batches as your step gets them; pass DataLoader(dataset, "
            "sampler=sampler, batch_size=None)"
        )
    if not is_trainer(loader) and (
        isinstance(loader, str | Mapping) or not isinstance(loader, Iterable)
    ):
        raise WorkbenchError(
            f"expected a DataLoader, a Trainer or any iterable of batches, got {loader!r:.60}"
        )
