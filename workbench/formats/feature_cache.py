"""Computing a corpus's features once, and keeping them as Kaldi archives with a ``data.json``."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from workbench.corpus.checks.duplicates import repeated_ids
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_int, some
from workbench.files import PathLike, replacing, replacing_folder, require_version, write_whole
from workbench.formats.espnet import CACHE_KEY, CACHE_TOKENIZER
from workbench.formats.feature_cache_match import difference, input_checksums, record_checksums
from workbench.formats.read import read
from workbench.migrations.feature_cache import VERSION, upgraded
from workbench.progress import progress
from workbench.storage.cache import make_private
from workbench.storage.kaldi import write_matrix


def cache_features(
    corpus: Corpus, folder: PathLike, *, compress: bool = False, items_per_archive: int = 2000
) -> Corpus:
    """Write the corpus's features to a new folder, and return the corpus that reads them.

    The folder appears whole or not at all, is private to you, and may be moved. If it holds these
    very features already, that is returned; if it holds anything else, it is left alone and this
    is an error.

    Args:
        compress: store a byte for each value, as Kaldi's ``copy-feats --compress`` does.
    """
    items_per_archive = require_int("items_per_archive", items_per_archive)
    if corpus.unit != "frames":
        raise WorkbenchError(f"{corpus.name} is text, which has no features to cache")
    if not len(corpus):
        raise WorkbenchError(f"{corpus.name} has no items, and so no features to cache")
    inputs = input_checksums(corpus, compress)
    copies = [corpus.ids[one.item] for one in repeated_ids(corpus, True) if one.is_copy]
    if copies:
        raise WorkbenchError(
            f"{corpus.name} repeats the ids {some(copies)} with the same input and target; "
            "drop those copies with wb.clean(corpus)"
        )
    folder, cached = Path(folder).expanduser().resolve(), None
    if _is_free(folder):
        try:
            with replacing_folder(folder) as scratch:
                _write(corpus, scratch, compress, items_per_archive)
                record_checksums(scratch, inputs)
                make_private(scratch)
        except WorkbenchError:
            if _is_free(folder):  # else another rank has finished first
                raise
        else:
            cached = read(folder / "data.json")
    if cached is None:
        cached = _reopened(folder, corpus, inputs, compress)
    mixture = corpus.mixture
    if mixture and corpus.has_audio:  # the filterbank's frames take the place of declared ones
        mixture = dataclasses.replace(mixture, timings=())
    cached = cached.with_columns_of(corpus).changed(frame_shift=corpus.frame_shift, mixture=mixture)
    if corpus.texts is None:
        return cached
    # The folder holds no code of a user's own tokenizer.
    return cached.with_token_ids({}, (corpus.tokenizer, corpus.tokenizer))


def _is_free(folder: Path) -> bool:
    try:
        return not os.listdir(folder)
    except OSError:
        return not os.path.exists(folder)


def _description(corpus: Corpus) -> dict[str, Any]:
    return {
        "version": VERSION,
        "target_unit": corpus.target_unit,
        "frame_shift": corpus.frame_shift,
    }


def _reopened(folder: Path, corpus: Corpus, inputs: list[str], compress: bool) -> Corpus:
    """It is an error if the folder holds anything but this very cache."""
    manifest = folder / "data.json"
    try:
        stored = json.loads(manifest.read_bytes())[CACHE_KEY]
        require_version(manifest, stored["version"], VERSION)
    except PermissionError as error:
        raise WorkbenchError(f"cannot read {manifest}: {error.strerror}") from error
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        raise _occupied(folder, "it is no feature cache") from None
    stored.pop("filterbank", None)  # it is the features that are compared
    if upgraded(stored, corpus.frame_shift) != _description(corpus):
        raise _occupied(folder, "it has another kind of token or frame shift")
    cached = read(manifest)
    found = difference(folder, cached, corpus, inputs, compress)
    if found:
        raise _occupied(folder, found)
    return cached


def _occupied(folder: Path, reason: str) -> WorkbenchError:
    return WorkbenchError(
        f"{folder} holds something other than this corpus's features ({reason}), and is never "
        "overwritten; choose another folder, or remove it"
    )


def _write(corpus: Corpus, folder: Path, compress: bool, size: int) -> None:
    utterances: dict[str, Any] = {}
    columns = {name: values.tolist() for name, values in corpus.columns.items()}
    items = iter(progress(range(len(corpus)), "Caching features"))
    for start in range(0, len(corpus), size):
        name = f"feats.{start // size + 1}.ark"
        with replacing(folder / name) as file:
            for _, i in zip(range(size), items, strict=False):
                x, key = corpus.features(i), corpus.ids[i]
                while key in utterances:  # other toolkits would keep one item of each key
                    key += f"#{i}"
                offset = write_matrix(file, x, "_".join(key.split()) or "_", compress=compress)
                utterances[key] = {
                    "id": corpus.ids[i],
                    "input": [{"name": "input1", "feat": f"{name}:{offset}", "shape": x.shape}],
                    "output": _outputs(corpus, i),
                    CACHE_KEY: {
                        k: own[i] if own[i] == own[i] else None for k, own in columns.items()
                    },
                }
    if corpus.texts is not None:
        corpus.tokenizer.save(folder / CACHE_TOKENIZER)
    description = _description(corpus) | {"filterbank": corpus.filterbank.kind}
    manifest = {CACHE_KEY: description, "utts": utterances}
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
