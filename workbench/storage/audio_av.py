"""The formats that FFmpeg decodes, through PyAV."""

import bisect
import functools
import itertools
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import av
import numpy as np

from workbench.arrays import Floats
from workbench.storage.audio_bytes import BLOCK_SAMPLES, AudioBytes, Decoder, mono
from workbench.storage.audio_containers import require_whole_container

#: Samples to decode and discard before a segment. An MP3 frame may keep its bits in those before
#: it: at the lowest bit rate, in 85 frames of 576 samples.
PRE_ROLL = 52_000
#: The samples that may follow an MP3's declared end: padding, and a tag that is taken for a frame.
_MOST_PADDING = 4 * 1152
#: av 18, the last for Python 3.11, refuses tags that are not UTF-8 unless it is told otherwise.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__[:3] == "18." else {}
#: Encoders differ in whether they count an MP3's first frame and its padding.
_MP3_SLACK = 2 * 1152
#: A segment that starts sooner is decoded from the start, with exactly the samples of the whole.
_SEEK_FROM_SECONDS = 15
_SECONDS_BETWEEN_MARKS = 4


class _Frames(NamedTuple):
    #: Of the first sample.
    position: int
    frames: Iterator[Any]


class _Index(NamedTuple):
    """Marks to seek to, which are timestamps or byte offsets, and the position of each."""

    marks: "array[int]"
    positions: "array[int]"
    end: int


class Ffmpeg(Decoder):
    """Durations may be estimates, and timestamps milliseconds, so one pass counts its samples.

    `demuxer` is FFmpeg's name for the format. With `confirm`, it must first recognise the content.
    """

    def __init__(self, file: AudioBytes, demuxer: str, confirm: bool = False) -> None:
        require_whole_container(file, demuxer)
        self._file, self._demuxer, self._confirm = file, demuxer, confirm
        self._containers: list[Any] = []
        self._stream = self._open(file)
        frames = self._decoded(self._stream)
        first = next(frames, None)
        if first is None:
            raise file.undecodable("it holds no audio")
        # A header may have the rate and channels from before AAC's extensions double them.
        self.rate, self.channels = first.sample_rate, first.layout.nb_channels
        self._first_timestamp = first.pts
        self._samples_per_tick = self._stream.time_base * self.rate
        #: What FFmpeg takes its length for.
        self._duration: int = round((self._stream.duration or 0) * self._samples_per_tick)
        self._from_start = _Frames(0, itertools.chain([first], frames))

    def close(self) -> None:
        for container in self._containers:
            container.close()

    def length(self) -> int:
        return self._unpadded(self._index().end)

    def read(self, first: int, count: int, channel: int) -> Floats:
        position, frames = self._frames_from(first - PRE_ROLL)
        # Decoding a little further shows whether the last samples are padding.
        wanted = first + count - position + _MOST_PADDING + 1
        samples = mono(self._blocks(frames, wanted), channel)
        stop = min(first + count, self._unpadded(position + len(samples)))
        return samples[first - position : max(first, stop) - position].copy()

    def _unpadded(self, end: int) -> int:
        """Where the audio ends, if the frames do at `end`."""
        return end

    def _open(self, file: AudioBytes) -> Any:
        """Its first audio stream. With one demuxer allowed, no playlist is ever followed."""
        container = av.open(
            file.stream(),
            "r",
            format=None if self._confirm else self._demuxer,
            container_options={"format_whitelist": self._demuxer},
            **_ANY_TAGS,
        )
        self._containers.append(container)
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise file.undecodable("it has no audio track that FFmpeg knows")
        stream = container.streams.audio[0]
        stream.codec_context.thread_count = 1  # threads would not survive a fork
        return stream

    def _decoded(self, stream: Any) -> Iterator[Any]:
        frames: Iterator[Any] = stream.container.decode(stream)
        return frames

    def _blocks(self, frames: Iterable[Any], count: int) -> Iterator[Floats]:
        """At least so many samples, if there are. A queue spares converting each frame."""
        for _, alike in itertools.groupby(frames, lambda f: (f.layout.name, f.format.name)):
            queue = av.AudioFifo()
            for frame in alike:
                if frame.sample_rate != self.rate:
                    raise self._file.undecodable("its sample rate changes part of the way through")
                frame.pts = None  # or the queue would refuse a gap
                queue.write(frame)
                count -= frame.samples
                if count <= 0 or queue.samples >= BLOCK_SAMPLES:
                    yield _as_floats(queue.read())
                if count <= 0:
                    return
            if queue.samples:
                yield _as_floats(queue.read())

    def _frames_from(self, position: int) -> _Frames:
        """From a frame that starts no later than `position`."""
        if position < _SEEK_FROM_SECONDS * self.rate:
            return self._from_start
        return self._seek(position) or self._rewound()

    def _rewound(self) -> _Frames:
        return self._from_start._replace(frames=self._decoded(self._open(self._file)))

    def _seek(self, position: int) -> _Frames | None:
        """None if it cannot tell where it has landed."""
        marks, positions, _ = self._index()
        k = bisect.bisect(positions, position) - 1
        if k < 1:
            return None
        frames = self._frames_near(marks[k - 1])
        for frame in frames:
            if frame.pts == marks[k]:
                return _Frames(positions[k], itertools.chain([frame], frames))
        return None

    def _frames_near(self, timestamp: int) -> Iterator[Any]:
        try:
            self._stream.container.seek(timestamp, stream=self._stream)
        except av.FFmpegError:
            return iter(())
        return self._decoded(self._stream)

    def _index(self) -> _Index:
        file = self._file
        known = _indexes(file.name, file.size, file.stamp, hash(file.head))
        if not known:
            known.append(self._make_index())
        return known[0]

    def _make_index(self) -> _Index:
        marks, positions, end = array("q"), array("q"), self._from_start.position
        spacing = _SECONDS_BETWEEN_MARKS * self.rate
        for mark, samples in self._scan():
            if mark is not None and end >= len(marks) * spacing:
                marks.append(mark)
                positions.append(end)
            end += samples
        return _Index(marks, positions, end)

    def _scan(self) -> Iterator[tuple[int | None, int]]:
        """Each frame's mark, if it can be sought, and its number of samples."""
        latest = -1
        for frame in self._rewound().frames:
            if frame.pts is not None and frame.pts > latest:
                latest = frame.pts
                yield frame.pts, frame.samples
            else:
                yield None, frame.samples


