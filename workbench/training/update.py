"""One update: any number of batches on any number of ranks, with the gradient of one big batch."""

import contextlib
import dataclasses
import inspect
import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from workbench.batching.plan import Plan
from workbench.loading.collate import Batch
from workbench.models.base import Model
from workbench.preparing.optimizer import OwnOptimizer
from workbench.runs.checkpoints import load_weights
from workbench.training.devices import Bookmark, Copier, autocast, read_together, uses_fp16
from workbench.training.group import Group
from workbench.training.optimizers import Optimizers

#: Losses are sums, so in fp16 they need less scaling than the usual means.
_FIRST_SCALE = 2.0**8
#: A gradient that is not finite even at this scale has not merely overflowed.
_LEAST_SCALE = 2.0**-12


class Outcome(NamedTuple):
    #: Sums over all ranks.
    loss: float
    count: float  # type: ignore[assignment]
    #: This rank's loss of each batch, and the items that its model left out of them.
    totals: list[float]
    unaligned: list[int]
    #: "loss" or "gradient", if that is not finite.
    nonfinite: str | None
    #: Of the gradients before `apply`, which are the ranks' mean of summed losses.
    norm: float
    #: What `meanwhile` returned, summed over all ranks.
    sums: list[float]

    @property
    def usable(self) -> bool:
        return self.nonfinite is None and self.count > 0


class BatchTooLarge(MemoryError):
    """Batch `number` of an update ran out of memory."""

    def __init__(self, number: int) -> None:
        super().__init__("out of memory")
        self.number = number


