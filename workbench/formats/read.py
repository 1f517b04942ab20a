"""Reading a corpus as it lies on disk."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml  # type: ignore[import-untyped, unused-ignore]

from workbench.corpus import demo, tables
from workbench.corpus.corpus import Corpus, Tokenizers
from workbench.corpus.joining import join_shards
from workbench.corpus.notes import short_name, warning
from workbench.corpus.resolver.options import Options
from workbench.errors import (
    WorkbenchError,
    plural,
    require_between,
    require_choice,
    some,
    warn,
    warnings_to,
)
from workbench.files import PathLike
from workbench.formats import (
    arrow,
    audio_folder,
    delimited,
    fairseq,
    kaldi,
    listing,
    mustc,
    nemo,
    records,
    shard_folders,
    stm,
    subtitles,
    text,
    webdataset,
)
from workbench.formats.detect import UNKNOWN, by_content, detect
from workbench.formats.index import indexed
from workbench.messages import Message, Option
from workbench.progress import progress
from workbench.safe_yaml import load_yaml
from workbench.storage import tar
from workbench.storage.audio import SUFFIXES as AUDIO_SUFFIXES
from workbench.storage.lines import read_lines
from workbench.storage.watching import dependencies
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


def _read_yaml(path: Path, options: Options) -> Corpus:
    try:
        # This loader leaves every value as it is written, so that 007 and no stay names.
        document = load_yaml(
            "\n".join(read_lines(path)), getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        )
    except ValueError as error:
        raise WorkbenchError(f"{path} is not valid YAML: {error}") from error
    if not nemo.is_input_cfg(document):
        return mustc.read_records(path, document, options)

    def read_entry(own: Options, files: list[str], targets: list[str] | None = None) -> Corpus:
        if any(name.lower().endswith(FORMATS["yaml"].suffixes) for name in files):
            raise WorkbenchError(f"{path} names another YAML file; write its entries as a group")
        if targets:
            return _read_parallel(files, targets, None, own)
        return _read(files, None, None, own)

    return nemo.read_input_cfg(path, document, options, read_entry).changed(name=short_name(path))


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
    "table": Format(
        delimited.read_table, (".csv", ".tsv"), ("csv", "tsv", "fairseq", "commonvoice")
    ),
    "audio": Format(audio_folder.read_folder, AUDIO_SUFFIXES, ("librispeech",)),
    "text": Format(text.read_text),
    "arrow": Format(arrow.read_file, arrow.SUFFIXES, ("parquet",), sharded=True),
    "tar": Format(webdataset.read_shard, tar.SUFFIXES, ("webdataset",), sharded=True),
    "shards": Format(_read_list),
    "yaml": Format(_read_yaml, (".yaml", ".yml"), ("mustc", "input_cfg")),
    "stm": Format(stm.read_stm, (".stm",)),
    "subtitles": Format(subtitles.read_file, SUBTITLE_SUFFIXES, ("srt", "vtt")),
    "idx": Format(fairseq.read_index, fairseq.SUFFIXES),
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
            corpus = _read_parallel(path, target, format, options)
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
    counted = corpus.unit == "frames" and corpus.origin.unit in ("frames", "")
    if seconds != corpus.frame_shift and (corpus.has_audio or not counted):
        raise WorkbenchError(
            f"{corpus.name} does not count stored frames, and frame_shift is only for those"
        )
    return corpus.changed(frame_shift=seconds)


def _read(source: Any, format: str | None, split: str | None, options: Options) -> Corpus:
    if arrow.is_table(source):
        return arrow.read_table(source, split, options)
    if isinstance(source, str) and source.startswith("demo:"):
        if split is not None:
            raise WorkbenchError(f"{source} has no splits; leave split out")
        return demo.named(source.removeprefix("demo:"))
    name, paths = listing.named_files("path", source)
    files = [file for path in paths for file in _shards_of(path, format, split, options)]
    if len(paths) == 1 and not split and shard_folders.are_below(name, files):
        return _joined_splits(name, {file: _read_file(file, None, options) for file in files})
    corpus = _read_files(name / split if split else name, files, format, options)
    below = (file.as_posix().removeprefix(f"{name.as_posix()}/").partition("/") for file in files)
    tops = {top for top, slash, _ in below if top and slash and "=" not in top}
    if len(tops) < 2:
        return corpus
    note = f"its folders {some(sorted(tops), most=12)} were read as one corpus"
    return corpus.changed(notes=(note, *corpus.notes))


def _joined_splits(folder: Path, parts: dict[Path, Corpus]) -> Corpus:
    """Of an audio folder, by their metadata files. Each id starts with its split's folder."""
    splits = [file.parent.relative_to(folder).as_posix() for file in parts]
    named = [
        part.with_table(id=tables.joined_texts(f"{split}/", part.id_texts.column))
        for split, part in zip(splits, parts.values(), strict=True)
    ]
    corpus = join_shards(named, short_name(folder))
    if len(splits) > 1:
        note = f"its folders {some(splits, most=12)} were read as one corpus; choose one with "
        example = min(splits, key=lambda name: "train" not in name)
        corpus = corpus.with_notes(warning(folder, note, Option("split", example)))
    read = {above for file in parts for above in file.parents}
    tops = {x for file in parts for x in file.parents[1:] if x.is_relative_to(folder)}
    beside = (x for top in tops for x in top.iterdir() if x.is_dir() and x.name[0] != ".")
    left = sorted(x.name for x in beside if x not in read)
    if left:
        note = f"only the folders with a metadata file were read, not {some(left)}"
        corpus = corpus.with_notes(warning(folder, note))
    return corpus


