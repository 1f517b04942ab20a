"""Tables: CSV and TSV as toolkits and spreadsheets write them, and DataFrames."""

import contextlib
import csv
import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.arrays import strings
from workbench.corpus.columns import Column, of_cells, of_values
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats import arrow
from workbench.corpus.formats.guess import fields, inputs, names, targets
from workbench.corpus.formats.guess.header import (
    SEPARATORS,
    cells_of,
    csv_rows,
    find_header,
    layout_without_header,
)
from workbench.corpus.formats.guess.no_header import Layout, wav2vec_root
from workbench.corpus.formats.kaldi import present
from workbench.corpus.manifests.builder import noted
from workbench.corpus.manifests.manifest import Manifest, by_line, column_key, column_of
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.transcripts import endings_beside, line_each
from workbench.errors import WorkbenchError
from workbench.storage.lines import MAX_LINE_BYTES, read_rows
from workbench.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    import pandas as pd

_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


def read_table(path: Path, options: Options) -> Corpus:
    lines = read_rows(path)
    if rooted := wav2vec_root(lines):
        return _wav2vec(path, *rooted, options)
    if layout := layout_without_header(path, lines, options):
        return _read_without_header(path, layout, options)
    options = _with_audio_column(lines, options)
    manifest = _manifest(path, lines, options)
    if "path" in manifest.columns and not (options.length_column or manifest.first(names.LENGTHS)):
        manifest = _with_clip_durations(manifest, path.parent)
    return fields.interpret(manifest, options)


def _with_audio_column(lines: list[str], options: Options) -> Options:
    at, separator, score = find_header(lines, options)
    rows = [cells_of(line, separator) for line in lines[at : at + 30] if line.strip()][:2]
    if not score or len(rows) < 2:
        return options
    return inputs.with_audio_field(dict(zip(*rows, strict=False)), options)


def read_frame(frame: "pd.DataFrame", options: Options) -> Corpus:
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    header = tuple(map(str, frame.columns))
    if (table := arrow.typed_frame(frame, options)) is not None:
        return arrow.read_table(table, None, options)

    def values(at: int) -> list[Any]:
        cells = frame.iloc[:, at]
        if cells.dtype.kind == "m":
            cells = cells.dt.total_seconds()
        return cells.astype(object).where(cells.notna(), None).tolist()

    if len(frame):
        options = inputs.with_audio_field(dict(zip(header, frame.iloc[0], strict=True)), options)
    kept = _kept("the DataFrame", header, options)
    columns = {key: column_of(values(at), numeric=key in names.NUMERIC) for at, key in kept.items()}
    others = {name: of_values(values(at)) for at, name in _others(header, kept).items()}
    manifest = Manifest(
        None, columns, lambda row: f"the DataFrame, row {frame.index[row]}", header, others
    )
    return fields.interpret(manifest, options)


def _read_without_header(path: Path, layout: Layout, options: Options) -> Corpus:
    header = ["id" if name == "stem" else name for name in layout.header]
    manifest = _parse(path, header, layout.body, layout.skipped, layout.separator, options)
    if "stem" in layout.header:
        ids = manifest.texts("id")
        files = np.where(np.strings.endswith(ids, ".wav"), ids, ids + ".wav")
        manifest = manifest.with_column("path", files, "files named after column 1")
    places = {name: f"column {at}" for at, name in enumerate(header, 1) if name}
    manifest = dataclasses.replace(manifest, aliases=places | manifest.aliases)
    corpus = fields.interpret(manifest, options)
    said = ", ".join(name or "unused" for name in header)
    note = f"there is no header, so the columns were taken as {said}; add one if that is wrong"
    return noted(corpus, note)


def _manifest(path: Path, lines: list[str], options: Options) -> Manifest:
    at, separator, score = find_header(lines, options)
    if not any(map(str.strip, lines)):
        raise WorkbenchError(f"{path} is empty; a table needs a header and then a row an item")
    if not score:
        at = next(at for at, line in enumerate(lines) if line.strip())
        separator = max(SEPARATORS[:-1], key=lines[at].count)
    return _parse(path, cells_of(lines[at], separator), lines[at + 1 :], at + 1, separator, options)


def _parse(
    path: Path, header: list[str], body: list[str], skipped: int, separator: str, options: Options
) -> Manifest:
    if separator != "\t":
        return _split(path, header, body, skipped, separator, options, quoted=True)
    # Common Voice and fairseq never quote, and their sentences may open with a quotation mark.
    # A spreadsheet gives itself away by doubling such marks or by quoting every row.
    marked = [line for line in body if '"' in line]
    ragged = any(line.count("\t") != len(header) - 1 for line in marked)
    doubled = any('""' in line for line in marked)
    every_row = len(marked) == sum(map(bool, body)) and (marked[1:] or '"\t"' in "".join(marked))
    # Where each line is a whole row as it stands, a quotation must not swallow the next one.
    if ragged or ((doubled or every_row) and not any(line.count('"') % 2 for line in marked)):
        with contextlib.suppress(WorkbenchError):
            return _split(path, header, body, skipped, separator, options, quoted=True)
    return _split(path, header, body, skipped, separator, options, quoted=False)


