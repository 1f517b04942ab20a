"""Lhotse manifests: cuts, supervisions and recordings."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.draft import Draft
from workbench.corpus.formats.jsonl import records_in
from workbench.corpus.formats.lines import blocks
from workbench.corpus.formats.options import Options
from workbench.corpus.formats.paths import Locator
from workbench.corpus.formats.sheet import Sheet, column_of
from workbench.corpus.formats.stored import StoredAudio, StoredMatrices
from workbench.corpus.formats.units import to_frames
from workbench.errors import WorkbenchError
from workbench.features.fbank import SAMPLE_RATE
from workbench.progress import progress

Record = dict[str, Any]
_RENDER = "which only Lhotse can load; write it out with CutSet.save_audios and read that"


class _Item(NamedTuple):
    duration: float
    text: str | None = None
    audio: str = ""
    start: float = 0.0
    seconds: float = math.nan
    channel: float = -1
    speed: float = 1.0
    before: float = 0.0
    after: float = 0.0
    refusal: str = ""
    matrix: str = ""
    frames: float = math.nan


def is_lhotse(record: Record) -> bool:
    if "supervisions" in record or "tracks" in record or record.get("type") == "PaddingCut":
        return True
    supervision = {"recording_id", "start", "duration", "id"} <= record.keys()
    has_audio = not record.keys().isdisjoint(("audio_filepath", "wav", "audio", "path"))
    return (supervision and not has_audio) or {"sources", "sampling_rate"} <= record.keys()


def read_manifest(
    path: Path, records: Iterator[Record], where: Callable[[int], str], options: Options
) -> Corpus:
    ids, items = [], []
    recordings: dict[str, Record] | None = None
    for row, record in enumerate(progress(records, "Reading cuts")):
        if recordings is None:
            recordings = _recordings(path) if "recording_id" in record else {}
        try:
            ids.append(record["id"])
            items.append(_item(record, recordings))
        except (
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            ArithmeticError,
            RecursionError,
        ) as error:
            fault = f"it has no {error}" if isinstance(error, KeyError) else error
            raise WorkbenchError(
                f"{where(row)}: not a Lhotse cut, supervision or recording ({fault}); "
                "write the manifest again"
            ) from error
    values = dict(zip(_Item._fields, map(list, zip(*items, strict=True)), strict=True))
    texts = ("text", "audio", "refusal", "matrix")
    sheet = Sheet(path, {n: column_of(v, numeric=n not in texts) for n, v in values.items()}, where)
    draft = Draft(
        path=path,
        where=where,
        ids=column_of(ids, numeric=False),
        frames=to_frames(sheet, "duration", sheet.numbers("duration"), "seconds", SAMPLE_RATE),
        texts=sheet.texts("text") if any(text is not None for text in values["text"]) else None,
    )
    locator = Locator.near(path.parent, options)
    if all(values["matrix"]):
        draft.source = StoredMatrices(sheet.texts("matrix"), locator)
        draft.frames = sheet.counts("frames")
    elif any(values["audio"]) or any(values["refusal"]):
        margins = np.stack([sheet.numbers("before"), sheet.numbers("after")], axis=1)
        draft.source = StoredAudio(
            sheet.texts("audio"),
            locator,
            starts=sheet.numbers("start"),
            seconds=sheet.numbers("seconds"),
            channels=sheet.numbers("channel", least=-1),
            speeds=sheet.numbers("speed"),
            margins=margins if margins.any() else None,
            refusals=sheet.texts("refusal") if any(values["refusal"]) else None,
        )
    return draft.finish()


def _recordings(supervisions: Path) -> dict[str, Record]:
    """The recordings that Lhotse's recipes write beside a file of supervisions."""
    path = supervisions.with_name(supervisions.name.replace("supervisions", "recordings"))
    if path == supervisions or ".jsonl" not in path.suffixes or not path.is_file():
        return {}
    return {str(r.get("id")): r for n, block in blocks(path) for r in records_in(path, n, block)}


def _item(record: Record, recordings: dict[str, Record]) -> _Item:
    if "tracks" in record:
        return _mixed(record["tracks"])
    duration = float(record["duration"])
    if "sources" in record:
        return _with_audio(_Item(duration), record, None)
    if "recording_id" in record:
        text, recording = record.get("text"), recordings.get(record["recording_id"])
    else:
        spoken = sorted(record.get("supervisions") or (), key=lambda part: part.get("start", 0))
        text, recording = _joined([part.get("text") for part in spoken]), record.get("recording")
    item = _Item(duration, text, start=float(record.get("start", 0)), seconds=duration)
    if features := record.get("features"):
        item = _with_features(item, features)
    return _with_audio(item, recording, record.get("channel")) if recording else item


def _joined(texts: list[str | None]) -> str | None:
    said = [text for text in texts if text is not None]
    return " ".join(said) if said else None


def _with_features(item: _Item, features: Record) -> _Item:
    if features["storage_type"] != "numpy_files":
        return item._replace(refusal=f"its features are {features['storage_type']}, {_RENDER}")
    shift = features["frame_shift"]
    first = round((item.start - features["start"]) / shift)
    frames = min(int(item.duration / shift + 0.5), features["num_frames"] - first)
    path = os.path.join(features["storage_path"], features["storage_key"])
    return item._replace(matrix=f"{path}[{first}:{first + frames - 1}]", frames=frames)


def _with_audio(item: _Item, recording: Record, channel: int | list[int] | None) -> _Item:
    wanted = [channel] if isinstance(channel, int) else channel
    sources = [s for s in recording["sources"] if not wanted or set(wanted) & set(s["channels"])]
    source, speed, refusal = sources[0], 1.0, ""
    for transform in recording.get("transforms") or ():
        if transform["name"] == "Speed":
            speed *= float(transform["kwargs"]["factor"])
        elif transform["name"] != "Resample":
            refusal = f"it has a {transform['name']} transform, {_RENDER}"
    if not 0.1 <= speed <= 10:
        raise ValueError(f"its speed is {speed}")
    if len(sources) > 1 or source["type"] not in ("file", "command", "url"):
        refusal = f"its audio is in memory, in a tar shard or in several files, {_RENDER}"
    return item._replace(
        audio=source["source"] + (" |" if source["type"] == "command" else ""),
        channel=source["channels"].index(wanted[0]) if wanted and len(wanted) == 1 else -1,
        speed=speed,
        refusal=refusal,
    )


def _mixed(tracks: list[Record]) -> _Item:
    """A mixed cut lasts until its last track ends. One with only padding added can be loaded."""
    parts = [(float(t.get("offset", 0)), _item(t["cut"], {}), t) for t in tracks]
    duration = round(max(offset + item.duration for offset, item, _ in parts), 8)
    real = [
        (offset, item)
        for offset, item, track in sorted(parts, key=lambda part: part[0])
        if "PaddingCut" not in (track.get("type"), track["cut"].get("type"))
    ]
    text = _joined([item.text for _, item in real])
    if len(real) != 1 or not real[0][1].audio:
        return _Item(duration, text, refusal=f"it mixes or pads stored cuts, {_RENDER}")
    offset, item = real[0]
    after = item.after + max(0.0, duration - offset - item.duration)
    return item._replace(duration=duration, before=item.before + offset, after=after, matrix="")
