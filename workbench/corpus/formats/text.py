"""Parallel text for translation, and plain text for language models."""

from pathlib import Path

import numpy as np

from workbench.corpus.columns import Ints, Strings, strings
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.draft import short_name
from workbench.corpus.formats.lines import read_lines
from workbench.corpus.formats.options import Options
from workbench.corpus.sources import TextSource
from workbench.errors import WorkbenchError


def read_text(path: Path, _options: Options, target: Path | None = None) -> Corpus:
    sources = _sentences(path)
    targets = None if target is None else _sentences(target)
    if targets is not None and len(sources) != len(targets):
        raise WorkbenchError(
            f"{path} has {len(sources)} lines but {target} has {len(targets)}; "
            "parallel text needs one translation on each line, empty ones included"
        )
    return text_corpus(path, sources, targets)


def text_corpus(
    path: Path | None, sources: list[str], targets: list[str] | None, ids: Strings | None = None
) -> Corpus:
    return Corpus(
        input_lengths=_words(sources),
        target_lengths=None if targets is None else _words(targets),
        unit="tokens",
        target_unit="words",
        name=short_name(path),
        texts=None if targets is None else strings(targets),
        _ids=ids,
        _source=TextSource(strings(sources)),
    )


def _sentences(path: Path) -> list[str]:
    lines = read_lines(path)
    # A carriage return ends lines only in a file that has no newline at all and ends with one.
    return lines[0].split("\r")[:-1] if len(lines) == 1 and lines[0].endswith("\r") else lines


def _words(lines: list[str]) -> Ints:
    return np.fromiter(map(len, map(str.split, lines)), np.int64, len(lines))
