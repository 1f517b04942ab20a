"""What a corpus knows of the pretrained model that it was counted for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

TOO_LONG, TOO_SHORT = "too long for the model", "too short for CTC"


class Finding(NamedTuple):
    item: int
    problem: str
    detail: str


class ModelInputs(ABC):
    """How a model takes its items. It holds no weights."""

    name: str
    #: The `Collator` that makes its tensors.
    collator: Any
    #: Its `Tokenizer` for each side, which adds its prefix, prompt and special tokens.
    source: Any
    target: Any

    @abstractmethod
    def count(self, corpus: Any) -> Any:
        """The corpus with the lengths and widths of those tensors."""

    @abstractmethod
    def misfits(self, corpus: Any) -> Iterator[Finding]:
        """The items of a counted corpus that the model cannot train on."""
