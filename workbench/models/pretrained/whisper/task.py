"""Whisper's task: its options, its labels, and the generation config by which it decodes."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.config import schema
from workbench.corpus.columns import for_table
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import IGNORED
from workbench.corpus.directions import TRANSCRIBE, TRANSLATE, Direction
from workbench.corpus.labels import blank_texts
from workbench.errors import WorkbenchError, plural, some, warn
from workbench.loading.collate import Collator
from workbench.loading.rows import Example, Row
from workbench.models.pretrained.collators import WindowCollator
from workbench.models.pretrained.hub import library, option
from workbench.models.pretrained.parts import Parts
from workbench.models.pretrained.task import Options, Pretrained
from workbench.models.pretrained.tokens import SideTokenizer
from workbench.models.pretrained.whisper.prompts import Prompts, prompts_in
from workbench.models.pretrained.whisper.template import Windows, in_capitals, labelled
from workbench.models.pretrained.whisper.vocabulary import (
    STEP,
    SpecialTokens,
    WhisperTokenizer,
    without_marks,
)
from workbench.models.scores import UNCHANGED, Normalization
from workbench.text.languages import case_rule
from workbench.text.tokenizer import pair_of

_TIMESTAMPS, _PREVIOUS_TEXT = 0.5, 0.2
#: To learn what a corpus does not say, the model listens to so many of its clips.
_LISTENED_TO = 8
_SUPPRESSED = ("suppress_tokens", "begin_suppress_tokens")
_PROMPT = ("language", "task")


class Whisper(Pretrained):
    title, module = "a speech encoder-decoder", "whisper.module:WhisperModule"
    reads_columns = gives_timestamps = True
    later_options = ("empty_transcripts",)
    target: WhisperTokenizer
    # Of the copy that a corpus holds: whether it is scored, and whether no one named its language.
    _is_decoding = _assumes_language = False
    #: Of that copy too: {True} if all its transcripts were lowered, {False} if none, or both.
    _lowered = frozenset[bool]()

    def _apply(self, keys: schema.Model) -> Options:
        self.special = special = SpecialTokens.of(self.parts)
        usual_language, usual_task = _complete_generation(self.parts, special)
        prompts = Prompts(self.name, [*special.languages] or ["en"], bool(special.tasks))
        language, task = prompts.of_option(keys.language, keys.task)
        options: Options = {"language": language, "task": task}
        # A run's own options are only its defaults, so that it can be scored in other languages.
        asked = [] if self._of_run else [name for name in _PROMPT if options[name]]
        language, task = prompts.of_option(language or usual_language, task or usual_task)
        self.prompts = prompts.with_defaults(language, task, asked)
        _set_defaults(self.parts, language, task)
        options["timestamps"] = self._share(keys, "timestamps", _TIMESTAMPS, special.has_timestamps)
        has_mark = special.previous is not None
        options["previous_text"] = self._share(keys, "previous_text", _PREVIOUS_TEXT, has_mark)
        positions = self.parts.config.max_target_positions
        self.windows = Windows(special, positions, options["timestamps"], options["previous_text"])
        return options | {"case": keys.case}

    def _share(self, keys: schema.Model, name: str, usual: float, has_tokens: bool) -> float:
        share: float | None = getattr(keys, name)
        if share and not has_tokens:
            raise WorkbenchError(f"the vocabulary of {self.name} has no tokens for {name}")
        return usual * has_tokens if share is None else share

    def _tokenizers(self) -> tuple[SideTokenizer, SideTokenizer]:
        own, prompts = self.parts.tokenizer, self.prompts
        prompt = prompts.language or "en", prompts.task or TRANSCRIBE
        tokenizer = WhisperTokenizer(own, pair_of(own)[1], self.special, *prompt)
        return tokenizer, tokenizer

    def _make_collator(self) -> Collator:
        collator, windows = super()._make_collator(), self.windows
        assert isinstance(collator, WindowCollator)
        sizes: dict[str, Any] = {"added": windows.added, "context": windows.context}
        return dataclasses.replace(
            collator, joint=-self.target.added, most_tokens=windows.positions, **sizes
        )

    def _counts_like(self, other: Any) -> bool:
        return super()._counts_like(other) and other.prompts == self.prompts

    def _counted(self, corpus: Corpus) -> Corpus:
        given, assumed = corpus, self.prompts.assumed(corpus)
        corpus = corpus.with_model(None).with_table(**for_table(self.prompts.columns(corpus)))
        if corpus.texts is None:
            return super()._counted(corpus)
        notes, usual = [], {"language": self.prompts.language, "task": self.prompts.task}
        for name, count in assumed.items():
            taken = f"the model's own default, {usual[name]}"
            if not usual[name]:
                taken = "English in training, and is detected in decoding"
            notes.append(f"nothing names the {name} of {plural(count, 'item')}, so it is {taken}")
        case = self.options["case"]
        lower = np.full(len(corpus), case == "lower") if case else in_capitals(corpus)
        if case is None and lower.any():
            which = "its" if lower.all() else f"{lower.sum():,} of its"
            notes.append(
                f"{which} transcripts are all in capitals, so they are lowered for Whisper; "
                'wb.pretrained(..., case="keep") keeps them'
            )
        template = self._weightless()
        template._assumes_language = "language" in assumed
        template._lowered = frozenset(lower.tolist())
        if not template._labels_hold(given, corpus):
            corpus = labelled(corpus, self.special, self.target, lower)
        return corpus.with_model(template, notes)

    def _labels_hold(self, before: Corpus, after: Corpus) -> bool:
        """As when training settles on English, which the labels had assumed."""
        earlier = before.model
        if not (isinstance(earlier, Whisper) and earlier.target is self.target):
            return False
        same_case = len(self._lowered) == 1 and earlier._lowered == self._lowered
        return same_case and prompts_in(before, unknown="en") == prompts_in(after, unknown="en")

    def formerly_counted(self, corpus: Corpus) -> Corpus | None:
        if corpus.texts is None:
            return None
        as_written = self.target.plain.encode_all(corpus.texts.tolist())
        return corpus.with_table(
            target_length=np.array([len(ids) + self.target.added for ids in as_written])
        )

    def warn_of(self, corpus: Corpus) -> None:
        super().warn_of(corpus)
        if corpus.has_texts and not all(language for language, _ in prompts_in(corpus)):
            warn(
                f"the labels of {corpus.name} are set to English; for other speech, give it a "
                "language column, or ",
                option("language", "de"),
            )

    def shared_with(self, others: Sequence[Any]) -> Self | None:
        """Counting has put each one's language and task into its corpus's columns."""
        keys = dict.fromkeys(_PROMPT)

        def but_for_prompt(task: Whisper) -> tuple[object, ...]:
            return task.name, task.target.fingerprint, task.options | keys

        own = but_for_prompt(self)
        if all(isinstance(other, Whisper) and but_for_prompt(other) == own for other in others):
            return self.under(replace(self.config, model=replace(self.config.model, **keys)))
        return None

    def render(self, row: Row) -> Example:
        ((language, task),) = prompts_in(row.corpus, np.array([row.items[0].item]))
        prompt = self.special.prompt(language or "en", task)
        if len(row.corpus.labels(row.items[0].item)) and not self._is_decoding:
            return self.windows.example(row, prompt)
        if not language:
            prompt[0] = IGNORED  # for the model to detect
        return Example(row.inputs, np.empty(0, np.int64), np.array([self.special.start, *prompt]))

    def _empty(self, corpus: Corpus) -> NDArray[np.bool_]:
        empty = blank_texts(corpus, inputs=True)
        if self.config.model.empty_transcripts == "skip":
            empty |= self._unspoken(corpus)
        return empty

    def _unspoken(self, corpus: Corpus) -> NDArray[np.bool_]:
        return np.asarray(corpus.target_lengths == self.target.added)

    def for_training(self, corpus: Corpus, began: schema.Model | None) -> Self:
        empty: str | None = self.config.model.empty_transcripts
        if began is None:
            self._require_assumed_language(corpus)
        if empty is None:
            empty = self._meaning_of_empty(corpus) if began is None else began.empty_transcripts
        task = self.with_model(empty_transcripts=empty or "skip")
        learnt = corpus.select(~np.any(list(task.unlearnable(corpus, 1).values()), axis=0))
        prompts = set(prompts_in(learnt, unknown="en"))
        languages, kinds = ({prompt[side] for prompt in prompts} for side in (0, 1))
        language = languages.pop() if len(languages) == 1 else None
        kind = TRANSLATE if kinds == {TRANSLATE} else None
        task.parts = self.parts.copy()
        _allow_labels(task.parts.generation, self.special, learnt)
        _set_defaults(task.parts, language, kind)
        # A resumed run reads those defaults back, so this one has to count by them too.
        prompts_now = language or self.options["language"], kind or self.options["task"]
        task.prompts = self.prompts.with_defaults(*prompts_now, self.prompts.asked)
        return task

    def _listen(self, corpus: Corpus, among: NDArray[np.bool_]) -> dict[str, str]:
        """By id, the language of each clip of a sample in which the model surely hears speech."""
        items = np.flatnonzero(among & (corpus.input_lengths > 0))
        if not len(items):
            return {}
        from workbench.models.pretrained.whisper.module import listen

        return listen(self, corpus, items[:: -(-len(items) // _LISTENED_TO)])

    def _require_assumed_language(self, corpus: Corpus) -> None:
        if not getattr(corpus.model, "_assumes_language", False):
            return
        usual = self.prompts.language
        assumed = np.array([language == usual for language, _ in prompts_in(corpus)], bool)
        heard = self._listen(corpus, assumed & ~self._unspoken(corpus))
        others = {name: code for name, code in heard.items() if code != (usual or "en")}
        if 4 * len(others) > min(_LISTENED_TO, assumed.sum()):
            codes = list(others.values())
            raise WorkbenchError(
                f"nothing names the language of {corpus.name}, and {self.name} hears another than "
                f"{usual or 'en'!r} in {some(list(others))}; give it a language column, or ",
                option("language", max(codes, key=codes.count)),
            )

    def _meaning_of_empty(self, corpus: Corpus) -> str:
        """A transcript may be empty because it is missing, which would teach it to drop speech."""
        heard = self._listen(corpus, self._unspoken(corpus))
        if not heard:
            return "silence"
        warn(
            f"{self.name} hears speech in {some(list(heard))}, so the empty transcripts of "
            f"{corpus.name} are taken as missing; if those clips have no speech, ",
            option("empty_transcripts", "silence"),
        )
        return "skip"

    def as_begun(self, labels_version: int) -> Self:
        """Its earlier labels damaged it, so a run goes on with the corrected ones."""
        return self

    def as_trained(self, labels_version: int, asked: Collection[str]) -> Self:
        task = copy.copy(self)
        named = [name for name in _PROMPT if f"model.{name}" in asked and self.options[name]]
        task.prompts = dataclasses.replace(self.prompts, asked=named)
        if labels_version < self.labels_version:
            task.parts = self.parts.copy()
            text = set(range(self.special.end))  # it has not recorded what its labels held
            _allow(task.parts.generation, text, text)
        return task

    def for_other_data(self) -> Self:
        task = copy.copy(self)
        task.prompts = self.prompts.with_defaults(
            None if self.special.languages else "en", None, []
        )
        return task

    def for_decoding(self, corpus: Corpus) -> Corpus:
        decoding = self._weightless()
        decoding._is_decoding = True
        return corpus.with_model(decoding)

    def for_judging(self, corpus: Corpus) -> Corpus:
        plain = self._weightless()
        plain.windows = dataclasses.replace(self.windows, timestamps=0, previous_text=0)
        return corpus.with_model(plain)

    def directions(self, corpus: Corpus) -> dict[Direction, Ints]:
        """In Whisper's own codes."""
        members = defaultdict[Direction, list[int]](list)
        for item, (language, task) in enumerate(prompts_in(corpus)):
            translates = task == TRANSLATE
            members[Direction(translates, language, "en" if translates else language)].append(item)
        return {direction: np.array(members[direction]) for direction in sorted(members)}

    def scoring(self, corpus: Corpus) -> str:
        translates = all(task == TRANSLATE for _, task in prompts_in(corpus))
        return "translation" if translates else "error rates"

    def normalization(self, scoring: str, language: str, references: list[str]) -> Normalization:
        choice, case = self.config.decoding.text_normalization, self.options["case"]
        how = super().normalization(scoring, language, references)
        is_english = language == "en" or (not language and "".join(references).isascii())
        if how is UNCHANGED:
            if (lower := case_rule(references, language, case)) is not str:
                how = Normalization("lower case", lower)
        elif choice == "usual" and is_english:
            english = library().models.whisper.english_normalizer.EnglishTextNormalizer
            spellings = self.parts.tokenizer.english_spelling_normalizer or {}
            how = Normalization("Whisper's English normaliser", english(spellings))
        return how._replace(apply=lambda text: how.apply(without_marks(text)))


