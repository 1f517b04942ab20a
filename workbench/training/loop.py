"""The training loop, the same for one rank or many."""

import contextlib
import dataclasses
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from workbench.corpus.corpus import seconds_of
from workbench.errors import WorkbenchError, plural, some, warn
from workbench.loading.collate import Batch
from workbench.loading.loader import is_bad
from workbench.loading.packed import PackedBatch
from workbench.loading.state import state_of
from workbench.loading.workers import deaths_deferred
from workbench.migrations import runs as migrations
from workbench.models.base import Model
from workbench.models.tasks import cannot_pack
from workbench.preparing.job import Job
from workbench.preparing.schedule import learning_rate_at, warn_of_early_end
from workbench.runs import checkpoints
from workbench.runs.claim import Claim
from workbench.runs.history import SEEN
from workbench.runs.metrics_log import MetricsLog
from workbench.runs.output import log_line
from workbench.runs.own_code import require_unedited
from workbench.runs.pulse import SLOW_SECONDS
from workbench.training.best import Best
from workbench.training.devices import gpu_kernels
from workbench.training.dry_run import DryRun
from workbench.training.feed import Feed
from workbench.training.group import Group
from workbench.training.skips import Skips, fail
from workbench.training.update import BatchTooLarge, Outcome, Updater, divisor_of, seed_all

_HUGE_WEIGHT = 1e4
#: Scores a model on a job's sets, under names such as "valid/wer"; None if a stop cut it short.
Validate = Callable[[Model, Job, Group, threading.Event], dict[str, float] | None]


