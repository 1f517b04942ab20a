"""Lhotse's samplers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items
from workbench.batching.limits import Limit, bucket_limit, budget_limit, count_limit
from workbench.batching.sorting import EpochRng, greedy
from workbench.errors import WorkbenchError
from workbench.toolkits import streaming
from workbench.toolkits.caps import Caps
from workbench.toolkits.counting import Units, units_of
from workbench.toolkits.imported import Count, Imported, Meaning, Positive, number
from workbench.toolkits.snippets import ExportedSetting, edges_in_seconds, require_speech, wrapped
from workbench.toolkits.streaming import Drawn, Rule, or_endless, weigh


@dataclass(frozen=True, repr=False, kw_only=True)
class Lhotse(Imported):
    toolkit = "lhotse"
    title = "Lhotse"

    sampler: Literal["DynamicBucketingSampler", "DynamicCutSampler", "SimpleCutSampler"] = (
        "DynamicBucketingSampler"
    )
    max_duration: Positive | None = None
    max_cuts: Count | None = None
    quadratic_duration: Positive | None = None
    num_buckets: Count = 10
    duration_bins: tuple[Positive, ...] | None = None
    max_seq_len_buckets: tuple[Positive, ...] | None = None
    batch_sizes: tuple[Count, ...] | None = None
    num_cuts_for_bins_estimate: Count = 10_000
    buffer_size: Count = 20_000
    shuffle_buffer_size: Count | None = None
    shuffle: bool = False
    drop_last: bool = False
    sync_buckets: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        edges, sizes = self.max_seq_len_buckets or (), self.batch_sizes or ()
        self._require_rising("duration_bins", self.duration_bins or ())
        self._require_rising("max_seq_len_buckets", edges)
        if len(edges) != len(sizes):
            raise WorkbenchError(
                f"got {len(edges)} max_seq_len_buckets and {len(sizes)} batch_sizes; "
                "give one of each for every bucket"
            )
        if bool(sizes) == bool(self.max_duration or self.max_cuts):
            raise WorkbenchError(
                "Lhotse needs either max_duration or max_cuts, or else max_seq_len_buckets with "
                f"batch_sizes; got {self.setting}"
            )
        if sizes and self.duration_bins not in (None, edges, edges[:-1]):
            raise WorkbenchError("duration_bins must be max_seq_len_buckets without its last edge")
        foreign = set() if self._has_buckets else {"batch_sizes", "duration_bins"}
        if sizes or self.sampler == "SimpleCutSampler":
            foreign.add("quadratic_duration")
        if wrong := sorted(foreign & set(self.setting)):
            raise WorkbenchError(f"{wrong[0]} has no effect in this {self.sampler}; remove it")

    def _ignored(self) -> set[str]:
        estimate = {"num_buckets", "num_cuts_for_bins_estimate"}
        if not self._has_buckets:
            return estimate | {"buffer_size", "sync_buckets"}
        return estimate if self.duration_bins is not None or self.batch_sizes else set()

    @property
    def _has_buckets(self) -> bool:
        return self.sampler == "DynamicBucketingSampler"

    @property
    def _edges(self) -> Sequence[float]:
        return self.max_seq_len_buckets or self.duration_bins or ()

    @property
    def input_cap(self) -> int | None:
        return self._units.frames_of(self.max_duration) if self.max_duration else None

    @property
    def item_cap(self) -> int | None:
        return self.max_cuts

    def _intended(self) -> list[Limit]:
        if self.max_seq_len_buckets and self.batch_sizes:
            edges = [self._units.frames_within(edge) for edge in self.max_seq_len_buckets]
            return [bucket_limit(edges, self.batch_sizes)]
        return duration_limits(
            self._units, self.max_duration, self.max_cuts, self.quadratic_duration
        )

    def misfits(self, items: Items) -> Iterator[tuple[str, NDArray[Any], float]]:
        if self.max_seq_len_buckets:
            last = units_of(items).frames_within(self.max_seq_len_buckets[-1])
            yield "the last bucket's frames", items.input_lengths, last

    def step_costs(self, shapes: Ints) -> NDArray[np.float64] | None:
        if self.world_size == 1 and self._has_buckets and self.sync_buckets:
            # Should it be planned for more ranks after all, they still share a bucket.
            return shapes[:, 1].astype(float)
        return super().step_costs(shapes)

    def form(self, items: Items, rng: EpochRng) -> Batches:
        seconds = self._seconds(items)
        edges = self._inner_edges(seconds)
        rule = Rule(
            weigh(seconds, self.quadratic_duration).tolist(),
            or_endless(self.max_duration),
            self.batch_sizes or [or_endless(self.max_cuts)] * (len(edges) + 1),
            ("max_duration", "batch_sizes" if self.batch_sizes else "max_cuts"),
        )
        if self._has_buckets:
            drawn = streaming.bucketed(
                np.searchsorted(edges, seconds).tolist(),
                rule,
                rng,
                buffer=self.buffer_size + (self.shuffle_buffer_size or 0),
                shuffle=self.shuffle,
                drop_last=self.drop_last,
                synced=self.world_size if self.sync_buckets else None,
            )
        elif self.sampler == "DynamicCutSampler":
            buffer = (self.shuffle_buffer_size or 20_000) if self.shuffle else 1
            drawn = streaming.unbucketed(rule, rng, buffer=buffer, drop_last=self.drop_last)
        else:
            drawn = self._simple(items, rule, rng)
        return streaming.in_steps(items, drawn, self.world_size, self.drop_last)

    def _inner_edges(self, seconds: NDArray[np.float64]) -> Sequence[float]:
        if not self._has_buckets:
            return ()
        if self.max_seq_len_buckets:
            return self.max_seq_len_buckets[:-1]
        if self.duration_bins is not None:
            return self.duration_bins
        sample = seconds[: self.num_cuts_for_bins_estimate]
        return streaming.estimate_edges(sample, self.num_buckets)

    def _simple(self, items: Items, rule: Rule, rng: EpochRng) -> Iterator[Drawn]:
        """This sampler alone hands back the item that does not fit."""
        order = rng.permutation(len(items)) if self.shuffle else np.arange(len(items))
        # `greedy` takes whole numbers, so each duration stands for its place among them all.
        seconds, places = np.unique(self._seconds(items)[order], return_inverse=True)
        most = rule.counts[0]
        sizes = greedy(
            places, places, lambda n, t, _: (n * seconds[t] <= rule.budget) & (n <= most)
        )
        *full, last = (part.tolist() for part in np.split(order, np.cumsum(sizes)[:-1]))
        for members in full:
            yield members, rule.names[len(members) >= most]
        _, reason = rule.take(last, 0)
        if reason != "leftover" or not self.drop_last:
            yield last, reason

    def _meaning(self) -> Meaning:
        remarks = []
        if self._has_buckets and self.duration_bins is None and not self.batch_sizes:
            remarks.append(
                f"{self.num_buckets} buckets of equal total duration, estimated from the first "
                f"{self.num_cuts_for_bins_estimate:,} cuts"
            )
        if self._has_buckets and not self.sync_buckets and not self.drop_last:
            remarks.append("without sync_buckets, the epoch can end before every bucket is empty")
        remarks += stream_remarks(self.shuffle, self.drop_last)
        if self.max_seq_len_buckets and self.batch_sizes:
            meaning = sized_meaning("batch_sizes", self.max_seq_len_buckets, self.batch_sizes)
            return meaning._replace(
                cap=meaning.cap + last_step(self.world_size, self.drop_last),
                remarks=["a cut beyond the last edge is an error", *remarks],
            )
        meaning = duration_meaning(
            ("max_duration", "max_cuts"), self.max_duration, self.max_cuts, self.quadratic_duration
        )
        if self.sampler == "SimpleCutSampler":
            cap = "yes, except that a longer cut is batched alone"
            meaning = meaning._replace(cap=cap + last_step(self.world_size, self.drop_last))
        return meaning._replace(remarks=[*meaning.remarks, *remarks])


def duration_limits(
    units: Units, seconds: float | None, most: int | None, quadratic: float | None
) -> list[Limit]:
    limits = [count_limit(most)] if most else []
    if seconds:
        limits.append(budget_limit(units.frames_of(seconds)))
    if seconds and quadratic:

        def weighted_seconds(n: Any, t: Any, u: Any) -> Any:
            return n * weigh(t / units.frames_a_second, quadratic)

        limits.append(Limit("quadratic_duration", seconds, weighted_seconds, linear=False))
    return limits


_PER_RANK = "per rank: more ranks make a larger update and a shorter epoch"


def duration_meaning(
    names: tuple[str, str], seconds: float | None, most: int | None, quadratic: float | None
) -> Meaning:
    if seconds is None:
        return Meaning.of_count(names[1], most, _PER_RANK)
    return Meaning(
        f"{names[0]}={number(seconds)} is padded seconds: items × the longest, not their sum",
        _PER_RANK,
        "no: the cut that fills a batch stays in it, even if it is much the longest",
        seconds,
        "padded seconds",
        [
            f"{names[1]}={most} also closes a batch, at that many items" if most else "",
            f"a cut of d seconds counts as d + d²/{number(quadratic)}" if quadratic else "",
        ],
    )


def sized_meaning(name: str, edges: Sequence[float], sizes: Sequence[int]) -> Meaning:
    return Meaning(
        f"{name} is items for each of {len(sizes)} buckets, from {max(sizes):,} down to "
        f"{min(sizes):,}; the sizes below are those of the largest, padded to its edge",
        _PER_RANK,
        "yes",
        max(edge * size for edge, size in zip(edges, sizes, strict=True)),
        "padded seconds",
    )


def last_step(world_size: int, drop_last: bool) -> str:
    """The exception to a cap, if there is one."""
    if world_size <= 2 or drop_last:
        return ""
    return "; but an epoch's last step can pass it, when its few batches are pooled and shared out"


def last_step_exception(caps: Caps, sizes: Sequence[int], title: str) -> tuple[str, list[str]]:
    """For an export by buckets whose last step can pass the limits: that in short, and a note.

    With fewer batches left than ranks, Lhotse pools them and gives each rank as many cuts, so many
    short cuts can meet a long one.
    """
    world, items = caps.world_size, caps.items
    share = min(-(-(world - 1) * max(sizes) // world), -(-len(items) // world))
    longest = int(items.input_widths.max())
    # On two ranks one batch is left, and is only halved.
    if world <= 2 or caps.hold(np.array([[share, longest, items.target_widths.max()]])):
        return "", []
    return f"{title}'s last step of an epoch can pass them on {world} ranks", [
        f"In the last step of an epoch, {title} pools the remaining batches and shares out their "
        f"cuts, whatever the bucket. That step can pass the cap, up to {share:,} × {longest:,} "
        "padded frames. Export with drop_last=True to leave out short batches instead, or give "
        "the DataLoader a wb.Sampler."
    ]


def stream_remarks(shuffle: bool, drop_last: bool) -> list[str]:
    return [
        "" if shuffle else "shuffle is off (the default), so every epoch has the same batches",
        "drop_last leaves out what does not fill a batch or a step" if drop_last else "",
    ]


def write(caps: Caps, *, hard_cap: bool = True, drop_last: bool = False) -> ExportedSetting:
    require_speech(caps, "Lhotse")
    edges, sizes, most = edges_in_seconds(caps), caps.sizes(), caps.cap("max_items")
    sampler, exception = "DynamicBucketingSampler", ""
    notes: list[str] = []
    setting: dict[str, Any]
    if caps.only_counts:
        sampler = "DynamicCutSampler"
        setting = {"sampler": sampler, "max_cuts": most}
    elif hard_cap:
        setting = {"max_seq_len_buckets": edges, "batch_sizes": sizes.tolist()}
        setting["duration_bins"] = edges[:-1]
        if not drop_last:
            exception, notes = last_step_exception(caps, sizes.tolist(), "Lhotse")
        notes.append(
            "Sizes by bucket are Lhotse's only hard cap with buckets, but with them its sampler "
            "has no state_dict() and fails on a cut beyond the last edge. hard_cap=False writes "
            "max_duration instead, which can overshoot."
        )
    else:
        budget = caps.padded_budget(caps.edges, sizes)
        setting = {"max_duration": budget / caps.units.frames_a_second}
        exception = "max_duration is no cap, so another epoch can pass them"
        setting |= ({"max_cuts": most} if most else {}) | {"duration_bins": edges[:-1]}
        notes.append("max_duration is not a cap: the cut that fills a batch stays in it.")
    setting |= {"shuffle": True} | ({"drop_last": True} if drop_last else {})

    lines = [f"from lhotse.dataset import {sampler}"]
    arguments = {key: f"{key}={value!r}," for key, value in setting.items() if key != "sampler"}
    body = ["    cuts,"]
    if "batch_sizes" in setting:
        constraint = "FixedBucketBatchSizeConstraint"
        module = "lhotse.dataset.sampling.dynamic_bucketing"
        lines += [f"from {module} import (", f"    {constraint},", ")"]
        inner = [wrapped(arguments.pop(key), 8) for key in ("max_seq_len_buckets", "batch_sizes")]
        body += [f"    constraint={constraint}(", *inner, "    ),"]
    body += [wrapped(argument, 4) for argument in arguments.values()]
    snippet = "\n".join([*lines, "", f"sampler = {sampler}(", *body, ")"])
    return ExportedSetting(setting, snippet, notes, exception)
