"""What a corpus knows of the pretrained model that it was counted for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError, plural, some, warn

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

    @abstractmethod
    def packing_obstacle(self) -> str | None:
        """Why the model cannot train on packed rows; None if it can."""

    def warn_of_long_items(self, corpus: Any) -> None:
        """A run leaves them out, but a loop of the user's own would meet them late."""
        if long := sorted({one.item for one in self.misfits(corpus) if one.problem == TOO_LONG}):
            warn(
                f"{corpus.name} has {plural(len(long), 'item')} too long to train {self.name} on: "
                f"{some([corpus.ids[i] for i in long[:5]], len(long))}; wb.check(corpus, "
                "model=model) says why, and wb.clean drops them"
            )


def inputs_of(model: Any) -> ModelInputs:
    if not isinstance(inputs := getattr(model, "inputs", None), ModelInputs):
        raise WorkbenchError(
            f"expected a model from wb.pretrained(name_or_model), got {type(model).__name__}"
        )
    return inputs
