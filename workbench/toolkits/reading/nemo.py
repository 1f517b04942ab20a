"""A NeMo config or command: `train_ds`, and the trainer's devices."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from workbench.toolkits.listing import UNRELATED
from workbench.toolkits.nemo import Nemo
from workbench.toolkits.reading import hydra
from workbench.toolkits.reading.configs import Key
from workbench.toolkits.reading.found import KEYWORD, Found
from workbench.toolkits.reading.reader import CROPS, Reader

_LHOTSE_CHANGES = (
    *("use_multimodal_sampling", "batch_tokens", "multi_config", "concatenate_samples"),
    *("truncate_duration", "cut_into_windows_duration", "pad_min_duration", "perturb_speed"),
)
_LHOTSE_ONLY = (
    *("use_bucketing", "batch_duration", "quadratic_duration", "num_buckets", "min_tps", "max_tps"),
    *("bucket_duration_bins", "bucket_batch_size", "bucket_buffer_size", "shuffle_buffer_size"),
    *("bucketing_2d_strict_mode", "num_cuts_for_bins_estimate", *_LHOTSE_CHANGES),
)
_PLAIN_ONLY = ("bucketing_batch_size", "use_semi_sorted_batching", "max_utts")
_OF_TRAINER = ("world_size", "accumulate_grad_batches")
#: Augmentations that can lengthen an utterance.
_LONGER = ("speed", "time_stretch", "silence")
_DRAWN = "datasets are drawn by weight, and the preview takes each item once; see wb.mix"


class NemoReader(Reader):
    kind = Nemo
    sections = ("model", "data", "train_ds", "dataset", "dataloader_params", "trainer")
    aliases: ClassVar[Mapping[str, str]] = {
        "devices": "world_size",
        "trainer.gpus": "world_size",
        "replace_sampler_ddp": "use_distributed_sampler",
    }
    harmless = (
        *("seed", "shard_seed", "concurrent_bucketing", "use_distributed_sampler"),
        *("shuffle_n", "bucketing_strategy", "sync_batchnorm", "limit_train_batches"),
        *("fused_batch_size", "concatenate_duration_factor", "concat_shuffle"),
        "replace_sampler_ddp",
    )
    unsupported = (*_LHOTSE_CHANGES, *_PLAIN_ONLY)
    partial: ClassVar[Mapping[str, str]] = {
        "input_cfg": _DRAWN,
        "is_concat": _DRAWN,
        "min_tokens": "it leaves out utterances with fewer tokens; filter the corpus alike",
        "max_tokens": "it leaves out utterances with more tokens; filter the corpus alike",
        "ignore_file": "it lists utterances to leave out; filter the corpus alike",
        "trim_silence": "it shortens utterances as they are loaded",
        **dict.fromkeys(("audio_duration", "n_segments"), CROPS),
    }
    sizes = ("batch_size", "batch_duration", "bucket_batch_size")
    config_keys = hydra.CONFIG_KEYS

    def config_named(self, found: Found) -> Any:
        name = hydra.config_named(found)
        return name or (found.script.name and f"the config that {found.script.name} loads")

    def complete(self, found: Found) -> None:
        hydra.follow_defaults(found, self.sections)

    def is_for_training(self, key: Key, found: Found) -> bool:
        # Text-to-speech models nest their keys, but other sections have a `dataset` too.
        nested = {"dataset", "dataloader_params"} & set(key.place[:-1])
        return super().is_for_training(key, found) and (not nested or "train_ds" in key.place)

    def settle(self, found: Found) -> None:
        self._keep_to_train_ds(found)
        lhotse = found.get("use_lhotse")
        if lhotse in (False, "false", "False") and found.get("batch_size"):
            ignored = [name for name in self.sizes[1:] if found.get(name)]
            for name in _LHOTSE_ONLY:
                found.drop(name, "use_lhotse is off")
            if ignored:
                found.cautions.append(
                    f"use_lhotse is off, so NeMo ignores {', '.join(ignored)} and reads batch_size "
                    "alone; pass use_lhotse=True to preview the other way"
                )
        elif lhotse:
            for name in _PLAIN_ONLY:
                found.drop(name, "use_lhotse is on")
        asks = any(found.get(name) for name in ("use_bucketing", *self.sizes[1:]))
        if lhotse is None and asks and found.get("batch_size") and found.has_section("train_ds"):
            found.cautions.append(
                "train_ds has no use_lhotse, without which most of NeMo's models read batch_size "
                "alone; the preview takes it as on, so pass use_lhotse= to settle it"
            )
        with_lhotse = lhotse or (lhotse is None and asks)
        if found.has_section("train_ds") and found.get("batch_size") and not with_lhotse:
            found.default("shuffle", True, "NeMo's models'")
        for name in ("manifest_filepath", "shar_path"):
            if _is_list_of_lists(found.get(name)):
                why = (
                    "a list of lists means length buckets, each batched apart, so real batches "
                    "have less padding; preview each bucket's manifest alone, or use wb.Bucketed"
                )
                found.drop(name, _DRAWN if with_lhotse else why, caution=True)
        if found.get("use_distributed_sampler") is False and not (
            with_lhotse or found.get("is_tarred")
        ):
            why = "with it off, ranks do not share out the items, and each reads them all"
            found.drop("use_distributed_sampler", why)
            found.not_previewed("use_distributed_sampler", why)
        for key in found.written.values():
            changes_length = {"augmentor", "train_ds"} <= {*key.place} and key.place[-2] in _LONGER
            if changes_length and key.place[-1] == "prob" and key.value:
                found.leave(key, why := "it changes lengths after the batches are made")
                found.not_previewed(key.name, why)
        if found.get("max_utts") == -1:
            found.drop("max_utts", "it is off")

    def _keep_to_train_ds(self, found: Found) -> None:
        """NeMo's loader sees nothing outside `train_ds`, unless that refers to it."""
        if not any("train_ds" in found.keys[n].place for n in self.sizes if n in found.keys):
            return
        referred = {place for key in found.keys.values() for place in key.needs}
        for name, key in list(found.keys.items()):
            if "train_ds" in key.place or key.source == KEYWORD or name in _OF_TRAINER:
                continue
            if self._matters(name):
                found.drop(name, "it is outside train_ds", caution=key.place not in referred)
            elif "duration" in name:  # of a model's tokens, not of its utterances
                found.drop(name, UNRELATED)


def _is_list_of_lists(value: Any) -> bool:
    if isinstance(value, str):  # on a command line, braces keep it from being YAML
        return bool(re.search(r"\]\s*,\s*\[", value))
    return isinstance(value, list) and len(value) > 1 and isinstance(value[0], list)
