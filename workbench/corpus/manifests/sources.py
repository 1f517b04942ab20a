"""The sources behind a corpus that was read from disk: lists of audio files or of matrices."""

import contextlib
import itertools
import math
import tempfile
from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from workbench.arrays import Floats, Ints, Reals
from workbench.corpus.manifests.paths import Locator, NotAllowedError, is_command
from workbench.corpus.sources import Interval, Source, Whereabouts
from workbench.features.fbank import frames_of_samples
from workbench.lazy import AnyStrings
from workbench.storage.audio import Sound, embedded, read_audio, read_header
from workbench.storage.checksums import Checksums
from workbench.storage.kaldi import Place, read_matrix, shape_in
from workbench.storage.kaldi_fast import OpenArchives, UnreadMatrix
from workbench.storage.lilcom import CHUNK_FRAMES, read_lilcom
from workbench.storage.reading import StoredFile
from workbench.units import SAMPLE_RATE

_MOST_ARCHIVES = 4096


@dataclass(frozen=True, eq=False)
class StoredMatrices(Source):
    """Matrices named as in a ``feats.scp``."""

    kind = "features"
    thread_safe = True
    entries: AnyStrings
    locator: Locator
    # Archives that have given an uncompressed matrix, and where they were found.
    _archives: dict[str, str] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.entries)

    def read(self, rows: Ints) -> list[Floats | UnreadMatrix]:
        """Matrices that need no decoding are left for the collator to read."""
        archives = OpenArchives()
        return [self._unread(row, archives) or self._matrix(row) for row in rows.tolist()]

    def _matrix(self, row: int) -> Floats:
        entry = self.entries[row]
        if is_command(entry):
            with self._output(entry) as path:
                x = read_matrix(path, Place(path))
        else:
            place = Place.parse(entry)
            x = read_matrix(path := self.locator.find(place.path), place)
            written = entry.rpartition(":")[0]
            plain = place.path == written and x.dtype == np.float32 and not x.flags.writeable
            if plain and not path.endswith(".gz") and len(self._archives) < _MOST_ARCHIVES:
                self._archives[written] = path
        return x.astype(np.float32, copy=False)

    def _whereabouts(self, row: int) -> Whereabouts:
        return Whereabouts(self.entries[row])

    def _address(self, row: int) -> Hashable:
        return self.entries[row]

    def _unread(self, row: int, archives: OpenArchives) -> UnreadMatrix | None:
        written, _, offset = self.entries[row].rpartition(":")
        path = self._archives.get(written)
        return archives.matrix(path, int(offset)) if path and offset.isdecimal() else None

    def header(self, row: int) -> Source.Header:
        entry = self.entries[row]
        if is_command(entry):
            frames, width = self._matrix(row).shape
        else:
            place = Place.parse(entry)
            with StoredFile(self.locator.find(place.path)) as file:
                frames, width = shape_in(file, place)
        return Source.Header(frames, width=width)

    @contextlib.contextmanager
    def _output(self, command: str) -> Iterator[str]:
        with tempfile.NamedTemporaryFile(prefix="command-output-") as file:
            file.write(self.locator.run(command))
            file.flush()
            yield file.name


