"""Reading a corpus as it lies on disk."""

import collections
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from workbench.corpus.corpus import Corpus, Tokenizers, changed, origin_of
from workbench.corpus.formats import (
    arrow,
    audio_folder,
    binarized,
    folder_lists,
    kaldi,
    listing,
    mustc,
    parallel,
    records,
    shard_folders,
    stm,
    subtitles,
    tables,
    text,
    webdataset,
)
from workbench.corpus.formats.guess.detect import UNKNOWN, detect
from workbench.corpus.index import indexed
from workbench.corpus.joining import join_shards
from workbench.corpus.manifests.builder import short_name
from workbench.corpus.manifests.options import Options
from workbench.errors import (
    WorkbenchError,
    require_between,
    require_choice,
    some,
    warn,
    warnings_to,
)
from workbench.files import PathLike
from workbench.messages import Message
from workbench.progress import progress
from workbench.storage import tar
from workbench.storage.audio import SUFFIXES as AUDIO_SUFFIXES
from workbench.storage.watching import reliance
from workbench.text.subtitles import SUFFIXES as SUBTITLE_SUFFIXES

_MOST_WARNINGS = 3


class Format(NamedTuple):
    read: Callable[[Path, Options], Corpus]
    #: File names that end in one of these need no `format=`.
    suffixes: tuple[str, ...] = ()
    other_names: tuple[str, ...] = ()
    #: Whether its files are shards, which are indexed however small they are.
    sharded: bool = False


def _read_list(path: Path, options: Options) -> Corpus:
    return _read_files(path, listing.listed_shards(path, options), None, options)


FORMATS = {
    "kaldi": Format(kaldi.read_directory, (".scp",), ("scp",)),
    "ark": Format(kaldi.read_archive, (".ark",)),
    "shape": Format(kaldi.read_shapes),
    "transcripts": Format(kaldi.read_transcripts),
    "json": Format(
        records.read_json,
        (".json", ".jsonl", ".ndjson"),
        ("jsonl", "espnet", "nemo", "wenet", "lhotse", "shar"),
    ),
    "table": Format(tables.read_table, (".csv", ".tsv"), ("csv", "tsv", "fairseq", "commonvoice")),
    "audio": Format(audio_folder.read_folder, AUDIO_SUFFIXES, ("librispeech",)),
    "text": Format(text.read_text),
    "arrow": Format(arrow.read_file, arrow.SUFFIXES, ("parquet",), sharded=True),
    "tar": Format(webdataset.read_shard, tar.SUFFIXES, ("webdataset",), sharded=True),
    "shards": Format(_read_list),
    "yaml": Format(mustc.read_yaml, (".yaml", ".yml"), ("mustc",)),
    "stm": Format(stm.read_stm, (".stm",)),
    "subtitles": Format(subtitles.read_file, SUBTITLE_SUFFIXES, ("srt", "vtt")),
    "idx": Format(binarized.read_index, binarized.SUFFIXES),
}


