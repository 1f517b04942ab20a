"""Flattening nested fields, by one rule for every format.

A list of structs, or a struct of parallel lists, holds the *parts* of a row. If those have times
or audio files, and a text where the row has none, each becomes a row, and inherits the rest.

Each field of a struct becomes a field. The one with its value, such as the `path` of `audio` or the
`text` of `target`, takes the struct's name. Others keep their own where that is free, and where the
struct is about the item itself or the name means nothing to us. The rest are ``struct.field``.
"""

import collections
import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.arrays import Ints
from workbench.corpus import tables
from workbench.corpus.notes import warning
from workbench.corpus.resolver import names
from workbench.corpus.resolver.manifest import Manifest, is_plain
from workbench.corpus.resolver.names import ROLE_OF, key_of
from workbench.corpus.resolver.options import Options
from workbench.corpus.tables import Column
from workbench.errors import WorkbenchError, plural, some
from workbench.messages import Message, Option
from workbench.storage.arrow import CONTENT_FIELDS
from workbench.storage.audio import SUFFIXES

#: What a row says of a whole recording, and so does not hand down to its parts.
_NOT_INHERITED = ("id", "text", "length", "start", "end")
_MOST_SUBSETS = 20
_SAMPLED = 100


def flattened(manifest: Manifest, options: Options) -> tuple[Manifest, Options]:
    """The options are without an `input_column` that only named a list of parts."""
    manifest = _without_structs(manifest, options)
    lists = lists_of_parts(manifest.table, options)
    name = list_of_items(manifest, options)
    if name is not None:
        manifest = _without_structs(_unnested(manifest, name), options)
        inner = (options.input_column or name).removeprefix(name).removeprefix(".")
        options = options.changed(input_column=inner or None)
    elif lists and not options.input_column:
        note = f"each record is one item, and its {some(lists)} are not used; to read those, pass "
        manifest = manifest.with_notes(Message(note, Option("input_column", lists[0])))
    return manifest, options


def _fields_of_parts(kind: pa.DataType) -> list[str]:
    if tables.is_list(kind) and pa.types.is_struct(kind.value_type):
        return list(kind.value_type.names)
    is_parallel = pa.types.is_struct(kind) and all(tables.is_list(one.type) for one in kind)
    return list(kind.names) if is_parallel else []


def lists_of_parts(table: pa.Table, options: Options) -> list[str]:
    """The fields whose parts have times or audio files of their own."""
    found = []
    for field in table.schema:
        keys = {key_of(name) for name in _fields_of_parts(field.type)}
        if not keys:
            continue
        roles = {ROLE_OF.get(key) for key in keys}
        timed = "start" in roles and not roles.isdisjoint(("end", "length"))
        timed |= any(key_of(name) in keys for name in options.start_and_end)
        if timed or any(map(is_audio, _parts(table[field.name].slice(0, _SAMPLED))[0].values())):
            found.append(field.name)
    return found


def list_of_items(manifest: Manifest, options: Options) -> str | None:
    """The field whose parts are the items: the one named, or the one with the texts."""
    table, lists = manifest.table, lists_of_parts(manifest.table, options)
    if options.input_column:
        return next((x for x in lists if f"{options.input_column}.".startswith(f"{x}.")), None)
    keys = {key_of(options.text_column)} if options.text_column else {*names.TEXTS}
    lists = [x for x in lists if x not in manifest.prefixed]
    lists = [x for x in lists if keys & {*map(key_of, _fields_of_parts(table[x].type))}]
    lists = [x for x in lists if key_of(x) in names.SEGMENTS] or lists
    if not lists:
        return None
    has_text = np.zeros(len(table), bool)
    for name in manifest.all(keys):
        has_text |= ~tables.is_blank(manifest.texts(name))
    if not has_text.any() and len(lists) == 1:
        return lists[0]
    only_in_parts = ~has_text & (_parts(table[lists[0]])[1][0] > 0)
    if not only_in_parts.any():
        return None
    raise WorkbenchError(
        f"{manifest.where(int(only_in_parts.argmax()))} has texts in {some(lists)}"
        f"{', though other records have their own' if has_text.any() else ''}; to read only the "
        "parts of one list, name it with ",
        Option("input_column", lists[0]),
        ", and for whole records name their audio",
    )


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
    notes = [f"its items are the {name} of {plural(len(manifest), 'recording')}"]
    if not counts[0].all():
        notes[0] += f", of which {np.count_nonzero(counts[0] == 0):,} gave none"
    if any(np.nansum(manifest.numbers(start)) for start in manifest.all(names.STARTS)):
        note = "its segments' times count from the start of each file, whatever its record's start"
        notes.append(warning(manifest.path, f"{note}; add that to them if they count from there"))
    subsets = _subsets(fields.get("subsets"))
    if len(subsets) > 1:
        note = f"it holds all its subsets; select by one of the columns {some([*subsets], most=12)}"
        notes.append(warning(manifest.path, note))
    columns = {
        field: manifest.table[field].take(rows)
        for field in manifest.fields
        if field != name and ROLE_OF.get(key_of(field)) not in _NOT_INHERITED
    }
    for field, own in fields.items():
        columns[field] = _else_inherited(own, columns.get(field))
    return manifest.with_notes(*notes).changed(
        table=pa.table(columns | subsets),
        where=lambda row: (
            f"{manifest.where(int(rows[row]))}, segment {row - firsts[rows[row]] + 1}"
        ),
        embedded={x: one._replace(are_recordings=True) for x, one in manifest.embedded.items()},
        is_unnested=True,
    )


