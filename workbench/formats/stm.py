"""NIST's STM: a recording, channel, speaker, start, end and transcript on each line."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from workbench.corpus import tables
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import Counting
from workbench.corpus.resolver.inputs import with_endings
from workbench.corpus.resolver.manifest import Manifest, by_line
from workbench.corpus.resolver.options import Options
from workbench.corpus.resolver.resolve import resolve
from workbench.errors import WorkbenchError, plural
from workbench.storage.lines import read_rows

#: TED-LIUM's labels, such as <o,f0,male>, hold commas or are <NA>. A first word may be <unk>.
_LINE = re.compile(
    r"(?P<recording>\S+)\s+(?P<channel>\S+)\s+(?P<speaker>\S+)\s+"
    r"(?P<start_s>\d*\.?\d+)\s+(?P<end_s>\d*\.?\d+)"
    r"(?:\s+(?P<label><(?:[^<>]*,[^<>]*|NA|[oO]|)>))?(?:\s+(?P<text>.*))?"
)
_NOT_SPEECH = "ignore_time_segment_in_scoring"
_LABELS = {"start_s": "start", "end_s": "end", "text": "the words that end each line"}


def looks_like_stm(lines: list[str]) -> bool:
    rows = [_LINE.fullmatch(line) for line in lines if not line.startswith(";;")]
    return bool(rows) and all(
        row and "." in row["start_s"] + row["end_s"] and row["channel"] in "AB12" for row in rows
    )


def read_stm(path: Path, options: Options) -> Corpus:
    rows, numbers = [], []
    for number, line in enumerate(map(str.strip, read_rows(path)), 1):
        if not line or line.startswith(";;"):
            continue
        row = _LINE.fullmatch(line)
        if row is None:
            raise WorkbenchError(
                f"{path}, line {number}: expected a recording, channel, speaker, start, end and "
                f"transcript, found {line[:60]!r}"
            )
        rows.append(row)
        numbers.append(number)
    fields = {
        name: tables.column_of([row[name] or "" for row in rows]) for name in _LINE.groupindex
    }
    if tables.is_blank(fields["label"]).all():
        del fields["label"]
    fields["id"] = tables.joined_texts(
        fields["recording"], "-", fields["channel"], "@", fields["start_s"]
    )
    recordings = fields["recording"].dictionary_encode()
    files = with_endings(recordings.dictionary, options.locator(path.parent))
    files = tables.joined_texts(recordings.dictionary, ".sph") if files is None else files
    manifest = Manifest(
        pa.table(fields), path, by_line(path, numbers), labels=_LABELS, first_channel=1
    )
    corpus = resolve(
        manifest.with_field(
            "path", files.take(recordings.indices), "files named after each recording"
        ),
        options,
    )
    ignored = tables.mask_of(pc.equal(pc.utf8_lower(fields["text"]), _NOT_SPEECH))
    if not ignored.any():
        return corpus
    # They stay in the source, so that no window takes them for a pause.
    speech = corpus.select(~ignored).changed(counting=Counting())
    return speech.with_notes(f"left out {plural(ignored.sum(), 'line')} marked {_NOT_SPEECH}")
