"""How far a training has come: all that a checkpoint holds, and saving and restoring that."""

import contextlib
import dataclasses
import functools
import math
import shutil
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, plural, suggest, warn
from workbench.files import replacing, short_digest
from workbench.loading.loader import is_bad
from workbench.loading.state import state_of
from workbench.loading.workers import deaths_deferred
from workbench.messages import Option
from workbench.migrations import runs as migrations
from workbench.models.scores import SCORERS, main_score
from workbench.preparing.job import Job
from workbench.runs import checkpoints
from workbench.runs.claim import Claim
from workbench.runs.folder import RunFolder
from workbench.runs.history import SEEN
from workbench.runs.metrics_log import MetricsLog
from workbench.runs.output import log_line
from workbench.runs.own_code import require_unedited
from workbench.runs.pulse import SLOW_SECONDS
from workbench.text.languages import bleu_tokenizer
from workbench.training.feed import Feed
from workbench.training.group import Group
from workbench.training.health import Skips
from workbench.training.sharing import share_tensors
from workbench.training.update import Updater


@dataclass
class Best:
    #: Such as "valid/wer", and the digest of the set that it is measured on.
    name: str
    corpus: str
    value: float | None = None
    step: int = 0
    #: The validations since then.
    misses: int = 0

    @classmethod
    def of(cls, job: Job, decodes: bool) -> "Best | None":
        config = job.config
        if not job.sets:
            if config.patience:
                raise WorkbenchError("patience needs data to score on; pass ", Option("valid"))
            return None
        corpora = _corpora_by_score(job, decodes)
        names = list(corpora)
        scores = [name.rpartition("/")[2] for name in names]
        name = config.best_by or main_score(scores, _references(corpora[names[0]]))
        name = name if name in names else f"{next(iter(job.sets))}/{name}"
        if name not in names:
            raise WorkbenchError(
                f"best_by is {config.best_by!r}; {suggest(str(config.best_by), names)}"
            )
        corpus = corpora[name]
        columns = (one for one in (corpus.ids, corpus.sentences, corpus.texts) if one is not None)
        # Without lengths, which change when a clip is lost.
        digest = short_digest("\n".join(text for one in columns for text in one.tolist()))
        if bleu_tokenizer(_references(corpus)) != "13a":
            digest += ", by letters"  # so that a best score that went by spaces is no rival
        return cls(name, digest)

    def restore(self, state: dict[str, Any] | None, folder: RunFolder | None, step: int) -> None:
        """From the checkpoint of update `step`. Only rank 0 has the folder."""
        is_same_search = state and (state["name"], state["corpus"]) == (self.name, self.corpus)
        if state and is_same_search:
            vars(self).update(state)
        if not (folder and folder.best.exists()):
            return
        try:
            best = checkpoints.load(folder.best, "meta")
        except checkpoints.DamagedError:
            return
        if best["step"] > step:
            cause = "later than the checkpoint that the run goes on from"
        elif state and state["value"] is not None and not is_same_search:
            cause = "of another score or other data, so the search starts anew"
        else:
            return
        copy = folder.best.with_stem(f"best-{best['step']}")
        if not copy.exists():
            with folder.best.open("rb") as source, replacing(copy) as target:
                shutil.copyfileobj(source, target)
        warn(
            f"the best {best['score']} so far, {best['value']:.4g}, is {cause}; "
            f"those weights are kept as {copy.name}"
        )

    def beaten_by(self, scores: dict[str, float], step: int) -> bool:
        """A score that is not finite says nothing, and is no miss either."""
        value = scores.get(self.name, math.nan)
        if not math.isfinite(value):
            return False
        score = self.name.rpartition("/")[2]
        higher = any(one.higher_is_better and score in one.names for one in SCORERS.values())
        sign = -1 if higher else 1
        if self.value is None or sign * value < sign * self.value:
            self.value, self.step, self.misses = value, step, 0
            return True
        self.misses += 1
        return False

    def __str__(self) -> str:
        return f"the best {self.name} was {self.value:.4g}, after update {self.step:,}"


def _references(corpus: Corpus) -> list[str]:
    return [] if corpus.texts is None else corpus.texts.tolist()


def _corpora_by_score(job: Job, decodes: bool) -> dict[str, Corpus]:
    """The name of each score that a validation will give, and the set that it is measured on."""
    corpora: dict[str, Corpus] = {}
    for name, one in job.sets.items():
        groups = job.task.score_groups(one.corpus, decodes)
        parts = {f"{name}/{part}": items for part, items in one.named_parts(groups).items()}
        for part, items in ({name: np.arange(len(one.corpus))} | parts).items():
            scorers = (SCORERS[x.scoring] for x in groups if np.isin(x.items, items).any())
            corpora |= {f"{part}/{score}": one.corpus for x in scorers for score in x.names}
    return corpora


