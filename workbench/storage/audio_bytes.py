"""The bytes of one audio file, wherever they lie, and what a decoder must do with them."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import Floats
from workbench.errors import WorkbenchError

HEAD_BYTES = 8192
#: Decoders read in blocks, so that a header that lies cannot decide how much is allocated.
BLOCK_SAMPLES = 1 << 20


class AudioBytes(NamedTuple):
    name: str
    size: int
    #: At least its first `HEAD_BYTES`, and all of it if it is in memory.
    head: bytes
    #: `fetch(offset, most)` gives the bytes that are not in `head`.
    fetch: Callable[[int, int], bytes] = lambda offset, most: b""
    #: Tells apart the stored files that have had this name.
    stamp: Hashable = None

    def peek(self, offset: int, most: int) -> bytes:
        """Up to `most` bytes; fewer at the end."""
        known = self.head[offset : offset + most]
        if len(known) == most:
            return known
        start, end = offset + len(known), min(offset + most, self.size)
        return known + self.fetch(start, end - start) if start < end else known

    def part(self, start: int, end: int) -> "AudioBytes":
        """These bytes as a file of their own."""
        size = max(0, min(end, self.size) - start)
        return self._replace(
            size=size,
            head=self.peek(start, min(size, max(HEAD_BYTES, len(self.head)))),
            fetch=lambda offset, most: self.peek(start + offset, most),
        )

    def stream(self) -> io.BytesIO | io.RawIOBase:
        return io.BytesIO(self.head) if len(self.head) == self.size else _Stream(self)

    def truncated(self, how: str) -> WorkbenchError:
        return WorkbenchError(f"{self.name} is truncated: {how}; copy it again")

    def undecodable(self, reason: object) -> WorkbenchError:
        return WorkbenchError(
            f"cannot decode {self.name} ({reason}); copy it again, or convert it to WAV or FLAC"
        )


class _Stream(io.RawIOBase):
    def __init__(self, file: AudioBytes) -> None:
        self._file, self._offset = file, 0

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = 0) -> int:
        self._offset = max(0, offset + (0, self._offset, self._file.size)[whence])
        return self._offset

    def readinto(self, buffer: Any) -> int:
        content = self._file.peek(self._offset, len(buffer))
        buffer[: len(content)] = content
        self._offset += len(content)
        return len(content)


class Decoder(ABC):
    """An open file. Positions count samples at its own rate, without the encoder's delay."""

    rate: int
    channels: int
    #: The header has no true length, so the length comes from the size of the file.
    placeholder = False
    #: Whether its samples could be NaN or infinite.
    holds_floats = True

    @abstractmethod
    def length(self) -> int:
        """The samples that it holds. This is never an estimate."""

    @abstractmethod
    def read(self, first: int, count: int, channel: int) -> Floats:
        """So many samples, or those up to its end. Call it once. Channel −1 is the mean of all."""

    def truncation(self, length: int) -> str:
        """What shows that a file whose samples end at `length` was cut short; empty if nothing."""
        return ""

    def close(self) -> None:  # noqa: B027
        """Free what its library holds."""


def mono(blocks: Iterable[Floats], channel: int) -> Floats:
    """Join blocks of samples × channels. Of a block that lacks the channel, take the mean."""
    parts = []
    for block in blocks:
        if block.shape[1] == 1:
            parts.append(block[:, 0])
        elif 0 <= channel < block.shape[1]:
            parts.append(np.ascontiguousarray(block[:, channel]))
        else:
            parts.append(block.mean(axis=1))
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.float32), *parts])


def pcm16_samples(pcm: Any) -> Floats:
    samples = np.frombuffer(pcm, np.int16).astype(np.float32)
    samples *= 2.0**-15
    return samples
