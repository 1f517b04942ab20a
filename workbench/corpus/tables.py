"""The Arrow table that a corpus is, and its columns as NumPy arrays or Python lists.

A corpus's table has a row for each item, and these columns. Only `input_length` is always there.

=================  ====================================================================
`id`               Without it, an item is named by its `row`.
`row`              Its row in the corpus as that was read. Without it, its own position.
`input_length`     And `target_length`.
`sentence`         The input of a text corpus; and `text`, the target of any corpus.
`input_ids`        The tokens of those two; and `target_ids`.
`fault`            What a reader found wrong with it, for `check`.
`turned`           For a pair whose direction was assumed, whether it has been turned round.
`column:NAME`      A small field of the manifest, such as the speaker.
=================  ====================================================================
"""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from workbench.arrays import Ints, Ragged, Reals, Strings, strings
from workbench.errors import WorkbenchError
from workbench.text.languages import has_unspaced, words_of

#: An Arrow array, which may be in chunks.
Column = Any
TEXT = pa.large_string()
#: Ten million strings never become Python objects at once.
CHUNK_ROWS = 2000


def column_of(values: Any) -> Column:
    """From a NumPy array, a `Ragged` or a list of strings. NaN becomes null."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, Ragged):
        return pa.LargeListArray.from_arrays(
            values.offsets, values.values.astype(np.int32, copy=False)
        )
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return pa.array(values, from_pandas=True)
    return pa.array(values, TEXT)


def updated(table: pa.Table | None, columns: Mapping[str, Any]) -> pa.Table:
    """With these columns in place of their namesakes. None removes a column."""
    held = {} if table is None else dict(zip(table.column_names, table.columns, strict=True))
    merged = {**held, **columns}
    return pa.table({name: column_of(own) for name, own in merged.items() if own is not None})


def get(table: pa.Table, name: str) -> Column | None:
    return table[name] if table.schema.get_field_index(name) >= 0 else None


def taken(table: pa.Table, rows: Ints) -> pa.Table:
    """`take` first joins the chunks of a column, so for rows in their order `filter` is leaner."""
    if any(column.num_chunks > 1 for column in table.columns) and (np.diff(rows) > 0).all():
        mask = np.zeros(table.num_rows, bool)
        mask[rows] = True
        return table.filter(mask)
    return table.take(rows)


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """End to end, without copying text. A column of several types becomes text."""
    kinds = collections.defaultdict(set)
    for field in (field for schema in {table.schema for table in tables} for field in schema):
        kinds[field.name].add("number" if is_number(field.type) else field.type)
    mixed = {name for name, own in kinds.items() if len(own) > 1}
    if mixed:
        tables = [
            updated(table, {x: coded(table[x]) for x in mixed & {*table.column_names}})
            for table in tables
        ]
    return pa.concat_tables(tables, promote_options="permissive")


def is_text(kind: pa.DataType) -> bool:
    return kind in (TEXT, pa.string(), pa.string_view()) or pa.types.is_dictionary(kind)


def is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration
    return any(test(kind) for test in tests)


def is_opaque(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind).partition("<")[0]


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def as_text(column: Column) -> Column:
    """A missing value is empty, and the values of a list are joined by spaces."""
    if is_list(column.type):
        column = pc.binary_join(column.cast(pa.large_list(TEXT)), pa.scalar(" ", TEXT))
    if column.type != TEXT:
        column = column.cast(TEXT)
    return column.fill_null("") if column.null_count else column


def coded(column: Column) -> Column:
    """As text, with each distinct value kept once."""
    return as_text(column).dictionary_encode()


def to_reals(column: Column) -> Reals:
    """A column of numbers, with NaN for a missing value. A span of time is in seconds."""
    if pa.types.is_duration(column.type):
        return np.asarray(np.asarray(column) / np.timedelta64(1, "s"))
    if column.type == pa.float32():  # by its digits, or 1.23 s would be over 123 frames
        column = column.cast(pa.string())
    return np.asarray(column.cast(pa.float64(), safe=False)).copy()


def to_strings(column: Column) -> Strings:
    array = np.empty(len(column), np.dtypes.StringDType())
    for start in range(0, len(column), 50 * CHUNK_ROWS):
        part = as_text(column.slice(start, 50 * CHUNK_ROWS)).to_pylist()
        array[start : start + len(part)] = part
    return array


def to_ragged(column: Column) -> Ragged:
    """A column of lists of token ids, in which no list is missing."""
    lists = whole(column)
    offsets = lists.offsets.to_numpy()
    return Ragged(lists.flatten().to_numpy(), offsets - offsets[0])


def whole(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def in_chunks(column: Column) -> Iterator[list[Any]]:
    for start in range(0, len(column), CHUNK_ROWS):
        yield column.slice(start, CHUNK_ROWS).to_pylist()


def character_counts(texts: Column) -> Ints:
    return np.asarray(pc.utf8_length(texts), np.int64)


def word_counts(texts: Column) -> Ints:
    counts = [np.empty(0, np.int64)]
    for chunk in in_chunks(texts):
        split = words_of if has_unspaced(chunk) else str.split
        counts.append(np.fromiter(map(len, map(split, chunk)), np.int64, len(chunk)))
    return np.concatenate(counts)


def joined_texts(*parts: Column | str) -> Column:
    """Row by row."""
    texts = (pa.scalar(x, TEXT) if isinstance(x, str) else as_text(column_of(x)) for x in parts)
    return pc.binary_join_element_wise(*texts, pa.scalar("", TEXT))


def mask_of(column: Column) -> NDArray[np.bool_]:
    return np.asarray(column.fill_null(False))


def is_blank(texts: Column) -> NDArray[np.bool_]:
    return np.asarray(np.asarray(pc.binary_length(texts)) == 0)


def repeats(column: Column) -> bool:
    return len(column.unique()) < len(column)


def looked_up(keys: Column, known: Column, values: Column) -> Column:
    """For each key, the last of the `values` that has it among the `known`; or else null."""
    if whole(keys).equals(whole(known)):
        return values
    places = pc.index_in(keys, whole(known)[::-1])
    return values.take(pc.subtract(len(known) - 1, places))


def users_table(
    lengths: Ints,
    ids: Iterable[str] | Column | None,
    target_lengths: ArrayLike | None,
    texts: Column | None = None,
) -> pa.Table:
    if ids is not None and not isinstance(ids, pa.Array | pa.ChunkedArray):
        ids = strings(ids)
    given: dict[str, Any] = {"texts": texts, "target_lengths": target_lengths, "ids": ids}
    for name, values in given.items():
        if values is not None and len(values) != len(lengths):
            raise WorkbenchError(
                f"{len(lengths):,} input lengths but {len(values):,} {name}; give one for each item"
            )
    columns = {"id": ids, "input_length": lengths, "target_length": target_lengths, "text": texts}
    return updated(None, columns)
