"""What a parser returns: a table of the file's own fields, and what its format knows for sure."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.arrays import Ints, Reals
from workbench.corpus import tables
from workbench.corpus.resolver.names import ALL_VALUE_FIELDS, IDS, ROLE_OF, key_of
from workbench.corpus.resolver.numbers import BadCellError, parse_numbers
from workbench.corpus.sources import Kind
from workbench.corpus.tables import Column
from workbench.errors import WorkbenchError, suggest
from workbench.messages import Part


class Embedded(NamedTuple):
    """Audio or features that lie in a shard. The manifest's column holds an index into `places`."""

    shards: tuple[Any, ...]
    places: Ints
    sizes: Ints
    #: Each one's place in `shards`, if there are several.
    parts: Ints | None = None
    kind: Kind = "audio"
    lilcom: bool = False
    #: Whether it is bare samples, whose shard has yet to be told their rate.
    needs_rate: bool = False
    #: Whether some rows may have only a path.
    may_be_absent: bool = False
    #: Whether each is a recording that the item's times cut, rather than the item itself.
    are_recordings: bool = False


@dataclass(frozen=True)
class Manifest:
    """Fields go by their written names. One that was too large to read holds only nulls."""

    table: pa.Table
    #: None for a table in memory.
    path: Path | None
    #: Names a row for a message, as "file, line 3" does.
    where: Callable[[int], str]
    embedded: Mapping[str, Embedded] = field(default_factory=dict)
    #: What to call a field in a summary, where the file has no name for it.
    labels: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    #: Whether it comes from a text file, in which a number looks like any other cell.
    untyped: bool = False
    #: The field that is the id, where the format has a rule for that.
    id_field: str | None = None
    #: The number of the first channel, where the format has a rule for that.
    first_channel: int | None = None
    #: Whether its rows are the parts of others, whose ids may count within each.
    is_unnested: bool = False
    #: The fields that are called ``struct.field``, as they may describe something else.
    prefixed: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __str__(self) -> str:
        return str(self.path or "the table")

    @property
    def folder(self) -> Path | None:
        return self.path and self.path.parent

    @functools.cached_property
    def fields(self) -> list[str]:
        return list(self.table.column_names)

    @functools.cached_property
    def _by_key(self) -> dict[str, str]:
        """The fields whose values can be taken as they are."""
        schema = reversed(list(self.table.schema))
        return {key_of(one.name): one.name for one in schema if is_plain(one.type)}

    @functools.cached_property
    def _usual(self) -> dict[str, str]:
        """Those that are chosen by their names alone."""
        return {key: name for key, name in self._by_key.items() if not self._times_others(name)}

    def _times_others(self, name: str) -> bool:
        """Whether it has the times or lengths of words or of a recording, and not of the item."""
        if ROLE_OF.get(key_of(name)) not in ("length", "start", "end") or name.endswith("shape"):
            return False
        column = self.table[name]
        most = pc.max(pc.list_value_length(column)).as_py() if tables.is_list(column.type) else 1
        return name in self.prefixed or (most or 0) > 1

    @property
    def id_fields(self) -> list[str]:
        return [self.id_field] if self.id_field else self.all(IDS)

    def all(self, keys: Iterable[str]) -> list[str]:
        """The fields that have these keys, in that order."""
        return [self._usual[key] for key in filter(self._usual.__contains__, keys)]

    def first(self, keys: Iterable[str]) -> str | None:
        return next(iter(self.all(keys)), None)

    def chosen(self, given: str | None, keys: Iterable[str] = ()) -> str | None:
        """The field that the caller named, else the first with one of these keys."""
        if given is None:
            return self.first(keys)
        nested = [name for name in self.fields if name.endswith(f".{given}")]
        struct, _, inner = given.rpartition(".")
        spellings = [
            given,
            nested[0] if len(nested) == 1 else None,
            struct if inner in ALL_VALUE_FIELDS else None,
            inner,
        ]
        for key in filter(self._by_key.__contains__, map(key_of, filter(None, spellings))):
            return self._by_key[key]
        if any(key_of(given) == key_of(name.partition(".")[0]) for name in self.fields):
            raise WorkbenchError(
                f"{self}: {given} holds objects; name or write the part that you want as a field"
            )
        raise WorkbenchError(f"{self} has no column {given!r}; {suggest(given, self.fields)}")

    def label(self, name: str) -> str:
        return self.labels.get(name, name)

    def changed(self, **fields: Any) -> "Manifest":
        return dataclasses.replace(self, **fields)

    def with_field(self, name: str, values: Any, label: str) -> "Manifest":
        table = tables.updated(self.table, {name: values})
        return self.changed(table=table, labels={**self.labels, name: label})

    def with_notes(self, *notes: str) -> "Manifest":
        return self.changed(notes=(*self.notes, *notes))

    def take(self, rows: Ints) -> "Manifest":
        return self.changed(
            table=self.table.take(rows), where=lambda row: self.where(int(rows[row]))
        )

    def texts(self, name: str) -> Column:
        return tables.as_text(self.table[name])

    def sample(self, name: str, count: int = 100) -> list[str]:
        """The first values of a field that are not blank."""
        if not is_plain(self.table[name].type):
            return []
        texts = tables.as_text(self.table[name].slice(0, count)).to_pylist()
        return [text.strip() for text in texts if text.strip()]

    def numbers(self, name: str, *, whole: bool | None = False, least: float = 0) -> Reals:
        """A field as floats, with NaN for blanks.

        `whole` says whether it counts things, which decides if 1,234 is a thousand or just over
        one. None means that nobody knows.
        """
        column = self.table[name]
        if tables.is_list(column.type) and name.endswith("shape"):
            column = pc.list_element(pc.list_slice(column, 0, 1, return_fixed_size_list=True), 0)
        if tables.is_number(column.type):
            values = tables.to_reals(column)
        else:
            try:
                values = parse_numbers(tables.as_text(column), whole)
            except BadCellError as error:
                raise self.bad(error.row, name, *error.fix) from None
        self.refuse(
            (values < least) | np.isinf(values), name, "it must be a finite number of 0 or more"
        )
        return values

    def counts(self, name: str) -> Reals:
        values = self.numbers(name, whole=True)
        self.refuse(
            (values % 1 > 0) | (values >= 2**31), name, "it must be a whole number below 2**31"
        )
        return values

    def refuse(self, wrong: Any, name: str, *fix: Part) -> None:
        """An error for the first row that the mask marks."""
        if wrong.any():
            raise self.bad(int(wrong.argmax()), name, *fix)

    def bad(self, row: int, name: str, *fix: Part) -> WorkbenchError:
        value = tables.as_text(self.table[name].slice(row, 1))[0].as_py()
        return WorkbenchError(f"{self.where(row)}: {name} is {value[:60]!r}; ", *fix)


def is_plain(kind: pa.DataType) -> bool:
    """A text, a number or the like, or a list of those."""
    if tables.is_list(kind):
        kind = kind.value_type
    return not (pa.types.is_nested(kind) or pa.types.is_null(kind) or tables.is_opaque(kind))


def by_line(path: Path, numbers: Any) -> Callable[[int], str]:
    return lambda row: f"{path}, line {numbers[row]}"
