"""The shards that a folder holds, and the splits that they belong to."""

import json
import re
from pathlib import Path

from natsort import natsorted

from workbench.errors import WorkbenchError, some, suggest
from workbench.formats import arrow, nemo, shar
from workbench.messages import Option
from workbench.storage import audio, tar
from workbench.storage.lines import head, read_lines
from workbench.storage.reading import names_in, walk

_ONE_OF = re.compile(r"[-_]\d+[-_]of[-_]\d+")
_SHARD_NUMBER = re.compile(r"[-_.]?(shard|part)?[-_.]?(?P<last>\d+)$|^(?P<first>\d+)[-_.](?!.*\d$)")
_SPLIT_WORD = re.compile(r"train|(?<!la)test|valid|(?<![a-z])(dev|val|eval)(set)?(?![a-z])", re.I)
_SAY_NOTHING = ("", "data")


def declared_splits(folder: Path) -> dict[str, list[Path]]:
    """As `splits_in`, for a folder of `save_to_disk`, Shar or NeMo, whose files say what it is."""
    listing = folder / "dataset_dict.json"
    if listing.is_file():
        return {name: _saved(folder / name) for name in _listed(listing, "splits")}
    if (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        return {"": _saved(folder)}
    names = names_in(folder)
    cuts = [
        x for x in map(shar.FILE.fullmatch, names) if x and x["field"] == "cuts" and x["number"]
    ]
    if cuts:
        for name in names:
            if name.startswith(("recording.", "features.")) and name.endswith(tar.SUFFIXES):
                _require_cuts(folder / name)
        return {"": [folder / name for name in natsorted(match[0] for match in cuts)]}
    if folder.name == nemo.SHARDED:
        return {"": [folder / name for name in natsorted(names)]}
    if nemo.SHARDED in names:  # each is indexed alone, unless the whole one has to say what is lost
        listed = natsorted(names_in(folder / nemo.SHARDED))
        tars = filter(None, map(nemo.TAR.fullmatch, natsorted(names)))
        if listed == [f"manifest_{match[1]}.json" for match in tars] or nemo.MANIFEST not in names:
            return {"": [folder / nemo.SHARDED / name for name in listed]}
    return {"": [folder / nemo.MANIFEST]} if nemo.MANIFEST in names else {}


def _require_cuts(path: Path) -> None:
    if not shar.cuts_of(path):
        raise WorkbenchError(f"{path} has no cuts beside it; copy them, or name the other shards")


def splits_in(folder: Path, *, beside_audio: bool) -> dict[str, list[Path]]:
    """A folder's shards by split, which is "" if it has no splits. Empty if it has no shards.

    Shards that lie beside loose audio may be only what that came in, and count if asked for.
    """
    files: list[str] = []
    for parent, held in walk(folder):
        if not beside_audio and any(name.lower().endswith(audio.SUFFIXES) for name in held):
            return {}
        prefix = "".join(f"{part}/" for part in parent.relative_to(folder).parts)
        shards = [x for x in held if x.endswith(tar.SUFFIXES + arrow.SUFFIXES)]
        files += [prefix + name for name in shards if not name.startswith("cache-")]
    files = natsorted(files)
    splits: dict[str, list[Path]] = {}
    for name, split in zip(files, _splits_of(files), strict=True):
        splits.setdefault(split, []).append(folder / name)
    if any(map(_SPLIT_WORD.search, splits)) or any(map(_ONE_OF.search, files)) or not files:
        return splits
    return {"": [folder / name for name in files]}


def chosen_split(folder: Path, splits: dict[str, list[Path]], split: str | None) -> list[Path]:
    if split is None and len(splits) > 1:
        example = next((name for name in splits if "train" in name.lower()), next(iter(splits)))
        raise WorkbenchError(
            f"{folder} has the splits {some([x or '(unnamed)' for x in splits], most=20)}; choose "
            "one with ",
            Option("split", example),
            ", or name its files with a glob",
        )
    if split is not None and not any(splits):
        raise WorkbenchError(f"{folder} has no splits; leave split out")
    near = [x for x in splits if split in (None, x)]
    for before in ("/", "-", "_"):  # as in en/train, or librispeech-train
        near = near or [x for x in splits if x.endswith(f"{before}{split}")]
    if len(near) != 1:
        how = f"it could be {some(near)}" if near else suggest(str(split), filter(None, splits))
        raise WorkbenchError(f"{folder} has no one split {split!r}; {how}")
    files = splits[near[0]]
    if files != [folder]:
        _require_all(files)
    return files


def _require_all(files: list[Path]) -> None:
    """A download that stopped leaves fewer files than their names count."""
    match = re.search(r"-\d{5}-of-(\d{5})", files[0].name) if files else None
    if match and int(match[1]) != len(files):
        raise WorkbenchError(
            f"{files[0]} is one of {int(match[1]):,} files, but its folder has {len(files):,}; "
            "download or write them again, or name those that you want with a glob"
        )


def lists_below(folder: Path) -> dict[str, list[Path]]:
    """By split, the lists of a Hugging Face audio folder, or TED-LIUM's STM files."""
    found: dict[str, list[Path]] = {}
    for path in sorted([*folder.glob("*/metadata.*"), *folder.glob("*/*/metadata.*")]):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix in (".csv", ".jsonl", ".parquet") and not hidden and _lists_files(path):
            found.setdefault(path.parent.relative_to(folder).as_posix(), [path])
    lists = [] if found else natsorted(folder.glob("stm/*.stm"), key=str)
    beside = [] if found or lists else sorted(folder.glob("*.stm"))
    if beside:
        # Beside clips, an STM file may be only the reference to score them by.
        stems = {path.stem for path in beside}
        clips = (x for x in folder.iterdir() if x.suffix.lower() in audio.SUFFIXES or x.is_dir())
        lists = beside if all(clip.stem in stems for clip in clips) else []
    return {"": lists} if lists else found


def _lists_files(path: Path) -> bool:
    if path.suffix == ".parquet":
        return any(name.lower().endswith(audio.SUFFIXES) for name in names_in(path.parent))
    return "file_name" in head(path, 4096)


def are_below(folder: Path, files: list[Path]) -> bool:
    """Whether these are the metadata files of an audio folder's splits."""
    return bool(files) and all(x.stem == "metadata" and folder in x.parents[1:] for x in files)


def _listed(path: Path, key: str) -> list[str]:
    try:
        found = json.loads("".join(read_lines(path)))[key]
        return [one if isinstance(one, str) else str(one["filename"]) for one in found]
    except (ValueError, LookupError, TypeError) as error:
        raise WorkbenchError(f"{path} is damaged, or was not written by save_to_disk") from error


def _saved(folder: Path) -> list[Path]:
    """What `save_to_disk` wrote. Any other Arrow file there is the cache of a later `map`."""
    return [folder / name for name in _listed(folder / "state.json", "_data_files")]


def _splits_of(files: list[str]) -> list[str]:
    """Each file's folders and its name without its number, as in ``en/train-00001.tar``."""
    parsed = []
    for name in files:
        *folders, file = name.split("/")
        stem = _ONE_OF.split(file.removesuffix(".gz").rpartition(".")[0])[0]
        number = None if _ONE_OF.search(file) else _SHARD_NUMBER.search(stem)
        bare = stem[: number.start()] + stem[number.end() :] if number else stem
        parsed.append((tuple(folders), stem, bare, number and (number["last"] or number["first"])))
    # Shards count from 0 or 1, which tells their numbers from those of test2016 or train.360.
    series = {(at, bare) for at, _, bare, n in parsed if n and (n[0] == "0" or n == "1")}
    # Where no file's name speaks of a split, as in train/part-7f3a.parquet, only folders do.
    telling = {
        at
        for name, (at, stem, _, _) in zip(files, parsed, strict=True)
        if _SPLIT_WORD.search(stem) or _ONE_OF.search(name)
    }
    named = (
        (*at, bare if (at, bare) in series else stem) if at in telling else at
        for at, stem, bare, _ in parsed
    )
    return ["/".join(dict.fromkeys(x for x in parts if x not in _SAY_NOTHING)) for parts in named]
