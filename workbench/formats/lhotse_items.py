"""Lhotse's records, and the item that each stands for."""

import operator
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct, ValidationError, json

from workbench.corpus.location import Track
from workbench.formats.lhotse_texts import custom_texts, own_supervisions
from workbench.units import SAMPLE_RATE, USUAL_SHIFT

_RENDER = "which only Lhotse can load; write it out with CutSet.save_audios and read that"
_RATES = ("source_sampling_rate", "target_sampling_rate")
LILCOM = ("lilcom_chunky", "lilcom_files")
_CHUNKS = re.compile(r"\d{1,18}(,\d{1,18})+", re.ASCII)
#: As `text_column`: join every supervision that a cut lists.
ALL = "supervisions"
IN_SHAR = "shar"


class _Source(Struct, gc=False):
    type: str
    channels: list[int]
    source: str


class _Transform(Struct, gc=False):
    name: str
    kwargs: dict[str, Any] = {}


class _Features(Struct, gc=False):
    storage_type: str
    storage_path: str | None = None
    storage_key: Any = ""
    start: float = 0.0
    num_frames: int = 0
    frame_shift: float | None = None


class _Track(Struct, gc=False):
    cut: "Record"
    type: str = ""
    offset: float = 0.0
    snr: float | None = None
    is_snr_reference: bool = False
    mute: bool = False


class Record(Struct, gc=False):
    """A cut, a supervision or a recording. Each has some of these fields."""

    id: str | int = ""
    type: str = ""
    start: float = 0.0
    duration: float | None = None
    channel: int | list[int] | None = None
    text: str | None = None
    speaker: Any = None
    language: Any = None
    gender: Any = None
    custom: Any = None
    recording_id: str | int | None = None
    supervisions: "tuple[Record, ...]" = ()
    recording: "Record | None" = None
    features: _Features | None = None
    tracks: tuple[_Track, ...] = ()
    sources: tuple[_Source, ...] = ()
    transforms: tuple[_Transform, ...] | None = None


class Item(Struct, gc=False):
    id: str | int
    duration: float
    text: str | None = None
    start: float = 0.0
    seconds: float | None = None
    audio: str = ""
    channel: int = -1
    speed: float = 1.0
    before: float = 0.0
    after: float = 0.0
    tracks: str = ""
    refusal: str = ""
    in_shar: bool = False
    #: How its features are stored, their file and key, and which of their frames it has.
    storage: str = ""
    matrix: str = ""
    key: str = ""
    first: int = 0
    frames: int | None = None
    shift: float = USUAL_SHIFT
    speaker: Any = None
    language: Any = None
    gender: Any = None
    custom: Any = None
    named_text: str | None = None
    cut_through: bool = False
    overlapped: bool = False


def item_of(record: Record, recordings: dict[object, Record], text: str | None) -> Item:
    """`text` names a custom field to take in place of the text, or is `ALL`."""
    if record.tracks:
        return _mixed(record, text)
    if record.duration is None:
        raise ValueError("it has no duration")
    item = Item(record.id, record.duration, record.text, record.start, record.duration)
    first = record
    spoken: Sequence[Record] = ()
    if record.supervisions:
        own = own_supervisions(record)
        if text == ALL:
            spoken, item.cut_through = record.supervisions, own.cut_through
        else:
            spoken, item.overlapped = own.supervisions, own.overlapped
            item.cut_through = own.cut_through and not own.trimmed
        if len(spoken) == 1:
            item.text = spoken[0].text
        else:
            item.text = _joined((s.start, s.text) for s in spoken)
        first = (spoken or record.supervisions)[0]
        if not spoken and first.text is not None:
            item.text = ""
    item.speaker, item.language, item.gender = first.speaker, first.language, first.gender
    both = isinstance(first.custom, dict) and isinstance(record.custom, dict)
    item.custom = first.custom | record.custom if both else record.custom or first.custom
    if text and text != ALL:
        item.named_text = custom_texts(record.custom).get(text) or _joined(
            (one.start, custom_texts(one.custom).get(text)) for one in spoken
        )
    if record.features:
        _add_features(item, record.features)
    recording = record if record.sources else record.recording
    recording = recording or recordings.get(record.recording_id)
    if recording:
        _add_audio(item, recording, record.channel)
    return item


def _joined(texts: Iterable[tuple[float, str | None]]) -> str | None:
    """Texts in the order of their start times."""
    ordered = [text for _, text in sorted(texts, key=operator.itemgetter(0)) if text is not None]
    return " ".join(ordered) if ordered else None


