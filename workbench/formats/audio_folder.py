"""Folders of audio, with LibriSpeech's transcripts or with a text file beside each clip."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from workbench.corpus import tables
from workbench.corpus.corpus import Corpus
from workbench.corpus.durations import Origin
from workbench.corpus.resolver.channels import take_channels
from workbench.corpus.resolver.draft import Draft
from workbench.corpus.resolver.inputs import files_at
from workbench.corpus.resolver.options import Options
from workbench.errors import WorkbenchError, some
from workbench.formats import subtitles
from workbench.formats.folder_texts import Folders, FolderTexts, texts_in
from workbench.messages import Message, Option
from workbench.progress import progress
from workbench.storage.audio import SUFFIXES
from workbench.storage.paths import Locator
from workbench.storage.reading import names_in, walk
from workbench.text.subtitles import SUFFIXES as SUBTITLE_SUFFIXES

_TRANSCRIPTS = ".trans.txt"
_CHAPTER = re.compile(
    r"(?:(?:.*/)?(?=(\d+)/(\d+)/\1_\2_)\d+/\d+/|(?=\d+-\d+-\d+$))"
    r"(?P<speaker>\d+)[-_](?P<chapter>\d+)[-_][\d_]+"
)


def read_folder(path: Path, options: Options) -> Corpus:
    """Every clip under `path`, or the one clip that it names."""
    if path.is_file():
        return _gather(path, path.parent, [(path.parent, [path.name])], options)
    return _gather(path, path, list(progress(walk(path), "Listing folders")), options)


def read_clips(name: Path, clips: Sequence[Path], options: Options) -> Corpus:
    """Those that a glob or a list names, with the transcripts that their folders have."""
    root = Path(os.path.commonpath([clip.parent for clip in clips]))
    folders = []
    for folder, own in itertools.groupby(clips, lambda clip: clip.parent):
        beside = [file for file in names_in(folder) if not file.lower().endswith(SUFFIXES)]
        folders.append((folder, [clip.name for clip in own] + beside))
    return _gather(name, root, folders, options, only_these=True)


def read_split(root: Path, prefix: str) -> Corpus:
    """Every folder of `root` whose name starts with `prefix`: "train" is all the training sets."""
    root = root.expanduser().absolute()
    if not root.is_dir():
        raise WorkbenchError(f"{root} is not a folder; name the one that holds {prefix}*")
    folders = sorted(path for path in root.iterdir() if path.is_dir())
    chosen = [path for path in folders if path.name.startswith(prefix)]
    if not chosen:
        held = some([path.name for path in folders], most=20) or "no folders"
        raise WorkbenchError(f"{root} has no folder that starts with {prefix!r}; it holds {held}")
    return _gather(root / prefix, root, [x for top in chosen for x in walk(top)], Options())


def _columns(ids: Sequence[str], entries: Sequence[str]) -> dict[str, tables.Column | None]:
    """LibriSpeech and its relatives name a clip, and its two folders, by speaker and chapter."""
    matches = [match for match in map(_CHAPTER.fullmatch, ids) if match]
    if len(matches) == len(ids):
        return {
            name: tables.column_of([x[name] for x in matches]) for name in ("speaker", "chapter")
        }
    folders = [entry.rpartition("/")[0] for entry in entries]
    return {"folder": tables.column_of(folders)} if len(set(folders)) > 1 else {}


def _subtitled(path: Path, root: Path, folders: Folders, options: Options) -> Corpus | None:
    """None if no recording has subtitles beside it."""
    pairs, clips = dict[Path, Path](), list[Path]()
    for folder, files in folders:
        pairs |= subtitles.beside(folder, files, options.text_column)
        clips += (folder / name for name in files if name.lower().endswith(SUFFIXES))
    if not pairs:
        return None
    taken = {clip.with_suffix("") for clip in pairs}
    without = [clip.name for clip in clips if clip.with_suffix("") not in taken]
    return subtitles.read_pairs(path, root, pairs, without, options)


def _gather(
    path: Path, root: Path, folders: Folders, options: Options, *, only_these: bool = False
) -> Corpus:
    """`only_these` says that the folders list just the clips that are wanted."""
    asked = options.text_column
    if asked and f".{asked.lower()}".endswith(SUBTITLE_SUFFIXES):
        cues = _subtitled(path, root, folders, options)
        if cues is None:
            raise WorkbenchError(f"{path} has no recording with such subtitles of the same name")
        return cues
    transcripts = FolderTexts(root, folders, options)
    items = [x for folder in folders for x in _items_in(root, *folder, transcripts, only_these)]
    if not items:
        held = some(names_in(path), most=12) if path.is_dir() else ""
        raise WorkbenchError(
            f"{path} holds no audio, wav.scp, feats.scp or data.json; name a manifest or a folder "
            f"that does (it holds {held or 'nothing'})"
        )
    ids, entries, texts = zip(*items, strict=True)
    has_texts = set(texts) != {None}
    others = [name for _, files in transcripts.beside for name in files]
    subtitled = next((name for name in others if name.lower().endswith(SUBTITLE_SUFFIXES)), None)
    if subtitled and not (asked or only_these or has_texts):
        cues = _subtitled(path, root, folders, options)
        if cues is not None:
            return cues
    try:
        inputs = files_at(tables.column_of(entries), Locator.within(root), "audio")
    except UnicodeEncodeError as error:
        raise WorkbenchError(
            f"{path}: the name {error.object!r} is not UTF-8; rename it"
        ) from error
    draft = Draft(
        path=path,
        columns=_columns(ids, entries),
        ids=tables.column_of(ids),
        lengths=np.full(len(items), np.nan),
        inputs=inputs,
        texts=tables.as_text(tables.column_of(texts)) if has_texts else None,
        origin=Origin(input="the files' names"),
    )
    shard = next((name for name in others if name.endswith((".parquet", ".tar"))), None)
    if shard:
        note = f"{shard} and the like were passed over for its loose audio; a glob or "
        draft.notes.append(Message(note, Option("split"), " reads them"))
    if subtitled and has_texts:
        note = f"{subtitled} and the like were passed over; to read their cues, pass "
        draft.notes.append(Message(note, Option("text_column", subtitled[-3:].lower())))
    transcripts.describe(draft)
    take_channels(draft, options)
    return draft.finish()


def _items_in(
    root: Path, folder: Path, files: list[str], transcripts: FolderTexts, only_these: bool
) -> Iterator[tuple[str, str, str | None]]:
    """The id, path and any transcript of each clip of one folder."""
    prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
    clips = [name for name in files if name.lower().endswith(SUFFIXES)]
    chapters = [name for name in files if name.endswith(_TRANSCRIPTS)]
    if not chapters:
        for name, text in zip(clips, transcripts.of(folder, clips), strict=True):
            yield prefix + name.rpartition(".")[0], prefix + name, text
        return
    transcripts.used[f"*{_TRANSCRIPTS}"] = False
    # A chapter that was converted to WAV in place still has each utterance once.
    by_id = {name.rpartition(".")[0]: name for name in reversed(clips)}
    for chapter in chapters:
        for key, text in texts_in(folder / chapter):
            if key in by_id or not only_these:
                yield key, prefix + by_id.pop(key, f"{key}.flac"), text
    for key, name in sorted(by_id.items()):
        yield key, prefix + name, None
