"""Which files a path, a glob, a brace range or a list stands for."""

import dataclasses
import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from workbench.corpus.formats import nemo, shar
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.paths import Locator
from workbench.errors import WorkbenchError, suggest
from workbench.storage import tar
from workbench.storage.lines import read_rows

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
#: NeMo's spellings of braces, for shells and Hydra.
_NEMO_RANGE = re.compile(r"(?:_OP_|[(\[<])(\d+\.\.\d+)(?:_CL_|[)\]>])")
_MOST_FILES = 10_000_000


def is_pattern(path: Path) -> bool:
    name = str(path)
    special = glob.has_magic(name) or _BRACES.search(name) or _NEMO_RANGE.search(name)
    return bool(special) and not os.path.exists(name)


def expand(pattern: Path) -> list[Path]:
    """A range in its own order, and a glob's files by name, with 2 before 10."""
    folder, found = next(filter(os.path.isdir, pattern.parents)), []  # that much is no pattern
    for tail in _spelt_out(_NEMO_RANGE.sub(r"{\1}", str(pattern.relative_to(folder)))):
        if os.path.exists(name := os.path.join(folder, tail)):
            found.append(folder / tail)
        elif matches := glob.glob(tail, root_dir=folder, recursive=True):
            found += [folder / match for match in sorted(matches, key=in_order)]
        else:
            which = "" if name == str(pattern) else f", which {pattern} names,"
            what = "matches no file" if glob.has_magic(tail) else "does not exist"
            raise WorkbenchError(f"{name}{which} {what}; check the path")
    return found


def _spelt_out(pattern: str) -> Iterator[str]:
    if not (match := _BRACES.search(pattern)):
        yield pattern
        return
    low, high, listed = match.groups()
    if listed is None and not 0 <= int(high) - int(low) < _MOST_FILES:
        raise WorkbenchError(f"{match[0]} is not a range of shards; write it as in {{000..511}}")
    numbers = () if listed else range(int(low), int(high) + 1)
    for choice in listed.split(",") if listed else (str(n).zfill(len(low)) for n in numbers):
        yield from _spelt_out(pattern[: match.start()] + choice + pattern[match.end() :])


def in_order(path: str) -> list[str | int]:
    return [int(x) if k % 2 else x for k, x in enumerate(re.split(r"([0-9]+)", path))]


def listed_shards(path: Path, options: Options) -> list[Path]:
    """WeNet's list, of a shard on each line."""
    found, locator = [], Locator.near(path.parent, options)
    for number, line in enumerate(read_rows(path), 1):
        try:
            found += [Path(locator.find(name)) for name in _spelt_out(line.strip()) if name]
        except WorkbenchError as error:
            raise WorkbenchError(f"{path}, line {number}: ", error) from error
    return found


def with_manifests(paths: list[Path], options: Options) -> list[tuple[Path, Options]]:
    """What to read for these files. NeMo's and Shar's tars are read through their manifests."""
    found: list[tuple[Path, Options]] = []
    for (_, tars), run in itertools.groupby(
        paths, lambda x: (x.parent, x.name.endswith(tar.SUFFIXES))
    ):
        files = list(run)
        if tars and (manifests := nemo.manifests_of(files)):
            found += [(path, dataclasses.replace(options, shards=ids)) for path, ids in manifests]
        else:
            found += [(shar.cuts_of(path) or path, options) for path in files]
    return list(dict.fromkeys(found))


def named_files(argument: str, source: object) -> tuple[Path, list[Path]]:
    """The files or folders that a path, a pattern or a list of either names, and a name for all."""
    if isinstance(source, list | tuple) and source:
        named = [named_files(argument, one) for one in source]
        name = named[0][0]
        if len(named) > 1:
            name = name.with_name(f"{name.name} and {len(named) - 1:,} more")
        return name, [path for _, paths in named for path in paths]
    found = absolute(argument, source)
    if is_pattern(found):
        return found, expand(found)
    if not os.path.exists(found):
        near = os.listdir(found.parent) if os.path.isdir(found.parent) else []
        hint = suggest(found.name, sorted(near)) if 0 < len(near) <= 20 else "check the path"
        raise WorkbenchError(f"{source} does not exist; {hint}")
    return found, [found]


def absolute(name: str, path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise WorkbenchError(f"{name} must name a file or folder, got {path!r:.60}")
    if "://" in str(path):
        raise WorkbenchError(f"{path} is a URL and is never fetched; download it first")
    return Path(os.path.expanduser(path)).absolute()
