"""Parallel text for translation, plain text for language models, and labels on lines."""

import re
from collections.abc import Sequence
from pathlib import Path

from workbench.corpus import tables
from workbench.corpus.corpus import Corpus
from workbench.corpus.notes import warning
from workbench.corpus.resolver.options import Options
from workbench.corpus.resolver.sentences import corpus_of_sentences
from workbench.errors import WorkbenchError
from workbench.messages import Option
from workbench.storage.lines import read_lines
from workbench.storage.reading import names_in

_SAMPLED = 200
_WORDS = re.compile(r"[^\s|,;]+")
#: A number, a time, an id or a file.
_CODE = re.compile(r"\d|\w_\w|\w/\w.*\.\w", re.ASCII)
_MARKS = {
    "hold tabs": re.compile(r"\S\t+\S"),
    "hold bars": re.compile(r"\S ?\| ?\S"),
    "hold cells between commas or semicolons": re.compile(
        r"^(?!.*[,;] [a-z])\S.*?[,;][^\s\d]", re.ASCII
    ),
    "are JSON or markup": re.compile(r'^\s*(\{.*\},?|\[["\d{].*\],?|<\w+ .*>)\s*$'),
}
_NO_LABELS = ("tsv", "csv", "json", "jsonl", "yaml", "yml", "npy", "lengths", "log")


def read_text(path: Path, _options: Options, target: Path | None = None) -> Corpus:
    sources = _sentences(path)
    targets = None if target is None else _sentences(target)
    if targets is not None and len(sources) != len(targets):
        raise WorkbenchError(
            f"{path} has {len(sources)} lines but {target} has {len(targets)}; "
            "parallel text needs one translation on each line, empty ones included"
        )
    if not len(sources):
        raise WorkbenchError(f"{path} is empty: it has no items; write a sentence on each line")
    labels = f"the lines of {path.name}", f"the lines of {target and target.name}"
    return corpus_of_sentences(path, sources, targets, labels)


def read_unknown(path: Path, options: Options, target: Path | None = None) -> Corpus:
    """For files that are text only in that they are no other format."""
    corpus = read_text(path, options, target)
    for file, texts in ((path, corpus.input_texts), (target, corpus.target_texts)):
        lines = texts.column[:_SAMPLED].to_pylist() if texts else []
        sign = _sign_of_fields(lines) if lines else None
        if sign:
            note = (
                f"each whole line was read as a sentence, though the lines {sign}, as in "
                f"{max(lines[:3], key=len)[:60]!r}; if they have fields, save them as a table with "
                "a header, and if not, pass "
            )
            corpus = corpus.with_notes(warning(file, note, Option("format", "text")))
    return corpus


def _sentences(path: Path) -> tables.Column:
    lines = read_lines(path)
    # A carriage return ends lines only in a file that has no newline at all and ends with one.
    if len(lines) == 1 and lines[0].endswith("\r"):
        lines = lines[0].split("\r")[:-1]
    return tables.column_of(lines)


def _sign_of_fields(lines: Sequence[str]) -> str | None:
    """What most of the first lines do that sentences do not; None if there is nothing."""
    sample = [line[:2000] for line in lines if line.strip()]
    # A header or a comment need not look like the rest.
    needed = max(1, min(0.8 * len(sample), len(sample) - 1))
    for sign, pattern in _MARKS.items():
        if sum(bool(pattern.search(line)) for line in sample) >= needed:
            return sign
    if any("-->" in line and _CODE.search(line) for line in sample[:10]):
        return "hold the times of subtitles"
    rows = [_WORDS.findall(line) for line in sample]
    for at in (0, -1, 1, 2, 3, 4):
        held = sum(bool(_CODE.search("".join(row[at:][:1]))) for row in rows if len(row) > 1)
        if held >= (needed if len(sample) > 2 else max(1, len(sample))):
            place = "their last word" if at < 0 else f"word {at + 1}"
            return f"have a number, an id or a file as {place}"
    return None


def stem_of(manifest: Path) -> str:
    return Path(manifest.name.removesuffix(".gz")).stem


def endings_beside(manifest: Path) -> list[str]:
    """Those of the other files that are named as it is, as "de" is for ``train.de``."""
    names = {name.removesuffix(".gz") for name in names_in(manifest.parent)}
    names.discard(manifest.name.removesuffix(".gz"))
    start = f"{stem_of(manifest)}."
    endings = (name.removeprefix(start) for name in names if name.startswith(start))
    return sorted(ending for ending in endings if ending not in _NO_LABELS)


def line_each(path: Path, manifest: Path, items: int) -> list[str]:
    texts = [line.strip() for line in read_lines(path)]
    if len(texts) < items or any(texts[items:]):
        raise WorkbenchError(
            f"{manifest} has {items} items but {path} has {len(texts)} lines; "
            "write the labels again"
        )
    return texts[:items]
