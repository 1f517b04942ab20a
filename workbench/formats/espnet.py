"""ESPnet's ``data.json``, which is also the form of a feature cache."""

import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from workbench.arrays import Ragged
from workbench.corpus import tables
from workbench.corpus.corpus import Corpus
from workbench.corpus.durations import CENTRED_FRAMES
from workbench.corpus.notes import assumed
from workbench.corpus.resolver import small_fields, units
from workbench.corpus.resolver.channels import take_channels
from workbench.corpus.resolver.draft import Draft, with_small_fields
from workbench.corpus.resolver.inputs import files_at
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.options import Options
from workbench.corpus.resolver.sentences import corpus_of_sentences
from workbench.corpus.resolver.targets import choice_among
from workbench.corpus.tables import Column
from workbench.corpus.texts import MAX_TOKEN_ID
from workbench.errors import WorkbenchError
from workbench.files import require_version
from workbench.formats.json_tables import column_from, fields_of
from workbench.migrations import feature_cache
from workbench.storage.audio import SUFFIXES
from workbench.storage.paths import Locator
from workbench.text.tokenizer import Tokenizer, from_vocabulary
from workbench.text.vocabulary import vocabulary_of
from workbench.units import SAMPLE_RATE

#: The key under which a feature cache describes itself, beside "utts".
CACHE_KEY = "workbench"
CACHE_TOKENIZER = "tokenizer"
_COLUMN_NAMES = {"utt2spk": "speaker", "lang": "language"}
_NOT_COLUMNS = {"input", "output", "utt", "id", "ilen", "idim", "olen", "odim"}
_NOT_COLUMNS |= {"feat", "text", "token", "tokenid"}
_IDS = re.compile(r"[\d\s]*", re.ASCII)


def is_utterance(record: dict[str, Any]) -> bool:
    """Whether a record outside any "utts" has ESPnet's form, as PaddleSpeech's lines do."""
    parts = record.get("input")
    return isinstance(parts, list) and any(isinstance(p, dict) and "shape" in p for p in parts)


def read_utterances(
    path: Path, utterances: list[tuple[str, Any]], cache: Any, options: Options
) -> Corpus:
    """The first input of each utterance, and its first output or the one that is named."""
    if cache is not None:
        version = cache.get("version") if isinstance(cache, dict) else None
        require_version(path, version, feature_cache.VERSION)
    offered = _output_names(path, *utterances[0]) if utterances else []
    number = offered.index(options.text_column) if options.text_column in offered else 0
    inputs = [_part(path, *item, "input") for item in utterances]
    outputs = [_part(path, *item, "output", number) for item in utterances]
    # The keys of a feature cache are unique, though its ids need not be.
    ids = _texts([record.get("id", key) if cache else key for key, record in utterances])
    fields = {
        "input shape": _texts([_first(part.get("shape")) for part in inputs]),
        "output shape": _texts([_first(part.get("shape")) for part in outputs]),
    }
    for name, parts in (
        ("feat", inputs),
        ("text", outputs),
        ("token", outputs),
        ("tokenid", outputs),
    ):
        if any(name in part for part in parts):
            fields[name] = _texts([part.get(name) for part in parts])
    manifest = Manifest(pa.table(fields), path, lambda row: f"{path}, utterance {ids[row]}")
    if utterances and not any(inputs):
        return _translation(path, utterances, manifest).with_table(id=ids)

    draft = Draft(path=path, ids=ids, lengths=manifest.numbers("input shape"), where=manifest.where)
    draft.columns = _columns(utterances)
    locator = Locator.within(path.parent) if cache else options.locator(path.parent)
    _take_inputs(draft, manifest, inputs[0] if inputs else {}, locator, options)
    draft.record(target=f"the output {offered[number]}" if offered else "")
    draft.notes += choice_among(
        path, offered[number] if offered else None, offered, options.text_column
    )
    if any("shape" in part for part in outputs):
        draft.target_lengths = np.nan_to_num(manifest.counts("output shape")).astype(np.int64)
    _take_targets(draft, manifest, path.with_name(CACHE_TOKENIZER) if cache else None)
    if not cache:
        return draft.finish()
    draft.frame_shift = cache.get("frame_shift")
    if cache.get("filterbank") == "centred":
        draft.record(unit=CENTRED_FRAMES)
    corpus = draft.finish()
    if cache.get("target_unit") == "characters":
        return corpus.changed(target_unit="characters")
    return corpus


def _texts(values: list[Any]) -> Column:
    words = (" ".join(map(str, value)) if isinstance(value, list) else value for value in values)
    return tables.as_text(column_from(["" if value is None else str(value) for value in words]))