def read(
    path: "PathLike | Sequence[PathLike] | Any",
    target: PathLike | Sequence[PathLike] | None = None,
    *,
    format: str | None = None,
    tokenizer: Tokenizers | None = None,
    root: PathLike | None = None,
    unit: str | None = None,
    sample_rate: int | None = None,
    allow_commands: bool = False,
    length_column: str | None = None,
    text_column: str | None = None,
    input_column: str | None = None,
    split: str | None = None,
    channel: int | str | None = None,
    time_columns: str | None = None,
    frame_shift: float | None = None,
) -> Corpus:
    """Open a corpus. Only manifests and headers are read; its `notes` say what was assumed.

    Args:
        path: a folder, a manifest, a shard or a text file; a glob, a brace range or a list of
            those; a DataFrame, a `datasets` dataset or a pyarrow table; or "demo:NAME".
        target: the second file, or files, of parallel text.
        format: "kaldi", "ark", "shape", "transcripts", "json", "table", "audio", "text", "arrow",
            "tar", "shards" (a list of them), "yaml", "stm", "subtitles" or "idx", if it is
            misjudged.
        tokenizer: a `Tokenizer` or its file, or a (source, target) pair. Lengths count its tokens.
        root: the folder that the manifest's paths start from, or that its files were moved to.
        unit: what the manifest's lengths are in: "frames" (of 10 ms), "samples", "seconds",
            "milliseconds", "minutes" or "tokens".
        sample_rate: in Hz, for lengths in samples. By default the manifest's, else the first audio
            header's, else 16,000.
        allow_commands: run ``command |`` entries in a shell. Only for a corpus that you trust.
        length_column: the column or key that holds lengths, if its name is unusual.
        text_column: likewise for transcripts or target sentences.
        input_column: likewise for the audio, features or source sentences.
        split: which one to read, of a folder of shards or a `DatasetDict` that has several.
        channel: the one to take of every recording, counting from 0, or "mean" for all of them.
            "from 0" or "from 1" says how the manifest's own channels are numbered.
        time_columns: the start and end of each item in its recording, as "from,to", if their names
            are unusual; or "none", to take each file whole.
        frame_shift: the seconds of a stored frame, if it is not 0.01 and no duration shows that.
    """
    options = Options(
        root=None if root is None else listing.absolute("root", root),
        unit=unit,
        sample_rate=sample_rate,
        allow_commands=allow_commands,
        length_column=length_column,
        text_column=text_column,
        input_column=input_column,
        channel=channel,
        time_columns=time_columns,
    ).checked()
    if format is not None:
        others = {other: name for name, one in FORMATS.items() for other in one.other_names}
        require_choice("format", format, (*FORMATS, *others))
        format = others.get(format, format)
    try:
        if target is not None:
            corpus = parallel.read_parallel(path, target, format, options)
        else:
            corpus = _read(path, format, split, options)
    except OSError as error:
        raise WorkbenchError(f"cannot read {error.filename or path}: {error.strerror}") from error
    _require_items(corpus, corpus.name)
    if frame_shift is not None:
        corpus = _with_frame_shift(corpus, frame_shift)
    return corpus if tokenizer is None else corpus.with_tokenizer(tokenizer)


def _require_items(corpus: Corpus, name: object) -> Corpus:
    if not len(corpus):
        raise WorkbenchError(
            f"{name} is empty: it has no items; check that the step that wrote it succeeded"
        )
    return corpus


def _with_frame_shift(corpus: Corpus, seconds: float) -> Corpus:
    seconds = require_between("frame_shift (in seconds)", seconds, 0.001, 1)
    counted = corpus.unit == "frames" and origin_of(corpus).unit in ("frames", "")
    if seconds != corpus.frame_shift and (corpus.has_audio or not counted):
        raise WorkbenchError(
            f"{corpus.name} does not count stored frames, and frame_shift is only for those"
        )
    return changed(corpus, frame_shift=seconds)


def _read(source: Any, format: str | None, split: str | None, options: Options) -> Corpus:
    if arrow.is_table(source):
        return arrow.read_table(source, split, options)
    # Whoever holds a DataFrame has imported pandas already.
    is_frame = "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)
    is_demo = isinstance(source, str) and source.startswith("demo:")
    if (is_frame or is_demo) and split is not None:
        raise WorkbenchError(
            f"{source if is_demo else 'a DataFrame'} has no splits; leave split out"
        )
    if is_demo:
        from workbench.corpus import demo

        return demo.named(source.removeprefix("demo:"))
    if is_frame:
        return tables.read_frame(source, options)
    name, paths = listing.named_files("path", source)
    files = [file for path in paths for file in _shards_of(path, format, split, options)]
    if len(paths) == 1 and not split and folder_lists.are_below(name, files):
        return folder_lists.joined(name, {file: _read_file(file, None, options) for file in files})
    corpus = _read_files(name / split if split else name, files, format, options)
    below = (str(file).removeprefix(f"{name}/").partition("/") for file in files)
    tops = {top for top, slash, _ in below if top and slash and "=" not in top}
    if len(tops) < 2:
        return corpus
    note = f"its folders {some(sorted(tops), most=12)} were read as one corpus"
    return changed(corpus, notes=(note, *corpus.notes))


