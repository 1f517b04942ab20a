"""What corpora, plans and loaders ask of the model that a corpus was counted for."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from workbench.errors import WorkbenchError

TOO_LONG, TOO_SHORT = "too long for the model", "too short for CTC"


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

    def render(self, row: Any) -> Any: ...

    def collator(self) -> Any: ...

    def misfits(self, corpus: Any) -> Iterator[Finding]: ...

    def warn_of(self, corpus: Any) -> None: ...

    def packing_obstacle(self) -> str | None: ...

    def shared_with(self, others: Sequence[Any]) -> "Template | None": ...


def template_of(model: Any) -> Template:
    if not (isinstance(model, Template) and model.is_pretrained):
        raise WorkbenchError(
            f"expected a model from wb.pretrained(name_or_model), got {type(model).__name__}"
        )
    return model