@dataclass(frozen=True, eq=False)
class Clips(Source):
    """Audio files, wherever they lie. Each optional column has a value a row; times are seconds.

    Attributes:
        starts, seconds: the part of the recording to take; NaN seconds run to its end.
        channels: the channel to take; −1 averages them.
        or_mono: a mono file is taken whatever the channel, as it was already cut from that one.
        speeds: how much faster to play it.
        silence_before, silence_after: padding to add.
        refusals: why a row cannot be loaded; empty where it can.
    """

    kind = "audio"
    thread_safe = _threads_help = _finite = True
    _: KW_ONLY
    starts: Reals | None = None
    seconds: Reals | None = None
    channels: Reals | None = None
    or_mono: bool = False
    speeds: Reals | None = None
    silence_before: Reals | None = None
    silence_after: Reals | None = None
    refusals: AnyStrings | None = None

    @abstractmethod
    def _file(self, row: int) -> Sound: ...

    def _sound(self, row: int) -> Sound:
        if self.refusals is not None and self.refusals[row]:
            raise NotAllowedError(self.refusals[row])
        return self._file(row)

    def read(self, rows: Ints) -> list[Floats]:
        return [self._audio(row) for row in rows.tolist()]

    def _audio(self, row: int) -> Floats:
        samples = self._part(row, _value(self.starts, row, 0), _value(self.seconds, row, math.inf))
        return np.pad(samples, margin) if any(margin := self._margin(row)) else samples

    def _part(self, row: int, start: float, seconds: float) -> Floats:
        channel, speed = int(_value(self.channels, row, -1)), _value(self.speeds, row, 1)
        return read_audio(
            self._sound(row), start, seconds, channel=channel, or_mono=self.or_mono, speed=speed
        )

    def _read_around(self, row: int, start: int, stop: int) -> Floats:
        return self._part(row, start / SAMPLE_RATE, (stop - start) / SAMPLE_RATE)

    def _interval(self, row: int) -> Interval | None:
        start, seconds, channel, speed, *margin = self._taken(row)
        if any(margin) or (not start and seconds == math.inf):
            return None
        stop = None if seconds == math.inf else round((start + seconds) * SAMPLE_RATE)
        return Interval((self._recording(row), channel, speed), round(start * SAMPLE_RATE), stop)

    def _recording(self, row: int) -> Hashable:
        """Rows with the same one are cut from the same file."""
        return row

    def header(self, row: int) -> Source.Header:
        start, seconds = _value(self.starts, row, 0), _value(self.seconds, row, math.inf)
        speed = _value(self.speeds, row, 1)
        stated = read_header(self._sound(row), (start + seconds) * speed)
        rate = stated.rate * speed
        samples = round(min(max(0, stated.samples - round(start * rate)), seconds * rate))
        resampled = math.ceil(samples * SAMPLE_RATE / rate) + sum(self._margin(row))
        frames = int(frames_of_samples(resampled))
        return Source.Header(
            frames, stated.rate, placeholder=stated.placeholder, segment=seconds < math.inf
        )

    def _whereabouts(self, row: int) -> Whereabouts:
        start, channel = _value(self.starts, row, 0), int(_value(self.channels, row, -1))
        return Whereabouts(f"row {row}", start, channel)

    def _checksum(self, row: int, checksums: Checksums) -> str:
        sound = self._sound(row)
        return f"{checksums.of_sound(sound)} {sound.part} {self._taken(row)}"

    def _taken(self, row: int) -> tuple[float, ...]:
        """What is taken of the row's file, and how."""
        start, seconds = _value(self.starts, row, 0), _value(self.seconds, row, math.inf)
        channel, speed = _value(self.channels, row, -1), _value(self.speeds, row, 1)
        return tuple(map(float, (start, seconds, channel, speed, *self._margin(row))))

    def _margin(self, row: int) -> tuple[int, int]:
        before, after = _value(self.silence_before, row, 0), _value(self.silence_after, row, 0)
        return round(before * SAMPLE_RATE), round(after * SAMPLE_RATE)


@dataclass(frozen=True, eq=False)
class StoredAudio(Clips):
    """Audio named as in a ``wav.scp``."""

    entries: AnyStrings
    locator: Locator

    def __len__(self) -> int:
        return len(self.entries)

    def header(self, row: int) -> Source.Header:
        # What a command writes to a pipe has been read to its end, so its header does not matter.
        header = super().header(row)
        return header._replace(placeholder=False) if is_command(self.entries[row]) else header

    def _whereabouts(self, row: int) -> Whereabouts:
        return super()._whereabouts(row)._replace(name=self.entries[row])

    def _recording(self, row: int) -> Hashable:
        return self.entries[row] or row

    def _address(self, row: int) -> Hashable:
        return self._recording(row), self._taken(row)

    def _file(self, row: int) -> Sound:
        entry = self.entries[row]
        if is_command(entry):
            return Sound(f"the output of `{entry}`", self.locator.run(entry))
        place = Place(entry) if entry.endswith("]") else Place.parse(entry)
        path = self.locator.find(place.path)
        return embedded(path, place.offset, place.size) if place.path != entry else Sound(path)


@dataclass(frozen=True, eq=False)
class LilcomMatrices(Source):
    """Lhotse's features. A key is an offset and the sizes of chunks; empty for a whole file."""

    kind = "features"
    thread_safe = True
    entries: AnyStrings
    locator: Locator
    keys: AnyStrings
    firsts: Ints
    frames: Ints

    def __len__(self) -> int:
        return len(self.entries)

    def read(self, rows: Ints) -> list[Floats]:
        return [self._matrix(row) for row in rows.tolist()]

    def _whereabouts(self, row: int) -> Whereabouts:
        return Whereabouts(self.entries[row])

    def _matrix(self, row: int) -> Floats:
        path, key = self.locator.find(self.entries[row]), self.keys[row]
        first, frames, edges = int(self.firsts[row]), int(self.frames[row]), None
        if key:
            skipped, first = divmod(first, CHUNK_FRAMES)
            edges = list(itertools.accumulate(map(int, key.split(","))))[skipped:]
            edges = edges[: 2 + (first + frames - 1) // CHUNK_FRAMES]
        with StoredFile(path) as file:
            return read_lilcom(file, edges, f"{path} {key}".strip())[first : first + frames]


Stored = StoredMatrices | StoredAudio | LilcomMatrices


def _value(column: Reals | None, row: int, default: float) -> float:
    return default if column is None or math.isnan(column[row]) else float(column[row])
