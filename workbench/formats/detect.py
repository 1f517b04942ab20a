"""Telling a corpus's format from its name and its first lines."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from workbench.corpus.resolver.options import Options
from workbench.errors import WorkbenchError, some
from workbench.formats import kaldi
from workbench.formats.delimited import looks_tabular
from workbench.formats.stm import looks_like_stm
from workbench.messages import Option
from workbench.storage.lines import head
from workbench.storage.reading import names_in, present

#: Manifests that speak for the folder that they are in.
_MANIFESTS = ("data.json", "data.list", "metadata.csv", "metadata.jsonl", "metadata.parquet")
#: Names that do so too, provided that only one file has such a name.
_LIKELY_MANIFESTS = tuple(
    re.compile(rf"{name}(\.gz)?")
    for name in (
        r"data[._].*\.json",
        r".*cuts.*\.jsonl",
        r".*supervisions.*\.jsonl",
        r".*manifest.*\.(jsonl?|csv|tsv)",
        r"metadata\.tsv|format\.data",
    )
)
_UNREAD = {
    **dict.fromkeys(
        (".zip", ".bz2", ".xz", ".zst", ".7z"), "unpack it; only gzip is read in place"
    ),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "save it as CSV"),
    **dict.fromkeys((".pkl", ".pickle", ".pt"), "nothing is unpickled; pass a DataFrame"),
    ".h5": "open it with pandas and pass the DataFrame",
    **dict.fromkeys((".npy", ".npz"), "it is one array; list it in a table of paths"),
    **dict.fromkeys(
        (".ctm", ".rttm", ".uem", ".textgrid", ".eaf", ".trs"),
        "it is a list of times; write its segments as a table of path, start, end and text",
    ),
}
#: Stands for a file that is read as sentences, since it is no other format.
UNKNOWN = "unknown"
_SHARD_LINE = re.compile(r"\S+\.(tar|tar\.gz|tgz)")
_SCRIPT_LINE = re.compile(r"\S+\s+(\S.*\.(ark(\.gz)?:\d+(\[.*\])?|wav|flac|sph|mp3|npy)|.* - ?\|)")


def detect(path: Path, options: Options, by_suffix: Mapping[str, str]) -> tuple[str | None, Path]:
    """The format, and the path to hand to its reader. None for a folder with no manifest."""
    if not path.is_dir():
        return _file_format(path, options, by_suffix), path
    manifest = None if present(path, "feats.scp", "wav.scp") else present(path, *_MANIFESTS)
    if manifest:
        return _file_format(manifest, options, by_suffix), manifest
    if present(path, *kaldi.LISTS):
        return "kaldi", path
    children = names_in(path)
    if any(name.partition(".")[0] in kaldi.SHAPES for name in children):
        return "shape", path
    groups = (list(filter(pattern.fullmatch, children)) for pattern in _LIKELY_MANIFESTS)
    likely = next(filter(None, groups), list[str]())
    if len(likely) == 1:
        return _file_format(path / likely[0], options, by_suffix), path / likely[0]
    # Reading a recipe's folder as loose audio would merge its training and test sets.
    inside = likely + [
        name
        for name in children
        if name in ("train.tsv", "dev.tsv", "test.tsv", "validated.tsv")
        or (name.endswith(".idx") and (path / name).with_suffix(".bin").exists())
        or (
            os.path.isdir(path / name)
            and present(path / name, "wav.scp", "feats.scp", "data.json", *kaldi.SHAPES)
        )
    ]
    if inside:
        raise WorkbenchError(
            f"{path} holds the corpora {some(inside, most=12)}; name one of them, or pass ",
            Option("format", "audio"),
            " to read all the audio without transcripts",
        )
    return None, path


def _file_format(path: Path, options: Options, by_suffix: Mapping[str, str]) -> str:
    name = path.name.removesuffix(".gz")
    suffix = Path(name).suffix.lower()
    if name in kaldi.LISTS:
        return "kaldi"
    if suffix in by_suffix:
        return by_suffix[suffix]
    if suffix in _UNREAD:
        raise WorkbenchError(f"cannot read {path} as it is: {_UNREAD[suffix]}")
    if kaldi.kind_of(path) in kaldi.LISTS:
        return "kaldi"
    if name.partition(".")[0].endswith("_shape"):
        return "shape"
    if name == "text" and present(path.parent, "utt2spk", *kaldi.LISTS):
        return "transcripts"
    return by_content(path, options)


def by_content(path: Path, options: Options) -> str:
    start = head(path)
    if start.startswith("\0B"):
        raise WorkbenchError(
            f"{path} is one Kaldi matrix, not a corpus; list it in a feats.scp, or open it with "
            "wb.CMVN.load if it holds statistics"
        )
    if re.match(r"\S+ (\0B| ?\[\r?\n)", start):
        return "ark"
    if re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', start):
        return "json"
    lines = re.split(r"\r\n|\n|\r", start)
    whole = lines[:-1] or lines
    filled = [line.strip()[:1000] for line in whole[:20] if line.strip()]
    if filled and all(map(_SHARD_LINE.fullmatch, filled)):
        return "shards"
    if looks_tabular(path, whole, options):
        return "table"
    if looks_like_stm(filled):
        return "stm"
    return "kaldi" if filled and all(map(_SCRIPT_LINE.fullmatch, filled)) else UNKNOWN
