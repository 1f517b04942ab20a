"""Folders of audio, with LibriSpeech's transcripts or with a text file beside each clip."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from workbench.arrays import strings
from workbench.corpus.columns import Columns
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats import subtitles
from workbench.corpus.formats.folder_texts import Folders, FolderTexts
from workbench.corpus.formats.guess.channels import take_channels
from workbench.corpus.manifests.builder import CorpusBuilder
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.paths import Locator
from workbench.corpus.manifests.sources import StoredAudio
from workbench.corpus.origin import Origin
from workbench.errors import WorkbenchError, some
from workbench.messages import Message, Option
from workbench.progress import progress
from workbench.storage.audio import SUFFIXES
from workbench.storage.lines import read_keyed
from workbench.storage.watching import rely_on
from workbench.text.subtitles import SUFFIXES as SUBTITLE_SUFFIXES

_TRANSCRIPTS = ".trans.txt"
_SHARDS = "a glob or ", Option("split"), " reads them"
_CHAPTER = re.compile(
    r"(?:(?:.*/)?(?=(\d+)/(\d+)/\1_\2_)\d+/\d+/|(?=\d+-\d+-\d+$))"
    r"(?P<speaker>\d+)[-_](?P<chapter>\d+)[-_][\d_]+"
)


def read_folder(path: Path, options: Options) -> Corpus:
    """Every clip under `path`, or the one clip that it names."""
    if path.is_file():
        return _gather(path, path.parent, [(path.parent, [path.name])], options)
    return _gather(path, path, list(progress(walk(path, set()), "Listing folders")), options)


def read_clips(name: Path, clips: Sequence[Path], options: Options) -> Corpus:
    """Those that a glob or a list names, with the transcripts that their folders have."""
    root = Path(os.path.commonpath([clip.parent for clip in clips]))
    folders = []
    for folder, own in itertools.groupby(clips, lambda clip: clip.parent):
        rely_on(folder)
        beside = [file for file in os.listdir(folder) if not file.lower().endswith(SUFFIXES)]
        folders.append((folder, [clip.name for clip in own] + sorted(beside)))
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
    return _gather(root / prefix, root, [x for top in chosen for x in walk(top, set())], Options())


def walk(folder: Path, seen: set[str]) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files, in sorted order, through links but never in a circle."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        rely_on(parent)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield Path(parent), sorted(name for name in files if not name.startswith("."))


def _columns(ids: Sequence[str], entries: Sequence[str]) -> Columns:
    """LibriSpeech and its relatives name a clip, and its two folders, by speaker and chapter."""
    found = [_CHAPTER.fullmatch(key) for key in ids]
    if all(found):
        return Columns().updated(
            {k: strings(x[k] for x in found if x) for k in ("speaker", "chapter")}
        )
    folders = [entry.rpartition("/")[0] for entry in entries]
    return Columns().updated({"folder": strings(folders)} if len(set(folders)) > 1 else {})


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
    asked = options.text_column
    if asked and f".{asked.lower()}".endswith(SUBTITLE_SUFFIXES):
        if (cues := _subtitled(path, root, folders, options)) is None:
            raise WorkbenchError(f"{path} has no recording with such subtitles of the same name")
        return cues
    items: list[tuple[str, str, str | None]] = []
    found = FolderTexts(root, folders, options)
    for folder, files in folders:
        prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        clips = [name for name in files if name.lower().endswith(SUFFIXES)]
        if transcripts := [name for name in files if name.endswith(_TRANSCRIPTS)]:
            # A chapter that was converted to WAV in place still has each utterance once.
            by_id = {name.rpartition(".")[0]: name for name in reversed(clips)}
            for name in transcripts:
                keys, sentences, _ = read_keyed(folder / name)
                for key, text in zip(keys, sentences, strict=True):
                    if only_these and key not in by_id:
                        continue
                    items.append((key, prefix + by_id.pop(key, f"{key}.flac"), text))
            found.used[f"*{_TRANSCRIPTS}"] = False
            items += [(key, prefix + name, None) for key, name in sorted(by_id.items())]
            continue
        for name, transcript in zip(clips, found.of(folder, clips), strict=True):
            items.append((prefix + name.rpartition(".")[0], prefix + name, transcript))
    if not items:
        held_names = some(sorted(os.listdir(path)), most=12) if path.is_dir() else ""
        raise WorkbenchError(
            f"{path} holds no audio, wav.scp, feats.scp or data.json; name a manifest or a folder "
            f"that does (it holds {held_names or 'nothing'})"
        )
    subtitled = [name for _, files in folders for name in files]
    subtitled = [name for name in subtitled if name.lower().endswith(SUBTITLE_SUFFIXES)]
    by_cues = subtitled and not (asked or only_these) and all(text is None for _, _, text in items)
    if by_cues and (cues := _subtitled(path, root, folders, options)) is not None:
        return cues
    shards = [name for _, files in folders for name in files if name.endswith((".parquet", ".tar"))]
    ids, entries, texts = zip(*items, strict=True)
    try:
        source = StoredAudio(strings(entries), Locator.within(root))
    except UnicodeEncodeError as error:
        raise WorkbenchError(
            f"{path}: the name {error.object!r} is not UTF-8; rename it"
        ) from error
    builder = CorpusBuilder(
        path=path,
        columns=_columns(ids, entries),
        ids=strings(ids),
        frames=np.full(len(items), np.nan),
        source=source,
        texts=strings(text or "" for text in texts) if set(texts) != {None} else None,
        origin=Origin(input="the files' names"),
    )
    if shards:
        said = f"{shards[0]} and the like were passed over for its loose audio; "
        builder.notes.append(Message(said, *_SHARDS))
    if subtitled and builder.texts is not None:
        said = f"{subtitled[0]} and the like were passed over; to read their cues, pass "
        builder.notes.append(Message(said, Option("text_column", subtitled[0][-3:].lower())))
    found.describe(builder)
    take_channels(builder, options)
    return builder.finish()
