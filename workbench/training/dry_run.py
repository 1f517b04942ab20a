"""Trying batch shapes on a model without training it: dry runs and out-of-memory advice."""

import bisect
import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from workbench.batching.plan import Plan
from workbench.corpus.labels import label_lengths
from workbench.errors import WorkbenchError
from workbench.loading.collate import Shape
from workbench.messages import Message, Option, Settings
from workbench.models.tasks import Task
from workbench.training.update import Updater, is_out_of_memory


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
    tokens = label_lengths(corpus)
    if corpus.target_unit == "tokens" or tokens is None or plan.strategy.static_widths[1]:
        return shape
    return n, t, min(u, int(tokens[corpus.input_lengths <= t].max()))


class DryRun:
    def __init__(self, task: Task, updater: Updater) -> None:
        self._task, self._updater, self._model = task, updater, updater.model

    def fits(self, shape: Shape) -> bool:
        with buffers_kept(self._model):
            try:
                self._updater.allocate_gradients()
                self._updater.try_batch(self._task.example(shape))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                return False
            finally:
                self._model.unaligned.clear()  # of a made-up batch
        return True

    def try_worst(self, plan: Plan, epochs: int, state_copies: int) -> None:
        """Try the worst batches of all epochs, beside the memory that the optimiser will take."""
        reserved = [
            torch.empty_like(w) for w in self._model.parameters() for _ in range(state_copies)
        ]
        worst_of = {_in_tokens(plan, w.shape): w for w in plan.worst_batches(epochs).values()}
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
        keys = {"batching.strategy": "Balanced", "batching.budget": budget}
        advice = Message(
            f"{found}, so a budget of {budget:,} would avoid it (",
            Settings(keys | ({"batching.oversize": "skip"} if budget < top else {})),
            Message(", with a new ", Option("out")) if self._model.updates else "",
        )
        if not fitting:
            advice = Message(
                "even one such item does not fit, so no budget helps: use a smaller model, or "
                f"leave out {longest} and its like (",
                Settings({"data.max_input": t - 1}),
            )
        return WorkbenchError(
            f"out of memory in {where}: {n} items × {t:,} {unit} × {u:,} target tokens "
            f"({n * t:,} padded {unit}); ",
            advice,
            ")",
        )

    def _most_items(self, limit: int, t: int, u: int) -> int:
        return bisect.bisect(range(1, limit + 1), False, key=lambda n: not self.fits((n, t, u)))
