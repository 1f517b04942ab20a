"""ESPnet's ``data.json``, which is also the form of a feature cache."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np

from workbench.arrays import Ragged, strings
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.guess.fields import names_audio
from workbench.corpus.formats.guess.units import unit_of_shapes
from workbench.corpus.manifests.builder import Draft, text_corpus
from workbench.corpus.manifests.lengths import first_rate, to_frames
from workbench.corpus.manifests.manifest import Sheet, column_of
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.paths import Locator
from workbench.corpus.manifests.sources import StoredAudio, StoredMatrices
from workbench.corpus.tokenizer import Tokenizer, vocabulary
from workbench.errors import WorkbenchError
from workbench.files import require_version
from workbench.storage.audio import SUFFIXES
from workbench.units import SAMPLE_RATE

#: The key under which a feature cache describes itself, beside "utts".
CACHE_KEY = "workbench"
CACHE_VERSION = 1
CACHE_TOKENIZER = "tokenizer"
MAX_TOKEN_ID = 1 << 22
_IDS = re.compile(r"[\d\s]*", re.ASCII)


def is_utterance(record: dict[str, Any]) -> bool:
    """Whether a record outside any "utts" has ESPnet's form, as PaddleSpeech's lines do."""
    parts = record.get("input")
    return isinstance(parts, list) and any(isinstance(p, dict) and "shape" in p for p in parts)


def read_utterances(
    path: Path, utterances: list[tuple[str, Any]], cache: Any, options: Options
) -> Corpus:
    """The first input and the first output of each utterance."""
    if cache is not None:
        version = cache.get("version") if isinstance(cache, dict) else None
        require_version(path, version, CACHE_VERSION)
    keys = [key for key, _ in utterances]
    ids = column_of(keys, numeric=False)
    inputs, outputs = (
        [_part(path, *item, side) for item in utterances] for side in ("input", "output")
    )
    sheet = Sheet(path, {}, lambda row: f"{path}, utterance {ids[row]}")
    for name, parts in (("input shape", inputs), ("output shape", outputs)):
        sheet.columns[name] = column_of([_first(part.get("shape")) for part in parts], numeric=True)
    for name, parts in (("feat", inputs), *((n, outputs) for n in ("text", "token", "tokenid"))):
        if any(name in part for part in parts):
            sheet.columns[name] = column_of([part.get(name) for part in parts], numeric=False)
    if utterances and not any(inputs):
        return _translation(path, utterances, sheet)

    draft = Draft(path=path, ids=ids, frames=sheet.numbers("input shape"), where=sheet.where)
    unit, rate = "frames", SAMPLE_RATE
    if "feat" in sheet.columns:
        entries = sheet.texts("feat")
        locator = Locator.within(path.parent) if cache else Locator.near(path.parent, options)
        sound = str(inputs[0].get("filetype")).startswith("sound")
        if sound or entries[0].lower().endswith(SUFFIXES):
            widths = column_of([_last(part.get("shape")) for part in inputs[:1]], numeric=True)
            unit = unit_of_shapes(draft.frames, widths if widths.dtype.kind == "f" else np.ones(1))
            sound = names_audio(entries, locator)
        draft.source = (StoredAudio if sound else StoredMatrices)(entries, locator)
    if (unit := options.unit or unit) == "samples":
        rate = options.sample_rate or first_rate(draft.source) or SAMPLE_RATE
        draft.notes.append(
            f"shapes were read as samples at {rate:,} Hz; pass unit= if they are not"
        )
    draft.frames = to_frames(sheet, "input shape", draft.frames, unit, rate)
    if any("shape" in part for part in outputs):
        draft.target_lengths = np.nan_to_num(sheet.counts("output shape")).astype(np.int64)
    if spelling := sheet.first(("text", "token", "tokenid")):
        draft.texts = sheet.texts(spelling)
    if "tokenid" in sheet.columns:
        draft.target_ids = _token_ids(sheet)
        if cache:
            draft.tokenizer = Tokenizer.load(path.with_name(CACHE_TOKENIZER))
        else:
            draft.tokenizer = _tokenizer(sheet, draft.target_ids)
        if spelling == "token" and not cache:
            rows = range(len(sheet))
            draft.texts = strings(draft.tokenizer.decode(draft.target_ids[row]) for row in rows)
    corpus = draft.finish()
    if cache and cache.get("target_unit") == "characters":
        return dataclasses.replace(corpus, target_unit="characters")
    return corpus


def _part(path: Path, key: str, record: Any, side: str, number: int = 0) -> dict[str, Any]:
    if isinstance(record, dict) and "ilen" in record and side not in record:
        # The first releases kept everything in one flat object.
        flat = {**record, "shape": record.get("ilen" if side == "input" else "olen")}
        return {key: value for key, value in flat.items() if value is not None and not number}
    parts = record.get(side, []) if isinstance(record, dict) else None
    if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
        raise WorkbenchError(
            f'{path}, utterance {key}: "{side}" must be a list such as [{{"shape": [398, 80]}}]'
        )
    return parts[number] if number < len(parts) else {}


def _first(shape: Any) -> Any:
    return shape[0] if isinstance(shape, list) and shape else shape


def _last(shape: Any) -> Any:
    return shape[-1] if isinstance(shape, list) and shape[1:] else 1


def _translation(path: Path, utterances: list[tuple[str, Any]], sheet: Sheet) -> Corpus:
    """ESPnet's translation recipes have no input; the source is the second output."""
    sources = [_part(path, *item, "output", 1).get("token") for item in utterances]
    if "token" not in sheet.columns or not any(sources):
        raise WorkbenchError(f'{sheet.where(0)} has no "input"; give each its "feat" and "shape"')
    ids = column_of([key for key, _ in utterances], numeric=False)
    lines = column_of(sources, numeric=False).tolist()
    corpus = text_corpus(path, lines, sheet.texts("token").tolist(), ids)
    return dataclasses.replace(corpus, target_unit="tokens")


