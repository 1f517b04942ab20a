"""Parquet and Arrow files, pyarrow tables and Hugging Face datasets, by their columns' types."""

import dataclasses
import sys
from pathlib import Path
from typing import Any

import numpy as np

from workbench.corpus.corpus import Corpus, changed
from workbench.corpus.formats import typed
from workbench.corpus.formats.arrow_audio import AUDIO_NAMES, audio_column, audio_of
from workbench.corpus.formats.arrow_fields import fields_in, manifest_of, strings_of
from workbench.corpus.formats.arrow_tables import ArrowFile, Container, InMemory, ParquetFile
from workbench.corpus.formats.arrow_tokens import (
    TARGET_IDS,
    ids_column,
    ids_in,
    read_token_ids,
    with_ids,
)
from workbench.corpus.formats.guess import fields, inputs, names
from workbench.corpus.formats.guess.small_fields import set_aside
from workbench.corpus.formats.guess.targets import NO_TEXTS
from workbench.corpus.manifests.builder import assumed, short_name
from workbench.corpus.manifests.manifest import Manifest, column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.sources import Source
from workbench.errors import WorkbenchError, require_choice, some
from workbench.messages import Option
from workbench.storage.arrow import is_parquet, pyarrow

SUFFIXES = (".parquet", ".pq", ".arrow", ".feather")


def read_file(path: Path, options: Options) -> Corpus:
    pyarrow()
    parquet = is_parquet(str(path)) or path.suffix in SUFFIXES[:2]
    return _read((ParquetFile if parquet else ArrowFile)(path), options)


def is_table(source: object) -> bool:
    """Whoever holds one has imported its library already."""
    datasets = "Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict"
    kinds = ("pyarrow", "Table"), *(("datasets", name) for name in datasets)
    return any(isinstance(source, getattr(sys.modules.get(m), name, ())) for m, name in kinds)


def _needs_types(key: str, value: object) -> bool:
    if isinstance(value, dict):
        return key == "translation" or not value.keys().isdisjoint(("bytes", "array"))
    return isinstance(value, bytes | list | np.ndarray) and key in AUDIO_NAMES


def typed_frame(frame: Any, options: Options) -> Any:
    """A DataFrame that came from Parquet or Arrow, as a table again; None for any other."""
    keys = [*map(column_key, frame.columns)]
    first = frame.iloc[0].tolist() if len(frame) else ()
    needed = [*map(_needs_types, keys, first)]
    described = names.describes_items(keys, options) or set(keys) & {*names.SOURCES, *names.TEXTS}
    if not (any(needed) or ("input_ids" in keys and not (described or options.unit))):
        return None
    columns = {}
    for at, (name, wanted) in enumerate(zip(frame.columns, needed, strict=False)):
        try:
            columns[str(name)] = pyarrow().Array.from_pandas(frame.iloc[:, at])
        except (pyarrow().ArrowException, ValueError) as error:
            if wanted or keys[at] in names.wanted(options):
                raise WorkbenchError(f"the DataFrame mixes types in {name}: {error}") from error
    return pyarrow().table(columns)


def read_table(table: Any, split: str | None, options: Options) -> Corpus:
    if type(table).__name__.startswith("Iterable"):
        raise WorkbenchError("a streamed dataset has no index; load it without streaming=True")
    if isinstance(table, dict):
        if split is None and len(table) != 1:
            raise WorkbenchError(
                f"the DatasetDict has the splits {some([*table], most=20)}; choose one with ",
                Option("split", str(next(iter(table), "train"))),
            )
        require_choice("split", split := split or next(iter(table)), table)
        table = table[split]
    elif split is not None:
        raise WorkbenchError(f"a {type(table).__name__} has no splits; leave split out")
    if isinstance(table, pyarrow().Table):
        return changed(_read(InMemory(table, "table"), options), name="table")
    selected = vars(table).get("_indices")  # as select, shuffle and filter leave them
    rows = None if selected is None else selected.column(0).to_numpy().astype(np.int64)
    corpus = _read(InMemory(table.data, "dataset", rows), options)
    name = "/".join(map(str, filter(None, (table.info.dataset_name, split or table.split))))
    notes = ["its transform is not applied"] if table.format["type"] == "custom" else []
    return changed(corpus, name=name or "dataset", notes=(*corpus.notes, *notes))


def _read(table: Container, options: Options) -> Corpus:
    if len(set(held := table.schema.names)) < len(held):
        raise WorkbenchError(f"{table} has two columns of one name among {some(held, most=20)}")
    if not table.rows:
        return changed(Corpus.from_lengths([]), name=short_name(table.path))
    heard, notes = audio_column(table, options), list[str]()
    manifest = manifest_of(table, options, heard)
    source: Source | None = None
    if heard is not None:
        source = audio_of(table, heard, manifest, options, notes)
    elif "translation" in held and fields_in(table.schema.field("translation").type):
        return _translation(table, manifest, options)
    else:
        manifest = inputs.with_input(typed.without_provenance(manifest, options), options)
    options = dataclasses.replace(options, input_column=None)
    if source is None:
        if (source := inputs.source_of(manifest, options)) is None:
            ids = (
                None
                if typed.is_timed(manifest, options)
                else read_token_ids(table, manifest, options)
            )
            return typed.text(manifest, options) if ids is None else ids
        if manifest.first(names.STARTS) or source.kind != "audio":  # parts of longer recordings
            return fields.interpret(manifest, options)
    builder = typed.speech(manifest, source, heard or "", options)
    builder.notes += notes
    labels = ids_column(table, TARGET_IDS, options.text_column)
    if builder.texts is not None or labels is None:
        return builder.finish()
    builder.took(target=labels)
    builder.notes = [note for note in builder.notes if not note.startswith(NO_TEXTS)]
    return with_ids(builder.finish(), None, ids_in(table, labels), f"the targets are {labels}")


def _translation(table: Container, manifest: Manifest, options: Options) -> Corpus:
    """`datasets` keeps a sentence under each language's code, in alphabetical order."""
    languages = [*fields_in(table.schema.field("translation").type)]
    source, target = options.input_column, options.text_column
    for given in filter(None, (source, target)):
        require_choice("language of the translation", given, languages)
    rest = [language for language in languages if language not in (source, target)]
    if languages == ["language", "translation"] or len(rest) != [source, target].count(None) > 0:
        raise WorkbenchError(
            f"{table}: its translation has {some(languages, most=20)}; name two languages with ",
            *(Option("input_column"), " and ", Option("text_column")),
        )
    source, target = source or rest.pop(0), target or rest.pop(0)
    aside = [name for name in manifest.columns if name not in names.IDS]
    manifest = set_aside(manifest, [x for x in aside if x not in names.COLUMN_NAMES])
    for side, language in (("source", source), ("text", target)):
        sentences = strings_of(table.cells("translation", language))
        manifest = manifest.with_column(side, sentences, f"translation.{language}")
    corpus = fields.interpret(manifest, Options())
    if options.input_column or options.text_column:
        return corpus
    return changed(corpus, notes=(assumed(f"it translates {source} to {target}", "text_column"),))
