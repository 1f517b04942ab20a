"""Timed segments of a recording, and their text as SRT and WebVTT."""

import html
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.files import PathLike, write_whole

SUFFIXES = (".srt", ".vtt")
_TIME = r"(?:(\d+):)?(\d\d?):(\d\d?(?:[.,]\d+)?)"
_TIMING = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_NO_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
#: Also where it is damaged, so that it is not taken for a text.
_LIKE_TIMING = re.compile(r"-?\d[\d:.,]*\s*-->|-?\d+:[\d:]+[.,]\d+\W+\d+:[\d:]+[.,]\d+")
_BREAK = re.compile(r"<br ?/?>|\\[Nh]")
_DIRECTION = re.compile("[\u200e\u200f\u202a-\u202e]")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]*)>")
#: Styles, and the reading aids above Japanese. Any other text in angle brackets stays.
_MARKUP = re.compile(
    rf"<rt>.*?</rt>|</?(?:[ibusc]|v|lang|ruby|font|span)(?:[.\s][^<>]*)?>|<{_TIME}>|{{(?:\\|\w:)[^}}]*}}",
    re.IGNORECASE,
)


class Segment(NamedTuple):
    """What was said between two times, in seconds."""

    start: float
    end: float
    text: str


class Segments(list[Segment]):
    """A recording's (start, end, text) segments.

    >>> print(Segments([Segment(0.5, 62.0, "Good morning.")]).srt().strip())
    1
    00:00:00,500 --> 00:01:02,000
    Good morning.
    """

    def srt(self) -> str:
        """As SubRip subtitles."""
        cues = enumerate(self, 1)
        return "".join(f"{n}\n{_timing(x, ',')}\n{_on_one_line(x.text)}\n\n" for n, x in cues)

    def vtt(self) -> str:
        """As WebVTT subtitles."""
        cues = (f"{_timing(x, '.')}\n{html.escape(_on_one_line(x.text), False)}\n\n" for x in self)
        return "WEBVTT\n\n" + "".join(cues)

    def save(self, path: PathLike) -> None:
        """Write a .srt or a .vtt file."""
        path = Path(path).expanduser()
        suffix = path.suffix.lower()
        if suffix not in SUFFIXES:
            raise WorkbenchError(f"subtitles are saved as .srt or .vtt, not as {path.name}")
        write_whole(path, self.srt() if suffix == ".srt" else self.vtt())


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


def _timing(segment: Segment, mark: str) -> str:
    times = (divmod(round(1000 * seconds), 1000) for seconds in segment[:2])
    clocks = (f"{s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}{mark}{ms:03}" for s, ms in times)
    return " --> ".join(clocks)


class Cue(NamedTuple):
    segment: Segment
    speaker: str
    line: int


def cues_in(lines: Sequence[str], name: object) -> list[Cue]:
    """Of either format. Cues without any text, and copies of a cue, are left out."""
    blocks = list(_blocks(lines, name))
    shown = [[text for text in map(_plain, raw) if text] for _, _, raw in blocks]
    repeating = _rolling_cues(shown)
    cues: dict[Segment, Cue] = {}
    for at, (number, timing, raw) in enumerate(blocks):
        text = " ".join(shown[at][1:] if at in repeating else shown[at])
        if not text:
            continue
        start, end = _seconds(*timing.groups()[:3]), _seconds(*timing.groups()[3:])
        if end < start:
            raise WorkbenchError(f"{name}, line {number}: the cue ends before it starts")
        voice = _VOICE.search(" ".join(raw))
        segment = Segment(start, end, text)
        cues.setdefault(segment, Cue(segment, _plain(voice[1]) if voice else "", number))
    return list(cues.values())


def _rolling_cues(shown: list[list[str]]) -> set[int]:
    """The cues that begin with the line before them, if most do, as in YouTube's own captions."""
    filled = [at for at, texts in enumerate(shown) if texts]
    rolled = {b for a, b in itertools.pairwise(filled) if shown[b][0] == shown[a][-1]}
    if 2 * len(rolled) > len(filled) and any(len(shown[at]) > 1 for at in rolled):
        return rolled
    return set()


def _blocks(lines: Sequence[str], name: object) -> Iterator[tuple[int, re.Match[str], list[str]]]:
    """Each cue's line number, its times, and the lines of its text."""
    lines = [line.strip() for line in lines]
    firsts = [at for at, line in enumerate(lines) if _LIKE_TIMING.match(line)]
    for first, following in itertools.pairwise([*firsts, len(lines)]):
        timing = _TIMING.fullmatch(lines[first])
        if not timing:
            raise WorkbenchError(
                f"{name}, line {first + 1}: expected times as in 00:00:01,000 --> 00:00:02,500, "
                f"found {lines[first][:60]!r}"
            )
        body = lines[first + 1 : following]
        is_number = bool(body) and body[-1].isdecimal()
        stands_alone = body[-2:-1] == [""]
        # The next cue's number or name is just above its times, unless the file was cut there.
        cue_follows = following < len(lines)
        if (is_number and stands_alone) or (cue_follows and (is_number or stands_alone)):
            body.pop()
        own, *later = "\n".join(body).split("\n\n")
        kept = [own, *(text for text in later if not _NO_CUE.match(text.strip()))]
        yield first + 1, timing, "\n".join(kept).split("\n")


def _seconds(hours: str | None, minutes: str, seconds: str) -> float:
    return round(3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", ".")), 6)


def _plain(line: str) -> str:
    text = html.unescape(_MARKUP.sub("", _BREAK.sub(" ", line)))
    return _on_one_line(_DIRECTION.sub("", text))
