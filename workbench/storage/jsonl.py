"""The records of a JSON Lines file, and the line that each came from."""

import itertools
import json
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.storage.lines import blocks, decode

TOO_DEEP = "it is nested beyond the limit of some 1,000 levels; a manifest needs fewer than ten"
_DECODER = msgspec.json.Decoder(dict[str, Any])


def records_in(path: Path, first_line: int, block: bytes) -> list[dict[str, Any]]:
    try:
        return _DECODER.decode_lines(block)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        pass  # Python's own parser knows the line, and takes the NaN that Python writes.
    records = []
    for number, line in enumerate(decode(path, block, first_line).split("\n"), first_line):
        if not (line := line.removeprefix("\ufeff").strip()):
            continue
        try:
            record = json.loads(line)
        except RecursionError:
            raise WorkbenchError(f"{path}, line {number}: {TOO_DEEP}") from None
        except ValueError as error:
            raise WorkbenchError(
                f"{path}, line {number}: {getattr(error, 'msg', error)} in {line[:60]!r}; "
                "the line is truncated or is not valid JSON"
            ) from error
        if not isinstance(record, dict):
            raise WorkbenchError(f"{path}, line {number}: expected an object, found {line[:60]!r}")
        records.append(record)
    return records


def line_of(path: Path, row: int) -> str:
    """Where record `row` is. The file is read again, so that sound files pay nothing for this."""
    numbers = (
        number
        for first, block in blocks(path)
        for number, line in enumerate(block.split(b"\n"), first)
        if line.strip()
    )
    number = next(itertools.islice(numbers, row, None), None)
    return f"{path}, record {row + 1}" if number is None else f"{path}, line {number}"
