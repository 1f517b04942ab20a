"""Sampling a loader, trying a plan against it, and putting the two into an `Audit`."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch.distributed as dist

from workbench.auditing.fields import Lengths
from workbench.auditing.loaders import LhotseLoading, Loading, is_trainer, loader_of, source_of
from workbench.auditing.prediction import DATA, PADDING, StepCost, parts_of
from workbench.auditing.report import Audit
from workbench.auditing.sample import Sample, Step, Timings, sample_by_index, sample_in_order
from workbench.auditing.trial import Trial, best_plan
from workbench.batching.advice import resized, update_size
from workbench.batching.batches import Batches
from workbench.batching.plan import Plan
from workbench.batching.strategy import items_of
from workbench.errors import WorkbenchError, plural

#: The share of the time that goes to sampling lengths, where a step is to be timed too.
_FOR_LENGTHS = 0.3
#: Without a step, the seconds for which the loader's own pace is measured.
_FOR_PACE = 3.0


def audit_loader(
    loader: Any,
    step: Step | None,
    *,
    lengths: Lengths | None,
    world_size: int | None,
    accumulate: int | None,
    seconds: float,
    names: dict[str, Any],
) -> Audit:
    """`names` are the caller's variables, for the lines to paste."""
    if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        raise WorkbenchError(
            "ranks would take unequal numbers of steps in an audit, and hang; run it in one "
            f"process, with world_size={dist.get_world_size()}"
        )
    deadline = time.monotonic() + seconds
    if is_trainer(loader):
        accumulate = accumulate or loader.args.gradient_accumulation_steps
    source, accumulate = source_of(loader, names, lengths), accumulate or 1
    if source is None:
        sample, theirs = sample_in_order(
            loader_of(loader), step, lengths, seconds if step else seconds / 2
        )
        best = best_plan(sample, world_size or 1, 1)
        return _Findings(sample, best, accumulate, step is not None, theirs).audit()
    world_size = world_size or source.ranks
    variation = source.variation()
    sample = sample_by_index(
        source, world_size * accumulate, seconds * (_FOR_LENGTHS if step else 0.6)
    )
    best = best_plan(sample, world_size, variation)
    trial = Trial(source, sample, step, deadline - time.monotonic() if step else _FOR_PACE)
    if step:
        trial.time_both(best.strategy, world_size)
    else:
        trial.time_loader()
    findings = _Findings(sample, best, accumulate, step is not None, trial.theirs, source, trial)
    return findings.audit(variation)


