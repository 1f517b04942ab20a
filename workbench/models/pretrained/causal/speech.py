"""A speech LLM's task: a prompt that holds audio, and the answer to it."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Ragged, Strings
from workbench.config import schema
from workbench.corpus.chats import TURNS, Chat, chats_in
from workbench.corpus.columns import for_table
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import Finding, Widths, Window
from workbench.corpus.directions import TASKS, Direction, directions, resolved, rewritten
from workbench.errors import WorkbenchError, require_choice
from workbench.features.fbank import HOP, most_samples
from workbench.loading.collate import Collator
from workbench.loading.rows import Example, Row
from workbench.messages import Part
from workbench.models.pretrained.causal.chat import Opening
from workbench.models.pretrained.causal.collators import CausalCollator, SpeechCollator
from workbench.models.pretrained.causal.prompts import AUDIO, Pattern
from workbench.models.pretrained.causal.task import GIVEN, Causal, naming
from workbench.models.pretrained.causal.voice import Voice
from workbench.models.pretrained.hub import option
from workbench.models.pretrained.task import Options, beyond
from workbench.text.languages import case_rule, is_unspaced, language_code

#: The column of each item's prompt and answer, in which one token stands for its audio.
_SEQUENCE = "sequence"
#: Where clips are joined, the small field that tells equal prompts.
_PROMPT = "prompt number"


class SpeechLLM(Causal):
    """Such as Qwen2-Audio and Voxtral. A target's length is that of the item's whole sequence."""

    title = "a speech LLM"
    has_targets, _unit = True, "frames"
    _prompt_fields = (*Causal._prompt_fields, "prompt", "context", "query")
    _collator: SpeechCollator

    def _apply(self, keys: schema.Model) -> Options:
        if keys.prompt is not None and Pattern(keys.prompt).fields.count(AUDIO) > 1:
            raise WorkbenchError("an item has one clip, so the prompt may have {audio} only once")
        if keys.task:
            require_choice("task", keys.task, TASKS)
        names = ("prompt", "language", "task", "case", "join_clips")
        return {name: getattr(keys, name) for name in names}

    @functools.cached_property
    def format(self) -> Voice:
        return Voice(self.name, self.parts.processor, self.target, self._stops)

    def _make_collator(self) -> Collator:
        voice = self.format
        widths = Widths(blocks=voice.blocks)
        if self.options["join_clips"]:
            if not voice.window:
                raise WorkbenchError(
                    f"{self.name} pads no clip to a window, so joining clips would save nothing; "
                    "leave join_clips out, and wb.Packed packs its items exactly"
                )
            overhang = -(-(most_samples(1) - HOP) // HOP)
            window = Window(overhang, 0, self.positions(True), in_prompt=(_PROMPT, "language"))
            widths = Widths(fixed=(voice.window, 0), window=window)
        return SpeechCollator(CausalCollator(self._pad), voice, widths)

    # Counting.

    def _ways_to_use(self, field: str) -> tuple[Part, ...]:
        return option("prompt", f"{{audio}}{{{field}}}"), ", or a prompt without that field"

    def _counted(self, corpus: Corpus) -> Corpus:
        voice, corpus = self.format, self._with_languages(corpus)
        sequences, corpus = self._with_sequences(corpus, self._answers(corpus))
        counts = sequences.where(sequences.values == voice.token).lengths
        for item in np.flatnonzero(counts != 1)[:1].tolist():
            with naming(corpus, item):
                raise WorkbenchError(
                    f"its prompt and text must hold {self.target.spelt([voice.token])} once, for "
                    f"the audio, but have it {counts[item]} times"
                )
        frames = np.full(len(corpus), voice.window) if self._joins else corpus.input_lengths
        widths = sequences.lengths - 1 + voice.tokens_of(frames)
        template = self._weightless()
        template._is_prompted = True
        if corpus.target_lengths is not None and len(corpus):
            line = _line_through(widths, corpus.target_lengths)
            template._collator = dataclasses.replace(template._collator, learnt=line)
            if self._joins:
                corpus, template._collator = template._for_joining(corpus, sequences, widths)
        columns = {_SEQUENCE: sequences, "target_length": widths}
        notes = ["a target's length counts the whole sequence: audio tokens, prompt and answer"]
        if voice.window and not self._joins:
            notes.append(
                f"every clip is padded to {voice.window / 100:g} s; with wb.pretrained(..., "
                "join_clips=True), short ones share such a window"
            )
        counted = corpus.with_table(**columns).changed(target_unit="tokens")
        return counted.with_model(template, notes)

    def retimed(self, corpus: Corpus, before: Ints) -> Corpus:
        if self._joins or corpus.target_lengths is None:
            return corpus
        more = self.format.tokens_of(corpus.input_lengths) - self.format.tokens_of(before)
        return corpus.with_table(target_length=corpus.target_lengths + more)

    def _with_languages(self, corpus: Corpus) -> Corpus:
        """From the options, and from transcripts that name theirs as the model writes it."""
        spoken = resolved(
            corpus, lambda cells: cells.source.value or self.options["language"] or ""
        )
        if self.format.language_end is not None and corpus.texts is not None:
            mark = np.array(self.target.spelt([self.format.language_end]), corpus.texts.dtype)
            before, marks, texts = np.strings.rpartition(corpus.texts, mark)
            for item in np.flatnonzero(marks != "").tolist():
                spoken[item] = language_code(before[item].rpartition(" ")[2]) or spoken[item]
            corpus = corpus.with_table(text=texts)
        columns = {"language": spoken} if (spoken != "").any() else {}
        if self.options["task"]:
            columns["task"] = resolved(corpus, lambda x: x.task.value or self.options["task"])
        return corpus.with_table(**for_table(columns))

    def _answers(self, corpus: Corpus) -> Strings | None:
        """An answer in capitals may be meant so, unless a transcript was asked for."""
        is_transcript = not (self.options["prompt"] or TURNS in corpus.table.column_names)
        case = self.options["case"] or (None if is_transcript else "keep")
        if corpus.texts is None:
            return None
        return rewritten(corpus, functools.partial(case_rule, case=case))

    @property
    def _joins(self) -> bool:
        return bool(self.options["join_clips"])

    def _for_joining(
        self, corpus: Corpus, sequences: Ragged, widths: Ints
    ) -> tuple[Corpus, SpeechCollator]:
        """A further clip in a window adds its answer and a space, and nothing else."""
        numbers: dict[bytes, int] = {}
        prompts, shared = [], int(widths.max())
        for item, given in enumerate(corpus.table[GIVEN].to_pylist()):
            prompts.append(numbers.setdefault(sequences[item][:given].tobytes(), len(numbers)))
            shared = min(shared, int(widths[item]) - len(self._answer(sequences[item], given)))
        window = self._collator.widths.window
        assert window is not None
        window = window._replace(joint=len(self.target.bare(" ")) - shared)
        widening = self._collator.widths._replace(window=window)
        corpus = corpus.with_table(**for_table({_PROMPT: np.array(prompts)}))
        return corpus, dataclasses.replace(self._collator, widths=widening)

    def _opening(self, chat: Chat, is_chat: bool) -> Opening:
        if not is_chat and self.format.takes_as_written(chat[0]):
            return self.format.as_written(chat[0])
        opening = self.format.opening(chat)
        if opening.answers and self._joins:
            raise WorkbenchError("a chat of several answers cannot be joined; leave join_clips out")
        return opening

    def _usual_openings(self, corpus: Corpus) -> Callable[[int, bool], Opening]:
        of_item = _directions(corpus)

        def request(item: int, is_prompt: bool) -> Opening:
            if self.config.model.prompt == "":
                raise WorkbenchError(
                    "it is no chat, and the model has no prompt of its own; ",
                    option("prompt", "{audio}Transcribe the speech."),
                )
            if of_item[item].translates:
                raise WorkbenchError(
                    f"it is a translation, and {self.name} would be asked to transcribe; ",
                    option("prompt", "{audio}Translate this into German."),
                )
            return self.format.request(of_item[item].source)

        return request

    def _openings(self, corpus: Corpus) -> Iterator[Opening]:
        if self.format.language_end is None:
            return super()._openings(corpus)
        pairs = zip(super()._openings(corpus), _directions(corpus), strict=True)
        return (x._replace(lead=self.format.request(own.source).lead) for x, own in pairs)

    def for_training(self, corpus: Corpus, began: schema.Model | None) -> Self:
        """A language that all its items share becomes its default."""
        spoken = {direction.source for direction in directions(corpus)}
        if self.format.language_end is not None and not all(spoken):
            raise WorkbenchError(
                f"{self.name} writes the language before each transcript, and nothing names that "
                f"of {corpus.name}; give it a language column, or ",
                option("language", "en"),
            )
        task = super().for_training(corpus, began)
        if task.config.model.prompt is None and all(chats_in(corpus.table)):
            task = task.with_model(prompt="")  # so that no new clip gets a request it never learnt
        shared = spoken.pop() if len(spoken) == 1 else ""
        return task.with_model(language=self.config.model.language or shared or None)

    def _long_inputs(self, corpus: Corpus) -> Iterator[Finding]:
        lengths, window = corpus.input_lengths, self.format.window
        long = np.unique(lengths[lengths > (window or np.inf)]).tolist()
        heard = long[: bisect.bisect(long, False, key=self.format.cuts_off)]
        if self._joins and not getattr(corpus.model, "_is_decoding", False):
            heard = []
        return beyond(lengths, max([window, *heard]), "frames")

    def misfits(self, corpus: Corpus) -> Iterator[Finding]:
        yield from self._long_inputs(corpus)
        yield from beyond(corpus.target_lengths, self.positions(True), "tokens")

    def _long_prompts(self, corpus: Corpus) -> Iterator[Finding]:
        yield from self._long_inputs(corpus)
        lengths = np.asarray(corpus.table[GIVEN]) - 1 + self.format.tokens_of(corpus.input_lengths)
        yield from beyond(lengths, self.positions(True), "tokens")

    def packing_obstacle(self) -> str | None:
        return None if self._joins else super().packing_obstacle()

    # Its examples.

    def render(self, row: Row) -> Example:
        corpus, items = row.corpus, [one.item for one in row.items]
        own = [np.asarray(corpus.table[_SEQUENCE][item].values, np.int64) for item in items]
        tokens, labels = self._sequence(corpus, items[0], own[0])
        if len(items) > 1 and len(labels):
            given = corpus.table[GIVEN][items[0]].as_py()
            answers = [self._answer(sequence, given).tolist() for sequence in own]
            end = tokens[given + len(answers[0]) :]
            rest = np.array(
                [*self._joined([answers[0], *map(self.format.answer_in, answers[1:])]), *end],
                np.int64,
            )
            tokens, labels = np.append(tokens[:given], rest), np.append(labels[:given], rest)
        return Example(row.inputs[: row.cut_off], labels, tokens=tokens)

    def _answer(self, sequence: NDArray[Any], given: int) -> Ints:
        """Without its end token."""
        return sequence[given:-1]

    def _joined(self, answers: list[list[int]]) -> list[int]:
        head, tail = self.target.head, self.target.tail
        space = "" if is_unspaced([self.target.spelt(ids) for ids in answers]) else " "
        whole = self.target.joined([np.array([*head, *ids, *tail]) for ids in answers], space)
        return whole[len(head) : len(whole) - len(tail)]

    def scoring(self, corpus: Corpus) -> str:
        return "translation" if all(x.translates for x in directions(corpus)) else "error rates"


def _directions(corpus: Corpus) -> list[Direction]:
    of_item = {item: one for one, items in directions(corpus).items() for item in items.tolist()}
    return [of_item[item] for item in range(len(corpus))]


def _line_through(x: Ints, y: Ints) -> tuple[float, float]:
    """The slope and the intercept of least squares."""
    slope = float(np.cov(x, y, bias=True)[0, 1] / np.var(x)) if np.ptp(x) else 1.0
    return slope, float(y.mean() - slope * x.mean())
