"""Trying batch shapes on a model without training it: dry runs and out-of-memory advice."""

import bisect
import contextlib
import dataclasses
import itertools
import math
import queue
import threading
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from workbench.arrays import Ints
from workbench.batching.metrics import whole_shape
from workbench.batching.packed import Packed
from workbench.batching.plan import Plan, Worst
from workbench.corpus.counting import Template
from workbench.corpus.labels import label_lengths
from workbench.errors import WorkbenchError
from workbench.loading.collate import Batch, Collator, Shape
from workbench.loading.made_up import item_widths, packed_example, packs_exactly, thinned
from workbench.loading.packed import PackedBatch
from workbench.messages import Message, Option, Settings
from workbench.models.layers import kernels
from workbench.runs.pulse import SLOW_SECONDS, Pulse
from workbench.training.devices import autocast, release_gpu_memory
from workbench.training.group import Group
from workbench.training.update import Updater, is_out_of_memory

#: The dry run looks through the epochs that hold so many items, and these before the first update.
_ITEMS, _ITEMS_AT_ONCE = 50_000_000, 1_500_000
_ABSURD_LOSS = 1e12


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
    if plan.strategy.packs:  # its U is a mean
        assert corpus.target_lengths is not None
        return n, t, math.ceil(u * tokens.sum() / max(1, corpus.target_lengths.sum()))
    return n, t, min(u, int(tokens[corpus.input_lengths <= t].max()))


