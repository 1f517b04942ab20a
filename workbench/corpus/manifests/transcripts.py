"""Transcripts outside a manifest: in a file for each clip, or on a line for each item."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.storage.lines import read_lines, read_rows
from workbench.storage.watching import rely_on

#: TIMIT and HTK put a start and an end in samples before the words, and Audacity in seconds.
_TIMED = re.compile(r"(?:(\d+)\s+(\d+)|\d+\.\d+\s+\d+\.\d+)\s+(?P<text>\S.*)")
#: Smaller numbers at the start of a transcript were spoken.
_FEWEST_SAMPLES = 1000
_NO_TEXTS = ("tsv", "csv", "json", "jsonl", "yaml", "yml", "npy", "lengths", "log")


class Transcript(NamedTuple):
    text: str
    had_times: bool = False
    had_lines: bool = False


def transcript_in(path: PathLike) -> Transcript:
    lines = read_rows(path)
    timed = [_TIMED.fullmatch(line.strip()) for line in lines if line.strip()]
    matches = list(filter(None, timed))
    if matches and len(matches) == len(timed):
        start, end = matches[0][1], matches[-1][2]
        # One line of a .txt may as well open with two years.
        likely = start == "0" or len(matches) > 1 or not str(path).lower().endswith(".txt")
        if end is None or (likely and float(end) >= _FEWEST_SAMPLES):
            return Transcript(" ".join(match["text"] for match in matches), had_times=True)
    return Transcript(" ".join(lines).strip(), had_lines=len(timed) > 1)


def endings_beside(manifest: Path, stem: str) -> list[str]:
    """Those of the other files that are named as it is, as "de" is for ``train.de``."""
    rely_on(manifest.parent)
    names = {name.removesuffix(".gz") for name in os.listdir(manifest.parent)}
    names.discard(manifest.name.removesuffix(".gz"))
    endings = (name.removeprefix(f"{stem}.") for name in names if name.startswith(f"{stem}."))
    return sorted(x for x in endings if x not in _NO_TEXTS)


def line_each(path: Path, manifest: Path, items: int) -> list[str]:
    texts = [line.strip() for line in read_lines(path)]
    if len(texts) < items or any(texts[items:]):
        raise WorkbenchError(
            f"{manifest} has {items} items but {path} has {len(texts)} lines; "
            "write the labels again"
        )
    return texts[:items]
