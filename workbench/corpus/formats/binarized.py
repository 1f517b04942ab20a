"""The lengths in the ``.idx`` of text that fairseq or Megatron has binarized."""

import re
import struct
from pathlib import Path

import numpy as np

from workbench.arrays import Ints
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.kaldi import present
from workbench.corpus.manifests.builder import short_name
from workbench.corpus.manifests.options import Options
from workbench.corpus.origin import Origin
from workbench.errors import WorkbenchError
from workbench.storage.reading import StoredFile

SUFFIXES = (".idx", ".bin")
#: The magic, a version, the type of the tokens, and the number of sentences.
_HEADER = struct.Struct("<9sQBQ")
_MAGIC, _OLD_MAGIC = b"MMIDIDX\0\0", b"TNTIDX"
_SOURCE_SIDE = re.compile(r"(?P<pair>.+\.(?P<source>[^.]+)-(?P<target>[^.]+))\.(?P=source)")


def is_binarized(path: Path) -> bool:
    return path.suffix in SUFFIXES and path.with_suffix(".idx").is_file()


def read_index(path: Path, _options: Options, target: Path | None = None) -> Corpus:
    """``train.de-en.de`` is the source of a pair, whose targets are in ``train.de-en.en``."""
    if target is None and (side := _SOURCE_SIDE.fullmatch(path.stem)):
        target = present(path.parent, f"{side['pair']}.{side['target']}.idx")
    sources, targets = _lengths(path), None if target is None else _lengths(target)
    if targets is not None and len(sources) != len(targets):
        raise WorkbenchError(
            f"{path} has {len(sources):,} sentences but {target} has {len(targets):,}; "
            "binarize them again"
        )
    index = path.with_suffix(".idx").name
    return Corpus(
        input_lengths=sources,
        target_lengths=targets,
        unit="tokens",
        name=short_name(path),
        notes=(
            "only its lengths are read, to plan with; to train, read the text that it came from",
        ),
        _origin=Origin(length=index, unit="tokens", target=target.name if target else ""),
    )


def _lengths(path: Path) -> Ints:
    if (index := present(path.parent, f"{path.stem}.idx")) is None:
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