@dataclasses.dataclass
class _Findings:
    sample: Sample
    best: Plan
    accumulate: int
    has_step: bool
    theirs: Timings
    source: Loading | None = None
    trial: Trial | None = None

    def __post_init__(self) -> None:
        self.corpus, self.world_size = self.sample.corpus, self.best.world_size
        sizes = [len(one.lengths[0]) for one in self.sample.seen]
        batches = Batches.cut(items_of(self.corpus), np.arange(len(self.corpus)), sizes, "")
        self.batches = dataclasses.replace(batches, shapes=self.sample.shapes)
        self.epoch_items = self.sample.epoch_items or len(self.best.corpus)

    def audit(self, variation: float = 1) -> Audit:
        theirs, ours = self._times()
        total, strategy = sum(theirs.values()), self.best.strategy
        found = Audit(
            corpus=self.corpus,
            batches=self.batches,
            strategy=strategy,
            world_size=self.world_size,
            accumulate=self.accumulate,
            shares={part: value / total for part, value in theirs.items()},
            planned={part: value / total for part, value in ours.items()},
            seconds=total if self.has_step and self.sample.epoch_items else None,
            code="",
            notes=(),
            about=self._about(),
        )
        if self.source and self.trial and not self.sample.obstacle:
            found = dataclasses.replace(found, code=self.source.code(strategy, self.trial.workers))
        notes = (*self._on_method(), *self._on_advice(found, variation))
        return dataclasses.replace(found, notes=notes)

    def _times(self) -> tuple[dict[str, float], dict[str, float]]:
        """Of an epoch on one rank, under the loader and under the plan."""
        trial, cost = self.trial, StepCost.usual(self.corpus.unit)
        timings = [self.theirs, trial.ours if trial else self.theirs]
        if self.has_step:
            more = [*trial.ours.batches, *trial.small.batches] if trial else []
            cost = StepCost.fit([*self.theirs.batches, *more])
        results = []
        for corpus, batches, timed in zip(
            (self.corpus, self.best.corpus), (self.batches, self.best.batches), timings, strict=True
        ):
            own = cost.scaled_to(timed.batches) if self.has_step else cost
            parts = parts_of(corpus, batches, own, self.world_size, self.accumulate)
            if self.has_step:
                parts[DATA] = timed.wait_by_size * corpus.input_lengths.sum() / self.world_size
            results.append({k: float(v * self.epoch_items / len(corpus)) for k, v in parts.items()})
            if timed.upkeep and self.has_step and not self._keeps_workers:
                results[-1][DATA] += float(np.mean(timed.upkeep))
        if self.has_step:
            steps = len(self.batches) * self.epoch_items / len(self.corpus) / self.world_size
            results[0][DATA] += self.sample.choosing * steps  # a sampler runs in the loop's process
        return results[0], results[1]

    @property
    def _keeps_workers(self) -> bool:
        return bool(self.source and self.source.loader.persistent_workers)

    def _about(self) -> str:
        items, epoch = len(self.corpus), self.sample.epoch_items
        part = "a sample" if epoch is None else f"{min(1, items / epoch):.0%} of an epoch"
        largest = int(self.batches.shapes[:, :2].prod(axis=1).max())
        return (
            f"{plural(len(self.batches), 'batch')} ({part}), the largest of {largest:,} padded "
            f"{self.corpus.unit}, on {plural(self.world_size, 'rank')}"
        )

    def _on_method(self) -> Iterator[str]:
        inputs, *targets = self.sample.sides
        found = f"Input lengths are from {inputs.source}"
        if inputs.unit == "samples":
            found += (
                ", in frames of 10 ms"
                if isinstance(self.source, LhotseLoading)
                else ", in frames of 160 samples"
            )
        yield found + "".join(f"; target lengths from {side.source}" for side in targets) + "."
        if not self.has_step:
            pace = self.theirs.wait_by_size * self.corpus.input_lengths.sum() / len(self.batches)
            yield (
                "Pass step=, a function that trains on one batch, to have the times measured. The "
                f"loader alone takes {1000 * pace:,.1f} ms a batch, and a quicker step waits."
            )
        elif self.trial is None:
            yield "Only the loader's own batches could be timed, so the plan's time is from a fit."
        if self.source is None and len(self.corpus) != self.sample.epoch_items:
            yield "The sample is the start of an epoch, which misleads if the loader sorts."
        if self.world_size > 1:
            yield (
                "Ranks are simulated: each takes the next batch, and exchanging gradients takes "
                "no time."
            )

    def _on_advice(self, found: Audit, variation: float) -> Iterator[str]:
        strategy, trial = found.strategy, self.trial
        if strategy.pad_to and strategy.pad_to[0]:
            yield (
                f"The collator pads every batch to {strategy.pad_to[0]:,} {self.corpus.unit}, "
                "which no sampler changes. Pad to the longest item instead. Whisper needs that "
                "width, and wb.launch(wb.pretrained(...)) fills it with several items."
            )
        if self.source and trial and trial.workers != self.source.workers:
            yield f"The gain includes that of num_workers={trial.workers}."
        if found.planned.get(DATA, 0) * found.gain > 0.25:
            yield (
                f"Even then, {found.planned[DATA] * found.gain:.0%} of the time is waiting for "
                "data. That needs more workers and cores, quicker storage or stored features."
            )
        if self.sample.obstacle:
            yield f"There are no lines to paste, since {self.sample.obstacle}."
            yield f"The best plan is wb.{strategy!r}."
        if not found.is_worthwhile:
            return
        if variation > 1:
            yield f"The budget leaves room for items that grow {variation:.2f} times between reads."
        after = update_size(self.best) * self.accumulate
        if change := resized(found.update_size(self.world_size), after):
            yield change
        if found.shares[PADDING] - found.planned[PADDING] > 0.1:
            yield (
                "The gain is in time for an epoch. Batches of like lengths may learn a little less "
                "in each, so check your validation score."
            )
