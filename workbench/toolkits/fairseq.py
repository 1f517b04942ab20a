"""fairseq's `max_tokens` and `batch_size`, for translation, speech-to-text and wav2vec."""

import dataclasses
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

import msgspec
import numpy as np

from workbench.arrays import Ints, Reals
from workbench.batching.batches import Batches, Items
from workbench.batching.sorting import EpochRng, greedy, round_up
from workbench.batching.strategy import Mask
from workbench.errors import WorkbenchError, warn
from workbench.toolkits.caps import Caps, ExportedSetting
from workbench.toolkits.counting import SLACK_FRAMES, Units, scaled_lengths, units_of
from workbench.toolkits.imported import MADE_ONCE, Count, Imported, Meaning
from workbench.toolkits.reading.configs import read_config
from workbench.toolkits.reading.reader import HydraReader
from workbench.toolkits.reading.setting import Setting
from workbench.toolkits.reading.shell import Syntax
from workbench.units import SAMPLE_RATE


class Task(NamedTuple):
    """What the dataset of a task counts, and how it orders its items."""

    counts: Literal["tokens", "frames", "samples"]
    #: The defaults of `max_source_positions` and `max_target_positions`.
    positions: tuple[float, float] = (1024, 1024)
    sorts: bool = True


_ANY = float("inf")
_PAIRS, _FRAMES = Task("tokens"), Task("frames", (6000, 1024))
_PAIR_TASKS = (
    *("translation", "translation_lev", "translation_moe", "translation_from_pretrained_xlm"),
    *("simul_text_to_text", "noisy_channel_translation"),
)
_SENTENCE_TASKS = ("sentence_prediction", "sentence_prediction_adapters", "sentence_ranking")
#: Language models. With one sentence a row they batch as pairs do, and otherwise in blocks.
_BLOCK_TASKS = (
    *("language_modeling", "multilingual_language_modeling", "truncated_bptt_lm", "denoising"),
    *("masked_lm", "legacy_masked_lm", "multilingual_masked_lm", "cross_lingual_lm"),
    "multilingual_denoising",
)
_FRAME_TASKS = ("speech_to_text", "simul_speech_to_text", "speech_to_text_head_selection")
_SAMPLE_TASKS = ("audio_finetuning", "audio_pretraining", "hubert_pretraining")
_TASKS = {
    **dict.fromkeys(_PAIR_TASKS + _BLOCK_TASKS, _PAIRS),
    **dict.fromkeys(_SENTENCE_TASKS, Task("tokens", (_ANY, _ANY), sorts=False)),
    **dict.fromkeys(_FRAME_TASKS, _FRAMES),
    **dict.fromkeys(_SAMPLE_TASKS, Task("samples", (_ANY, _ANY))),
    **dict.fromkeys(("text_to_speech", "frm_text_to_speech"), Task("frames", (1024, 1200))),
    "speech_recognition": Task("frames", (_ANY, 1024)),
}


#: A number of samples, where 0 is no limit.
Size = Annotated[int, msgspec.Meta(ge=0, le=2**62)]

#: No model takes so many frames, which are over a quarter of an hour.
_TOO_MANY_FRAMES = 100_000


