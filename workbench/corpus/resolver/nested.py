"""Flattening nested fields, by one rule for every format.

A list of structs, or a struct of parallel lists, holds the *parts* of a row. If those have times
or audio files, and a text where the row has none, each becomes a row, and inherits the rest.

Each field of a struct becomes a field. It keeps its own name where that is free and safe, and is
otherwise ``struct.field``.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.arrays import Ints
from workbench.corpus import tables
from workbench.corpus.notes import warning
from workbench.corpus.resolver import names
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.names import ROLE_OF, key_of
from workbench.corpus.resolver.options import Options
from workbench.corpus.tables import Column
from workbench.errors import WorkbenchError, plural, some
from workbench.messages import Message, Option
from workbench.storage.arrow import CONTENT_FIELDS
from workbench.storage.audio import SUFFIXES

#: The fields of a struct that may name its file.
_FILE_FIELDS = ("file", "path", "files")
#: What a row says of a whole recording, and so does not hand down to its parts.
_NOT_INHERITED = ("id", "text", "length", "start", "end")
#: The roles that the field of any struct may have. A `noise.start` must not cut the speech.
_SAFE_ROLES = (None, "text", "length", *names.COLUMNS)
_MOST_SUBSETS = 20
_SAMPLED = 100


def flattened(manifest: Manifest, options: Options) -> tuple[Manifest, Options]:
    """The options are without an `input_column` that only named a list of parts."""
    lists = lists_of_parts(manifest.table)
    name = list_of_items(manifest.table, lists, options)
    if name is not None:
        manifest = _unnested(manifest, name)
        inner = (options.input_column or name).removeprefix(name).removeprefix(".")
        options = options.changed(input_column=inner or None)
    elif lists and not options.input_column:
        note = f"each record is one item, and its {some(lists)} are not used; to read those, pass "
        manifest = manifest.with_notes(Message(note, Option("input_column", lists[0])))
    return manifest.changed(table=_without_twins(manifest, _without_structs(manifest))), options


def _fields_of_parts(kind: pa.DataType) -> list[str]:
    if tables.is_list(kind) and pa.types.is_struct(kind.value_type):
        return list(kind.value_type.names)
    is_parallel = pa.types.is_struct(kind) and all(tables.is_list(one.type) for one in kind)
    return list(kind.names) if is_parallel else []


def lists_of_parts(table: pa.Table) -> list[str]:
    """The fields whose parts have times or audio files of their own."""
    found = []
    for field in table.schema:
        roles = {ROLE_OF.get(key_of(name)) for name in _fields_of_parts(field.type)}
        if not roles:
            continue
        timed = "start" in roles and not roles.isdisjoint(("end", "length"))
        if timed or any(map(is_audio, _parts(table[field.name].slice(0, _SAMPLED))[0].values())):
            found.append(field.name)
    return found


def list_of_items(table: pa.Table, lists: list[str], options: Options) -> str | None:
    """The one of these whose parts are the items: the one named, or the one with the texts."""
    named = (options.input_column or "").partition(".")[0]
    if named in lists:
        return named
    keys = [key_of(options.text_column)] if options.text_column else names.TEXTS
    own = (table[name].slice(0, _SAMPLED) for name in table.column_names if key_of(name) in keys)
    if options.input_column or not lists or any(map(_has_text, own)):
        return None
    with_texts = (x for x in lists if {*map(key_of, _fields_of_parts(table[x].type))} & {*keys})
    return next(with_texts, None)


def _has_text(column: Column) -> bool:
    return tables.is_text(column.type) and not tables.is_blank(tables.as_text(column)).all()


def is_audio(column: Column) -> bool:
    """Whether its first value names an audio file."""
    kind = column.type.value_type if tables.is_list(column.type) else column.type
    if tables.is_text(kind):
        first = tables.as_text(column.slice(0, _SAMPLED).drop_null()[:1])
    else:
        first = []
    return any(cell.as_py().strip().lower().endswith(SUFFIXES) for cell in first)


def _parts(column: Column) -> tuple[dict[str, Column], list[Ints]]:
    """The fields of all rows' parts, and by each list the number of parts in each row."""
    if tables.is_list(column.type):
        lists, fields = [column], pc.list_flatten(column).flatten()
    else:
        lists = column.flatten()
        fields = [pc.list_flatten(one) for one in lists]
    counts = [np.asarray(pc.list_value_length(one).fill_null(0), np.int64) for one in lists]
    return dict(zip(_fields_of_parts(column.type), fields, strict=True)), counts


