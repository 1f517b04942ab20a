"""The batches of transformers' `Trainer`, as Accelerate shares them among ranks."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items
from workbench.batching.sorting import EpochRng, round_up, split_runs
from workbench.errors import WorkbenchError
from workbench.toolkits.caps import Caps, ExportedSetting
from workbench.toolkits.imported import IN_ORDER, Count, Imported, Meaning
from workbench.toolkits.reading.configs import overridden, read_config
from workbench.toolkits.reading.reader import Reader
from workbench.toolkits.reading.setting import Setting
from workbench.toolkits.reading.shell import Syntax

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
        scope = "global: split_batches shares each batch out" if self.split_batches else "per rank"
        meaning = Meaning.of_count(
            "per_device_train_batch_size", self.per_device_train_batch_size, scope
        )
        return meaning._replace(size=self.item_cap)

    def _remarks(self) -> Iterator[str]:
        if self.train_sampling_strategy == "group_by_length":
            most = _MOST_SORTED * self._loader_size * self.gradient_accumulation_steps
            yield f"shuffled items are sorted by input length in runs of up to {most:,}"
        if self.train_sampling_strategy != "random":
            yield IN_ORDER
        if self.world_size > 1 and not self.dataloader_drop_last:
            if self.even_batches:
                yield "the last step is filled up with items from the epoch's start"
            else:
                yield 'a rank may lack a last batch, and training then hangs; see tail="empty"'
        if self.world_size == 1 and self.n_gpu > 1:
            yield f"a batch is padded as one, then cut up among {self.n_gpu} GPUs (DataParallel)"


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


_CUTS = "the script cuts longer items, and the preview has them whole"


class TransformersReader(Reader):
    strategy = Transformers
    sizes = ("per_device_train_batch_size",)
    sections = ("training_args", "accelerator_config", "gradient_accumulation_kwargs")
    aliases: ClassVar = {
        "per_gpu_train_batch_size": "per_device_train_batch_size",
        "group_by_length": "train_sampling_strategy",
        "gradient_accumulation_kwargs.num_steps": "gradient_accumulation_steps",
    }
    value_aliases: ClassVar = {
        "train_sampling_strategy": {
            **dict.fromkeys(("true", "1"), "group_by_length"),
            **dict.fromkeys(("false", "0"), "random"),
        }
    }
    harmless = (
        *("seed", "data_seed", "length_column_name", "use_seedable_sampler", "ddp_bucket_cap_mb"),
        "sortish_sampler",  # Seq2SeqTrainer does not read it
        "sync_each_batch",
    )
    unsupported = (
        *("auto_find_batch_size", "dispatch_batches", "parallelism_config"),
        *("packing", "padding_free", "pad_to_max_length"),
    )
    approximate: ClassVar = {
        **dict.fromkeys(("max_source_length", "max_target_length", "max_seq_length"), _CUTS),
        "block_size": "the script joins texts into blocks of this length; see wb.Packed",
        "max_train_samples": "the script keeps only so many items; see corpus.select",
        "streaming": "a streamed dataset is neither grouped by length nor shuffled as a whole",
    }
    config_suffixes = (".json", ".yaml")
    gpus_key = "n_gpu"
    syntax = Syntax(abbreviated=("per_device_train_batch_size", "gradient_accumulation_steps"))

    def as_mapping(self, given: Any) -> Any:
        if hasattr(given, "per_device_train_batch_size") and hasattr(given, "to_dict"):
            return given.to_dict() | {"world_size": given.world_size, "n_gpu": max(1, given.n_gpu)}
        return given

    def add_configs(self, setting: Setting) -> None:
        super().add_configs(setting)
        section = ("accelerator_config",)
        name = setting.top_level("accelerator_config")
        if name and (path := setting.locate(name)):
            setting.use(setting.written.pop(section))
            setting.written = overridden(setting.written, read_config(path, section))

    def interpret(self, setting: Setting) -> None:
        if setting.take("training_arguments"):
            size = Transformers.per_device_train_batch_size
            setting.add_defaults("the Trainer's", {"per_device_train_batch_size": size})
        if config := setting.take("accelerator_config"):
            raise WorkbenchError(
                f"cannot see into accelerator_config={config!r}; pass accelerator_config=None, "
                "and its split_batches and even_batches as keywords"
            )
