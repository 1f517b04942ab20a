"""Lists without a header, whose columns are told by what they hold."""

import re
from pathlib import Path

from workbench.corpus.resolver import names
from workbench.corpus.resolver.layouts import WITHOUT_HEADER, Lines
from workbench.corpus.resolver.options import Options
from workbench.errors import WorkbenchError
from workbench.formats.cells import Rows, cells_of
from workbench.storage.audio import SUFFIXES

SAMPLED_LINES = 30
FILE = re.compile(
    rf".*({'|'.join(map(re.escape, SUFFIXES))}|\.npy|\.zip:\d+)(:\d+)*", re.IGNORECASE
)
_NUMBER = re.compile(r"\d+(\.\d*)?")
_ANYTHING = re.compile(".*")
#: What every cell of a column must hold. The names that start with "-" are not used.
_CELLS = {
    "path": FILE,
    "id": re.compile(r"(?![\d.]+$)\S+"),
    **dict.fromkeys(("length", "target_len", "duration_ms", "num_samples", "-number"), _NUMBER),
    "-word": re.compile(r"[\w-]+"),
    "-class": re.compile(r"\d{1,3}|[^\W\d][\w-]*"),
}
_WENET_CELL = re.compile(r"(?:^|(?<=\t))(\w+):")
_LANGUAGE = re.compile(r"[a-z]{2,3}([_-]\w{2,4})?", re.IGNORECASE)


def layout_of(path: Path, lines: list[str], options: Options) -> Rows | None:
    """Of a list of lengths, or of audio files with their lengths or transcripts."""
    sample = [line.strip()[:10_000] for line in lines[:SAMPLED_LINES] if line.strip()]
    if not sample:
        return None
    if all(line.startswith("utt:") and "\tfeat:" in line for line in sample):
        # WeNet's format.data. Its shapes are seconds, or frames and a width.
        lines = [re.sub(r"(?<=\tfeat_shape:)(\d+),\d+", r"\1", line) for line in lines]
        return Rows(_WENET_CELL.findall(sample[0]), [_WENET_CELL.sub("", line) for line in lines])
    for layout in WITHOUT_HEADER:
        for separator in layout.separators if path.name.startswith(layout.file) else ():
            if _fits(layout, separator, sample):
                return _rows(layout, separator, lines, options)
    _require_no_list(path, sample)
    return None


def _cells(line: str, separator: str, count: int) -> list[str]:
    """Lists with bars or tabs never quote, and their sentences may open with a quotation mark."""
    if separator == " ":
        return line.split(None, count - 1)
    cells = line.split(separator) if separator in "|\t" else cells_of(line, separator)
    return [cell.strip(' "') for cell in cells]


def _fits(layout: Lines, separator: str, sample: list[str]) -> bool:
    header = layout.header.split()
    rows = [_cells(line, separator, len(header)) for line in sample]
    shortest = len(header) - (header[-1] == "text")  # a transcript may be missing
    if max(map(len, rows)) != len(header) or min(map(len, rows)) < shortest:
        return False
    for at, name in enumerate(header):
        cells = [row[at] for row in rows if at < len(row)]
        if not all(map(_CELLS.get(name, _ANYTHING).fullmatch, cells)):
            return False
        is_text_of_numbers = name == "text" and all(map(_NUMBER.fullmatch, cells))
        is_one_id = name == "id" and "path" not in header and len(cells) > len({*cells}) == 1
        is_sentence = header == ["path"] and any(" " in cell for cell in cells)
        if is_text_of_numbers or is_one_id or is_sentence:
            return False
    return True


def _rows(layout: Lines, separator: str, lines: list[str], options: Options) -> Rows | None:
    header = ["" if name.startswith("-") else name for name in layout.header.split()]
    first = lines[0].split(separator)
    # A header would also fit a layout in which no column has to hold numbers or files.
    if "stem" in header and options.describes_items(first):
        return None
    skipped = int("stem" in header and names.key_of(first[0]) in names.IDS)
    if separator == "|":  # such lists quote as seldom as those with tabs
        lines, separator = [line.replace("\t", " ").replace("|", "\t") for line in lines], "\t"
    return Rows(header, lines[skipped:], separator, skipped, may_quote=separator != " ")


def _require_no_list(path: Path, sample: list[str]) -> None:
    """A list of files or numbers in an unknown layout must not pass for sentences."""
    rows = [re.split(r"\s*[\t|;,]\s*", line.replace('"', "")) for line in sample]
    has_files = any(all(len(row) > 1 and FILE.fullmatch(row[at]) for row in rows) for at in (0, 1))
    if has_files or all(re.fullmatch(r"[\d.]+[\s,;]+[\d.]+", line) for line in sample):
        example = "path,start,end,text" if has_files else "input_len,target_len or id,duration"
        raise WorkbenchError(
            f"{path} has no header, and its columns could mean several things; add a first line "
            f"that names them, such as {example}"
        )


def sentence_pairs(lines: list[str]) -> Rows | None:
    """Two tab-separated columns of sentences, perhaps under the codes of their languages."""
    rows = [line.split("\t") for line in lines[:SAMPLED_LINES] if line.strip()]
    if not rows or any(len(row) != 2 for row in rows):
        return None
    skipped = int(all(map(_LANGUAGE.fullmatch, lines[0].split("\t"))))
    if not (skipped and rows[1:]) and not any(" " in a and " " in b for a, b in rows):
        return None
    if any(all(_NUMBER.fullmatch(row[k]) for row in rows[1:] or rows) for k in (0, 1)):
        return None
    return Rows(["source", "target"], lines[skipped:], skipped=skipped)
