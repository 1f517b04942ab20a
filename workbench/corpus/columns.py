"""A corpus's small fields, such as each item's speaker or language."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints


@dataclass(frozen=True, eq=False, repr=False)
class Columns(Mapping[str, NDArray[Any]]):
    """Arrays by name, with a value for each item. Each distinct value is kept once."""

    #: By name: the distinct values, and each item's place among them.
    _coded: Mapping[str, tuple[NDArray[Any], NDArray[np.int32]]] = field(default_factory=dict)

    __hash__ = object.__hash__

    def __getitem__(self, name: str) -> NDArray[Any]:
        values, codes = self._coded[name]
        return values[codes]

    def __contains__(self, name: object) -> bool:
        return name in self._coded

    def __iter__(self) -> Iterator[str]:
        return iter(self._coded)

    def __len__(self) -> int:
        return len(self._coded)

    def __repr__(self) -> str:
        return f"<columns: {', '.join(self) or 'none'}>"

    def codes(self, name: str) -> Ints:
        """A number for each item, which is the same where their values are."""
        return self._coded[name][1].astype(np.int64)

    def take(self, items: Ints) -> "Columns":
        return Columns({name: (own, codes[items]) for name, (own, codes) in self._coded.items()})

    def updated(self, columns: Mapping[str, NDArray[Any]]) -> "Columns":
        return Columns({**self._coded, **{name: _encode(own) for name, own in columns.items()}})


def _encode(column: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    if column.dtype.kind != "T":
        values, codes = np.unique(column, return_inverse=True)
        return values, codes.astype(np.int32)
    texts = column.tolist()  # hashing strings is many times quicker than sorting them
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return np.array(list(places), column.dtype), np.fromiter(map(places.get, texts), np.int32)
