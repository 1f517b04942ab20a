"""Lhotse's samplers, by the names of their arguments or of icefall's flags."""

from typing import ClassVar

from workbench.toolkits.imported import OFF, ON
from workbench.toolkits.lhotse import Lhotse
from workbench.toolkits.reading.arguments import Syntax
from workbench.toolkits.reading.reader import CROPS, FOR_EVALUATION, Reader
from workbench.toolkits.reading.setting import Setting, require_number

_FLAGS = ("max_duration", "num_buckets", "bucketing_sampler", "drop_last", "world_size")
_MIXES = "it mixes in other datasets, and the preview takes each item once; see wb.mix"
_FILTERS = "the recipe leaves out cuts by it; do the same with corpus.select"
_ACCUMULATES = "the batches are the same, but an update has so many of them"
_ACCUMULATION = ("accum_grad", "accumulate_grad_steps")

# The defaults of the data module in icefall's LibriSpeech recipe, which the others copy.
_ICEFALL_BUDGET = {"max_duration": 200}
_ICEFALL = {"sampler": "DynamicBucketingSampler", "shuffle": True}
_ICEFALL_BUCKETS = {"num_buckets": 30, "drop_last": True}
_ICEFALL_PER_BUCKET = {"buffer_size": 2000, "shuffle_buffer_size": 5000}


class LhotseReader(Reader):
    strategy = Lhotse
    sizes = ("max_duration", "max_cuts", "batch_sizes")
    sections = ("data", "train", "sampler", "constraint")
    aliases: ClassVar = {"bucketing_sampler": "sampler"}
    value_aliases: ClassVar = {
        "sampler": {
            **dict.fromkeys((*ON, "1"), "DynamicBucketingSampler"),
            **dict.fromkeys((*OFF, "0", "singlecutsampler"), "SimpleCutSampler"),
        }
    }
    harmless = (
        *("seed", "rank", "consistent_ids", "concurrent", "duration_factor", "ref_duration"),
        *("lr_batches", "start_batch", "batch_idx_train", "warmup_batches"),
    )
    unsupported = ("concatenate_cuts", "max_frames", "max_samples", "max_tokens", "constraint")
    approximate: ClassVar = {
        **dict.fromkeys(_ACCUMULATION, _ACCUMULATES),
        **dict.fromkeys(("use_mux", "use_multidataset", "giga_prob", "datatang_prob"), _MIXES),
        **dict.fromkeys(("filter_min_duration", "filter_max_duration", "max_keep_size"), _FILTERS),
        "max_sample_size": CROPS,
    }
    off_at = dict.fromkeys(_ACCUMULATION, (1,))
    syntax = Syntax(abbreviated=(*_FLAGS, "concatenate_cuts"))

    def interpret(self, setting: Setting) -> None:
        script = setting.command.script.name
        if not (_is_of_icefall(setting) and (script or setting.keys.keys() & Lhotse._keys())):
            return
        if FOR_EVALUATION.search(script):
            setting.warnings.append(
                f"{script} does not train, and the preview has the defaults of training; "
                "pass the command of train.py"
            )
        if not any(map(setting.is_given, self.sizes)):
            setting.add_defaults("icefall's", _ICEFALL_BUDGET)
        setting.add_defaults("icefall's", _ICEFALL)
        if setting.get("sampler") == "DynamicBucketingSampler":
            setting.add_defaults("icefall's", _ICEFALL_BUCKETS)
            buckets = require_number("num_buckets", setting.get("num_buckets"))
            if not setting.is_given("buffer_size"):
                buffers = {name: each * buckets for name, each in _ICEFALL_PER_BUCKET.items()}
                setting.add_defaults("icefall's", buffers)
        elif setting.get("sampler") == "SimpleCutSampler" and setting.command.words:
            for name in _ICEFALL_BUCKETS:
                setting.drop(name, "icefall does not pass it to SimpleCutSampler")


def _is_of_icefall(setting: Setting) -> bool:
    """Lhotse has no training command of its own, so flags are icefall's."""
    command, sampler = setting.command, setting.keys.get("sampler")
    if command.script.name or any(word.startswith("--") for word in command.words):
        return True
    has_its_switch = sampler is not None and sampler.path[-1] == "bucketing_sampler"
    return not setting.is_call and (has_its_switch or setting.toolkit_name == "icefall")