@dataclass(frozen=True, repr=False, kw_only=True)
class Fairseq(Imported):
    """The trainer's flags. Without a known `task`, the corpus's unit decides it.

    Attributes:
        length_unit: what `n_frames` counts in a speech task's manifest. By default, what it counted
            in the manifest that the corpus was read from, or else frames.
        pad_audio: whether raw audio is padded, or else cropped to a batch's shortest item.
    """

    toolkit = "fairseq"
    title = "fairseq"
    _accumulation_key = "update_freq"

    task: str | None = None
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
    length_unit: Literal["frames", "samples"] | None = None
    sample_rate: Count = SAMPLE_RATE
    min_sample_size: Size | None = None
    max_sample_size: Size | None = None
    max_keep_size: Size | None = None
    pad_audio: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.max_tokens or self.batch_size):
            raise WorkbenchError(f"fairseq needs max_tokens or batch_size; got {self.setting}")

    def _ignored(self) -> set[str]:
        if self._is_raw:
            return {"max_target_positions", "length_unit"}
        ignored = {"min_sample_size", "max_sample_size", "max_keep_size", "pad_audio"}
        return ignored | (set() if self.length_unit == "samples" else {"sample_rate"})

    @property
    def _known(self) -> Task | None:
        return _TASKS.get(self.task or "")

    @property
    def _is_raw(self) -> bool:
        """Whether it is a task of wav2vec's kind."""
        return self._known is not None and self._known.counts == "samples"

    @property
    def _pads(self) -> bool:
        return self.task == "audio_finetuning" if self.pad_audio is None else self.pad_audio

    def _task_for(self, items: Items) -> Task:
        task = self._known or (_PAIRS if items.is_text else _FRAMES)
        if items.is_text != (task.counts == "tokens"):
            raise WorkbenchError(
                f"fairseq's task is {self.task}, but the corpus is "
                f"{'text' if items.is_text else 'speech'}"
            )
        return task

    def _scale(self, units: Units) -> float:
        """What one frame of the corpus counts for."""
        if self.length_unit != "frames" and not self._is_raw and _lists_samples(units):
            return units.sample_rate / units.frames_a_second
        counts_samples = self._is_raw or self.length_unit == "samples"
        return self.sample_rate / units.frames_a_second if counts_samples else 1

    @property
    def input_cap(self) -> int | None:
        return self.max_tokens and max(1, int(self.max_tokens / self._scale(self._units)))

    @property
    def item_cap(self) -> int | None:
        return self.batch_size

    @property
    def static_widths(self) -> tuple[bool, bool]:
        return (self.required_seq_len_multiple > 1,) * 2

    @property
    def _reorders(self) -> bool:
        given = self.update_epoch_batch_itr
        rebuilds = self.grouped_shuffling if given is None else given
        return rebuilds and self.update_ordered_indices_seed

    def step_costs(self, shapes: Ints) -> Reals | None:
        return super().step_costs(shapes) if self.grouped_shuffling else None

    def part_shape(self, whole: Ints, own: tuple[int, int, int]) -> tuple[int, ...]:
        return own[0], *(round_up(width, self.required_seq_len_multiple) for width in own[1:])

    def _sides(self, items: Items) -> tuple[Ints, Ints]:
        """Source and target sizes as fairseq's datasets give them."""
        counts_targets = self._task_for(items).counts != "samples" and items.has_targets
        target = items.target_lengths + 1 if counts_targets else np.zeros_like(items.target_lengths)
        if items.is_text:
            return items.input_lengths + 1, target
        return scaled_lengths(items, self._scale(units_of(items))), target

    def _cropped(self, source: Ints) -> Ints:
        return np.minimum(source, self.max_sample_size) if self.max_sample_size else source

    def keeps(self, items: Items) -> Mask | None:
        if not len(items):
            return None
        source, target = self._sides(items)
        most_source, most_target = self._task_for(items).positions
        if self.max_target_positions != Fairseq.max_target_positions:
            most_target = self.max_target_positions
        budget = self.max_tokens or np.inf
        kept: Mask = target <= min(budget, most_target)
        if self._is_raw:
            kept &= source >= (self.min_sample_size or 0)
            kept &= source <= (self.max_keep_size or np.inf)
            source = source if self._pads else self._cropped(source)
        return kept & (source <= min(budget, self.max_source_positions or most_source))

    def form(self, items: Items, rng: EpochRng) -> Batches:
        source, target = self._sides(items)
        in_frames = not (items.is_text or self.length_unit) and self._scale(units_of(items)) == 1
        if in_frames and (self.max_source_positions or 0) >= _TOO_MANY_FRAMES:
            warn(
                f"max_source_positions={self.max_source_positions} looks like samples, but the "
                'preview counts frames; import it with length_unit="samples" or "frames"'
            )
        ties = (rng if self._reorders else EpochRng(0, 0)).permutation(len(items))
        if not self._task_for(items).sorts:
            order, lengths = ties, source
        elif items.is_text:
            order, lengths = np.lexsort((ties, target, source)), np.maximum(source, target)
        else:
            cropped = self._cropped(source) if self._is_raw else source
            order = np.lexsort((ties, -(source if self.task == "hubert_pretraining" else cropped)))
            lengths = source if self._pads else cropped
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
        padded = self.required_seq_len_multiple
        scope = "per rank, for each of the update_freq batches of an update"
        if not self.max_tokens:
            return Meaning.of_count("batch_size", self.batch_size, scope)
        unit = self._known.counts if self._known else "tokens"
        if self._scale(self._units) > 1:
            unit = "samples"
        return Meaning(
            f"max_tokens={self.max_tokens:,} is items × the longest: for text the longest side of "
            "any pair, with its EOS token, and for speech the input alone",
            scope,
            "yes" if padded == 1 else f"no: widths are rounded up to {padded} after it is applied",
            self.max_tokens,
            f"padded {unit}",
        )

    def _remarks(self) -> Iterator[str]:
        if self.required_batch_size_multiple > 1:
            yield f"batches are rounded down to a multiple of {self.required_batch_size_multiple}"
        yield "items beyond max_tokens, max_source_positions or max_target_positions are left out"
        if self._is_raw and not self._pads:
            yield "a batch is cropped to its shortest item, where the preview pads it"
        if not self._reorders:
            yield MADE_ONCE
        if self.world_size > 1 and not self.grouped_shuffling:
            yield 'ranks short of a last batch run a dummy; plan with tail="empty" to see that'