class Training:
    """Built from the last checkpoint, if there is one.

    Whatever a checkpoint holds changes only in `_undisturbed`, where no other rank is waited for.
    So the last finished update can be saved at any time, also from another thread.
    """

    def __init__(self, job: Job, group: Group, stop: threading.Event, validate: Validate) -> None:
        self.job, self.config, self.group, self.stop = job, job.config, group, stop
        self.validate, self.collator, self.pulse = validate, job.preprocessor.collator, group.pulse
        self._claim = None if group.rank else Claim(job.folder)
        self.pulse.at("the building of the model", SLOW_SECONDS)
        device = group.device(self.config)
        seed_all(device, self.config.seed)
        self.model = job.task.build().to(device).train()
        if job.strategy.packs and not self.model.takes_packed:
            name = type(self.model.unwrapped()).__name__
            raise cannot_pack(name, "it has no loss(batch) for them", job.strategy.input_cap)
        self.feed = Feed(job, group, device)
        self.loader, self.update = self.feed.loader, Updater(self.model, group)
        if not group.rank:
            warn_of_early_end(self.config, self.loader.plan.steps)
        self.dry_run = DryRun(job.task, self.update, self.pulse, job.strategy.packs)
        self.best, self.skips = Best.of(job, self.model.decodes), Skips()
        #: As the checkpoint had it. A launch without validation passes it on.
        self.earlier_best: dict[str, Any] | None = None
        self.reported = set[int]()
        self.seconds = self.epochs_done = 0.0
        #: The input that all ranks have read so far, in hours of speech or in tokens.
        self.data_seen = 0.0
        self.scored_at, self.score_due, self.saved, logged = -1, False, True, 0
        self._lock, self._whole = threading.RLock(), True
        # Only rank 0 reads and writes the folder, so machines need not share a disk.
        if state := group.share(None if group.rank else self.last_checkpoint()):
            self.restore(state)
            logged = state["metrics_bytes"]
        self.position = self.loader.plan, self.loader.steps_done
        self.divisor = functools.lru_cache(1)(functools.partial(divisor_of, self.model))
        self.divisor(self.loader.plan)
        self.metrics_log = None if group.rank else self.open_log(logged)

    def last_checkpoint(self) -> checkpoints.State | None:
        folder = self.job.folder
        state = checkpoints.newest(folder, set_aside=True)
        if state is None and folder.results():  # the checkpoints were deleted under a restart
            raise folder.cannot_go_on()
        require_unedited(folder.read_record(), self.job.task, folder.read_launch().time)
        column = SEEN[self.job.corpus.unit]
        return state and migrations.checkpoint(state, folder.read_metrics, column)

    def open_log(self, size: int) -> MetricsLog:
        folder, step = self.job.folder, self.model.updates
        if step < ((launch := folder.read_launch()).resumed_from or 0):  # the newest was damaged
            folder.write_launch(replace(launch, resumed_from=step))
        return MetricsLog(folder, size, self.job.corpus.unit, self.config.tensorboard)

    @contextlib.contextmanager
    def _undisturbed(self) -> Iterator[None]:
        with self._lock, deaths_deferred():
            if self._claim:  # every write to the folder comes after this
                self._claim.require()
            yield

    def run(self) -> bool:
        """Train until the end, or until any rank is asked to stop. Returns whether it finished."""
        try:
            with gpu_kernels(self.config):
                finished = self.train()
            self.save()
            if finished:
                self.require_success()
        except BaseException:
            self.rescue()
            raise
        finally:
            self.dry_run.close()
            self.loader.close()
            if self.metrics_log:
                self.metrics_log.close()
        self.say(self.last_words(finished))
        return finished

    def train(self) -> bool:
        if self.config.dry_run and not self.done:
            self.dry_run.start(self.loader.plan, self.group)
        self.pulse.at("the joining of the ranks", SLOW_SECONDS)
        self.update.start()
        self.feed.start_epoch()
        stopping = False
        while True:
            if not self.feed.left:
                self.end_epoch()
            if self.job.sets and self.scored_at != self.model.updates:
                self.score_due |= self.done
            if self.score_due and (stopping or not self.score()):
                return False
            if self.done or stopping:
                return self.done
            if self.model.updates % self.config.checkpoint_every == 0:
                self.save()
            if self.feed.left:
                stopping = self.step()

    def step(self) -> bool:
        """One update. Returns whether any rank is asked to stop."""
        began, config, feed = time.perf_counter(), self.config, self.feed
        step, stride = self.model.updates + 1, self.collator.stride
        self.dry_run.try_later_epochs()
        self.pulse.at(f"the reading of update {step:,}")
        batches, waited = feed.take(), feed.waited / self.group.size

        def meanwhile() -> list[float]:
            """While a GPU is still busy with this update."""
            if step != config.max_steps and not self.stop.is_set():
                self.pulse.at(f"the reading of update {step + 1:,}")
                if following := feed.look_ahead():
                    self.update.copier.start(following)
                self.pulse.at(f"update {step:,}")
            frames = sum(int(batch.input_lengths.sum()) for batch in batches) * stride
            cells = sum(math.prod(batch.inputs.shape[:2]) for batch in batches) * stride
            seen = self.data_in(batches)
            return [frames, cells, seen, waited, len(feed.bad.found), self.stop.is_set()]

        self.pulse.at(f"update {step:,}")
        outcome = self.gradients(batches, meanwhile)
        frames, cells, seen, wait, bad, stops = outcome.sums
        if bad:
            feed.bad.settle(step)
        if skipped := bool(outcome.nonfinite) or not frames:
            self.report_skip(batches, outcome)
        rate = learning_rate_at(config.schedule, step, self.epochs_done / config.epochs)
        divisor = self.divisor(self.position[0])
        with self._undisturbed():
            self._whole = False
            self.update.apply(outcome, rate, divisor)
            self.skips.add(skipped, not outcome.count)
            self.advance(len(batches))
            self.seconds += (took := time.perf_counter() - began)
            self.data_seen += seen
            self._whole = True
            if self.metrics_log:
                self.metrics_log.add(frames=frames, cells=cells, wait=wait, seconds=took)
                if outcome.usable:
                    self.metrics_log.add(loss=outcome.loss, count=outcome.count)
                due = step == 1 or step % config.log_every == 0
                # The last row is written even without a loss, for its count of skipped updates.
                if (due and self.metrics_log.has_loss) or stops or self.done:
                    self.metrics_log.write(self.place() | {"rate": rate})
        return stops > 0

    def data_in(self, batches: list[Batch]) -> float:
        """By the corpus's lengths, so that LFR, stretching and padding make no difference."""
        corpus = self.job.corpus
        items = np.array([i for batch in batches for i in batch.indices.tolist()], np.int64)
        if corpus.unit == "frames":
            return float(seconds_of(corpus, items).sum()) / 3600
        return float(corpus.input_lengths[items].sum())

    def advance(self, steps: int) -> None:
        plan, every = self.position[0], self.config.valid_steps
        self.position, self.saved = (plan, self.position[1] + steps), False
        self.model.updates += 1
        before = sum(world * steps for world, steps in plan.done_before) / plan.world_size
        self.epochs_done = plan.epoch + 1 - self.feed.left / (before + plan.steps)
        self.score_due = bool(self.job.sets and every and self.model.updates % every == 0)

    def gradients(self, batches: list[Batch], meanwhile: Callable[[], list[float]]) -> Outcome:
        """With whatever went wrong put in terms of the corpus."""
        corpus = self.job.corpus
        try:
            outcome = self.update.gradients(batches, meanwhile)
        except BatchTooLarge as error:
            batch = batches[error.number]
            items, shape = batch.indices, self.collator.shape_of(batch)
            if isinstance(batch, PackedBatch):
                shape = batch.work_shape(self.collator.stride)
            longest = corpus.ids[items[corpus.input_lengths[items].argmax()]]
            where = f"update {self.model.updates + 1:,} on rank {self.group.rank}"
            raise self.dry_run.explain(shape, where, longest, self.loader.plan) from None
        if unaligned := sorted(set(outcome.unaligned) - self.reported):
            self.reported.update(unaligned)
            warn(
                f"{type(self.model.unwrapped()).__name__} gives CTC too few frames for the labels "
                f"of {some(corpus.ids[unaligned].tolist())}, which are left out of the loss; "
                "subsample less, or use longer tokens"
            )
        return outcome

    def report_skip(self, batches: list[Batch], outcome: Outcome) -> None:
        """Every rank comes here alike, since they all see the same sums."""
        own = [
            str(name)
            for batch, total in zip(batches, outcome.totals, strict=True)
            if outcome.nonfinite != "loss" or not math.isfinite(total)
            for name in self.job.corpus.ids[batch.indices]
        ]
        names = [name for part in self.group.gather(own) for name in part]
        items = f"its items: {some(names, most=200) or 'none could be read'}"
        fault = f"a non-finite {outcome.nonfinite}" if outcome.nonfinite else "no readable item"
        problem = f"update {self.model.updates + 1:,} has {fault}"
        if outcome.nonfinite and self.config.nonfinite == "error":
            raise WorkbenchError(f"{problem}; {items}")
        self.skips.require_room_for_another(problem, items)
        if outcome.nonfinite and not self.group.rank:
            warn(f"{problem} and is skipped on all ranks; {items}")

    def end_epoch(self) -> None:
        config, folder, done = self.config, self.job.folder, self.loader.epoch + 1
        self.pulse.at(f"the end of epoch {done}", SLOW_SECONDS)
        if not (self.group.rank or folder.checkpoints()):
            self.save()  # an epoch's weights without any checkpoint would look like a deletion
        self.loader.set_epoch(done)
        self.feed.start_epoch()
        with self._undisturbed():
            if config.keep_epochs and not self.group.rank:
                checkpoints.save(folder.epoch(done), {"model": self.update.weights()})
                checkpoints.prune(folder.prunable(folder.epochs()), config.keep_epochs)
            self.position, self.epochs_done, self.saved = (self.loader.plan, 0), done, False
            if self.job.sets and not config.valid_steps and done % config.valid_every == 0:
                self.score_due = True
        self.save()

    def score(self) -> bool:
        """After a checkpoint, which knows that this is still to do. False if it was cut short."""
        self.save()
        step = self.model.updates
        if (scores := self.validate(self.model, self.job, self.group, self.stop)) is None:
            return False
        self.pulse.at(f"the saving of update {step:,}", SLOW_SECONDS)
        assert self.best is not None
        with self._undisturbed():
            best = dataclasses.replace(self.best)
            if not (math.isfinite(value := scores.get(best.name, math.nan)) or self.group.rank):
                warn(
                    f"{best.name} is {value} after update {step:,}; look for bad data with wb.check"
                )
            if best.beaten_by(scores, step) and not self.group.rank:
                about = {"step": step, "score": best.name, "value": best.value}
                checkpoints.save(self.job.folder.best, {"model": self.update.weights()} | about)
            self.best, self.scored_at, self.score_due, self.saved = best, step, False, False
            if self.metrics_log and scores:
                self.metrics_log.write(self.place(), scores)
        return True

    def require_success(self) -> None:
        self.skips.require_few(self.model.updates)
        unaligned, corpus = set().union(*self.group.gather(self.reported)), self.job.corpus
        if 2 * len(unaligned) > len(corpus):
            raise WorkbenchError(
                f"the run has failed: the model gave CTC too few frames for {len(unaligned):,} of "
                f"its {len(corpus):,} items, which it has not learnt; subsample less"
            )
        largest = torch.nn.utils.get_total_norm(list(self.model.parameters()), math.inf)
        # A skip at the very end may be one bad item's, or the first sign of ruined weights.
        suspect = any(self.skips.recent[-1:]) or not largest < _HUGE_WEIGHT
        if suspect and not self.dry_run.loss_is_sound(self.loader.plan):
            fail(
                f"the run has diverged: its loss after update {self.model.updates:,} is NaN or huge"
            )

    def restore(self, state: checkpoints.State) -> None:
        self.update.restore(state, self.job.folder.path)
        self.loader.load_state_dict(self.place_in_plan(state))
        self.feed.bad.restore(state["bad_items"], functools.partial(is_bad, self.loader))
        self.model.updates = state["step"]
        self.seconds, self.epochs_done = state["seconds"], state["epochs_done"]
        self.data_seen = state["data_seen"]
        self.scored_at, self.skips = state["scored_at"], Skips(**state["skips"])
        self.score_due = bool(self.job.sets) and state["score_due"]
        self.earlier_best = state["best"]
        if self.best:
            folder = None if self.group.rank else self.job.folder
            self.best.restore(self.earlier_best, folder, self.model.updates)
        self.say(f"resuming after update {self.model.updates:,}")

    def place_in_plan(self, state: checkpoints.State) -> dict[str, Any]:
        """Corrected labels have other lengths, so the epoch's batches may not be those it had."""
        if state["labels_version"] == self.job.task.labels_version:
            return dict(state["loader"])
        self.loader.set_epoch(state["loader"]["epoch"])
        plan, name = self.loader.plan, self.job.task.name
        if not self.group.rank:
            warn(
                f"the run began with labels that damage {name}, and goes on with corrected ones. "
                "The rest of this epoch is planned anew, so it may repeat or pass over some items. "
                "A new run would learn from the corrected labels alone"
            )
        return state_of(plan, round((state["epochs_done"] - plan.epoch) * plan.steps))

    def save(self) -> None:
        with self._undisturbed():
            if self.saved or self.metrics_log is None:
                return
            step = self.model.updates
            self.pulse.at(f"the saving of update {step:,}", SLOW_SECONDS)
            state = self.update.state() | {
                "step": step,
                "labels_version": self.job.task.labels_version,
                "loader": state_of(*self.position),
                "seconds": self.seconds,
                "data_seen": self.data_seen,
                "epochs_done": self.epochs_done,
                "scored_at": self.scored_at,
                "score_due": self.score_due,
                "best": dataclasses.asdict(self.best) if self.best else self.earlier_best,
                "skips": dataclasses.asdict(self.skips),
                "bad_items": self.feed.bad.state(),
                "metrics_bytes": self.metrics_log.size,
            }
            folder = self.job.folder
            checkpoints.save(folder.checkpoint(step), state)
            checkpoints.prune(folder.prunable(folder.checkpoints()), self.config.keep_checkpoints)
            self.saved = True

    def rescue(self) -> bool:
        """Save the finished updates of a run that cannot go on. Returns whether they are saved."""
        with self._undisturbed():
            if self.saved or self.group.rank:
                return True
            try:
                if not self._whole:
                    raise WorkbenchError("the optimiser was interrupted halfway through a step")
                self.save()
            except Exception as error:
                warn("the updates since the last checkpoint could not be saved: ", error)
                return False
            self.say(f"saved update {self.model.updates:,}")
            return True

    def abandon(self) -> bool:
        """`rescue` from another thread, after which the training can never go on."""
        self._lock.acquire()
        with self.update.bookmark.branch():
            return self.rescue()

    @property
    def out_of_patience(self) -> bool:
        return bool(self.best and self.best.misses >= (self.config.patience or math.inf))

    @property
    def progress(self) -> float:
        if self.out_of_patience:
            return 1
        if self.config.max_steps:
            return min(1, self.model.updates / self.config.max_steps)
        return min(1, self.epochs_done / self.config.epochs)

    @property
    def done(self) -> bool:
        return self.progress >= 1

    def place(self) -> dict[str, Any]:
        return {
            "step": self.model.updates,
            "epoch": max(0, math.ceil(self.epochs_done) - 1),
            "progress": self.progress,
            "seconds": self.seconds,
            "ranks": self.group.size,
            "skipped": self.skips.total + self.skips.empty,
            SEEN[self.job.corpus.unit]: self.data_seen,
        }

    def last_words(self, finished: bool) -> str:
        parts = [f"{'finished' if finished else 'stopped'} after update {self.model.updates:,}"]
        if self.best and self.out_of_patience:
            parts[0] += f", since {plural(self.best.misses, 'validation')} brought no gain"
        if self.best and self.best.value is not None:
            parts.append(str(self.best))
        if idle := self.skips.total + self.skips.empty:
            parts.append(f"skipped updates: {idle:,}")
        if not self.group.rank and (listing := self.job.folder.bad_items).exists():
            bad = len(listing.read_bytes().splitlines())
            parts.append(f"skipped items: {bad:,}, listed in {listing.name}")
        return "; ".join(parts)

    def say(self, message: str) -> None:
        if not self.group.rank:
            log_line(message)
