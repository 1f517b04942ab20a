"""The quickest strategy that fits a memory size, and the item that stands in its way."""

import bisect
import dataclasses
import html
import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.batching.advice import (
    balanced_advice,
    resized,
    update_size,
    usual_packed,
    why_packed,
)
from workbench.batching.balanced import Balanced
from workbench.batching.compare import usual_budget
from workbench.batching.packed import Packed
from workbench.batching.plan import Plan, plan
from workbench.batching.strategy import Strategy, items_of, require_strategy
from workbench.corpus.corpus import Corpus
from workbench.costs.model import CostModel
from workbench.errors import (
    WorkbenchError,
    plural,
    require_between,
    require_choice,
    require_int,
    some,
)
from workbench.features.lfr import checked_lfr
from workbench.models.build import as_model_sees, config_and_model
from workbench.units import format_bytes, format_seconds, parse_bytes

_KNOBS = {"target_weight", "randomness"}
#: Packed rows have no cap on memory, so it is predicted for so many epochs. Exact packing takes
#: up to this much more than padded batches, which may be all that a cost model has measured.
_PACKED_EPOCHS, _PACKING_MEMORY = 3, 1.15
#: A prediction this far beyond the measured shapes is pointed out.
_TRUSTED_REACH = 1.5
_FEW_SHAPES = 16
#: However small the corpus, batches of this many items are measured, to show what a row adds.
_FEWEST_ROWS = 6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recommendation:
    """What `recommend` returns. Times are for an epoch, memory is for a rank; both are predicted.

    Attributes:
        reason: why this strategy, in one sentence.
        limiting_item: the id of the item that needs the most memory, if it cannot fit or takes
            the room of two or more at the 99th percentile.
        skipped: the ids of the items that cannot fit even alone, which the strategy leaves out.
        current_seconds: the same as `seconds` for the present setting, if one was given.
    """

    strategy: Balanced | Packed
    reason: str
    plan: Plan
    memory: int
    seconds: float
    peak_bytes: int
    limiting_item: str | None
    skipped: tuple[str, ...]
    current_seconds: float | None
    current_peak_bytes: int | None
    notes: tuple[str, ...]

    @property
    def speedup(self) -> float | None:
        """The present setting's epoch time over this one's."""
        if self.current_seconds is None or not self.seconds:
            return None
        return self.current_seconds / self.seconds

    def __repr__(self) -> str:
        ranks = self.plan.world_size
        lines = [
            f"{format_seconds(self.seconds)} an epoch in {self.plan.steps:,} steps on "
            f"{plural(ranks, 'rank')}; peak {format_bytes(self.peak_bytes)} of "
            f"{format_bytes(self.memory)}"
        ]
        if self.current_seconds and self.current_peak_bytes is not None and self.speedup:
            lines.append(
                f"present setting: {format_seconds(self.current_seconds)} an epoch, "
                f"{self.speedup:.2f}× as long; peak {format_bytes(self.current_peak_bytes)}"
            )
            if self.current_peak_bytes > self.memory:
                lines.append("the present setting does not fit")
        wrapped = [
            textwrap.fill(line, 79, initial_indent="  ", subsequent_indent="    ")
            for line in [self.reason, *lines, *self.notes]
        ]
        return "\n".join([repr(self.strategy), *wrapped])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self), quote=False)}</pre>"


