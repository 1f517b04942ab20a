"""A SpeechBrain recipe's hparams file or command, or a call of its sampler."""

from typing import ClassVar

from workbench.errors import WorkbenchError
from workbench.toolkits.reading.arguments import Syntax
from workbench.toolkits.reading.configs import Key
from workbench.toolkits.reading.reader import CROPS, FIXED_EPOCH, Reader
from workbench.toolkits.reading.setting import KEYWORD, Setting, require_number
from workbench.toolkits.speechbrain import SpeechBrain

_OF_LOADER = (
    *("dataloader_options", "dataloader_opts", "train_dataloader_options"),
    *("train_loader_kwargs", "train_dataloader_opts", "train_dataloader_kwargs"),
)
_OF_SAMPLER = ("dynamic_batch_sampler", "dynamic_batch_sampler_train")
#: Brain's flags that take no value.
_SWITCHES = (
    *("distributed_launch", "find_unused_parameters", "data_parallel_backend", "test_only", "jit"),
    *("auto_mix_prec", "bfloat16_mix_prec", "compile", "debug", "debug_persistently"),
    *("noprogressbar", "skip_nonfinite_grads", "tqdm_colored_bar", "profile_training"),
)
#: The arguments by which an Augmenter adds rows to a batch, and their values when it does not.
_GROWING = {"concat_original": False, "parallel_augment": False, "repeat_augment": 1}
_ADDS_ROWS = "it adds rows to a batch once that is made, and so needs more memory"


class SpeechBrainReader(Reader):
    strategy = SpeechBrain
    sizes = ("batch_size", "max_batch_length")
    sections = (*_OF_LOADER, *_OF_SAMPLER)
    aliases: ClassVar = {
        "max_batch_len": "max_batch_length",
        "max_batch_length_train": "max_batch_length",
        "train_max_batch_length": "max_batch_length",
        "seconds_per_batch": "max_batch_length",
        "num_bucket": "num_buckets",
        "train_num_buckets": "num_buckets",
        "avoid_if_smaller_than": "avoid_if_shorter_than",
        "accu_steps": "grad_accumulation_factor",
        "shuffle_ex": "shuffle",
        "gradient_accumulation": "grad_accumulation_factor",
    }
    value_aliases: ClassVar = {"sorting": {"original": "none"}}
    harmless = (
        "seed",
        "epoch",
        "verbose",
        "sampler",
        "debug_batches",
        "progress_batch_sample_size",
    )
    approximate: ClassVar = {
        "looped_nominal_epoch": FIXED_EPOCH,
        **dict.fromkeys(("sentence_len", "segment_size", "limit_training_signal_len"), CROPS),
        "dynamic_mixing": "the recipe mixes new items of other lengths as it trains",
        "data_parallel_backend": "one process cuts up each batch among its GPUs, and the preview "
        "has the batches whole",
    }
    config_suffixes = (".yaml", ".yml")
    syntax = Syntax(switches=_SWITCHES)

    def is_for_training(self, key: Key) -> bool:
        is_by_stage = key.path[0] in _OF_LOADER and key.path[1:-1] == ("train",)
        return is_by_stage or super().is_for_training(key)

    def training_keys(self, setting: Setting) -> list[Key]:
        """The loader and the sampler both have shuffle and drop_last, and a recipe uses one."""
        is_dynamic, keys = self._is_dynamic(setting), []
        unused = _OF_LOADER if is_dynamic else _OF_SAMPLER
        for key in super().training_keys(setting):
            if len(key.path) > 1 and key.path[0] in unused and key.path[-1] not in self.approximate:
                setting.leave_aside(key, f"dynamic batching is {'on' if is_dynamic else 'off'}")
                setting.account_for(key)
            elif key.name == "shuffle" and not is_dynamic and setting.has_section(*_OF_LOADER):
                setting.leave_aside(key, "the loader's options do not refer to it")
            else:
                keys.append(key)
        return keys

    def _is_dynamic(self, setting: Setting) -> bool:
        given = setting.keywords.get("dynamic_batching", setting.top_level("dynamic_batching"))
        if given is not None:
            return str(given).lower() not in ("false", "0")
        paths = [*setting.written, *((name,) for name in setting.keywords)]
        return "max_batch_length" in map(self.usual_name, paths)

    def interpret(self, setting: Setting) -> None:
        function = str(setting.take("length_func", "duration")).replace('"', "'")
        has_list = setting.take("lengths_list")
        is_duration = function in ("duration", "lambda x: x['duration']")
        if not setting.get("length_unit") and (has_list or not is_duration):
            what = "lengths_list" if is_duration else f"length_func={function!r}"
            raise WorkbenchError(
                f'cannot tell what {what} counts; pass length_unit="seconds", "frames" or "tokens"'
            )
        for key in setting.written.values():
            if key.path[-1] in _GROWING and key.value != _GROWING[key.path[-1]]:
                setting.leave_aside(key, _ADDS_ROWS)
        if not self._is_dynamic(setting):
            if setting.has_section(*_OF_LOADER):
                setting.add_defaults("DataLoader's", {"shuffle": False})
        elif setting.get("feats_hop_size") and not setting.get("length_unit"):
            _frames_to_seconds(setting, setting.take_number("feats_hop_size", 0))


def _frames_to_seconds(setting: Setting, hop: float) -> None:
    """Recipes with `feats_hop_size` count feature frames."""
    key = setting.keys.get("max_batch_length")
    if not (key and key.value) or key.source == KEYWORD:
        return
    seconds = round(require_number("max_batch_length", key.value) * hop, 6)
    setting.change("max_batch_length", seconds)
    if isinstance(edges := setting.get("bucket_boundaries"), list):
        edges = [require_number("bucket_boundaries", edge) * hop for edge in edges]
        setting.change("bucket_boundaries", edges)
    setting.warnings.append(
        f"{key.name}={key.value} is taken to count frames of feats_hop_size={hop}, which "
        f'is {seconds:g} s; pass length_unit="seconds" if the recipe does not divide by it'
    )
