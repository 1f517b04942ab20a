"""The batches of transformers' `Trainer`, as Accelerate shares them among ranks."""

import json
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items
from workbench.batching.sorting import EpochRng, round_up, split_runs
from workbench.errors import WorkbenchError
from workbench.toolkits.caps import Caps
from workbench.toolkits.imported import Count, Imported, Meaning
from workbench.toolkits.snippets import ExportedSetting

#: The most updates' worth of one rank's items that grouping by length sorts together.
_MOST_SORTED = 50


@dataclass(frozen=True, repr=False, kw_only=True)
class Transformers(Imported):
    """The keys of `TrainingArguments` and of its `accelerator_config`.

    Attributes:
        n_gpu: the GPUs among which a single process cuts up each batch (DataParallel).
    """

    toolkit = "transformers"
    title = "transformers Trainer"
    _accumulation_key = "gradient_accumulation_steps"
    _of_preview = ("n_gpu",)

    per_device_train_batch_size: Count = 8
    gradient_accumulation_steps: Count = 1
    train_sampling_strategy: Literal["random", "sequential", "group_by_length"] = "random"
    dataloader_drop_last: bool = False
    even_batches: bool = True
    split_batches: bool = False
    n_gpu: Count = 1

    def __post_init__(self) -> None:
        if self.train_sampling_strategy == "batch_rebalance":  # type: ignore[comparison-overlap]
            raise WorkbenchError(
                "transformers' batch_rebalance cannot be previewed; "
                'train_sampling_strategy="random" shows updates of as many items, with more padding'
            )
        super().__post_init__()
        if self.split_batches and self.per_device_train_batch_size % self.world_size:
            raise WorkbenchError(
                "under split_batches, per_device_train_batch_size must be a multiple of the "
                f"{self.world_size} ranks, got {self.per_device_train_batch_size}"
            )

    @property
    def setting(self) -> dict[str, Any]:
        """The batch size, and the other keys that differ from the defaults."""
        return {"per_device_train_batch_size": self.per_device_train_batch_size} | super().setting

    @property
    def _loader_size(self) -> int:
        """The batch size of the Trainer's DataLoader."""
        return self.per_device_train_batch_size * (self.n_gpu if self.world_size == 1 else 1)

    @property
    def item_cap(self) -> int:
        return self._loader_size // (self.world_size if self.split_batches else 1)

    def form(self, items: Items, rng: EpochRng) -> Batches:
        count, size = len(items), self.item_cap
        sampling, step = self.train_sampling_strategy, size * self.world_size
        order = np.arange(count) if sampling == "sequential" else rng.permutation(count)
        if sampling == "group_by_length":
            order = self._grouped(order, items.input_lengths)
        if self.dataloader_drop_last:
            order = order[: count - count % step]
        elif self.world_size > 1 and self.even_batches:
            order = np.resize(order, round_up(count, step))
        sizes, _ = split_runs(np.array([len(order)]), np.array([size]))
        return Batches.cut(items, order, sizes, np.where(sizes == size, "batch_size", "leftover"))

    def _grouped(self, order: Ints, lengths: Ints) -> Ints:
        """Sort runs of the shuffled items, and swap the longest item of all into first place."""
        update = self._loader_size * self.gradient_accumulation_steps
        run = update * max(1, min(len(order) // (4 * update), _MOST_SORTED))
        order = order[np.lexsort((-lengths[order], np.arange(len(order)) // run))]
        longest = int(lengths[order].argmax())
        order[[0, longest]] = order[[longest, 0]]
        return order

    def _meaning(self) -> Meaning:
        several, given = self.world_size > 1, self.per_device_train_batch_size
        scope = "global: split_batches shares each batch out" if self.split_batches else "per rank"
        last = ""
        if self.dataloader_drop_last:
            last = "dataloader_drop_last leaves out the items that do not fill the last step"
        elif several and self.even_batches:
            last = "the last step is filled up with items from the epoch's start"
        elif several:
            last = (
                "without even_batches a rank may lack a last batch, and training then hangs; "
                'plan with tail="empty" to see it'
            )
        most = _MOST_SORTED * self._loader_size * self.gradient_accumulation_steps
        order = {
            "random": "",
            "sequential": "every epoch is in the corpus's order; plan with shuffle=False to see it",
            "group_by_length": f"shuffled items are sorted by input length in runs of up to "
            f"{most:,}, longest first; plan with shuffle=False to see that order",
        }[self.train_sampling_strategy]
        parallel = f"a batch is padded as one, then cut up among {self.n_gpu} GPUs (DataParallel)"
        remarks = [order, last, parallel if self._loader_size > given else ""]
        meaning = Meaning.of_count("per_device_train_batch_size", given, scope, remarks)
        return meaning._replace(size=self.item_cap)


def write(caps: Caps) -> ExportedSetting:
    # Any items may meet, so every width has to allow for the widest target.
    widths = np.unique(caps.items.input_widths)
    room = caps.room(widths, np.full_like(widths, caps.items.target_widths.max()))
    size = int(room.min(initial=caps.cap("max_items") or len(caps.corpus)))
    setting: dict[str, Any] = {"per_device_train_batch_size": size}
    notes = ["To train on the strategy's own batches: wb.use_batches(trainer, corpus, strategy)."]
    if not caps.only_counts:
        setting["train_sampling_strategy"] = "group_by_length"
        notes.append(
            "The Trainer's batches all have one size, so it is what the longest items allow. "
            "Older releases spell the grouping group_by_length=True."
        )
    if caps.world_size > 1:
        notes.append("Accelerate repeats some items so that the last step is full on all ranks.")
    lines = [f"    {key}={json.dumps(value)}," for key, value in setting.items()]
    return ExportedSetting(setting, "\n".join(["TrainingArguments(", *lines, ")"]), notes)
