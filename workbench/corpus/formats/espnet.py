"""ESPnet's ``data.json``, which is also the form of a feature cache."""

import dataclasses
import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np

from workbench.arrays import Ragged, strings
from workbench.corpus.columns import Columns, of_values
from workbench.corpus.corpus import Corpus
from workbench.corpus.durations import CENTRED_FRAMES
from workbench.corpus.formats.guess.channels import take_channels
from workbench.corpus.formats.guess.inputs import names_audio
from workbench.corpus.formats.guess.targets import choice_among
from workbench.corpus.formats.guess.units import unit_of_shapes
from workbench.corpus.manifests.builder import CorpusBuilder, assumed, text_corpus
from workbench.corpus.manifests.lengths import first_rate, to_frames
from workbench.corpus.manifests.manifest import Manifest, column_of
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.paths import Locator
from workbench.corpus.manifests.sources import StoredAudio, StoredMatrices
from workbench.corpus.token_ids import MAX_TOKEN_ID
from workbench.errors import WorkbenchError
from workbench.files import require_version
from workbench.migrations import feature_cache
from workbench.storage.audio import SUFFIXES
from workbench.text.tokenizer import Tokenizer, from_vocabulary
from workbench.text.vocabulary import vocabulary_of
from workbench.units import SAMPLE_RATE

#: The key under which a feature cache describes itself, beside "utts".
CACHE_KEY = "workbench"
CACHE_TOKENIZER = "tokenizer"
_COLUMN_NAMES = {"utt2spk": "speaker", "lang": "language"}
_NOT_COLUMNS = {"input", "output", "utt", "id", "ilen", "idim", "olen", "odim"}
_NOT_COLUMNS |= {"feat", "text", "token", "tokenid"}
_MOST_COLUMNS = 200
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
    keys = [record.get("id", key) if cache else key for key, record in utterances]
    ids = column_of(keys, numeric=False)
    manifest = Manifest(path, {}, lambda row: f"{path}, utterance {ids[row]}")
    for name, parts in (("input shape", inputs), ("output shape", outputs)):
        manifest.columns[name] = column_of(
            [_first(part.get("shape")) for part in parts], numeric=True
        )
    for name, parts in (("feat", inputs), *((n, outputs) for n in ("text", "token", "tokenid"))):
        if any(name in part for part in parts):
            manifest.columns[name] = column_of([part.get(name) for part in parts], numeric=False)
    if utterances and not any(inputs):
        return _translation(path, utterances, manifest)

    builder = CorpusBuilder(
        path=path, ids=ids, frames=manifest.numbers("input shape"), where=manifest.where
    )
    builder.columns = _columns(utterances)
    unit, rate = "frames", SAMPLE_RATE
    if "feat" in manifest.columns:
        entries = manifest.texts("feat")
        locator = Locator.within(path.parent) if cache else Locator.near(path.parent, options)
        sound = str(inputs[0].get("filetype")).startswith("sound")
        if sound or entries[0].lower().endswith(SUFFIXES):
            widths = column_of([_last(part.get("shape")) for part in inputs[:1]], numeric=True)
            unit = unit_of_shapes(
                builder.frames, widths if widths.dtype.kind == "f" else np.ones(1)
            )
            sound = names_audio(entries, locator)
        builder.source = (StoredAudio if sound else StoredMatrices)(entries, locator)
    if (unit := options.unit or unit) == "samples":
        rate = options.sample_rate or first_rate(builder.source) or SAMPLE_RATE
        builder.notes.append(assumed(f"shapes were read as samples at {rate:,} Hz", "unit"))
    builder.frames = to_frames(manifest, "input shape", builder.frames, unit, rate)
    builder.took(
        input="feat of the first input" if builder.source else "",
        length="shape of the first input",
        unit=unit,
        sample_rate=rate if unit == "samples" else 0,
        target=f"the output {offered[number]}" if offered else "",
    )
    builder.notes += choice_among(path, offered[number] if offered else None, offered, options)
    builder.frame_shift = cache.get("frame_shift") if cache else None
    if cache and cache.get("filterbank") == "centred":
        builder.took(unit=CENTRED_FRAMES)
    take_channels(builder, options)
    if any("shape" in part for part in outputs):
        builder.target_lengths = np.nan_to_num(manifest.counts("output shape")).astype(np.int64)
    if spelling := manifest.first(("text", "token", "tokenid")):
        builder.texts = manifest.texts(spelling)
    if "tokenid" in manifest.columns:
        builder.target_ids = _token_ids(manifest)
        if cache:
            builder.tokenizer = Tokenizer.load(path.with_name(CACHE_TOKENIZER))
        else:
            builder.tokenizer = _tokenizer(manifest, builder.target_ids)
        if spelling == "token" and not cache:
            rows = range(len(manifest))
            builder.texts = strings(
                builder.tokenizer.decode(builder.target_ids[row]) for row in rows
            )
    corpus = builder.finish()
    if cache and cache.get("target_unit") == "characters":
        return dataclasses.replace(corpus, target_unit="characters")
    return corpus


def _columns(utterances: list[tuple[str, Any]]) -> Columns:
    """The fields beside "input" and "output". A feature cache keeps its own in one object."""
    records = [record.get(CACHE_KEY, record) for _, record in utterances]
    records = [record if isinstance(record, dict) else {} for record in records]
    keys = dict.fromkeys(key for record in records for key in record if key not in _NOT_COLUMNS)
    return Columns.of_small(
        {
            _COLUMN_NAMES.get(key, key): of_values([record.get(key) for record in records])
            for key in itertools.islice(keys, _MOST_COLUMNS)
        }
    )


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


def _last(shape: Any) -> Any:
    return shape[-1] if isinstance(shape, list) and shape[1:] else 1


def _translation(path: Path, utterances: list[tuple[str, Any]], manifest: Manifest) -> Corpus:
    """ESPnet's translation recipes have no input; the source is the second output."""
    sources = [_part(path, *item, "output", 1).get("token") for item in utterances]
    if "token" not in manifest.columns or not any(sources):
        raise WorkbenchError(
            f'{manifest.where(0)} has no "input"; give each its "feat" and "shape"'
        )
    ids = column_of([key for key, _ in utterances], numeric=False)
    lines = column_of(sources, numeric=False).tolist()
    targets, fields = manifest.texts("token").tolist(), ("the second output", "the first output")
    corpus = text_corpus(path, lines, targets, ids, _columns(utterances), fields=fields)
    return dataclasses.replace(corpus, target_unit="tokens")


def _token_ids(manifest: Manifest) -> Ragged:
    rows, sizes = [np.empty(0, np.int32)], [0]
    for row, text in enumerate(map(str.strip, manifest.texts("tokenid").tolist())):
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
        if name in manifest.columns:
            spelt = {row: split(manifest.texts(name)[row]) for row, _ in places}
            if all(len(tokens) == len(ids[row]) for row, tokens in spelt.items()):
                found = [spelt[row][at] for row, at in places]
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