def _shards_of(path: Path, format: str | None, split: str | None, options: Options) -> list[Path]:
    """A folder's shards, or else the path itself."""
    splits = _splits_of(path, format, options, bool(split)) or {"": [path]}
    files = [file for own in splits.values() for file in own]
    if split is None and shard_folders.are_below(path, files):
        return files
    return shard_folders.chosen_split(path, splits, split)


def _splits_of(
    path: Path, format: str | None, options: Options, asked: bool
) -> dict[str, list[Path]]:
    if format not in (None, "json", "arrow", "tar") or not path.is_dir():
        return {}
    declared = shard_folders.declared_splits(path)
    if declared:
        return declared
    sharded = FORMATS[format].sharded if format else detect(path, options, _suffixes())[0] is None
    if not sharded:
        return {}
    listed = {} if format else shard_folders.lists_below(path)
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
    messages, kept = list[object](), len(dependencies().warnings)
    with warnings_to(messages.append):
        yield
    del dependencies().warnings[kept:]
    if len(messages) > _MOST_WARNINGS + 1:
        messages[_MOST_WARNINGS:] = [
            f"{len(messages) - _MOST_WARNINGS:,} more warnings are in the corpus's notes"
        ]
    for message in messages:
        dependencies().warnings.append(Message(message))
        warn(message)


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
    )
    # A writer that splits a corpus into shards may have had nothing left for one of them.
    return corpus if kind.sharded and one_of_many else _require_items(corpus, path)


def _read_parallel(source: object, target: object, format: str | None, options: Options) -> Corpus:
    (name, sources) = listing.named_files("path", source)
    (_, targets) = listing.named_files("target", target)
    read_pair = text.read_text if format else text.read_unknown
    if format in (None, "idx") and fairseq.is_binarized(sources[0]):
        read_pair = fairseq.read_index
    elif format != "text" and (format or not _is_text(sources[0], options)):
        raise WorkbenchError(
            f"a target is for parallel text, but {name} is not a text file; to read several "
            "manifests or folders as one corpus, pass them as a list, and if these are sentences, "
            "pass ",
            Option("format", "text"),
        )
    if len(sources) != len(targets):
        raise WorkbenchError(
            f"{name} is {plural(len(sources), 'file')}, but the target is {len(targets):,}; "
            "parallel text needs one for each"
        )

    def read_all() -> Corpus:
        pairs = zip(sources, targets, strict=True)
        return join_shards([read_pair(a, options, b) for a, b in pairs], short_name(name))

    return indexed(str(name), [format, *map(str, targets)], read_all, files=[*map(str, sources)])


def _is_text(path: Path, options: Options) -> bool:
    """By its content, since its ending may be a language, as in ``train.pt``."""
    if path.is_dir() or path.name.lower().endswith(AUDIO_SUFFIXES + arrow.SUFFIXES + tar.SUFFIXES):
        return False
    try:
        return by_content(path, options) == UNKNOWN and path.suffix not in (".yaml", ".yml")
    except WorkbenchError:  # such as two columns of numbers, which may be token ids
        return True
