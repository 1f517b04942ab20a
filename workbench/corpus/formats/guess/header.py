"""Finding a table's header and separator."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.corpus.formats.guess import names
from workbench.corpus.formats.guess.no_header import (
    Layout,
    guess_layout,
    sentence_pairs,
    wav2vec_root,
)
from workbench.corpus.manifests.manifest import column_key
from workbench.corpus.manifests.options import Options

SEPARATORS = "\t,;| "
#: How many lines of title, notes and blanks may come before the header.
_HEADER_LINES = 30


def looks_tabular(path: Path, lines: Sequence[str], options: Options) -> bool:
    """Whether a file whose name does not say so is a table rather than sentences."""
    if wav2vec_root(lines) or guess_layout(path, lines):
        return True
    at, separator, score = find_header(lines, options)
    header = cells_of(lines[at], separator) if score else []
    keys = [column_key(cell) for cell in header]
    if not names.describes_items(keys, options):
        return False
    first = next((cells_of(line, separator) for line in lines[at + 1 :] if line.strip()), [])
    # A sentence may well hold the word "length", but then no number stands beneath it.
    return len(first) == len(header) and any(
        re.fullmatch(r"[\d.,]+|.*\.\w{3,4}", cell.strip())
        for key, cell in zip(keys, first, strict=True)
        if names.describes_items([key], options)
    )


def cells_of(line: str, separator: str) -> list[str]:
    try:
        return next(csv_rows([line], separator, quoted=True, strict=False), [])
    except csv.Error:
        return []


def csv_rows(
    lines: Sequence[str], separator: str, *, quoted: bool, strict: bool = True
) -> Iterator[list[str]]:
    return csv.reader(
        (f"{line.strip() if separator == ' ' else line}\n" for line in lines),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=separator != "\t",
        strict=strict,
    )


def find_header(lines: Sequence[str], options: Options) -> tuple[int, str, float]:
    """The line and separator that give the most known column names, and their score."""
    known, best = names.wanted(options), (0, ",", 0.0)
    for at, line in enumerate(lines[:_HEADER_LINES]):
        for separator in SEPARATORS:
            keys = [column_key(cell) for cell in cells_of(line[:10_000], separator)]
            hits = len(known.intersection(keys))
            if separator == " " and (2 * hits < len(keys) or re.search(r"[\t,;|]", line)):
                continue
            score = hits + 0.5 * names.describes_items(keys, options)
            if score > best[2]:
                best = (at, separator, score)
    return best


def layout_without_header(path: Path, lines: list[str], options: Options) -> Layout | None:
    if options.length_column or options.text_column:
        return None
    layout = guess_layout(path, lines)
    if layout is None:
        return None if find_header(lines, options)[2] else sentence_pairs(lines)
    if "stem" in layout.header:  # the one layout that a header would also fit
        keys = [column_key(cell) for cell in lines[0].split("|")]
        if names.describes_items(keys, options):
            return None
        if keys[0] in names.IDS:
            return layout._replace(body=layout.body[1:], skipped=1)
    return layout
