"""The lists that lie below a folder of audio: Hugging Face's metadata files, and STM files."""

import os
from pathlib import Path

from workbench.corpus.corpus import Corpus, changed
from workbench.corpus.formats.listing import in_order
from workbench.corpus.joining import join_shards
from workbench.corpus.manifests.builder import alerted, noted, short_name
from workbench.errors import some
from workbench.messages import Option
from workbench.storage import audio
from workbench.storage.lines import head


def lists_below(folder: Path) -> dict[str, list[Path]]:
    """By split, the lists of a Hugging Face audio folder, or TED-LIUM's STM files."""
    found: dict[str, list[Path]] = {}
    for path in sorted([*folder.glob("*/metadata.*"), *folder.glob("*/*/metadata.*")]):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix in (".csv", ".jsonl", ".parquet") and not hidden and _lists_files(path):
            found.setdefault(path.parent.relative_to(folder).as_posix(), [path])
    lists = [] if found else sorted(folder.glob("stm/*.stm"), key=lambda x: in_order(x.name))
    if not (found or lists) and (beside := sorted(folder.glob("*.stm"))):
        # Beside clips, an STM file may be only the reference to score them by.
        stems = {path.stem for path in beside}
        clips = (x for x in folder.iterdir() if x.suffix.lower() in audio.SUFFIXES or x.is_dir())
        lists = beside if all(clip.stem in stems for clip in clips) else []
    return {"": lists} if lists else found


def _lists_files(path: Path) -> bool:
    if path.suffix == ".parquet":
        return any(name.lower().endswith(audio.SUFFIXES) for name in os.listdir(path.parent))
    return "file_name" in head(path, 4096)


def are_below(folder: Path, files: list[Path]) -> bool:
    """Whether these are the metadata files of an audio folder's splits."""
    return bool(files) and all(x.stem == "metadata" and folder in x.parents[1:] for x in files)


def joined(folder: Path, parts: dict[Path, Corpus]) -> Corpus:
    """Splits may use the same file names, so each id starts with its folder."""
    named = [
        changed(part, _ids=f"{file.parent.relative_to(folder).as_posix()}/" + part.ids)
        for file, part in parts.items()
    ]
    return noted(join_shards(named, short_name(folder)), *_notes_on(folder, [*parts]))


def _notes_on(folder: Path, files: list[Path]) -> list[str]:
    """Of reading the whole folder by those files: what was joined, and what was passed over."""
    notes: list[str] = []
    if len(splits := [file.parent.relative_to(folder).as_posix() for file in files]) > 1:
        said = f"its folders {some(splits, most=12)} were read as one corpus; choose one with "
        example = min(splits, key=lambda name: "train" not in name)
        notes.append(alerted(folder, said, Option("split", example)))
    read = {above for file in files for above in file.parents}
    tops = {x for file in files for x in file.parents[1:] if x.is_relative_to(folder)}
    beside = (x for top in tops for x in top.iterdir() if x.is_dir() and x.name[0] != ".")
    if left := sorted(x.name for x in beside if x not in read):
        said = f"only the folders with a metadata file were read, not {some(left)}"
        notes.append(alerted(folder, said))
    return notes
