"""From the columns of a table, or the keys of records, to items with lengths and files."""

import numpy as np

from workbench.arrays import Strings, strings
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.guess import channels, inputs, targets, times
from workbench.corpus.formats.guess.names import (
    ENDS,
    IDS,
    LENGTHS,
    RATES,
    SOURCES,
    STARTS,
    TARGET_LENGTHS,
    TEXTS,
    TRANSLATIONS,
)
from workbench.corpus.formats.guess.small_fields import columns_of
from workbench.corpus.formats.guess.timing import take_lengths
from workbench.corpus.manifests.builder import CorpusBuilder, alerted, assumed, noted, text_corpus
from workbench.corpus.manifests.manifest import Manifest, column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.sources import Stored
from workbench.corpus.sources import Source
from workbench.errors import WorkbenchError, some
from workbench.lazy import as_array
from workbench.messages import Message, Option

_SAMPLED = 1000


def interpret(manifest: Manifest, options: Options) -> Corpus:
    manifest, options, notes = targets.with_languages(manifest, options)
    manifest = times.with_times(inputs.with_input(manifest, options), options)
    if not _is_speech(manifest, options):
        paired = manifest.first(SOURCES) and manifest.first(TEXTS)
        by_id = None if paired or options.unit else inputs.with_files_by_id(manifest, options)
        if by_id is None or _is_only_text(manifest, options):
            if by_id is not None:
                said = "it was read as text, though audio is named after its ids; for speech, pass "
                name = manifest.written(manifest.first(IDS) or "")
                notes.append(alerted(manifest.path, said, Option("input_column", name)))
            return noted(_text(manifest, options), *notes)
        manifest = by_id
    return describe(manifest, options).finish()


def describe(
    manifest: Manifest,
    options: Options,
    source: Source | None = None,
    source_field: str = "",
    first_channel: int | None = None,
) -> CorpusBuilder:
    """The items of a manifest that has lengths, or paths to measure.

    A `source` that is given stands for those paths, and is not asked what unit a length has.
    """
    builder = CorpusBuilder(
        path=manifest.path, frames=np.full(len(manifest), np.nan), where=manifest.where
    )
    text = targets.take_texts(builder, manifest, options)
    if name := manifest.first(TARGET_LENGTHS):
        if (blank := np.isnan(counts := manifest.counts(name))).any():
            raise manifest.bad(int(blank.argmax()), name, "give every item one, or 0")
        builder.target_lengths = counts.astype(np.int64)
        builder.took(target=builder.origin.target or manifest.written(name))
    builder.source = inputs.source_of(manifest, options) if source is None else source
    paths = inputs.path_column(manifest)
    builder.took(input=source_field or manifest.written(paths or ""))
    if isinstance(builder.source, Stored):
        builder.ids = as_array(builder.source.entries)
    length, starts = take_lengths(builder, manifest, options, ask_files=source is None)
    field = channels.field_of(manifest)
    channels.take_channels(builder, options, field, first_channel)
    if source is None:
        _note_other_audio(builder, manifest, options)
        times.note_unused_times(builder, manifest, options)
    if field is None:
        channels.note_unused(builder, manifest, options)
    if name := manifest.first(IDS):
        builder.ids = manifest.texts(name)
    elif (ids := builder.ids) is not None:
        if starts is not None and (starts > 0).any():
            ids = ids + strings(f"@{at:.10g}" if at > 0 else "" for at in starts.tolist())
        builder.ids = channels.in_ids(builder, ids)
    used = [*map(manifest.first, (IDS, TARGET_LENGTHS, ENDS, RATES)), text, paths, length]
    # Without audio, its start may be all that tells a segment from the others of its id.
    if starts is None or builder.source is not None or not _repeats(builder.ids):
        used.append(manifest.first(STARTS))
    builder.columns = columns_of(manifest, used)
    return builder


def _repeats(ids: Strings | None) -> bool:
    return ids is not None and len(set(ids.tolist())) < len(ids)


def _note_other_audio(builder: CorpusBuilder, manifest: Manifest, options: Options) -> None:
    others = [name for name in inputs.audio_fields(manifest) if name != builder.origin.input]
    if others and not options.input_column:
        taken = (
            f"the audio is {builder.origin.input}, not"
            if builder.source
            else "no audio was taken from"
        )
        builder.notes.append(assumed(f"{taken} {some(others)}", "input_column"))


def _is_speech(manifest: Manifest, options: Options) -> bool:
    length = inputs.chosen(manifest, options.length_column, LENGTHS)
    if options.unit == "tokens" and length is None:
        return False
    if inputs.path_column(manifest) or (manifest.first(STARTS) and manifest.first(ENDS)):
        return True
    if (
        options.unit
        or options.length_column
        or not (manifest.first(SOURCES) and manifest.first(TEXTS))
    ):
        return length is not None
    # The sentences of a pair say more than a count of their tokens, and can be loaded.
    return length is not None and LENGTHS[length] not in ("length", "tokens")


def _is_only_text(manifest: Manifest, options: Options) -> bool:
    """Whether it has a text, and no other field but an id."""
    text = targets.text_column(manifest, options)
    return text is not None and {*map(column_key, manifest.header)} <= {text, manifest.first(IDS)}


def _text(manifest: Manifest, options: Options) -> Corpus:
    source, text = manifest.first(SOURCES), targets.text_column(manifest, options)
    ids = manifest.texts(name) if (name := manifest.first(IDS)) else None
    notes, alone = list[str](), options.unit == "tokens"
    if source and text and not options.input_column and _is_provenance(manifest, source, text):
        notes.append(assumed(f"where a text is from is in {source}", "input_column"))
        source, alone = None, True
    if text and not options.text_column and (rivals := targets.rivals_of(manifest, text)):
        notes.append(targets.one_of(manifest.written(text), rivals))
    columns = columns_of(manifest, [name, source, text])
    if text and (source or alone or (_is_only_text(manifest, options) and options.unit is None)):
        fields = manifest.written(source or text), manifest.written(text)
        sources = manifest.texts(source or text).tolist()
        translations = manifest.texts(text).tolist() if source else None
        corpus = text_corpus(manifest.path, sources, translations, ids, columns, fields=fields)
        return noted(corpus, *notes)
    as_text = Message(
        ", or pass ", Option("unit", "tokens"), " to read its text for a language model"
    )
    raise WorkbenchError(
        f"{manifest} has no length, duration or audio among its columns "
        f"({some(manifest.header, most=20) or 'none'}); name one with ",
        *(Option("length_column"), " and ", Option("unit")),
        *(" or with ", Option("input_column")),
        as_text if text else "",
    )


def _is_provenance(manifest: Manifest, source: str, text: str) -> bool:
    """Beside the `text` of a web corpus, `source` is one of a few names, or an address."""
    if manifest.written(source) != "source" or text in TRANSLATIONS:
        return False
    first = manifest.texts(source)[:_SAMPLED].tolist()
    return 2 * len(set(first)) <= len(first) or all("://" in x and " " not in x for x in first)
