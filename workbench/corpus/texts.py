"""The two sides of a corpus's text, as strings and as token ids."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.arrays import Ragged, Strings, strings
from workbench.corpus.tables import Column, as_text, in_chunks, to_strings
from workbench.errors import WorkbenchError, warn
from workbench.text.tokenizer import Tokenizer, from_vocabulary
from workbench.text.vocabulary import Vocabulary

MAX_TOKEN_ID = 1 << 22
#: `encoded` warns if more than this share of a side's tokens is unknown.
_MOST_UNKNOWN = 0.1


class Side(NamedTuple):
    """The names of one side's columns in a corpus's table."""

    text: str
    ids: str
    length: str


INPUT = Side("sentence", "input_ids", "input_length")
TARGET = Side("text", "target_ids", "target_length")
SIDES = INPUT, TARGET


@dataclass(frozen=True)
class Texts:
    """One side as strings, which are made only where they are asked for."""

    #: Of strings; or of token ids, if those are all that the corpus came with.
    column: Column
    are_ids: bool = False
    #: Spells those ids. Without it, each is written as a number.
    tokenizer: Tokenizer | None = None

    def __getitem__(self, item: int) -> str:
        cell = self.column[item].as_py()
        return self._spelling(cell) if self.are_ids else str(cell)

    def chunks(self) -> Iterator[list[str]]:
        for chunk in in_chunks(self.column if self.are_ids else as_text(self.column)):
            yield [self._spelling(ids) for ids in chunk] if self.are_ids else chunk

    def array(self) -> Strings:
        if self.are_ids:
            return strings(text for chunk in self.chunks() for text in chunk)
        return to_strings(self.column)

    def _spelling(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids) if self.tokenizer else " ".join(map(str, ids))


def tokenizer_of_numbers(highest: int) -> Tokenizer:
    """Its tokens are the ids themselves, and its special ones come after them."""
    tokens = [*map(str, range(highest + 1)), "<blank>"]
    return from_vocabulary(Vocabulary(tokens, "word", {"blank": highest + 1}))


def encoded(texts: Texts, tokenizer: Tokenizer, name: str, id_of: Callable[[int], str]) -> Ragged:
    """The token ids of the texts of the corpus `name`."""
    ids = tokenizer.encode_column([text for chunk in texts.chunks() for text in chunk])
    if ids.values.min(initial=0) < 0 or ids.values.max(initial=-1) >= len(tokenizer):
        at = ((ids.values < 0) | (ids.values >= len(tokenizer))).argmax()
        item = int(np.searchsorted(ids.offsets, at, side="right")) - 1
        raise WorkbenchError(
            f"{type(tokenizer).__name__} gives id {ids.values[at]} for item {id_of(item)} "
            f"of {name}, but the ids of its tokens run from 0 to {len(tokenizer) - 1}"
        )
    share = np.count_nonzero(ids.values == tokenizer.unknown) / max(1, len(ids.values))
    if share > _MOST_UNKNOWN:
        warn(
            f"{share:.0%} of the tokens of {name} are unknown to its tokenizer, which may "
            "be for another language, case or kind of token; wb.check lists the items"
        )
    return ids
