"""Which channel of its recording an item is."""

import dataclasses
import re
import string

import numpy as np

from workbench.arrays import Reals, Strings, strings
from workbench.corpus.columns import Column, as_texts
from workbench.corpus.formats.guess.inputs import files_in, nth_files
from workbench.corpus.formats.guess.names import CHANNELS, COUNTS_OR_CHANNELS
from workbench.corpus.manifests.builder import CorpusBuilder
from workbench.corpus.manifests.manifest import Manifest, column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.sources import Clips, StoredAudio
from workbench.errors import WorkbenchError, some
from workbench.lazy import Picked, as_array, codes_of
from workbench.messages import Message, Option

_MEAN = -1
_PROBED = 5
_BY_NAME = {
    **{letter: number for number, letter in enumerate(string.ascii_lowercase[:8])},
    "left": 0,
    "l": 0,
    "right": 1,
    "r": 1,
    **dict.fromkeys(("", "-1", "mean", "average", "mono", "mix", "mixed", "both"), _MEAN),
}


def field_of(manifest: Manifest) -> tuple[str, Column | None] | None:
    """The field that may name channels. It stays one of the corpus's columns too."""
    by_key = {column_key(name): (name, own) for name, own in manifest.others.items()}
    # Numbers without a 0 among them count the channels.
    for name in by_key.keys() & COUNTS_OR_CHANNELS:
        own = by_key[name][1]
        if own is not None and own[:1].dtype.kind in "if" and not (own[:1000] == 0).any():
            del by_key[name]
    return next((by_key[name] for name in (*CHANNELS, *COUNTS_OR_CHANNELS) if name in by_key), None)


def take_channels(
    builder: CorpusBuilder,
    options: Options,
    field: tuple[str, Column | None] | None = None,
    first: int | None = None,
) -> None:
    """Give the builder's audio the channels that the caller or else the field names.

    `first` is the number of the first channel, where the format has a rule for that.
    """
    if not isinstance(source := builder.source, Clips) or not len(source):
        return
    if isinstance(source, StoredAudio) and len(files_in(source.entries[0])) > 1:
        _take_file(builder, source, options)
    elif options.channel == "mean":
        builder.source = dataclasses.replace(source, channels=None)
        builder.took(channel="")
    elif isinstance(options.channel, int):
        builder.source = dataclasses.replace(source, channels=np.full(len(source), options.channel))
        builder.took(channel=f"channel={options.channel}")
    elif field is not None:
        first = {"from 0": 0, "from 1": 1}.get(options.channel or "", first)
        _follow(builder, source, *field, first)


def note_unused(builder: CorpusBuilder, manifest: Manifest, options: Options) -> None:
    """A `speaker_channel` or a `noise_channel` may or may not be the item's own."""
    fields = [x for x in manifest.others if re.search(r"(?<!^num)(?<!^n)_channel$", column_key(x))]
    source = builder.source
    if not fields or options.channel is not None or not isinstance(source, Clips):
        return
    if source.channels is None and _has_stereo(source):
        builder.caution(
            f"all channels are averaged; if {fields[0]} names each item's own, call it channel, "
            "and otherwise pass ",
            Option("channel", "mean"),
        )


def in_ids(builder: CorpusBuilder, ids: Strings) -> Strings:
    """Ids that were made of paths, with each item's channel where two items share an id."""
    channels = builder.source.channels if isinstance(builder.source, Clips) else None
    if channels is None or not np.ptp(channels) or len(set(ids.tolist())) == len(ids):
        return ids
    return ids + strings(f"#{x:.0f}" if x >= 0 else "" for x in channels.tolist())


def _take_file(builder: CorpusBuilder, source: StoredAudio, options: Options) -> None:
    if isinstance(options.channel, int):
        entries = nth_files(as_array(source.entries), options.channel)
        builder.source = dataclasses.replace(source, entries=entries)
        builder.took(channel=f"channel={options.channel} of the files in each row")
        return
    why = Message(
        f"{builder.origin.input} has several columns of files ({source.entries[0]:.80}), one for "
        "each channel; choose one, counting from 0, with ",
        Option("channel"),
    )
    if np.isnan(builder.frames).any():
        raise WorkbenchError(f"{builder.path}: ", why)
    builder.caution("it can be planned but not loaded, since ", why)
    builder.source = dataclasses.replace(source, refusals=Picked.constant(str(why), len(source)))


def _follow(
    builder: CorpusBuilder, source: Clips, name: str, column: Column | None, first: int | None
) -> None:
    codes = None if column is None else codes_of(as_texts(column), places := dict[str, int]())
    labels = [] if codes is None else [label.strip().lower() for label in places]
    numbered = np.array([label.isdecimal() and len(label) < 4 for label in labels], bool)
    strange = [
        x for x, digits in zip(labels, numbered, strict=True) if not digits and x not in _BY_NAME
    ]
    if codes is None or strange:
        # A column of that name may also hold a broadcaster, so it matters only beside stereo.
        if _has_stereo(source):
            held = f"holds {some(strange, most=3)}" if strange else "holds lists"
            builder.caution(
                f"{name} {held}, which is no one channel, so all are averaged; write A, B or a "
                "number there, or choose one for all items with ",
                Option("channel"),
            )
        return
    numbers = np.array([_BY_NAME[x] if x in _BY_NAME else int(x) for x in labels], np.float64)
    how = ""
    if numbered.any():
        if first is None:
            first = _first_number(builder, source, name, numbers[numbered], numbers[codes])
        numbers[numbered] -= first
        if numbers[numbered].min() < 0:
            raise WorkbenchError(
                f"{builder.path}: {name} has a channel 0, so it does not count from 1; pass ",
                Option("channel", "from 0"),
            )
        how = f", counted from {first}"
    builder.source = dataclasses.replace(source, channels=numbers[codes], or_mono=True)
    builder.took(channel=name + how)


def _first_number(
    builder: CorpusBuilder, source: Clips, name: str, numbers: Reals, by_row: Reals
) -> int:
    """Whether they count from 0 or 1, by a recording that has the highest and several channels."""
    highest = np.flatnonzero(by_row == numbers.max())
    probed = highest[:: len(highest) // _PROBED + 1].tolist() if numbers.min() else []
    if (row := next((row for row in probed if _has(source, row, 1)), None)) is None:
        return int(numbers.min() > 0)
    first = int(not _has(source, row, int(numbers.max())))
    if first and len(numbers) > 1:
        return first
    other = Option("channel", "mean" if first else "from 1")
    could = "be the number of channels" if first else "count from 1"
    builder.caution(f"{name} was counted from {first}, but could also {could}; if so, pass ", other)
    return first


def _has_stereo(source: Clips) -> bool:
    return any(_has(source, row, 1) for row in range(0, len(source), len(source) // _PROBED + 1))


def _has(source: Clips, row: int, channel: int) -> bool:
    """Whether the row's recording can be read, and has this channel."""
    same = {"channels": channel, "starts": 0, "seconds": 0.1}
    probe = {name: np.broadcast_to(float(x), len(source)) for name, x in same.items()}
    try:
        dataclasses.replace(source, **probe).read(np.array([row]))  # type: ignore[arg-type]
    except WorkbenchError:
        return False
    return True
