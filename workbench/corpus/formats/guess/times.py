"""Which fields say where an item starts and ends in its recording, and whether they apply."""

import re

import numpy as np

from workbench.corpus.formats.guess.inputs import chosen
from workbench.corpus.formats.guess.names import ENDS, STARTS
from workbench.corpus.formats.guess.small_fields import set_aside
from workbench.corpus.lengths import LENGTH_TOLERANCE
from workbench.corpus.manifests.builder import CorpusBuilder
from workbench.corpus.manifests.frame_shift import sampled_frames
from workbench.corpus.manifests.manifest import Manifest, column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.sources import Clips, StoredAudio
from workbench.messages import Message, Option

_SAMPLED = 1000
_START = re.compile(r"(^|_)t?(start|begin|beg|from|onset)(_|$)|^t0$")
_END = re.compile(r"(^|_)t?(end|stop|to)(_|$)|^t1$")


def with_times(manifest: Manifest, options: Options) -> Manifest:
    """With the columns that `time_columns` names as its only start and end."""
    if options.time_columns is None:
        paired = {"onset", "offset"} <= manifest.columns.keys()
        return manifest.renamed("offset", "end") if paired else manifest
    named = [chosen(manifest, name, ()) or "" for name in options.start_and_end]
    times = [(manifest.columns[name], manifest.written(name)) for name in named]
    manifest = set_aside(manifest, [x for x in manifest.columns if x in (*STARTS, *ENDS, *named)])
    sides = (STARTS, "start"), (ENDS, "end")
    for name, (usual, plain), (values, written) in zip(named, sides, times, strict=False):
        key = name if name in usual else plain  # a usual name may state its unit
        manifest = manifest.with_column(key, values, written)
    return manifest


def were_cut_already(builder: CorpusBuilder, whole: Clips, parts: Clips) -> bool:
    """Whether each file is as long as its item, whose times are then of an earlier recording."""
    if not isinstance(whole, StoredAudio) or parts.starts is None or parts.seconds is None:
        return False
    if len(set(files := whole.entries[:_SAMPLED].tolist())) < len(files):
        return False
    slack = LENGTH_TOLERANCE / 100
    seconds = (sampled_frames(whole, parts.starts - 2 * slack) + 2) / 100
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
    if several_texts or (fix.value and clips < len(files)):
        said = "several items name the same audio, and each gets all of it; if they are segments, "
        builder.caution(f"{said}name their start and end with ", fix)
    elif fix.value:
        said = f"each file is taken whole; to cut it from {starts[0]} to {ends[0]}, pass "
        builder.notes.append(Message(said, fix))