class Mp4(Ffmpeg):
    """Its own index usually counts samples, and says where the audio ends in the last frame."""

    def __init__(self, file: AudioBytes) -> None:
        super().__init__(file, "mov")
        timed = self._duration and self._first_timestamp is not None
        self._counts_samples = timed and self._samples_per_tick <= 2

    def length(self) -> int:
        if not self._counts_samples:
            return super().length()
        position, frames = self._seek(self._duration - 1) or self._rewound()
        return self._unpadded(position + sum(frame.samples for frame in frames))

    def _unpadded(self, end: int) -> int:
        return min(end, self._duration) if self._counts_samples else end

    def _seek(self, position: int) -> _Frames | None:
        if not self._counts_samples:
            return super()._seek(position)
        frames = self._frames_near(self._first_timestamp + int(position / self._samples_per_tick))
        frame = next(frames, None)
        if frame is None or frame.pts is None:
            return None
        landed = round((frame.pts - self._first_timestamp) * self._samples_per_tick)
        if not 0 <= landed <= position:
            return None
        return _Frames(landed, itertools.chain([frame], frames))


class Bare(Ffmpeg):
    """AAC or MP3 frames with no container. They are counted without being decoded."""

    def _scan(self) -> Iterator[tuple[int | None, int]]:
        stream, samples_per_tick = self._open(self._file), float(self._samples_per_tick)
        last = b""
        for packet in stream.container.demux(stream):
            if packet.size:
                last = bytes(packet)
                mark = packet.pos if last[0] == 0xFF else None  # or a tag comes first
                yield mark, round((packet.duration or 0) * samples_per_tick)
        # An AAC frame declares its size, and cannot be decoded in part.
        if self._demuxer == "aac" and int.from_bytes(last[3:6]) >> 5 & 0x1FFF > len(last):
            raise self._file.truncated("it ends in the middle of a frame")

    def _seek(self, position: int) -> _Frames | None:
        marks, positions, _ = self._index()
        k = bisect.bisect(positions, position) - 1
        if k < 1:
            return None
        # A new demuxer, since FFmpeg would read all the frames before this one again.
        rest = self._open(self._file.part(marks[k], self._file.size))
        return _Frames(positions[k], self._decoded(rest))


class Mp3(Bare):
    """A Xing header gives FFmpeg its delay and duration. Without one, the duration is a guess."""

    def __init__(self, file: AudioBytes, confirm: bool = False) -> None:
        super().__init__(file, "mp3", confirm)
        self._delay = round((self._stream.start_time or 0) * self._samples_per_tick)
        self._from_start = self._from_start._replace(position=-self._delay)

    def truncation(self, length: int) -> str:
        if self._duration - length <= _MP3_SLACK:
            return ""
        # A guess follows from the size of the file, so it changes with that.
        if self._open(self._file.part(0, self._file.size - 1)).duration != self._stream.duration:
            return ""
        declared, found = self._duration / self.rate, length / self.rate
        return f"its header claims {declared:.2f} s, but it has {found:.2f} s"

    def _unpadded(self, end: int) -> int:
        """More than padding follows the declared end where files were joined."""
        if self._delay and 0 <= end - self._duration <= _MOST_PADDING:
            return self._duration
        return max(0, end)

    def _decoded(self, stream: Any) -> Iterator[Any]:
        """A frame for each packet, as `_scan` counts: one that is lost to a tag becomes silence."""
        stream.codec_context.flags2 |= av.codec.context.Flags2.skip_manual
        for packet in stream.container.demux(stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                frames = []
            if frames:
                yield from frames
            elif packet.duration and stream.rate:
                count = round(packet.duration * packet.time_base * stream.rate)
                zeros = np.zeros((stream.channels, count), np.float32)
                silence = av.AudioFrame.from_ndarray(zeros, "fltp", stream.layout.name)
                silence.sample_rate = stream.rate
                yield silence


def _as_floats(frame: Any) -> Floats:
    """Samples × channels, from −1 to 1."""
    x = frame.to_ndarray()
    x = x.T if frame.format.is_planar else x.reshape(-1, frame.layout.nb_channels)
    if x.dtype.kind != "f":
        middle = 1 if x.dtype.kind == "u" else 0
        x = x / 2.0 ** (8 * x.itemsize - 1) - middle
    samples: Floats = x.astype(np.float32, copy=False)
    return samples


@functools.lru_cache(maxsize=8192)
def _indexes(*_identity: object) -> list[_Index]:
    """A place for a recording's index, since many items may be segments of it."""
    return []
