"""What a corpus's lengths were counted for: its tokenizers, its collator's widths, its model."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from workbench.errors import WorkbenchError
from workbench.text.tokenizer import Tokenizer

TOO_LONG, TOO_SHORT = "too long for the model", "too short for CTC"
#: The values of the column `fault`.
CUT_SUPERVISION, PLACEHOLDER = "cut supervision", "placeholder duration"
#: The label that transformers' losses pass over.
IGNORED = -100
#: The column that has 1 for each token of an item's sequence that a language model learns.
LEARNT = "learnt"


class Window(NamedTuple):
    """How a model with a fixed window joins several items into one example."""

    #: The frames by which a clip's samples may outlast its length.
    overhang: int
    #: The tokens that each further transcript adds to its own: a space, less the prompt and EOS.
    joint: int
    most_tokens: int | None
    #: The most tokens of previous text that a stretch of a recording may be given.
    context: int = 0
    #: A window has one prompt, so its items have to agree in these columns.
    in_prompt: tuple[str, ...] = ("language", "task")


class Blocks(NamedTuple):
    """How an encoder pads each clip by itself to a whole number of windows or chunks."""

    frames: int = 1
    #: The frames that it makes of a clip beyond the clip's length.
    overhang: int = 0

    def width_of(self, lengths: Any) -> Any:
        if self == Blocks():
            return lengths
        return np.maximum(1, -(-(lengths + self.overhang) // self.frames)) * self.frames


class Widths(NamedTuple):
    """How collation widens an item's (input, target), which a plan has to allow for."""

    #: The most tokens that are added, such as BOS, EOS or timestamps.
    added: tuple[int, int] = (0, 0)
    #: The width that every row is padded to; 0 for the longest item's.
    fixed: tuple[int, int] = (0, 0)
    window: Window | None = None
    blocks: Blocks = Blocks()
    #: Whether the model spends nothing on the padding of targets.
    skips_padded_targets: bool = False


SPEECH_WIDTHS, TEXT_WIDTHS = Widths(), Widths(added=(1, 1))


class Finding(NamedTuple):
    item: int
    problem: str
    detail: str


@runtime_checkable
class Template(Protocol):
    """How a model turns items into examples. A `Task` is one, and documents these members."""

    is_pretrained: bool
    reads_columns: bool

    @property
    def name(self) -> str: ...

    def count(self, corpus: Any) -> Any: ...

    def formerly_counted(self, corpus: Any) -> Any: ...

    def retimed(self, corpus: Any, before: Any) -> Any: ...

    def render(self, row: Any) -> Any: ...

    def collator(self) -> Any: ...

    def example(self, shape: Any, packed: bool = False) -> Any: ...

    def misfits(self, corpus: Any) -> Iterator[Finding]: ...

    def warn_of(self, corpus: Any) -> None: ...

    def packing_obstacle(self) -> str | None: ...

    def shared_with(self, others: Sequence[Any]) -> "Template | None": ...


class Counting(NamedTuple):
    #: Of the inputs and the targets. Without them, a corpus goes by its own characters or words.
    tokenizers: tuple[Tokenizer, Tokenizer] | None = None
    #: Whether token ids are the data itself, so that a tokenizer only spells them.
    given_ids: bool = False
    widths: Widths | None = None
    model: Template | None = None
    #: What that model does to the texts, for the corpus's summary.
    notes: tuple[str, ...] = ()


def template_of(model: Any) -> Template:
    if not (isinstance(model, Template) and model.is_pretrained):
        raise WorkbenchError(
            f"expected a model from wb.pretrained(name_or_model), got {type(model).__name__}"
        )
    return model
