"""The bytes of one audio file, wherever they lie, and what a decoder makes of them."""

import functools
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from workbench.arrays import Floats
from workbench.errors import WorkbenchError

MIN_RATE, MAX_RATE = 1_000, 768_000
#: Samples to decode and discard before a part of a lossy recording. An MP3 frame may keep its bits
#: in those before it: at the lowest bit rate, in 85 frames of 576 samples.
PRE_ROLL = 52_000
HEAD_BYTES = 4096


class Encoded(NamedTuple):
    name: str
    size: int
    #: Up to so many bytes from an offset: `peek(offset, most)`.
    peek: Callable[[int, int], bytes]
    #: Its first `HEAD_BYTES`.
    head: bytes
    #: What a library opens: a path, or bytes. None for a part of a file.
    whole: str | bytes | None
    #: Changes with the content.
    version: object

    def stream(self) -> io.RawIOBase | io.BytesIO:
        return io.BytesIO(self.whole) if isinstance(self.whole, bytes) else _Stream(self)

    def after(self, offset: int) -> "Encoded":
        """The rest of it, as a file of its own."""

        def peek(at: int, most: int) -> bytes:
            return self.peek(offset + at, most)

        head = peek(0, HEAD_BYTES)
        return Encoded(self.name, self.size - offset, peek, head, None, (self.version, offset))

    def memo(self) -> dict[str, Any]:
        """For what takes a pass over the whole recording, which many items may share."""
        return _memo(self.name, self.size, self.version or hash(self.whole))

    def truncated(self, how: str) -> WorkbenchError:
        return WorkbenchError(f"{self.name} is truncated: {how}; copy it again")

    def undecodable(self, reason: object) -> WorkbenchError:
        return WorkbenchError(
            f"cannot decode {self.name} ({reason}); copy it again, or convert it to WAV or FLAC"
        )


def in_memory(name: str, content: bytes) -> Encoded:
    def peek(at: int, most: int) -> bytes:
        return content[at : at + most]

    return Encoded(name, len(content), peek, content[:HEAD_BYTES], content, None)


@functools.lru_cache(maxsize=8192)
def _memo(*_key: object) -> dict[str, Any]:
    return {}


class _Stream(io.RawIOBase):
    def __init__(self, encoded: Encoded) -> None:
        self._encoded, self._at = encoded, 0

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._encoded.size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        content = self._encoded.peek(self._at, len(buffer))
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)


class Recording(ABC):
    """An open file. Positions count samples at its own rate, without the encoder's delay."""

    rate: int
    channels: int
    #: The header has no true length, so the length comes from the size of the file.
    placeholder = False
    #: How it shows that its end is missing. What comes before that can still be read.
    truncation = ""
    #: Whether its samples could be NaN or infinite.
    holds_floats = True

    @abstractmethod
    def length(self) -> int:
        """The samples that it holds. This is never an estimate."""

    @abstractmethod
    def blocks(self, first: int, count: int) -> Iterator[Floats]:
        """So many samples, or those up to its end, in blocks of samples × channels."""
