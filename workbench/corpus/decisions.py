"""A file of decisions on a corpus's items: to keep, to drop or to correct each.

An item is known by its id and its text, since ids such as line numbers recur in other corpora.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import filelock
import msgspec

from workbench.errors import WorkbenchError, plural, some
from workbench.files import PathLike, require_version, write_whole

VERSION = 1
Action = Literal["keep", "drop", "correct"]


class Decision(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    id: str
    action: Action
    #: The transcript or target that was judged.
    was: str
    #: What "correct" puts in its place.
    text: str | None = None

    def __post_init__(self) -> None:
        if (self.action == "correct") != (self.text is not None):
            raise ValueError('"correct" needs a text, and no other action takes one')


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    decisions: list[Decision]


class Changes(NamedTuple):
    """By the items' positions."""

    dropped: list[int]
    corrected: dict[int, str]


#: By an item's id and text.
Decisions = dict[tuple[str, str], Decision]


def load(path: PathLike) -> Decisions:
    path = Path(path).expanduser()
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and "decisions" in content:
            require_version(path, content.get("version"), VERSION)
        listed = msgspec.convert(content, _File).decisions
    except OSError as error:
        raise WorkbenchError(f"cannot read the decisions in {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise WorkbenchError(f"{path} is not a file of decisions: {error}") from error
    decisions = {(one.id, one.was): one for one in listed}
    if twice := [one.id for one in listed if decisions[one.id, one.was] != one]:
        raise WorkbenchError(f"{path} has different decisions on {some(twice)}; leave one for each")
    return decisions


def save(path: Path, key: tuple[str, str], decision: Decision | None) -> Decisions:
    """Put in one decision, or take it back. What others have saved meanwhile stays."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(f".{path.name}.lock"), 10):
            decisions = load(path) if path.exists() else {}
            decisions.pop(key, None)
            if decision:
                decisions[key] = decision
            lines = b",\n".join(msgspec.json.encode(one) for one in decisions.values())
            write_whole(path, b'{"version": %d, "decisions": [\n%b\n]}\n' % (VERSION, lines))
    except OSError as error:
        raise WorkbenchError(f"cannot write {path}: {error.strerror or error}") from error
    return decisions


def changes(path: PathLike, items: Iterable[tuple[str, str]], name: str) -> Changes:
    """For the (id, text) of each item of the corpus `name`, which may be a part of the reviewed."""
    decisions, places = load(path), defaultdict[str, list[tuple[int, str]]](list)
    wanted = {item for item, _ in decisions}
    for place, (item, text) in enumerate(items):
        if item in wanted:
            places[item].append((place, text))
    if decisions and not places:
        raise WorkbenchError(
            f"{name} has none of the items in {path}, such as {some(sorted(wanted), most=3)}; "
            "those decisions are on another corpus"
        )
    found, stale = Changes([], {}), []
    for one in decisions.values():
        own = places.get(one.id, [])
        judged = [place for place, text in own if text == one.was]
        if one.action == "drop":
            found.dropped.extend(judged)
        elif one.text is not None:
            found.corrected.update(dict.fromkeys(judged, one.text))
        is_known = any(text == one.text or (one.id, text) in decisions for _, text in own)
        if own and not is_known:
            stale.append(one.id)
    if stale:
        raise WorkbenchError(
            f"{path} has decisions on {plural(len(stale), 'item')} whose text in {name} is not the "
            f"one that was judged: {some(stale)}. If it is the same corpus, remove their lines"
        )
    return found
