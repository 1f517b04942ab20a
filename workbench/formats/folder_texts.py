"""The transcripts of a folder of audio: a file for each clip, or one list of ids and texts."""

import itertools
import os
import re
from pathlib import Path

from workbench.corpus.resolver.draft import Draft
from workbench.corpus.resolver.options import Options
from workbench.corpus.resolver.transcripts import transcript_in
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
_MORE_THAN_WORDS = re.compile(r"\d[.:]\d+[^\w]{1,6}\d+[.:]\d|^\w+:\s\s|^Text:|^[#{]|\S\t\S|-->")
#: VCTK has a clip from each of two microphones for a transcript.
_MICROPHONE = re.compile(r"_mic\d$")


class FolderTexts:
    """`text_column` is the ending of each clip's transcript, or a file of ids and transcripts."""

    def __init__(self, root: Path, folders: Folders, options: Options) -> None:
        self._root, self.beside, self._asked = root, _beside(folders), options.text_column
        #: Where texts were found, and whether that is where the caller said.
        self.used: dict[str, bool] = {}
        self._timed = self._joined = 0
        self._endings = list(_ENDINGS)
        self._files: dict[Path, dict[str, str]] = {
            folder: {x.lower(): x for x in files} | {x: x for x in files}
            for folder, files in self.beside
        }
        self._elsewhere: dict[str, Path | None] = {}
        #: For a text that was found by a clip's bare name, the folder of the first such clip.
        self._takers: dict[tuple[Path, str], Path] = {}
        self._shared: list[str] = []
        lists = {root: root / _LIST} | {at: at / _LIST for at, files in folders if _LIST in files}
        locator = Options().locator(root) if self._asked else None
        if self._asked and locator and locator.holds(self._asked):
            lists, self._endings = {root: Path(locator.find(self._asked))}, []
        elif self._asked:
            ending = f".{self._asked.lower().lstrip('.')}"
            self._endings.insert(0, ending)
            self._elsewhere = _without_clips(folders, ending)
        #: Each list and its texts, under the folder whose clips it covers.
        self._lists = {at: (path, dict(texts_in(path))) for at, path in lists.items()}

    def of(self, folder: Path, clips: list[str]) -> list[str | None]:
        """Each clip's own transcript, or else its line in the nearest list that has one."""
        held = self._files.get(folder, {})
        lists = [self._lists[at] for at in (folder, *folder.parents) if at in self._lists]
        texts = []
        for clip in clips:
            own = self._own(folder, clip, held) if held or self._elsewhere else None
            texts.append(self._listed(folder, clip, lists) if own is None else own)
        return texts

    def _own(self, folder: Path, clip: str, held: dict[str, str]) -> str | None:
        stem = clip.rpartition(".")[0]
        for ending, start in itertools.product(
            self._endings, (stem, clip, _MICROPHONE.sub("", stem))
        ):
            name = start + ending
            found = held.get(name) or held.get(name.lower())
            path = folder / found if found else self._elsewhere.get(name.lower())
            if path:
                transcript = transcript_in(path)
                self.used[f"each clip's {ending}"] = ending == self._endings[0]
                self._timed += transcript.had_times
                self._joined += transcript.had_lines
                if not found:
                    self._take(path, stem, folder)
                return transcript.text
        return None

    def _listed(
        self, folder: Path, clip: str, lists: list[tuple[Path, dict[str, str]]]
    ) -> str | None:
        stem = clip.rpartition(".")[0]
        for path, texts in lists:
            text = texts.get(stem, texts.get(clip))
            if text is not None:
                self.used[path.name] = not self._endings
                self._take(path, stem, folder)
                return text
        return None

    def _take(self, source: Path, stem: str, folder: Path) -> None:
        if self._takers.setdefault((source, stem), folder) != folder:
            self._shared.append(stem)

    def describe(self, draft: Draft) -> None:
        """Say where the draft's texts came from, or where they could be."""
        taken = some([*self.used])
        draft.record(target=taken)
        if self._timed:
            note = f"a start and an end were taken off {plural(self._timed, 'transcript')}"
            draft.notes.append(note)
        if self._joined:
            note = f"the lines of {plural(self._joined, 'transcript')} were joined"
            if any(x.endswith(".txt") for x in self.used):
                draft.notes.append(note)
            else:
                draft.warn(f"{note}; if they are not all words, write a table of path and text")
        if self._shared:
            draft.warn(
                f"clips in different folders share a name, such as {self._shared[0]}, and so its "
                "transcript; if they say different things, read each folder with its own texts"
            )
        if self._asked and not any(self.used.values()):
            outcome = f"the text is {taken}" if taken else "it has no texts"
            draft.warn(f"{outcome}, as ", Option("text_column", self._asked), " matches no clip")
        if draft.texts is not None:
            first = [text for text in draft.texts[:100].to_pylist() if text]
            odd = [*filter(_MORE_THAN_WORDS.search, first)]
            if 2 * len(odd) > len(first):
                draft.warn(
                    f"its transcripts seem to hold more than words, as in {odd[0][:60]!r}, and are "
                    "trained on as they are; write a table of path and text, with any start and end"
                )
        elif self._unused_files():
            note = (
                f"it has no texts, but they could be in {some(self._unused_files(), most=8)}; "
                "read a manifest itself, or name the ending of each clip's transcript, or one file "
                "of ids and transcripts, with "
            )
            draft.notes.append(Message(note, Option("text_column")))
        elif not self._asked:
            draft.notes.append("it has no texts; if they lie in a folder above, read that one")

    def _unused_files(self) -> list[str]:
        """One file of each ending that may hold transcripts, from the deepest folder with one."""
        found: dict[str, str] = {}
        for folder, files in sorted(self.beside, key=lambda one: -len(one[0].parts)):
            for name in files:
                ending = os.path.splitext(name.removesuffix(".gz"))[1].lower()
                if ending not in _NO_TEXTS and not name.upper().startswith(_ABOUT):
                    found.setdefault(ending, str((folder / name).relative_to(self._root)))
        return [*found.values()]


def texts_in(path: Path) -> list[tuple[str, str]]:
    """The id and the text of each line; none if the file is absent."""
    rely_on(path)
    lines = (line.split(None, 1) for line in read_rows(path)) if path.is_file() else ()
    return [(parts[0], "".join(parts[1:]).rstrip()) for parts in lines if parts]


def _without_clips(folders: Folders, ending: str) -> dict[str, Path | None]:
    """The transcripts in folders of their own, as VCTK has. None for a name that occurs twice."""
    found: dict[str, Path | None] = {}
    for folder, files in folders:
        if not any(name.lower().endswith(SUFFIXES) for name in files):
            for name in (x for x in files if x.lower().endswith(ending)):
                found[name.lower()] = None if name.lower() in found else folder / name
    return found


def _beside(folders: Folders) -> Folders:
    """Without the clips."""
    return [(at, [x for x in files if not x.lower().endswith(SUFFIXES)]) for at, files in folders]
