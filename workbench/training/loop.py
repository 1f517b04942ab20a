"""The training loop, the same for one rank or many."""

import itertools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from workbench.errors import WorkbenchError, some, warn
from workbench.loading.collate import Batch
from workbench.loading.loader import Loader
from workbench.models.base import Model
from workbench.runs.metrics_log import MetricsLog
from workbench.training import checkpoints
from workbench.training.dry_run import DryRun
from workbench.training.group import Group
from workbench.training.job import Job
from workbench.training.schedule import learning_rate_at
from workbench.training.update import BatchTooLarge, Outcome, Updater, seed_all

#: The dry run looks through as many epochs as can be planned in a few seconds.
_DRY_RUN_ITEMS = 50_000_000
_MOST_SKIPS_IN_A_ROW = 10
#: Scores a model on a job's sets, under names such as "valid/wer".
Validate = Callable[[Model, Job, Group], dict[str, float]]


class Training:
    """Built from the last checkpoint, if there is one."""

    def __init__(self, job: Job, group: Group, stop: threading.Event, validate: Validate) -> None:
        self.job, self.config, self.group, self.stop = job, job.config, group, stop
        self.validate, self.collator = validate, job.preprocessor.collator
        device = group.device(self.config)
        seed_all(device, self.config.seed)
        self.model = job.task.build().to(device).train()
        self.loader = Loader(
            job.corpus,
            job.strategy,
            rank=group.rank,
            world_size=group.size,
            augment=job.augment,
            worker_init_fn=_outlast_sigterm,
            **job.options,
            **job.preprocessor.loader_options(self.config.data),
        )
        self.update = Updater(self.model, group)
        self.dry_run = DryRun(job.task, self.update)
        self.skips, self.reported = 0, set[int]()
        self.seconds = self.learning_rate = self.epochs_done = 0.0
        self.scored_at, self.saved_at, logged = -1, -1, 0
        # Only rank 0 reads and writes the folder, so machines need not share a disk.
        if state := group.share(None if group.rank else checkpoints.newest(job.folder, True)):
            self.model.load_state_dict(state["model"])
            self.update.optimizer.load_state_dict(state["optimizer"])
            self.update.scaler.load_state_dict(state["scaler"] or self.update.scaler.state_dict())
            self.loader.load_state_dict(state["loader"])
            self.model.updates = self.saved_at = state["step"]
            self.seconds, self.epochs_done = state["seconds"], state["epochs_done"]
            self.scored_at, logged = state["scored_at"], state["metrics_bytes"]
            self.say(f"resuming after update {self.model.updates:,}")
        self.metrics_log = (
            None if group.rank else MetricsLog(job.folder.metrics, logged, job.corpus.unit)
        )

    def run(self) -> bool:
        """Train until the end, or until any rank is asked to stop. Returns whether it finished."""
        config, loader = self.config, self.loader
        if config.dry_run and self.progress < 1:
            self.try_worst_batches()
        self.update.start()
        stopping = False
        while self.progress < 1 and not stopping:
            left, batches = len(loader), iter(loader)
            while left and self.progress < 1 and not stopping:
                count = min(left, config.accumulate)
                left -= count
                stopping = self.step(batches, count, left)
                if left and self.model.updates % config.checkpoint_every == 0:
                    self.save()
            if not left:
                self.end_epoch()
        finished = self.progress >= 1
        if finished and self.scored_at != self.model.updates:
            self.score()
        if self.saved_at != self.model.updates:
            self.save()
        self.say(f"{'finished' if finished else 'stopped'} after update {self.model.updates:,}")
        loader.close()
        return finished

    def step(self, source: Iterator[Batch], count: int, left: int) -> bool:
        """One update of `count` batches, with `left` steps to go in the epoch."""
        began, config = time.perf_counter(), self.config
        batches = list(itertools.islice(source, count))
        waited = time.perf_counter() - began
        step = self.model.updates + 1
        self.learning_rate = learning_rate_at(
            config.schedule, step, self.epochs_done / config.epochs
        )
        loss, weight, *_ = self.checked_update(batches)
        self.model.updates = step

        plan = self.loader.plan
        before = sum(world * steps for world, steps in plan.done_before) / plan.world_size
        self.epochs_done = plan.epoch + 1 - left / (before + plan.steps)
        stride = self.collator.stride
        frames = sum(int(batch.input_lengths.sum()) for batch in batches) * stride
        cells = sum(math.prod(batch.inputs.shape[:2]) for batch in batches) * stride
        frames_in_all, cells_in_all, wait, stops = self.group.total(
            [frames, cells, waited / self.group.size, self.stop.is_set()]
        )
        took = time.perf_counter() - began
        self.seconds += took
        if self.metrics_log:
            self.metrics_log.add(loss=loss, count=weight, frames=frames_in_all, cells=cells_in_all)
            self.metrics_log.add(wait=wait, seconds=took)
            if step == 1 or step % config.log_every == 0 or stops or self.progress >= 1:
                self.metrics_log.write(self.place() | {"rate": self.learning_rate})
        return stops > 0

    def checked_update(self, batches: list[Batch]) -> Outcome:
        """The update, with whatever went wrong in it put in terms of the corpus."""
        corpus, update = self.job.corpus, f"update {self.model.updates + 1:,}"
        try:
            outcome = self.update(batches, self.learning_rate)
        except BatchTooLarge as error:
            batch = batches[error.number]
            items, shape = batch.indices, self.collator.shape_of(batch)
            longest = corpus.ids[items[corpus.input_lengths[items].argmax()]]
            where = f"{update} on rank {self.group.rank}"
            raise self.dry_run.explain(shape, where, longest, self.loader.plan) from None
        if unaligned := sorted(self.model.unaligned - self.reported):
            self.reported.update(unaligned)
            warn(
                f"{type(self.model.unwrapped()).__name__} gives CTC too few frames for the labels "
                f"of {some(corpus.ids[unaligned].tolist())}, which are left out of the loss; "
                "subsample less, or use longer tokens"
            )
        if outcome.nonfinite:
            self.skips += 1
            self.report_skip(batches, outcome, f"{update} has a non-finite {outcome.nonfinite}")
        elif outcome.stepped:
            self.skips = 0
        return outcome

    def report_skip(self, batches: list[Batch], outcome: Outcome, problem: str) -> None:
        """Every rank comes here alike, since they all see the same sums and gradients."""
        own = [
            str(name)
            for batch, total in zip(batches, outcome.totals, strict=True)
            if outcome.nonfinite == "gradient" or not math.isfinite(total)
            for name in self.job.corpus.ids[batch.indices]
        ]
        names = [name for part in self.group.gather(own) for name in part]
        items = f"its items: {some(names, most=200)}"
        if self.config.nonfinite == "error":
            raise WorkbenchError(f"{problem}; {items}")
        if self.skips >= _MOST_SKIPS_IN_A_ROW:
            raise WorkbenchError(
                f"{problem}, for the {self.skips}th time in a row; lower the learning rate, or "
                f"look for bad data with wb.check; {items}"
            )
        if not self.group.rank:
            warn(f"{problem} and is skipped on all ranks; {items}")

    def end_epoch(self) -> None:
        config, folder, done = self.config, self.job.folder, self.loader.epoch + 1
        self.epochs_done = done
        if done % config.valid_every == 0 or self.progress >= 1:
            self.score()
        if config.keep_epochs and not self.group.rank:
            checkpoints.save(folder.epoch(done), {"model": self.model.state_dict()})
            checkpoints.prune(folder.epochs(), config.keep_epochs)
        self.loader.set_epoch(done)
        self.save()

    def score(self) -> None:
        scores = self.validate(self.model, self.job, self.group)
        self.scored_at, self.saved_at = self.model.updates, -1
        if self.metrics_log and scores:
            self.metrics_log.write(self.place(), scores)

    def save(self) -> None:
        self.saved_at = self.model.updates
        if self.metrics_log is None:
            return
        state = {
            "step": self.model.updates,
            "model": self.model.state_dict(),
            "optimizer": self.update.optimizer.state_dict(),
            "scaler": self.update.scaler.state_dict(),
            "loader": self.loader.state_dict(),
            "seconds": self.seconds,
            "epochs_done": self.epochs_done,
            "scored_at": self.scored_at,
            "metrics_bytes": self.metrics_log.size,
        }
        checkpoints.save(self.job.folder.checkpoint(self.model.updates), state)
        checkpoints.prune(self.job.folder.checkpoints(), self.config.keep_checkpoints)

    def try_worst_batches(self) -> None:
        config, plan = self.config, self.loader.plan
        epochs = config.epochs - plan.epoch
        if config.max_steps:
            batches = (config.max_steps - self.model.updates) * config.accumulate
            epochs = 1 + batches // max(1, plan.steps)
        epochs = max(1, min(epochs, 1000, _DRY_RUN_ITEMS // len(plan.corpus)))
        moments = bool(config.optimizer.momentum) if config.optimizer.kind == "SGD" else 2
        # The optimiser's state is still to come on a fresh run, and DDP's copy of the gradients.
        copies = moments * (not self.model.updates) + (self.group.size > 1)
        self.dry_run.try_worst(plan, epochs, copies)

    @property
    def progress(self) -> float:
        if self.config.max_steps:
            return min(1, self.model.updates / self.config.max_steps)
        return min(1, self.epochs_done / self.config.epochs)

    def place(self) -> dict[str, Any]:
        return {
            "step": self.model.updates,
            "epoch": max(0, math.ceil(self.epochs_done) - 1),
            "progress": self.progress,
            "seconds": self.seconds,
            "ranks": self.group.size,
        }

    def say(self, message: str) -> None:
        if not self.group.rank:
            print(message, flush=True)


def _outlast_sigterm(worker: int) -> None:
    """A scheduler signals all of a job's processes, but the rank's last step needs its workers."""
    if os.name == "posix":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
