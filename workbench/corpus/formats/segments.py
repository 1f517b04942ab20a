"""Records of recordings that each list their segments, as GigaSpeech's and WenetSpeech's do."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.guess import fields, inputs, names
from workbench.corpus.formats.guess.small_fields import set_aside
from workbench.corpus.formats.record_columns import manifest_of
from workbench.corpus.manifests.builder import alerted, noted
from workbench.corpus.manifests.manifest import column_key
from workbench.corpus.manifests.options import Options
from workbench.errors import WorkbenchError, plural, some
from workbench.messages import Message, Option

Record = dict[str, Any]
Where = Callable[[int], str]
#: What describes a whole recording, and so is not handed down to its segments.
_OF_THE_WHOLE = {*names.IDS, *names.TEXTS, *names.LENGTHS, *names.STARTS, *names.ENDS}
_MOST_SUBSETS = 20


def _lists_of_segments(records: list[Record]) -> dict[str, list[Record]]:
    """The fields that list objects with a start and an end, each with some such objects."""
    found: dict[str, list[Record]] = {}
    for record in records[:100]:
        for key, value in record.items():
            if isinstance(value, list) and value and isinstance(value[0], dict):
                keys = {*map(column_key, value[0])}
                if keys & names.STARTS.keys() and keys & {*names.ENDS, *names.LENGTHS}:
                    found.setdefault(key, []).extend(x for x in value[:100] if isinstance(x, dict))
    return found


def field_of_items(records: list[Record], options: Options) -> str | None:
    """The list whose segments are the items: the one named, or else the one with the texts."""
    found = _lists_of_segments(records)
    if options.input_column or not found:
        return options.input_column if options.input_column in found else None
    texts = {column_key(options.text_column)} if options.text_column else {*names.TEXTS}

    def has_text(record: Record) -> bool:
        return any(column_key(k) in texts and isinstance(v, str) and v for k, v in record.items())

    if any(map(has_text, records[:100])):
        return None
    return next((field for field, some_of in found.items() if any(map(has_text, some_of))), None)


def read(path: Path, records: list[Record], where: Where, field: str, options: Options) -> Corpus:
    flat, where = _flattened(records, field, where)
    subsets = _mark_subsets(flat)
    if options.input_column == field:
        options = dataclasses.replace(options, input_column=None)
    options = inputs.with_audio_field(flat[0], options)
    manifest = manifest_of(path, flat, where, options)
    if (ids := manifest.first(names.IDS)) and len(set(manifest.texts(ids).tolist())) < len(flat):
        manifest = set_aside(manifest, [ids])  # they count within each recording
    corpus = fields.interpret(manifest, options)
    notes = [f"its items are the {field} of {plural(len(records), 'recording')}"]
    if any(column_key(key) in names.STARTS and value for x in records for key, value in x.items()):
        said = "its segments' times count from the start of each file, whatever its record's start"
        notes.append(alerted(path, f"{said}; add that to them if they count from there"))
    if len(subsets) > 1:
        said = f"it holds all its subsets; select by one of the columns {some(subsets, most=12)}"
        notes.append(alerted(path, said))
    return noted(corpus, *notes)


def unused(records: list[Record], options: Options) -> list[str]:
    """The note of records that are items themselves, though they list segments."""
    if options.input_column or not (found := [*_lists_of_segments(records)]):
        return []
    said = f"each record is one item, and its {some(found)} are not used; to read those, pass "
    return [Message(said, Option("input_column", found[0]))]


def _flattened(records: list[Record], field: str, where: Where) -> tuple[list[Record], Where]:
    """A record for each segment, with the fields of its recording."""
    flat, places = list[Record](), list[tuple[int, int]]()
    for row, record in enumerate(records):
        segments = record.get(field) or []
        if not isinstance(segments, list) or not all(isinstance(x, dict) for x in segments):
            raise WorkbenchError(f"{where(row)}: {field} must be a list of objects")
        shared = {
            key: value
            for key, value in record.items()
            if key != field and column_key(key) not in _OF_THE_WHOLE
        }
        flat += (shared | segment for segment in segments)
        places += ((row, number) for number in range(1, len(segments) + 1))
    return flat, lambda row: f"{where(places[row][0])}, segment {places[row][1]}"


def _mark_subsets(segments: list[Record]) -> list[str]:
    """Give each segment a true or false field for each of the subsets that these corpora list."""
    held = [own if isinstance(own := x.get("subsets"), list) else [] for x in segments]
    subsets = sorted({name for own in held for name in own if isinstance(name, str)})
    if len(subsets) > _MOST_SUBSETS:
        return []
    fields = {name: "subset_" + re.sub(r"\W", "", name) for name in subsets}
    for segment, own in zip(segments, held, strict=True):
        segment.update({field: name in own for name, field in fields.items()})
    return [*fields.values()]
