"""Lhotse's samplers, by the names of their arguments or of icefall's flags."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Reals
from workbench.batching.batches import Batches, Items
from workbench.batching.sorting import EpochRng, greedy
from workbench.errors import WorkbenchError
from workbench.toolkits.caps import Caps, ExportedSetting, edges_in_seconds, require_speech, wrapped
from workbench.toolkits.counting import units_of
from workbench.toolkits.imported import OFF, ON, Count, Meaning, Positive
from workbench.toolkits.reading.reader import CROPS, FOR_EVALUATION, Reader
from workbench.toolkits.reading.setting import Setting, require_number
from workbench.toolkits.reading.shell import Syntax
from workbench.toolkits.streaming import Drawn, Streamed, last_step_exception


@dataclass(frozen=True, repr=False, kw_only=True)
class Lhotse(Streamed):
    toolkit = "lhotse"
    title = "Lhotse"
    _size_keys = ("max_duration", "max_cuts", "batch_sizes")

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
        self._require_rising("duration_bins")
        self._require_rising("max_seq_len_buckets")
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

    def misfits(self, items: Items) -> Iterator[tuple[str, NDArray[Any], float]]:
        if self.max_seq_len_buckets:
            last = units_of(items).frames_within(self.max_seq_len_buckets[-1])
            yield "the last bucket's frames", items.input_lengths, last

    def form(self, items: Items, rng: EpochRng) -> Batches:
        seconds = self._seconds(items)
        if self._has_buckets:
            edges = self._inner_edges(seconds)
            rule = self._rule(seconds, len(edges) + 1)
            buffer = self.buffer_size + (self.shuffle_buffer_size or 0)
            drawn = self._bucketed(rule, rng, buffer, np.searchsorted(edges, seconds))
        elif self.sampler == "DynamicCutSampler":
            drawn = self._unbucketed(self._rule(seconds), rng, self.shuffle_buffer_size or 20_000)
        else:
            drawn = self._simple(seconds, rng)
        return self._in_steps(items, drawn)

    def _inner_edges(self, seconds: Reals) -> Sequence[float]:
        if self.max_seq_len_buckets:
            return self.max_seq_len_buckets[:-1]
        return self._estimated_edges(seconds) if self.duration_bins is None else self.duration_bins

    def _simple(self, durations: Reals, rng: EpochRng) -> Iterator[Drawn]:
        """This sampler alone hands back the item that does not fit."""
        rule = self._rule(durations)
        order = rng.permutation(len(durations)) if self.shuffle else np.arange(len(durations))
        # `greedy` takes whole numbers, so each duration stands for its place among them all.
        seconds, places = np.unique(durations[order], return_inverse=True)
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
        if self.sampler != "SimpleCutSampler":
            return super()._meaning()
        cap = "yes, except that a longer cut is batched alone" + self._last_step
        return super()._meaning()._replace(cap=cap)

    def _remarks(self) -> Iterator[str]:
        if "num_buckets" not in self._ignored():
            yield (
                f"{self.num_buckets} buckets of equal total duration, estimated from the first "
                f"{self.num_cuts_for_bins_estimate:,} cuts"
            )
        yield from super()._remarks()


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
