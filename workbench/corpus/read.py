"""Reading a corpus as it lies on disk."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from workbench.corpus.corpus import Corpus, Tokenizers
from workbench.corpus.formats import audio_folder, kaldi, records, tables, text
from workbench.corpus.formats.guess.detect import detect
from workbench.corpus.manifests.options import Options
from workbench.errors import WorkbenchError, require_choice, suggest
from workbench.files import PathLike
from workbench.storage.audio import SUFFIXES as AUDIO_SUFFIXES

if TYPE_CHECKING:
    import pandas as pd


class Format(NamedTuple):
    read: Callable[[Path, Options], Corpus]
    #: File names that end in one of these need no `format=`.
    suffixes: tuple[str, ...] = ()
    other_names: tuple[str, ...] = ()


FORMATS = {
    "kaldi": Format(kaldi.read_directory, (".scp",), ("scp",)),
    "ark": Format(kaldi.read_archive, (".ark",)),
    "shape": Format(kaldi.read_shapes),
    "transcripts": Format(kaldi.read_transcripts),
    "json": Format(
        records.read_json,
        (".json", ".jsonl", ".ndjson"),
        ("jsonl", "espnet", "nemo", "wenet", "lhotse"),
    ),
    "table": Format(tables.read_table, (".csv", ".tsv"), ("csv", "tsv", "fairseq", "commonvoice")),
    "audio": Format(audio_folder.read_folder, AUDIO_SUFFIXES, ("librispeech",)),
    "text": Format(text.read_text),
}


def read(
    path: "PathLike | pd.DataFrame",
    target: PathLike | None = None,
    *,
    format: str | None = None,
    tokenizer: Tokenizers | None = None,
    root: PathLike | None = None,
    unit: str | None = None,
    sample_rate: int | None = None,
    allow_commands: bool = False,
    length_column: str | None = None,
    text_column: str | None = None,
) -> Corpus:
    """Open a corpus. Only manifests and headers are read; its `notes` say what was assumed.

    Args:
        path: a folder, a manifest, a text file, a DataFrame, or "demo:NAME".
        target: the second file of parallel text.
        format: "kaldi", "ark", "shape", "transcripts", "json", "table", "audio" or "text", if it
            is misjudged.
        tokenizer: a `Tokenizer` or its file, or a (source, target) pair. Lengths count its tokens.
        root: the folder that the manifest's paths start from, or that its files were moved to.
        unit: what the manifest's lengths are in: "frames" (of 10 ms), "samples", "seconds",
            "milliseconds", "minutes" or "tokens".
        sample_rate: in Hz, for lengths in samples. By default the manifest's, else the first audio
            header's, else 16,000.
        allow_commands: run ``command |`` entries in a shell. Only for a corpus that you trust.
        length_column: the column or key that holds lengths, if its name is unusual.
        text_column: likewise for transcripts.
    """
    options = Options(
        root=None if root is None else _absolute("root", root),
        unit=unit,
        sample_rate=sample_rate,
        allow_commands=allow_commands,
        length_column=length_column,
        text_column=text_column,
    ).checked()
    if format is not None:
        others = {other: name for name, one in FORMATS.items() for other in one.other_names}
        require_choice("format", format, (*FORMATS, *others))
        format = others.get(format, format)
    try:
        corpus = _read(path, target, format, options)
    except OSError as error:
        raise WorkbenchError(f"cannot read {error.filename or path}: {error.strerror}") from error
    return corpus if tokenizer is None else corpus.with_tokenizer(tokenizer)


def _read(
    path: "PathLike | pd.DataFrame", target: PathLike | None, format: str | None, options: Options
) -> Corpus:
    if target is not None:
        source = _existing("path", path)
        if format not in (None, "text") or source.is_dir():
            raise WorkbenchError(f"a target is for parallel text, but {source} is not a text file")
        return text.read_text(source, options, _existing("target", target))
    if isinstance(path, str) and path.startswith("demo:"):
        from workbench.corpus import demo

        return demo.named(path.removeprefix("demo:"))
    # Whoever holds a DataFrame has imported pandas already.
    if "pandas" in sys.modules and isinstance(path, sys.modules["pandas"].DataFrame):
        return tables.read_frame(path, options)
    found = _existing("path", path)
    if format is None:
        by_suffix = {suffix: name for name, one in FORMATS.items() for suffix in one.suffixes}
        format, found = detect(found, options, by_suffix)
    return FORMATS[format].read(found, options)


def _absolute(name: str, path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise WorkbenchError(f"{name} must name a file or folder, got {path!r:.60}")
    if "://" in str(path):
        raise WorkbenchError(f"{path} is a URL and is never fetched; download it first")
    return Path(os.path.expanduser(path)).absolute()


def _existing(name: str, path: object) -> Path:
    found = _absolute(name, path)
    if not os.path.exists(found):
        near = os.listdir(found.parent) if os.path.isdir(found.parent) else []
        hint = suggest(found.name, sorted(near)) if 0 < len(near) <= 20 else "check the path"
        raise WorkbenchError(f"{path} does not exist; {hint}")
    return found
