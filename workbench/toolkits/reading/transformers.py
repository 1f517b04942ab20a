"""The arguments of transformers' `Trainer`: the object, a call, a JSON file or a command."""

from collections.abc import Mapping
from typing import Any, ClassVar

from workbench.errors import WorkbenchError
from workbench.toolkits.reading.arguments import Syntax
from workbench.toolkits.reading.configs import overridden, read_config
from workbench.toolkits.reading.found import Found
from workbench.toolkits.reading.ranks import is_launched, visible_gpus
from workbench.toolkits.reading.reader import Reader
from workbench.toolkits.transformers import Transformers

_CUTS = "the script cuts longer items, and the preview has them whole"


class TransformersReader(Reader):
    kind = Transformers
    sections = ("training_args", "accelerator_config", "gradient_accumulation_kwargs")
    aliases: ClassVar[Mapping[str, str]] = {
        "per_gpu_train_batch_size": "per_device_train_batch_size",
        "group_by_length": "train_sampling_strategy",
        "gradient_accumulation_kwargs.num_steps": "gradient_accumulation_steps",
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
    partial: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("max_source_length", "max_target_length", "max_seq_length"), _CUTS),
        "block_size": "the script joins texts into blocks of this length; see wb.Packed",
        "max_train_samples": "the script keeps only so many items; see corpus.select",
        "streaming": "a streamed dataset is neither grouped by length nor shuffled as a whole",
    }
    sizes = ("per_device_train_batch_size",)
    syntax = Syntax(abbreviated=("per_device_train_batch_size", "gradient_accumulation_steps"))

    def as_keys(self, setting: Any) -> Any:
        if not hasattr(setting, "per_device_train_batch_size") or not hasattr(setting, "to_dict"):
            return setting
        return setting.to_dict() | {
            "world_size": setting.world_size,
            "n_gpu": max(1, setting.n_gpu),
        }

    def config_named(self, found: Found) -> Any:
        return next((word for word in found.others if word.endswith((".json", ".yaml"))), None)

    def complete(self, found: Found) -> None:
        place = ("accelerator_config",)
        if (name := found.top(place[0])) and (path := found.locate(name)):
            found.use(found.written.pop(place))
            found.written = overridden(found.written, read_config(path, place))

    def settle(self, found: Found) -> None:
        if found.take("training_arguments"):
            size = Transformers.per_device_train_batch_size
            found.default("per_device_train_batch_size", size, "the Trainer's")
        if (grouped := found.get("train_sampling_strategy")) in (True, False):
            found.change("train_sampling_strategy", "group_by_length" if grouped else "random")
        if config := found.take("accelerator_config"):
            raise WorkbenchError(
                f"cannot see into accelerator_config={config!r}; pass accelerator_config=None, "
                "and its split_batches and even_batches as keywords"
            )
        if (gpus := visible_gpus(found)) and not is_launched(found):
            found.imply("n_gpu", gpus, "CUDA_VISIBLE_DEVICES")
