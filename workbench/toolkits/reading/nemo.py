"""A NeMo config or command: `train_ds`, and the trainer's devices."""

import re
from typing import Any, ClassVar

from workbench.toolkits.listing import UNRELATED
from workbench.toolkits.nemo import Nemo
from workbench.toolkits.reading.configs import Key
from workbench.toolkits.reading.hydra import HydraReader
from workbench.toolkits.reading.reader import CROPS
from workbench.toolkits.reading.setting import KEYWORD, Setting

_LHOTSE_CHANGES = (
    *("use_multimodal_sampling", "batch_tokens", "multi_config", "concatenate_samples"),
    *("truncate_duration", "cut_into_windows_duration", "pad_min_duration", "perturb_speed"),
)
_LHOTSE_SIZES = ("batch_duration", "bucket_batch_size")
_LHOTSE_ONLY = (
    *("use_bucketing", "batch_duration", "quadratic_duration", "num_buckets", "min_tps", "max_tps"),
    *("bucket_duration_bins", "bucket_batch_size", "bucket_buffer_size", "shuffle_buffer_size"),
    *("bucketing_2d_strict_mode", "num_cuts_for_bins_estimate", *_LHOTSE_CHANGES),
)
_PLAIN_ONLY = ("bucketing_batch_size", "use_semi_sorted_batching", "max_utts")
_OF_TRAINER = ("world_size", "accumulate_grad_batches")
#: How often an augmentation that can lengthen an utterance is applied.
_LENGTHENING = re.compile(r"train_ds\.(.+\.)?augmentor\.(.+\.)?(speed|time_stretch|silence)\.prob$")
_WEIGHTED = "datasets are drawn by weight, and the preview takes each item once; see wb.mix"
_BUCKETED = (
    "a list of lists means length buckets, each batched apart, so real batches have less padding; "
    "preview each bucket's manifest alone, or use wb.Bucketed"
)


class NemoReader(HydraReader):
    strategy = Nemo
    sizes = ("batch_size", *_LHOTSE_SIZES)
    sections = ("model", "data", "train_ds", "dataset", "dataloader_params", "trainer")
    aliases: ClassVar = {
        "devices": "world_size",
        "trainer.gpus": "world_size",
        "replace_sampler_ddp": "use_distributed_sampler",
    }
    value_aliases: ClassVar = {"use_lhotse": {"false": False}}
    harmless = (
        *("seed", "shard_seed", "concurrent_bucketing", "use_distributed_sampler"),
        *("shuffle_n", "bucketing_strategy", "sync_batchnorm", "limit_train_batches"),
        *("fused_batch_size", "concatenate_duration_factor", "concat_shuffle"),
        "replace_sampler_ddp",
    )
    unsupported = (*_LHOTSE_CHANGES, *_PLAIN_ONLY)
    approximate: ClassVar = {
        **dict.fromkeys(("input_cfg", "is_concat"), _WEIGHTED),
        "min_tokens": "it leaves out utterances with fewer tokens; filter the corpus alike",
        "max_tokens": "it leaves out utterances with more tokens; filter the corpus alike",
        "ignore_file": "it lists utterances to leave out; filter the corpus alike",
        "trim_silence": "it shortens utterances as they are loaded",
        **dict.fromkeys(("audio_duration", "n_segments"), CROPS),
    }
    off_at: ClassVar = {"max_utts": (-1,)}

    def config_name(self, setting: Setting) -> Any:
        script = setting.command.script.name
        return super().config_name(setting) or (script and f"the config that {script} loads")

    def is_for_training(self, key: Key) -> bool:
        # Text-to-speech models nest their keys, but other sections have a `dataset` too.
        is_nested = {"dataset", "dataloader_params"} & set(key.path[:-1])
        return super().is_for_training(key) and (not is_nested or "train_ds" in key.path)

    def interpret(self, setting: Setting) -> None:
        self._keep_to_train_ds(setting)
        with_lhotse = _choose_loader(setting)
        if not with_lhotse and setting.has_section("train_ds") and setting.get("batch_size"):
            setting.add_defaults("NeMo's models'", {"shuffle": True})
        for name in ("manifest_filepath", "shar_path"):
            if _is_list_of_lists(setting.get(name)):
                setting.drop(name, _WEIGHTED if with_lhotse else _BUCKETED, warn=True)
        shards_itself = with_lhotse or setting.get("is_tarred")
        if setting.get("use_distributed_sampler") is False and not shards_itself:
            why = "with it off, ranks do not share out the items, and each reads them all"
            setting.leave_aside(setting.keys["use_distributed_sampler"], why, warn=True)
        for key in setting.written.values():
            if _LENGTHENING.search(key.name) and key.value:
                setting.leave_aside(key, "it changes lengths after the batches are made", warn=True)

    def _keep_to_train_ds(self, setting: Setting) -> None:
        """NeMo's loader sees nothing outside `train_ds`, unless that refers to it."""
        if not any("train_ds" in key.path for n, key in setting.keys.items() if n in self.sizes):
            return
        referred_to = {path for key in setting.keys.values() for path in key.origins}
        for name, key in list(setting.keys.items()):
            if "train_ds" in key.path or key.source == KEYWORD or name in _OF_TRAINER:
                continue
            if self._matters(name):
                setting.drop(name, "it is outside train_ds", warn=key.path not in referred_to)
            elif "duration" in name:  # of a model's tokens, not of its utterances
                setting.drop(name, UNRELATED)


def _choose_loader(setting: Setting) -> bool:
    """Whether NeMo loads with Lhotse. The other loader's keys are left aside."""
    use_lhotse = setting.get("use_lhotse")
    if use_lhotse is None:
        has_its_keys = any(map(setting.get, ("use_bucketing", *_LHOTSE_SIZES)))
        if has_its_keys and setting.get("batch_size") and setting.has_section("train_ds"):
            setting.warnings.append(
                "train_ds has no use_lhotse, without which most of NeMo's models read batch_size "
                "alone; the preview takes it as on, so pass use_lhotse= to settle it"
            )
        return has_its_keys
    if use_lhotse:
        for name in _PLAIN_ONLY:
            setting.drop(name, "use_lhotse is on")
    elif setting.get("batch_size"):
        if ignored := ", ".join(filter(setting.get, _LHOTSE_SIZES)):
            setting.warnings.append(
                f"use_lhotse is off, so NeMo ignores {ignored} and reads batch_size alone; "
                "pass use_lhotse=True to preview the other way"
            )
        for name in _LHOTSE_ONLY:
            setting.drop(name, "use_lhotse is off")
    return bool(use_lhotse)


def _is_list_of_lists(value: Any) -> bool:
    if isinstance(value, str):  # on a command line, braces keep it from being YAML
        return bool(re.search(r"\]\s*,\s*\[", value))
    return isinstance(value, list) and len(value) > 1 and isinstance(value[0], list)
