"""Named columns from any manifest, and the numbers in them."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Reals, Strings, strings
from workbench.corpus.columns import Column
from workbench.errors import WorkbenchError
from workbench.lazy import picked
from workbench.messages import Option, Part

_ABSENT = ("", "nan", "none", "null", "na", "n/a", "<na>", "#n/a")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_CLOCK = re.compile(r"(?:0 days )?(?:(\d{1,4}):)?(\d{1,4}):(\d\d(?:\.\d*)?)")
_IN_SECONDS = re.compile(r"(?<=\d) ?(s|secs?|seconds)$")
_SPACING = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")


def column_key(name: object) -> str:
    """A column's name without its case, spaces and punctuation: "Duration [ms]" is duration_ms."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", str(name))
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


@dataclass(frozen=True)
class Manifest:
    """Columns of strings or of floats, by `column_key`.

    Attributes:
        path: the file, or None for a table in memory.
        where: names a row for a message, as "file, line 3" does.
        header: every column as it was written, those that were not kept too.
        others: those whose names mean nothing to a reader, as written; None for a large one.
    """

    path: Path | None
    columns: dict[str, NDArray[Any]]
    where: Callable[[int], str]
    header: tuple[str, ...] = ()
    others: dict[str, Column | None] = field(default_factory=dict)
    #: For when it has no `columns` to count them by.
    rows: int = 0
    #: Where a column came from, if not from the field of its own name.
    aliases: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), range(self.rows)))

    def __str__(self) -> str:
        return str(self.path or "the table")

    def first(self, names: Iterable[str]) -> str | None:
        return next((name for name in names if name in self.columns), None)

    def written(self, name: str) -> str:
        """A column's name as the user knows it."""
        spellings = (field for field in self.header if column_key(field) == name)
        return self.aliases.get(name) or next(spellings, name)

    def with_column(self, name: str, values: NDArray[Any], written: str) -> "Manifest":
        columns, aliases = self.columns | {name: values}, self.aliases | {name: written}
        return dataclasses.replace(self, columns=columns, aliases=aliases)

    def renamed(self, old: str, new: str) -> "Manifest":
        manifest = self.with_column(new, self.columns[old], self.written(old))
        if old != new:
            del manifest.columns[old]
        return manifest

    def take(self, rows: Ints) -> "Manifest":
        columns = {name: values[rows] for name, values in self.columns.items()}
        others = {name: x if x is None else picked(x, rows) for name, x in self.others.items()}
        return dataclasses.replace(
            self, columns=columns, where=lambda row: self.where(rows[row]), others=others, rows=0
        )

    def texts(self, name: str) -> Strings:
        values = self.columns[name]
        if values.dtype.kind == "T":
            return values
        return strings(["" if x != x else repr(x).removesuffix(".0") for x in values.tolist()])

    def numbers(self, name: str, *, whole: bool | None = False, least: float = 0) -> Reals:
        """The column as floats, with NaN for blanks.

        `whole` says whether it counts things, which decides if 1,234 is a thousand or just over
        one. None means that nobody knows.
        """
        values = self.columns[name]
        try:
            parsed = values.astype(np.float64)
            plain = whole is False or values.dtype.kind != "T"
            plain = plain or bool(np.strings.isdecimal(values).all())
        except ValueError:
            plain = False
        if not plain:
            parsed = self._as_typed(name, values.tolist(), whole)
        wrong = (parsed < least) | np.isinf(parsed)
        if wrong.any():
            raise self.bad(int(wrong.argmax()), name, "it must be a finite number of 0 or more")
        return parsed

    def counts(self, name: str) -> Reals:
        parsed = self.numbers(name, whole=True)
        if (wrong := (parsed % 1 > 0) | (parsed >= 2**31)).any():
            raise self.bad(int(wrong.argmax()), name, "it must be a whole number below 2**31")
        return parsed

    def bad(self, row: int, name: str, *fix: Part) -> WorkbenchError:
        value = self.texts(name)[row]
        return WorkbenchError(f"{self.where(row)}: {name} is {value[:60]!r}; ", *fix)

    def _as_typed(self, name: str, cells: list[str], whole: bool | None) -> Reals:
        """Numbers as a spreadsheet shows them: 4,35 or 1 234 or 1,234.5 or 0:04.35."""
        cells = [_SPACING.sub("", unicodedata.normalize("NFKC", cell).strip()) for cell in cells]
        grouping = self._thousands_mark(name, cells, whole)
        parsed = np.empty(len(cells))
        for row, cell in enumerate(cells):
            if "," in cell and "." in cell:
                cell = cell.replace(min(",.", key=cell.rfind), "")
            elif grouping:
                cell = cell.replace(grouping, "")
            cell = cell.replace(",", ".")
            if whole is False:
                cell = _IN_SECONDS.sub("", cell)
            try:
                if clock := _CLOCK.fullmatch(cell):
                    parsed[row] = int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
                else:
                    parsed[row] = np.nan if cell.lower() in _ABSENT else float(cell)
            except ValueError:
                raise self.bad(row, name, "write a plain number") from None
        return parsed

    def _thousands_mark(self, name: str, cells: list[str], whole: bool | None) -> str:
        """The mark that groups digits in cells that have only one kind of mark, or ""."""
        for mark, other in (",.", ".,"):
            rows = [row for row, cell in enumerate(cells) if mark in cell and other not in cell]
            if not rows or not all(_GROUPED[mark].fullmatch(cells[row]) for row in rows):
                continue
            hundreds = whole is None and any(len(c) == 3 and c.isdecimal() for c in cells)
            if whole or hundreds or any(cells[row].count(mark) > 1 for row in rows):
                return mark
            if whole is None and mark == ",":
                fix = "its comma may mark thousands or decimals, so say what it counts with "
                raise self.bad(rows[0], name, fix, Option("unit"))
        return ""


def column_of(values: list[Any], *, numeric: bool) -> NDArray[Any]:
    """Python values as floats if they are `numeric` and allow it, else as strings."""
    kinds = set(map(type, values))
    if numeric and kinds <= {float, int, type(None)}:
        try:
            return np.array(values, np.float64)
        except OverflowError:
            pass
    if kinds != {str}:
        values = [_as_text(value) for value in values]
    try:
        return strings(values)
    except UnicodeEncodeError:  # JSON can spell half of a surrogate pair
        return strings([value.encode(errors="replace").decode() for value in values])


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return " ".join(map(str, value))
    return "" if value is None else str(value)


def by_line(path: Path, numbers: list[int]) -> Callable[[int], str]:
    return lambda row: f"{path}, line {numbers[row]}"
