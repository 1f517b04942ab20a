"""One update: any number of batches on any number of ranks, with the gradient of one big batch."""

import contextlib
import inspect
import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from workbench.loading.collate import Batch
from workbench.models.base import Model
from workbench.training.group import Group, autocast, half_type
from workbench.training.optim import build_optimizer


class Outcome(NamedTuple):
    #: Sums over all ranks.
    loss: float
    count: float  # type: ignore[assignment]
    #: This rank's loss of each batch.
    totals: list[float]
    #: "loss" or "gradient", if the update was skipped because that is not finite.
    nonfinite: str | None
    #: Whether the weights changed.
    stepped: bool = False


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
        return torch.stack([weight.sum() for weight in self.model.parameters()]).sum() * 0, 0


class Updater:
    """Training and profiling both run this.

    Args:
        skip_nonfinite: if False, such an update does all its work with gradients of 0 instead.
    """

    def __init__(self, model: Model, group: Group, *, skip_nonfinite: bool = True) -> None:
        self.model, self._group, self._skip_nonfinite = model, group, skip_nonfinite
        config, self._device = model.config, next(model.parameters()).device
        self.optimizer = build_optimizer(model, config.optimizer)
        # Losses are sums, so they need less scaling than the usual means.
        fp16 = half_type(config, self._device) == torch.float16
        self.scaler = torch.amp.GradScaler(self._device.type, 2.0**8, enabled=fp16)
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._objective: Any = _Objective(model)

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
        buffers = [buffer.clone() for buffer in self.model.buffers()]
        last = len(batches) - 1
        losses = [self._backward(batch, k, k == last) for k, batch in enumerate(batches)]
        totals, counts = ([float(value) for value in side] for side in zip(*losses, strict=True))
        loss, count = self._group.total([sum(totals), sum(counts)])

        # The ranks have averaged their gradients of summed losses.
        self.scaler.unscale_(self.optimizer)
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        scale = self._group.size / max(count, 1e-9)
        norm = float(nn.utils.get_total_norm(gradients)) * scale
        finite = math.isfinite(loss) and math.isfinite(norm)
        if finite and count:
            clip = self.model.config.clip or math.inf
            torch._foreach_mul_(gradients, scale * min(1, clip / (norm + 1e-6)))
            self._step(learning_rate)
        elif not self._skip_nonfinite:
            torch._foreach_zero_(gradients)
            self._step(learning_rate)
        self.scaler.update()
        self.model.zero_grad()
        # In fp16, a gradient that overflows only tells the scaler to step down.
        if finite or (math.isfinite(loss) and self.scaler.is_enabled()):
            return Outcome(loss, count, totals, None, finite and count > 0)
        for buffer, before in zip(self.model.buffers(), buffers, strict=True):
            buffer.copy_(before)
        return Outcome(0, 0, totals, "gradient" if math.isfinite(loss) else "loss")

    def allocate_gradients(self) -> None:
        """As all but the first batch of an accumulated update find them."""
        for weight in self._weights:
            weight.grad = torch.zeros_like(weight)

    def try_batch(self, batch: Batch) -> None:
        """Forward and back, without the other ranks and without changing a gradient."""
        with autocast(self.model.config, self._device):
            total, _ = self.model.loss(batch.to(self._device))
        torch.autograd.grad(total, self._weights, allow_unused=True)

    def _step(self, learning_rate: float) -> None:
        for settings in self.optimizer.param_groups:
            settings["lr"] = learning_rate
        self.optimizer.step()

    def _backward(self, batch: Batch, number: int, last: bool) -> tuple[Tensor, Tensor | int]:
        seed_all(self._device, self.model.config.seed, self.model.updates, number, self._group.rank)
        quiet = self._group.size > 1 and not last
        try:
            with self._objective.no_sync() if quiet else contextlib.nullcontext():
                with autocast(self.model.config, self._device):
                    total, count = self._objective(batch.to(self._device))
                self.scaler.scale(total).backward()
            return total.detach(), count
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        total = None  # out here, the failed batch's tensors can be freed
        raise BatchTooLarge(number)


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
