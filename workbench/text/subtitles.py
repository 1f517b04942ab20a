"""Timed segments of a recording, and their text as SRT and WebVTT."""

import html
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.files import PathLike, write_whole

SUFFIXES = (".srt", ".vtt")
_TIME = r"(?:(\d+):)?(\d\d?):(\d\d?(?:[.,]\d+)?)"
_TIMING = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_NO_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
_WORD_TIME = re.compile(rf"<{_TIME}>")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]*)>")
#: Styles, and the reading aids above Japanese. Any other text in angle brackets stays.
_MARKUP = re.compile(
    rf"<rt>.*?</rt>|</?(?:[ibusc]|v|lang|ruby|font|span)(?:[.\s][^<>]*)?>|<{_TIME}>|{{\\[^}}]*}}",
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
        if (suffix := path.suffix.lower()) not in SUFFIXES:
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
    """Of either format. Cues without any text are left out."""
    cues, shown = [], ""
    # YouTube's own captions time each word, and show each line again above the next one.
    is_rolling = any(_WORD_TIME.search(line) and "<c>" in line for line in lines)
    for number, timing, raw in _blocks(lines, name):
        start, end = _seconds(*timing.groups()[:3]), _seconds(*timing.groups()[3:])
        texts = [text for line in raw if (text := _plain(line))]
        if is_rolling and texts:
            texts, shown = texts[texts[0] == shown :], texts[-1]
        if texts and end <= start:
            raise WorkbenchError(f"{name}, line {number}: the cue does not end after it starts")
        if texts:
            voice = _VOICE.search(" ".join(raw))
            speaker = _plain(voice[1]) if voice else ""
            cues.append(Cue(Segment(start, end, " ".join(texts)), speaker, number))
    return cues


def _blocks(lines: Sequence[str], name: object) -> Iterator[tuple[int, re.Match[str], list[str]]]:
    """Each cue's line number, its times, and the lines of its text."""
    lines = [line.strip() for line in lines]
    firsts = [at for at, line in enumerate(lines) if "-->" in line and line[:1].isdigit()]
    for first, following in itertools.pairwise([*firsts, len(lines)]):
        if not (timing := _TIMING.fullmatch(lines[first])):
            raise WorkbenchError(
                f"{name}, line {first + 1}: expected times as in 00:00:01,000 --> 00:00:02,500, "
                f"found {lines[first][:60]!r}"
            )
        body = lines[first + 1 : following]
        # The next cue's number or name stands just above its times.
        if following < len(lines) and body and (body[-1].isdecimal() or body[-2:-1] == [""]):
            body.pop()
        yield first + 1, timing, list(_text_lines(body, first + 2, name))
    _require_no_lost_cue(lines[: firsts[0] if firsts else None], 1, name)


def _text_lines(body: list[str], number: int, name: object) -> Iterator[str]:
    _require_no_lost_cue(body, number, name)
    for place, paragraph in enumerate("\n".join(body).split("\n\n")):
        if not (place and _NO_CUE.match(paragraph.strip())):
            yield from paragraph.split("\n")


def _require_no_lost_cue(lines: Iterable[str], number: int, name: object) -> None:
    for at, line in enumerate(lines, number):
        if re.fullmatch(rf"\S?\d+:{_TIME}\W+\d+:{_TIME}", line):
            raise WorkbenchError(f"{name}, line {at}: put --> between the times in {line!r}")


def _seconds(hours: str | None, minutes: str, seconds: str) -> float:
    return round(3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", ".")), 6)


def _plain(line: str) -> str:
    return _on_one_line(html.unescape(_MARKUP.sub("", line)))
