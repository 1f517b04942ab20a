"""Tables without a header, whose columns are told by what they hold."""

import itertools
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.storage.audio import SUFFIXES

_SAMPLED_LINES = 30
_NUMBER = re.compile(r"\d+(\.\d*)?")
_FILE = rf"(?:{'|'.join(map(re.escape, SUFFIXES))}|\.npy|\.zip:\d+)(?::\d+)*"
_ENDS_LIKE_A_FILE = re.compile(rf'{_FILE}"?$', re.IGNORECASE)
_FLASHLIGHT_ROW = re.compile(rf"\S+ \S+{_FILE} \d+(\.\d*)?( .*)?", re.IGNORECASE)
_WENET_CELL = re.compile(r"(?:^|(?<=\t))(\w+):")
_LANGUAGE = re.compile(r"[a-z]{2,3}([_-]\w{2,4})?", re.IGNORECASE)
#: Among other columns, whole numbers below this are speakers or classes rather than lengths.
_FEWEST_SAMPLES = 4_000


class Layout(NamedTuple):
    """A header for a file that has none, and its rows from line `skipped` + 1 on."""

    header: list[str]
    body: list[str]
    separator: str = "\t"
    skipped: int = 0


def guess_layout(path: Path, lines: Sequence[str]) -> Layout | None:
    """The layout of a list of lengths, or of audio files with their lengths or transcripts."""
    sample = [line.strip()[:10_000] for line in lines[:_SAMPLED_LINES] if line.strip()]
    if not sample:
        return None
    if header := _numbers(path, sample):
        return Layout(header, [re.sub(r"[\s,;]+", "\t", line.strip()) for line in lines])
    if all(map(_FLASHLIGHT_ROW.fullmatch, sample)):
        body = ["\t".join(line.split(None, 3)) for line in lines]
        return Layout(["id", "path", "duration_ms", "text"], body)
    if all(line.startswith("utt:") and "\tfeat:" in line for line in sample):
        # WeNet's format.data. Its shapes are seconds, or frames and a width.
        body = [re.sub(r"(?<=\tfeat_shape:)(\d+),\d+", r"\1", line) for line in lines]
        return Layout(_WENET_CELL.findall(sample[0]), [_WENET_CELL.sub("", row) for row in body])
    for separator in "\t|;,":
        rows = [[cell.strip() for cell in line.split(separator)] for line in sample]
        if len(rows[0]) > 1 and (header := _files(path, rows, separator)):
            # Lists with bars never quote, and their sentences may open with a quotation mark.
            if separator == "|":
                return Layout(
                    header, [line.replace("\t", " ").replace("|", "\t") for line in lines]
                )
            return Layout(header, list(lines), separator)
    if all(_ENDS_LIKE_A_FILE.search(line) and len(line.split()) == 1 for line in sample):
        return Layout(["path"], list(lines))
    return None


def sentence_pairs(lines: Sequence[str]) -> Layout | None:
    """Two tab-separated columns of sentences, perhaps under the codes of their languages."""
    rows = [line.split("\t") for line in lines[:_SAMPLED_LINES] if line.strip()]
    if not rows or any(len(row) != 2 for row in rows):
        return None
    skipped = int(all(map(_LANGUAGE.fullmatch, lines[0].split("\t"))))
    if not (skipped and rows[1:]) and not any(" " in a and " " in b for a, b in rows):
        return None
    if any(all(_NUMBER.fullmatch(row[k]) for row in rows[1:] or rows) for k in (0, 1)):
        return None
    return Layout(["source", "target"], list(lines[skipped:]), skipped=skipped)


def wav2vec_root(lines: Sequence[str]) -> tuple[str, Layout] | None:
    """The root and the rows of fairseq's manifest: a folder, then ``path<TAB>samples`` rows."""
    filled = [(at, line) for at, line in enumerate(lines[:_SAMPLED_LINES]) if line.strip()]
    for (at, root), (_, line) in itertools.pairwise(filled):
        for separator in "\t,;":
            cells = line[:5000].strip().split(separator)
            files = [k for k, cell in enumerate(cells[:-1]) if _ENDS_LIKE_A_FILE.search(cell)]
            if not files:
                continue
            root = root.strip().rstrip(separator)
            if re.search(r"[\t,;]", root) or not re.search(r"\d", cells[files[-1] + 1]):
                return None
            header = [""] * len(cells)
            if len(files) == 2 and len(cells) == 5:  # AV-HuBERT: id, video, audio and their sizes
                header[2], header[4] = "id", "samples"
            elif files == [0]:
                header[:2] = "id", "samples"
            else:
                return None
            return root.strip('"'), Layout(header, list(lines[at + 1 :]), separator, at + 1)
    return None


def _numbers(path: Path, sample: list[str]) -> list[str] | None:
    """Names for the columns of ``length`` or ``id length [target]``."""
    rows = [re.split(r"[\s,;]+", line) for line in sample]
    if len({len(row) for row in rows}) > 1:
        return None
    numeric = [all(map(_NUMBER.fullmatch, column)) for column in zip(*rows, strict=True)]
    if numeric == [True, True]:
        raise WorkbenchError(
            f"{path} has two columns of numbers and no header; add a first line such as "
            "input_len,target_len or id,duration"
        )
    if numeric == [True]:
        return ["length"]
    repeats_itself = len(rows) > 1 and len({row[0] for row in rows}) == 1
    if numeric[0] or not 1 < len(numeric) <= 3 or not all(numeric[1:]) or repeats_itself:
        return None
    is_file = all(_ENDS_LIKE_A_FILE.search(row[0]) for row in rows)
    return ["path" if is_file else "id", "length", "target_len"][: len(numeric)]


def _files(path: Path, rows: list[list[str]], separator: str) -> list[str] | None:
    """Names for rows that hold an audio file, and perhaps its length and its transcript."""
    columns = list(zip(*rows, strict=False))
    header = [""] * len(rows[0])
    files = [k for k, cells in enumerate(columns[:2]) if all(map(_ENDS_LIKE_A_FILE.search, cells))]
    if files and len(columns) > 1:
        at = files[0]
        # FLEURS starts each row with the number of its sentence, which several clips share.
        header[0] = "" if all(map(str.isdecimal, columns[0])) else "id"
        header[at] = "path"
    elif separator == "|" and len(columns) > 1 and path.name.startswith("metadata"):
        at, header[0] = 0, "stem"  # LJSpeech names each clip without its folder and ending
    else:
        return None
    later = range(at + 1, len(columns))
    numeric = [k for k in later if all(map(_NUMBER.fullmatch, columns[k]))]
    lengths = [
        k
        for k in numeric
        if any("." in cell for cell in columns[k])
        or (separator != "|" and statistics.median(map(float, columns[k])) >= _FEWEST_SAMPLES)
    ]
    if len(lengths) > 1:
        raise WorkbenchError(
            f"{path} has several columns of numbers and no header; add a first line that names "
            "the columns, such as path,start,end,text"
        )
    if lengths:
        header[lengths[0]] = "length"
    words = [k for k in later if k not in numeric]
    spaced = [k for k in words if any(" " in cell for cell in columns[k])]
    if texts := spaced or words[-1:]:
        header[texts[-1] if header[0] == "stem" else texts[0]] = "text"
    return header
