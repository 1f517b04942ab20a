"""The training loop, the same for one rank or many."""

import functools
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.loading.collate import Batch
from workbench.models.base import Model
from workbench.models.tasks import cannot_pack
from workbench.preparing.job import Job
from workbench.preparing.schedule import learning_rate_at, warn_of_early_end
from workbench.runs.claim import Claim
from workbench.runs.pulse import SLOW_SECONDS
from workbench.training.devices import gpu_kernels
from workbench.training.dry_run import DryRun
from workbench.training.feed import Feed
from workbench.training.group import Group
from workbench.training.health import Health
from workbench.training.state import State
from workbench.training.update import BatchTooLarge, Outcome, Updater, divisor_of, seed_all

#: Scores a model on a job's sets, under names such as "valid/wer"; None if a stop cut it short.
Validate = Callable[[Model, Job, Group, threading.Event], dict[str, float] | None]


class Statistics(NamedTuple):
    """Of one update. Each rank measures its own, and they are summed along with the loss."""

    #: The inputs without their padding, and with it.
    frames: float
    cells: float
    #: In hours of speech, or in tokens.
    data_seen: float
    #: The seconds of waiting for data, divided by the number of ranks.
    wait: float
    bad_items: float
    stop_requests: float


class Training:
    """Built from the last checkpoint, if there is one."""

    def __init__(self, job: Job, group: Group, stop: threading.Event, validate: Validate) -> None:
        self.job, self.config, self.group, self.stop = job, job.config, group, stop
        self.validate, self.collator, self.pulse = validate, job.preprocessor.collator, group.pulse
        claim = None if group.rank else Claim(job.folder)
        self.pulse.at("the building of the model", SLOW_SECONDS)
        device = group.device(self.config)
        seed_all(device, self.config.seed)
        self.model = job.task.build().to(device).train()
        if job.strategy.packs and not self.model.takes_packed:
            name = type(self.model.unwrapped()).__name__
            raise cannot_pack(name, "it has no loss(batch) for them", job.strategy.input_cap)
        self.feed = Feed(job, group, device)
        self.loader, self.update = self.feed.loader, Updater(self.model, group, job.optimizer)
        if not group.rank:
            warn_of_early_end(self.config, self.loader.plan.steps)
        self.dry_run = DryRun(
            job.corpus.model or job.task, self.update, self.pulse, job.strategy.packs
        )
        self.state = State(job, group, self.update, self.feed, claim)
        self.health = Health(job, group, self.model, self.state.skips)
        self.divisor = functools.lru_cache(1)(functools.partial(divisor_of, self.model))
        self.divisor(self.loader.plan)  # now, while slow work is expected

    def run(self) -> bool:
        """Train until the end, or until any rank is asked to stop. Returns whether it finished."""
        try:
            with gpu_kernels(self.config):
                finished = self.train()
            self.state.save()
            if finished:
                self.health.require_success(self.dry_run, self.loader.plan)
        except BaseException:
            self.state.rescue()
            raise
        finally:
            self.dry_run.close()
            self.loader.close()
            self.state.close()
        self.state.log_end(finished)
        return finished

    def train(self) -> bool:
        state = self.state
        if self.config.dry_run and not state.done:
            self.dry_run.start(self.loader.plan, self.group)
        self.pulse.at("the joining of the ranks", SLOW_SECONDS)
        self.update.start()
        self.feed.start_epoch()
        stopping = False
        while True:
            if not self.feed.left:
                self.end_epoch()
            if state.done and self.job.sets and state.scored_at != self.model.updates:
                state.score_due = True
            if state.score_due and (stopping or not self.score()):
                return False
            if state.done or stopping:
                return state.done
            if self.model.updates % self.config.checkpoint_every == 0:
                state.save()
            if self.feed.left:
                stopping = self.step()

    def step(self) -> bool:
        """One update. Returns whether any rank is asked to stop."""
        began, config, state = time.perf_counter(), self.config, self.state
        step = self.model.updates + 1
        self.dry_run.try_later_epochs()
        self.pulse.at(f"the reading of update {step:,}")
        batches = self.feed.take()

        self.pulse.at(f"update {step:,}")
        outcome = self.gradients(batches, step)
        statistics = Statistics(*outcome.sums)
        self.health.note_unaligned(outcome.unaligned)
        if statistics.bad_items:
            self.feed.bad.gather(step)
        skipped = bool(outcome.nonfinite) or not statistics.frames
        if skipped:
            self.health.report_skip(batches, outcome)

        rate = learning_rate_at(config.schedule, step, state.epochs_done / config.epochs)
        divisor = self.divisor(state.plan)
        stopping = statistics.stop_requests > 0
        with state.changing():
            state.half_updated = True
            self.update.apply(outcome, rate, divisor)
            state.skips.add(skipped, not outcome.count)
            seconds = time.perf_counter() - began
            state.advance(len(batches), seconds, statistics.data_seen)
            state.half_updated = False
            if log := state.metrics_log:
                log.add(**statistics._asdict(), seconds=seconds)
                if outcome.usable:
                    log.add(loss=outcome.loss, count=outcome.count)
                due = step == 1 or step % config.log_every == 0
                # The last row is written even without a loss, for its count of skipped updates.
                if (due and log.has_loss) or stopping or state.done:
                    log.write_updates(
                        state.row() | {"rate": self.update.optimizers.first_rate(rate)}
                    )
        return stopping

    def gradients(self, batches: list[Batch], step: int) -> Outcome:
        wait = self.feed.waited / self.group.size

        def while_the_gpu_works() -> Statistics:
            if step != self.config.max_steps and not self.stop.is_set():
                self.pulse.at(f"the reading of update {step + 1:,}")
                if following := self.feed.look_ahead():
                    self.update.copier.start(following)
                self.pulse.at(f"update {step:,}")
            return self.statistics(batches, wait)

        try:
            return self.update.gradients(batches, while_the_gpu_works)
        except BatchTooLarge as error:
            where = f"update {step:,} on rank {self.group.rank}"
            batch, plan = batches[error.number], self.loader.plan
            raise self.dry_run.explain_batch(batch, self.collator, where, plan) from None

    def statistics(self, batches: list[Batch], wait: float) -> Statistics:
        corpus, fills = self.job.corpus, [self.collator.fill_of(batch) for batch in batches]
        items = np.array([i for batch in batches for i in batch.indices.tolist()], np.int64)
        # By the corpus's lengths, so that LFR, stretching and padding make no difference.
        if corpus.unit == "frames":
            data_seen = float(corpus.seconds(items).sum()) / 3600
        else:
            data_seen = float(corpus.input_lengths[items].sum())
        return Statistics(
            frames=sum(real for real, _ in fills),
            cells=sum(cells for _, cells in fills),
            data_seen=data_seen,
            wait=wait,
            bad_items=len(self.feed.bad.found),
            stop_requests=self.stop.is_set(),
        )

    def end_epoch(self) -> None:
        epochs = self.loader.epoch + 1
        self.pulse.at(f"the end of epoch {epochs}", SLOW_SECONDS)
        if not (self.group.rank or self.job.folder.checkpoints()):
            self.state.save()  # an epoch's weights without a checkpoint would look like a deletion
        self.loader.set_epoch(epochs)
        self.feed.start_epoch()
        self.state.end_epoch(epochs)
        self.state.save()

    def score(self) -> bool:
        """Validate. Returns False if a stop cut that short."""
        self.state.save()  # this checkpoint records that the validation is still due
        scores = self.validate(self.model, self.job, self.group, self.stop)
        if scores is not None:
            self.state.record_scores(scores)
        return scores is not None
