"""Whether the lines of a text file have fields, and so may not be sentences."""

import re
from collections.abc import Sequence

_SAMPLED = 200
_WORDS = re.compile(r"[^\s|,;]+")
#: A number, a time, an id or a file.
_CODE = re.compile(r"\d|\w_\w|\w/\w.*\.\w", re.ASCII)
_MARKS = {
    "hold tabs": re.compile(r"\S\t+\S"),
    "hold bars": re.compile(r"\S ?\| ?\S"),
    "hold cells between commas or semicolons": re.compile(
        r"^(?!.*[,;] [a-z])\S.*?[,;][^\s\d]", re.ASCII
    ),
    "are JSON or markup": re.compile(r'^\s*(\{.*\},?|\[["\d{].*\],?|<\w+ .*>)\s*$'),
}


def sign_of_fields(lines: Sequence[str]) -> str | None:
    """What most of the first lines do that sentences do not; None if there is nothing."""
    sample = [line[:2000] for line in lines[:_SAMPLED] if line.strip()]
    # A header or a comment need not look like the rest.
    needed = max(1, min(0.8 * len(sample), len(sample) - 1))
    for sign, pattern in _MARKS.items():
        if sum(bool(pattern.search(line)) for line in sample) >= needed:
            return sign
    if any("-->" in line and _CODE.search(line) for line in sample[:10]):
        return "hold the times of subtitles"
    rows = [_WORDS.findall(line) for line in sample]
    for at in (0, -1, 1, 2, 3, 4):
        held = sum(bool(_CODE.search("".join(row[at:][:1]))) for row in rows if len(row) > 1)
        if held >= (needed if len(sample) > 2 else max(1, len(sample))):
            place = "their last word" if at < 0 else f"word {at + 1}"
            return f"have a number, an id or a file as {place}"
    return None