class DryRun:
    def __init__(self, template: Template, updater: Updater, pulse: Pulse, packed: bool) -> None:
        self._template, self._packed = template, packed
        self._updater, self._model, self._pulse = updater, updater.model, pulse
        self._tried: set[Shape] = set()
        self._later: queue.SimpleQueue[tuple[Plan, dict[str, Worst]]] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._planner: threading.Thread | None = None

    def start(self, plan: Plan, group: Group) -> None:
        """Try the worst batches of the first epochs. The others are planned while training runs."""
        config, updates = self._model.config, self._model.updates
        self._pulse.at("the dry run", SLOW_SECONDS)
        epochs = config.epochs - plan.epoch
        if config.max_steps:
            epochs = 1 + (config.max_steps - updates) * config.accumulate // max(1, plan.steps)
        epochs = max(1, min(epochs, 1000, _ITEMS // len(plan.corpus)))
        first = max(1, min(epochs, _ITEMS_AT_ONCE // len(plan.corpus)))
        group.connect(next(self._model.parameters()).device)
        to_come = [] if updates else self._updater.optimizers.state_to_come()
        if group.size > 1:  # DDP's copy of the gradients
            to_come += [weight for weight in self._model.parameters() if weight.requires_grad]
        self._try(plan, plan.worst_batches(first), to_come)
        # Those batches have had each attention kernel compared with the grouped path. What one
        # rank could not trust, none does.
        kernels.refuse(group.gather(kernels.refusals()))
        if later := range(plan.epoch + first, plan.epoch + epochs):
            self._planner = threading.Thread(target=self._plan, args=(plan, later), daemon=True)

    def try_later_epochs(self) -> None:
        """Between updates: the worst batches of the epochs that have been planned since."""
        if self._planner and not self._planner.ident:
            self._planner.start()
        while not self._later.empty():
            self._try(*self._later.get(), [])

    def close(self) -> None:
        self._closed.set()

    def _plan(self, plan: Plan, epochs: range) -> None:
        worst: dict[str, Worst] = {}
        for epoch in itertools.takewhile(lambda _: not self._closed.is_set(), epochs):
            own = dataclasses.replace(plan, epoch=epoch, done_before=()).worst_batches(1)
            worst |= {k: w for k, w in own.items() if k not in worst or w.size > worst[k].size}
        self._later.put((plan, worst))

    def _try(
        self, plan: Plan, worst_batches: dict[str, Worst], to_come: list[torch.Tensor]
    ) -> None:
        """With memory set aside for a copy of each tensor that is `to_come`."""
        reserved = [torch.empty_like(tensor) for tensor in to_come]
        for worst in worst_batches.values():
            shape, like = _in_tokens(plan, worst.work), None
            if shape in self._tried:
                continue
            if self._packed and packs_exactly(plan.corpus):
                own = plan
                if worst.epoch != plan.epoch:
                    own = dataclasses.replace(plan, epoch=worst.epoch, done_before=())
                like = item_widths(own.corpus)[own[worst.batch]]
            if not self.fits(shape, like):
                where = f"the dry run of batch {worst.batch} of epoch {worst.epoch}"
                raise self.explain(shape, where, worst.longest, plan, like)
            self._tried.add(shape)
        del reserved
        torch.cuda.empty_cache()

    def fits(self, shape: Shape, like: Ints | None = None) -> bool:
        """`like` has the widths of a packed batch's items, whose spread is kept."""
        self._pulse.at("the dry run", SLOW_SECONDS)
        with buffers_kept(self._model), self._model.heaviest():
            try:
                self._updater.allocate_gradients()
                self._updater.try_batch(self._example(shape, like))
                return True
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
        release_gpu_memory()
        return False

    def _example(self, shape: Shape, like: Ints | None) -> Batch:
        if like is None:
            batch: Batch = self._template.example(shape, self._packed)
            return batch
        n, t, u = shape
        widths = thinned(like, max(1, round(len(like) * n * t / like[:, 0].sum())))
        widths[:, 1] = np.ceil(widths[:, 1] * n * u / max(1, widths[:, 1].sum()))
        return packed_example(self._template, widths)

    @torch.no_grad()
    def loss_is_plausible(self, plan: Plan) -> bool:
        """On one made-up item of a usual length, with one label."""
        added, device = plan.corpus.widths.added, next(self._model.parameters()).device
        shape = 1, math.ceil(np.median(plan.work_shapes[:, 1])), 1 + added[1]
        batch = self._template.example(shape, self._packed)
        with buffers_kept(self._model), autocast(self._model.config, device):
            return bool(self._model.loss(batch.to(device)).total.abs() < _ABSURD_LOSS)

    def explain_batch(
        self, batch: Batch, collator: Collator, where: str, plan: Plan
    ) -> WorkbenchError:
        """As `explain`, for a real batch."""
        shape, like = collator.shape_of(batch), None
        if isinstance(batch, PackedBatch):
            shape = batch.work_shape(collator.stride)
            like = item_widths(plan.corpus)[batch.indices] if packs_exactly(plan.corpus) else None
        longest = batch.indices[plan.corpus.input_lengths[batch.indices].argmax()]
        return self.explain(shape, where, plan.corpus.ids[longest], plan, like)

    def explain(
        self, shape: Shape, where: str, longest: str, plan: Plan, like: Ints | None = None
    ) -> WorkbenchError:
        """The error for a shape that ran out of memory, with a budget that was tried and fits."""
        (n, t, u), unit = shape, plan.corpus.unit
        fitting = self._most_items(n - 1, t, u, like)
        budget, evidence = fitting * t, f"{fitting} such items fit"
        # Longer items may cost more a frame, so the budget has to hold for the longest too.
        widest = plan.work_shapes[plan.work_shapes[:, 1].argmax()]
        _, top, labels = _in_tokens(plan, whole_shape(widest))
        if t < top:
            few = self._most_items(budget // top, top, labels)
            if few < budget // top:
                budget, evidence = few * top or t, f"{evidence}, and {few} of the longest"
        keys = {"batching.strategy": "Balanced", "batching.budget": budget}
        keys |= {"batching.oversize": "skip"} if budget < top else {}
        if isinstance(plan.strategy, Packed):
            length = min(budget, plan.strategy.row_length)
            keys = {"batching.row_length": length, "batching.rows": budget // max(1, length)}
        advice = Message(
            f"{evidence}, so a budget of {budget:,} would avoid it (",
            Settings(keys),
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

    def _most_items(self, limit: int, t: int, u: int, like: Ints | None = None) -> int:
        counts = range(1, limit + 1)
        return bisect.bisect(counts, False, key=lambda n: not self.fits((n, t, u), like))
