"""What a transformers `Trainer` iterates over, and what its checkpoints record of that.

The Trainer asks for an epoch's length once, and finds a checkpoint's epoch by dividing its updates
by that. So all epochs of a run have one length, which a resumed run keeps.
"""

import copy
import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import torch
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader, Dataset

from workbench.errors import WorkbenchError, plural, warn
from workbench.files import require_version
from workbench.integrations.adapters import MOST_EPOCHS_UNASKED, TrackedLoader, sampler_of
from workbench.integrations.trainer_packing import shows_items_apart
from workbench.loading.sampler import Items, PlanSampler
from workbench.loading.spawning import PortableLoader
from workbench.loading.state import state_of
from workbench.loading.workers import unchanged
from workbench.seeding import seeded
from workbench.toolkits.counting import SLACK_FRAMES
from workbench.units import FRAMES_A_SECOND

VERSION = 1
AFRESH = "load the checkpoint's weights with from_pretrained and start a new run"
_MOST_PASSED_OVER = 1000
_WORKER_OPTIONS = (
    *("num_workers", "persistent_workers", "prefetch_factor", "multiprocessing_context"),
    *("worker_init_fn", "timeout", "in_order", "pin_memory"),
)


class _Record(msgspec.Struct):
    """As of the last update that was begun."""

    version: int
    ranks: int
    accumulation: int
    #: What the epochs were evened out to, in batches, and the steps that this gives.
    min_count: int
    length: int
    #: The Trainer's epoch, its updates, and the epoch's steps, this update's included.
    epoch: int
    updates: int
    steps: int
    #: The loader state at the start of the epoch.
    plan: dict[str, Any]


class TrainerLoader(TrackedLoader):
    """The plan's batches, read and collated as the trainer's `own` DataLoader would."""

    def __init__(self, trainer: Any, own: DataLoader[Any], sampler: PlanSampler) -> None:
        self._new_dataloader = functools.partial(
            PortableLoader,
            _Seeded(own.dataset, own.collate_fn, sampler.plan.seed),
            batch_sampler=sampler,
            collate_fn=unchanged,
            generator=torch.Generator(),  # or starting a pass would draw from dropout's numbers
            **{name: getattr(own, name) for name in _WORKER_OPTIONS if hasattr(own, name)},
        )
        self._dataloader = self._new_dataloader()
        super().__init__(sampler_of(self._dataloader, "use_batches"))
        self.replaced, self.dataset, self._trainer = own, own.dataset, trainer
        self._accumulation: int = trainer.args.gradient_accumulation_steps
        self._length = sampler.full_plan().steps
        #: The Trainer's count of epochs. The plan's may be ahead of it.
        self._turn = 0
        #: Both counts when this run began.
        self._first = 0, self.epoch
        self._state: dict[str, Any] = {}
        self._warned = self._apart = False

    def start(self) -> None:
        """Give the epochs that the trainer will run the length of the longest."""
        args = self._trainer.args
        epochs = args.max_steps / self._updates if args.max_steps > 0 else args.num_train_epochs
        self._sampler.even_out(min(max(1, math.ceil(epochs)), MOST_EPOCHS_UNASKED), self.epoch)
        self._length = self.plan.steps

    def resume(self, stored: object, updates: int) -> None:
        """Go to the epoch of a checkpoint that was saved after so many updates."""
        record = _read(stored)
        for name, then, now in [
            ("the number of ranks", record.ranks, self._sampler.world_size),
            ("gradient_accumulation_steps", record.accumulation, self._accumulation),
        ]:
            if then != now:
                raise WorkbenchError(
                    f"cannot resume: {name} has changed from {then} to {now}, and the Trainer "
                    f"would misplace its updates in the epochs. Restore it, or {AFRESH}"
                )
        self._sampler.even_out_to(record.min_count)
        self._sampler.restore(record.plan, AFRESH)
        self._length, self._turn = record.length, record.epoch
        self._first = self._turn, self.epoch
        counted = record.epoch * self._updates + math.ceil(record.steps / self._accumulation)
        # A checkpoint on a signal may be saved before the update that was begun is made.
        if counted != record.updates or updates not in (counted, counted - 1):
            raise WorkbenchError(
                f"cannot resume: the checkpoint is from update {updates:,}, but its batches are "
                f"those of update {counted:,}, so an epoch was cut short or part of the run went "
                f"without use_batches; {AFRESH}"
            )
        if self._trainer.args.ignore_data_skip and updates % self._updates:
            raise WorkbenchError(
                "cannot resume within an epoch under ignore_data_skip, which would repeat its "
                "start; leave that out, since the batches that are skipped are never read"
            )

    def record(self, updates: int) -> dict[str, Any]:
        """For a checkpoint, once the batches of this update have been handed out."""
        plan = self.plan
        if self._state.get("epoch") != plan.epoch:
            self._state = state_of(plan, 0)
        run = plan.world_size, self._accumulation, plan.min_count, self._length
        place = self._turn, updates, self._sampler.steps_done
        return msgspec.structs.asdict(_Record(VERSION, *run, *place, self._state))

    def skip(self, steps: int) -> None:
        """Start the current epoch's passes after so many steps."""
        self._sampler.steps_done = steps
        self._sampler.keep_position()

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass, by the Trainer's count."""
        if epoch < self._turn:
            self._turn = self._first[0]
            self._sampler.set_epoch(self._first[1])
        while self._turn < epoch:
            self._advance()
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)

    def close(self) -> None:
        """End persistent workers, for each of which the garbage collector would wait seconds."""
        self._dataloader = self._new_dataloader()

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        accelerator = self._trainer.accelerator
        for batch in self._counted(self._dataloader):
            if not self._warned:
                self._warn_if_wider(batch)
            if not self._apart:
                self._apart = shows_items_apart(self._trainer, batch, self.plan, self._current)
            yield send_to_device(batch, accelerator.device, accelerator.non_blocking)

    @property
    def _current(self) -> int:
        """The number in the plan of the batch that was read last."""
        return (self._sampler.steps_done - 1) * self.plan.world_size + self._sampler.rank

    @property
    def _updates(self) -> int:
        """In an epoch."""
        return math.ceil(self._length / self._accumulation)

    def _advance(self) -> None:
        """To the plan's next epoch of the run's length. One that was not evened out may differ."""
        following = self.epoch + 1
        for epoch in range(following, following + _MOST_PASSED_OVER):
            self._sampler.set_epoch(epoch)
            if self.plan.steps == self._length:
                break
        else:
            raise WorkbenchError(
                f"no later epoch can be given this run's {plural(self._length, 'step')}; {AFRESH}"
            )
        if epoch != following:
            warn(
                f"the plan's epoch {following} cannot be given this run's "
                f"{plural(self._length, 'step')}, so training goes on with its epoch {epoch}"
            )
        self._turn += 1

    def _warn_if_wider(self, batch: object) -> None:
        plan = self.plan
        n, t, u = plan.shapes[self._current].tolist()
        if plan.corpus.unit == "tokens":
            planned = {"input_ids": t}
        else:
            planned = {"input_features": t, "input_values": t}
        if plan.corpus.target_lengths is not None:
            # A causal model's labels lie over its whole sequence.
            planned["labels"] = t if plan.corpus.widths.skips_padded_targets else u
        for name, width in planned.items():
            tensor = batch.get(name) if isinstance(batch, Mapping) else None
            if not isinstance(tensor, torch.Tensor) or tensor.ndim < 2:
                continue
            audio = name in ("input_features", "input_values")
            found = _frames(tensor, self._trainer) if audio else tensor.shape[1]
            if len(tensor) * found > n * (width + SLACK_FRAMES * audio):
                warn(
                    f"the collator made {name} of {len(tensor):,} × {found:,} "
                    f"{'frames' if audio else 'tokens'} where the plan has {n:,} × {width:,}, so "
                    "the strategy's limits do not hold. Pass corpus.for_model(model), give the "
                    "strategy any rounding that the collator does, and keep the dataset in the "
                    "corpus's order"
                    + (". Packed needs a collator that joins items" if plan.strategy.packs else "")
                )
                self._warned = True
                return


