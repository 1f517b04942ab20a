"""NeMo's `train_ds`: Lhotse's samplers under other names, with filters and 2D buckets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items
from workbench.batching.dealing import shard_items
from workbench.batching.limits import Limit, bucket_limit
from workbench.batching.sorting import EpochRng
from workbench.batching.strategy import Mask
from workbench.errors import WorkbenchError
from workbench.toolkits import lhotse, streaming
from workbench.toolkits.caps import Caps
from workbench.toolkits.counting import SLACK_FRAMES
from workbench.toolkits.imported import Count, Imported, Meaning, Positive, number
from workbench.toolkits.snippets import (
    ExportedSetting,
    edges_in_seconds,
    require_speech,
    yaml_lines,
)
from workbench.toolkits.streaming import Rule, or_endless, weigh

_TOKEN_BINS = 4


@dataclass(frozen=True, repr=False, kw_only=True)
class Nemo(Imported):
    toolkit = "nemo"
    title = "NeMo"
    _accumulation_key = "accumulate_grad_batches"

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
        self._require_rising("bucket_duration_bins", bins)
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
    def input_cap(self) -> int | None:
        seconds = None if self.bucket_batch_size else self.batch_duration
        return self._units.frames_of(seconds) if seconds else None

    @property
    def item_cap(self) -> int | None:
        return None if self.bucket_batch_size else self.batch_size

    def _intended(self) -> list[Limit]:
        if not self.bucket_batch_size:
            return lhotse.duration_limits(
                self._units, self.batch_duration, self.batch_size, self.quadratic_duration
            )
        edges = [self._units.frames_within(edge) for edge in self._edges]
        return [] if self._is_2d else [bucket_limit(edges, self.bucket_batch_size)]

    def step_costs(self, shapes: Ints) -> NDArray[np.float64] | None:
        if self.world_size == 1 and self._has_buckets:
            return shapes[:, 1].astype(float)  # as for Lhotse
        return super().step_costs(shapes)

    def keeps(self, items: Items) -> Mask:
        seconds = self._seconds(items)
        kept: Mask = seconds >= (self.min_duration or 0)
        kept &= seconds <= or_endless(self.max_duration)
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

    def _inner_edges(self, seconds: NDArray[np.float64]) -> Sequence[float]:
        if self.bucket_duration_bins:
            return self._edges
        longest = or_endless(self.max_duration)
        if math.isfinite(longest):
            spaced = np.linspace(max(0, self.min_duration or 0), longest, self.num_buckets + 1)
            return list(spaced[1:-1])
        sample = seconds[: self.num_cuts_for_bins_estimate]
        return streaming.estimate_edges(sample, self.num_buckets)

    def form(self, items: Items, rng: EpochRng) -> Batches:
        seconds, count, world = self._seconds(items), len(items), self.world_size
        if not self._with_lhotse:
            order = rng.permutation(count) if self._shuffles else np.arange(count)
            return shard_items(order, items, world, self.batch_size or 1, self.drop_last, 0)
        edges = self._inner_edges(seconds) if self._has_buckets else []
        weights = weigh(seconds, self.quadratic_duration).tolist()
        if self.bucket_batch_size:
            # Lhotse makes one bucket more than there are bins, and NeMo leaves it empty.
            rule = Rule(weights, math.inf, [*self.bucket_batch_size, 1], ("", "bucket_batch_size"))
            bucket = self._sized_buckets(items)
        else:
            counts = [or_endless(self.batch_size)] * (len(edges) + 1)
            names = ("batch_duration", "batch_size")
            rule = Rule(weights, or_endless(self.batch_duration), counts, names)
            bucket = np.searchsorted(edges, seconds)
        spare = self.shuffle_buffer_size or 0
        if self._has_buckets:
            drawn = streaming.bucketed(
                bucket.tolist(),
                rule,
                rng,
                buffer=self.bucket_buffer_size + spare,
                shuffle=self.shuffle,
                drop_last=self.drop_last,
                synced=world,
            )
        else:
            buffer = spare if self.shuffle and spare else 1
            drawn = streaming.unbucketed(rule, rng, buffer=buffer, drop_last=self.drop_last)
        return streaming.in_steps(items, drawn, world, self.drop_last)

    def _meaning(self) -> Meaning:
        if self.bucket_batch_size:
            meaning = lhotse.sized_meaning("bucket_batch_size", self._edges, self.bucket_batch_size)
            last = lhotse.last_step(self.world_size, self.drop_last or self.is_tarred)
            meaning = meaning._replace(cap=meaning.cap + last)
            unused = {"batch_duration", "batch_size", "quadratic_duration"} & set(self.setting)
            remarks = [
                "an utterance that fits no bucket is left out",
                f"NeMo then ignores {', '.join(sorted(unused))}" if unused else "",
            ]
        else:
            meaning = lhotse.duration_meaning(
                ("batch_duration", "batch_size"),
                self.batch_duration,
                self.batch_size,
                self.quadratic_duration,
            )
            remarks = list(meaning.remarks)
            if not self._has_buckets:
                remarks.append("use_bucketing is off, so long and short utterances share a batch")
        if self.use_lhotse is None and (self.batch_duration or self._has_buckets):
            remarks.append("use_lhotse=true is assumed; without it NeMo reads batch_size alone")
        longest = or_endless(self.max_duration)
        if math.isfinite(longest):
            remarks.append(
                f"max_duration={number(longest)} is no budget: it leaves out longer utterances"
            )
        if self.is_tarred:
            remarks.append("tarred data is batched by each worker apart; the preview is of one")
        if self._shuffles != self.shuffle:
            remarks.append("on several ranks Lightning shuffles, whatever shuffle says")
        remarks += lhotse.stream_remarks(self._shuffles, self.drop_last)
        return meaning._replace(remarks=remarks)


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
            exception, more = lhotse.last_step_exception(caps, sizes, "NeMo")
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