def _lists_samples(units: Units) -> bool:
    """Whether the corpus is from a manifest of fairseq's whose `n_frames` are samples."""
    return units.samples_field.endswith("n_frames")


def write(caps: Caps) -> ExportedSetting:
    inputs, targets = caps.items.input_widths, caps.items.target_widths
    text, setting, notes = caps.corpus.unit == "tokens", {}, []
    samples = _lists_samples(caps.units)
    scale = caps.units.sample_rate / caps.units.frames_a_second if samples else 1
    if not caps.only_counts:
        widths = np.maximum(inputs, targets) if text else inputs
        order = np.argsort(widths, kind="stable")
        last = np.flatnonzero(np.diff(widths[order], append=-1))
        t, u = (np.maximum.accumulate(side[order])[last] for side in (inputs, targets))
        budget = caps.padded_budget(widths[order][last], caps.room(t, u))
        setting["max_tokens"] = int(budget * scale)
        if text:
            notes.append("max_tokens counts the longer side of each pair, so it caps both sides.")
        elif samples:
            notes.append("max_tokens counts samples, as the manifest's n_frames do.")
        else:
            notes.append("max_tokens counts frames, as in speech_to_text; wav2vec counts samples.")
    if most := caps.cap("max_items"):
        setting["batch_size"] = most
    setting["required_batch_size_multiple"] = 1
    longest = int((inputs.max() + SLACK_FRAMES) * scale if samples else inputs.max())
    if longest > (_PAIRS if text else _FRAMES).positions[0]:
        setting["max_source_positions"] = longest
    if caps.items.target_lengths.max() >= 1024:
        setting["max_target_positions"] = int(caps.items.target_lengths.max()) + 1
    notes.append("fairseq makes its batches once, so every epoch has the same ones.")
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in setting.items())
    return ExportedSetting(setting, flags, notes)


_SWITCHES = (
    *("grouped_shuffling", "update_ordered_indices_seed", "truncate_source", "fp16"),
    *("skip_remainder_batch", "enable_padding", "pad_audio"),
)


