"""A corpus's small fields, such as each item's speaker or language."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.arrays import Ints, strings
from workbench.corpus.tables import (
    TEXT,
    Column,
    coded,
    column_of,
    get,
    is_text,
    to_reals,
    to_strings,
    whole,
)
from workbench.errors import WorkbenchError, suggest

#: What sets them apart from the standard columns of a corpus's table.
PREFIX = "column:"


class UnknownColumnError(WorkbenchError, KeyError):
    __str__ = WorkbenchError.__str__


class Columns(Mapping[str, NDArray[Any]]):
    """Arrays by name, with a value for each item.

    A value that is missing is an empty text, or NaN among numbers.
    """

    __hash__ = object.__hash__

    def __init__(self, table: pa.Table | None = None) -> None:
        """Those of a corpus's table."""
        table = pa.table({}) if table is None else table
        self.table = table.select([x for x in table.column_names if x.startswith(PREFIX)])

    def __getitem__(self, name: str) -> NDArray[Any]:
        column = self._column(name)
        if is_text(column.type):
            return to_strings(column)
        return to_reals(column) if column.null_count else np.asarray(column).copy()

    def __contains__(self, name: object) -> bool:
        return f"{PREFIX}{name}" in self.table.column_names

    def __iter__(self) -> Iterator[str]:
        return (name.removeprefix(PREFIX) for name in self.table.column_names)

    def __len__(self) -> int:
        return int(self.table.num_columns)

    def __repr__(self) -> str:
        return f"<columns: {', '.join(self) or 'none'}>"

    def _column(self, name: str) -> Column:
        column = get(self.table, f"{PREFIX}{name}")
        if column is None:
            others = suggest(str(name), self) if len(self) else "the corpus has none"
            raise UnknownColumnError(
                f"there is no column {name!r}; {others}. corpus.with_columns adds one"
            )
        return column

    def coded(self, name: str) -> tuple[NDArray[Any], Ints]:
        """Distinct values, of which some may be unused, and each item's place among them."""
        column = self._column(name)
        if not is_text(column.type):
            return np.unique(self[name], return_inverse=True)
        column = whole(pc.fill_null(column, "") if column.null_count else column)
        return to_strings(column.dictionary), np.asarray(column.indices, np.int64)

    def take(self, items: Ints) -> "Columns":
        return Columns(self.table.take(items) if len(self) else None)


def users_column(name: str, values: Any, count: int) -> NDArray[Any]:
    """A copy, as numbers or as texts. None and NaN are missing values."""
    import pandas as pd

    cells = np.array(values, None if hasattr(values, "dtype") else object)
    kind = pd.api.types.infer_dtype(cells.ravel()) if cells.dtype == object else None
    is_nested = "mixed" in str(kind) and any(map(pd.api.types.is_list_like, cells.flat))
    if cells.shape != (count,) or is_nested:
        found = "lists" if is_nested else f"shape {cells.shape}"
        raise WorkbenchError(f"{name} must list a value for each of {count:,} items, got {found}")
    if kind in ("boolean", "integer", "floating", "mixed-integer-float", "integer-na"):
        cells = np.array(np.where(pd.isna(cells), np.nan, cells).tolist())
    elif kind is not None:
        cells[pd.isna(cells)] = ""
    return cells if cells.dtype.kind in "biuf" else strings(cells)


def for_table(columns: Mapping[str, Any]) -> dict[str, Column]:
    """Under their names in a corpus's table. Each distinct text is kept once."""
    arrays = {PREFIX + name: column_of(values) for name, values in columns.items()}
    return {name: coded(own) if own.type == TEXT else own for name, own in arrays.items()}
