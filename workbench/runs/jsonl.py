"""Following a file of JSON Lines while other processes write it."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

_ENDING_BYTES = 1000


class Tail:
    """A file that was cut back or replaced is read from its start again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        #: How far the file has been read, and the bytes just before there.
        self._position, self._ending = 0, b""

    def new_lines(self) -> list[bytes]:
        """Those added since the last call. A line that is still being written waits for its end."""
        if not self._path.is_file():
            return []
        with self._path.open("rb") as file:
            file.seek(self._position - len(self._ending))
            if file.read(len(self._ending)) != self._ending:
                self._position, self._ending = file.seek(0), b""
            text = file.read()
        whole = text[: text.rfind(b"\n") + 1]
        self._position += len(whole)
        self._ending = (self._ending + whole)[-_ENDING_BYTES:]
        return whole.split(b"\n")[:-1]


def decoded(lines: Iterable[bytes]) -> list[dict[str, Any]]:
    """Without any line that a full disk or a kill has cut short."""
    rows = []
    for line in lines:
        with contextlib.suppress(msgspec.DecodeError):
            rows.append(msgspec.json.decode(line))
    return rows
