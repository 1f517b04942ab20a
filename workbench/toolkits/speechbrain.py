"""SpeechBrain's `DynamicBatchSampler`, and the plain `batch_size` of its recipes."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Reals
from workbench.batching.batches import Batches, Items
from workbench.batching.dealing import shard_items
from workbench.batching.sorting import EpochRng, split_runs
from workbench.batching.strategy import Mask
from workbench.errors import WorkbenchError
from workbench.toolkits.caps import Caps, ExportedSetting, edges_in_seconds, yaml_lines
from workbench.toolkits.imported import IN_ORDER, Count, Imported, Meaning, Positive, number
from workbench.toolkits.reading.configs import Key
from workbench.toolkits.reading.reader import CROPS, FIXED_EPOCH, Reader
from workbench.toolkits.reading.setting import KEYWORD, Setting, require_number
from workbench.toolkits.reading.shell import Syntax

Ordering = Literal["random", "ascending", "descending"]


@dataclass(frozen=True, repr=False, kw_only=True)
class SpeechBrain(Imported):
    """The sampler's arguments and a recipe's keys.

    Attributes:
        length_unit: what `length_func` returns. Tokens are a text's input with its EOS token.
        sorting: how the recipe sorts its dataset. Several ranks shuffle only under "random".
    """

    toolkit = "speechbrain"
    title = "SpeechBrain"
    _accumulation_key = "grad_accumulation_factor"
    _of_preview = ("length_unit", "sorting")

    dynamic_batching: bool | None = None
    max_batch_length: Positive | None = None
    num_buckets: Count | None = None
    bucket_boundaries: tuple[Positive, ...] = ()
    max_batch_ex: Count | None = None
    length_unit: Literal["seconds", "frames", "tokens"] = "seconds"
    shuffle: bool = True
    batch_ordering: Ordering = "random"
    drop_last: bool = False
    batch_size: Count | None = None
    sorting: Ordering | Literal["none"] = "random"
    avoid_if_longer_than: Positive | None = None
    avoid_if_shorter_than: float | None = None
    grad_accumulation_factor: Count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_rising("bucket_boundaries", strictly=True)
        buckets = self.num_buckets or self.bucket_boundaries
        if not ((self.max_batch_length and buckets) if self._is_dynamic else self.batch_size):
            raise WorkbenchError(
                "SpeechBrain needs max_batch_length with num_buckets or bucket_boundaries, or "
                f"batch_size without dynamic_batching; got {self.setting}"
            )

    def _ignored(self) -> set[str]:
        if self._is_dynamic:
            return {"batch_size"} | ({"num_buckets"} if self.bucket_boundaries else set())
        ignored = {"max_batch_length", "num_buckets", "bucket_boundaries", "max_batch_ex"}
        ignored |= {"shuffle"} if self._is_sorted or self.world_size > 1 else set()
        return ignored | {"length_unit", "batch_ordering"}

    @property
    def _is_dynamic(self) -> bool:
        given = self.dynamic_batching
        return self.max_batch_length is not None if given is None else given

    @property
    def _is_sorted(self) -> bool:
        return self.sorting in ("ascending", "descending")

    @property
    def _edges(self) -> Sequence[float]:
        return self.bucket_boundaries

    @property
    def input_cap(self) -> int | None:
        if not (self._is_dynamic and self.max_batch_length):
            return None
        scale = self._units.frames_a_second if self.length_unit == "seconds" else 1
        return max(1, int(round(self.max_batch_length * scale, 6)))

    @property
    def item_cap(self) -> int | None:
        return self.max_batch_ex if self._is_dynamic else self.batch_size

    def step_costs(self, shapes: Ints) -> Reals | None:
        return None if self._is_dynamic and not self._steps_in_order else super().step_costs(shapes)

    @property
    def _steps_in_order(self) -> bool:
        """Whether ranks take neighbouring batches of the sampler's sorted order."""
        return self.world_size > 1 and "random" not in (self.sorting, self.batch_ordering)

    def keeps(self, items: Items) -> Mask | None:
        if not (self.avoid_if_longer_than or self.avoid_if_shorter_than):
            return None
        seconds = self._seconds(items)
        kept: Mask = seconds >= (self.avoid_if_shorter_than or 0)
        return kept & (seconds <= (self.avoid_if_longer_than or np.inf))

    def _buckets(self) -> tuple[Reals, Ints]:
        """Upper edges, and the size of a batch in each bucket and beyond the last."""
        budget, edges = self.max_batch_length or 1, np.array(self.bucket_boundaries)
        if not len(edges):  # quantiles of a log-normal, whatever the data
            count, normal = self.num_buckets or 1, statistics.NormalDist()
            edges = np.exp([normal.inv_cdf(k / (count + 1)) for k in range(1, count + 1)])
            edges = edges * budget / edges[-1]
        sizes = (budget / edges).astype(np.int64).clip(1, self.max_batch_ex)
        return edges, np.append(sizes, 1)

    def form(self, items: Items, rng: EpochRng) -> Batches:
        count, world = len(items), self.world_size
        order = rng.permutation(count) if self.shuffle else np.arange(count)
        if self._is_sorted and not (self._is_dynamic and self.shuffle):
            order = np.argsort(items.input_lengths, kind="stable")
            order = order if self.sorting == "ascending" else order[::-1]
        if not self._is_dynamic:
            if world > 1 and not self._is_sorted:  # the DistributedSampler looks at `sorting` alone
                order = rng.permutation(count) if self.sorting == "random" else np.arange(count)
            order = order[: count - count % world] if self.drop_last else order
            return shard_items(order, items, world, self.batch_size or 1, self.drop_last, 0)

        lengths: NDArray[Any] = items.input_lengths
        if self.length_unit == "tokens":
            lengths = items.input_widths
        elif self.length_unit == "seconds":
            lengths = self._seconds(items)
        edges, room = self._buckets()
        bucket = np.searchsorted(edges, lengths)
        places = np.argsort(bucket[order], kind="stable")
        order = order[places]
        sizes, source = split_runs(np.bincount(bucket, minlength=len(room)), room)
        full = sizes == room[source]
        reasons = np.select(
            [source == len(edges), ~full, sizes == (self.max_batch_ex or 0)],
            ["oversize", "leftover", "max_batch_ex"],
            "max_batch_length",
        )
        kept = full | (not self.drop_last)
        batches = Batches.cut(items, order, sizes, reasons).take(kept)
        if self.batch_ordering == "random" or (world > 1 and not self._steps_in_order):
            turns = rng.permutation(len(batches))
        else:
            # Among equals, a batch comes when it filled up, and leftovers come last.
            filled = np.where(full, places[np.cumsum(sizes) - 1], count + source)[kept]
            sign = 1 if self.batch_ordering == "ascending" else -1
            turns = np.lexsort((filled, sign * batches.shapes[:, 1]))
        return batches.take(np.resize(turns, -(-len(turns) // world) * world))

    def _meaning(self) -> Meaning:
        if not self._is_dynamic:
            scope = "per rank: some items are repeated to even the count"
            return Meaning.of_count("batch_size", self.batch_size, scope)
        budget = self.max_batch_length or 0
        return Meaning(
            f"max_batch_length={number(budget)} is {self.length_unit} padded to the bucket's upper "
            "edge: items × that edge, not their sum",
            "per rank: whole batches are dealt out, and some are repeated to even the count",
            "yes, except that an item beyond the last edge is batched alone",
            budget,
            f"padded {self.length_unit}",
        )

    def _remarks(self) -> Iterator[str]:
        if self._is_dynamic and not self.bucket_boundaries:
            yield (
                "the edges scale with max_batch_length and ignore the data, so raising it "
                f"may change nothing: no batch has more than {self._buckets()[1][0]:,} items"
            )
        is_ordered = self.batch_ordering != "random" if self._is_dynamic else self._is_sorted
        if is_ordered:
            yield IN_ORDER


def write(caps: Caps) -> ExportedSetting:
    most = caps.cap("max_items")
    if caps.only_counts:
        plain = {"dynamic_batching": False, "batch_size": most, "sorting": "random"}
        return ExportedSetting(plain, "\n".join(yaml_lines(plain, 0)), [])
    text = caps.corpus.unit == "tokens"
    budget: float = caps.padded_budget(caps.edges, caps.sizes())
    edges = caps.edges.tolist()
    if not text:
        edges = edges_in_seconds(caps)
        # A batch holds budget / edge items: too many where an edge is less than its frames say.
        nominal = caps.edges.clip(1) / caps.units.frames_a_second
        budget = budget / caps.units.frames_a_second * min(1, *(edges / nominal).tolist())
    sampler: dict[str, Any] = {
        "max_batch_length": budget,
        "bucket_boundaries": edges,
        **({"max_batch_ex": most} if most else {}),
        "shuffle": True,
        "batch_ordering": "random",
    }
    setting: dict[str, Any] = {"dynamic_batching": True}
    notes = []
    if caps.world_size > 1:
        notes.append("SpeechBrain repeats some batches so that all ranks take as many steps.")
    if text:
        setting["length_unit"] = "tokens"
        notes.append("Give the sampler a length_func that counts source tokens with the EOS token.")
    lines = [*yaml_lines(setting, 0), "dynamic_batch_sampler_train:", *yaml_lines(sampler, 2)]
    return ExportedSetting(setting | sampler, "\n".join(lines), notes)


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
