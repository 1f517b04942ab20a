"""What a run needs to know of its model before there are any weights. Nothing here imports torch.

Training, evaluation and profiling ask a `Task` and the `Model` that it builds, never their type.
"""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.arrays import Strings
from workbench.config.schema import Config
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import ModelInputs
from workbench.corpus.labels import ctc_frames_needed
from workbench.corpus.tokenizer import SpecialIds, Tokenizer
from workbench.errors import WorkbenchError
from workbench.features.lfr import checked_lfr
from workbench.loading.collate import Batch, Collator, InputKind, Shape
from workbench.loading.collators import (
    FeatureCollator,
    LanguageModelCollator,
    TranslationCollator,
    WaveformCollator,
)
from workbench.models.functions import owner_of
from workbench.models.scores import Normalization

if TYPE_CHECKING:
    from workbench.models.base import Model

BUILT_IN = "built in"
Sides = tuple[Strings | None, Strings | None]


class Builder(ABC):
    """Where a task's model comes from: its config, an earlier run, or the user's own code."""

    #: The user's own class, function or module, without which a run folder cannot rebuild it.
    own: Any = None
    #: Whether the config describes the model's layers, and so its output lengths.
    follows_config = True
    #: The ids that the model has room for, whatever the tokenizer needs.
    vocab_size = 0
    #: Whether a user's own model says that it takes a `PackedBatch`.
    takes_packed = False

    @property
    def code(self) -> str:
        """The name of the user's class or function."""
        return BUILT_IN if self.own is None else str(owner_of(self.own).__name__)

    def files(self) -> dict[str, bytes]:
        """By name, what a run folder needs beside a checkpoint to build the model again."""
        return {}

    def configure(self, config: Config) -> Config:
        """The config, with what the model itself has to say."""
        return config

    @abstractmethod
    def __call__(self, config: Config) -> "Model": ...


def cannot_pack(name: str, obstacle: str, budget: int | None = None) -> WorkbenchError:
    return WorkbenchError(
        f"{name} cannot train on packed rows exactly: {obstacle}. For updates that sample all "
        f"lengths, use wb.Balanced({budget or 'budget'}, mix_updates=4)"
    )


