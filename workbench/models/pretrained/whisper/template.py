"""Whisper's labels: of each item alone, and of a row of clips or a stretch of a recording."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats, Ints
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import IGNORED
from workbench.corpus.directions import TRANSLATE
from workbench.corpus.labels import with_labels
from workbench.errors import WorkbenchError
from workbench.features.fbank import HOP
from workbench.loading.rows import Example, Placed, Row
from workbench.models.pretrained.whisper.prompts import prompts_in
from workbench.models.pretrained.whisper.vocabulary import (
    STEP,
    Piece,
    Segment,
    SpecialTokens,
    WhisperTokenizer,
    pieces_of,
    spaced,
)
from workbench.text.languages import are_in_capitals, lowered
from workbench.units import SAMPLE_RATE

#: A segment that is cut off is heard for at least so many samples.
_LEAST_HEARD = 5 * STEP


def in_capitals(corpus: Corpus) -> NDArray[np.bool_]:
    """The items of each corpus of a mixture, and of each language, that is all in capitals."""
    assert corpus.texts is not None
    mixture, parts = corpus.mixture, defaultdict[object, list[int]](list)
    members = mixture.members.tolist() if mixture else [0] * len(corpus)
    for item, key in enumerate(zip(members, prompts_in(corpus), strict=True)):
        parts[key].append(item)
    found = np.zeros(len(corpus), bool)
    for items in parts.values():
        found[items] = are_in_capitals(corpus.texts[item] for item in items)
    return found


def labelled(
    corpus: Corpus, special: SpecialTokens, tokenizer: WhisperTokenizer, lower: NDArray[np.bool_]
) -> Corpus:
    """With each item's labels as they are alone in a window, and any timestamps of its text."""

    def encode(items: Ints) -> Iterator[list[int]]:
        prompts = prompts_in(corpus, items, unknown="en")
        pieces = [_pieces(corpus, item, special) for item in items.tolist()]
        texts = [
            spaced(lowered(text, _written(*prompt)) if lower[item] else text, *prompt)
            for item, prompt, own in zip(items.tolist(), prompts, pieces, strict=True)
            for text, _, _ in own
        ]
        tokens = tokenizer.plain.encode_all(texts)
        for prompt, own in zip(prompts, pieces, strict=True):
            segments = [Segment(start or 0, stop, next(tokens)) for _, start, stop in own]
            if own[0][1] is None:
                body = [special.no_timestamps, *(i for one in segments for i in one.tokens)]
            else:
                body = special.timed(segments)
            yield [*special.prompt(*prompt), *body, special.end]

    return with_labels(corpus, tokenizer, encode)


def _written(language: str, task: str) -> str:
    return "en" if task == TRANSLATE else language


def _pieces(corpus: Corpus, item: int, special: SpecialTokens) -> list[Piece]:
    assert corpus.texts is not None
    samples = corpus.input_lengths.item(item) * HOP
    pieces = list(pieces_of(corpus.texts[item], samples))
    if not (special.has_timestamps and 0 < samples <= special.window):
        return [(text, None, None) for text, _, _ in pieces]
    times = [time for _, *both in pieces for time in both if time is not None]
    latest_start = max(start or 0 for _, start, _ in pieces)
    if times != sorted(times) or latest_start > samples + SAMPLE_RATE:
        raise WorkbenchError(
            f"item {corpus.ids[item]} of {corpus.name} lasts {samples / SAMPLE_RATE:.2f} s, but "
            f"its timestamps {'fall' if times != sorted(times) else 'begin after that'}, in "
            f"{corpus.texts[item]!r:.80}; they have to rise from the start of the clip"
        )
    return pieces


@dataclass(frozen=True)
class Windows:
    """Makes a row into one window. `timestamps` and `previous_text` are shares of the windows."""

    special: SpecialTokens
    positions: int
    timestamps: float
    previous_text: float

    @property
    def added(self) -> int:
        """A start and an end take the place of <|notimestamps|>, and a cut-off start may follow."""
        return 2 if self.timestamps else 0

    @property
    def context(self) -> int:
        """The most tokens of previous text with their mark, as in OpenAI's decoding."""
        return self.positions // 2 if self.previous_text else 0

    def example(self, row: Row, prompt: list[int]) -> Example:
        special = self.special
        chances = row.rng.random(2)
        is_timed = chances[0] < self.timestamps and len(row.inputs) < special.window + 2 * STEP
        audio, segments = self._heard(row, is_timed)
        if not is_timed:
            body = [special.no_timestamps, *(token for one in segments for token in one.tokens)]
        else:  # decoding has to begin with a timestamp, even in silence
            body = special.timed(segments) or [special.timestamp(0)]
        tokens = [special.start, *prompt, *body, special.end]
        labels = tokens[1:]
        if not segments and special.no_speech is not None:
            # Whisper tells silence in its first place. Given a prompt even so, it learns to end.
            labels[0] = special.no_speech
        if chances[1] < self.previous_text and special.previous is not None:
            free = min(row.most_tokens or self.positions, self.positions) - len(labels)
            if previous := self._previous(row, is_timed, min(free, self.context) - 1):
                tokens = [special.previous, *previous, *tokens]
                labels = [IGNORED] * (len(previous) + 1) + labels
        return Example(audio, np.array(labels), np.array(tokens[:-1]))

    def _segments(self, row: Row, one: Placed, shift: int = 0) -> list[Segment]:
        labels = row.corpus.labels(one.item).tolist()
        return self.special.segments(labels, one.start + shift, one.stop + shift, one.speed)

    def _heard(self, row: Row, is_timed: bool) -> tuple[Floats, list[Segment]]:
        """Speech without a transcript is left only at the end, and only with its start time."""
        audio, segments = row.inputs, list[Segment]()
        for one in row.items:
            segments += self._segments(row, one)
            if segments and segments[-1].stop is None:
                if is_timed and one is row.items[-1]:
                    return audio[: one.stop], segments
                audio = audio.copy()
                audio[segments.pop().start : one.stop] = 0
        if not (is_timed and segments):
            return audio[: row.cut_off], segments
        if row.cut_off is not None:
            return audio, [*segments, Segment(row.cut_off, None, [])]
        for one, start in self._too_long_to_follow(row) if row.is_open else ():
            clip = row.inputs[one.start : one.start + self.special.window - len(audio)]
            return np.append(audio, clip), [*segments, Segment(len(audio) + start, None, [])]
        return audio, segments

    def _too_long_to_follow(self, row: Row) -> Iterable[tuple[Placed, int]]:
        """In random order, its clips whose first segment the window's end would cut off."""
        room = self.special.window - len(row.inputs)
        for k in row.rng.permutation(len(row.items)).tolist():
            one = row.items[k]
            for start, stop, _ in self._segments(row, one, -one.start)[:1]:
                if start + _LEAST_HEARD <= room <= (stop or 0) - _LEAST_HEARD:
                    yield one, start

    def _previous(self, row: Row, is_timed: bool, most: int) -> list[int]:
        """As decoding would have written it, in a window that ended where this one begins."""
        found = (self._segments(row, one, self.special.window) for one in row.before)
        segments = [one for own in found for one in own if one.tokens]
        tokens = [token for one in segments for token in one.tokens]
        if is_timed:
            tokens = self.special.timed(segments)
        return tokens[-most:] if most > 0 else []
