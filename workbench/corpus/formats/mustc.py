"""MuST-C and mTEDx: a YAML list of segments, and a file of sentences for each language."""

import dataclasses
import re
from pathlib import Path

import yaml  # type: ignore[import-untyped, unused-ignore]

from workbench.arrays import strings
from workbench.corpus.columns import of_cells
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.guess import fields, names, targets
from workbench.corpus.formats.kaldi import present
from workbench.corpus.formats.record_columns import manifest_of
from workbench.corpus.manifests.builder import CorpusBuilder, assumed
from workbench.corpus.manifests.manifest import column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.transcripts import endings_beside, line_each
from workbench.errors import WorkbenchError, some
from workbench.lazy import as_array
from workbench.messages import Option
from workbench.safe_yaml import load_yaml
from workbench.storage.lines import read_lines

#: It leaves every value as it is written, so that 007 and no stay names.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_PAIR = re.compile(r"([a-z]{2,3})-([a-z]{2,3})")


def read_yaml(path: Path, options: Options) -> Corpus:
    try:
        records = load_yaml("\n".join(read_lines(path)), _LOADER)
    except ValueError as error:
        raise WorkbenchError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(records, list) or not records or not all(map(_is_flat, records)):
        raise WorkbenchError(
            f"{path} is not a list of flat records, as MuST-C's is; write its records as JSON "
            "Lines, or if it is a toolkit's config, open it with wb.from_toolkit"
        )
    manifest = manifest_of(path, records, lambda row: f"{path}, record {row + 1}", options)
    for name, column in manifest.others.items():
        manifest.others[name] = None if column is None else of_cells(as_array(column))
    if manifest.first((*names.TEXTS, column_key(options.text_column or ""))):
        return fields.interpret(manifest, options)
    builder = fields.describe(manifest, dataclasses.replace(options, text_column=None))
    builder.notes = [note for note in builder.notes if not note.startswith(targets.NO_TEXTS)]
    _take_texts(builder, path, options)
    return builder.finish()


def _is_flat(record: object) -> bool:
    return isinstance(record, dict) and all(isinstance(x, str) for x in record.values())


def _take_texts(builder: CorpusBuilder, path: Path, options: Options) -> None:
    """The folder, as in ``en-de/data/train/txt``, says which language is the translation."""
    stem = Path(path.name.removesuffix(".gz")).stem
    offered = endings_beside(path, stem)
    asked = (options.text_column or "").removeprefix(f"{stem}.")
    pairs = filter(None, (_PAIR.fullmatch(folder.name) for folder in path.parents[:4]))
    stated = next((pair[2] for pair in pairs if {pair[1], pair[2]} <= {*offered}), None)
    # MuST-C's talks are all in English.
    others = [language for language in offered if language != "en"] or offered
    language = asked if asked in offered else stated or (others[0] if len(others) == 1 else None)
    rest = [name for name in offered if name != language]
    if not offered:
        builder.notes.append(f"{targets.NO_TEXTS}, since no file such as {stem}.en lies beside it")
    elif options.text_column or not language or not rest:
        named = dataclasses.replace(options, text_column=asked or None)
        builder.notes += targets.choice_among(path, language, offered, named)
    elif stated:
        said = f"the target is the translation in {stem}.{language}, not {stem}.{some(rest)}"
        builder.notes.append(assumed(said, "text_column"))
    else:
        said = f"the target is {stem}.{language}, taken for the translation; for the other, pass "
        builder.caution(said, Option("text_column", rest[0]))
    if language and (file := present(path.parent, f"{stem}.{language}")):
        builder.texts = strings(line_each(file, path, len(builder.frames)))
        builder.took(target=file.name)
