"""Text files as UTF-8 and as lines, whatever their byte-order mark, line ends or compression."""

import codecs
import itertools
from collections.abc import Iterator

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.storage.reading import chunks

MAX_LINE_BYTES = 16 << 20
_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def utf8_chunks(path: PathLike) -> Iterator[bytes]:
    """The content without its byte-order mark. Chunks may end inside a line or a character."""
    rest = chunks(path)
    first = next(rest, b"")
    encoding = next((name for marks, name in _ENCODINGS if first.startswith(marks)), None)
    if encoding is None:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from rest
        return
    try:
        yield from map(str.encode, codecs.iterdecode(itertools.chain([first], rest), encoding))
    except UnicodeError as error:
        raise WorkbenchError(f"{path} is truncated or is not {encoding}: {error}") from error


def blocks(path: PathLike) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines, each with the number of its first line."""
    number, pending = 1, b""
    for chunk in utf8_chunks(path):
        end = chunk.rfind(b"\n") + 1
        if len(pending) + (chunk.find(b"\n") if end else len(chunk)) > MAX_LINE_BYTES:
            raise WorkbenchError(
                f"{path}, line {number}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB; "
                "put one item on each line"
            )
        if end:
            yield number, pending + chunk[:end]
            number, pending = number + chunk.count(b"\n"), b""
        pending += chunk[end:]
    if pending:
        yield number, pending


def decode(path: PathLike, content: bytes | bytearray, first_line: int = 1) -> str:
    at = content.find(b"\0")
    if at < 0:
        try:
            return content.decode()
        except UnicodeDecodeError as error:
            at = error.start
    line = first_line + content.count(b"\n", 0, at)
    raise WorkbenchError(
        f"{path}, line {line}: byte 0x{content[at]:02x} is not UTF-8 text; save the file as UTF-8"
    )


def read_lines(path: PathLike) -> list[str]:
    """Every line, empty ones too. Only LF and CRLF end a line, so parallel files stay aligned."""
    lines: list[str] = []
    for number, block in blocks(path):
        text = decode(path, block, number).replace("\r\n", "\n")
        lines += text.removesuffix("\n").split("\n")
    return lines


def read_rows(path: PathLike) -> list[str]:
    """The lines of a manifest, which may also end in CR alone or be several files joined."""
    lines = read_lines(path)
    if len(lines) == 1:
        lines = lines[0].split("\r")
    return [line.removeprefix("\ufeff") for line in lines]


def read_keyed(path: PathLike) -> tuple[list[str], list[str], list[int]]:
    """The ids, values and line numbers of a file with an id and then a value on each line."""
    ids, values, numbers = [], [], []
    for number, line in enumerate(read_rows(path), 1):
        if fields := line.split(None, 1):
            ids.append(fields[0])
            values.append(fields[1].rstrip() if len(fields) > 1 else "")
            numbers.append(number)
    return ids, values, numbers


def head(path: PathLike, size: int = 1 << 16) -> str:
    """The start of a file, to tell its format by."""
    return next(utf8_chunks(path), b"")[:size].decode(errors="replace")
