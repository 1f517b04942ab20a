"""Refusing to train a Trainer's model on packed rows unless it keeps the items apart."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from accelerate.utils import extract_model_from_parallel, gather_object, send_to_device
from torch import Tensor
from transformers import PreTrainedModel

from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.corpus.counting import IGNORED
from workbench.errors import WorkbenchError
from workbench.models.pretrained.causal.packing import flattening_obstacle, stands_alone
from workbench.models.pretrained.weights import base_of
from workbench.models.tasks import cannot_pack


def require_packable(model: Any, strategy: Strategy) -> None:
    """As far as the model shows without a batch."""
    if _needs_no_trial(model):
        return
    net = _net_in(model)
    obstacle: str | None = "it does not say that it keeps items apart, with takes_packed = True"
    if isinstance(net, PreTrainedModel):
        obstacle = flattening_obstacle(net)
    if obstacle:
        raise _refusal(model, obstacle, strategy)


def shows_items_apart(trainer: Any, batch: Any, plan: Plan, b: int) -> bool:
    """Try the model on what the collator made of the plan's batch `b`, and refuse it if it leaks.

    False means that no item of this step follows another in its row, so nothing is shown yet.
    """
    if not plan.strategy.packs:  # a collator may join its items all the same
        ranks = plan.world_size
        if plan.batches.sizes[b - b % ranks :][:ranks].max() < 2:
            return False
        if not any(_of_all_ranks(trainer, _joins(batch, len(plan[b])))):
            return True
    require_packable(trainer.model, plan.strategy)  # `model_init` builds another for each run
    if _needs_no_trial(trainer.model):
        return True
    batches = _of_all_ranks(trainer, (batch, b))
    return any(_passes_trial(trainer, one, plan, number) for one, number in batches)


def _of_all_ranks(trainer: Any, own: object) -> list[Any]:
    """A sharded model runs only on all ranks at once, so all try the same."""
    return list(gather_object([own])) if trainer.is_in_train else [own]


def _joins(batch: Any, items: int) -> bool:
    """Several rows without positions may also be those of a collator that leaves items out."""
    if not (isinstance(batch, Mapping) and "input_ids" in batch):
        return False
    rows = len(batch["input_ids"])
    return rows < items and (rows == 1 or "position_ids" in batch)


def _passes_trial(trainer: Any, batch: Any, plan: Plan, b: int) -> bool:
    model, strategy = trainer.model, plan.strategy
    if not (isinstance(batch, Mapping) and "input_ids" in batch):
        raise _refusal(model, "the collator gives no input_ids to try it on", strategy)
    tokens, items = batch["input_ids"], np.count_nonzero(plan.corpus.input_lengths[plan[b]])
    if len(tokens) >= items:
        return False
    places = _places(batch.get("position_ids"))
    if len(places) < items:
        obstacle = "the collator joins items without position_ids that start anew with each"
        raise _refusal(model, obstacle, strategy)
    later = [_unpadded(batch, row, span) for row, span in places if span.start]
    later = [(row, span) for row, span in later if span.stop > span.start]
    if not later:
        return False
    place = max(later, key=lambda one: one[1].stop - one[1].start)
    given = {name: value for name, value in batch.items() if name != "labels"}
    given = send_to_device(given, trainer.accelerator.device)
    autocast = trainer.accelerator.native_amp
    if not stands_alone(model, lambda: model(**given), given["input_ids"], place, autocast):
        obstacle = (
            "in the collator's batches, items do not get the logits that they have alone. A cache "
            "(use_cache) or an attention_mask of ones can be the cause, or else the model's layers"
        )
        raise _refusal(model, obstacle, strategy)
    return True


def _needs_no_trial(model: Any) -> bool:
    """Whisper's clips are joined on purpose, and a user's own model answers for itself."""
    net = _net_in(model)
    if isinstance(net, PreTrainedModel):
        return bool(net.config.model_type == "whisper")
    return bool(getattr(net, "takes_packed", False))


def _net_in(model: Any) -> Any:
    return base_of(extract_model_from_parallel(model, keep_torch_compile=False))


def _places(positions: Tensor | None) -> list[tuple[int, slice]]:
    """Each item's row, and where it lies there."""
    places = []
    for row, own in enumerate([] if positions is None else positions.tolist()):
        starts = np.flatnonzero(np.diff(own) <= 0) + 1
        bounds = [0, *starts.tolist(), len(own)]
        places += [(row, slice(start, stop)) for start, stop in itertools.pairwise(bounds)]
    return places


def _unpadded(batch: Mapping[str, Any], row: int, span: slice) -> tuple[int, slice]:
    """Up to its last label."""
    if "labels" not in batch or batch["labels"].shape != batch["input_ids"].shape:
        return row, span
    labelled = np.flatnonzero((batch["labels"][row, span] != IGNORED).tolist())
    return row, slice(span.start, span.start + 1 + int(labelled.max(initial=-1)))


def _refusal(model: Any, obstacle: str, strategy: Strategy) -> WorkbenchError:
    refusal = cannot_pack(type(_net_in(model)).__name__, obstacle, strategy.input_cap)
    return WorkbenchError(refusal, " with a collator that pads its items, and does not join them")
