"""NIST's STM: a recording, channel, speaker, start, end and transcript on each line."""

import re
from pathlib import Path

import numpy as np

from workbench.arrays import strings
from workbench.corpus.corpus import Corpus, changed
from workbench.corpus.formats.guess import fields, inputs
from workbench.corpus.manifests.manifest import Manifest, by_line
from workbench.corpus.manifests.options import Options
from workbench.errors import WorkbenchError, plural
from workbench.storage.lines import read_rows

#: TED-LIUM's labels, such as <o,f0,male>, hold commas or are <NA>. A first word may be <unk>.
LINE = re.compile(
    r"(?P<recording>\S+)\s+(?P<channel>\S+)\s+(?P<speaker>\S+)\s+"
    r"(?P<start>\d*\.?\d+)\s+(?P<end>\d*\.?\d+)"
    r"(?:\s+(?P<label><(?:[^<>]*,[^<>]*|NA|[oO]|)>))?(?:\s+(?P<text>.*))?"
)
_NOT_SPEECH = "ignore_time_segment_in_scoring"


def read_stm(path: Path, options: Options) -> Corpus:
    rows, numbers = [], []
    for number, line in enumerate(map(str.strip, read_rows(path)), 1):
        if not line or line.startswith(";;"):
            continue
        if not (row := LINE.fullmatch(line)):
            raise WorkbenchError(
                f"{path}, line {number}: expected a recording, channel, speaker, start, end and "
                f"transcript, found {line[:60]!r}"
            )
        rows.append(row)
        numbers.append(number)
    column = {name: strings(row[name] or "" for row in rows) for name in LINE.groupindex}
    known = {name: column[name] for name in ("speaker", "text")}
    known |= {"start_s": column["start"], "end_s": column["end"]}
    known["id"] = column["recording"] + "-" + column["channel"] + "@" + column["start"]
    small = ["recording", "channel", *(["label"] if (column["label"] != "").any() else [])]
    manifest = Manifest(
        path,
        known,
        by_line(path, numbers),
        tuple(LINE.groupindex),
        {name: column[name] for name in small},
        aliases={"start_s": "start", "end_s": "end", "text": "the words that end each line"},
    )
    recordings, places = np.unique(column["recording"], return_inverse=True)
    files = inputs.files_of(recordings, inputs.locator_of(manifest, options))
    files = recordings + ".sph" if files is None else files
    manifest = manifest.with_column("path", files[places], "files named after each recording")
    builder = fields.describe(manifest, options, first_channel=1)
    if not (ignored := np.strings.lower(column["text"]) == _NOT_SPEECH).any():
        return builder.finish()
    builder.notes.append(f"left out {plural(ignored.sum(), 'line')} marked {_NOT_SPEECH}")
    # They stay in the source, so that no window takes them for a pause.
    return changed(builder.finish().select(~ignored), _tokenizers=None)
