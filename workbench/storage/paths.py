"""Finding the files that a manifest names, from another folder or after a move."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.messages import Option
from workbench.storage.audio import SUFFIXES, run_command
from workbench.storage.reading import MissingFileError
from workbench.storage.watching import dependencies, rely_on

#: How far above a manifest its recipe's root may be.
_LEVELS = 6
#: Where corpora keep audio that their manifest names without any folder.
_AUDIO_FOLDERS = ("clips", "wavs", "wav", "audio", "sph")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_MOST_REMEMBERED = 4096


class NotAllowedError(WorkbenchError):
    """An item is a command or an address, and so was left alone."""


def is_command(entry: str) -> bool:
    return entry.endswith("|")


def _plain(written: str) -> str:
    return os.path.expanduser(written.removeprefix("file://").replace("\\", "/"))


def _has_entries(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(entries)
    except OSError:
        return False


@dataclass(frozen=True)
class Locator:
    """Turns a path as written into a file. It holds absolute folders, so it survives a chdir."""

    bases: tuple[str, ...]
    #: Where commands run.
    workdir: str
    allow_commands: bool = False

    @classmethod
    def near(cls, folder: Path | None, root: Path | None, allow_commands: bool) -> "Locator":
        """For a manifest in `folder`, whose paths may start there, above it, or here."""
        if root:
            return cls((str(root),), str(root), allow_commands)
        bases = [*([folder, *folder.resolve().parents[:_LEVELS]] if folder else []), Path.cwd()]
        dependencies().workdir = os.getcwd()
        # Kaldi and ESPnet recipes run their commands from the folder that holds path.sh.
        recipe = next((base for base in bases if os.path.isfile(base / "path.sh")), Path.cwd())
        return cls(tuple(dict.fromkeys(map(str, bases))), str(recipe), allow_commands)

    @classmethod
    def within(cls, folder: Path) -> "Locator":
        return cls((str(folder),), str(folder))

    def find(self, written: str) -> str:
        """The one file that `written` can mean, keeping as much of its path as possible."""
        try:
            found = self._find(written)
        except MissingFileError:
            dependencies().missing.append((self, written))
            raise
        rely_on(found)
        return found

    def holds(self, written: str) -> bool:
        """Whether there is any file that `written` can mean."""
        try:
            return bool(self.find(written))
        except WorkbenchError as error:
            return not isinstance(error, MissingFileError)

    def ending_of(self, stem: str) -> str | None:
        """What makes a name that of an audio file which is there; None if nothing does.

        Of the many files that are not found, an index depends only on the first folder.
        """
        rely_on(self.bases[0])
        is_whole = stem.lower().endswith(SUFFIXES)  # even so, CVSS has x.mp3.wav
        for ending in ("", *SUFFIXES) if is_whole else SUFFIXES:
            try:
                rely_on(self._find(stem + ending))
            except (MissingFileError, NotAllowedError):
                continue
            return ending
        return None

    def _find(self, written: str) -> str:
        if written.startswith("/") and os.path.exists(written):
            return written
        path = _plain(written)
        if _URL.match(path):
            raise NotAllowedError(f"{written} is a URL and is never fetched; download it first")
        parent, name = os.path.split(path)
        for folders in self._folders(parent):
            found = [f"{folder}/{name}" for folder in folders if os.path.isfile(f"{folder}/{name}")]
            if len(found) > 1 and not all(os.path.samefile(found[0], path) for path in found):
                raise WorkbenchError(
                    f"{written} could be {' or '.join(found)}; "
                    "give the folder that the paths start from as ",
                    Option("root"),
                )
            if found:
                return found[0]
        raise MissingFileError(
            f"cannot find {written or 'a path for it'} from {self.bases[0]}; "
            "give the folder that holds it as ",
            Option("root"),
        )

    def is_stale(self, written: str) -> bool:
        """Whether the folders in `written` lead to no file as they stand."""
        path = _plain(written)
        return "/" in path and not any(os.path.exists(os.path.join(b, path)) for b in self.bases)

    def run(self, entry: str) -> bytes:
        if not self.allow_commands:
            raise NotAllowedError(
                f"`{entry}` is a command, and commands are not run unless you trust the corpus "
                "and read it with ",
                Option("allow_commands", True),
            )
        dependencies().ran_commands = True
        return run_command(entry[:-1].strip(), self.workdir)

    @functools.cached_property
    def _remembered(self) -> dict[str, list[list[str]]]:
        return {}

    def _folders(self, parent: str) -> list[list[str]]:
        """The folders that `parent` may stand for, in groups that are equally likely."""
        known = self._remembered.get(parent)
        if known is not None:
            return known
        groups = [self._under_bases(parent)]
        if not parent:
            groups += map(self._under_bases, _AUDIO_FOLDERS)
        elif not groups[0] or len(self.bases) == 1 or not any(map(_has_entries, groups[0])):
            # While a folder is in use where it was, a namesake elsewhere is another file.
            parts = [part for part in parent.split("/") if part]
            groups += (self._under_bases("/".join(parts[k:])) for k in range(len(parts) + 1))
        if len(self._remembered) >= _MOST_REMEMBERED:
            self._remembered.clear()
        groups = self._remembered[parent] = [group for group in groups if group]
        return groups

    def _under_bases(self, tail: str) -> list[str]:
        joined = (os.path.join(base, tail) for base in self.bases)
        return list(dict.fromkeys(os.path.realpath(path) for path in joined if os.path.isdir(path)))
