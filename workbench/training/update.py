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

from workbench.batching.plan import Plan
from workbench.errors import WorkbenchError, some, warn
from workbench.loading.collate import Batch
from workbench.models.base import Model
from workbench.models.custom import Custom
from workbench.training.dry_run import DryRun, is_out_of_memory
from workbench.training.group import Group, autocast, half_type
from workbench.training.optim import build_optimizer

_MOST_SKIPS_IN_A_ROW = 10


class Outcome(NamedTuple):
    """Sums over all ranks. Both are 0 for an update that was skipped."""

    loss: float
    weight: float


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
    def __init__(self, model: Model, plan: Plan, group: Group) -> None:
        self.model, self._plan, self._corpus, self._group = model, plan, plan.corpus, group
        config, self._device = model.config, next(model.parameters()).device
        self.optimizer = build_optimizer(model, config.optimizer)
        # Losses are sums, so they need less scaling than the usual means.
        fp16 = half_type(config, self._device) == torch.float16
        self.scaler = torch.amp.GradScaler(self._device.type, 2.0**8, enabled=fp16)
        self.dry_run = DryRun(model, self._try)
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._skips = 0
        self._reported: set[int] = set()
        self._objective: Any = None

    def start(self) -> None:
        """Join the other ranks. Until then, `dry_run` can try batches without them."""
        self._objective = _Objective(self.model)
        if isinstance(self.model, Custom):
            self.model.unaligned.clear()  # of the dry run's made-up batches
        if self._group.size > 1:
            # Each rank keeps its own running statistics. Newer torch has renamed that option.
            known = inspect.signature(DistributedDataParallel).parameters
            sync = (
                "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
            )
            options: dict[str, Any] = {sync: False}
            self._objective = DistributedDataParallel(
                self._objective, find_unused_parameters=isinstance(self.model, Custom), **options
            )
        if self.model.config.compile:
            self._objective.compile()

    def __call__(self, batches: Sequence[Batch], learning_rate: float) -> Outcome:
        buffers = [buffer.clone() for buffer in self.model.buffers()]
        losses = [
            self._backward(batch, k, k == len(batches) - 1) for k, batch in enumerate(batches)
        ]
        self._report_unaligned()
        totals, counts = ([float(value) for value in side] for side in zip(*losses, strict=True))
        loss, count = self._group.total([sum(totals), sum(counts)])

        # The ranks have averaged their gradients of summed losses.
        self.scaler.unscale_(self.optimizer)
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        scale = self._group.size / max(count, 1e-9)
        norm = float(nn.utils.get_total_norm(gradients)) * scale
        sound = math.isfinite(loss) and math.isfinite(norm)
        if sound and count:
            clip = self.model.config.clip or math.inf
            torch._foreach_mul_(gradients, scale * min(1, clip / (norm + 1e-6)))
            for settings in self.optimizer.param_groups:
                settings["lr"] = learning_rate
            self.optimizer.step()
            self._skips = 0
        self.scaler.update()
        self.model.zero_grad()
        # In fp16, a gradient that overflows only tells the scaler to step down.
        if not sound and not (math.isfinite(loss) and self.scaler.is_enabled()):
            for buffer, before in zip(self.model.buffers(), buffers, strict=True):
                buffer.copy_(before)
            self._skip(batches, totals, "gradient" if math.isfinite(loss) else "loss")
            return Outcome(0, 0)
        return Outcome(loss, count)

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
        raise self._out_of_memory(batch)

    def _report_unaligned(self) -> None:
        if isinstance(self.model, Custom) and (new := self.model.unaligned - self._reported):
            self._reported |= new
            warn(
                f"{type(self.model.module).__name__} gives CTC too few frames for the labels of "
                f"{some(self._corpus.ids[sorted(new)].tolist())}, which are left out of the loss; "
                "subsample less, or use longer tokens"
            )

    def _try(self, batch: Batch) -> None:
        with autocast(self.model.config, self._device):
            total, _ = self.model.loss(batch)
        # Not `backward`, which would call on ranks that are not trying this batch.
        torch.autograd.grad(total, self._weights, allow_unused=True)

    def _out_of_memory(self, batch: Batch) -> WorkbenchError:
        corpus, config = self._corpus, self.model.config
        longest = batch.indices[corpus.input_lengths[batch.indices].argmax()]
        rows, width = batch.inputs.shape[:2]
        width *= 1 if config.model.reads_text else config.features.lfr[1]
        shape = rows, width + (config.model.type == "LM"), batch.targets.shape[1]
        where = f"update {self.model.updates + 1:,} on rank {self._group.rank}"
        return self.dry_run.explain(shape, where, corpus.ids[longest], self._plan)

    def _skip(self, batches: Sequence[Batch], totals: list[float], what: str) -> None:
        """Every rank comes here alike, since they all see the same sums and gradients."""
        own = [
            str(name)
            for batch, total in zip(batches, totals, strict=True)
            if what == "gradient" or not math.isfinite(total)
            for name in self._corpus.ids[batch.indices]
        ]
        names = [name for part in self._group.gather(own) for name in part]
        problem = f"update {self.model.updates + 1:,} has a non-finite {what}"
        items = f"its items: {some(names, most=200)}"
        self._skips += 1
        if self.model.config.nonfinite == "error":
            raise WorkbenchError(f"{problem}; {items}")
        if self._skips >= _MOST_SKIPS_IN_A_ROW:
            raise WorkbenchError(
                f"{problem}, for the {self._skips}th time in a row; lower the learning rate, or "
                f"look for bad data with wb.check; {items}"
            )
        if not self._group.rank:
            warn(f"{problem} and is skipped on all ranks; {items}")


def seed_all(device: torch.device, *key: int) -> None:
    """Randomness that follows from a place in the run, so that a checkpoint need store none."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 (for users' models)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