def _token_ids(sheet: Sheet) -> Ragged:
    rows, sizes = [np.empty(0, np.int32)], [0]
    for row, text in enumerate(map(str.strip, sheet.texts("tokenid").tolist())):
        ids = np.fromstring(text, np.int64, sep=" ") if _IDS.fullmatch(text) else None
        if ids is None or ids.max(initial=0) >= MAX_TOKEN_ID:
            raise sheet.bad(row, "tokenid", f"write whole numbers from 0 to {MAX_TOKEN_ID - 1:,}")
        rows.append(ids.astype(np.int32))
        sizes.append(len(ids))
    return Ragged(np.concatenate(rows), np.cumsum(sizes))


def _tokenizer(sheet: Sheet, ids: Ragged) -> Tokenizer:
    """The part of the recipe's vocabulary that this manifest shows, each token at its own id."""
    seen_at = np.full(ids.values.max(initial=0) + 1, -1)
    seen_at[ids.values] = np.arange(len(ids.values))
    used = np.flatnonzero(seen_at >= 0)
    rows = np.searchsorted(ids.offsets, seen_at[used], side="right") - 1
    places = list(zip(rows.tolist(), (seen_at[used] - ids.offsets[rows]).tolist(), strict=True))
    names = [str(number) for number in used.tolist()]
    spellings = [(name, str.split) for name in ("token", "text")] + [("text", list)]
    for name, split in spellings:
        if name in sheet.columns:
            spelt = {row: split(sheet.texts(name)[row]) for row, _ in places}
            if all(len(tokens) == len(ids[row]) for row, tokens in spelt.items()):
                found = [spelt[row][at] for row, at in places]
                if len(set(found)) == len(found):
                    names = found
                    break
    tokens = [f"<unused{number}>" for number in range(used.max(initial=1) + 1)]
    tokens[:2] = "<blank>", "<unused1>" if "<unk>" in names else "<unk>"
    for number, name in zip(used.tolist(), names, strict=True):
        tokens[number] = name
    return vocabulary(tokens, "word" if all(map(str.isdecimal, names)) else None)
