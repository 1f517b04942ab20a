"""fairseq's `max_tokens` and `batch_size`, for translation, speech-to-text and wav2vec."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items
from workbench.batching.limits import Limit
from workbench.batching.sorting import EpochRng, greedy, round_up
from workbench.batching.strategy import Mask
from workbench.errors import WorkbenchError
from workbench.features.fbank import HOP
from workbench.toolkits.caps import Caps
from workbench.toolkits.imported import Count, Imported, Meaning, budget_limit, count_limit
from workbench.toolkits.snippets import Written

_COUNTS = {
    None: "padded tokens or frames: items × the longest. A sentence pair is as long as its longer "
    "side with its EOS token, not the sum of both; an utterance counts its input frames alone",
    "translation": "padded tokens: pairs × the longest side of any, source or target, with its EOS "
    "token; not the sum of both",
    "speech_to_text": "padded input frames: items × the longest; targets do not count",
    "audio_finetuning": "padded audio samples at 16 kHz: items × the longest",
}


@dataclass(frozen=True, repr=False, kw_only=True)
class Fairseq(Imported):
    """The trainer's flags. Without a `task`, the corpus's unit decides it."""

    toolkit: ClassVar[str] = "fairseq"
    title: ClassVar[str] = "fairseq"
    _sections: ClassVar[tuple[str, ...]] = (
        "dataset",
        "task",
        "optimization",
        "distributed_training",
    )
    _aliases: ClassVar[Mapping[str, str]] = {
        "max_sentences": "batch_size",
        "distributed_world_size": "world_size",
        "task._name": "task",
    }
    _harmless: ClassVar[tuple[str, ...]] = (
        *("seed", "data_buffer_size", "sentence_avg", "bucket_cap_mb", "fix_batches_to_gpus"),
        *("max_update", "max_epoch"),
    )
    _unsupported: ClassVar[tuple[str, ...]] = (
        *("num_batch_buckets", "max_sample_size", "min_sample_size", "tokens_per_sample"),
        *("truncate_source", "skip_remainder_batch", "curriculum"),
    )

    task: Literal["translation", "speech_to_text", "audio_finetuning"] | None = None
    max_tokens: Count | None = None
    batch_size: Count | None = None
    required_batch_size_multiple: Count = 8
    required_seq_len_multiple: Count = 1
    max_source_positions: Count | None = None
    max_target_positions: Count = 1024
    update_freq: Count = 1
    grouped_shuffling: bool = False
    update_epoch_batch_itr: bool | None = None
    update_ordered_indices_seed: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.max_tokens or self.batch_size):
            raise WorkbenchError(f"fairseq needs max_tokens or batch_size; got {self.setting}")

    @classmethod
    def _normalise(cls, keys: dict[str, Any]) -> dict[str, Any]:
        if isinstance(turns := keys.get("update_freq"), list) and len(turns) == 1:
            keys["update_freq"] = turns[0]
        return keys

    @property
    def _scale(self) -> int:
        return HOP if self.task == "audio_finetuning" else 1

    @property
    def input_cap(self) -> int | None:
        return self.max_tokens and max(1, self.max_tokens // self._scale)

    @property
    def item_cap(self) -> int | None:
        return self.batch_size

    @property
    def usual_accumulation(self) -> int:
        return self.update_freq

    @property
    def static_widths(self) -> tuple[bool, bool]:
        return (self.required_seq_len_multiple > 1,) * 2

    @property
    def _reorders(self) -> bool:
        rebuilt = self.update_epoch_batch_itr
        return self.update_ordered_indices_seed and (
            self.grouped_shuffling if rebuilt is None else rebuilt
        )

    def _intended(self) -> list[Limit]:
        limits = [budget_limit(self.input_cap)] if self.input_cap else []
        return limits + ([count_limit(self.batch_size)] if self.batch_size else [])

    def step_costs(self, shapes: Ints) -> NDArray[np.float64] | None:
        return super().step_costs(shapes) if self.grouped_shuffling else None

    def part_shape(self, whole: Ints, own: tuple[int, int, int]) -> tuple[int, ...]:
        return own[0], *(round_up(width, self.required_seq_len_multiple) for width in own[1:])

    def _sides(self, items: Items) -> tuple[Ints, Ints]:
        """Source and target sizes as fairseq's datasets give them."""
        text = bool(items.is_text)
        if self.task and text != (self.task == "translation"):
            raise WorkbenchError(
                f"fairseq's task is {self.task}, but the corpus is {'text' if text else 'speech'}"
            )
        counted = items.has_targets and self.task != "audio_finetuning"
        return items.input_lengths * self._scale + text, (items.target_lengths + 1) * counted

    def keeps(self, items: Items) -> Mask | None:
        if not len(items):
            return None
        source, target = self._sides(items)
        usual = 1024 if items.is_text else 6000 if self._scale == 1 else np.inf
        most = self.max_tokens or np.inf
        kept: Mask = source <= min(most, self.max_source_positions or usual)
        return kept & (target <= min(most, self.max_target_positions))

    def form(self, items: Items, rng: EpochRng) -> Batches:
        source, target = self._sides(items)
        ties = (rng if self._reorders else EpochRng(0, 0)).permutation(len(items))
        if items.is_text:
            order, lengths = np.lexsort((ties, target, source)), np.maximum(source, target)
        else:
            order, lengths = np.lexsort((ties, -source)), source
        batches = Batches.cut(items, order, *self._cut(lengths[order]))
        if self.required_seq_len_multiple > 1:  # collation pads after the batch was sized
            widths = round_up(batches.shapes[:, 1:], self.required_seq_len_multiple)
            batches = dataclasses.replace(batches, shapes=np.column_stack([batches.sizes, widths]))
        spare = len(batches) % self.world_size if self.grouped_shuffling else 0
        return batches[: len(batches) - spare]

    def _cut(self, lengths: Ints) -> tuple[list[int], list[str]]:
        """Batch sizes for lengths in this order, and what closed each."""
        tokens, most = self.max_tokens or np.inf, self.batch_size or np.inf
        multiple = self.required_batch_size_multiple
        sizes = greedy(lengths, lengths, lambda n, t, _: (n * t <= tokens) & (n <= most), multiple)
        ends = np.cumsum(sizes)[:-1]
        longest = np.maximum(np.maximum.reduceat(lengths, np.append(0, ends))[:-1], lengths[ends])
        full = sizes[:-1]
        reasons = np.select(
            [full == most, (full + 1) * longest > tokens, full + multiple > most],
            ["batch_size", "max_tokens", "batch_size, rounded down"],
            "max_tokens, rounded down",
        )
        # The last batch is rounded down too, and its remainder makes one more.
        rest = int(sizes[-1]) % multiple
        last = [size for size in (int(sizes[-1]) - rest, rest) if size]
        return [*full.tolist(), *last], [*reasons.tolist(), *["leftover"] * len(last)]

    def _meaning(self) -> Meaning:
        multiple, padded = self.required_batch_size_multiple, self.required_seq_len_multiple
        remarks = []
        if self.max_tokens and self.batch_size:
            remarks.append(
                f"batch_size={self.batch_size} also caps the items, so raising max_tokens may "
                "change little"
            )
        if multiple > 1:
            remarks.append(f"item counts are rounded down to a multiple of {multiple}")
        remarks.append(
            "training leaves out items beyond max_tokens, max_source_positions or "
            "max_target_positions; validation stops at them"
        )
        if not self._reorders:
            remarks.append("batches are made once; epochs only reorder them")
        if self.grouped_shuffling:
            remarks.append("grouped_shuffling leaves out the last incomplete step")
        elif self.world_size > 1:
            remarks.append(
                'ranks short of a last batch run a dummy; plan with tail="empty" to see that'
            )
        scope = "per rank, for each of the update_freq batches of an update"
        if not self.max_tokens:
            counts = f"batch_size={self.batch_size} is items, whatever their length"
            size = self.batch_size or 0
            return Meaning(counts, scope, "on items, not on memory", size, "items", remarks)
        units = {"speech_to_text": "frames", "audio_finetuning": "samples"}
        return Meaning(
            f"max_tokens={self.max_tokens:,} is {_COUNTS[self.task]}",
            scope,
            "yes" if padded == 1 else f"no: widths are rounded up to {padded} after it is applied",
            self.max_tokens,
            f"padded {units.get(self.task or '', 'tokens')}",
            remarks,
        )


def write(caps: Caps) -> Written:
    inputs, targets = caps.items.input_widths, caps.items.target_widths
    text, setting, notes = caps.corpus.unit == "tokens", {}, []
    if not caps.only_counts:
        widths = np.maximum(inputs, targets) if text else inputs
        order = np.argsort(widths, kind="stable")
        last = np.flatnonzero(np.diff(widths[order], append=-1))
        t, u = (np.maximum.accumulate(side[order])[last] for side in (inputs, targets))
        setting["max_tokens"] = caps.padded_budget(widths[order][last], caps.room(t, u))
        if text:
            notes.append("max_tokens counts the longer side of each pair, so it caps both sides.")
        else:
            notes.append("max_tokens counts frames, as in speech_to_text; wav2vec counts samples.")
    if most := caps.cap("max_items"):
        setting["batch_size"] = most
    setting["required_batch_size_multiple"] = 1
    if inputs.max() > (1024 if text else 6000):
        setting["max_source_positions"] = int(inputs.max())
    if caps.items.target_lengths.max() >= 1024:
        setting["max_target_positions"] = int(caps.items.target_lengths.max()) + 1
    notes.append("fairseq makes its batches once, so every epoch has the same ones.")
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in setting.items())
    return Written(setting, flags, notes)