def _complete_generation(parts: Parts, special: SpecialTokens) -> tuple[str | None, str | None]:
    """Add what older fine-tuned models lack. Returns the model's default language and task."""
    generation, tokenizer = parts.generation, parts.tokenizer
    generation.no_timestamps_token_id = special.no_timestamps
    generation.is_multilingual = bool(special.languages)
    for name in (*_SUPPRESSED, "forced_decoder_ids"):  # so that there is one place that says
        if hasattr(parts.config, name):
            setattr(parts.config, name, None)
    generation.forced_decoder_ids = None
    if not special.languages:
        return "en", None
    generation.lang_to_id = {f"<|{code}|>": i for code, i in special.languages.items()}
    generation.task_to_id = special.tasks
    language = getattr(generation, "language", None) or tokenizer.language
    task = getattr(generation, "task", None) or tokenizer.task
    return language, None if task == TRANSCRIBE else task


def _set_defaults(parts: Parts, language: str | None, task: str | None) -> None:
    """Without a language, transformers detects it."""
    if not parts.generation.is_multilingual:
        return
    defaults = {"language": language, "task": task or TRANSCRIBE}
    vars(parts.generation).update(defaults)
    parts.tokenizer.language = None
    parts.tokenizer.set_prefix_tokens(**defaults, predict_timestamps=False)
    parts.tokenizer.init_kwargs |= defaults


def _allow_labels(generation: Any, special: SpecialTokens, corpus: Corpus) -> None:
    """Suppress nothing that these labels teach. A prompt is given, and never written."""
    anywhere, first, latest_start = set[int](), set[int](), 0
    for item in range(len(corpus)):
        segments = special.segments(corpus.labels(item).tolist(), 0, special.window)
        latest_start = max(latest_start, segments[0].start if segments else special.window)
        first.update(segments[0].tokens[:1] if segments else [special.end])
        anywhere.update(*(one.tokens for one in segments))
    _allow(generation, anywhere, first)
    latest_allowed = getattr(generation, "max_initial_timestamp_index", None) or 0
    if latest_start > latest_allowed * STEP:
        generation.max_initial_timestamp_index = None


def _allow(generation: Any, *allowed: set[int]) -> None:
    for name, own in zip(_SUPPRESSED, allowed, strict=True):
        kept = [token for token in getattr(generation, name) or () if token not in own]
        setattr(generation, name, kept or None)
