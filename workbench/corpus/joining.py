"""Several corpora as one: the shards of a corpus, or the corpora of a mixture."""

import bisect
import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.arrays import Floats, Ints, Ragged, groups, strings
from workbench.corpus.columns import Columns
from workbench.corpus.corpus import Corpus, changed, require_corpus, timings_of
from workbench.corpus.durations import Timing
from workbench.corpus.lengths import word_counts
from workbench.corpus.manifests.builder import alerted, noted
from workbench.corpus.mixture import Mixture
from workbench.corpus.origin import Origin
from workbench.corpus.sources import Interval, Kind, Source, Whereabouts, read_checked
from workbench.errors import WorkbenchError, plural, some, warn
from workbench.features.fbank import Filterbank
from workbench.lazy import AnyStrings, Chained, Numbered, Picked, in_chunks
from workbench.messages import Message, Option
from workbench.storage.checksums import Checksums
from workbench.storage.shards import Shard

_MOST_NOTES = 12
_COUNTED_AGAIN = "its parts differ in their tokenizers"


def mix(
    corpora: Mapping[str, Corpus] | Corpus,
    *,
    weights: Mapping[str, float] | None = None,
    temperature: float | None = None,
) -> Corpus:
    """Join corpora of any formats. `columns["corpus"]` has each item's corpus.

    An epoch is as long as all of them together. Without weights or a temperature, it holds each
    item once.

    Args:
        corpora: by name; or a mixture, to give it other shares.
        weights: each corpus's share of an epoch's input length. They need not sum to 1.
        temperature: makes the shares proportional to size ** (1 / temperature).

    >>> import workbench as wb
    >>> large, small = (wb.Corpus.from_lengths([100] * n) for n in (90, 10))
    >>> mixed = wb.mix({"large": large, "small": small}, temperature=2)
    >>> mixed.shares()["share_of_epoch"].round(2).to_dict()
    {'large': 0.75, 'small': 0.25}
    """
    if isinstance(corpora, Corpus) and corpora._mixture:
        return changed(corpora, _mixture=corpora._mixture.weighted(weights, temperature))
    if not isinstance(corpora, Mapping) or not corpora:
        raise WorkbenchError(f'expected corpora as {{"name": corpus}}, got {corpora!r:.60}')
    for name, corpus in corpora.items():
        require_corpus(corpus)
        if not isinstance(name, str) or not name:
            raise WorkbenchError(f"a corpus of a mixture needs a name, got {name!r}")
        if not len(corpus):
            raise WorkbenchError(f"{name} has no items; leave it out of the mixture")
        if corpus._mixture and corpus._mixture.is_weighted:
            raise WorkbenchError(
                f"{name} is a mixture with shares of its own; mix its corpora here"
            )
    names, parts = tuple(corpora), list(corpora.values())
    places = np.arange(len(names), dtype=np.min_scalar_type(len(names)))
    members = np.repeat(places, [*map(len, parts)])
    mixture = Mixture(names, members, timings=tuple(map(_timing, parts))).weighted(
        weights, temperature
    )
    first, *others = models = [part._model for part in parts]
    shared = first.shared_with(others) if first and len({*map(id, models)}) > 1 else None
    whole = _joined(parts, names, " + ".join(names))
    if bare := _without_targets(parts, names):
        warn(
            f"{some(bare)} came without targets, so the mixture has none, and cannot be trained on"
        )
    notes: list[str] = [
        Message(f"{name}: ", note) for name in names for note in corpora[name].notes
    ]
    notes += (note for note in whole.notes if not (shared and note.startswith(_COUNTED_AGAIN)))
    mixed = changed(
        whole,
        notes=tuple(notes),
        columns=whole.columns.updated({"corpus": Picked(strings(names), members)}),
        _ids=_ids(parts, names),
        _mixture=mixture,
    )
    counted: Corpus = shared.count(mixed) if shared else mixed
    return counted


