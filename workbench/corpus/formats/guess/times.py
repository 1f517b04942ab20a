"""Which fields say where an item starts and ends in its recording, and whether they apply."""

import re

import numpy as np

from workbench.corpus.formats.guess.inputs import chosen
from workbench.corpus.formats.guess.names import COLUMNS, ENDS, STARTS
from workbench.corpus.formats.guess.small_fields import set_aside
from workbench.corpus.lengths import LENGTH_TOLERANCE
from workbench.corpus.manifests.builder import CorpusBuilder
from workbench.corpus.manifests.frame_shift import sampled_seconds
from workbench.corpus.manifests.manifest import Manifest, column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.sources import Clips, StoredAudio
from workbench.errors import WorkbenchError
from workbench.messages import Message, Option

_SAMPLED = 1000
_START = re.compile(r"(^|_)t?(start|begin|beg|from|onset)(_|$)|^t0$")
_END = re.compile(r"(^|_)t?(end|stop|to)(_|$)|^t1$")


def with_times(manifest: Manifest, options: Options) -> Manifest:
    """With the columns that `time_columns` names as its only start and end."""
    if options.time_columns is None:
        onsets = (x.removeprefix("onset") for x in manifest.columns if x.startswith("onset"))
        for ending in [x for x in onsets if f"offset{x}" in manifest.columns]:
            manifest = manifest.renamed(f"offset{ending}", f"end{ending}")
        return manifest
    named = [chosen(manifest, name, ()) or "" for name in options.start_and_end]
    times = [(manifest.columns[name], manifest.written(name)) for name in named]
    manifest = set_aside(manifest, [x for x in manifest.columns if x in (*STARTS, *ENDS, *named)])
    sides = (STARTS, "start"), (ENDS, "end")
    for name, (usual, plain), (values, written) in zip(named, sides, times, strict=False):
        with_unit = (key for word in name.split("_") if usual.get(key := f"{plain}_{word}"))
        key = name if name in usual else next(with_unit, plain)
        manifest = manifest.with_column(key, values, written)
    return manifest


def note_rival_starts(builder: CorpusBuilder, manifest: Manifest) -> None:
    """An `offset` is a start to some and an end to others."""
    starts = [name for name in STARTS if name in manifest.columns]
    offset = next((name for name in starts if name.startswith("offset")), None)
    other = next((name for name in starts if not name.startswith("offset")), None)
    if offset is None or other is None:
        return
    if manifest.columns[offset][:_SAMPLED].tolist() != manifest.columns[other][:_SAMPLED].tolist():
        unused = other if starts[0] == offset else offset
        builder.caution(
            f"items start at {manifest.written(starts[0])}, and {manifest.written(unused)} was "
            "not used; name their start, and any end, with ",
            Option("time_columns"),
        )


def were_cut_already(builder: CorpusBuilder, whole: Clips, parts: Clips) -> bool:
    """Whether each file is as long as its item, whose times are then of an earlier recording."""
    if not isinstance(whole, StoredAudio) or parts.starts is None or parts.seconds is None:
        return False
    if len(set(files := whole.entries[:_SAMPLED].tolist())) < len(files):
        return False
    slack = LENGTH_TOLERANCE / 100
    seconds = sampled_seconds(whole, parts.starts - 2 * slack)
    errors = np.abs(seconds - parts.seconds)[~np.isnan(seconds)]
    if not len(errors) or not (errors <= slack).all():
        return False
    builder.notes.append(
        "each file is as long as its item, so it is taken whole, whatever its start"
    )
    return True


def note_unused_times(builder: CorpusBuilder, manifest: Manifest, options: Options) -> None:
    """Say so if whole files may stand for segments."""
    source = builder.source
    if not isinstance(source, StoredAudio) or source.starts is not None or options.time_columns:
        return
    numeric = [k for k, x in manifest.others.items() if x is not None and x[:1].dtype.kind in "if"]
    starts, ends = ([x for x in numeric if word.search(column_key(x))] for word in (_START, _END))
    fix = Option("time_columns", f"{starts[0]},{ends[0]}" if starts and ends else None)
    files = source.entries[:_SAMPLED].tolist()
    sides = files if source.channels is None else source.channels[:_SAMPLED].tolist()
    texts = files if builder.texts is None else builder.texts[:_SAMPLED].tolist()
    clips = len(set(zip(files, sides, strict=True)))
    several_texts = len(set(zip(files, sides, texts, strict=True))) >= 2 * clips > 0
    several_texts &= manifest.first(COLUMNS["task"]) is None  # a clip has a text for each task
    said = "several items name the same audio"
    column = manifest.others[starts[0]] if fix.value else None
    times = files if column is None else map(str, column[:_SAMPLED].tolist())
    if len(set(zip(files, sides, times, strict=True))) > clips:
        raise WorkbenchError(
            f"{manifest}: {said}, but differ in {starts[0]}; if they are segments, pass ",
            fix,
            ", and to give each the whole file, pass ",
            Option("time_columns", "none"),
        )
    if several_texts:
        said += ", and each gets all of it; if they are segments, "
        builder.caution(f"{said}name their start and end with ", fix)
    elif fix.value:
        said = f"each file is taken whole; to cut it from {starts[0]} to {ends[0]}, pass "
        builder.notes.append(Message(said, fix))
