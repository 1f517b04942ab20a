"""Several corpora as one: the shards of a corpus, or the corpora of a mixture."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from workbench.corpus import joined_sources, tables
from workbench.corpus.columns import PREFIX, for_table
from workbench.corpus.corpus import Corpus, require_corpus
from workbench.corpus.counting import Counting
from workbench.corpus.durations import Origin, Timing
from workbench.corpus.mixture import Mixture
from workbench.corpus.notes import warning
from workbench.corpus.recounting import recounted
from workbench.corpus.texts import INPUT, TARGET
from workbench.errors import WorkbenchError, plural, some, warn
from workbench.messages import Message, Option

_MOST_NOTES = 12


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
    if isinstance(corpora, Corpus) and corpora.mixture:
        return corpora.changed(mixture=corpora.mixture.weighted(weights, temperature))
    if not isinstance(corpora, Mapping) or not corpora:
        raise WorkbenchError(f'expected corpora as {{"name": corpus}}, got {corpora!r:.60}')
    for name, corpus in corpora.items():
        _require_mixable(name, corpus)
    names, parts = tuple(corpora), list(corpora.values())
    places = np.arange(len(names), dtype=np.min_scalar_type(len(names)))
    members = np.repeat(places, [len(part) for part in parts])
    mixture = Mixture(names, members, timings=tuple(map(_timing, parts)))
    mixture = mixture.weighted(weights, temperature)

    first, *others = [part.model for part in parts]
    differ = any(other is not first for other in others)
    shared_model = first.shared_with(others) if first and differ else None
    whole = _joined([*map(_with_ids, parts, names)], names, " + ".join(names))
    bare = _without_targets(parts, names)
    if bare:
        warn(
            f"{some(bare)} came without targets, so the mixture has none, and cannot be trained on"
        )
    notes = [Message(f"{name}: ", note) for name in names for note in corpora[name].notes]
    column = pa.DictionaryArray.from_arrays(members, tables.column_of(names))
    mixed = whole.with_table(**for_table({"corpus": column}))
    mixed = mixed.changed(notes=(*notes, *whole.notes), mixture=mixture)
    counted: Corpus = shared_model.count(mixed) if shared_model else _noting_recount(mixed, parts)
    return counted


def _require_mixable(name: object, corpus: Corpus) -> None:
    require_corpus(corpus)
    if not isinstance(name, str) or not name:
        raise WorkbenchError(f"a corpus of a mixture needs a name, got {name!r}")
    if not len(corpus):
        raise WorkbenchError(f"{name} has no items; leave it out of the mixture")
    if corpus.is_weighted:
        raise WorkbenchError(f"{name} is a mixture with shares of its own; mix its corpora here")


def join_shards(parts: Sequence[Corpus], name: str) -> Corpus:
    filled = [part for part in parts if len(part)]
    if 0 < len(filled) < len(parts):
        empty = [part.name for part in parts if not len(part)]
        note = warning(name, f"there are no items in {some(empty)}")
        return join_shards(filled, name).with_notes(note)
    if len(filled) < 2:
        return parts[0].changed(name=name)
    names = [part.name for part in parts]
    bare = _without_targets(parts, names)
    if bare:
        raise WorkbenchError(
            f"no transcripts or targets were found in {some(bare)}, though the other files of "
            f"{name} have them; add them, or leave those files out"
        )
    if any("id" in part.table.column_names for part in parts):
        parts = [*map(_with_ids, parts, names)]
    whole = _noting_recount(_joined(parts, names, name), parts)
    # A field that was too large to keep in one shard would be blank for its items.
    too_large = {field for part in parts for field in part.origin.large_fields}
    whole = whole.with_table(**dict.fromkeys(PREFIX + field for field in too_large))
    return whole.changed(notes=(*_shards_notes(parts), *_differences(parts, name), *whole.notes))


def _shards_notes(parts: Sequence[Corpus]) -> list[str]:
    holders: dict[str, list[str]] = {}
    for part in parts:
        for note in part.notes:
            holders.setdefault(note, []).append(part.name)
    notes = [
        note if len(names) == len(parts) else Message(f"in {some(names, most=2)}: ", note)
        for note, names in holders.items()
    ]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"and {plural(len(notes) - _MOST_NOTES, 'more note')} on its files"]
    return notes


def _differences(parts: Sequence[Corpus], name: str) -> list[str]:
    """Each file is read by itself, so the files of one corpus may be read in different ways."""
    first = parts[0].origin
    for part in parts:
        own, both = part.origin, f"{parts[0].name} and {part.name}"
        if own.target != own.input and (own.target, own.input) == (first.input, first.target):
            raise WorkbenchError(
                f"{both} would translate in opposite directions; name the two sides with ",
                *(Option("input_column"), " and ", Option("text_column")),
            )
        if own.length == first.length and own.unit != first.unit:
            units = f"in {first.unit} and in {own.unit}"
            return [warning(name, f"{both} have {own.length} {units}, by its values")]
    return []


def _with_ids(part: Corpus, name: str) -> Corpus:
    """Items without ids are numbered within their part."""
    if "id" in part.table.column_names:
        return part
    return part.with_table(id=tables.joined_texts(f"{name}/", part.rows))


def _without_targets(parts: Sequence[Corpus], names: Sequence[str]) -> list[str]:
    """The parts that have no targets, if any other has."""
    columns = (part.table.column_names for part in parts)
    bare = [name for name, own in zip(names, columns, strict=True) if TARGET.length not in own]
    return bare if len(bare) < len(parts) else []


def _require_alike(values: Sequence[object], names: Sequence[str], what: str, fix: str) -> None:
    for name, value in zip(names, values, strict=True):
        if value != values[0]:
            raise WorkbenchError(
                f"{names[0]} and {name} differ in {what} ({values[0]} against {value}); {fix}"
            )


def _joined(parts: Sequence[Corpus], names: Sequence[str], name: str) -> Corpus:
    _require_alike(
        [part.unit for part in parts], names, "their unit", "speech and text do not join"
    )
    given = ["token ids" if part.counting.given_ids else "text" for part in parts]
    _require_alike(given, names, "what they hold", "give all of them as text, or all as ids")
    whole = Corpus(
        table=_joined_table(parts),
        name=name,
        unit=parts[0].unit,
        target_unit=parts[0].target_unit,
        frame_shift=_frame_shift(parts, names),
        origin=Origin.joined([part.origin for part in parts]),
    )
    return _with_counting(_with_source(whole, parts, names), parts, names)


def _joined_table(parts: Sequence[Corpus]) -> pa.Table:
    """Without the texts, tokens or lengths that only some parts have."""
    table = tables.concatenated([part.table for part in parts])
    columns: dict[str, Any] = {
        name: None
        for name in (*INPUT, *TARGET)
        if name in table.column_names and table[name].null_count
    }
    if "row" in table.column_names:
        counts = [
            len(part.source) if part.source else part.rows.max(initial=-1) + 1 for part in parts
        ]
        starts = np.cumsum([0, *counts[:-1]])
        columns["row"] = np.concatenate([x.rows + at for x, at in zip(parts, starts, strict=True)])
    return tables.updated(table, columns)


def _with_source(whole: Corpus, parts: Sequence[Corpus], names: Sequence[str]) -> Corpus:
    bare = [name for name, part in zip(names, parts, strict=True) if part.kind is None]
    if 0 < len(bare) < len(parts):
        return whole.with_notes(f"{some(bare)} came as lengths only, so nothing can be loaded")
    sources = [part.source for part in parts if part.source is not None]
    if not sources:
        return whole
    banks = {name: x.filterbank for name, x in zip(names, parts, strict=True) if x.has_audio}
    _require_alike([*banks.values()], [*banks], "their filterbank", "set it on the whole instead")
    bank = next(iter(banks.values()), whole.filterbank)
    if banks and any(part.kind == "features" for part in parts):
        widths = [part.features(int(part.input_lengths.argmax())).shape[1] for part in parts]
        _require_alike(widths, names, "features a frame", "use with_filterbank on the audio")
        sources = [joined_sources.Computed(x, bank) if x.kind == "audio" else x for x in sources]
        whole = whole.with_notes(
            f"{some([*banks])} came as audio, and its {bank.bands} filterbank features join "
            "the stored ones; those may be on another scale, so normalise by utterance"
        )
    return whole.changed(source=joined_sources.joined(sources), filterbank=bank)


def _with_counting(whole: Corpus, parts: Sequence[Corpus], names: Sequence[str]) -> Corpus:
    """Tokens are kept where all parts have the same tokenizer's."""
    if _need_recount(parts):
        return cast(Corpus, recounted(whole))
    if whole.target_lengths is not None:
        units = [part.target_unit for part in parts]
        _require_alike(units, names, "what target lengths count", "give all one tokenizer")
    first = parts[0].counting
    if not _is_tokenized(parts[0]) or len({*map(_counted_by, parts)}) > 1:
        return whole.changed(counting=Counting(given_ids=first.given_ids))
    notes = dict.fromkeys(note for part in parts for note in part.counting.notes)
    return whole.changed(counting=first._replace(notes=tuple(notes)))


