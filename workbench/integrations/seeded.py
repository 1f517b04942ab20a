"""Random numbers for reading and collating that depend only on a batch's place in the plan.

Masking and augmentation in a user's dataset or collator then come out the same after a resume,
and with any number of workers.
"""

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from workbench.loading.sampler import Items, PlanSampler

_WORKER_OPTIONS = (
    *("num_workers", "persistent_workers", "prefetch_factor", "multiprocessing_context"),
    *("worker_init_fn", "timeout", "in_order", "pin_memory"),
)


class SeededSampler(PlanSampler):
    """Each batch brings a seed along."""

    def __iter__(self) -> Iterator[list[int]]:
        for step, batch in enumerate(super().__iter__(), self.first_step):
            indices, place = cast(Items, batch), (self.epoch, step, self.rank)
            entropy = np.random.SeedSequence(self.plan.seed, spawn_key=place)
            indices.seed = int(entropy.generate_state(1)[0])
            yield indices


def seeded_like(own: DataLoader[Any], sampler: PlanSampler) -> DataLoader[Any]:
    """A DataLoader on the sampler, with the dataset, the collator and the workers of `own`."""
    return DataLoader(
        _Collated(own.dataset, own.collate_fn),
        batch_sampler=sampler,
        collate_fn=_unchanged,
        generator=torch.Generator(),  # or starting a pass would draw from dropout's numbers
        **{name: getattr(own, name) for name in _WORKER_OPTIONS if hasattr(own, name)},
    )


class _Collated(Dataset[Any]):
    def __init__(self, dataset: Any, collate: Any) -> None:
        self._dataset, self._collate = dataset, collate

    def __getitems__(self, indices: Items) -> Any:
        collate = self._collate
        inner = getattr(collate, "data_collator", None)
        if indices.row_sizes and inner:
            # The Trainer's wrapper, which removes unused columns, makes a plain list again.
            collate = copy.copy(collate)
            collate.data_collator = lambda samples: inner(indices.holding(samples))
        with _seeded(indices.seed):
            return collate(indices.read_from(self._dataset))


def _unchanged(batch: Any) -> Any:
    return batch


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch's CPU, and put them back after."""
    before = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    random.seed(seed)
    # Given the same seed, NumPy would draw Python's numbers or torch's.
    np.random.seed([seed, 1])  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])  # noqa: NPY002
        torch.set_rng_state(before[2])