class FairseqReader(HydraReader):
    strategy = Fairseq
    sizes = ("max_tokens", "batch_size")
    sections = ("common", "dataset", "task", "optimization", "distributed_training")
    aliases: ClassVar = {
        "max_sentences": "batch_size",
        "distributed_world_size": "world_size",
        "task._name": "task",
        "enable_padding": "pad_audio",
    }
    harmless = (
        *("seed", "data_buffer_size", "sentence_avg", "bucket_cap_mb", "fix_batches_to_gpus"),
        *("max_update", "max_epoch"),
    )
    unsupported = (
        *("num_batch_buckets", "tokens_per_sample", "truncate_source"),
        *("skip_remainder_batch", "curriculum"),
    )
    approximate: ClassVar = {
        "model_parallel_size": "so many GPUs share each batch; divide world_size by it",
        "upsample_primary": "the first dataset is drawn so many times; see wb.mix",
        "max_positions": "longer items are cut or left out; filter the corpus alike",
        "virtual_epoch_size": "it makes an epoch so many items; the preview is of one pass",
    }
    off_at = dict.fromkeys(("model_parallel_size", "upsample_primary"), (1, -1))
    gpus_key = "world_size"
    syntax = Syntax(switches=_SWITCHES)

    def interpret(self, setting: Setting) -> None:
        _read_task(setting)
        by_epoch = setting.get("update_freq")
        if isinstance(by_epoch, str):
            by_epoch = by_epoch.split(",")
        if isinstance(by_epoch, list | tuple) and by_epoch:
            setting.change("update_freq", by_epoch[-1])
            if len(by_epoch) > 1:
                setting.warnings.append(
                    f"update_freq={by_epoch} changes by epoch, and the preview has the last; "
                    "pass update_freq= for another"
                )
        setting.add_defaults("the preview's; fairseq takes every visible GPU", {"world_size": 1})


def _read_task(setting: Setting) -> None:
    name = setting.get("task")
    task = _TASKS.get(str(name))
    if str(name) in _BLOCK_TASKS:
        if setting.take("sample_break_mode") != "eos":
            raise WorkbenchError(
                f"fairseq's {name} joins sentences into blocks of tokens_per_sample, which "
                "from_toolkit does not preview; wb.Packed does so, or pass "
                'sample_break_mode="eos" for one sentence a row'
            )
        setting.drop("tokens_per_sample", "longer sentences are cut or left out", warn=True)
    elif name and not task:
        setting.warnings.append(
            f"the task {name!r} is previewed as translation on text and as speech_to_text on "
            'speech, so its real batches may differ; pass length_unit="samples" if it counts those'
        )
    if task and task.counts == "samples":
        _read_padding(setting, name)
    else:
        _read_data_config(setting)


def _read_padding(setting: Setting, task: str) -> None:
    if task in ("audio_pretraining", "audio_finetuning") and setting.get("labels"):
        setting.drop("pad_audio", "audio with labels is always padded")
        if task == "audio_pretraining":
            setting.imply("pad_audio", True, f"labels={setting.take('labels')}")
    if setting.get("max_sample_size") and not setting.get("pad_audio", task == "audio_finetuning"):
        setting.warnings.append(
            "fairseq crops this audio and the preview shows it whole, so its padding is too high"
        )


def _read_data_config(setting: Setting) -> None:
    """A speech task's config.yaml lies in the data folder, and may ask for raw audio."""
    name = setting.get("config_yaml")
    if not name:
        return
    folders = [setting.get("data", ""), *setting.command.positional]
    paths = (setting.locate(posixpath.join(str(folder), str(name))) for folder in folders)
    path = next(filter(None, paths), None)
    if path is None:
        setting.drop("config_yaml", "it was not found, so the corpus tells frames from samples")
        return
    setting.take("config_yaml")
    values = {key.name: key.value for key in read_config(path).values()}
    if values.get("use_audio_input"):
        setting.imply("length_unit", "samples", f"use_audio_input in {path.name}")
    if values.get("sampling_alpha", 1) != 1:
        setting.warnings.append(
            f"sampling_alpha in {path.name} draws the training sets by weight, and the preview "
            "takes each item once; see wb.mix"
        )
