"""NeMo's `train_ds`: Lhotse's samplers under other names, with filters and 2D buckets."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from workbench.arrays import Ints, Reals
from workbench.batching.batches import Batches, Items
from workbench.batching.dealing import shard_items
from workbench.batching.limits import Limit
from workbench.batching.sorting import EpochRng
from workbench.batching.strategy import Mask
from workbench.errors import WorkbenchError
from workbench.toolkits.caps import (
    Caps,
    ExportedSetting,
    edges_in_seconds,
    require_speech,
    yaml_lines,
)
from workbench.toolkits.counting import SLACK_FRAMES
from workbench.toolkits.imported import UNRELATED, Count, Positive
from workbench.toolkits.reading.configs import Key
from workbench.toolkits.reading.reader import CROPS, HydraReader
from workbench.toolkits.reading.setting import KEYWORD, Setting
from workbench.toolkits.streaming import Streamed, last_step_exception

_TOKEN_BINS = 4


@dataclass(frozen=True, repr=False, kw_only=True)
class Nemo(Streamed):
    toolkit = "nemo"
    title = "NeMo"
    _accumulation_key = "accumulate_grad_batches"
    _size_keys = ("batch_duration", "batch_size", "bucket_batch_size")

    use_lhotse: bool | None = None
    use_bucketing: bool = False
    batch_duration: Positive | None = None
    batch_size: Count | None = None
    quadratic_duration: Positive | None = None
    num_buckets: Count = 30
    # msgspec 0.23 crashes on a union of a constrained number and a tuple of fixed length.
    bucket_duration_bins: tuple[float | tuple[float, ...], ...] | None = None
    bucket_batch_size: tuple[Count, ...] | None = None
    bucketing_2d_strict_mode: bool = True
    num_cuts_for_bins_estimate: Count = 10_000
    bucket_buffer_size: Count = 10_000
    shuffle_buffer_size: Count | None = 10_000
    min_duration: float | None = None
    max_duration: float | None = None
    min_tps: float | None = None
    max_tps: float | tuple[float, ...] | None = None
    shuffle: bool = False
    drop_last: bool = False
    is_tarred: bool = False
    accumulate_grad_batches: Count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        bins, sizes = self.bucket_duration_bins or (), self.bucket_batch_size
        if not (sizes or self.batch_duration or self.batch_size):
            raise WorkbenchError(
                "NeMo needs batch_duration, batch_size or bucket_batch_size (its max_duration "
                f"only leaves out long utterances); got {self.setting}"
            )
        if sizes and len(sizes) != len(bins):
            raise WorkbenchError(
                f"got {len(bins)} bucket_duration_bins and {len(sizes)} bucket_batch_size; "
                "give one of each for every bucket"
            )
        if self._is_2d and not (sizes and all(np.shape(edge) == (2,) for edge in bins)):
            raise WorkbenchError(
                "2D bucket_duration_bins must all be [seconds, tokens], with bucket_batch_size"
            )
        if isinstance(self.max_tps, tuple) and not (self._is_2d and len(self.max_tps) == len(bins)):
            raise WorkbenchError(f"max_tps={self.max_tps} needs one 2D bucket for each number")
        self._require_rising("bucket_duration_bins")
        if self.use_lhotse is False and (self.batch_duration or self._has_buckets):
            raise WorkbenchError(
                "with use_lhotse=false NeMo ignores batch_duration and the bucket keys; "
                "set use_lhotse to true, or remove them"
            )

    def _ignored(self) -> set[str]:
        ignored = set() if self._is_2d else {"bucketing_2d_strict_mode"}
        if self.bucket_duration_bins or not self._has_buckets:
            ignored |= {"num_buckets", "num_cuts_for_bins_estimate"}
        if not self._has_buckets:
            ignored.add("bucket_buffer_size")
        if not self._with_lhotse:
            ignored |= {"shuffle_buffer_size", "quadratic_duration"}
        if self._shuffles != self.shuffle:
            ignored.add("shuffle")
        if self.bucket_batch_size:
            ignored |= {"batch_duration", "batch_size", "quadratic_duration"}
        return ignored

    @property
    def _with_lhotse(self) -> bool:
        return bool(self.use_lhotse or self.batch_duration or self._has_buckets)

    @property
    def _shuffles(self) -> bool:
        """The sampler that Lightning puts in for several ranks always shuffles training data."""
        return self.shuffle or (self.world_size > 1 and not (self._with_lhotse or self.is_tarred))

    @property
    def _has_buckets(self) -> bool:
        return self.use_bucketing or bool(self.bucket_duration_bins)

    @property
    def _is_2d(self) -> bool:
        return any(isinstance(edge, tuple) for edge in self.bucket_duration_bins or ())

    @property
    def _edges(self) -> list[float]:
        return [e[0] if isinstance(e, tuple) else e for e in self.bucket_duration_bins or ()]

    @property
    def _longest(self) -> float:
        return math.inf if self.max_duration is None else self.max_duration

    def _intended(self) -> list[Limit]:
        return [] if self._is_2d else super()._intended()

    def keeps(self, items: Items) -> Mask:
        seconds = self._seconds(items)
        kept: Mask = (seconds >= (self.min_duration or 0)) & (seconds <= self._longest)
        most = self.max_tps if isinstance(self.max_tps, float) else math.inf
        if (self.min_tps or 0) > 0 or most < math.inf:
            rate = self._tokens(items) / seconds.clip(1e-9)
            kept &= (rate >= (self.min_tps or 0)) & (rate <= most)
        return kept & (self._sized_buckets(items) >= 0) if self.bucket_batch_size else kept

    def _tokens(self, items: Items) -> Ints:
        if not items.has_targets:
            raise WorkbenchError(
                "2D buckets, min_tps and max_tps need target lengths, and this corpus has none"
            )
        return items.target_lengths

    def _sized_buckets(self, items: Items) -> Ints:
        """Each item's bucket, or −1 where none takes it."""
        seconds, edges = self._seconds(items), np.array(self._edges)
        first = np.searchsorted(edges, seconds)
        if not self._is_2d:
            return np.where(first < len(edges), first, -1)
        tokens, bucket = self._tokens(items), np.full(len(items), -1)
        group = np.append(edges, np.inf)[first]
        for k, (edge, most) in reversed(list(enumerate(np.array(self.bucket_duration_bins)))):
            long_enough = group == edge if self.bucketing_2d_strict_mode else seconds <= edge
            bucket[long_enough & (tokens <= most)] = k
        if isinstance(self.max_tps, tuple) and self.bucketing_2d_strict_mode:
            bucket[tokens / seconds.clip(1e-9) > np.array(self.max_tps)[bucket]] = -1
        return bucket

    def _inner_edges(self, seconds: Reals) -> Sequence[float]:
        if self.bucket_duration_bins:
            return self._edges
        if not math.isfinite(self._longest):
            return self._estimated_edges(seconds)
        shortest = max(0, self.min_duration or 0)
        return list(np.linspace(shortest, self._longest, self.num_buckets + 1)[1:-1])

    def form(self, items: Items, rng: EpochRng) -> Batches:
        seconds, count, world = self._seconds(items), len(items), self.world_size
        if not self._with_lhotse:
            order = rng.permutation(count) if self._shuffles else np.arange(count)
            return shard_items(order, items, world, self.batch_size or 1, self.drop_last, 0)
        spare = self.shuffle_buffer_size or 0
        if not self._has_buckets:
            return self._in_steps(items, self._unbucketed(self._rule(seconds), rng, spare or 1))
        edges = self._inner_edges(seconds)
        buckets = self._sized_buckets(items) if self._sizes else np.searchsorted(edges, seconds)
        rule, buffer = self._rule(seconds, len(edges) + 1), self.bucket_buffer_size + spare
        return self._in_steps(items, self._bucketed(rule, rng, buffer, buckets))

    def _remarks(self) -> Iterator[str]:
        if self.bucket_batch_size:
            yield "an utterance that fits no bucket is left out"
        if self.use_lhotse is None and self._with_lhotse:
            yield "use_lhotse=true is assumed; without it NeMo reads batch_size alone"
        if math.isfinite(self._longest):
            yield "max_duration is no budget: it leaves out longer utterances"
        if self.is_tarred:
            yield "tarred data is batched by each worker apart; the preview is of one"
        if self._shuffles != self.shuffle:
            yield "on several ranks Lightning shuffles, whatever shuffle says"
        yield from super()._remarks()