def _split(
    path: Path,
    header: list[str],
    body: list[str],
    skipped: int,
    separator: str,
    options: Options,
    *,
    quoted: bool,
) -> Manifest:
    kept, width = _kept(path, header, options), len(header)
    needed = max((at + 1 for at, key in kept.items() if key not in names.TEXTS), default=0)
    rest = _others(header, kept)
    cells: dict[int, list[str]] = {at: [] for at in (*kept, *rest)}
    numbers, line, label = [], skipped + 1, ""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    plain = separator == "\t" and not quoted
    rows = (
        (text.split("\t") for text in body) if plain else csv_rows(body, separator, quoted=quoted)
    )
    try:
        for row in rows:
            if row != header and "".join(row).strip():
                if len(row) != width:
                    if len(row) < needed or "".join(row[width:]).strip():
                        raise csv.Error(f"found {len(row)} cells where the header has {width}")
                    row += [""] * (width - len(row))
                numbers.append(line)
                label = row[0]
                for at, column in cells.items():
                    column.append(row[at].strip())
            line = skipped + getattr(rows, "line_num", line - skipped) + 1
    except csv.Error as error:
        raise WorkbenchError(
            f"{path}, line {line}: {error}; give each row a cell for each column, with quotation "
            f"marks around any that holds {separator!r}"
        ) from error
    columns = {key: strings(cells[at]) for at, key in kept.items()}
    others: dict[str, Column | None] = {
        name: of_cells(strings(cells[at])) for at, name in rest.items()
    }
    manifest = Manifest(path, columns, by_line(path, numbers), tuple(header), others)
    if len(numbers) > 2 and _TOTAL.fullmatch(label.strip()) and _adds_up(manifest):
        return dataclasses.replace(
            manifest.take(np.arange(len(numbers) - 1)),
            others={name: of_cells(strings(cells[at][:-1])) for at, name in rest.items()},
        )
    return manifest


def _adds_up(manifest: Manifest) -> bool:
    """Whether the last row is the sum of the others, as a spreadsheet's row of totals is."""
    if name := manifest.first(names.LENGTHS):
        values = manifest.numbers(name, whole=names.LENGTHS[name] != "seconds")
    elif name := manifest.first(names.ENDS):
        values = manifest.numbers(name, least=-1)
    else:
        return False
    return bool(np.isclose(np.nansum(values[:-1]), values[-1], 1e-3))


def _kept(origin: object, header: Sequence[str], options: Options) -> dict[int, str]:
    known, kept = names.wanted(options), dict[int, str]()
    for at, key in enumerate(map(column_key, header)):
        if key in kept.values():
            raise WorkbenchError(f"{origin} has two columns called {key}; rename one of them")
        if key in known:
            kept[at] = key
    return kept


def _others(header: Sequence[str], kept: dict[int, str]) -> dict[int, str]:
    """The other columns that have a name of their own."""
    names = [name.strip() for name in header]
    return {at: x for at, x in enumerate(names) if at not in kept and x and names.count(x) == 1}


def _with_clip_durations(manifest: Manifest, folder: Path) -> Manifest:
    """Common Voice keeps the durations of all its splits in one file beside them."""
    if not (path := present(folder, "clip_durations.tsv")):
        return manifest
    clips = _manifest(path, read_rows(path), Options())
    name, clip = clips.first(names.LENGTHS), clips.first(names.PATHS)
    if name is None or clip is None:
        raise WorkbenchError(f"{path} must have the columns clip and duration[ms]")
    values = clips.numbers(name, whole=True).tolist()
    known = dict(zip(clips.texts(clip).tolist(), values, strict=True))
    wanted = (os.path.basename(entry) for entry in manifest.texts("path").tolist())
    durations = np.array([known.get(entry, np.nan) for entry in wanted], np.float64)
    return manifest.with_column(name, durations, path.name)


def _wav2vec(path: Path, root: str, layout: Layout, options: Options) -> Corpus:
    manifest = _parse(path, layout.header, layout.body, layout.skipped, layout.separator, options)
    files = strings(os.path.join(root, name) for name in manifest.texts("id").tolist())
    manifest = manifest.with_column("path", files, f"column {layout.header.index('id') + 1}")
    manifest.aliases["samples"] = f"column {layout.header.index('samples') + 1}"
    builder = fields.describe(manifest, dataclasses.replace(options, text_column=None))
    stem = Path(path.name.removesuffix(".gz")).stem
    offered = endings_beside(path, stem)
    wanted = (options.text_column, "ltr", "wrd", "phn")
    kind = next((ending for ending in wanted if ending in offered), None)
    builder.notes += targets.choice_among(path, kind, offered, options)
    if kind and (labels := present(path.parent, f"{stem}.{kind}")):
        texts = line_each(labels, path, len(manifest))
        builder.took(target=labels.name)
        if kind == "ltr":  # letters, with | at the end of each word
            texts = [text.replace(" ", "").replace("|", " ") for text in texts]
        elif kind == "phn":
            builder.tokenizer = Tokenizer.train(texts, kind="word")
        builder.texts = strings(texts)
        builder.notes.append(f"transcripts come from {labels.name}")
    return builder.finish()
