"""Which of a manifest's fields become a corpus's columns, and under which names."""

from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from workbench.corpus import tables
from workbench.corpus.resolver import names
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.numbers import typed
from workbench.corpus.tables import Column

#: A field of text is small if its first values have no more characters than this on average.
_SMALL_CHARACTERS = 100
_SAMPLED = 1000


def is_small(column: Column) -> bool:
    kind = column.type
    if pa.types.is_nested(kind) or pa.types.is_null(kind) or tables.is_opaque(kind):
        return False
    if not tables.is_text(column.type):
        return True
    first = tables.as_text((column.drop_null() if column.null_count else column).slice(0, _SAMPLED))
    return bool(tables.character_counts(first).sum() <= _SMALL_CHARACTERS * len(first))


def small_fields(manifest: Manifest, used: Collection[str | None]) -> dict[str, Column | None]:
    """All but the `used` ones, with None for one that is not small.

    Speaker, language and task go by those names, and are text of any size, since some corpora
    name a speaker by a long hash.
    """
    usual = {column: manifest.first(keys) for column, keys in names.COLUMNS.items()}
    columns: dict[str, Column | None] = {
        column: manifest.texts(name) for column, name in usual.items() if name
    }
    skipped = {*used, *usual.values(), *manifest.embedded, *columns, ""}
    for name in manifest.fields:
        if name not in skipped:
            column = manifest.table[name]
            columns[name] = kept(column, untyped=manifest.untyped and _may_be_number(name))
    return columns


def _may_be_number(name: str) -> bool:
    role = names.ROLE_OF.get(names.key_of(name))
    return role not in ("id", "input", "text", *names.COLUMNS)


def kept(column: Column, *, untyped: bool = False) -> Column | None:
    """As whole numbers, floats, booleans or text; None if it is not small."""
    if not is_small(column):
        return None
    if untyped:
        column = typed(tables.as_text(column))
    if pa.types.is_boolean(column.type):
        return column
    if pa.types.is_integer(column.type):
        # Beside a missing value it would become a float, which holds 53 bits.
        largest = max(map(abs, filter(None, pc.min_max(column).as_py().values())), default=0)
        is_exact = largest < (2**53 if column.null_count else 2**63)
        return column.cast(pa.int64()) if is_exact else tables.as_text(column)
    if tables.is_number(column.type):
        return tables.column_of(tables.to_reals(column))
    return tables.as_text(column)


def all_kept(fields: Mapping[str, Column]) -> dict[str, Column | None]:
    return {
        name: tables.as_text(own) if name == "speaker" else kept(own)
        for name, own in fields.items()
    }
