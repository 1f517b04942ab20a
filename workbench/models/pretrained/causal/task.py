"""A causal language model's task: plain text, or answers that follow their prompts."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Ragged, Strings
from workbench.config import schema
from workbench.corpus import tables
from workbench.corpus.chats import TURNS, Chat, chats_in
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import IGNORED, LEARNT, Finding
from workbench.corpus.directions import (
    as_read,
    has_assumed_direction,
    oriented,
    resolved,
    with_languages,
)
from workbench.corpus.labels import as_written, learnt_counts, with_sentences
from workbench.corpus.resolver.names import key_of
from workbench.corpus.texts import INPUT, TARGET
from workbench.errors import WorkbenchError, warn
from workbench.loading.collate import Collator
from workbench.loading.rows import Example, Row
from workbench.messages import Part
from workbench.models.pretrained.causal.chat import ChatFormat, Opening
from workbench.models.pretrained.causal.collators import CausalCollator
from workbench.models.pretrained.causal.prompts import AUDIO, Pattern, shared_prompt
from workbench.models.pretrained.hub import option
from workbench.models.pretrained.task import Options, Pretrained, beyond
from workbench.models.pretrained.tokens import SideTokenizer
from workbench.text.tokenizer import pair_of

#: The column that says how many tokens of an item's sequence are given in decoding.
GIVEN = "given"
_EXAMPLE = "English: {source}\nGerman:\n"


class Causal(Pretrained):
    """Such as GPT-2 and Llama."""

    title, module = "a causal language model", "causal.module:CausalModule"
    reads_columns = reads_prompts = True
    _unit = "tokens"
    #: The fields that surely hold a prompt.
    _prompt_fields: tuple[str, ...] = ("messages", "conversations", "instruction", "question")
    # Of the copy that a corpus holds: whether its items have prompts, and whether it is scored.
    _is_prompted = _is_decoding = False

    @property
    def has_targets(self) -> bool:  # type: ignore[override]
        return bool(self.config.model.prompt)

    def _apply(self, keys: schema.Model) -> Options:
        fields = Pattern(keys.prompt).fields if keys.prompt else None
        if fields is not None and (AUDIO in fields or not fields):
            raise WorkbenchError(
                f"{self.name} reads text, so its prompt needs {{source}} or a column, and no "
                "{audio}; for example, ",
                option("prompt", _EXAMPLE),
            )
        if keys.language and "language" in (fields or ()):
            raise WorkbenchError(
                "the option language is the target's, and the column language the source's; write "
                "{target_lang} or {source_lang} in the prompt"
            )
        return {name: getattr(keys, name) for name in ("prompt", "language", "source_language")}

    def _tokenizers(self) -> tuple[SideTokenizer, SideTokenizer]:
        own = self.parts.tokenizer
        tokenizer = SideTokenizer(own, pair_of(own)[0], target=False)
        tokenizer.end_with_eos()
        return tokenizer, tokenizer

    @functools.cached_property
    def format(self) -> ChatFormat:
        return ChatFormat(self.name, self.parts.tokenizer, self.target, self._stops)

    @property
    def _stops(self) -> list[int]:
        ends = self.parts.generation.eos_token_id
        return [*self.target.tail[-1:], *([] if ends is None else np.ravel(ends).tolist())]

    def _make_collator(self) -> Collator:
        return CausalCollator(self._pad)

    # Counting.

    def count(self, corpus: Corpus) -> Corpus:
        if self._counts_like(corpus.model):
            return corpus
        self._require_no_unused_prompt(corpus)
        if self.input_kind != "tokens":
            return super().count(corpus)
        corpus = self._oriented(corpus) if self.labels_version > 1 else as_read(corpus)
        if corpus.texts is not None and not self._has_prompts(corpus):
            corpus = with_sentences(corpus, corpus.texts, None, f"the targets of {corpus.name}")
        return super().count(corpus)

    def _require_no_unused_prompt(self, corpus: Corpus) -> None:
        """A field that is no part of any chat, since the corpus was read by another."""
        if self.config.model.prompt is not None or self.labels_version == 1:
            return
        if TURNS in corpus.table.column_names or corpus.unit != self._unit:
            return
        fields = [*corpus.origin.large_fields, *corpus.columns]
        for name in (name for name in fields if key_of(name) in self._prompt_fields):
            if name not in corpus.columns or (corpus.columns[name] != "").any():
                raise WorkbenchError(
                    f"{corpus.name} has a field {name}, which {self.name} would not be given. If "
                    f'it lists turns, read it with text_column="{name}". Otherwise ',
                    *self._ways_to_use(name),
                )

    def _ways_to_use(self, field: str) -> tuple[Part, ...]:
        return (
            f'read pairs with input_column="{field}" and text_column; or, for the text alone, ',
            option("prompt", ""),
        )

    def shared_with(self, others: Sequence[Any]) -> Self | None:
        own = self.options["prompt"]
        prompts = (other.options["prompt"] for other in others if isinstance(other, Causal))
        if own and any(prompt and prompt != own for prompt in prompts):
            raise WorkbenchError(
                "these corpora were counted with different prompts, and a run has one; put what "
                "differs in a column with corpus.with_columns, and name that in the prompt"
            )
        return super().shared_with(others)

    def _oriented(self, corpus: Corpus) -> Corpus:
        """A prompt may say anything, so it cannot tell which way a pair of languages goes."""
        source, target = (self.options[name] or "" for name in ("source_language", "language"))
        if source or target:
            return self._with_languages(oriented(corpus, source, target, model=str(self)))
        if self.has_targets and has_assumed_direction(corpus):
            raise WorkbenchError(
                f"nothing says which way {corpus.name} is to be translated; name the target's "
                "language: ",
                option("language", str(corpus.columns["target_lang"][0])),
            )
        return corpus

    def _with_languages(self, corpus: Corpus) -> Corpus:
        """The options fill in for the items whose columns name none."""
        source, target = (self.options[name] or "" for name in ("source_language", "language"))
        sources = resolved(corpus, lambda cells: cells.source.value or source)
        targets = resolved(corpus, lambda cells: cells.target.value or target)
        return with_languages(corpus, sources, targets)

    def _has_prompts(self, corpus: Corpus) -> bool:
        """Under version 1 of its labels, it learnt the targets of any pairs alone."""
        prompt = self.config.model.prompt
        if prompt == "" or (prompt is None and self.labels_version == 1):
            return False
        if prompt or (TURNS in corpus.table.column_names and corpus.unit == "tokens"):
            return True
        if corpus.unit == "tokens" and corpus.has_texts:
            raise self._needs_prompt(f"{corpus.name} holds pairs")
        return False

    def _needs_prompt(self, cause: str) -> WorkbenchError:
        return WorkbenchError(
            f"{cause}, and nothing says how {self.name} is to be given the source; ",
            option("prompt", _EXAMPLE),
            '. With prompt="", it learns the targets alone',
        )

    def _counted(self, corpus: Corpus) -> Corpus:
        if not self._has_prompts(corpus):
            has_mask = corpus.counting.given_ids
            return super()._counted(corpus if has_mask else corpus.with_table(**{LEARNT: None}))
        corpus = as_written(corpus, self.target)
        sequences, corpus = self._with_sequences(corpus, corpus.texts)
        template = self._weightless()
        template._is_prompted = True
        template._collator = CausalCollator(self._pad, has_answers=True)
        pair = self.target, self.target
        return corpus.with_token_ids({INPUT: sequences}, pair).with_model(template)

    def _with_sequences(self, corpus: Corpus, answers: Strings | None) -> tuple[Ragged, Corpus]:
        """Each item's prompt and answer, and the corpus with the tokens that are learnt."""
        all_ids, all_marks, all_given = [Ragged.of([])], [Ragged.of([])], list[int]()
        openings = self._openings(corpus)
        for start in range(0, len(corpus), tables.CHUNK_ROWS):
            own = list(itertools.islice(openings, tables.CHUNK_ROWS))
            texts = []
            for place, text in enumerate(() if answers is None else answers[start:][: len(own)]):
                with naming(corpus, start + place):
                    texts.append(self.format.written(own[place], text))
            ids, marks, given = zip(*self.format.sequences(own, texts or None), strict=True)
            all_ids.append(Ragged.of(ids))
            all_marks.append(Ragged.of(marks))
            all_given += given
        sequences, learnt = Ragged.joined(all_ids), Ragged.joined(all_marks)
        columns = {LEARNT: learnt, GIVEN: np.array(all_given, np.int64)}
        corpus = corpus.with_model(None).with_table(**columns, target_length=None)
        ids_of = {TARGET: sequences.where(learnt.values > 0)} if corpus.has_texts else {}
        return sequences, corpus.with_token_ids(ids_of, (self.target, self.target))

    def _openings(self, corpus: Corpus) -> Iterator[Opening]:
        """An item's own turns outrank the `prompt` option."""
        prompt, usual = self.config.model.prompt, self._usual_openings(corpus)
        filled = Pattern(prompt).filled(corpus) if prompt else itertools.repeat(None)
        if self.options["prompt"] and not self._of_run and all(chats_in(corpus.table)):
            warn(f"the chats of {corpus.name} have their own prompts, so the model's is not used")
        opening_of = functools.lru_cache(4096)(self._opening)
        for item, (own, other) in enumerate(zip(chats_in(corpus.table), filled, strict=False)):
            with naming(corpus, item):
                if own:
                    yield opening_of(own, True)
                elif other:
                    yield opening_of(other, not isinstance(prompt, str))
                else:
                    yield usual(item, own is not None)

    def _opening(self, chat: Chat, is_chat: bool) -> Opening:
        return self.format.opening(chat if is_chat else chat[0].text)

    def _usual_openings(self, corpus: Corpus) -> Callable[[int, bool], Opening]:
        """For items that nothing else gives a prompt, by whether their sentence is one."""

        def opening(item: int, is_prompt: bool) -> Opening:
            if not is_prompt or corpus.input_texts is None:
                raise self._needs_prompt("it is no chat")
            return self.format.opening(corpus.input_texts[item])

        return opening

    def _long_inputs(self, corpus: Corpus) -> Iterator[Finding]:
        return beyond(corpus.input_lengths, self.positions(True), "input tokens")

    def misfits(self, corpus: Corpus) -> Iterator[Finding]:
        return self._long_inputs(corpus)

    def _empty(self, corpus: Corpus) -> NDArray[np.bool_]:
        is_masked = (learnt_counts(corpus, 1) == 0) & (learnt_counts(corpus) < corpus.input_lengths)
        return np.asarray(super()._empty(corpus) | is_masked)

    def packing_obstacle(self) -> str | None:
        from workbench.models.pretrained.causal.packing import obstacle

        return obstacle(self.parts.skeleton())

    # Training and scoring.

    def for_training(self, corpus: Corpus, began: schema.Model | None) -> Self:
        """New inputs get the prompt that all items share, and an export knows where to stop."""
        task = super().for_training(corpus, began)
        if not is_prompted(corpus):
            return task
        if not corpus.has_texts:
            raise WorkbenchError(f"{corpus.name} has prompts, but no answers to train on")
        task = task.with_model(prompt=self.config.model.prompt or shared_prompt(corpus))
        task.parts = self.parts.copy()
        task.parts.generation.eos_token_id = self.format.stops
        return task

    def render(self, row: Row) -> Example:
        item = row.items[0].item
        if not self._is_prompted:
            return super().render(row)
        return Example(*self._sequence(row.corpus, item, row.inputs))

    def _sequence(self, corpus: Corpus, item: int, tokens: Ints) -> tuple[Ints, Ints]:
        """Its tokens and labels. In decoding, it is the prompt alone."""
        if self._is_decoding or TARGET not in corpus.token_ids:
            return tokens[: corpus.table[GIVEN][item].as_py()], tokens[:0]
        return tokens, np.where(corpus.learnt(item), tokens, IGNORED)  # type: ignore[arg-type]

    def for_decoding(self, corpus: Corpus) -> Corpus:
        if not is_prompted(corpus):
            return super().for_decoding(corpus)
        template: Any = copy.copy(corpus.model)
        template._is_decoding = True
        corpus = corpus.with_model(template)
        self._refuse(corpus, self._long_prompts(corpus))
        return corpus

    def for_judging(self, corpus: Corpus) -> Corpus:
        template: Any = copy.copy(corpus.model)
        template._is_decoding = False
        return corpus.with_model(template)

    def _long_prompts(self, corpus: Corpus) -> Iterator[Finding]:
        return beyond(np.asarray(corpus.table[GIVEN]) + 1, self.positions(True), "tokens")

    def scoring(self, corpus: Corpus) -> str:
        return "translation" if is_prompted(corpus) else "perplexity"


def is_prompted(corpus: Corpus) -> bool:
    return bool(getattr(corpus.model, "_is_prompted", False))


@contextlib.contextmanager
def naming(corpus: Corpus, item: int) -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        raise WorkbenchError(f"item {corpus.ids[item]} of {corpus.name}: ", error) from None
