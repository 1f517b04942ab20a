"""The methods of a transformers `Trainer` that `use_batches` replaces, and its callback."""

import copy
import json
from collections.abc import Callable, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from torch.utils.data import DataLoader, IterableDataset
from transformers import TrainerCallback, TrainerState

from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.integrations.trainer_loader import TrainerLoader
from workbench.integrations.trainer_packing import require_packable
from workbench.loading.sampler import PlanSampler


@dataclass
class PlannedState(TrainerState):
    """A Trainer without `use_batches` fails to load this, with an error that is the field's name.

    It would otherwise count the plan's updates in epochs of its own batches, and skip training.
    """

    call_wb_use_batches_before_resuming_this_checkpoint: bool = True


class WorkbenchBatches(TrainerCallback):
    """Keeps the place in the plan in `trainer_state.json`, under this class's name.

    It holds nothing itself, since the Trainer may build its callbacks anew when it resumes.
    """

    def on_step_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        record = given["train_dataloader"].record(state.global_step + 1)
        state.stateful_callbacks[WorkbenchBatches.__name__] = record


class _Methods(NamedTuple):
    """The trainer's own, which the hooks call."""

    get_train_dataloader: Callable[[], Any]
    training_loop: Callable[..., Any]
    train: Callable[..., Any]


class Hooks:
    """The trainer's arguments are read anew for each run, since they may change between runs."""

    def __init__(
        self, trainer: Any, corpus: Corpus, strategy: Strategy, options: dict[str, Any]
    ) -> None:
        self._trainer, self._corpus = trainer, corpus
        self._strategy, self._options = strategy, options
        self._checkpoint: str | None = None
        earlier = getattr(trainer.get_train_dataloader, "__self__", None)
        self._own: _Methods = _Methods(
            trainer.get_train_dataloader, trainer._inner_training_loop, trainer.train
        )
        #: The trainer's accumulation as a strategy has set it, and as its user had.
        self._steps: int = trainer.args.gradient_accumulation_steps
        self._given_steps: int = self._steps
        if isinstance(earlier, Hooks):
            self._own = earlier._own
            if earlier._steps == self._steps:
                self._given_steps = earlier._given_steps

    def install(self) -> None:
        trainer = self._trainer
        # What cannot work is refused now, not when training starts.
        steps = self._sampler(self._given_steps).accumulate
        if trainer.train_dataset is not None:
            self._require_same_items(trainer.train_dataset)
        if self._strategy.packs:
            require_packable(trainer.model, self._strategy)
        trainer.args.gradient_accumulation_steps = self._steps = max(self._given_steps, steps)
        trainer.train = self.train
        trainer.get_train_dataloader = self.get_train_dataloader
        trainer.get_resumed_dataloader = self.get_resumed_dataloader
        # No public hook is told of the checkpoint before the Trainer asks for an epoch's length.
        trainer._inner_training_loop = self.training_loop
        trainer.pop_callback(WorkbenchBatches)
        trainer.add_callback(WorkbenchBatches)

    def train(self, *arguments: Any, **keywords: Any) -> Any:
        # The Trainer has no hook for making or loading its state.
        with mock.patch("transformers.trainer.TrainerState", PlannedState):
            return self._own.train(*arguments, **keywords)

    def training_loop(self, *arguments: Any, **keywords: Any) -> Any:
        self._checkpoint = keywords.get("resume_from_checkpoint")
        try:
            return self._own.training_loop(*arguments, **keywords)
        finally:
            self._checkpoint = None
            loader = self._trainer.callback_handler.train_dataloader
            if isinstance(loader, TrainerLoader):
                loader.close()

    def get_train_dataloader(self) -> TrainerLoader:
        sampler = self._sampler(self._trainer.args.gradient_accumulation_steps)
        loader = TrainerLoader(self._trainer, self._own_dataloader(), sampler)
        state = {}
        if self._checkpoint is not None:
            state = json.loads(Path(self._checkpoint, "trainer_state.json").read_bytes())
        if state.get("global_step"):
            stored = (state.get("stateful_callbacks") or {}).get(WorkbenchBatches.__name__)
            loader.resume(stored, state["global_step"])
        else:
            loader.start()
        return loader

    def get_resumed_dataloader(self, dataloader: TrainerLoader, num_batches: int) -> TrainerLoader:
        dataloader.skip(num_batches)
        return dataloader

    def _sampler(self, steps: int) -> PlanSampler:
        """For updates that accumulate so many steps."""
        _require_supported(self._trainer)
        args = self._trainer.args
        options = {"seed": args.seed if args.data_seed is None else args.data_seed} | self._options
        sampler = PlanSampler(
            self._corpus, self._strategy, args.process_index, args.world_size, options
        )
        if not len(sampler):
            raise WorkbenchError(f"{self._strategy!r} makes no batch of {self._corpus.name}")
        if steps > 1 and steps % sampler.accumulate:
            raise WorkbenchError(
                f"mix_updates={sampler.accumulate} makes an update of so many batches, but "
                f"gradient_accumulation_steps is {steps}; leave that out, or make them agree"
            )
        return sampler

    def _own_dataloader(self) -> DataLoader[Any]:
        """The trainer's, or its subclass's, but spared from reading every item for its length."""
        trainer, args = self._trainer, self._trainer.args
        trainer.args = copy.copy(args)
        trainer.args.train_sampling_strategy = "sequential"
        try:
            own = self._own.get_train_dataloader()
        finally:
            trainer.args = args
        if not isinstance(own, DataLoader) or own.batch_sampler is None:
            raise WorkbenchError(
                "use_batches needs the trainer's get_train_dataloader to give a DataLoader that "
                f"collates single items into batches, got {own!r:.80}"
            )
        self._require_same_items(own.dataset)
        return own

    def _require_same_items(self, dataset: object) -> None:
        if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
            raise WorkbenchError(
                f"a plan picks items by index, which {type(dataset).__name__} does not allow; "
                "give the trainer a list or a dataset that is not streamed"
            )
        if len(dataset) != len(self._corpus):
            raise WorkbenchError(
                f"the trainer's dataset has {len(dataset):,} items and the corpus "
                f"{len(self._corpus):,}, but item i must be the same in both; filter them alike"
            )


def _require_supported(trainer: Any) -> None:
    args = trainer.args
    if args.auto_find_batch_size:
        raise WorkbenchError(
            "auto_find_batch_size cannot shrink a plan's batches; leave it out, and find a budget "
            "that fits with wb.profile"
        )
    if args.n_gpu > 1:
        raise WorkbenchError(
            f"the Trainer would cut each batch up among {args.n_gpu} GPUs (DataParallel), but a "
            "plan's batch is for one; start a process for each with torchrun, or choose one with "
            "CUDA_VISIBLE_DEVICES"
        )
    if max(trainer.get_tp_size(), trainer.get_cp_size(), trainer.get_sp_size()) > 1:
        raise WorkbenchError(
            "a plan gives every rank a batch of its own, so use_batches cannot be combined with "
            "tensor, context or sequence parallelism"
        )
