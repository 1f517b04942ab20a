"""The transcripts of a folder of audio: a file for each clip, or one list of ids and texts."""

import os
import re
from pathlib import Path

from workbench.corpus.manifests.builder import CorpusBuilder
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.paths import Locator
from workbench.corpus.manifests.transcripts import transcript_in
from workbench.errors import plural, some
from workbench.messages import Message, Option
from workbench.storage.audio import SUFFIXES
from workbench.storage.lines import read_rows
from workbench.storage.watching import rely_on

#: Each folder, with the names of its files.
Folders = list[tuple[Path, list[str]]]
#: Endings of a clip's own transcript: LibriTTS's, then the usual ones.
_ENDINGS = (".normalized.txt", ".txt", ".lab")
#: Multilingual LibriSpeech has one list for a whole split.
_LIST = "transcripts.txt"
_NO_TEXTS = (".md", ".pdf", ".png", ".jpg", ".npy", ".pt", ".py", ".sh", ".zip", ".tar", ".parquet")
_ABOUT = ("README", "LICENSE", "COPYING")
#: A span of time, a labelled field, a comment or JSON.
_MORE_THAN_WORDS = re.compile(r"\d[.:]\d+[^\w]{1,6}\d+[.:]\d|^\w+:\s\s|^Text:|^[#{]|\S\t\S")


class FolderTexts:
    """`text_column` is the ending of each clip's transcript, or a file of ids and transcripts."""

    def __init__(self, root: Path, folders: Folders, options: Options) -> None:
        self._root, self._folders, self._asked = root, folders, options.text_column
        #: Where texts were found, and whether that is where the caller said.
        self.used: dict[str, bool] = {}
        self._timed, self._list, self._endings = 0, root / _LIST, list(_ENDINGS)
        self._files: dict[Path, dict[str, str]] = {
            folder: {x.lower(): x for x in files} | {x: x for x in files}
            for folder, files in _beside(folders)
        }
        self._anywhere: dict[str, Path | None] = {}
        if self._asked and (locator := Locator.near(root, Options())).holds(self._asked):
            self._list, self._endings = Path(locator.find(self._asked)), []
        elif self._asked:
            self._endings.insert(0, ending := f".{self._asked.lower().lstrip('.')}")
            # VCTK keeps them in a tree of their own. A name that occurs twice tells nothing.
            for folder, files in folders:
                for name in (x for x in files if x.lower().endswith(ending)):
                    self._anywhere[name.lower()] = (
                        None if name.lower() in self._anywhere else folder / name
                    )
        rely_on(self._list)
        rows = (x.split(None, 1) for x in (read_rows(self._list) if self._list.is_file() else ()))
        self._listed = {row[0]: "".join(row[1:]).strip() for row in rows if row}

    def of(self, folder: Path, clip: str) -> str | None:
        stem, held = clip.rpartition(".")[0], self._files.get(folder, {})
        for ending in self._endings if held or self._anywhere else ():
            for name in stem + ending, clip + ending:
                found = held.get(name) or held.get(name.lower())
                if path := folder / found if found else self._anywhere.get(name.lower()):
                    text, had_times = transcript_in(path)
                    self.used[f"each clip's {ending}"] = ending == self._endings[0]
                    self._timed += had_times
                    return text
        if (listed := self._listed.get(stem, self._listed.get(clip))) is not None:
            self.used[self._list.name] = not self._endings
        return listed

    def describe(self, builder: CorpusBuilder) -> None:
        """Say where the builder's texts came from, or where they could be."""
        builder.took(target=(taken := some([*self.used])))
        if self._timed:
            said = f"a start and an end were taken off {plural(self._timed, 'transcript')}"
            builder.notes.append(said)
        if self._asked and not any(self.used.values()):
            outcome = f"the text is {taken}" if taken else "it has no texts"
            builder.caution(
                f"{outcome}, as ", Option("text_column", self._asked), " matches no clip"
            )
        if builder.texts is not None:
            first = [text for text in builder.texts[:100].tolist() if text]
            if 2 * len(odd := [*filter(_MORE_THAN_WORDS.search, first)]) > len(first):
                builder.caution(
                    f"its transcripts seem to hold more than words, as in {odd[0][:60]!r}, and are "
                    "trained on as they are; write a table of path and text, with any start and end"
                )
        elif unused := self._unused_files():
            said = (
                f"it has no texts, but they could be in {some(unused, most=8)}; read a manifest "
                "itself, or name the ending of each clip's transcript, or one file of ids and "
                "transcripts, with "
            )
            builder.notes.append(Message(said, Option("text_column")))

    def _unused_files(self) -> list[str]:
        """One file of each ending that may hold transcripts."""
        found: dict[str, str] = {}
        for folder, files in _beside(self._folders):
            for name in files:
                ending = os.path.splitext(name.removesuffix(".gz"))[1].lower()
                if ending not in _NO_TEXTS and not name.upper().startswith(_ABOUT):
                    found.setdefault(ending, str((folder / name).relative_to(self._root)))
        return [*found.values()]


def _beside(folders: Folders) -> Folders:
    """Without the clips."""
    return [(at, [x for x in files if not x.lower().endswith(SUFFIXES)]) for at, files in folders]