def _is_tokenized(part: Corpus) -> bool:
    return not {INPUT.ids, TARGET.ids}.isdisjoint(part.table.column_names)


def _counted_by(part: Corpus) -> tuple[object, ...]:
    tokenizers = part.counting.tokenizers if _is_tokenized(part) else None
    return id(part.model), *(tokenizer.fingerprint for tokenizer in tokenizers or ())


def _need_recount(parts: Sequence[Corpus]) -> bool:
    tokenized = any(map(_is_tokenized, parts)) and not parts[0].counting.given_ids
    return tokenized and len({*map(_counted_by, parts)}) > 1


def _noting_recount(whole: Corpus, parts: Sequence[Corpus]) -> Corpus:
    if not _need_recount(parts):
        return whole
    unit = whole.target_unit
    return whole.with_notes(f"its parts differ in their tokenizers, so lengths count {unit} again")


def _frame_shift(parts: Sequence[Corpus], names: Sequence[str]) -> float:
    """Of parts that differ, the mean, so that their hours still add up."""
    shifts = {part.frame_shift for part in parts}
    if len(shifts) == 1:
        return shifts.pop()
    warn(
        f"{some(names)} have frames of {' and '.join(f'{x * 1000:g}' for x in sorted(shifts))} ms; "
        "budgets and shares count frames, whatever they last"
    )
    sizes = [max(1, part.input_lengths.sum()) for part in parts]
    return float(np.average([part.frame_shift for part in parts], weights=sizes))


def _timing(part: Corpus) -> Timing:
    """Of a part that is a mixture itself, the mean, so that its hours still add up."""
    timings = part.timings
    if len(set(timings)) == 1:
        return timings[0]
    unframed = (part.hours or 0) * 3600 - part.input_lengths.sum() * part.frame_shift
    least = min(timing.most_overhang for timing in timings)
    return Timing(part.frame_shift, float(unframed) / len(part), least)
