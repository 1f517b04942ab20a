"""A row of clips, or a stretch of a recording, as one window to learn from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from workbench.arrays import Floats
from workbench.loading.packed import IGNORED
from workbench.loading.rows import Example, Placed, Row
from workbench.models.pretrained.whisper.vocabulary import STEP, Segment, SpecialTokens

#: A segment that is cut off is heard for at least so many samples.
_LEAST_HEARD = 5 * STEP


@dataclass(frozen=True)
class Windows:
    """`timestamps` and `previous_text` are shares of the windows."""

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
        return self.special.segments(labels, one.start + shift, one.stop + shift)

    def _heard(self, row: Row, is_timed: bool) -> tuple[Floats, list[Segment]]:
        """Speech without a transcript is left only at the end, and only with its start time."""
        audio, segments = row.inputs.copy(), list[Segment]()
        for one in row.items:
            segments += self._segments(row, one)
            if segments and segments[-1].stop is None:
                if is_timed and one is row.items[-1]:
                    return audio[: one.stop], segments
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