def _unnested(manifest: Manifest, name: str) -> Manifest:
    fields, counts = _parts(manifest.table[name])
    uneven = np.ptp(counts, axis=0) > 0
    if uneven.any():
        raise WorkbenchError(
            f"{manifest.where(int(uneven.argmax()))}: the lists in {name} differ in length; "
            "give each a value for every part"
        )
    rows = np.repeat(np.arange(len(manifest)), counts[0])
    firsts = np.cumsum(counts[0]) - counts[0]
    inherited = [
        field
        for field in manifest.fields
        if field != name
        and field not in fields
        and ROLE_OF.get(key_of(field)) not in _NOT_INHERITED
    ]
    notes = [f"its items are the {name} of {plural(len(manifest), 'recording')}"]
    if any(np.nansum(manifest.numbers(start)) for start in manifest.all(names.STARTS)):
        note = "its segments' times count from the start of each file, whatever its record's start"
        notes.append(warning(manifest.path, f"{note}; add that to them if they count from there"))
    subsets = _subsets(fields.get("subsets"))
    if len(subsets) > 1:
        note = f"it holds all its subsets; select by one of the columns {some([*subsets], most=12)}"
        notes.append(warning(manifest.path, note))
    shared = {field: manifest.table[field].take(rows) for field in inherited}
    return manifest.with_notes(*notes).changed(
        table=pa.table(shared | fields | subsets),
        where=lambda row: (
            f"{manifest.where(int(rows[row]))}, segment {row - firsts[rows[row]] + 1}"
        ),
        embedded={x: one._replace(are_recordings=True) for x, one in manifest.embedded.items()},
        is_unnested=True,
    )


def _subsets(lists: Column | None) -> dict[str, Column]:
    """A field of true or false for each subset that GigaSpeech and WenetSpeech list."""
    if lists is None or not (tables.is_list(lists.type) and tables.is_text(lists.type.value_type)):
        return {}
    listed = [own or () for own in lists.to_pylist()]
    subsets = sorted({name for own in listed for name in own if name})
    if len(subsets) > _MOST_SUBSETS:
        return {}
    return {
        "subset_" + re.sub(r"\W", "", x): pa.array([x in own for own in listed]) for x in subsets
    }


def _without_structs(manifest: Manifest) -> list[tuple[str, Column]]:
    pending = list(zip(manifest.fields, manifest.table.columns, strict=True))
    flat = [(name, own) for name, own in pending if not pa.types.is_struct(own.type)]
    structs = [(name, own) for name, own in pending if pa.types.is_struct(own.type)]
    structs.sort(key=lambda struct: ROLE_OF.get(key_of(struct[0])) != "input")
    for parent, struct in structs:  # which grows by the structs within them
        fields = dict(zip(struct.type.names, struct.flatten(), strict=True))
        keys = {key_of(name) for name, own in flat if own.null_count < len(own)}
        roles = {ROLE_OF[key] for key in keys if key in ROLE_OF}
        content = _content_field(parent, fields, manifest)
        is_input = content is not None and (parent in manifest.embedded or "input" not in roles)
        is_trusted = is_input or key_of(parent) in names.WRAPPERS
        for name, column in fields.items():
            key = key_of(name)
            role = "channel" if key in names.CHANNELS else ROLE_OF.get(key)
            is_free = key not in keys and role not in roles
            is_reserved = parent == "translation" or (
                content and name in (*CONTENT_FIELDS, *_FILE_FIELDS)
            )
            if name == content:
                name = parent
            elif is_reserved or not is_free or not (is_trusted or role in _SAFE_ROLES):
                name = f"{parent}.{name}"
            (structs if pa.types.is_struct(column.type) else flat).append((name, column))
    return flat


def _content_field(parent: str, fields: dict[str, Column], manifest: Manifest) -> str | None:
    """The field that holds or names the audio of a struct, and so takes the struct's name."""
    if parent in manifest.embedded:
        return next(name for name in CONTENT_FIELDS if name in fields)
    is_input = ROLE_OF.get(key_of(parent)) == "input"
    files = (name for name in _FILE_FIELDS if name in fields)
    return next((name for name in files if is_input or is_audio(fields[name])), None)


def _without_twins(manifest: Manifest, fields: list[tuple[str, Column]]) -> pa.Table:
    """Records may spell one key in several ways, as long as none gives it two values."""
    merged: dict[str, Column] = {}
    spellings: dict[str, str] = {}
    for name, column in fields:
        key = key_of(name)
        name = spellings.setdefault(key, name) if key in ROLE_OF else name
        if name not in merged:
            merged[name] = column
        elif key in ROLE_OF:
            first, second = (own.cast(tables.TEXT) for own in (merged[name], column))
            if pc.any(pc.not_equal(first, second)).as_py():
                raise WorkbenchError(f"{manifest} has two columns called {key}; rename one of them")
            merged[name] = pc.coalesce(first, second)
    return pa.table(merged)