class _Objective(nn.Module):
    """The loss as a `forward`, which is what DistributedDataParallel and torch.compile wrap."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor | int]:
        if len(batch.indices):
            total, count = self.model.loss(batch)
            return total, count
        # A rank without items still has to take part in the exchange of every gradient.
        sums = [weight.sum() for weight in self.model.parameters() if weight.requires_grad]
        return torch.stack(sums).sum() * 0, 0


class Updater:
    """Training and profiling both run this.

    Args:
        skip_nonfinite: if False, such an update does all its work with gradients of 0 instead.
    """

    def __init__(
        self,
        model: Model,
        group: Group,
        optimizer: OwnOptimizer | None = None,
        *,
        skip_nonfinite: bool = True,
    ) -> None:
        self.model, self._group, self._skip_nonfinite = model, group, skip_nonfinite
        config, self._device = model.config, next(model.parameters()).device
        self.optimizers = Optimizers(model, optimizer)
        fp16 = uses_fp16(model, config, self._device)
        self.scaler = torch.amp.GradScaler(self._device.type, _FIRST_SCALE, enabled=fp16)
        self.copier = Copier(self._device)
        self._parameters = dict(model.named_parameters(remove_duplicate=False))
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._objective: Any = _Objective(model)
        self._buffers: dict[str, Tensor] = {}
        self._rescaled = False
        self._snapshot_buffers()

    def start(self) -> None:
        """Join the other ranks, and compile. Until then, batches can be tried alone."""
        if self._group.size > 1:
            # Each rank keeps its own running statistics. Newer torch has renamed that option.
            known = inspect.signature(DistributedDataParallel).parameters
            sync = (
                "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
            )
            options: dict[str, Any] = {sync: False}
            self._objective = DistributedDataParallel(
                self._objective, find_unused_parameters=not self.model.uses_all_weights, **options
            )
        if self.model.config.compile:
            self._objective.compile()

    def __call__(self, batches: Sequence[Batch], learning_rate: float) -> Outcome:
        outcome = self.gradients(batches)
        self.apply(outcome, learning_rate)
        return outcome

    def gradients(
        self, batches: Sequence[Batch], meanwhile: Callable[[], Sequence[float]] = list
    ) -> Outcome:
        """The part that needs the other ranks.

        It waits for a GPU once, and calls `meanwhile` before that.
        """
        outcome, self._rescaled = self._attempt(batches, meanwhile), False
        if not (outcome.nonfinite and self.scaler.is_enabled() and self._skip_nonfinite):
            return outcome
        # An overflow in fp16 goes away at a lower scale, so the update is tried again there.
        first = scale = self.scaler.get_scale()
        was_stable = self.scaler.state_dict()["_growth_tracker"] > 0
        while outcome.nonfinite == "gradient" and scale > _LEAST_SCALE:
            self._undo()
            scale /= 2
            self._rescale(scale)
            outcome = self._attempt(batches, list)._replace(sums=outcome.sums)
        # An outlier must not leave the scale so low that ordinary gradients underflow.
        is_outlier = was_stable and scale < first / 8
        self._rescale(first if outcome.nonfinite or is_outlier else first / 2)
        return outcome

    def apply(self, outcome: Outcome, learning_rate: float, divisor: float | None = None) -> None:
        """The summed loss is divided by `divisor`, or else by its own count."""
        gradients = self._gradients()
        if outcome.usable:
            scale = self._group.size / (divisor or outcome.count)
            clip = self.model.config.clip or math.inf
            torch._foreach_mul_(gradients, scale * min(1, clip / (outcome.norm * scale + 1e-6)))
            self.optimizers.step(learning_rate)
        elif not self._skip_nonfinite:
            torch._foreach_zero_(gradients)
            self.optimizers.step(learning_rate)
        if not self._rescaled:
            self.scaler.update()
        if outcome.nonfinite:
            self._undo()
        self.model.zero_grad()
        self._snapshot_buffers()

    def weights(self) -> dict[str, Any]:
        """The model's state after the last `apply`, whatever forward passes have run since."""
        state = self.model.state_dict()
        for name, value in (self._parameters | self._buffers).items():
            # A frozen weight may be held in 16 bits, where the state has it unrounded.
            if name in state and value.dtype == state[name].dtype:
                state[name] = value.detach()
        return state

    def state(self) -> dict[str, Any]:
        own = {"model": self.weights(), "scaler": self.scaler.state_dict()}
        return own | self.optimizers.state()

    def restore(self, state: dict[str, Any], origin: object) -> None:
        load_weights(self.model, state, origin)
        self.optimizers.restore(state, origin)
        if state["scaler"].get("scale", 0) >= _LEAST_SCALE:
            self.scaler.load_state_dict(state["scaler"])
        self._snapshot_buffers()

    def _attempt(
        self, batches: Sequence[Batch], meanwhile: Callable[[], Sequence[float]]
    ) -> Outcome:
        # Three values a batch, which stay on the device until all are read at once.
        pending = [value for k in range(len(batches)) for value in self._backward(batches, k)]
        self.scaler.unscale_(self.optimizers)  # type: ignore[arg-type]
        pending.append(nn.utils.get_total_norm(self._gradients()))
        to_sum = meanwhile()
        with self._group.waiting():
            *values, (norm,) = read_together(pending)
        totals = [total for (total,) in values[0::3]]
        counts = [count for (count,) in values[1::3]]
        unaligned = [
            int(index)
            for batch, mask in zip(batches, values[2::3], strict=True)
            for index in itertools.compress(batch.indices, mask)
        ]
        loss, count, norms, *sums = self._group.total([sum(totals), sum(counts), norm, *to_sum])
        nonfinite = None
        if not math.isfinite(loss):
            nonfinite = "loss"
        elif not math.isfinite(norms):
            nonfinite = "gradient"
        return Outcome(loss, count, totals, unaligned, nonfinite, norm, sums)

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self._weights if weight.grad is not None]

    def _snapshot_buffers(self) -> None:
        """Running statistics change in every forward pass, so those of an update are kept."""
        now = {k: one.detach() for k, one in self.model.named_buffers(remove_duplicate=False)}
        if _layout(now) != _layout(self._buffers):
            self._buffers = {name: buffer.clone() for name, buffer in now.items()}
        elif now:
            torch._foreach_copy_([*self._buffers.values()], [*now.values()])
        self.bookmark = Bookmark(self._device)

    def _undo(self) -> None:
        self.model.zero_grad()
        for name, buffer in self.model.named_buffers():
            if name in self._buffers and buffer.shape == self._buffers[name].shape:
                buffer.detach().copy_(self._buffers[name])

    def _rescale(self, scale: float) -> None:
        self.scaler.update()  # which clears its record of this attempt
        self.scaler.update(scale)
        self._rescaled = True

    def allocate_gradients(self) -> None:
        """As all but the first batch of an accumulated update find them."""
        for weight in self._weights:
            weight.grad = torch.zeros_like(weight)

    def try_batch(self, batch: Batch) -> None:
        """Forward and back, without the other ranks and without changing a gradient."""
        with autocast(self.model.config, self._device):
            total, _ = self.model.loss(batch.to(self._device))
        torch.autograd.grad(total, self._weights, allow_unused=True)

    def _backward(self, batches: Sequence[Batch], number: int) -> list[Tensor | float]:
        """The batch's loss, its count, and which of its rows the model left out."""
        seed_all(self._device, self.model.config.seed, self.model.updates, number, self._group.rank)
        self._group.pulse.advance()
        last, self.model.unaligned = number == len(batches) - 1, None
        accumulating = self._group.size > 1 and not last
        try:
            with self._objective.no_sync() if accumulating else contextlib.nullcontext():
                batch = self.copier.fetch(batches[number])
                if not last:
                    self.copier.start(batches[number + 1])
                with autocast(self.model.config, self._device):
                    total, count = self._objective(batch)
                with contextlib.nullcontext() if accumulating else self._group.waiting():
                    self.scaler.scale(total).backward()
            unaligned = self.model.unaligned
            return [total.detach(), count, 0 if unaligned is None else unaligned]
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        total = None  # out here, the failed batch's tensors can be freed
        raise BatchTooLarge(number)


def _layout(tensors: dict[str, Tensor]) -> list[object]:
    return [(name, tensor.shape, tensor.dtype) for name, tensor in tensors.items()]


def seed_all(device: torch.device, *key: int) -> None:
    """Randomness that follows from a place in the run, so that a checkpoint need store none."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 (for users' models)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError)
        and any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    )


def divisor_of(model: Model, plan: Plan) -> float | None:
    """What the summed loss of this epoch's updates is divided by; None for each one's count."""
    choice = model.config.divide_by
    if choice != "mean":
        return None if choice == "update" else choice
    whole = dataclasses.replace(plan, done_before=()) if plan.done_before else plan
    return model.count_in(whole) / max(1, whole.steps / model.config.accumulate)
