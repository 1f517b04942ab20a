"""Transcripts that have a file of their own."""

import re
from typing import NamedTuple

from workbench.files import PathLike
from workbench.storage.lines import read_rows

#: TIMIT and HTK put a start and an end in samples before the words, and Audacity in seconds.
_TIMED = re.compile(r"(?:(\d+)\s+(\d+)|\d+\.\d+\s+\d+\.\d+)\s+(?P<text>\S.*)")
#: Smaller numbers at the start of a transcript were spoken.
_FEWEST_SAMPLES = 1000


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
