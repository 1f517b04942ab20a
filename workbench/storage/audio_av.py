"""Recordings that FFmpeg decodes, through PyAV: MP4, AAC, WebM, WMA, and some MP3."""

import bisect
import contextlib
import importlib
import itertools
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import Floats
from workbench.errors import WorkbenchError
from workbench.storage.audio_bytes import MAX_RATE, MIN_RATE, PRE_ROLL, Encoded, Recording
from workbench.storage.audio_headers import container_truncation

_NAMES = {"mov": "MP4 or M4A", "aac": "AAC", "matroska": "WebM or Matroska", "asf": "WMA"}
#: A part that starts sooner is decoded from the start, with exactly the samples of the whole.
_SEEK_FROM_SECONDS = 15
_SECONDS_BETWEEN_MARKS = 4
_ENDLESS = 1 << 60
#: Frames, each with the position of its first sample.
Frames = Iterator[tuple[int, Any]]


def needs_av(encoded: Encoded, what: str) -> WorkbenchError:
    """Its cause tells `check` that the file may be sound."""
    error = WorkbenchError(
        f"{encoded.name} is {what}, which needs PyAV; in the folder of batch-workbench, run "
        'pip install ".[audio]"'
    )
    error.__cause__ = ModuleNotFoundError("No module named 'av'", name="av")
    return error


def library() -> Any:
    """PyAV; None if it is not installed."""
    try:
        return importlib.import_module("av")
    except ModuleNotFoundError:
        return None


@contextlib.contextmanager
def opened(encoded: Encoded, container: str) -> Iterator["Ffmpeg"]:
    if truncation := container_truncation(encoded, container):
        raise encoded.truncated(truncation)
    if (av := library()) is None:
        raise needs_av(encoded, _NAMES[container])
    kind = {"mp3": _Bare, "aac": _Bare, "mov": _Mp4}.get(container, Ffmpeg)
    try:
        with contextlib.ExitStack() as stack:
            yield kind(av, encoded, container, stack)
    except av.FFmpegError as error:
        raise encoded.undecodable(error.strerror) from error


class _Index(NamedTuple):
    """Marks to seek to, which are timestamps or byte offsets, and the position of each."""

    marks: "array[int]"
    positions: "array[int]"
    end: int


class Ffmpeg(Recording):
    """Durations may be estimates, and timestamps milliseconds, so one pass counts its samples."""

    def __init__(
        self, av: Any, encoded: Encoded, container: str, stack: contextlib.ExitStack
    ) -> None:
        self._av, self._encoded, self._container, self._stack = av, encoded, container, stack
        self._open()
        # A header may have the rate and channels from before AAC's extensions double them.
        self.rate, self.channels = self._first.sample_rate, self._first.layout.nb_channels
        if not MIN_RATE <= self.rate <= MAX_RATE:
            raise encoded.undecodable(f"its sample rate is {self.rate} Hz")
        self._tick = self._stream.time_base * self.rate
        #: What FFmpeg takes its length for.
        self.claimed_length: int = round((self._stream.duration or 0) * self._tick)
        #: Where the encoder's padding begins, if that is known.
        self.end = _ENDLESS

    def length(self) -> int:
        return min(self.end, self._index().end)

    def blocks(self, first: int, count: int) -> Iterator[Floats]:
        if first >= (stop := min(first + count, self.end)):
            return
        for position, frame in self._from(first - PRE_ROLL):
            if (end := position + frame.samples) > first:
                yield self._samples(frame)[max(0, first - position) : stop - position]
            if end >= stop:
                return

    def _open(self) -> None:
        # The container is named, so that no content can make FFmpeg open a playlist's addresses.
        self._stack.close()
        stream = self._encoded.stream()
        file = self._av.open(stream, format=self._container, metadata_errors="ignore")
        self._file = self._stack.enter_context(file)
        if not file.streams.audio or file.streams.audio[0].codec_context is None:
            raise self._encoded.undecodable("it has no audio track that FFmpeg knows")
        self._stream = file.streams.audio[0]
        self._stream.codec_context.thread_count = 1  # threads would not survive a fork
        frames = self._decoded(file.demux(self._stream))
        if (first := next(frames, None)) is None:
            raise self._encoded.undecodable("it holds no audio")
        self._first = first
        self._unread: Iterator[Any] | None = itertools.chain([first], frames)

    def _decoded(self, packets: Iterable[Any]) -> Iterator[Any]:
        return (frame for packet in packets for frame in packet.decode())

    def _from(self, wanted: int) -> Frames:
        """From a frame that starts no later than `wanted`."""
        if wanted >= _SEEK_FROM_SECONDS * self.rate and (frames := self._seek(wanted)):
            return frames
        if self._unread is None:
            self._open()
        unread, self._unread = self._unread, None
        return self._counted(0, unread or ())

    def _counted(self, position: int, frames: Iterable[Any]) -> Frames:
        for frame in frames:
            if frame.sample_rate != self.rate:
                raise self._encoded.undecodable("its sample rate changes part of the way through")
            yield position, frame
            position += frame.samples

    def _packets_from(self, mark: int) -> Iterator[Any]:
        self._unread = None
        try:
            self._file.seek(mark, stream=self._stream)
        except self._av.FFmpegError:
            return iter(())
        packets: Iterator[Any] = self._file.demux(self._stream)
        return packets

    def _seek(self, wanted: int) -> Frames | None:
        """None if it cannot tell where it has landed."""
        if self._container == "wav":  # whose timestamps after a seek are estimates
            return None
        marks, positions, _ = self._index()
        if (k := bisect.bisect(positions, wanted) - 1) < 1:
            return None
        for frame in (frames := self._decoded(self._packets_from(marks[k - 1]))):
            if frame.pts == marks[k]:
                return self._counted(positions[k], itertools.chain([frame], frames))
        return None

    def _marks(self) -> Iterator[tuple[int | None, int, int]]:
        """Each frame's mark, if it can be sought, and its first and last position."""
        latest = -_ENDLESS
        for position, frame in self._from(0):
            distinct = frame.pts is not None and frame.pts > latest
            latest = frame.pts if distinct else latest
            yield frame.pts if distinct else None, position, position + frame.samples

    def _index(self) -> _Index:
        if "index" not in (memo := self._encoded.memo()):
            marks, positions, end = array("q"), array("q"), 0
            for mark, position, end in self._marks():  # noqa: B007
                if mark is not None and position >= len(marks) * _SECONDS_BETWEEN_MARKS * self.rate:
                    marks.append(mark)
                    positions.append(position)
            memo["index"] = _Index(marks, positions, end)
        index: _Index = memo["index"]
        return index

    def _samples(self, frame: Any) -> Floats:
        channels, x = frame.layout.nb_channels, frame.to_ndarray()
        x = x.T if frame.format.is_planar else x.reshape(-1, channels)
        if x.dtype.kind != "f":
            x = x / 2.0 ** (8 * x.itemsize - 1) - (x.dtype.kind == "u")
        if channels != self.channels:  # as where mono and stereo files were joined
            x = x.mean(axis=1, keepdims=True).repeat(self.channels, axis=1)
        samples: Floats = x.astype(np.float32, copy=False)
        return samples


