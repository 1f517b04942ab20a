"""References and hypotheses side by side, as jiwer aligns them for WER and CER."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

CORRECT, SUBSTITUTION, DELETION, INSERTION = "correct", "substitution", "deletion", "insertion"
ERRORS = (SUBSTITUTION, DELETION, INSERTION)
#: The score that each unit's errors add up to.
RATES = {"word": "wer", "character": "cer"}
_KINDS = {"equal": CORRECT, "substitute": SUBSTITUTION, "delete": DELETION, "insert": INSERTION}
#: Thai and Lao, Tibetan, Burmese, Khmer, kana and Chinese characters.
_UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)
_SAMPLED = 1000


class Pair(NamedTuple):
    """A word or a character of each text. The side that has none is empty."""

    kind: str
    reference: str
    hypothesis: str


class Alignment:
    """Of all the items of a set, by "word" or by "character"."""

    def __init__(self, references: list[str], hypotheses: list[str], unit: str) -> None:
        import jiwer

        align = jiwer.process_words if unit == "word" else jiwer.process_characters
        self._aligned = align(references, hypotheses)

    def counts(self) -> Iterator[list[int]]:
        """For each item: its reference's length, its substitutions, deletions and insertions."""
        for reference, chunks in zip(
            self._aligned.references, self._aligned.alignments, strict=True
        ):
            errors = dict.fromkeys(_KINDS.values(), 0)
            for c in chunks:
                size = max(c.ref_end_idx - c.ref_start_idx, c.hyp_end_idx - c.hyp_start_idx)
                errors[_KINDS[c.type]] += size
            yield [len(reference), *(errors[kind] for kind in ERRORS)]

    def pairs(self, item: int) -> list[Pair]:
        reference, hypothesis = self._aligned.references[item], self._aligned.hypotheses[item]
        return [
            Pair(_KINDS[c.type], *both)
            for c in self._aligned.alignments[item]
            for both in itertools.zip_longest(
                reference[c.ref_start_idx : c.ref_end_idx],
                hypothesis[c.hyp_start_idx : c.hyp_end_idx],
                fillvalue="",
            )
        ]


def is_unspaced(texts: list[str]) -> bool:
    """Whether they are mostly in a script that puts no spaces between its words."""
    sample = "".join("".join(texts[:: 1 + len(texts) // _SAMPLED]).split())
    return 2 * len(_UNSPACED.findall(sample)) > len(sample)


def visible(token: str) -> str:
    """A space that is an error, as something that can be seen."""
    return token.replace(" ", "␣")