class State:
    """It starts from the last checkpoint, if there is one.

    It changes only within `changing`, where no other rank is waited for. So the last finished
    update can be saved at any time, also from another thread. Only rank 0 has a `claim`, and reads
    and writes the folder, so machines need not share a disk.
    """

    def __init__(
        self, job: Job, group: Group, update: Updater, feed: Feed, claim: Claim | None
    ) -> None:
        self._job, self._config, self._folder = job, job.config, job.folder
        self._group, self._update, self._model, self._feed = group, update, update.model, feed
        self._claim, self._lock = claim, threading.RLock()
        self.seconds = self.epochs_done = 0.0
        #: The input that all ranks have read so far, in hours of speech or in tokens.
        self.data_seen = 0.0
        #: The update of the last validation, and whether the next is due now.
        self.scored_at, self.score_due = -1, False
        self.best, self.skips = Best.of(job, self._model.decodes), Skips()
        #: As the checkpoint had it. A launch without validation passes it on.
        self._stored_best: dict[str, Any] | None = None
        #: Whether the weights are in the middle of an update, and so must not be saved.
        self.half_updated = False
        self._saved = True
        checkpoint = share_tensors(group, None if group.rank else self._last_checkpoint())
        if checkpoint:
            self._restore(checkpoint)
        #: The place in the epoch after the last update. The loader has read further.
        self.plan, self._steps_done = feed.loader.plan, feed.loader.steps_done
        logged_bytes = checkpoint["metrics_bytes"] if checkpoint else 0
        self.metrics_log = None if group.rank else self._open_log(logged_bytes)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        with self._lock, deaths_deferred():
            if self._claim:  # every write to the folder comes after this
                self._claim.require()
            yield

    @property
    def out_of_patience(self) -> bool:
        return bool(self.best and self.best.misses >= (self._config.patience or math.inf))

    @property
    def progress(self) -> float:
        if self.out_of_patience:
            return 1
        if self._config.max_steps:
            return min(1, self._model.updates / self._config.max_steps)
        return min(1, self.epochs_done / self._config.epochs)

    @property
    def done(self) -> bool:
        return self.progress >= 1

    def row(self) -> dict[str, Any]:
        """What every row of the metrics begins with."""
        return {
            "step": self._model.updates,
            "epoch": max(0, math.ceil(self.epochs_done) - 1),
            "progress": self.progress,
            "seconds": self.seconds,
            "ranks": self._group.size,
            "skipped": self.skips.total + self.skips.empty,
            SEEN[self._job.corpus.unit]: self.data_seen,
        }

    def advance(self, steps: int, seconds: float, data_seen: float) -> None:
        """Count an update of so many steps. The caller is within `changing`."""
        plan, every = self.plan, self._config.valid_steps
        self._model.updates += 1
        self._steps_done += steps
        self.seconds += seconds
        self.data_seen += data_seen
        # Of a run that resumed on another number of ranks, the plan holds only the rest.
        steps_before = sum(ranks * done for ranks, done in plan.done_before) / plan.world_size
        self.epochs_done = plan.epoch + 1 - self._feed.left / (steps_before + plan.steps)
        self.score_due = bool(self._job.sets and every and self._model.updates % every == 0)
        self._saved = False

    def end_epoch(self, epochs: int) -> None:
        """So many epochs are done, and the loader is at the start of the next."""
        config, folder = self._config, self._folder
        with self.changing():
            if config.keep_epochs and not self._group.rank:
                checkpoints.save(folder.epoch(epochs), {"model": self._update.weights()})
                checkpoints.prune(folder.prunable(folder.epochs()), config.keep_epochs)
            self.plan, self._steps_done = self._feed.loader.plan, 0
            self.epochs_done, self._saved = epochs, False
            if self._job.sets and not config.valid_steps and epochs % config.valid_every == 0:
                self.score_due = True

    def record_scores(self, scores: dict[str, float]) -> None:
        """Log a validation, and save the weights if it is the best so far."""
        step, is_first_rank = self._model.updates, not self._group.rank
        self._group.pulse.at(f"the saving of update {step:,}", SLOW_SECONDS)
        assert self.best is not None
        with self.changing():
            best = dataclasses.replace(self.best)  # it counts only once its weights are saved
            value = scores.get(best.name, math.nan)
            if is_first_rank and not math.isfinite(value):
                warn(
                    f"{best.name} is {value} after update {step:,}; look for bad data with wb.check"
                )
            if best.beaten_by(scores, step) and is_first_rank:
                about = {"step": step, "score": best.name, "value": best.value}
                checkpoints.save(self._folder.best, {"model": self._update.weights()} | about)
            self.best, self.scored_at = best, step
            self.score_due = self._saved = False
            if self.metrics_log and scores:
                self.metrics_log.write_scores(self.row(), scores)

    def save(self) -> None:
        with self.changing():
            if self._saved or self.metrics_log is None:
                return
            step, folder = self._model.updates, self._folder
            self._group.pulse.at(f"the saving of update {step:,}", SLOW_SECONDS)
            checkpoint = self._update.state() | {
                "step": step,
                "labels_version": self._job.task.labels_version,
                "loader": state_of(self.plan, self._steps_done),
                "seconds": self.seconds,
                "data_seen": self.data_seen,
                "epochs_done": self.epochs_done,
                "scored_at": self.scored_at,
                "score_due": self.score_due,
                "best": dataclasses.asdict(self.best) if self.best else self._stored_best,
                "skips": dataclasses.asdict(self.skips),
                "bad_items": self._feed.bad.state(),
                "metrics_bytes": self.metrics_log.size,
            }
            checkpoints.save(folder.checkpoint(step), checkpoint)
            checkpoints.prune(folder.prunable(folder.checkpoints()), self._config.keep_checkpoints)
            self._saved = True

    def rescue(self) -> bool:
        """Save the finished updates of a run that cannot go on. Returns whether they are saved."""
        with self.changing():
            if self._saved or self._group.rank:
                return True
            try:
                if self.half_updated:
                    raise WorkbenchError("the optimiser was interrupted halfway through a step")
                self.save()
            except Exception as error:
                warn("the updates since the last checkpoint could not be saved: ", error)
                return False
            log_line(f"saved update {self._model.updates:,}")
            return True

    def abandon(self) -> bool:
        """`rescue` from another thread, after which the training can never go on."""
        self._lock.acquire()
        with self._update.bookmark.branch():
            return self.rescue()

    def close(self) -> None:
        if self.metrics_log:
            self.metrics_log.close()

    def log_end(self, finished: bool) -> None:
        if self._group.rank:
            return
        parts = [f"{'finished' if finished else 'stopped'} after update {self._model.updates:,}"]
        if self.best and self.out_of_patience:
            parts[0] += f", since {plural(self.best.misses, 'validation')} brought no gain"
        if self.best and self.best.value is not None:
            parts.append(str(self.best))
        if skipped := self.skips.total + self.skips.empty:
            parts.append(f"skipped updates: {skipped:,}")
        listing = self._folder.bad_items
        if listing.exists():
            count = len(listing.read_bytes().splitlines())
            parts.append(f"skipped items: {count:,}, listed in {listing.name}")
        log_line("; ".join(parts))

    def _last_checkpoint(self) -> checkpoints.State | None:
        folder = self._folder
        checkpoint = checkpoints.newest(folder, set_aside=True)
        if checkpoint is None and folder.results():  # they were deleted under a restart
            raise folder.cannot_go_on()
        require_unedited(folder.read_record(), self._job.task, folder.read_launch().time)
        if checkpoint is None:
            return None
        return migrations.checkpoint(checkpoint, folder.read_metrics, SEEN[self._job.corpus.unit])

    def _restore(self, checkpoint: checkpoints.State) -> None:
        loader, is_first_rank = self._feed.loader, not self._group.rank
        self._update.restore(checkpoint, self._folder.path)
        loader.load_state_dict(self._loader_state(checkpoint))
        self._feed.bad.restore(checkpoint["bad_items"], functools.partial(is_bad, loader))
        self._model.updates = step = checkpoint["step"]
        self.seconds, self.data_seen = checkpoint["seconds"], checkpoint["data_seen"]
        self.epochs_done, self.scored_at = checkpoint["epochs_done"], checkpoint["scored_at"]
        self.score_due = bool(self._job.sets) and checkpoint["score_due"]
        self.skips, self._stored_best = Skips(**checkpoint["skips"]), checkpoint["best"]
        if self.best:
            self.best.restore(self._stored_best, self._folder if is_first_rank else None, step)
        if is_first_rank:
            log_line(f"resuming after update {step:,}")

    def _loader_state(self, checkpoint: checkpoints.State) -> dict[str, Any]:
        """Corrected labels have other lengths, so the epoch's batches may not be those it had."""
        task, loader = self._job.task, self._feed.loader
        if checkpoint["labels_version"] == task.labels_version:
            return dict(checkpoint["loader"])
        loader.set_epoch(checkpoint["loader"]["epoch"])
        if not self._group.rank:
            warn(
                f"the run began with labels that damage {task.name}, and goes on with corrected "
                "ones. The rest of this epoch is planned anew, so it may repeat or pass over some "
                "items. A new run would learn from the corrected labels alone"
            )
        share_done = checkpoint["epochs_done"] - loader.plan.epoch
        return state_of(loader.plan, round(share_done * loader.plan.steps))

    def _open_log(self, size: int) -> MetricsLog:
        folder, step = self._folder, self._model.updates
        launch = folder.read_launch()
        if step < (launch.resumed_from or 0):  # the newest checkpoint was damaged
            folder.write_launch(replace(launch, resumed_from=step))
        return MetricsLog(folder, size, self._job.corpus.unit, self._config.tensorboard)
