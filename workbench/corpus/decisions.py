"""A file of decisions on a corpus's items: to keep, to drop or to correct each.

An item is known by its id and its text, since ids such as line numbers recur in other corpora.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import filelock
import msgspec

from workbench.arrays import Ints
from workbench.errors import WorkbenchError, plural, some, warn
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
        if (self.action == "correct") != bool(self.text and self.text.strip()):
            raise ValueError('"correct" needs a text, and no other action takes one')


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    decisions: list[Decision]


class Changes(NamedTuple):
    """By the items' positions."""

    dropped: list[int]
    corrected: dict[int, str]
    #: The ids that are to be dropped or corrected, and that the corpus lacks.
    absent: list[str]

    def checked(self, name: str, path: PathLike) -> tuple[list[int], dict[int, str]]:
        """A part of the reviewed corpus lacks some ids, but so does a file with a slip in it."""
        lacks = f"{name} lacks {plural(len(self.absent), 'item')} of {path}: {some(self.absent)}"
        if self.absent and not (self.dropped or self.corrected):
            raise WorkbenchError(f"{lacks}, so it would change nothing; is it of another corpus?")
        if self.absent:
            warn(lacks)
        return self.dropped, self.corrected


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
            if decision:
                decisions[key] = decision
            else:
                decisions.pop(key, None)
            lines = b",\n".join(msgspec.json.encode(one) for one in decisions.values())
            write_whole(path, b'{"version": %d, "decisions": [\n%b\n]}\n' % (VERSION, lines))
    except OSError as error:
        raise WorkbenchError(f"cannot write {path}: {error.strerror or error}") from error
    return decisions


def changes(
    path: PathLike, ids: list[str], texts: list[str], parts: Mapping[str, Ints], name: str
) -> Changes:
    """For the corpus `name`, which has these `parts` if it is a mixture.

    An item's decisions apply in the file's order, since a later review may have judged what an
    earlier one corrected.
    """
    items = list(zip(range(len(ids)), ids, texts, strict=True))
    for part, own in parts.items():  # a mixture puts that name before ids that are line numbers
        renamed = (i for i in own.tolist() if ids[i].startswith(f"{part}/"))
        items += [(i, ids[i].removeprefix(f"{part}/"), texts[i]) for i in renamed]
    by_id = defaultdict[str, list[Decision]](list)
    for one in load(path).values():
        by_id[one.id].append(one)
    found, present, known = Changes([], {}, []), set(), set()
    for place, item, text in items:
        for one in by_id.get(item, ()):
            present.add(item)
            if text in (one.was, one.text):
                known.add(item)
            if text == one.was and one.action == "drop":
                found.dropped.append(place)
            elif text == one.was and one.text:
                text = found.corrected[place] = one.text
    if stale := sorted(present - known):
        raise WorkbenchError(
            f"{path} has decisions on {plural(len(stale), 'item')} whose text in {name} is not the "
            f"one that was judged: {some(stale)}. If it is the same corpus, remove their lines"
        )
    acted_on = (item for item, own in by_id.items() if any(x.action != "keep" for x in own))
    found.absent.extend(item for item in acted_on if item not in present)
    return found