def write(caps: Caps, *, drop_last: bool = False) -> ExportedSetting:
    require_speech(caps, "NeMo")
    setting: dict[str, Any] = {"use_lhotse": True, "shuffle": True}
    setting |= {"drop_last": True} if drop_last else {}
    notes, exception = [], ""
    if caps.only_counts:
        setting["batch_size"] = caps.cap("max_items")
    else:
        bins, sizes = edges_in_seconds(caps), caps.sizes().tolist()
        setting |= {"use_bucketing": True, "batch_size": None, "max_duration": bins[-1]}
        if caps.counts_targets:
            bins, sizes = _bins_2d(caps)
            notes.append(
                f"The second number of a bin counts the corpus's {caps.corpus.target_unit}. NeMo "
                "counts its model's tokens, so read the corpus with that tokenizer."
            )
        setting |= {"bucket_duration_bins": bins, "bucket_batch_size": sizes}
        notes.append("NeMo leaves out, without an error, an utterance that fits no bucket.")
        if not drop_last:
            exception, more = last_step_exception(caps, sizes, "NeMo")
            notes += more
    lines = ["model:", "  train_ds:", *yaml_lines(setting, 4), "trainer:"]
    snippet = "\n".join([*lines, "  use_distributed_sampler: false"])
    return ExportedSetting(setting, snippet, notes, exception)


def _bins_2d(caps: Caps) -> tuple[list[Any], list[int]]:
    inputs, bins, sizes = caps.items.input_widths, [], []
    for edge, seconds, lower in zip(
        caps.edges, edges_in_seconds(caps), [-1, *caps.edges], strict=False
    ):
        # An utterance near an edge may fall on either side of it.
        near = (inputs > lower - SLACK_FRAMES) & (inputs <= edge + SLACK_FRAMES)
        if not near.any():
            continue
        shares = np.arange(1, _TOKEN_BINS + 1) / _TOKEN_BINS
        tokens = np.unique(np.quantile(caps.items.target_widths[near], shares, method="higher"))
        bins += [[seconds, int(most)] for most in tokens]
        sizes += caps.room(np.full(len(tokens), edge), tokens).tolist()
    return bins, sizes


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