class _Mp4(Ffmpeg):
    """Its own index usually counts samples, and says where the audio ends in the last frame."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._exact = self._tick <= 2 and self.claimed_length and self._first.pts is not None
        if self._exact:
            self.end = self.claimed_length

    def length(self) -> int:
        if not self._exact:
            return super().length()
        frames = self._seek(self.end - 1) or self._from(0)
        return min(self.end, max(position + int(frame.samples) for position, frame in frames))

    def _seek(self, wanted: int) -> Frames | None:
        if not self._exact:
            return super()._seek(wanted)
        frames = self._decoded(self._packets_from(self._first.pts + int(wanted / self._tick)))
        if (frame := next(frames, None)) is None or frame.pts is None:
            return None
        position = round((frame.pts - self._first.pts) * self._tick)
        found = self._counted(position, itertools.chain([frame], frames))
        return found if 0 <= position <= wanted else None


class _Bare(Ffmpeg):
    """MP3 or AAC frames with no container. They are counted without being decoded."""

    def _decoded(self, packets: Iterable[Any]) -> Iterator[Any]:
        """Tags may lie between MP3 frames. The frame that is lost with one becomes silence."""
        before = None
        for packet in packets:
            try:
                frames = packet.decode()
            except self._av.InvalidDataError:
                if self._container != "mp3":
                    raise
                frames = []
            if not frames and before and packet.duration:
                frames = [self._silence(before, packet)]
            before = frames[-1] if frames else before
            yield from frames

    def _silence(self, like: Any, packet: Any) -> Any:
        count = round(packet.duration * packet.time_base * like.sample_rate)
        zeros = np.zeros((like.layout.nb_channels, count), np.float32)
        frame = self._av.AudioFrame.from_ndarray(zeros, "fltp", like.layout.name)
        frame.sample_rate = like.sample_rate
        return frame

    def _marks(self) -> Iterator[tuple[int | None, int, int]]:
        if self._unread is None:
            self._open()
        self._unread, origin, tick = None, self._first.pts or 0, float(self._tick)
        yield None, 0, self._first.samples
        last = b""
        for packet in self._file.demux(self._stream):
            if packet.size and (pts := packet.pts) is not None:
                last, start = bytes(packet), (pts - origin) * tick
                mark = packet.pos if last[0] == 0xFF else None
                yield mark, round(start), round(start + (packet.duration or 0) * tick)
        # An AAC frame states its size, and cannot be decoded in part.
        if self._container == "aac" and int.from_bytes(last[3:6]) >> 5 & 0x1FFF > len(last):
            raise self._encoded.truncated("it ends in the middle of a frame")

    def _seek(self, wanted: int) -> Frames | None:
        marks, positions, _ = self._index()
        if (k := bisect.bisect(positions, wanted) - 1) < 1:
            return None
        # A new demuxer, since FFmpeg would read all the frames before this one again.
        self._stack.close()
        rest = self._encoded.after(marks[k]).stream()
        file = self._av.open(rest, format=self._container, metadata_errors="ignore")
        self._stack.enter_context(file)
        self._unread = None
        return self._counted(positions[k], self._decoded(file.demux(audio=0)))