def recommend(
    corpus: Corpus,
    memory: int | str,
    *,
    cost: CostModel | None = None,
    model: Any = None,
    world_size: int = 1,
    current: Strategy | None = None,
    headroom: float = 0.1,
    **options: Any,
) -> Recommendation:
    """A `Balanced` whose every batch is as large as fits, with its predicted epoch time.

    Its updates are mixed where that costs little. For a model that is known to take packed rows,
    it is a `Packed` instead, unless there are `options`.

    Args:
        memory: one rank's memory, in bytes or as in "24GiB".
        cost: the model's measurements, from `profile`.
        model: one from `pretrained`, a preset, a config or a module. Without `cost`, a few shapes
            of it are measured now, up to a usual budget. A `cost` is scaled to its LFR.
        current: the present setting, to compare with.
        headroom: the share of `memory` to leave for fragmentation and the model's error.
            `cost.overhead_bytes(world_size)` is set aside too.
        options: further arguments of `Balanced`, such as `max_items`.
    """
    if not isinstance(cost, CostModel) and (cost is not None or model is None):
        raise WorkbenchError(
            f"cost must come from wb.profile or wb.CostModel.load, got {cost!r:.60}; "
            "to have a model measured now, pass it as model="
        )
    if not isinstance(corpus, Corpus) or not len(corpus):
        raise WorkbenchError(f"expected a corpus with items, got {corpus!r}")
    for name in options:
        require_choice("option of Balanced", name, [x.name for x in dataclasses.fields(Balanced)])
    size = parse_bytes(memory)
    corpus, packs = as_model_sees(cost.counted(corpus) if cost and model is None else corpus, model)
    if cost is None:
        cost = _measured(model, corpus)
    if model is not None and cost.lfr:
        cost = cost.at_lfr(checked_lfr(*config_and_model(model, None)[0].features.lfr)[:2])
    overhead = cost.overhead_bytes(require_int("world_size", world_size))
    limit = max(1, int(size * (1 - require_between("headroom", headroom, 0, 0.9))) - overhead)
    uses = {"CUDA": cost.context_bytes, "DDP": world_size > 1}
    aside = f"{format_bytes(overhead)} for " + " and ".join(use for use in uses if uses[use])
    base = Balanced(cost=cost, memory=limit, **options)
    cost.require_unit(corpus)
    items = base.items(corpus)
    needs = cost.bytes_at(base.round_to[0], items.input_widths, items.target_widths)
    order = np.argsort(-needs, kind="stable")
    unfit = order[needs[order] > limit]
    beyond = np.flatnonzero(items.input_widths > (corpus.widths.fixed[0] or np.inf))
    if len(unfit) == len(corpus):
        raise WorkbenchError(
            f"memory={memory!r} holds no item: the smallest needs {format_bytes(needs.min())} with "
            f"the model, and {headroom:.0%} is kept as headroom"
            + (f", and {aside}" if overhead else "")
            + "; use more memory or a smaller model"
        )
    if (len(unfit) or len(beyond)) and "oversize" not in options:
        base = dataclasses.replace(base, oversize="skip")

    best = _packed(corpus, cost, limit, world_size) if packs and not options else None
    if best is None:
        first = plan(corpus, base, world_size=world_size)
        strategy, reason = balanced_advice(first, cost.seconds, tune=not options.keys() & _KNOBS)
        best = dataclasses.replace(first, strategy=strategy)
    else:
        reason = why_packed(best)

    skipped: tuple[str, ...] = ()
    if base.oversize == "skip":
        skipped = tuple(corpus.ids[np.append(unfit, np.setdiff1d(beyond, unfit))].tolist())
    notes = [f"besides the headroom, {aside} is set aside"] if overhead else []
    costliest, why_limiting = order[0], None
    if len(unfit):
        why_limiting = (
            f"it needs {format_bytes(needs[costliest])} alone, and {format_bytes(limit)} is left "
            "after headroom, so shorten or split it"
        )
    elif not best.strategy.packs:
        pair = order[[0, min(len(order) - 1, math.ceil(len(order) / 100))]]
        room, usual = base.limits.room(items.input_widths[pair], items.target_widths[pair], 2**31)
        if 2 * room <= usual:
            why_limiting = (
                f"a batch holds only {room:,} like it, against {usual:,} at the 99th percentile, "
                "and any fixed batch size would have to suit it"
            )
    limiting = str(corpus.ids[costliest]) if why_limiting else None
    if why_limiting:
        notes.append(f"limited by item {limiting} ({_lengths(corpus, costliest)}): {why_limiting}")
    if skipped:
        notes.append(f"left out because they cannot fit alone: {some(skipped)}")
    reach = cost.reach(best)
    if reach > _TRUSTED_REACH:
        notes.append(
            f"batches go {reach:.1f}× beyond the measured shapes; profile with a larger budget"
        )

    present = None
    if current is not None:
        require_strategy(current)
        present = plan(corpus, current.for_ranks(world_size), world_size=world_size)
        missing = len(corpus) - len(np.unique(present.batches.flat()))
        if missing and not corpus.is_weighted:
            notes.append(f"the present setting leaves out {plural(missing, 'item')}")
        if change := resized(update_size(present), update_size(best)):
            notes.append(change)
    assert isinstance(best.strategy, Balanced | Packed)
    return Recommendation(
        strategy=best.strategy,
        reason=reason,
        plan=best,
        memory=size,
        seconds=cost.seconds(best),
        peak_bytes=cost.peak_bytes(best),
        limiting_item=limiting,
        skipped=skipped,
        current_seconds=None if present is None else cost.seconds(present),
        current_peak_bytes=None if present is None else cost.peak_bytes(present),
        notes=tuple(notes),
    )


def _measured(model: Any, corpus: Corpus) -> CostModel:
    from workbench.profiling.profiler import profile  # which imports torch

    typical = int(np.median(items_of(corpus).input_widths))
    budget = max(usual_budget(corpus), _FEWEST_ROWS * typical)
    return profile(model, corpus, budget, shapes=_FEW_SHAPES, repeats=1)


def _packed(corpus: Corpus, cost: CostModel, limit: int, world_size: int) -> Plan | None:
    """The largest packed rows that fit; None if even those that hold the widest item do not."""
    items, window = items_of(corpus), corpus.widths.fixed[0]
    least = window or max(1, int(items.input_widths.max()), int(items.target_widths.max()))
    growth = math.log(max(1.0, items.input_widths.sum() / world_size / least), 1.03)
    budgets = [int(least * 1.03**k) for k in range(int(growth) + 2)]
    margin = 1 if window or cost.packed else _PACKING_MEMORY

    def planned(budget: int, epoch: int = 0) -> Plan:
        return plan(corpus, usual_packed(corpus, budget), world_size=world_size, epoch=epoch)

    def too_large(budget: int) -> bool:
        peaks = (cost.peak_bytes(planned(budget, epoch)) for epoch in range(_PACKED_EPOCHS))
        return any(peak * margin > limit for peak in peaks)

    fitting = bisect.bisect(budgets, False, key=too_large)
    return planned(budgets[fitting - 1]) if fitting else None


def _lengths(corpus: Corpus, item: int) -> str:
    text = f"{corpus.input_lengths[item]:,} {corpus.unit}"
    if corpus.target_lengths is not None:
        text += f", {corpus.target_lengths[item]:,} target {corpus.target_unit}"
    return text
