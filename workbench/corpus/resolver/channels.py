"""Which channel of its recording an item is."""

import contextlib
import re
import string
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from workbench.corpus import tables
from workbench.corpus.files import Files
from workbench.corpus.resolver import names
from workbench.corpus.resolver.draft import Draft
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.names import key_of
from workbench.corpus.resolver.options import Options
from workbench.corpus.tables import Column
from workbench.errors import WorkbenchError, some
from workbench.messages import Message, Option
from workbench.storage.audio import SUFFIXES, read_header
from workbench.storage.paths import is_command

_MEAN = -1
_SAMPLED = 5
_BY_NAME = {
    **{letter: number for number, letter in enumerate(string.ascii_lowercase[:8])},
    "left": 0,
    "l": 0,
    "right": 1,
    "r": 1,
    **dict.fromkeys(("", "-1", "mean", "average", "mono", "mix", "mixed", "both"), _MEAN),
}
_NEXT_FILE = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))})\s+(?=\S)", re.IGNORECASE)
#: A `speaker_channel` or a `noise_channel` may or may not be the item's own.
_OTHER_FIELD = re.compile(r"(?<!^num)(?<!^n)_channel$")


class ChannelField(NamedTuple):
    name: str
    values: Column
    #: The number of the first channel, where the format has a rule for that.
    first: int | None = None


def channel_field(manifest: Manifest) -> ChannelField | None:
    """It stays one of the corpus's columns too."""
    fields = manifest.all(names.CHANNELS)
    for name in manifest.all(names.COUNTS_OR_CHANNELS):
        first = manifest.sample(name, 1000)
        if "0" in first or not all(map(str.isdecimal, first)):  # or else it counts them
            fields.append(name)
    fields += [
        name
        for name in manifest.fields
        if _OTHER_FIELD.search(key_of(name)) and manifest.sample(name)
    ]
    if fields:
        return ChannelField(fields[0], manifest.texts(fields[0]), manifest.first_channel)
    return None


def take_channels(draft: Draft, options: Options, field: ChannelField | None = None) -> None:
    """Give the draft's audio the channels that the caller or else the field names."""
    audio = draft.audio
    if not audio:
        return
    if len(_files_in(audio.location(0).path)) > 1:
        _take_one_file(draft, audio, options)
    elif options.channel == "mean":
        draft.inputs = audio.with_where(channel=None)
        draft.record(channel="")
    elif isinstance(options.channel, int):
        draft.inputs = audio.with_where(channel=np.full(len(audio), options.channel))
        draft.record(channel=f"channel={options.channel}")
    elif field is not None:
        first = {"from 0": 0, "from 1": 1}.get(options.channel or "", field.first)
        _follow(draft, audio, field._replace(first=first))


def _files_in(entry: str) -> list[str]:
    """ESPnet and NeMo may list a file for each channel. A name may also hold spaces."""
    if is_command(entry) or not entry.strip().lower().endswith(SUFFIXES):
        return [entry]
    return _NEXT_FILE.sub("\\1\n", entry).split("\n")


def _take_one_file(draft: Draft, audio: Files, options: Options) -> None:
    channel = options.channel
    if isinstance(channel, int):
        lists = map(_files_in, audio.where["path"].to_pylist())
        draft.inputs = audio.with_where(path=["".join(own[channel : channel + 1]) for own in lists])
        draft.record(channel=f"channel={channel} of the files in each row")
        return
    why = Message(
        f"{draft.origin.input} has several columns of files ({audio.location(0).path:.80}), one "
        "for each channel; choose one, counting from 0, with ",
        Option("channel"),
    )
    if np.isnan(draft.lengths).any():
        raise WorkbenchError(f"{draft.path}: ", why)
    draft.warn("it can be planned but not loaded, since ", why)
    draft.inputs = audio.with_where(refusal=tables.coded(pa.repeat(str(why), len(audio))))


def _follow(draft: Draft, audio: Files, field: ChannelField) -> None:
    coded = tables.whole(tables.coded(field.values))
    labels = [label.strip().lower() for label in coded.dictionary.to_pylist()]
    numbered = np.array([label.isdecimal() and len(label) < 4 for label in labels])
    strange = [
        x
        for x, is_number in zip(labels, numbered, strict=True)
        if not is_number and x not in _BY_NAME
    ]
    is_usual = (
        key_of(field.name) in (*names.CHANNELS, *names.COUNTS_OR_CHANNELS)
        or field.first is not None
    )
    if strange or not is_usual:
        # A field of that name may also hold a broadcaster, so it matters only beside stereo.
        if _most_channels(audio, np.arange(len(audio))) > 1:
            raise WorkbenchError(
                f"{draft.path}: {field.name} holds {some(strange or labels, most=3)}, which may "
                "not be each item's own channel; write A, B or a number in a column called "
                "channel, or choose one for all items with ",
                Option("channel", "mean"),
                " or a number",
            )
        return
    numbers = np.array([_BY_NAME[x] if x in _BY_NAME else int(x) for x in labels])
    codes, first, how = np.asarray(coded.indices), field.first, ""
    if numbered.any():
        if first is None:
            highest = np.flatnonzero(numbers[codes] == numbers[numbered].max())
            first = _first_number(
                draft, field.name, numbers[numbered], _most_channels(audio, highest)
            )
        numbers[numbered] -= first
        if numbers[numbered].min() < 0:
            raise WorkbenchError(
                f"{draft.path}: {field.name} has a channel 0, so it does not count from 1; pass ",
                Option("channel", "from 0"),
            )
        how = f", counted from {first}"
    draft.inputs = audio.with_where(channel=numbers[codes], or_mono=np.ones(len(audio), bool))
    draft.record(channel=field.name + how)


def _first_number(draft: Draft, name: str, numbers: np.ndarray, channels: int) -> int:
    """0 or 1. `channels` is how many the recordings with the highest number have."""
    if numbers.min() == 0:
        return 0
    if channels < 2 or (channels == numbers.max() and len(numbers) > 1):
        return 1
    raise WorkbenchError(
        f"{draft.path}: {name} holds {some(sorted(numbers.tolist()))} beside recordings of "
        f"{channels} channels, and so may count from 0 or 1, or be their number; pass ",
        *(Option("channel", "from 0"), ", ", Option("channel", "from 1"), " or "),
        Option("channel", "mean"),
    )


def _most_channels(audio: Files, rows: np.ndarray) -> int:
    """By the headers of a few of these rows; 0 if none can be read."""
    counts = [0]
    for row in rows[:: len(rows) // _SAMPLED + 1].tolist():
        with contextlib.suppress(WorkbenchError):
            counts.append(read_header(audio.location(row).audio_file(), until=0).channels)
    return max(counts)
