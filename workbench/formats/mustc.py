"""MuST-C and mTEDx: a YAML list of segments, and a file of sentences for each language."""

import re
from pathlib import Path
from typing import Any

from workbench.corpus.corpus import Corpus
from workbench.corpus.notes import assumed, warning
from workbench.corpus.resolver import names, targets
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.options import Options
from workbench.corpus.resolver.resolve import resolve
from workbench.errors import WorkbenchError, some
from workbench.formats.json_tables import table_of
from workbench.formats.text import endings_beside, line_each, stem_of
from workbench.messages import Option
from workbench.storage.reading import present

_PAIR = re.compile(r"([a-z]{2,3})-([a-z]{2,3})")


def read_records(path: Path, records: Any, options: Options) -> Corpus:
    if not isinstance(records, list) or not records or not all(map(_is_flat, records)):
        raise WorkbenchError(
            f"{path} is neither a list of flat records, as MuST-C's is, nor NeMo's input_cfg; "
            "write its records as JSON Lines, or if it is a toolkit's config, open it with "
            "wb.from_toolkit"
        )
    manifest = Manifest(
        table_of(records), path, lambda row: f"{path}, record {row + 1}", untyped=True
    )
    if manifest.first((*names.TEXTS, names.key_of(options.text_column or ""))):
        return resolve(manifest, options)
    language, notes = _target_language(path, options)
    file = present(path.parent, f"{stem_of(path)}.{language}") if language else None
    if file is not None:
        manifest = manifest.with_field("text", line_each(file, path, len(manifest)), file.name)
    return resolve(manifest.with_notes(*notes), options.changed(text_column=None))


def _is_flat(record: object) -> bool:
    return isinstance(record, dict) and all(isinstance(x, str) for x in record.values())


def _target_language(path: Path, options: Options) -> tuple[str | None, list[str]]:
    """And the notes on it. The folder, as in ``en-de/data/train/txt``, may say which it is."""
    stem, offered = stem_of(path), endings_beside(path)
    if not offered:
        return None, [f"it has no texts, since no file such as {stem}.en lies beside it"]
    asked = (options.text_column or "").removeprefix(f"{stem}.") or None
    pairs = filter(None, (_PAIR.fullmatch(folder.name) for folder in path.parents[:4]))
    stated = next((pair[2] for pair in pairs if {pair[1], pair[2]} <= {*offered}), None)
    # MuST-C's talks are all in English.
    others = [language for language in offered if language != "en"] or offered
    language = asked if asked in offered else stated
    if language is None and len(others) == 1:
        language = others[0]
    rest = [name for name in offered if name != language]
    if asked or not language or not rest:
        return language, targets.choice_among(path, language, offered, asked)
    if stated:
        note = f"the target is the translation in {stem}.{language}, not {stem}.{some(rest)}"
        return language, [assumed(note, "text_column")]
    note = f"the target is {stem}.{language}, taken for the translation; for the other, pass "
    return language, [warning(path, note, Option("text_column", rest[0]))]
