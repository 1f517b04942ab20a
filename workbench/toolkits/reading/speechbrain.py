"""A SpeechBrain recipe's hparams file or command, or a call of its sampler."""

from collections.abc import Mapping
from typing import Any, ClassVar

from workbench.errors import WorkbenchError
from workbench.toolkits.reading.arguments import Syntax
from workbench.toolkits.reading.configs import Key
from workbench.toolkits.reading.found import KEYWORD, Found, require_number
from workbench.toolkits.reading.reader import CROPS, Reader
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


class SpeechBrainReader(Reader):
    kind = SpeechBrain
    sections = (*_OF_LOADER, *_OF_SAMPLER)
    aliases: ClassVar[Mapping[str, str]] = {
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
    harmless = (
        "seed",
        "epoch",
        "verbose",
        "sampler",
        "debug_batches",
        "progress_batch_sample_size",
    )
    partial: ClassVar[Mapping[str, str]] = {
        "looped_nominal_epoch": "it makes an epoch so many batches; the preview is of one pass",
        **dict.fromkeys(("sentence_len", "segment_size", "limit_training_signal_len"), CROPS),
        "dynamic_mixing": "the recipe mixes new items of other lengths as it trains",
        "data_parallel_backend": "one process cuts up each batch among its GPUs, and the preview "
        "has the batches whole",
    }
    sizes = ("batch_size", "max_batch_length")
    syntax = Syntax(switches=_SWITCHES)

    def config_named(self, found: Found) -> Any:
        return next((word for word in found.others if word.endswith((".yaml", ".yml"))), None)

    def is_for_training(self, key: Key, found: Found) -> bool:
        by_stage = key.place[0] in _OF_LOADER and key.place[1:-1] == ("train",)
        if not (by_stage or super().is_for_training(key, found)):
            return False
        # The loader and the sampler both have shuffle and drop_last, and a recipe uses one of them.
        dynamic = self._is_dynamic(found)
        unused = _OF_LOADER if dynamic else _OF_SAMPLER
        other = key.place[0] in unused and key.place[1:] and key.place[-1] not in self.partial
        if other or (not dynamic and key.name == "shuffle" and found.has_section(*_OF_LOADER)):
            why = "dynamic batching is " + ("on" if dynamic else "off")
            found.leave(key, why if other else "the loader's options do not refer to it")
            found.dealt_with |= set(key.needs)
            return False
        return True

    def _is_dynamic(self, found: Found) -> bool:
        given = found.keywords.get("dynamic_batching", found.top("dynamic_batching"))
        if given is not None:
            return str(given).lower() not in ("false", "0")
        places = (*found.written, *((name,) for name in found.keywords))
        return any(self.usual_name(place) == "max_batch_length" for place in places)

    def settle(self, found: Found) -> None:
        function = str(found.take("length_func", "duration")).replace('"', "'")
        by_duration = function in ("duration", "lambda x: x['duration']")
        if not found.get("length_unit") and (not by_duration or found.get("lengths_list")):
            what = "lengths_list" if by_duration else f"length_func={function!r}"
            raise WorkbenchError(
                f'cannot tell what {what} counts; pass length_unit="seconds", "frames" or "tokens"'
            )
        found.take("lengths_list")
        for key in found.written.values():
            if key.place[-1] in _GROWING and key.value != _GROWING[key.place[-1]]:
                found.leave(
                    key, "it adds rows to a batch once that is made, and so needs more memory"
                )
        if found.get("sorting") == "original":
            found.change("sorting", "none")
        if not self._is_dynamic(found):
            if found.has_section(*_OF_LOADER):
                found.default("shuffle", False, "DataLoader's")
        elif found.get("feats_hop_size") and not found.get("length_unit"):
            self._from_hops(found)

    def _from_hops(self, found: Found) -> None:
        """Recipes with this key count feature frames."""
        hop = found.take_number("feats_hop_size", 0)
        key = found.keys.get("max_batch_length")
        if key and key.value and key.source != KEYWORD:
            seconds = round(require_number("max_batch_length", key.value) * hop, 6)
            found.change("max_batch_length", seconds)
            if isinstance(edges := found.get("bucket_boundaries"), list):
                found.change(
                    "bucket_boundaries",
                    [require_number("bucket_boundaries", e) * hop for e in edges],
                )
            found.cautions.append(
                f"{key.name}={key.value} is taken to count frames of feats_hop_size={hop}, which "
                f'is {seconds:g} s; pass length_unit="seconds" if the recipe does not divide by it'
            )