def join_shards(parts: Sequence[Corpus], name: str) -> Corpus:
    filled, empty = [part for part in parts if len(part)], [x.name for x in parts if not len(x)]
    if filled and empty:
        said = alerted(Path(name), f"there are no items in {some(empty)}")
        return noted(join_shards(filled, name), said)
    if len(filled) < 2:
        return changed(parts[0], name=name)
    names = [part.name for part in parts]
    if bare := _without_targets(parts, names):
        raise WorkbenchError(
            f"no transcripts or targets were found in {some(bare)}, though the other files of "
            f"{name} have them; add them, or leave those files out"
        )
    whole = _joined(parts, names, name)
    if differences := _differences(parts):
        whole = changed(whole, notes=(alerted(Path(name), differences), *whole.notes))
    holders: dict[str, list[str]] = {}
    for part in parts:
        for note in part.notes:
            holders.setdefault(note, []).append(part.name)
    notes = [
        note if len(own) == len(parts) else Message(f"in {some(own, most=2)}: ", note)
        for note, own in holders.items()
    ]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"and {plural(len(notes) - _MOST_NOTES, 'more note')} on its files"]
    ids = _ids(parts, names) if any(part._ids is not None for part in parts) else None
    return changed(whole, notes=(*notes, *whole.notes), _ids=ids)


def _differences(parts: Sequence[Corpus]) -> str:
    """Each file is read by itself, so the files of one corpus may be read in different ways."""
    first = parts[0]._origin
    for part in parts:
        own, both = part._origin, f"{parts[0].name} and {part.name}"
        if own.target != own.input and (own.target, own.input) == (first.input, first.target):
            raise WorkbenchError(
                f"{both} would translate in opposite directions; name the two sides with ",
                *(Option("input_column"), " and ", Option("text_column")),
            )
        if own.length == first.length and own.unit != first.unit:
            return f"{both} have {own.length} in {first.unit} and in {own.unit}, by its values"
    return ""


def _frame_shift(parts: Sequence[Corpus], names: Sequence[str]) -> float:
    """Of parts that differ, the mean, so that their hours still add up."""
    if len(shifts := {part.frame_shift for part in parts}) == 1:
        return shifts.pop()
    warn(
        f"{some(names)} have frames of {' and '.join(f'{x * 1000:g}' for x in sorted(shifts))} ms; "
        "budgets and shares count frames, whatever they last"
    )
    sizes = [max(1, part.input_lengths.sum()) for part in parts]
    return float(np.average([part.frame_shift for part in parts], weights=sizes))


def _timing(part: Corpus) -> Timing:
    """Of a part that is a mixture itself, the mean, so that its hours still add up."""
    timings = timings_of(part)
    if len(set(timings)) == 1:
        return timings[0]
    unframed = (part.hours or 0) * 3600 - part.input_lengths.sum() * part.frame_shift
    least = min(timing.most_overhang for timing in timings)
    return Timing(part.frame_shift, float(unframed) / len(part), least)


def _ids(parts: Sequence[Corpus], names: Sequence[str]) -> AnyStrings:
    """Items without ids are numbered within their part."""
    columns = (
        Picked(Numbered(f"{name}/", _row_count(part)), part._row_numbers)
        if part._ids is None
        else part._ids
        for part, name in zip(parts, names, strict=True)
    )
    return Chained(tuple(columns))


def _without_targets(parts: Sequence[Corpus], names: Sequence[str]) -> list[str]:
    """The parts that have no targets, if any other has."""
    bare = [name for name, part in zip(names, parts, strict=True) if part.target_lengths is None]
    return bare if len(bare) < len(parts) else []


def _require_alike(values: Sequence[object], names: Sequence[str], what: str, fix: str) -> None:
    for name, value in zip(names, values, strict=True):
        if value != values[0]:
            raise WorkbenchError(
                f"{names[0]} and {name} differ in {what} ({values[0]} against {value}); {fix}"
            )


def _row_count(part: Corpus) -> int:
    if part._source is not None:
        return len(part._source)
    return len(part) if part._rows is None else int(part._rows.max(initial=-1)) + 1


