"""fairseq's wav2vec manifests, and the lengths of text that it or Megatron has binarized."""

import itertools
import os
import re
import struct
from pathlib import Path

import numpy as np

from workbench.arrays import Ints
from workbench.corpus.corpus import Corpus
from workbench.corpus.durations import Origin
from workbench.corpus.notes import short_name
from workbench.corpus.resolver.options import Options
from workbench.corpus.resolver.resolve import resolve
from workbench.corpus.resolver.targets import choice_among
from workbench.errors import WorkbenchError
from workbench.formats.cells import Rows, parse
from workbench.formats.no_header import FILE, SAMPLED_LINES
from workbench.formats.text import endings_beside, line_each, stem_of
from workbench.storage.reading import StoredFile, present
from workbench.text.tokenizer import Tokenizer

SUFFIXES = (".idx", ".bin")
#: The magic, a version, the type of the tokens, and the number of sentences.
_HEADER = struct.Struct("<9sQBQ")
_MAGIC, _OLD_MAGIC = b"MMIDIDX\0\0", b"TNTIDX"
_SOURCE_SIDE = re.compile(r"(?P<pair>.+\.(?P<source>[^.]+)-(?P<target>[^.]+))\.(?P=source)")


def wav2vec_rows(lines: list[str]) -> tuple[str, Rows] | None:
    """The root and the rows of a manifest that has a folder, then ``path<TAB>samples`` rows."""
    filled = [(at, line) for at, line in enumerate(lines[:SAMPLED_LINES]) if line.strip()]
    for (at, root), (_, line) in itertools.pairwise(filled):
        for separator in "\t,;":
            cells = line[:5000].strip().split(separator)
            files = [k for k, cell in enumerate(cells[:-1]) if FILE.fullmatch(cell.strip('"'))]
            if not files:
                continue
            root = root.strip().rstrip(separator)
            if re.search(r"[\t,;]", root) or not re.search(r"\d", cells[files[-1] + 1]):
                return None
            if len(files) == 2 and len(cells) == 5:  # AV-HuBERT: id, video, audio and their sizes
                header = ["", "", "id", "", "samples"]
            elif files == [0]:
                header = ["id", "samples", *[""] * (len(cells) - 2)]
            else:
                return None
            return root.strip('"'), Rows(header, lines[at + 1 :], separator, at + 1)
    return None


def read_wav2vec(path: Path, root: str, rows: Rows, options: Options) -> Corpus:
    manifest = parse(path, rows, options)
    manifest = manifest.changed(labels={"samples": f"column {rows.header.index('samples') + 1}"})
    files = [os.path.join(root, name) for name in manifest.texts("id").to_pylist()]
    manifest = manifest.with_field("path", files, f"column {rows.header.index('id') + 1}")
    offered = endings_beside(path)
    kind = next((x for x in (options.text_column, "ltr", "wrd", "phn") if x in offered), None)
    manifest = manifest.with_notes(*choice_among(path, kind, offered, options.text_column))
    labels = present(path.parent, f"{stem_of(path)}.{kind}") if kind else None
    texts = line_each(labels, path, len(manifest)) if labels else []
    if kind == "ltr":  # letters, with | at the end of each word
        texts = [text.replace(" ", "").replace("|", " ") for text in texts]
    if labels:
        manifest = manifest.with_field("text", texts, labels.name)
        manifest = manifest.with_notes(f"transcripts come from {labels.name}")
    corpus = resolve(manifest, options.changed(text_column=None))
    return corpus.with_tokenizer(Tokenizer.train(texts, kind="word")) if kind == "phn" else corpus


def is_binarized(path: Path) -> bool:
    return path.suffix in SUFFIXES and path.with_suffix(".idx").is_file()


def read_index(path: Path, _options: Options, target: Path | None = None) -> Corpus:
    """``train.de-en.de`` is the source of a pair, whose targets are in ``train.de-en.en``."""
    side = _SOURCE_SIDE.fullmatch(path.stem)
    if target is None and side:
        target = present(path.parent, f"{side['pair']}.{side['target']}.idx")
    sources, targets = _lengths(path), None if target is None else _lengths(target)
    if targets is not None and len(sources) != len(targets):
        raise WorkbenchError(
            f"{path} has {len(sources):,} sentences but {target} has {len(targets):,}; "
            "binarize them again"
        )
    index = path.with_suffix(".idx").name
    return Corpus.from_lengths(sources, targets, unit="tokens").changed(
        name=short_name(path),
        notes=(
            "only its lengths are read, to plan with; to train, read the text that it came from",
        ),
        origin=Origin(length=index, unit="tokens", target=target.name if target else ""),
    )


def _lengths(path: Path) -> Ints:
    index = present(path.parent, f"{path.stem}.idx")
    if index is None:
        raise WorkbenchError(
            f"{path} may be text that fairseq has binarized, but {path.stem}.idx, which has its "
            "lengths, is not beside it"
        )
    with StoredFile(str(index)) as file:
        head = file.peek(0, _HEADER.size)
        if not head.startswith(_MAGIC) or len(head) < _HEADER.size:
            kind = "an old fairseq index" if head.startswith(_OLD_MAGIC) else "no fairseq index"
            raise WorkbenchError(
                f"{index} is {kind}; only those of fairseq-preprocess --dataset-impl mmap are read"
            )
        count = _HEADER.unpack(head)[3]
        # A size and a pointer for each sentence. Megatron adds a count and a list of documents.
        if file.size == _HEADER.size + 12 * count:
            sizes = np.frombuffer(file.read(_HEADER.size, 4 * count), "<i4")
            return np.maximum(sizes.astype(np.int64) - 1, 0)  # fairseq appends EOS
        documents = int.from_bytes(file.peek(_HEADER.size, 8), "little")
        if file.size != _HEADER.size + 8 + 12 * count + 8 * documents:
            raise WorkbenchError(
                f"{index} is a fairseq index of {count:,} sentences, but has {file.size:,} bytes; "
                "copy it again"
            )
        return np.frombuffer(file.read(_HEADER.size + 8, 4 * count), "<i4").astype(np.int64)
