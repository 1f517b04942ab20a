"""Parallel text for translation, and plain text for language models."""

from pathlib import Path

from workbench.corpus.corpus import Corpus
from workbench.corpus.manifests.builder import text_corpus
from workbench.corpus.manifests.options import Options
from workbench.errors import WorkbenchError
from workbench.storage.lines import read_lines


def read_text(path: Path, _options: Options, target: Path | None = None) -> Corpus:
    sources = _sentences(path)
    targets = None if target is None else _sentences(target)
    if targets is not None and len(sources) != len(targets):
        raise WorkbenchError(
            f"{path} has {len(sources)} lines but {target} has {len(targets)}; "
            "parallel text needs one translation on each line, empty ones included"
        )
    return text_corpus(path, sources, targets)


def _sentences(path: Path) -> list[str]:
    lines = read_lines(path)
    # A carriage return ends lines only in a file that has no newline at all and ends with one.
    return lines[0].split("\r")[:-1] if len(lines) == 1 and lines[0].endswith("\r") else lines