@dataclass
class _Seeded(Dataset[Any]):
    """Reads and collates with random numbers that depend only on a batch's place in the plan.

    Masking and augmentation then come out the same after a resume, and with any number of workers.
    """

    dataset: Any
    collate: Any
    seed: int

    def __getitems__(self, indices: Items) -> Any:
        collate = self.collate
        inner = getattr(collate, "data_collator", None)
        if indices.row_sizes and inner:
            # The Trainer's wrapper, which removes unused columns, makes a plain list again.
            collate = copy.copy(collate)
            collate.data_collator = lambda samples: inner(indices.holding(samples))
        seed = int(np.random.SeedSequence(self.seed, spawn_key=indices.place).generate_state(1)[0])
        with seeded(seed):
            return collate(indices.read_from(self.dataset))


def _frames(audio: torch.Tensor, trainer: Any) -> int:
    """The width of padded samples or features."""
    if audio.ndim == 2:
        extractor = getattr(trainer.processing_class, "feature_extractor", trainer.processing_class)
        return audio.shape[1] * FRAMES_A_SECOND // int(getattr(extractor, "sampling_rate", 16_000))
    # Whisper has its mel bins before its frames, and most other models after.
    config = getattr(trainer.model, "config", None)
    bins = getattr(getattr(config, "audio_config", config), "num_mel_bins", None)
    return audio.shape[2 if audio.shape[1] == bins else 1]


def _read(stored: object) -> _Record:
    if stored is None:
        raise WorkbenchError(
            "cannot resume: the checkpoint was made without use_batches, so its place in the plan "
            f"is unknown. Resume without that call, or {AFRESH}"
        )
    what = "the checkpoint's record of its batches"
    require_version(what, stored.get("version") if isinstance(stored, dict) else None, VERSION)
    try:
        return msgspec.convert(stored, _Record)
    except msgspec.ValidationError as error:
        raise WorkbenchError(f"{what} is damaged: {error}") from error