def _take_inputs(
    draft: Draft, manifest: Manifest, first: dict[str, Any], locator: Locator, options: Options
) -> None:
    unit, rate = "frames", 0
    if "feat" in manifest.fields:
        has_audio_type = str(first.get("filetype")).startswith("sound")
        is_sound = has_audio_type or str(first.get("feat")).lower().endswith(SUFFIXES)
        draft.inputs = files_at(manifest.texts("feat"), locator, None if is_sound else "features")
        if is_sound:
            unit = units.unit_of_shapes(draft.lengths, np.array([_width(first.get("shape"))]))
    unit = options.unit or unit
    if unit == "samples":
        rate = options.sample_rate or draft.first_rate() or SAMPLE_RATE
        draft.notes.append(assumed(f"shapes were read as samples at {rate:,} Hz", "unit"))
    draft.lengths = units.to_frames(manifest, "input shape", draft.lengths, unit, rate)
    source = "feat of the first input" if draft.inputs else ""
    draft.record(input=source, length="shape of the first input", unit=unit, sample_rate=rate)
    take_channels(draft, options)


def _take_targets(draft: Draft, manifest: Manifest, saved_tokenizer: Path | None) -> None:
    spelling = manifest.first(("text", "token", "tokenid"))
    draft.texts = manifest.texts(spelling) if spelling else None
    if "tokenid" not in manifest.fields:
        return
    ids = draft.target_ids = _token_ids(manifest)
    tokenizer = Tokenizer.load(saved_tokenizer) if saved_tokenizer else _tokenizer(manifest, ids)
    draft.use_tokenizer(tokenizer)
    if spelling == "token" and not saved_tokenizer:
        draft.texts = tables.column_of([tokenizer.decode(ids[row]) for row in range(len(manifest))])


def _columns(utterances: list[tuple[str, Any]]) -> dict[str, Column | None]:
    """The fields beside "input" and "output". A feature cache keeps its own in one object."""
    records: list[dict[Any, Any]] = []
    for _, utterance in utterances:
        record = utterance.get(CACHE_KEY, utterance)
        fields = record.items() if isinstance(record, dict) else ()
        records.append({_COLUMN_NAMES.get(k, k): x for k, x in fields if k not in _NOT_COLUMNS})
    return small_fields.all_kept(fields_of(records, levels=1))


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


def _output_names(path: Path, key: str, record: Any) -> list[str]:
    parts = (_part(path, key, record, "output", number) for number in itertools.count())
    held = enumerate(itertools.takewhile(bool, parts), 1)
    return [str(part.get("name", f"target{number}")) for number, part in held]


def _first(shape: Any) -> Any:
    return shape[0] if isinstance(shape, list) and shape else shape


def _width(shape: Any) -> float:
    last = str(shape[-1]) if isinstance(shape, list) and shape[1:] else ""
    return float(last) if last.isdecimal() else 1


def _translation(path: Path, utterances: list[tuple[str, Any]], manifest: Manifest) -> Corpus:
    """ESPnet's translation recipes have no input; the source is the second output."""
    sources = [_part(path, *item, "output", 1).get("token") for item in utterances]
    if "token" not in manifest.fields or not any(sources):
        raise WorkbenchError(
            f'{manifest.where(0)} has no "input"; give each its "feat" and "shape"'
        )
    labels = "the second output", "the first output"
    corpus = corpus_of_sentences(path, _texts(sources), manifest.texts("token"), labels)
    return with_small_fields(corpus.changed(target_unit="tokens"), _columns(utterances))


def _token_ids(manifest: Manifest) -> Ragged:
    rows, sizes = [np.empty(0, np.int32)], [0]
    for row, text in enumerate(map(str.strip, manifest.texts("tokenid").to_pylist())):
        ids = np.fromstring(text, np.int64, sep=" ") if _IDS.fullmatch(text) else None
        if ids is None or ids.max(initial=0) >= MAX_TOKEN_ID:
            raise manifest.bad(
                row, "tokenid", f"write whole numbers from 0 to {MAX_TOKEN_ID - 1:,}"
            )
        rows.append(ids.astype(np.int32))
        sizes.append(len(ids))
    return Ragged(np.concatenate(rows), np.cumsum(sizes))


def _tokenizer(manifest: Manifest, ids: Ragged) -> Tokenizer:
    """The part of the recipe's vocabulary that this manifest shows, each token at its own id."""
    seen_at = np.full(ids.values.max(initial=0) + 1, -1)
    seen_at[ids.values] = np.arange(len(ids.values))
    used = np.flatnonzero(seen_at >= 0)
    rows = np.searchsorted(ids.offsets, seen_at[used], side="right") - 1
    places = list(zip(rows.tolist(), (seen_at[used] - ids.offsets[rows]).tolist(), strict=True))
    names = [str(number) for number in used.tolist()]
    spellings = [(name, str.split) for name in ("token", "text")] + [("text", list)]
    for name, split in spellings:
        if name in manifest.fields:
            tokens_of = {row: split(manifest.texts(name)[row].as_py()) for row, _ in places}
            if all(len(tokens) == len(ids[row]) for row, tokens in tokens_of.items()):
                found = [tokens_of[row][at] for row, at in places]
                if len(set(found)) == len(found):
                    names = found
                    break
    tokens = [f"<unused{number}>" for number in range(used.max(initial=1) + 1)]
    tokens[:2] = "<blank>", "<unused1>" if "<unk>" in names else "<unk>"
    for number, name in zip(used.tolist(), names, strict=True):
        tokens[number] = name
    return from_vocabulary(
        vocabulary_of(tokens, "word" if all(map(str.isdecimal, names)) else None)
    )
