"""Fields that have types, as Parquet, Arrow and a shard's JSON have, beside audio of their own.

A length is taken only from a column that leaves no doubt of its unit, and then no audio is read.
Otherwise each clip's header gives it.
"""

import dataclasses

import numpy as np

from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.guess import fields, inputs, names, targets
from workbench.corpus.formats.guess.small_fields import set_aside
from workbench.corpus.formats.guess.timing import STATED_UNIT, durations_in
from workbench.corpus.manifests.builder import CorpusBuilder, assumed, noted
from workbench.corpus.manifests.manifest import Manifest, column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.sources import Source
from workbench.errors import WorkbenchError, some
from workbench.messages import Option

#: With a median beyond these, a duration (in whole numbers, or with decimals) may not be seconds.
_LONGEST_MEDIAN = {True: 60, False: 600}


def speech(manifest: Manifest, source: Source, field: str, options: Options) -> CorpusBuilder:
    """Each row of `source` is a whole item, so any start and end are of an earlier recording."""
    aside = [name for name in manifest.columns if name in names.STARTS or name in names.ENDS]
    notes = [f"each clip is taken whole, whatever its {' and '.join(aside)}"] if aside else []
    if not (options.unit or options.length_column):
        lengths = [name for name in manifest.columns if name in names.LENGTHS]
        aside += (doubtful := [x for x in lengths if not _is_certain(manifest, x, source)])
        if doubtful and doubtful == lengths:
            notes.append(assumed(f"lengths come from headers, not from {some(doubtful)}", "unit"))
    if (key := unique_ids(manifest)) not in (None, first := manifest.first(names.IDS)):
        aside += [
            name for name in names.IDS[: names.IDS.index(str(key))] if name in manifest.columns
        ]
        notes.append(f"{first} repeats, so it is a column and not the items' id")
    builder = fields.describe(set_aside(manifest, aside), options, source, field)
    builder.notes += notes
    builder.seconds = durations_in(manifest)
    return builder


def text(manifest: Manifest, options: Options) -> Corpus:
    """Sentences or pairs, whatever else the rows hold. Durations without audio are speech."""
    if "source" in manifest.columns and not (
        is_timed(manifest, options) or targets.text_column(manifest, options)
    ):
        manifest = manifest.renamed("source", "text")  # inputs alone are plain text
    notes = []
    if not (is_timed(manifest, options) or options.unit):
        if targets.text_column(manifest, options):
            manifest = set_aside(
                manifest, [name for name in manifest.columns if name in names.NUMERIC]
            )
            options = dataclasses.replace(options, unit="tokens")
        elif not manifest.first(names.NUMERIC):
            raise WorkbenchError(
                f"{manifest} has no audio, text or lengths by their usual names among "
                f"{some(manifest.header, most=20)}. Name the text or the targets with ",
                *(Option("text_column"), ", and any audio or source sentences with "),
                Option("input_column"),
            )
    corpus = fields.interpret(manifest, options)
    origins = [name for name in corpus.columns if column_key(name) in (*names.PATHS, "source")]
    if corpus.kind == "text" and origins and not corpus.has_texts:
        notes.append(assumed(f"where a text is from is in {some(origins)}", "input_column"))
    return noted(corpus, *notes)


def is_timed(manifest: Manifest, options: Options) -> bool:
    """Whether its lengths are those of speech."""
    units = {names.LENGTHS.get(name, "tokens") for name in manifest.columns} - {"length", "tokens"}
    return options.unit != "tokens" and bool(units or options.unit or options.length_column)


def unique_ids(manifest: Manifest) -> str | None:
    """FLEURS's `id` names a sentence, and GigaSpeech's `audio_id` a whole recording."""
    held = (name for name in names.IDS if name in manifest.columns)
    return next((x for x in held if len(set(manifest.texts(x).tolist())) == len(manifest)), None)


def without_provenance(manifest: Manifest, options: Options) -> Manifest:
    """Beside the `text` of a web or code corpus, `source` and `path` say where it came from."""
    if options.input_column or is_timed(manifest, options):
        return manifest
    if targets.text_column(manifest, options) not in ("text", "txt", "content"):
        return manifest
    plain = (name for name in names.PATHS if name.startswith(("path", "file", "fname")))
    held = [name for name in (*plain, "source") if name in manifest.columns]
    return set_aside(manifest, [name for name in held if not inputs.names_files(manifest, name)])


def _is_certain(manifest: Manifest, name: str, source: Source) -> bool:
    if source.kind != "audio":  # stored frames need not last 10 ms
        return False
    if STATED_UNIT.search(name):
        return True
    values = manifest.columns[name]
    if names.LENGTHS[name] != "seconds" or values.dtype.kind != "f" or np.isnan(values).all():
        return False
    return bool(np.nanmedian(values) <= _LONGEST_MEDIAN[not (values % 1 > 0).any()])
