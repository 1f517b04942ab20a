"""Trying batch shapes on a model without training it: dry runs and out-of-memory advice."""

import bisect
import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn

from workbench.batching.plan import Plan
from workbench.errors import WorkbenchError
from workbench.loading.collate import Batch
from workbench.models.base import Model

Shape = tuple[int, int, int]


def synthetic_batch(model: Model, n: int, t: int, u: int) -> Batch:
    """A batch without padding, of a plan's shape: T before LFR, and text with its marks."""
    config, device = model.config, next(model.parameters()).device
    vocabulary = min(config.model.vocab_size or 2, config.model.source_vocab_size or 2**31)

    def tokens(width: int) -> torch.Tensor:  # without repeats, so that CTC can align them
        return (1 + torch.arange(width, device=device) % max(1, vocabulary - 1)).repeat(n, 1)

    shifted = None
    if config.model.type == "LM":
        inputs, targets = tokens(t - 1), tokens(t)
    elif config.model.reads_text:
        inputs, targets, shifted = tokens(t), tokens(u)[..., None], tokens(u)
    else:
        size = n, -(-t // config.features.lfr[1]), config.model.input_size or 1
        inputs = torch.rand(size, generator=torch.Generator().manual_seed(0)).to(device)
        targets = tokens(u)
    lengths = (torch.full((n,), side.shape[1], device=device) for side in (inputs, targets))
    return Batch(np.arange(n), inputs, next(lengths), targets, next(lengths), shifted)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError)
        and any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    )


@contextlib.contextmanager
def buffers_kept(model: nn.Module) -> Iterator[None]:
    """Put back running statistics, and leave no gradients."""
    saved = [buffer.clone() for buffer in model.buffers()]
    try:
        yield
    finally:
        model.zero_grad()
        with torch.no_grad():
            for buffer, before in zip(model.buffers(), saved, strict=True):
                buffer.copy_(before)


def _in_tokens(plan: Plan, shape: Shape) -> Shape:
    """A plan that counts characters overstates U, unless the loader pads to its width."""
    corpus, (n, t, u) = plan.corpus, shape
    if corpus.target_unit == "tokens" or corpus._target_ids is None or plan.strategy._static[1]:
        return shape
    tokens = corpus._target_ids.lengths[corpus._row_numbers]
    return n, t, min(u, int(tokens[corpus.input_lengths <= t].max()))


class DryRun:
    """`backward` runs one batch forward and back."""

    def __init__(self, model: Model, backward: Callable[[Batch], object]) -> None:
        self._model, self._backward = model, backward

    def fits(self, shape: Shape) -> bool:
        with buffers_kept(self._model):
            # As in the later batches of an update, the gradients are there already.
            try:
                for weight in self._model.parameters():
                    weight.grad = torch.zeros_like(weight) if weight.requires_grad else None
                self._backward(synthetic_batch(self._model, *shape))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                return False
        return True

    def try_worst(self, plan: Plan, epochs: int, state_copies: int) -> None:
        """Try the worst batches of all epochs, beside the memory that the optimiser will take."""
        reserved = [
            torch.empty_like(w) for w in self._model.parameters() for _ in range(state_copies)
        ]
        worst_of = {_in_tokens(plan, w.shape): w for w in plan._worst(epochs).values()}
        for shape, worst in worst_of.items():
            if not self.fits(shape):
                where = f"the dry run of batch {worst.batch} of epoch {worst.epoch}"
                raise self.explain(shape, where, worst.longest, plan)
        del reserved

    def explain(self, shape: Shape, where: str, longest: str, plan: Plan) -> WorkbenchError:
        """The error for a shape that ran out of memory, with a budget that was tried and fits."""
        (n, t, u), unit = shape, plan.corpus.unit
        fitting = self._most_items(n - 1, t, u)
        budget, found = fitting * t, f"{fitting} such items fit"
        # Longer items may cost more a frame, so the budget has to hold for the longest too.
        _, top, labels = _in_tokens(plan, tuple(plan.shapes[plan.shapes[:, 1].argmax()].tolist()))
        if t < top and (few := self._most_items(budget // top, top, labels)) < budget // top:
            budget, found = few * top or t, f"{found}, and {few} of the longest"
        advice = (
            f"{found}, so a budget of {budget:,} would avoid it "
            f"(--set batching.strategy=Balanced --set batching.budget={budget}"
            + (" batching.oversize=skip" if budget < top else "")
            + (", with a new --out" if self._model.updates else "")
            + ")"
            if fitting
            else f"even one such item does not fit, so no budget helps: leave out {longest} and "
            f"its like (--set data.max_input={t - 1}), or use a smaller model"
        )
        return WorkbenchError(
            f"out of memory in {where}: {n} items × {t:,} {unit} × {u:,} target tokens "
            f"({n * t:,} padded {unit}); {advice}"
        )

    def _most_items(self, limit: int, t: int, u: int) -> int:
        return bisect.bisect(range(1, limit + 1), False, key=lambda n: not self.fits((n, t, u)))
