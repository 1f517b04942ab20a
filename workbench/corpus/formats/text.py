"""Parallel text for translation, and plain text for language models."""

from pathlib import Path

from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.guess.line_fields import sign_of_fields
from workbench.corpus.manifests.builder import alerted, noted, text_corpus
from workbench.corpus.manifests.options import Options
from workbench.errors import WorkbenchError
from workbench.messages import Option
from workbench.storage.lines import read_lines


def read_text(path: Path, _options: Options, target: Path | None = None) -> Corpus:
    return _read(path, target, doubt=False)


def read_unknown(path: Path, _options: Options, target: Path | None = None) -> Corpus:
    """For files that are text only in that they are no other format."""
    return _read(path, target, doubt=True)


def _read(path: Path, target: Path | None, *, doubt: bool) -> Corpus:
    sources = _sentences(path)
    targets = None if target is None else _sentences(target)
    if targets is not None and len(sources) != len(targets):
        raise WorkbenchError(
            f"{path} has {len(sources)} lines but {target} has {len(targets)}; "
            "parallel text needs one translation on each line, empty ones included"
        )
    if not sources:
        raise WorkbenchError(f"{path} is empty: it has no items; write a sentence on each line")
    fields = f"the lines of {path.name}", f"the lines of {target and target.name}"
    corpus = text_corpus(path, sources, targets, fields=fields)
    for file, lines in ((path, sources), (target, targets)) if doubt else ():
        if lines and (sign := sign_of_fields(lines)):
            said = (
                f"each whole line was read as a sentence, though the lines {sign}, as in "
                f"{max(lines[:3], key=len)[:60]!r}; if they have fields, save them as a table with "
                "a header, and if not, pass "
            )
            corpus = noted(corpus, alerted(file, said, Option("format", "text")))
    return corpus


def _sentences(path: Path) -> list[str]:
    lines = read_lines(path)
    # A carriage return ends lines only in a file that has no newline at all and ends with one.
    return lines[0].split("\r")[:-1] if len(lines) == 1 and lines[0].endswith("\r") else lines
