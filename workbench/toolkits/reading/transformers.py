"""The arguments of transformers' `Trainer`: the object, a call, a JSON file or a command."""

from typing import Any, ClassVar

from workbench.errors import WorkbenchError
from workbench.toolkits.reading.arguments import Syntax
from workbench.toolkits.reading.configs import overridden, read_config
from workbench.toolkits.reading.reader import Reader
from workbench.toolkits.reading.setting import Setting
from workbench.toolkits.transformers import Transformers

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
