"""Where one item's audio or features lie, and reading them from there."""

import contextlib
import itertools
import math
import tempfile
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from workbench.arrays import Floats
from workbench.features.levels import gain_for, power_of
from workbench.storage.arrow import ColumnInMemory
from workbench.storage.audio import AudioFile, AudioHeader, embedded, read_audio, read_header
from workbench.storage.kaldi import Place, matrix_in, shape_in
from workbench.storage.lilcom import CHUNK_FRAMES, read_lilcom
from workbench.storage.paths import Locator, NotAllowedError, is_command
from workbench.storage.reading import MissingFileError, StoredFile
from workbench.storage.shards import Shard
from workbench.units import SAMPLE_RATE

_Seconds = Annotated[float, msgspec.Meta(ge=0)]


class Container(NamedTuple):
    """What the items of one manifest lie in: a shard, or files that a locator finds, or both."""

    locator: Locator | None = None
    shard: Shard | ColumnInMemory | None = None


class Track(msgspec.Struct, array_like=True):
    """Part of another recording, as in a `Location`."""

    path: str
    start: _Seconds
    seconds: _Seconds
    channel: int
    speed: float
    #: The second of the item at which it begins, and the decibels by which it is quieter.
    offset: _Seconds
    snr: Annotated[float, msgspec.Meta(ge=-200, le=200)] | None


class Location(NamedTuple):
    """A row of the "where" columns, each of which may be absent. Times are in seconds."""

    container: Container
    #: Tells apart the containers of a corpus.
    part: Hashable = 0
    #: As in a ``wav.scp`` or ``feats.scp``. It is for the items that the shard does not hold.
    path: str = ""
    #: Within the shard.
    place: int = 0
    size: int = 0
    #: Why it cannot be loaded.
    refusal: str = ""

    start: float = 0.0
    seconds: float = math.inf
    #: −1 is the mean of all.
    channel: int = -1
    #: A mono file is taken whatever the channel, as it was already cut from that one.
    or_mono: bool = False
    speed: float = 1.0
    silence_before: float = 0.0
    silence_after: float = 0.0
    #: What is mixed into it, as the JSON of a list of `Track`.
    tracks: str = ""

    #: Whether lilcom has compressed its features, and any offset and sizes of their chunks.
    lilcom: bool = False
    chunks: str = ""
    first_frame: int = 0
    frames: int | None = None

    @property
    def name(self) -> str:
        """Of its file, as far as can be told without opening anything."""
        shard = self.container.shard
        if isinstance(shard, Shard):
            return shard.path
        return self.path if shard is None else f"row {self.place}"

    @property
    def silence(self) -> tuple[int, int]:
        """The samples to add before and after it."""
        return round(self.silence_before * SAMPLE_RATE), round(self.silence_after * SAMPLE_RATE)

    @property
    def is_composed(self) -> bool:
        """Whether its audio is more than a part of its recording."""
        return any(self.silence) or bool(self.tracks)

    def audio_file(self) -> AudioFile:
        member = self._member()
        if member is not None:
            return member
        if is_command(self.path):
            return AudioFile(f"the output of `{self.path}`", self._locator.run(self.path))
        place = Place(self.path) if self.path.endswith("]") else Place.parse(self.path)
        path = self._locator.find(place.path)
        if place.path == self.path:
            return AudioFile(path)
        return embedded(path, place.offset, place.size)

    def audio(self) -> Floats:
        samples = self.recording(self.start, self.seconds)
        if not self.is_composed:
            return samples
        mixed, power = np.pad(samples, self.silence), power_of(samples)
        for track in msgspec.json.decode(self.tracks or "[]", type=list[Track]):
            other = Location(
                self.container, path=track.path, channel=track.channel, speed=track.speed
            )
            added = other.recording(track.start, track.seconds)
            gain = 1 if track.snr is None else gain_for(power, added, track.snr)
            place = mixed[round(track.offset * SAMPLE_RATE) :][: len(added)]
            place += np.float32(gain) * added[: len(place)]
        return mixed

    def recording(self, start: float, seconds: float) -> Floats:
        """Any part of its recording, on its channel and at its speed."""
        options = {"channel": self.channel, "or_mono": self.or_mono, "speed": self.speed}
        return read_audio(self.audio_file(), start, seconds, **options)  # type: ignore[arg-type]

    def audio_header(self) -> tuple[int, AudioHeader]:
        """The samples that `audio` will give, and the header of its recording."""
        header = read_header(self.audio_file(), (self.start + self.seconds) * self.speed)
        rate = header.rate * self.speed
        left = max(0, header.samples - round(self.start * rate))
        samples = round(min(left, self.seconds * rate))
        return math.ceil(samples * SAMPLE_RATE / rate) + sum(self.silence), header

    def matrix(self) -> Floats:
        """It may be read-only."""
        with self._matrix_file() as (file, place):
            if self.lilcom:
                return self._decompressed(file, place)
            return matrix_in(file, place).astype(np.float32, copy=False)

    def matrix_shape(self) -> tuple[int, ...]:
        with self._matrix_file() as (file, place):
            return self._decompressed(file, place).shape if self.lilcom else shape_in(file, place)

    @contextlib.contextmanager
    def _matrix_file(self) -> Iterator[tuple[StoredFile, Place]]:
        member = self._member()
        if member is not None and member.span is not None:
            if not member.span.size:
                raise MissingFileError(f"{member.name} has no features")
            with member.span.open() as file:
                yield file, Place(file.path, member.span.offset, member.span.size)
        elif is_command(self.path):
            with tempfile.TemporaryDirectory() as folder:  # Windows opens no temporary file twice
                output = Path(folder, "command-output")
                output.write_bytes(self._locator.run(self.path))
                with StoredFile(str(output)) as file:
                    yield file, Place(file.path)
        else:
            place = Place.parse(self.path)
            with StoredFile(self._locator.find(place.path)) as file:
                yield file, place

    def _decompressed(self, file: StoredFile, place: Place) -> Floats:
        """Only the chunks that hold its frames are read."""
        first, edges = self.first_frame, [place.offset, place.offset + (place.size or file.size)]
        if self.chunks and self.frames is not None:
            skipped, first = divmod(first, CHUNK_FRAMES)
            edges = list(itertools.accumulate(map(int, self.chunks.split(","))))[skipped:]
            edges = edges[: 2 + (first + self.frames - 1) // CHUNK_FRAMES]
        name = f"{file.path} at offset {edges[0] if edges else place.offset}"
        return read_lilcom(file, edges, name)[first:][: self.frames]

    def _member(self) -> AudioFile | None:
        """Its bytes in the shard; None if it is a file of its own."""
        if self.refusal:
            raise NotAllowedError(self.refusal)
        shard = self.container.shard
        if shard is None:
            return None
        member = shard.member(self.place, self.size)
        if member is None and not self.path:
            raise MissingFileError(f"{shard.name_of(self.place)} has no audio")
        return member

    @property
    def _locator(self) -> Locator:
        assert self.container.locator is not None
        return self.container.locator
