"""A fairseq command or Hydra config."""

import posixpath
from collections.abc import Mapping
from typing import Any, ClassVar

from workbench.errors import WorkbenchError
from workbench.toolkits.fairseq import Fairseq
from workbench.toolkits.fairseq_tasks import BLOCKS, TASKS
from workbench.toolkits.reading import hydra
from workbench.toolkits.reading.arguments import Syntax
from workbench.toolkits.reading.configs import read_config
from workbench.toolkits.reading.found import Found
from workbench.toolkits.reading.ranks import is_launched, visible_gpus
from workbench.toolkits.reading.reader import Reader

_SWITCHES = (
    *("grouped_shuffling", "update_ordered_indices_seed", "truncate_source", "fp16"),
    *("skip_remainder_batch", "enable_padding", "pad_audio"),
)


class FairseqReader(Reader):
    kind = Fairseq
    sections = ("common", "dataset", "task", "optimization", "distributed_training")
    aliases: ClassVar[Mapping[str, str]] = {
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
    partial: ClassVar[Mapping[str, str]] = {
        "max_positions": "longer items are cut or left out; filter the corpus alike",
        "virtual_epoch_size": "it makes an epoch so many items; the preview is of one pass",
    }
    sizes = ("max_tokens", "batch_size")
    config_keys = hydra.CONFIG_KEYS
    syntax = Syntax(switches=_SWITCHES)

    def config_named(self, found: Found) -> Any:
        return hydra.config_named(found)

    def complete(self, found: Found) -> None:
        hydra.follow_defaults(found, self.sections)

    def settle(self, found: Found) -> None:
        self._settle_task(found)
        turns = found.get("update_freq")
        turns = turns.split(",") if isinstance(turns, str) else turns
        if isinstance(turns, list | tuple) and turns:
            found.change("update_freq", turns[-1])
            if len(turns) > 1:
                found.cautions.append(
                    f"update_freq={turns} changes by epoch, and the preview has the last; "
                    "pass update_freq= for another"
                )
        for name, why in (
            ("model_parallel_size", "so many GPUs share each batch; divide world_size by it"),
            ("upsample_primary", "the first dataset is drawn so many times; see wb.mix"),
        ):
            found.drop(name, why, caution=found.get(name) not in (1, -1))
        if (gpus := visible_gpus(found)) and not is_launched(found):
            found.imply("world_size", gpus, "CUDA_VISIBLE_DEVICES")
        found.default("world_size", 1, "the preview's; fairseq takes every visible GPU")

    def _settle_task(self, found: Found) -> None:
        name = found.get("task")
        task = TASKS.get(name) if isinstance(name, str) else None
        if task is BLOCKS:
            if found.take("sample_break_mode") != "eos":
                raise WorkbenchError(
                    f"fairseq's {name} joins sentences into blocks of tokens_per_sample, which "
                    "from_toolkit does not preview; wb.Packed does so, or pass "
                    'sample_break_mode="eos" for one sentence a row'
                )
            found.drop("tokens_per_sample", "longer sentences are cut or left out", caution=True)
        elif task and task.caution:
            found.cautions.append(f"fairseq's {name} {task.caution}")
        elif name and not task:
            found.cautions.append(
                f"the task {name!r} is not known, so it is previewed as translation on text and as "
                'speech_to_text on speech; pass task= for another, or length_unit="samples"'
            )
        if not (task and task.counts == "samples"):
            self._read_data_config(found)
            return
        if name == "audio_pretraining" and found.get("labels"):
            found.drop("pad_audio", "audio with labels is always padded")
            found.imply("pad_audio", True, f"labels={found.take('labels')}")
        elif name == "audio_finetuning" and found.get("labels"):
            found.drop("pad_audio", "audio with labels is always padded")
        if found.get("max_sample_size") and not found.get("pad_audio", name == "audio_finetuning"):
            found.cautions.append(
                "fairseq crops this task's audio to max_sample_size and to a batch's shortest "
                "item. The preview has the same items in each batch, but shows them whole and "
                "padded, so its padding and worst batch are too high"
            )

    def _read_data_config(self, found: Found) -> None:
        """A speech task's config.yaml lies in the data folder, and may ask for raw audio."""
        if not (name := found.get("config_yaml")):
            return
        folders = [found.get("data", ""), *found.others]
        paths = (found.locate(posixpath.join(str(folder), str(name))) for folder in folders)
        if (path := next(filter(None, paths), None)) is None:
            found.drop("config_yaml", "it was not found, so the corpus tells frames from samples")
            return
        found.take("config_yaml")
        keys = {key.name: key.value for key in read_config(path).values()}
        if keys.get("use_audio_input"):
            found.imply("length_unit", "samples", f"use_audio_input in {path.name}")
        if keys.get("sampling_alpha", 1) != 1:
            found.cautions.append(
                f"sampling_alpha in {path.name} draws the training sets by weight, and the preview "
                "takes each item once; see wb.mix"
            )
