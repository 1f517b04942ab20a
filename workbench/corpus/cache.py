"""Computing a corpus's features once, and keeping them as Kaldi archives with a ``data.json``."""

import collections
import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from workbench.corpus.corpus import Corpus, changed, unweighted
from workbench.corpus.formats.espnet import CACHE_KEY, CACHE_TOKENIZER, CACHE_VERSION
from workbench.corpus.read import read
from workbench.corpus.tokenizer import with_spelt_ids
from workbench.errors import WorkbenchError, require_int, some
from workbench.files import PathLike, replacing, write_whole
from workbench.progress import progress
from workbench.storage.kaldi import write_matrix
from workbench.units import USUAL_SHIFT

#: How many items' features go into the fingerprint, to tell clean audio from noisy audio.
_SAMPLED_ITEMS = 8


def cache_features(
    corpus: Corpus, folder: PathLike, *, compress: bool = False, items_per_archive: int = 2000
) -> Corpus:
    """Write the corpus's features to a new folder, and return the corpus that reads them.

    The folder appears whole or not at all, and may be moved. If it holds this same cache already,
    that is returned; if it holds anything else, it is left alone and this is an error.

    Args:
        compress: store a byte for each value, as Kaldi's ``copy-feats --compress`` does.
    """
    items_per_archive = require_int("items_per_archive", items_per_archive)
    if corpus.unit != "frames":
        raise WorkbenchError(f"{corpus.name} is text, which has no features to cache")
    if repeated := [name for name, n in collections.Counter(corpus.ids.tolist()).items() if n > 1]:
        fix = (
            "cache each corpus, and mix those"
            if corpus._mixture
            else "drop them with wb.clean(corpus)"
        )
        raise WorkbenchError(f"{corpus.name} repeats the ids {some(repeated)}; {fix}")
    folder = Path(folder).expanduser().resolve()
    about = {
        "version": CACHE_VERSION,
        "fingerprint": _fingerprint(corpus, compress),
        "target_unit": corpus.target_unit,
    }
    try:
        if not _holds(folder, about):
            folder.parent.mkdir(parents=True, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(".partial", f".{folder.name}.", folder.parent))
            try:
                _write(corpus, scratch / "cache", about, compress, items_per_archive)
                _publish(scratch / "cache", folder, about)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise WorkbenchError(f"cannot write {folder}: {error.strerror or error}") from error
    cached = changed(read(folder / "data.json"), frame_shift=corpus.frame_shift)
    cached = changed(cached, columns=corpus.columns, _mixture=corpus._mixture)
    if corpus.texts is None:
        return cached
    # The folder holds no code of a user's own tokenizer.
    return changed(cached, _tokenizers=(corpus.tokenizer, corpus.tokenizer))


def _fingerprint(corpus: Corpus, compress: bool) -> str:
    digest = hashlib.sha256(f"{unweighted(corpus).digest} {compress}".encode())
    if corpus.texts is not None:
        digest.update(with_spelt_ids(corpus.tokenizer).to_bytes())  # labels hold no special id
    for i in range(0, len(corpus), len(corpus) // _SAMPLED_ITEMS + 1):
        digest.update(corpus.features(i).tobytes())
    return digest.hexdigest()[:16]


def _holds(folder: Path, about: dict[str, Any]) -> bool:
    """Whether `folder` is this very cache. It is an error if it holds anything else."""
    if not folder.exists() or (folder.is_dir() and not os.listdir(folder)):
        return False
    try:
        stored = json.loads((folder / "data.json").read_bytes())[CACHE_KEY]
        if stored | {"frame_shift": None} == about | {"frame_shift": None}:  # it may lack one
            return True
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        pass
    raise WorkbenchError(
        f"{folder} holds something other than this corpus's features, and is never overwritten; "
        "choose another folder, or remove it"
    )


def _publish(finished: Path, folder: Path, about: dict[str, Any]) -> None:
    try:
        finished.rename(folder)  # refused unless the folder is absent or empty
    except OSError:
        if not _holds(folder, about):  # another rank may have finished first
            raise


def _write(corpus: Corpus, folder: Path, about: dict[str, Any], compress: bool, size: int) -> None:
    utterances = {}
    columns = {name: values.tolist() for name, values in corpus.columns.items()}
    items = iter(progress(range(len(corpus)), "Caching features"))
    for start in range(0, len(corpus), size):
        name = f"feats.{start // size + 1}.ark"
        with replacing(folder / name) as file:
            for _, i in zip(range(size), items, strict=False):
                x, key = corpus.features(i), "_".join(corpus.ids[i].split()) or "_"
                offset = write_matrix(file, x, key, compress=compress)
                utterances[corpus.ids[i]] = {
                    "input": [{"name": "input1", "feat": f"{name}:{offset}", "shape": x.shape}],
                    "output": _outputs(corpus, i),
                    CACHE_KEY: {
                        k: own[i] if own[i] == own[i] else None for k, own in columns.items()
                    },
                }
    if corpus.texts is not None:
        corpus.tokenizer.save(folder / CACHE_TOKENIZER)
    if corpus.frame_shift != USUAL_SHIFT:
        about = about | {"frame_shift": corpus.frame_shift}
    manifest = {CACHE_KEY: about, "utts": utterances}
    write_whole(folder / "data.json", json.dumps(manifest, ensure_ascii=False))


def _outputs(corpus: Corpus, i: int) -> list[dict[str, Any]]:
    if corpus.target_lengths is None:
        return []
    if corpus.texts is None:
        return [{"name": "target1", "shape": [int(corpus.target_lengths[i])]}]
    labels, tokens = corpus.labels(i).tolist(), corpus.tokenizer.tokens
    return [
        {
            "name": "target1",
            "shape": [len(labels), len(tokens)],
            "text": corpus.texts[i],
            "token": " ".join(tokens[label].strip() or "<space>" for label in labels),
            "tokenid": " ".join(map(str, labels)),
        }
    ]
