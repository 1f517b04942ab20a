"""Whether a loader or a batch sampler, perhaps of the user's own, is built on a `Sampler`."""

import gc
import inspect
from types import ModuleType
from typing import Any

from torch.utils.data import BatchSampler, DataLoader

from workbench.loading.sampler import PlanSampler

_MOST_REFERENCES = 8


def draws_on(source: Any, sampler: PlanSampler) -> bool:
    """Whether it is the sampler, holds it, or names it in its `__iter__`."""
    if isinstance(source, PlanSampler) or type(source) is BatchSampler:
        return source is sampler
    level = [source, getattr(type(source), "__iter__", None)]
    seen: set[int] = set()
    for _ in range(_MOST_REFERENCES):
        new = {id(one): one for one in level if gc.is_tracked(one) and id(one) not in seen}
        if id(sampler) in new:
            return True
        seen.update(new)
        level = [part for one in new.values() for part in _parts(one)]
    return False


def _parts(thing: Any) -> list[Any]:
    if issubclass(type(thing), DataLoader):  # and not its dataset, which may be millions of objects
        return [thing.batch_sampler, thing.sampler]
    if inspect.isfunction(thing):
        named = [thing.__globals__.get(name) for name in thing.__code__.co_names]
        return [*named, thing.__closure__]
    return [] if isinstance(thing, type | ModuleType) else gc.get_referents(thing)
