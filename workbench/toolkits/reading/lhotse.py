"""Lhotse's samplers, by the names of their arguments or of icefall's flags."""

from collections.abc import Mapping
from typing import ClassVar

from workbench.toolkits.imported import OFF, ON
from workbench.toolkits.lhotse import Lhotse
from workbench.toolkits.reading.arguments import Syntax
from workbench.toolkits.reading.found import Found, require_number
from workbench.toolkits.reading.reader import CROPS, FOR_EVALUATION, Reader

_FLAGS = ("max_duration", "num_buckets", "bucketing_sampler", "drop_last", "world_size")
_DRAWN = "it mixes in other datasets, and the preview takes each item once; see wb.mix"
_FILTERS = "the recipe leaves out cuts by it; do the same with corpus.select"


class LhotseReader(Reader):
    kind = Lhotse
    sections = ("data", "train", "sampler", "constraint")
    aliases: ClassVar[Mapping[str, str]] = {"bucketing_sampler": "sampler"}
    harmless = (
        *("seed", "rank", "consistent_ids", "concurrent", "duration_factor", "ref_duration"),
        *("lr_batches", "start_batch", "batch_idx_train", "warmup_batches"),
    )
    partial: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("use_mux", "use_multidataset", "giga_prob", "datatang_prob"), _DRAWN),
        **dict.fromkeys(("filter_min_duration", "filter_max_duration", "max_keep_size"), _FILTERS),
        "max_sample_size": CROPS,
    }
    unsupported = ("concatenate_cuts", "max_frames", "max_samples", "max_tokens", "constraint")
    sizes = ("max_duration", "max_cuts", "batch_sizes")
    syntax = Syntax(abbreviated=(*_FLAGS, "concatenate_cuts"))

    def settle(self, found: Found) -> None:
        sampler = found.keys.get("sampler")
        by_flag = sampler is not None and sampler.place[-1] == "bucketing_sampler"
        switch = str(found.get("sampler")).lower()
        if switch in (*ON, "1"):
            found.change("sampler", "DynamicBucketingSampler")
        elif switch in (*OFF, "0", "singlecutsampler"):
            found.change("sampler", "SimpleCutSampler")
        # Lhotse has no training command of its own, so flags are icefall's.
        flags = any(word.startswith("--") for word in found.words) or found.script.name
        if not found.is_call and (flags or by_flag or found.toolkit_name == "icefall"):
            self._as_icefall(found)

    def _as_icefall(self, found: Found) -> None:
        """The defaults of the data module in icefall's LibriSpeech recipe, which others copy."""
        whose = "icefall's"
        if not (found.script.name or found.keys.keys() & self.kind._keys()):
            return
        if FOR_EVALUATION.search(found.script.name):
            found.cautions.append(
                f"{found.script.name} does not train, and the preview has the defaults of "
                "training; pass the command of train.py"
            )
        for name in ("accum_grad", "accumulate_grad_steps"):
            why = "the batches are the same, but an update has so many of them"
            found.drop(name, why, caution=found.get(name) != 1)
        if all(found.get(name) is None for name in self.sizes):
            found.default("max_duration", 200, whose)
        found.default("sampler", "DynamicBucketingSampler", whose)
        found.default("shuffle", True, whose)
        if found.get("sampler") == "DynamicBucketingSampler":
            found.default("num_buckets", 30, whose)
            found.default("drop_last", True, whose)
            buckets = require_number("num_buckets", found.get("num_buckets"))
            if found.get("buffer_size") is None:
                found.default("buffer_size", 2000 * buckets, whose)
                found.default("shuffle_buffer_size", 5000 * buckets, whose)
        elif found.get("sampler") == "SimpleCutSampler" and found.words:
            for name in ("drop_last", "num_buckets"):
                found.drop(name, "icefall does not pass it to SimpleCutSampler")
