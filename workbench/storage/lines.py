"""Text files as text and as lines, whatever their byte-order mark, line ends or compression."""

import codecs
import itertools
import json
from collections.abc import Iterator

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.storage.reading import chunks

MAX_LINE_CHARACTERS = 16 << 20


def text_chunks(path: PathLike, errors: str = "strict") -> Iterator[str]:
    """The content without its byte-order mark. A chunk may end inside a line."""
    rest = chunks(path)
    first = next(rest, b"")
    # This goes by the byte-order mark, and has nothing to do with JSON.
    encoding = json.detect_encoding(first[:4].ljust(4, b" "))
    line = 1
    try:
        for text in codecs.iterdecode(itertools.chain([first], rest), encoding, errors):
            yield text
            line += text.count("\n")
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise _not_text(path, line, error.object[error.start]) from error


def _not_text(path: PathLike, line: int, byte: int) -> WorkbenchError:
    return WorkbenchError(
        f"{path}, line {line}: byte 0x{byte:02x} is not UTF-8 text; save the file as UTF-8"
    )


def blocks(path: PathLike) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first line."""
    number, pending = 1, ""
    for chunk in text_chunks(path):
        if "\0" in chunk:
            raise _not_text(path, number + chunk.count("\n", 0, chunk.index("\0")), 0)
        lines, newline, rest = chunk.rpartition("\n")
        if len(pending) + (chunk.index("\n") if newline else len(chunk)) > MAX_LINE_CHARACTERS:
            raise WorkbenchError(
                f"{path}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} "
                "characters; put one item on each line"
            )
        if newline:
            yield number, f"{pending}{lines}\n"
            number, pending = number + chunk.count("\n"), ""
        pending += rest
    if pending:
        yield number, pending


def read_lines(path: PathLike) -> list[str]:
    """Every line, empty ones too. Only LF and CRLF end a line, so parallel files stay aligned."""
    lines: list[str] = []
    for _, block in blocks(path):
        lines += block.replace("\r\n", "\n").removesuffix("\n").split("\n")
    return lines


def read_rows(path: PathLike) -> list[str]:
    """The lines of a manifest, which may also end in CR alone or be several files joined."""
    lines = read_lines(path)
    if len(lines) == 1:
        lines = lines[0].split("\r")
    return [line.removeprefix("\ufeff") for line in lines]


def head(path: PathLike, size: int = 1 << 16) -> str:
    """The start of a file, to tell its format by."""
    return next(text_chunks(path, errors="replace"), "")[:size]
