"""Text that came as token ids. No tokenizer splits it again; one only spells it."""

from dataclasses import dataclass

from workbench.arrays import Ints, Ragged
from workbench.lazy import LazyStrings
from workbench.text.tokenizer import Tokenizer, from_vocabulary
from workbench.text.vocabulary import Vocabulary

MAX_TOKEN_ID = 1 << 22


@dataclass(frozen=True, eq=False)
class Spelt(LazyStrings):
    """Without a tokenizer, each id is written as a number."""

    ids: Ragged
    tokenizer: Tokenizer | None = None

    def __len__(self) -> int:
        return len(self.ids.offsets) - 1

    def listed(self, rows: Ints) -> list[str]:
        spell = self.tokenizer.decode if self.tokenizer else lambda ids: " ".join(map(str, ids))
        return [spell(self.ids[row].tolist()) for row in rows.tolist()]


def tokenizer_of_numbers(*sides: Ragged | None) -> Tokenizer:
    """Its tokens are the ids themselves, and its special ones come after them."""
    count = 1 + max(int(ids.values.max(initial=0)) for ids in sides if ids is not None)
    tokens = [*map(str, range(count)), "<blank>"]
    return from_vocabulary(Vocabulary(tokens, "word", {"blank": count}))
