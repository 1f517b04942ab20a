"""A fairseq command or Hydra config."""

import posixpath
from typing import ClassVar

from workbench.errors import WorkbenchError
from workbench.toolkits.fairseq import Fairseq
from workbench.toolkits.fairseq_tasks import BLOCKS, TASKS
from workbench.toolkits.reading.arguments import Syntax
from workbench.toolkits.reading.configs import read_config
from workbench.toolkits.reading.hydra import HydraReader
from workbench.toolkits.reading.setting import Setting

_SWITCHES = (
    *("grouped_shuffling", "update_ordered_indices_seed", "truncate_source", "fp16"),
    *("skip_remainder_batch", "enable_padding", "pad_audio"),
)


class FairseqReader(HydraReader):
    strategy = Fairseq
    sizes = ("max_tokens", "batch_size")
    sections = ("common", "dataset", "task", "optimization", "distributed_training")
    aliases: ClassVar = {
        "max_sentences": "batch_size",
        "distributed_world_size": "world_size",
        "task._name": "task",
        "enable_padding": "pad_audio",
    }
    harmless = (
        *("seed", "data_buffer_size", "sentence_avg", "bucket_cap_mb", "fix_batches_to_gpus"),
        *("max_update", "max_epoch"),
    )
    unsupported = (
        *("num_batch_buckets", "tokens_per_sample", "truncate_source"),
        *("skip_remainder_batch", "curriculum"),
    )
    approximate: ClassVar = {
        "model_parallel_size": "so many GPUs share each batch; divide world_size by it",
        "upsample_primary": "the first dataset is drawn so many times; see wb.mix",
        "max_positions": "longer items are cut or left out; filter the corpus alike",
        "virtual_epoch_size": "it makes an epoch so many items; the preview is of one pass",
    }
    off_at = dict.fromkeys(("model_parallel_size", "upsample_primary"), (1, -1))
    gpus_key = "world_size"
    syntax = Syntax(switches=_SWITCHES)

    def interpret(self, setting: Setting) -> None:
        _read_task(setting)
        by_epoch = setting.get("update_freq")
        if isinstance(by_epoch, str):
            by_epoch = by_epoch.split(",")
        if isinstance(by_epoch, list | tuple) and by_epoch:
            setting.change("update_freq", by_epoch[-1])
            if len(by_epoch) > 1:
                setting.warnings.append(
                    f"update_freq={by_epoch} changes by epoch, and the preview has the last; "
                    "pass update_freq= for another"
                )
        setting.add_defaults("the preview's; fairseq takes every visible GPU", {"world_size": 1})


def _read_task(setting: Setting) -> None:
    name = setting.get("task")
    task = TASKS.get(str(name))
    if task is BLOCKS:
        if setting.take("sample_break_mode") != "eos":
            raise WorkbenchError(
                f"fairseq's {name} joins sentences into blocks of tokens_per_sample, which "
                "from_toolkit does not preview; wb.Packed does so, or pass "
                'sample_break_mode="eos" for one sentence a row'
            )
        setting.drop("tokens_per_sample", "longer sentences are cut or left out", warn=True)
    elif task and task.caution:
        setting.warnings.append(f"fairseq's {name} {task.caution}")
    elif name and not task:
        setting.warnings.append(
            f"the task {name!r} is not known, so it is previewed as translation on text and as "
            'speech_to_text on speech; pass task= for another, or length_unit="samples"'
        )
    if task and task.counts == "samples":
        _read_padding(setting, name)
    else:
        _read_data_config(setting)


def _read_padding(setting: Setting, task: str) -> None:
    if task in ("audio_pretraining", "audio_finetuning") and setting.get("labels"):
        setting.drop("pad_audio", "audio with labels is always padded")
        if task == "audio_pretraining":
            setting.imply("pad_audio", True, f"labels={setting.take('labels')}")
    if setting.get("max_sample_size") and not setting.get("pad_audio", task == "audio_finetuning"):
        setting.warnings.append(
            "fairseq crops this task's audio to max_sample_size and to a batch's shortest "
            "item. The preview has the same items in each batch, but shows them whole and "
            "padded, so its padding and worst batch are too high"
        )


def _read_data_config(setting: Setting) -> None:
    """A speech task's config.yaml lies in the data folder, and may ask for raw audio."""
    name = setting.get("config_yaml")
    if not name:
        return
    folders = [setting.get("data", ""), *setting.command.positional]
    paths = (setting.locate(posixpath.join(str(folder), str(name))) for folder in folders)
    path = next(filter(None, paths), None)
    if path is None:
        setting.drop("config_yaml", "it was not found, so the corpus tells frames from samples")
        return
    setting.take("config_yaml")
    values = {key.name: key.value for key in read_config(path).values()}
    if values.get("use_audio_input"):
        setting.imply("length_unit", "samples", f"use_audio_input in {path.name}")
    if values.get("sampling_alpha", 1) != 1:
        setting.warnings.append(
            f"sampling_alpha in {path.name} draws the training sets by weight, and the preview "
            "takes each item once; see wb.mix"
        )
