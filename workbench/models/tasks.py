"""What a run needs to know of its model before there are any weights. Nothing here imports torch.

Training, evaluation and profiling ask a `Task` and the `Model` that it builds, never their type.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.arrays import Ints, Strings
from workbench.config import schema
from workbench.config.schema import Config
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import TOO_LONG, TOO_SHORT, Finding
from workbench.corpus.directions import Direction, directions, rewritten, split_by_corpus
from workbench.corpus.labels import ctc_frames_needed
from workbench.errors import WorkbenchError, plural, some, warn
from workbench.features.lfr import checked_lfr
from workbench.loading.collate import Batch, Collator, InputKind, Shape
from workbench.loading.collators import (
    FeatureCollator,
    LanguageModelCollator,
    TranslationCollator,
    WaveformCollator,
)
from workbench.loading.rows import Example, Row
from workbench.models.scores import Normalization, ScoreGroup
from workbench.text.languages import bleu_tokenizer, language_for_case, lowered
from workbench.text.tokenizer import SpecialIds, Tokenizer

if TYPE_CHECKING:
    from workbench.models.base import Model

BUILT_IN = "built in"
EMPTY, UNALIGNED = "an empty input or target", f"being {TOO_SHORT}"
Sides = tuple[Strings | None, Strings | None]


def cannot_pack(name: str, obstacle: str, budget: int | None = None) -> WorkbenchError:
    return WorkbenchError(
        f"{name} cannot train on packed rows exactly: {obstacle}. For updates that sample all "
        f"lengths, use wb.Balanced({budget or 'budget'}, mix_updates=4)"
    )


def owner_of(model: Any) -> Any:
    """The class or function that a model is, or is an instance of."""
    return model if inspect.isclass(model) or inspect.isfunction(model) else type(model)


class Task:
    """A model's settings, how its items become examples, and how it is built and scored.

    As it stands, it is speech recognition by a model with a blank. Others override what differs.
    It never changes: the methods that settle something return a copy.

    Args:
        make: builds the model from a config.
        own: the user's own class, function or module, without which a run folder cannot rebuild it.
        vocab_size: the ids that the model has room for, whatever the tokenizer needs.
    """

    #: Whether items have targets beside their inputs.
    has_targets = True
    #: Whether a label that equals the blank is lost.
    needs_free_blank = True
    #: Whether it brings its `tokenizers`, and so has a template before there is any run.
    is_pretrained = False
    #: Whether the template depends on an item's columns.
    reads_columns = False
    #: Whether it is given the prompts and chats that a corpus holds.
    reads_prompts = False
    #: Whether its model has `decode_timed`.
    gives_timestamps = False
    #: Rises when its labels are corrected, so that a stored run can tell.
    labels_version = 2
    #: Whether its loss is CTC, whatever `model.ctc_weight` says.
    _is_ctc = False

    def __init__(
        self,
        config: Config,
        make: "Callable[[Config], Model] | None" = None,
        *,
        own: Any = None,
        vocab_size: int = 0,
    ) -> None:
        self.config, self._make, self.own, self.vocab_size = config, make, own, vocab_size

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def code(self) -> str:
        """The name of the user's class or function."""
        return BUILT_IN if self.own is None else str(owner_of(self.own).__name__)

    @property
    def follows_config(self) -> bool:
        """Whether the config describes the model's layers, and so its output lengths."""
        return self.own is None and not self.is_pretrained

    @property
    def input_kind(self) -> InputKind:
        return "waveform" if self.config.model.input == "waveform" else "features"

    @property
    def tokenizers(self) -> tuple[Tokenizer, Tokenizer] | None:
        """The model's own (source, target), if a run does not choose them."""
        return None

    @property
    def has_source_vocabulary(self) -> bool:
        return self.has_targets and self.input_kind == "tokens"

    def sides(self, sentences: Strings | None, texts: Strings | None) -> Sides:
        """Which of a corpus's texts are the model's (inputs, targets)."""
        return sentences, texts

    def in_its_case(self, corpus: Corpus, target: Tokenizer | None = None) -> Sides:
        """A corpus's (sentences, texts), each lowered by its language if they are to be lowered.

        Transcripts are also lowered for a `target` that would do so without knowing the language.
        """
        sentences, texts = corpus.sentences, corpus.texts
        is_current = self.labels_version > 1
        is_transcript = corpus.unit == "frames" and not corpus.counting.given_ids
        is_implied = is_current and is_transcript and target and target.normalize("A") == "a"
        if not (self.config.tokenizer.lowercase or is_implied):
            return sentences, texts

        def rule_for(own: list[str], language: str) -> Callable[[str], str]:
            language = language_for_case(own, language)
            return functools.partial(lowered, language=language) if is_current else str.lower

        return (
            None if sentences is None else rewritten(corpus, rule_for, inputs=True),
            None if texts is None else rewritten(corpus, rule_for),
        )

    def count(self, corpus: Corpus) -> Corpus:
        """The corpus with the sizes of its examples, or bounds on them, which a plan goes by."""
        if (self.input_kind == "tokens") != (corpus.unit == "tokens"):
            raise WorkbenchError(f"{self.name} does not read {corpus.unit}, as {corpus.name} holds")
        return corpus

    def formerly_counted(self, corpus: Corpus) -> Corpus | None:
        """A counted corpus with the lengths of an earlier `labels_version`, for stored states."""
        return None

    def retimed(self, corpus: Corpus, before: Ints) -> Corpus:
        """A counted corpus whose clips have been given other lengths than they had `before`."""
        return corpus

    def render(self, row: Row) -> Example:
        """The example of one row of a counted corpus, within the sizes that `count` gave."""
        return Example(row.inputs, row.corpus.labels(row.items[0].item))

    def misfits(self, corpus: Corpus) -> Iterator[Finding]:
        """The items of a counted corpus that the model cannot train on."""
        return iter(())

    def warn_of(self, corpus: Corpus) -> None:
        """Of what a run deals with, but a loop of the user's own would meet late."""
        if long := sorted({one.item for one in self.misfits(corpus) if one.problem == TOO_LONG}):
            warn(
                f"{corpus.name} has {plural(len(long), 'item')} too long to train {self.name} on: "
                f"{some([corpus.ids[i] for i in long[:5]], len(long))}; wb.check(corpus, "
                "model=model) says why, and wb.clean drops them"
            )

    def shared_with(self, others: Sequence[Any]) -> Self | None:
        """What counts a mixture of corpora that were counted for itself and for these."""
        return None

    def collator(self, *ids: SpecialIds) -> Collator:
        """`ids` are those of the run's source and target tokenizers, unless it has its own."""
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
        reasons = {EMPTY: empty}
        has_ctc = self._is_ctc or (config.model.ctc_weight and self.input_kind != "tokens")
        if has_ctc and self.follows_config:
            shortest = (lengths / stretch).astype(np.int64).clip(1)
            frames = config.model.encoder.output_lengths(-(-shortest // config.features.lfr[1]))
            reasons[UNALIGNED] = (frames < ctc_frames_needed(corpus)) & ~empty
        return reasons

    def packing_obstacle(self) -> str | None:
        """Why the model cannot train on packed rows exactly; None if it can."""
        if self.input_kind == "waveform":
            return "waveforms are not packed"
        if self.follows_config or getattr(self.own, "takes_packed", False):
            return None
        return "it does not say that its loss(batch) takes them, with takes_packed = True"

    def require_sound_start(self) -> None:
        """Refuse settings for a new run that would damage the model."""

    def for_training(self, corpus: Corpus, began: schema.Model | None) -> Self:
        """With what a run's counted corpus decides. `began` has a resumed run's earlier keys."""
        return self

    def as_begun(self, labels_version: int) -> Self:
        """For a stored run that goes on with the examples that it began with."""
        task = copy.copy(self)
        task.labels_version = labels_version
        return task

    def as_trained(self, labels_version: int, asked: Collection[str]) -> Self:
        """For a stored run's model. `asked` are the config keys that the caller has overridden."""
        return self

    def for_other_data(self) -> Self:
        """Without what it takes for granted of data like its run's, such as the language."""
        return self

    def for_decoding(self, corpus: Corpus) -> Corpus:
        """A counted corpus as it is scored. One that the model cannot take is refused."""
        return corpus

    def for_judging(self, corpus: Corpus) -> Corpus:
        """One from `for_decoding`, whose examples have their labels and draw nothing at random."""
        return corpus

    def score_groups(self, corpus: Corpus, decodes: bool = True) -> list[ScoreGroup]:
        """Its items by their languages and their corpus, with the way that each group is scored."""
        groups, texts = [], corpus.texts if corpus.has_texts else corpus.sentences
        for direction, alike in self.directions(corpus).items():
            for items in split_by_corpus(corpus, alike):
                part = corpus if len(items) == len(corpus) else corpus.select(items)
                scoring = self.scoring(part)
                if self.has_targets and not decodes:
                    scoring = "loss"
                references = [] if texts is None else texts[items].tolist()
                language = language_for_case(references, direction.target)
                how = self.normalization(scoring, direction.target, references)
                bleu = self.config.decoding.bleu_tokenize or bleu_tokenizer(references, language)
                groups.append(ScoreGroup(direction.name, items, scoring, how, language, bleu))
        return groups

    def directions(self, corpus: Corpus) -> dict[Direction, Ints]:
        """The items of a counted corpus by their languages."""
        return directions(corpus)

    def scoring(self, corpus: Corpus) -> str:
        """The name of the scorer for a counted corpus, or for its items of one direction."""
        if not self.has_targets:
            return "perplexity"
        return "translation" if self.input_kind == "tokens" else "error rates"

    def normalization(
        self, scoring: str, language: str, references: list[str]
    ) -> Normalization | None:
        """Of both texts before they are scored; None to write references as the tokenizer does.

        `language` is that of the references, or "" if nothing names it.
        """
        return None

    def sized_for(self, source: Tokenizer, target: Tokenizer, input_size: int | None) -> Self:
        """The task with the sizes and ids that only the data can tell."""
        self._require_readable_input()
        sizes: dict[str, Any] = {"source_vocab_size": None, "blank": target.blank}
        sizes |= self._vocabulary(source, target)
        sizes["vocab_size"] = max(sizes["vocab_size"], self.vocab_size)
        return self.with_model(**sizes, input_size=input_size or self.config.model.input_size)

    def completed(self) -> Self:
        """The task with the sizes that its config implies, where data has told none."""
        self._require_readable_input()
        model, features = self.config.model, self.config.features
        size = model.vocab_size or self.config.tokenizer.size
        if size is None:
            raise WorkbenchError("the vocabulary's size is unknown; set model.vocab_size")
        usual = 1 if self.input_kind == "waveform" else features.bands * features.lfr[0]
        return self.with_model(input_size=model.input_size or usual, vocab_size=size)

    def with_model(self, **keys: Any) -> Self:
        return self.with_config(replace(self.config, model=replace(self.config.model, **keys)))

    def with_config(self, config: Config) -> Self:
        task = copy.copy(self)
        task.config = config
        return task

    def files(self) -> dict[str, bytes]:
        """By name, what a run folder needs beside a checkpoint to build the model again."""
        return {}

    def build(self) -> "Model":
        assert self._make is not None
        return self._make(self.completed().config)

    def original(self, weights_id: str | None) -> "Model":
        """The model with the weights that a run began with, which its record knows by that id."""
        raise WorkbenchError(f"{self.name} is no pretrained model, so it has no original weights")

    def example(self, shape: Shape, packed: bool = False) -> Batch:
        """A made-up batch to train on, of a row of a plan's `work_shapes`."""
        task = self.completed()
        model, ids = task.config.model, SpecialIds(blank=task.config.model.blank)
        size = min(size for size in (model.vocab_size, model.source_vocab_size) if size)
        return task.collator(ids, ids).example(shape, size, model.blank, packed)

    def _require_readable_input(self) -> None:
        if self.input_kind == "waveform" and self.follows_config:
            raise WorkbenchError(
                f"{self.config.name} reads no waveforms: they are for a speech model of your own"
            )

    def _vocabulary(self, source: Tokenizer, target: Tokenizer) -> dict[str, Any]:
        return {"vocab_size": max(len(target), target.blank + 1)}


class TransducerTask(Task):
    def packing_obstacle(self) -> str | None:
        if self.follows_config:
            return "a transducer's memory goes by each item's frames × tokens, which no row caps"
        return super().packing_obstacle()


class CTCTask(Task):
    _is_ctc = True


class EncoderDecoderTask(Task):
    """Translation if `model.input` is "tokens", else speech recognition."""

    needs_free_blank = False

    @property
    def input_kind(self) -> InputKind:
        return self.config.model.input

    def collator(self, *ids: SpecialIds) -> Collator:
        if self.input_kind == "tokens":
            return TranslationCollator(*ids)
        return super().collator()

    def completed(self) -> Self:
        task = super().completed()
        size = task.config.model.vocab_size
        if task.config.model.marks or not self.follows_config or size is None:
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

    def collator(self, *ids: SpecialIds) -> Collator:
        return LanguageModelCollator(ids[1].blank)