def _shards_of(path: Path, format: str | None, split: str | None, options: Options) -> list[Path]:
    """A folder's shards, or else the path itself."""
    splits = _splits_of(path, format, options, bool(split)) or {"": [path]}
    files = [file for own in splits.values() for file in own]
    if split is None and folder_lists.are_below(path, files):
        return files
    return shard_folders.chosen_split(path, splits, split)


def _splits_of(
    path: Path, format: str | None, options: Options, asked: bool
) -> dict[str, list[Path]]:
    if format not in (None, "json", "arrow", "tar") or not path.is_dir():
        return {}
    if declared := shard_folders.declared_splits(path):
        return declared
    sharded = FORMATS[format].sharded if format else detect(path, options, _suffixes())[0] is None
    if not sharded:
        return {}
    listed = {} if format else folder_lists.lists_below(path)
    return listed or shard_folders.splits_in(path, beside_audio=asked or bool(format))


def has_splits(path: str | Sequence[str]) -> bool:
    """Whether it names a folder of shards in which `split` has anything to choose."""
    try:
        folders = listing.named_files("path", path)[1]
        return any(any(_splits_of(folder, None, Options(), True)) for folder in folders)
    except (WorkbenchError, OSError):  # reading it will say what is wrong
        return False


def _suffixes() -> dict[str, str]:
    return {suffix: name for name, one in FORMATS.items() for suffix in one.suffixes}


def _read_files(name: Path, paths: list[Path], format: str | None, options: Options) -> Corpus:
    if paths == [name] and not name.name.endswith(tar.SUFFIXES):
        return _read_file(name, format, options)
    if not paths:
        raise WorkbenchError(f"{name} has no shards")

    def read_all() -> Corpus:
        if all(path.name.lower().endswith(AUDIO_SUFFIXES) for path in paths):
            return audio_folder.read_clips(name, paths, options)
        files = listing.with_manifests(paths, options)
        with _first_warnings():
            parts = [
                _read_file(path, format if path in given else None, own, one_of_many=True)
                for path, own in progress(files, "Indexing shards")
            ]
        return join_shards(parts, short_name(name))

    given = set(paths)
    if len(given) < len(paths):
        twice = next(path for path, count in collections.Counter(paths).items() if count > 1)
        raise WorkbenchError(f"{twice} is named twice; wb.mix gives a corpus more weight")
    sharded = any(path.name.endswith(tar.SUFFIXES + arrow.SUFFIXES) for path in paths)
    if len(paths) == 1:
        return read_all()
    files = [str(path) for path in paths]
    return indexed(
        str(name),
        (format, options),
        read_all,
        files=files,
        sharded=sharded,
        allow_commands=options.allow_commands,
    )


@contextlib.contextmanager
def _first_warnings() -> Iterator[None]:
    """A thousand shards that are alike need not each say the same."""
    said, kept = list[object](), len(reliance().warnings)
    with warnings_to(said.append):
        yield
    del reliance().warnings[kept:]
    if len(said) > _MOST_WARNINGS + 1:
        said[_MOST_WARNINGS:] = [
            f"{len(said) - _MOST_WARNINGS:,} more warnings are in the corpus's notes"
        ]
    for one in said:
        reliance().warnings.append(Message(one))
        warn(one)


def _read_file(
    path: Path, format: str | None, options: Options, one_of_many: bool = False
) -> Corpus:
    if format is None:
        format, path = detect(path, options, _suffixes())
    kind = Format(text.read_unknown) if format == UNKNOWN else FORMATS[format or "audio"]
    if kind.read is _read_list or not kind.read.__module__.startswith("workbench."):
        return _require_items(kind.read(path, options), path)  # what it relies on is not watched
    corpus = indexed(
        str(path),
        (format, options),
        lambda: kind.read(path, options),
        sharded=kind.sharded,
        allow_commands=options.allow_commands,
        one_of_many=one_of_many,
    )
    # A writer that splits a corpus into shards may have had nothing left for one of them.
    return corpus if kind.sharded and one_of_many else _require_items(corpus, path)