@dataclass(frozen=True)
class Task:
    """Speech recognition by a model with a blank. The other tasks override what differs."""

    config: Config
    builder: Builder

    #: Whether items have targets beside their inputs.
    has_targets = True
    #: Whether a label that equals the blank is lost.
    needs_free_blank = True

    @property
    def input_kind(self) -> InputKind:
        return "waveform" if self.config.model.input == "waveform" else "features"

    @property
    def model_inputs(self) -> ModelInputs | None:
        """Where the model brings its own tokenizers and counts a corpus itself."""
        return None

    @property
    def has_source_vocabulary(self) -> bool:
        return self.has_targets and self.input_kind == "tokens"

    def sides(self, sentences: Strings | None, texts: Strings | None) -> Sides:
        """Which of a corpus's texts are the model's (inputs, targets)."""
        return sentences, texts

    def collator(self, source: SpecialIds, target: SpecialIds) -> Collator:
        if self.input_kind == "waveform":
            return WaveformCollator()
        lfr = checked_lfr(*self.config.features.lfr)
        return FeatureCollator(lfr, (self.config.model.input_size or 0) // lfr[0])

    def unlearnable(self, corpus: Corpus, stretch: float) -> dict[str, NDArray[np.bool_]]:
        """By reason, the items that have nothing to learn from or whose loss would be infinite."""
        lengths, config = corpus.input_lengths, self.config
        empty = lengths == 0
        if corpus.target_lengths is not None:
            empty |= corpus.target_lengths == 0
        reasons = {"an empty input or target": empty}
        if self._has_ctc and self.builder.follows_config:
            shortest = (lengths / stretch).astype(np.int64).clip(1)
            frames = config.model.encoder.output_lengths(-(-shortest // config.features.lfr[1]))
            reasons["too few frames for CTC"] = (frames < ctc_frames_needed(corpus)) & ~empty
        return reasons

    def packing_obstacle(self) -> str | None:
        """Why the model cannot train on packed rows exactly; None if it can."""
        if self.input_kind == "waveform":
            return "waveforms are not packed"
        if self.builder.follows_config or self.builder.takes_packed:
            return None
        return "it does not say that its loss(batch) takes them, with takes_packed = True"

    def require_sound_start(self) -> None:
        """Refuse settings for a new run that would damage the model."""

    def require_decodable(self, corpus: Corpus) -> None:
        """Refuse a set to be scored that holds what the model cannot take."""

    def normalization(self) -> Normalization | None:
        """Of both texts before they are scored; None to write references as the tokenizer does."""
        return None

    def scoring(self, model: "Model") -> str:
        """The name of the scorer of its results."""
        if not model.decodes:
            return "loss"
        return "translation" if self.input_kind == "tokens" else "error rates"

    def sized_for(self, source: Tokenizer, target: Tokenizer, input_size: int | None) -> Self:
        """The task with the sizes and ids that only the data can tell."""
        self._require_readable_input()
        sizes: dict[str, Any] = {"source_vocab_size": None, "blank": target.blank}
        sizes |= self._vocabulary(source, target)
        sizes["vocab_size"] = max(sizes["vocab_size"], self.builder.vocab_size)
        return self.with_model(**sizes, input_size=input_size or self.config.model.input_size)

    def completed(self) -> Self:
        """The task with the sizes that its config implies, where data has told none."""
        self._require_readable_input()
        model, features = self.config.model, self.config.features
        if (size := model.vocab_size or self.config.tokenizer.size) is None:
            raise WorkbenchError("the vocabulary's size is unknown; set model.vocab_size")
        usual = 1 if self.input_kind == "waveform" else features.bands * features.lfr[0]
        return self.with_model(input_size=model.input_size or usual, vocab_size=size)

    def with_model(self, **keys: Any) -> Self:
        config = replace(self.config, model=replace(self.config.model, **keys))
        return dataclasses.replace(self, config=config)

    def build(self) -> "Model":
        return self.builder(self.completed().config)

    def example(self, shape: Shape, packed: bool = False) -> Batch:
        """A made-up batch to train on, of a row of a plan's `work_shapes`."""
        task = self.completed()
        model, ids = task.config.model, SpecialIds(blank=task.config.model.blank)
        size = min(size for size in (model.vocab_size, model.source_vocab_size) if size)
        return task.collator(ids, ids).example(shape, size, model.blank, packed)

    def _require_readable_input(self) -> None:
        if self.input_kind == "waveform" and self.builder.follows_config:
            raise WorkbenchError(
                f"{self.config.name} reads no waveforms: they are for a speech model of your own"
            )

    @property
    def _has_ctc(self) -> bool:
        return self.input_kind != "tokens" and bool(self.config.model.ctc_weight)

    def _vocabulary(self, source: Tokenizer, target: Tokenizer) -> dict[str, Any]:
        return {"vocab_size": max(len(target), target.blank + 1)}


class TransducerTask(Task):
    def packing_obstacle(self) -> str | None:
        if self.builder.follows_config:
            return "a transducer's memory goes by each item's frames × tokens, which no row caps"
        return super().packing_obstacle()


class CTCTask(Task):
    @property
    def _has_ctc(self) -> bool:
        return True


class EncoderDecoderTask(Task):
    """Translation if `model.input` is "tokens", else speech recognition."""

    needs_free_blank = False

    @property
    def input_kind(self) -> InputKind:
        return self.config.model.input

    def collator(self, source: SpecialIds, target: SpecialIds) -> Collator:
        if self.input_kind == "tokens":
            return TranslationCollator(source, target)
        return super().collator(source, target)

    def completed(self) -> Self:
        task = super().completed()
        size = task.config.model.vocab_size
        if task.config.model.marks or not self.builder.follows_config or size is None:
            return task
        return task.with_model(marks=(size, size + 1, size + 2), vocab_size=size + 3)

    def _vocabulary(self, source: Tokenizer, target: Tokenizer) -> dict[str, Any]:
        shared = (source.tokens, source.special_ids) == (target.tokens, target.special_ids)
        return {
            "vocab_size": target.size_with_marks,
            "source_vocab_size": None if shared else source.size_with_marks,
            "marks": (target.bos, target.eos, target.pad),
        }


class LanguageModelTask(Task):
    has_targets = False

    @property
    def input_kind(self) -> InputKind:
        if self.config.model.input == "waveform":
            raise WorkbenchError(f"{self.config.name} reads text; waveforms need a speech config")
        return "tokens"

    def sides(self, sentences: Strings | None, texts: Strings | None) -> Sides:
        """Of a corpus with targets, it learns those."""
        return sentences if texts is None else texts, None

    def collator(self, source: SpecialIds, target: SpecialIds) -> Collator:
        return LanguageModelCollator(target.blank)

    def scoring(self, model: "Model") -> str:
        return "perplexity"