def _joined(parts: Sequence[Corpus], names: Sequence[str], name: str) -> Corpus:
    _require_alike(
        [part.unit for part in parts], names, "their unit", "speech and text do not join"
    )
    given = ["token ids" if part._given_ids else "text" for part in parts]
    _require_alike(given, names, "what they hold", "give all of them as text, or all as ids")
    counts, notes = [*map(_row_count, parts)], list[str]()
    starts = np.cumsum([0, *counts])
    fields = _inputs(parts, names, notes) | _targets(parts, names, counts, notes)
    if any(part._rows is not None for part in parts):
        fields["_rows"] = np.concatenate([p._row_numbers + starts[k] for k, p in enumerate(parts)])
    if marked := [
        p._placeholders + starts[k] for k, p in enumerate(parts) if p._placeholders is not None
    ]:
        fields["_placeholders"] = np.concatenate(marked)
    columns = Columns.joined([part.columns for part in parts], [*map(len, parts)])
    if marked_faults := [
        (problem, rows + starts[k], detail)
        for k, part in enumerate(parts)
        for problem, rows, detail in part._faults or ()
    ]:
        fields["_faults"] = tuple(marked_faults)
    fields["frame_shift"] = _frame_shift(parts, names)
    fields["_origin"] = Origin.joined([part._origin for part in parts])
    return Corpus(name=name, unit=parts[0].unit, notes=tuple(notes), columns=columns, **fields)