def _add_features(item: Item, features: _Features) -> None:
    shift = features.frame_shift
    kind, folder, key = features.storage_type, features.storage_path or "", features.storage_key
    if kind != "numpy_files" or not shift:
        item.refusal = IN_SHAR if kind == "shar" else f"its features are {kind}, {_RENDER}"
    if kind not in ("numpy_files", "shar", *LILCOM) or not shift:
        return
    item.storage, item.shift = kind, shift
    item.first = round((item.start - features.start) / shift)
    item.frames = min(int(item.duration / shift + 0.5), features.num_frames - item.first)
    if kind == "lilcom_chunky" and not _CHUNKS.fullmatch(key):
        raise ValueError(f"its storage_key is {key!r:.40}")
    if kind == "lilcom_chunky":
        item.matrix, item.key = (folder, key)
    else:
        item.matrix, item.key = (os.path.join(folder, key), "")


def _add_audio(item: Item, recording: Record, channel: int | list[int] | None) -> None:
    wanted, sources = [channel] if isinstance(channel, int) else channel, recording.sources
    if wanted and len(sources) > 1:
        sources = tuple(s for s in sources if not set(wanted).isdisjoint(s.channels))
    source, item.refusal = sources[0], ""
    item.audio = f"{source.source} |" if source.type == "command" else source.source
    if wanted and len(source.channels) > 1:
        if len(wanted) == 1:
            item.channel = source.channels.index(wanted[0])
        elif set(wanted) < set(source.channels):
            item.refusal = f"it has only some channels of its file, {_RENDER}"
    for transform in recording.transforms or ():
        if transform.name == "Speed":
            item.speed *= float(transform.kwargs["factor"])
            if not 0.1 <= item.speed <= 10:
                raise ValueError(f"its speed is {item.speed}")
        elif transform.name == "Resample":
            before, after = (transform.kwargs.get(x, SAMPLE_RATE) for x in _RATES)
            if after < min(before, SAMPLE_RATE):  # as for a telephone
                item.refusal = f"it is resampled to under 16 kHz, {_RENDER}"
        else:
            item.refusal = f"it has a {transform.name} transform, {_RENDER}"
    if len(sources) > 1 or source.type not in ("file", "command", "url"):
        item.audio = ""
        item.refusal = f"its audio is in memory or in several files, {_RENDER}"
    if source.type == "shar":
        item.in_shar, item.refusal = True, IN_SHAR


def _mixed(record: Record, text: str | None) -> Item:
    """A mixed cut lasts until its last track ends. Its item is the track that SNRs refer to."""
    parts = [(track, item_of(track.cut, {}, text)) for track in record.tracks if not track.mute]
    duration = round(max(track.offset + item.duration for track, item in parts), 8)
    real = [(t, item) for t, item in parts if "PaddingCut" not in (t.type, t.cut.type)]
    texts = _joined((t.offset, item.text) for t, item in real)
    named_texts = _joined((t.offset, item.named_text) for t, item in real)
    cut_through = any(item.cut_through for _, item in real)
    if refusal := _why_unmixable(record, real):
        item = Item(record.id, duration, refusal=refusal)
    else:
        real.sort(key=lambda part: (not part[0].is_snr_reference, part[0].snr is not None))
        (track, item), *others = real
        item.before += track.offset
        item.after += max(0.0, duration - track.offset - item.duration)
        item.id, item.duration, item.storage = record.id, duration, ""
        added = [
            Track(x.audio, x.start, x.duration, x.channel, x.speed, t.offset, t.snr)
            for t, x in others
        ]
        if added:
            item.tracks = json.encode(added).decode()
            try:
                json.decode(item.tracks, type=list[Track])
            except ValidationError as error:
                raise ValueError("a track's time is negative, or its SNR impossible") from error
    item.text, item.named_text, item.cut_through = texts, named_texts, cut_through
    return item


def _why_unmixable(record: Record, real: list[tuple[_Track, Item]]) -> str:
    if record.transforms:
        return f"it has a {record.transforms[0].name} transform, {_RENDER}"
    if len(real) == 1 and real[0][1].audio:
        return ""  # any refusal of its own is its item's
    is_plain = all(x.audio and not (x.refusal or t.cut.tracks) for t, x in real)
    references = [t for t, _ in real if t.is_snr_reference] or [t for t, _ in real]
    if is_plain and any(t.snr is None for t in references):
        return ""
    return f"it is a mixture of more than plain cuts of audio files, {_RENDER}"