def _else_inherited(own: Column, inherited: Column | None) -> Column:
    """A part's own value, or its record's where it has none."""
    if inherited is None or not own.null_count or not is_plain(inherited.type):
        return own
    if own.null_count == len(own):
        return inherited
    if own.type == inherited.type or all(tables.is_number(x.type) for x in (own, inherited)):
        return pc.coalesce(own, inherited)
    return _first_filled([own, inherited]) if is_plain(own.type) else own


def _first_filled(columns: list[Column]) -> Column:
    texts = map(tables.as_text, columns)
    return functools.reduce(lambda x, y: pc.if_else(tables.is_blank(x), y, x), texts)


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


def _without_structs(manifest: Manifest, options: Options) -> Manifest:
    """Those of parallel lists stay, if they hold parts."""
    lists = lists_of_parts(manifest.table, options)
    flat: list[tuple[str, Column]] = []
    structs: list[tuple[str, Column]] = []
    prefixed = set(manifest.prefixed)
    for name, column in zip(manifest.fields, manifest.table.columns, strict=True):
        is_struct = pa.types.is_struct(column.type) and name not in lists
        (structs if is_struct else flat).append((name, column))
    structs.sort(key=lambda struct: ROLE_OF.get(key_of(struct[0])) != "input")
    holders = collections.Counter(name for _, struct in structs for name in struct.type.names)
    for parent, struct in structs:  # which grows by the structs within them
        fields = dict(zip(struct.type.names, struct.flatten(), strict=True))
        keys = {key_of(name) for name, own in flat if own.null_count < len(own)}
        roles = {ROLE_OF[key] for key in keys if key in ROLE_OF}
        if {"start", "end"} <= roles:  # a length in a struct is then the recording's
            roles.add("length")
        value = _take_value(parent, fields, manifest)
        is_file = value is not None and _may_name_a_file(parent, struct.type)
        is_input = parent in manifest.embedded or (is_file and "input" not in roles)
        is_about_item = is_input or key_of(parent) in names.WRAPPERS
        if value is not None:
            flat.append((parent, value))
        for name, column in fields.items():
            is_free = key_of(name) not in keys and ROLE_OF.get(key_of(name)) not in roles
            is_reserved = parent == "translation" or (
                value is not None and name in (*CONTENT_FIELDS, *names.FILE_FIELDS)
            )
            # A `noise.start` must not cut the speech, nor a `hypothesis.text` be learnt.
            has_meaning = names.has_meaning(name) or _fields_of_parts(column.type)
            is_harmless = not has_meaning and holders[name] < 2
            if is_reserved or not is_free or not (is_about_item or is_harmless):
                name = f"{parent}.{name}"
                prefixed.add(name)
            (structs if pa.types.is_struct(column.type) else flat).append((name, column))
    return manifest.changed(table=_without_twins(manifest, flat), prefixed=frozenset(prefixed))


def _take_value(parent: str, fields: dict[str, Column], manifest: Manifest) -> Column | None:
    """Remove from a struct's fields what the struct stands for, and return that."""
    if parent in manifest.embedded:
        return fields.pop(next(name for name in CONTENT_FIELDS if name in fields))
    files = (name for name in names.FILE_FIELDS if name in fields and is_audio(fields[name]))
    usual = names.VALUE_FIELDS.get(key_of(parent), files)
    found = [name for name in usual if name in fields and is_plain(fields[name].type)]
    if len(found) < 2:
        return fields.pop(found[0]) if found else None
    # Records may differ in which of them they have.
    return _first_filled([fields.pop(found[0]), *(fields[name] for name in found[1:])])


def _may_name_a_file(name: str, struct: pa.DataType) -> bool:
    has_file = not {*struct.names}.isdisjoint(names.FILE_FIELDS)
    return has_file and ROLE_OF.get(key_of(name)) in (None, "input")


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
