"""The notes in which a corpus says what was assumed while it was read."""

import os
from pathlib import Path

from workbench.errors import warn
from workbench.messages import Message, Option, Part
from workbench.storage.watching import dependencies


def short_name(path: Path | None) -> str:
    """The last two parts of a path, since most corpora are called train or data.json."""
    return "table" if path is None else "/".join(Path(os.path.abspath(path)).parts[1:][-2:])


def assumed(what: str, *options: str) -> Message:
    """The note of a guess, with the arguments of `read` that overrule it."""
    either = [part for name in options for part in (" or ", Option(name))][1:]
    return Message(f"{what}; pass ", *either, " if that is wrong")


def warning(origin: Path | str | None, *note: Part) -> Message:
    """A note that is also a warning, each time that the corpus is read."""
    message = Message(f"{origin if isinstance(origin, str) else short_name(origin)}: ", *note)
    dependencies().warnings.append(message)
    warn(message)
    return Message(*note)
