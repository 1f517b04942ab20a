"""Which files a path, a glob, a brace range or a list stands for."""

import glob
import itertools
import os
import re
from pathlib import Path

from braceexpand import braceexpand
from natsort import natsorted

from workbench.corpus.resolver.options import Options
from workbench.errors import WorkbenchError, suggest
from workbench.formats import nemo, shar
from workbench.storage import tar
from workbench.storage.lines import read_rows

#: NeMo's spellings of braces, for shells and Hydra.
_NEMO_RANGE = re.compile(r"(?:_OP_|[(\[<])(\d+\.\.\d+)(?:_CL_|[)\]>])")
_MOST_FILES = 1_000_000


def _is_pattern(name: str) -> bool:
    return bool(
        glob.has_magic(name) or "{" in name or _NEMO_RANGE.search(name)
    ) and not os.path.exists(name)


def _expand(pattern: Path) -> list[Path]:
    """A range in its own order, and a glob's files by name, with 2 before 10."""
    folder = next(filter(os.path.isdir, pattern.parents))  # that much is no pattern
    files = []
    for tail in _written_out(_NEMO_RANGE.sub(r"{\1}", str(pattern.relative_to(folder)))):
        name = os.path.join(folder, tail)
        if os.path.exists(name):
            matches = [tail]
        else:
            matches = glob.glob(tail, root_dir=folder, recursive=True)
        if not matches:
            which = "" if name == str(pattern) else f", which {pattern} names,"
            what = "matches no file" if glob.has_magic(tail) else "does not exist"
            raise WorkbenchError(f"{name}{which} {what}; check the path")
        files += [folder / match for match in (natsorted(matches) if matches[1:] else matches)]
    return files


def _written_out(pattern: str) -> list[str]:
    try:
        names = list(itertools.islice(braceexpand(pattern, escape=False), _MOST_FILES + 1))
    except ValueError:
        names = []
    if not 0 < len(names) <= _MOST_FILES:
        raise WorkbenchError(f"{pattern} is not a range of shards; write it as in {{000..511}}")
    return names


def listed_shards(path: Path, options: Options) -> list[Path]:
    """WeNet's list, of a shard on each line."""
    found, locator = [], options.locator(path.parent)
    for number, line in enumerate(read_rows(path), 1):
        try:
            found += [Path(locator.find(name)) for name in _written_out(line.strip()) if name]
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
        manifests = nemo.manifests_of(files) if tars else None
        if manifests:
            found += [(path, options.changed(shards=ids)) for path, ids in manifests]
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
    if _is_pattern(str(found)):
        return found, _expand(found)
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