def _inputs(parts: Sequence[Corpus], names: Sequence[str], notes: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {"input_lengths": np.concatenate([p.input_lengths for p in parts])}
    if bare := [name for name, part in zip(names, parts, strict=True) if part._source is None]:
        if len(bare) < len(parts):
            notes.append(f"{some(bare)} came as lengths only, so nothing can be loaded")
        return fields
    heard = {
        name: part._filterbank for name, part in zip(names, parts, strict=True) if part.has_audio
    }
    _require_alike([*heard.values()], [*heard], "their filterbank", "set it on the whole instead")
    sources = [part._source for part in parts if part._source is not None]
    if heard:
        fields["_filterbank"] = bank = next(iter(heard.values()))
        if len(heard) < len(sources) and any(part.kind == "features" for part in parts):
            sources = [Computed(one, bank) if one.kind == "audio" else one for one in sources]
            notes.append(
                f"{some([*heard])} came as audio, and its {bank.bands} filterbank features join "
                "the stored ones; those may be on another scale, so normalise by utterance"
            )
            widths = [part.features(int(part.input_lengths.argmax())).shape[1] for part in parts]
            _require_alike(widths, names, "features a frame", "use with_filterbank on the audio")
    return fields | {"_source": Joined(tuple(sources))}


def _targets(
    parts: Sequence[Corpus], names: Sequence[str], counts: Sequence[int], notes: list[str]
) -> dict[str, Any]:
    """With the tokens of both sides, where all parts have the same tokenizer's."""
    first, fields = parts[0], dict[str, Any]()
    lengths = [part.target_lengths for part in parts if part.target_lengths is not None]
    texts = [part._texts for part in parts if part._texts is not None]
    if len(lengths) == len(parts):
        fields |= {"target_lengths": np.concatenate(lengths), "target_unit": first.target_unit}
    if len(texts) == len(parts):
        fields["texts"] = Chained(tuple(texts))
    encoded = [part for part in parts if part._input_ids or part._target_ids]
    if not encoded or first._given_ids or len({*map(_counting, parts)}) == 1:
        if "target_lengths" in fields:
            units = [part.target_unit for part in parts]
            _require_alike(units, names, "what target lengths count", "give all one tokenizer")
        for side in ("_input_ids", "_target_ids"):
            if all(ids := [getattr(part, side) for part in parts]):
                fields[side] = Ragged.joined(ids, counts)
        if encoded and len({*map(_counting, parts)}) == 1:
            fields |= {k: getattr(first, k) for k in ("_tokenizers", "_model", "_widths")}
            fields["_model_notes"] = tuple({note: None for x in parts for note in x._model_notes})
        if first._given_ids:
            fields |= {"_given_ids": True, "target_unit": "tokens"}
        return fields
    text = first.unit == "tokens"
    if text and all(part.kind == "text" for part in parts):
        fields["input_lengths"] = _counted([part.sentences for part in parts], words=True)
    fields["target_unit"] = unit = "words" if text else "characters"
    fields["target_lengths"] = _counted(texts, words=text) if "texts" in fields else None
    notes.append(f"{_COUNTED_AGAIN}, so lengths count {unit} again")
    return fields


def _counting(part: Corpus) -> tuple[object, ...]:
    encoded = part._tokenizers and (part._input_ids or part._target_ids)
    return id(part._model), *(one.fingerprint for one in (encoded and part._tokenizers) or ())


def _counted(columns: Sequence[Any], *, words: bool) -> Ints:
    count = word_counts if words else np.strings.str_len
    return np.concatenate([count(strings(x)) for column in columns for x in in_chunks(column)])


@dataclass(frozen=True, eq=False)
class Joined(Source):
    """The rows of several sources of one kind, end to end."""

    parts: tuple[Source, ...]

    @property
    def kind(self) -> Kind:  # type: ignore[override]
        return self.parts[0].kind

    @functools.cached_property
    def _threads_help(self) -> bool:  # type: ignore[override]
        return all(part._threads_help for part in self.parts)

    @functools.cached_property
    def thread_safe(self) -> bool:  # type: ignore[override]
        return all(part.thread_safe for part in self.parts)

    @functools.cached_property
    def _finite(self) -> bool:  # type: ignore[override]
        return all(part._finite for part in self.parts)

    @functools.cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *map(len, self.parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _by_part(self, rows: Ints) -> Iterator[tuple[Source, Ints, Ints]]:
        """Each part that holds some of the rows, their places in `rows`, and its own rows."""
        holders = self._starts.searchsorted(rows, "right") - 1
        own = rows - self._starts[holders]
        for k, at in groups(holders):
            yield self.parts[k], at, own[at]

    def read(self, rows: Ints) -> list[Any]:
        if len(rows) == 1:  # as threads read, which would take turns at each of NumPy's calls
            part, row = self._holder(rows.item())
            return list(part.read(np.array([row])))
        found: list[Any] = [None] * len(rows)
        for part, at, own in self._by_part(rows):
            for place, one in zip(at.tolist(), part.read(own), strict=True):
                found[place] = one
        return found

    def header(self, row: int) -> Source.Header | None:
        part, own = self._holder(row)
        return part.header(own)

    def _whereabouts(self, row: int) -> Whereabouts:
        part, own = self._holder(row)
        return part._whereabouts(own)

    def _address(self, row: int) -> Hashable:
        part, own = self._holder(row)
        return id(part), part._address(own)

    def _interval(self, row: int) -> Interval | None:
        part, own = self._holder(row)
        interval = part._interval(own)
        return interval and interval._replace(recording=(row - own, interval.recording))

    def _read_around(self, row: int, start: int, stop: int) -> Floats:
        part, own = self._holder(row)
        return part._read_around(own, start, stop)

    def _checksum(self, row: int, checksums: Checksums) -> str:
        part, own = self._holder(row)
        return part._checksum(own, checksums)

    def _holder(self, row: int) -> tuple[Source, int]:
        k = bisect.bisect(self._starts.data, row) - 1
        return self.parts[k], row - self._starts.item(k)

    def _shards(self, rows: Ints | None) -> Iterator[Shard]:
        if rows is None:
            return (shard for part in self.parts for shard in part._shards(None))
        chunks = (rows[start : start + 100_000] for start in range(0, len(rows), 100_000))
        parts = (found for chunk in chunks for found in self._by_part(chunk))
        return (shard for part, _, own in parts for shard in part._shards(own))


@dataclass(frozen=True, eq=False)
class Computed(Source):
    """The features of audio, to stand beside stored ones."""

    kind = "features"
    audio: Source
    filterbank: Filterbank

    @property
    def thread_safe(self) -> bool:  # type: ignore[override]
        return self.audio.thread_safe

    def __len__(self) -> int:
        return len(self.audio)

    def read(self, rows: Ints) -> list[Floats]:
        clips = read_checked(self.audio, rows, lambda _: "its audio")
        return [self.filterbank(x) for x in clips]

    def header(self, row: int) -> Source.Header | None:
        return self.audio.header(row)

    def _whereabouts(self, row: int) -> Whereabouts:
        return self.audio._whereabouts(row)

    def _address(self, row: int) -> Hashable:
        return self.audio._address(row)

    def _checksum(self, row: int, checksums: Checksums) -> str:
        return f"{self.audio._checksum(row, checksums)} {self.filterbank}"

    def _shards(self, rows: Ints | None) -> Iterator[Shard]:
        return self.audio._shards(rows)
