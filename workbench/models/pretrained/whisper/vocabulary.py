"""Whisper's special tokens, and transcripts as it writes them."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workbench.corpus.directions import TASKS, TRANSLATE
from workbench.features.fbank import HOP
from workbench.models.pretrained.hub import library
from workbench.models.pretrained.parts import Parts
from workbench.models.pretrained.tokens import SideTokenizer
from workbench.text.languages import has_spaces
from workbench.text.tokenizer import Tokenizer
from workbench.units import SAMPLE_RATE

#: The samples from one timestamp to the next.
STEP = 2 * HOP
#: OpenAI's English-only models are told from the others by this.
_ENGLISH_VOCABULARY = 51_864
_TIMESTAMP = re.compile(r"<\|(\d+(?:\.\d+)?)\|>")
#: Transcripts that Whisper itself wrote may still have its previous text, its prompt and its end.
_SPECIAL = re.compile(r"<\|startofprev\|>.*?<\|startoftranscript\|>|<\|[a-z]+\|>", re.DOTALL)


class Segment(NamedTuple):
    """Times are in samples. One that is cut off has neither a `stop` nor any tokens."""

    start: int
    stop: int | None
    tokens: list[int]


@dataclass(frozen=True)
class SpecialTokens:
    start: int
    end: int
    no_timestamps: int
    #: Both are empty for an English-only model, whose prompt names neither.
    languages: dict[str, int]
    tasks: dict[str, int]
    previous: int | None
    no_speech: int | None
    #: The samples of a window, and whether the vocabulary has a timestamp for each `STEP` of it.
    window: int
    has_timestamps: bool

    @classmethod
    def of(cls, parts: Parts) -> "SpecialTokens":
        ids, size = parts.tokenizer.added_tokens_encoder, parts.config.vocab_size
        languages, tasks = {}, {}
        if getattr(parts.generation, "is_multilingual", size != _ENGLISH_VOCABULARY):
            codes = library().models.whisper.tokenization_whisper.LANGUAGES
            languages = {code: ids[f"<|{code}|>"] for code in codes if f"<|{code}|>" in ids}
            tasks = {task: ids[f"<|{task}|>"] for task in TASKS}
        no_timestamps, window = ids["<|notimestamps|>"], parts.extractor.n_samples
        return cls(
            start=parts.config.decoder_start_token_id,
            end=parts.tokenizer.eos_token_id,
            no_timestamps=no_timestamps,
            languages=languages,
            tasks=tasks,
            previous=ids.get("<|startofprev|>"),
            no_speech=ids.get("<|nospeech|>", ids.get("<|nocaptions|>")),
            window=window,
            has_timestamps=size > no_timestamps + 1 + window // STEP,
        )

    def prompt(self, language: str, task: str) -> list[int]:
        """What follows the start token."""
        return [self.languages[language], self.tasks[task]] if self.languages else []

    def timestamp(self, samples: int) -> int:
        return self.no_timestamps + 1 + round(min(max(samples, 0), self.window) / STEP)

    def is_timestamp(self, token: int) -> bool:
        """Tokens that a user has added come after them."""
        return self.has_timestamps and self.no_timestamps < token <= self.timestamp(self.window)

    def is_text(self, token: int) -> bool:
        return token >= 0 and not (
            self.end <= token <= self.no_timestamps or self.is_timestamp(token)
        )

    def samples(self, timestamp: int) -> int:
        return (timestamp - self.no_timestamps - 1) * STEP

    def timed(self, segments: Sequence[Segment]) -> list[int]:
        """Timestamps may never fall, and each segment has to last, so some are joined."""
        tokens: list[int] = []
        last = self.timestamp(self.window)
        for start, stop, text in segments:
            first = max(self.timestamp(start), tokens[-1] if tokens else 0)
            if stop is None:
                tokens.append(first)
            elif tokens and (first == last or self.samples(first) - start > SAMPLE_RATE // 4):
                tokens[-1:] = [*text, max(tokens[-1], self.timestamp(stop))]
            else:
                first = min(first, last - 1)
                tokens += [first, *text, max(first + 1, self.timestamp(stop))]
        return tokens

    def segments(
        self, labels: Sequence[int], start: int, stop: int, speed: float = 1
    ) -> list[Segment]:
        """Of an item's labels, where its audio lies from `start` to `stop`, played at `speed`."""
        body = list(labels[len(self.tasks) : -1])
        if body[0] == self.no_timestamps:
            return [Segment(start, stop, body[1:])] if body[1:] else []
        places = [at for at, token in enumerate(body) if self.is_timestamp(token)]
        times = [min(stop, start + round(self.samples(body[at]) / speed)) for at in places]
        found = [
            Segment(times[k], times[k + 1], body[places[k] + 1 : places[k + 1]])
            for k in range(0, len(places) - 1, 2)
        ]
        return found + ([Segment(times[-1], None, [])] if len(places) % 2 else [])


def without_marks(text: str) -> str:
    """A transcript without any timestamps or special tokens."""
    return " ".join(piece for piece, _, _ in pieces_of(text, 0) if piece)


#: A text, and the samples at which it starts and stops.
Piece = tuple[str, int | None, int | None]


def pieces_of(text: str, samples: int) -> Iterator[Piece]:
    """The texts between its timestamps, each with its times. One without any has no times.

    A last start without text marks speech that is cut off. `samples` is the length of the clip.
    """
    first, *rest = _TIMESTAMP.split(_SPECIAL.sub(" ", text))
    texts = [" ".join(piece.split()) for piece in (first, *rest[1::2])]
    times = [round(float(seconds) * SAMPLE_RATE) for seconds in rest[::2]]
    if not (times and any(texts)):
        yield texts[0], None, None
        return
    for piece, start, stop in zip(
        texts, [0, *times], [*times, max(samples, times[-1])], strict=True
    ):
        if piece:
            yield piece, start, stop
    if not any(texts[-2:]):
        yield "", times[-1], None


def spaced(text: str, language: str, task: str) -> str:
    """Whisper begins every segment with a space, unless it writes a language that has none."""
    return f" {text}" if text and (task == TRANSLATE or has_spaces(language)) else text


class WhisperTokenizer(SideTokenizer):
    """For transcripts in the model's default language and task."""

    def __init__(
        self, own: Any, plain: Tokenizer, special: SpecialTokens, language: str, task: str
    ) -> None:
        super().__init__(own, plain, target=True)
        self._marks, self._language, self._task = special, language, task
        self.head, self.tail = (
            [*special.prompt(language, task), special.no_timestamps],
            [special.end],
        )

    def encode_all(self, texts: Sequence[str]) -> Iterator[list[int]]:
        words = map(without_marks, texts)
        return super().encode_all([spaced(text, self._language, self._task) for text in words])

    def decode(self, ids: Iterable[int]) -> str:
        return super().decode(filter(self._marks.is_text, ids)).strip()

    def spelt(self, ids: list[int]) -> str:
        pieces, special = list[str](), self._marks
        for are_times, run in itertools.groupby(ids, special.is_timestamp):
            if are_times:
                pieces += (f"<|{special.samples(token) / SAMPLE_RATE:.2f}|>" for token in run)
            else:
                pieces.append(super().spelt(list(run)))
        return "".join(pieces)
