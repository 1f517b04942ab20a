"""What became of each key of an imported setting."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.errors import some

USED, DEFAULT, ASIDE = "used", "default", "left aside"
#: Why most keys of a whole config are left aside.
UNRELATED = "no effect on training batches is known"
NOT_READ = "it may shape batches, and is not read"
_LONGEST_VALUE = 60


class Row(NamedTuple):
    key: str
    value: Any
    status: str
    #: Where it was written, or whose default it is.
    source: str
    #: Why it was left aside.
    why: str = ""


def in_words(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """A label and a line for each status and source, without the defaults that are off."""

    def group(row: Row) -> tuple[int, bool, str]:
        return (USED, DEFAULT, ASIDE).index(row.status), row.why == UNRELATED, row.why or row.source

    shown = [r for r in rows if r.why != NOT_READ and (r.status != DEFAULT or _is_set(r.value))]
    lines = []
    for (status, unrelated, reason), members in itertools.groupby(sorted(shown, key=group), group):
        if unrelated:
            keys = some(list(dict.fromkeys(row.key for row in members)), most=6)
        else:
            keys = ", ".join(f"{row.key}={_short(row.value)}" for row in members)
        lines.append((("Used", "Default", "Left aside")[status], f"{keys} ({reason})"))
    return lines


def _is_set(value: Any) -> bool:
    return value is not None and value != []


def _short(value: Any) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"
