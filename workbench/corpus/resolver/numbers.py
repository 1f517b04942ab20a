"""Numbers as people and spreadsheets write them: 4,35 or 1 234 or 1,234.5 or 0:04.35."""

import contextlib
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.arrays import Reals
from workbench.corpus.tables import Column
from workbench.messages import Option, Part

_ABSENT = ("", "nan", "none", "null", "na", "n/a", "<na>", "#n/a")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_CLOCK = re.compile(r"(?:0 days )?(?:(\d{1,4}):)?(\d{1,4}):(\d\d(?:\.\d*)?)")
_IN_SECONDS = re.compile(r"(?<=\d) ?(s|secs?|seconds)$")
_SPACING = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
#: As programs write numbers. 007 and 1e5 are names.
_PLAIN_NUMBER = r"^(-?(0|[1-9]\d{0,14})(\.\d+(e-\d+)?)?)?$"
_BOOLEAN = r"(?i)^(true|false)?$"
#: One that cannot be a mark of thousands.
_DECIMAL_COMMA = r"^-?\d+,(\d{1,2}|\d{4,})$"


class BadCellError(ValueError):
    def __init__(self, row: int, *fix: Part) -> None:
        self.row, self.fix = row, fix


def parse_numbers(cells: Column, whole: bool | None) -> Reals:
    """With NaN for blanks. `whole` is as for `Manifest.numbers`."""
    # In a count, a dot may mark thousands.
    with contextlib.suppress(pa.ArrowInvalid):
        return np.asarray(cells.cast(pa.float64() if whole is False else pa.int64())).astype(float)
    texts = [_SPACING.sub("", unicodedata.normalize("NFKC", x).strip()) for x in cells.to_pylist()]
    thousands = _thousands_mark(texts, whole)
    numbers = np.empty(len(texts))
    for row, text in enumerate(texts):
        try:
            numbers[row] = _number(_IN_SECONDS.sub("", text) if whole is False else text, thousands)
        except ValueError:
            raise BadCellError(row, "write a plain number") from None
    return numbers


def _number(text: str, thousands: str) -> float:
    if "," in text and "." in text:
        thousands = min(",.", key=text.rfind)
    text = text.replace(thousands, "").replace(",", ".")
    clock = _CLOCK.fullmatch(text)
    if clock:
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
    return np.nan if text.lower() in _ABSENT else float(text)


def _thousands_mark(cells: list[str], whole: bool | None) -> str:
    """The mark that groups digits in cells that have only one kind of mark, or ""."""
    for mark, other in (",.", ".,"):
        rows = [row for row, cell in enumerate(cells) if mark in cell and other not in cell]
        if not rows or not all(_GROUPED[mark].fullmatch(cells[row]) for row in rows):
            continue
        hundreds = whole is None and any(len(cell) == 3 and cell.isdecimal() for cell in cells)
        if whole or hundreds or any(cells[row].count(mark) > 1 for row in rows):
            return mark
        if whole is None and mark == ",":
            fix = "its comma may mark thousands or decimals, so say what it counts with "
            raise BadCellError(rows[0], fix, Option("unit"))
    return ""


def typed(cells: Column) -> Column:
    """A column of a text file: numbers or booleans if all its cells are, and else as written."""
    numbers = cells
    if _all_match(cells.slice(0, 1), _BOOLEAN) and _all_match(cells, _BOOLEAN):
        return _converted(cells, pa.bool_())
    if not _any_match(cells.slice(0, 1), r"^[-\d.,e]*$"):
        return cells
    if _any_match(cells, _DECIMAL_COMMA) and not _any_match(cells, r"\."):
        numbers = pc.replace_substring(cells, ",", ".")
    if not _all_match(numbers, _PLAIN_NUMBER):
        return cells
    return _converted(numbers, pa.float64() if _any_match(numbers, r"\.") else pa.int64())


def _converted(cells: Column, kind: pa.DataType) -> Column:
    """Blanks become nulls, unless all are blank."""
    blank = pc.equal(cells, "")
    if pc.all(blank).as_py() is not False:
        return cells
    return pc.if_else(blank, pa.scalar(None, cells.type), cells).cast(kind)


def _all_match(cells: Column, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


def _any_match(cells: Column, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())
