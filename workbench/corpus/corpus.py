"""A corpus: lengths, ids and texts as columns, and a way to fetch any item's input."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.arrays import Floats, Ints, Ragged, Reals, Strings, groups, strings
from workbench.corpus.columns import Columns
from workbench.corpus.counting import Template, template_of
from workbench.corpus.durations import Timing, timing_of
from workbench.corpus.held_inputs import held_clips, held_filterbanks, held_matrices
from workbench.corpus.holding_out import held_out_items
from workbench.corpus.lengths import (
    checked_lengths,
    copied,
    source_lengths,
    word_counts,
)
from workbench.corpus.mixture import Mask, Mixture
from workbench.corpus.origin import Origin
from workbench.corpus.percentiles import USUAL_PERCENTILES, percentiles_of
from workbench.corpus.sources import Kind, Source, TextSource, read_checked, require_strings
from workbench.corpus.summary import summary_of
from workbench.corpus.token_ids import Spelt, tokenizer_of_numbers
from workbench.corpus.tolerance import Tolerance
from workbench.corpus.widths import SPEECH_WIDTHS, TEXT_WIDTHS, Widths
from workbench.display import Displayed
from workbench.errors import WorkbenchError, require_between, require_choice, require_int, warn
from workbench.features.fbank import Filterbank
from workbench.files import PathLike
from workbench.lazy import AnyStrings, DecodedOnUse, as_array, in_chunks, picked
from workbench.messages import Message
from workbench.storage.kaldi_fast import UnreadMatrix, loaded
from workbench.storage.shards import unpack_all
from workbench.text.tokenizer import Tokenizer, pair_of
from workbench.units import USUAL_SHIFT

if TYPE_CHECKING:
    import pandas as pd

Features = NDArray[Any] | UnreadMatrix
TokenizerLike = Tokenizer | PathLike
#: One tokenizer, or a (source, target) pair for translation. Hugging Face objects are taken too.
Tokenizers = TokenizerLike | tuple[TokenizerLike, TokenizerLike]

#: What a reader found wrong, for `check`: each a problem, the rows that have it, and its detail.
Faults = tuple[tuple[str, Ints, str], ...]

#: `with_tokenizer` warns if more than this share of a side's tokens is unknown.
_MOST_UNKNOWN = 0.1


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Corpus(Displayed):
    """Items in file order. Get one from `read`, `mix`, `from_lengths` or `from_source`.

    It never changes.

    Attributes:
        input_lengths: frames of 10 ms before LFR, or source tokens without BOS or EOS.
        target_lengths: tokens, characters or words, as `target_unit` says; None if unknown.
        unit: "frames" or "tokens".
        texts: transcripts or target sentences; None if unknown.
        columns: arrays of small fields by name, such as "speaker" and "language".
        notes: what was assumed while reading, and how to override it.
        frame_shift: the seconds of one frame. Only stored features can have other than 0.01.
    """

    input_lengths: Ints
    target_lengths: Ints | None = None
    unit: str = "frames"
    target_unit: str = "tokens"
    name: str = "corpus"
    notes: tuple[str, ...] = ()
    texts: DecodedOnUse = DecodedOnUse()  # noqa: RUF009 (a descriptor)
    columns: Columns = dataclasses.field(default_factory=Columns)
    frame_shift: float = USUAL_SHIFT
    _origin: Origin = Origin()  # noqa: RUF009 (frozen)
    _ids: AnyStrings | None = None
    _source: Source | None = None
    _filterbank: Filterbank = Filterbank()  # noqa: RUF009 (frozen)
    _tokenizers: tuple[Tokenizer, Tokenizer] | None = None
    # The source and both token columns keep every row that was read; `_rows` selects from them.
    _rows: Ints | None = None
    _input_ids: Ragged | None = None
    _target_ids: Ragged | None = None
    # Whether those ids are the data itself, and its texts only spell them.
    _given_ids: bool = False
    # Rows whose declared duration was a placeholder, and is taken as 0.
    _placeholders: Ints | None = None
    _faults: Faults | None = None
    _widths: Widths | None = None
    _model: Template | None = None
    # What that model does to its texts, for its summary.
    _model_notes: tuple[str, ...] = ()
    _mixture: Mixture | None = None

    def __post_init__(self) -> None:
        require_choice("unit", self.unit, ("frames", "tokens"))
        for column in ("input_lengths", "target_lengths"):
            if (values := getattr(self, column)) is not None:
                object.__setattr__(self, column, checked_lengths(column, values))
        for column in ("_texts", "target_lengths", "_ids"):
            if (values := getattr(self, column)) is not None and len(values) != len(self):
                raise WorkbenchError(
                    f"{len(self):,} input lengths but {len(values):,} {column.strip('_')}; "
                    "give one for each item"
                )

    @classmethod
    def from_lengths(
        cls,
        input_lengths: ArrayLike,
        target_lengths: ArrayLike | None = None,
        *,
        unit: str = "frames",
        ids: Iterable[str] | None = None,
    ) -> "Corpus":
        """A corpus that can be planned and plotted, but not loaded. Ids default to "0", "1"…"""
        return cls(
            input_lengths=copied("input_lengths", input_lengths),
            target_lengths=None
            if target_lengths is None
            else copied("target_lengths", target_lengths),
            unit=unit,
            name="lengths",
            _ids=None if ids is None else strings(ids),
        )

    @classmethod
    def from_source(
        cls,
        source: Source,
        input_lengths: ArrayLike | None = None,
        *,
        texts: Iterable[str] | None = None,
        ids: Iterable[str] | None = None,
        name: str | None = None,
    ) -> "Corpus":
        """A corpus whose inputs come from your own `Source`.

        Args:
            input_lengths: for speech, each row's frames of 10 ms. Without them, each row's header
                is asked, or the row is read. Text is always counted.
            texts: transcripts or target sentences.
        """
        if not isinstance(source, Source):
            raise WorkbenchError(f"expected an instance of a wb.Source, got {source!r:.60}")
        name = name or type(source).__name__
        require_choice(f"kind of {name}", getattr(source, "kind", None), get_args(Kind))
        text = source.kind == "text"
        targets = None if texts is None else require_strings("texts", texts)
        count = word_counts if text else np.strings.str_len
        return cls(
            input_lengths=source_lengths(source, input_lengths, name),
            target_lengths=None if targets is None else count(targets),
            unit="tokens" if text else "frames",
            target_unit="words" if text else "characters",
            name=name,
            texts=targets,
            _ids=None if ids is None else strings(ids),
            _source=source,
        )

    def __len__(self) -> int:
        return len(self.input_lengths)

    @functools.cached_property
    def ids(self) -> Strings:
        """Each item's name."""
        return strings(self._row_numbers) if self._ids is None else as_array(self._ids)

    @property
    def hours(self) -> float | None:
        """Hours of speech, with the end of each clip that fills no frame; None for text."""
        return float(self._seconds().sum()) / 3600 if self.unit == "frames" else None

    @property
    def kind(self) -> Kind | None:
        """What it loads: "audio", "features" or "text"; None if it holds lengths only."""
        return None if self._source is None else self._source.kind

    @property
    def widths(self) -> Widths:
        """By default, text gets one BOS or EOS token on each side, and speech nothing."""
        return self._widths or (TEXT_WIDTHS if self.unit == "tokens" else SPEECH_WIDTHS)

    @property
    def has_audio(self) -> bool:
        """Whether the corpus points at audio, rather than at features, text or nothing."""
        return self.kind == "audio"

    @property
    def has_texts(self) -> bool:
        """Whether there are `texts`. Unlike asking for them, this decodes none."""
        return self._texts is not None

    @functools.cached_property
    def sentences(self) -> Strings | None:
        """The input sentences of a text corpus; None for any other."""
        return self._read(np.arange(len(self))) if self.kind == "text" else None

    @property
    def tokenizer(self) -> Tokenizer:
        """The targets' tokenizer: the one given, else the corpus's own characters or words."""
        return self._tokenizer_pair[1]

    @property
    def source_tokenizer(self) -> Tokenizer:
        """The tokenizer of a text corpus's inputs."""
        return self._tokenizer_pair[0]

    def features(self, i: int) -> NDArray[Any]:
        """Item `i`'s input: frames × features for speech, token ids for text."""
        return loaded(self.read_features(self._item(i))[0])

    def audio(self, i: int) -> Floats:
        """Item `i`'s samples: mono, 16 kHz, between −1 and 1."""
        if self.kind in ("features", "text"):
            raise WorkbenchError(f"{self.name} holds features or text, not audio")
        samples: Floats = self._read(self._item(i))[0]
        return samples

    def read_features(self, items: Ints) -> list[Features]:
        """As `features`, for a batch. An uncompressed Kaldi matrix may be left to be read later."""
        if self.kind == "text":
            if self._input_ids is None:
                return [*map(self.source_tokenizer.encode_array, self._read(items))]
            return [self._input_ids[self._row(i)].astype(np.int64) for i in items.tolist()]
        if self.has_audio:
            return held_filterbanks(self, items, self._read(items), self._filterbank)
        return held_matrices(self, items, self._read(items))

    def read_audio(self, items: Ints) -> list[Floats]:
        """As `audio`, for a batch, and held to the items' declared lengths."""
        if self.kind in ("features", "text"):
            raise WorkbenchError(f"{self.name} holds features or text, not audio")
        return held_clips(self, items, self._read(items))

    def draw(self, seed: int, epoch: int, among: Mask | None = None) -> Ints | None:
        """The items of an epoch, which may repeat; None for each item once.

        `among` marks those that the strategy can batch, if it cannot batch all.
        """
        return self._mixture.draw(self.input_lengths, among, seed, epoch) if self._mixture else None

    def shares(self, epochs: float = 1) -> "pd.DataFrame":
        """A row for each corpus of a mixture: its size, its shares, and how often it is seen.

        `seen_in_run` is for a run of so many `epochs`. `Plan.shares` measures one epoch instead.
        """
        return shares_of(self, None, epochs)

    def percentiles(self, at: ArrayLike = USUAL_PERCENTILES) -> "pd.DataFrame":
        """A row for each percentile from 0 to 100, with the length that so many items stay within.

        The columns are `input_length`, `seconds` for speech, `share_above` and `target_length`.
        `share_above` is the share of all hours, or input tokens, that lies in longer items.
        """
        return percentiles_of(self, at)

    def labels(self, i: int) -> NDArray[np.int64]:
        """Item `i`'s target ids, without BOS or EOS. Empty where the corpus has no targets."""
        row = self._row(i)
        if self._target_ids is not None:
            return self._target_ids[row].astype(np.int64)
        if self._texts is None:
            return np.empty(0, np.int64)
        return self.tokenizer.encode_array(self._texts[int(i) % len(self)])

    def select(self, indices: ArrayLike | slice) -> "Corpus":
        """The items at these positions, in that order. A boolean mask or a slice also works."""
        chosen = indices if isinstance(indices, slice) else np.atleast_1d(np.asarray(indices))
        if isinstance(chosen, np.ndarray) and not chosen.size:
            chosen = chosen.astype(np.int64)
        try:
            items = np.arange(len(self))[chosen]
        except IndexError as error:
            raise WorkbenchError(f"cannot select from {len(self):,} items: {error}") from error
        columns: dict[str, Any] = {
            column.replace("_texts", "texts"): picked(values, items)
            for column in ("input_lengths", "target_lengths", "_texts", "_ids")
            if (values := getattr(self, column)) is not None
        }
        columns["columns"] = self.columns.take(items)
        columns["_mixture"] = self._mixture and self._mixture.take(items)
        # A part keeps the ids that the whole gives its characters or words.
        if self.has_texts or self.kind == "text":
            columns["_tokenizers"] = self._tokenizer_pair
        return changed(self, _rows=self._row_numbers[items], **columns)

    def hold_out(
        self, share: float = 0.05, *, by: str = "speaker", seed: int = 0
    ) -> tuple["Corpus", "Corpus"]:
        """(training, validation) parts that have no value of the column `by` in common.

        The second holds as near to `share` of the input length as whole speakers allow. Of a
        mixture, it holds that much of each corpus, and each of its items once.
        """
        share, seed = require_between("share", share, 1e-9, 1), require_int("seed", seed, 0)
        parts = self._mixture.parts() if self._mixture else {self.name: np.arange(len(self))}
        held = held_out_items(self.columns, by, self.input_lengths, parts, share, seed)
        valid = changed(unweighted(self).select(held), name=f"{self.name}, held out")
        return self.select(~held), valid

    def with_columns(self, **columns: ArrayLike) -> "Corpus":
        """The same items with these columns too, each a text or a number for every item."""
        arrays = {name: np.asarray(values) for name, values in columns.items()}
        for name, values in arrays.items():
            if values.shape != (len(self),):
                raise WorkbenchError(
                    f"{name} must list a value for each of {len(self):,} items, "
                    f"got shape {values.shape}"
                )
            arrays[name] = values if values.dtype.kind in "biuf" else strings(values)
        new = changed(self, columns=self.columns.updated(arrays))
        if self._model and self._model.reads_columns:
            new = self._model.count(with_model(new, None))
        return new

    def with_tokenizer(self, tokenizer: Tokenizers) -> "Corpus":
        """The same items, with lengths that count this tokenizer's tokens."""
        source, target = pair_of(tokenizer)
        if not all(hasattr(one, "blank") for one in (source, target)):
            raise WorkbenchError("a tokenizer's __init__ has to call super().__init__(tokens)")
        if self._model:
            return with_model(self, None).with_tokenizer((source, target))
        if self._given_ids:
            return changed(self, _tokenizers=(source, target), **self._spelt_by(source, target))
        changes: dict[str, Any] = {}
        if self.sentences is not None:
            changes["_input_ids"], changes["input_lengths"] = self._encode(source, self.sentences)
        if self.texts is not None:
            changes["_target_ids"], changes["target_lengths"] = self._encode(target, self.texts)
        if not changes:  # it has no text, but a model's output can be decoded with it
            return changed(self, _tokenizers=(source, target))
        return changed(self, target_unit="tokens", _tokenizers=(source, target), **changes)

    def for_model(self, model: Any) -> "Corpus":
        """The same items, with lengths and widths as this model from `pretrained` will get them.

        Lengths count its tokens, with its prompt, prefix and special ones. Speech stays in frames
        of 10 ms, and is planned at the model's fixed window where it has one.
        """
        counted: Corpus = template_of(model).count(self)
        if counted is not self:
            model.warn_of(counted)
        return counted

    def with_filterbank(self, bands: int = 80, kind: Any = "kaldi") -> "Corpus":
        """The same audio under another filterbank. Stored features stay as they are."""
        bank = Filterbank(bands, kind)
        if not self.has_audio:
            return self
        extra = bank.extra_frames - self._filterbank.extra_frames
        lengths = self.input_lengths + extra * (self.input_lengths > 0)
        mixture = self._mixture and self._mixture.with_extra_frames(extra)
        return changed(self, _filterbank=bank, input_lengths=lengths, _mixture=mixture)

    def with_widths(self, widths: Widths) -> "Corpus":
        """The same items, planned for a collator that widens them in this way."""
        return self if widths == self.widths else changed(self, _widths=widths)

    def to_frame(self) -> "pd.DataFrame":
        """A row an item: id, input_length, then target_length, source, text and its `columns`."""
        import pandas as pd

        columns: dict[str, NDArray[Any] | None] = {
            "id": self.ids,
            "input_length": self.input_lengths,
            "target_length": self.target_lengths,
            "source": self.sentences,
            "text": self.texts,
        }
        for name, values in self.columns.items():
            columns[name if columns.get(name) is None else f"{name}_column"] = values
        return pd.DataFrame(
            {
                name: values.tolist() if values.dtype.kind == "T" else values
                for name, values in columns.items()
                if values is not None
            }
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def summary(self) -> Message:
        return summary_of(self)

    @functools.cached_property
    def digest(self) -> str:
        """Changes with the items, their order, lengths or texts, but not with where they lie."""
        digest = hashlib.sha256(self.unit.encode())
        for numbers in (self.input_lengths, self.target_lengths):
            if numbers is not None:
                digest.update(numbers.astype("<i8").data)
        for column in (self._ids, self._texts):
            for number, chunk in enumerate(() if column is None else in_chunks(column)):
                digest.update(b"\n" if number % 50 else b"")  # as stored digests have it
                digest.update("\n".join(chunk).encode())
        if self._mixture and self._mixture.is_weighted:
            digest.update(repr((self._mixture.names, self._mixture.setting)).encode())
            digest.update(self._mixture.members.astype("<u4").data)
        return digest.hexdigest()[:16] + (self._digest_of_inputs() if self.kind == "text" else "")

    def _digest_of_inputs(self) -> str:
        digest = hashlib.sha256()
        if self._given_ids and self._input_ids:  # whichever tokenizer spells them
            for row in self._row_numbers.tolist():
                digest.update(self._input_ids[row].astype("<u4").data)
        else:
            for start in range(0, len(self), 2000):
                sentences = self._read(np.arange(start, min(start + 2000, len(self))))
                digest.update(("\n".join(sentences.tolist()) + "\n").encode())
        return digest.hexdigest()[:8]

    @functools.cached_property
    def _tokenizer_pair(self) -> tuple[Tokenizer, Tokenizer]:
        if self._tokenizers:
            return self._tokenizers
        if self._given_ids:
            return (numbers := tokenizer_of_numbers(self._input_ids, self._target_ids)), numbers
        columns = [column for column in (self.sentences, self._texts) if column is not None]
        if not columns:
            raise WorkbenchError(f"{self.name} has no text to take a vocabulary from")
        kind = "char" if self.unit == "frames" else "word"
        chunks = (chunk for column in columns for chunk in in_chunks(column))
        own = Tokenizer.train(itertools.chain.from_iterable(chunks), kind=kind)
        return own, own

    @property
    def _texts(self) -> AnyStrings | None:
        column: AnyStrings | None = vars(self)["_texts"]
        return column

    @property
    def _timings(self) -> tuple[Timing, ...]:
        """One for each corpus of a mixture, or one for all items."""
        if self._mixture and self._mixture.timings:
            return self._mixture.timings
        timing = timing_of(self._origin, self.kind, self.frame_shift)
        return (timing.with_extra_frames(self._filterbank.extra_frames * self.has_audio),)

    def _seconds(self, items: Ints | Mask | slice = slice(None)) -> Reals:
        lengths, timings = self.input_lengths[items], self._timings
        seconds: Reals = timings[0].seconds(lengths)
        if self._mixture and len(set(timings)) > 1:
            for member, own in groups(self._mixture.members[items]):
                seconds[own] = timings[member].seconds(lengths[own])
        return seconds

    @property
    def _row_numbers(self) -> Ints:
        return np.arange(len(self)) if self._rows is None else self._rows

    def _row(self, i: int) -> int:
        size = len(self.input_lengths)
        if not -size <= i < size:
            raise WorkbenchError(f"there is no item {i}: {self.name} has {size:,} items")
        return int(i % size if self._rows is None else self._rows[i])

    def _item(self, i: int) -> Ints:
        self._row(i)
        return np.array([i % len(self)])

    def _read(self, items: Ints) -> Any:
        if self._source is None:
            raise WorkbenchError(
                f"{self.name} holds lengths only, so it can be planned but not loaded; "
                "read a manifest that names audio, features or text"
            )
        rows = items if self._rows is None else self._rows[items]
        return read_checked(
            self._source, rows, lambda k: f"item {self.ids[items[k]]} of {self.name}"
        )

    @functools.cached_property
    def _tolerance(self) -> Tolerance:
        assert self._source is not None
        extra = self._filterbank.extra_frames if self.has_audio else 0
        members = self._mixture.members if self._mixture else None
        return Tolerance(
            self._source, self._rows, self.input_lengths, self.frame_shift, extra, members
        )

    def _spelt_by(self, source: Tokenizer, target: Tokenizer) -> dict[str, Any]:
        """The fields that give a corpus of token ids the texts that these tokenizers write."""
        for ids, tokenizer in ((self._input_ids, source), (self._target_ids, target)):
            if ids and (highest := ids.values.max(initial=0)) >= len(tokenizer):
                raise WorkbenchError(
                    f"{self.name} holds the token id {highest:,}, but the tokenizer has only "
                    f"{len(tokenizer):,} tokens; read all your data with the tokenizer that made it"
                )
        fields: dict[str, Any] = {}
        if self._input_ids:
            fields["_source"] = TextSource(Spelt(self._input_ids, source))
        if self._target_ids:
            fields["texts"] = picked(Spelt(self._target_ids, target), self._row_numbers)
        return fields

    def _encode(self, tokenizer: Tokenizer, texts: Strings) -> tuple[Ragged, Ints]:
        """Token ids by row, with the rows that are not selected left empty; and lengths by item."""
        rows = self._row_numbers
        by_row = texts
        if self._rows is not None:
            by_row = np.zeros(rows.max(initial=-1) + 1, texts.dtype)
            by_row[rows] = texts
        ids = tokenizer.encode_column(by_row.tolist())
        if ids.values.min(initial=0) < 0 or ids.values.max(initial=-1) >= len(tokenizer):
            at = ((ids.values < 0) | (ids.values >= len(tokenizer))).argmax()
            item = (rows == np.searchsorted(ids.offsets, at, side="right") - 1).argmax()
            raise WorkbenchError(
                f"{type(tokenizer).__name__} gives id {ids.values[at]} for item {self.ids[item]} "
                f"of {self.name}, but the ids of its tokens run from 0 to {len(tokenizer) - 1}"
            )
        share = np.count_nonzero(ids.values == tokenizer.unknown) / max(1, len(ids.values))
        if share > _MOST_UNKNOWN:
            warn(
                f"{share:.0%} of the tokens of {self.name} are unknown to its tokenizer, which may "
                "be for another language, case or kind of token; wb.check lists the items"
            )
        return ids, ids.lengths[rows]


def changed(corpus: Corpus, **changes: Any) -> Corpus:
    """As `dataclasses.replace`, which would decode all its texts."""
    changes.setdefault("texts", corpus._texts)
    return dataclasses.replace(corpus, **changes)


def seconds_of(corpus: Corpus, items: Ints | Mask | slice = slice(None)) -> Reals:
    """How long each of these items of speech lasts."""
    return corpus._seconds(items)


def timings_of(corpus: Corpus) -> tuple[Timing, ...]:
    return corpus._timings


def origin_of(corpus: Corpus) -> Origin:
    return corpus._origin


def mixture_of(corpus: Corpus) -> Mixture | None:
    return corpus._mixture


def require_mixture(corpus: Corpus) -> Mixture:
    if corpus._mixture is None:
        raise WorkbenchError(f"{corpus.name} is no mixture; make one with wb.mix")
    return corpus._mixture


def shares_of(corpus: Corpus, drawn: Ints | None, epochs: float) -> "pd.DataFrame":
    seconds = seconds_of(corpus) if corpus.unit == "frames" else None
    return require_mixture(corpus).table(corpus.input_lengths, seconds, drawn, epochs)


def is_weighted(corpus: Corpus) -> bool:
    """Whether it is a mixture whose epochs leave out and repeat items on purpose."""
    return bool(corpus._mixture and corpus._mixture.is_weighted)


def unweighted(corpus: Corpus) -> Corpus:
    """With each item once an epoch, as evaluation needs."""
    if not is_weighted(corpus):
        return corpus
    return changed(corpus, _mixture=require_mixture(corpus).weighted(None, None))


def originals_of(corpus: Corpus) -> Ints | None:
    """A number for each item that its copies from `select` share; None if none was selected."""
    return corpus._rows


def unpack(corpus: Corpus) -> None:
    """Unpack now whichever of its shards cannot be read by offset."""
    if corpus._source is not None:
        unpack_all(corpus._source._shards(corpus._rows))


def as_written(corpus: Corpus, tokenizer: Tokenizer) -> Corpus:
    """With the texts that its token ids spell, for a model that adds a prompt of its own."""
    return (
        changed(corpus.with_tokenizer(tokenizer), _given_ids=False) if corpus._given_ids else corpus
    )


def model_of(corpus: Corpus) -> Template | None:
    """What `for_model` counted it for."""
    return corpus._model


def with_model(corpus: Corpus, model: Template | None, notes: Iterable[str] = ()) -> Corpus:
    widths = model.collator().widths if model else None
    return changed(corpus, _model=model, _widths=widths, _model_notes=tuple(notes))


def notes_of(corpus: Corpus) -> tuple[str, ...]:
    """What was assumed while reading it, and then what its model does to it."""
    return *corpus.notes, *corpus._model_notes


def with_sentences(corpus: Corpus, sentences: Strings, texts: Strings | None, name: str) -> Corpus:
    """The same ids and columns, as a corpus of text."""
    if corpus._given_ids and texts is None and corpus._target_ids:
        ids, lengths = corpus._target_ids, corpus.target_lengths
        inputs = {"_input_ids": ids, "input_lengths": lengths, "_source": TextSource(Spelt(ids))}
        targets = dict.fromkeys(("_target_ids", "target_lengths", "texts", "_tokenizers"))
        return changed(with_model(corpus, None), name=name, unit="tokens", **inputs, **targets)
    if corpus._given_ids:
        return corpus
    made = Corpus.from_source(TextSource(sentences), texts=texts, ids=corpus.ids, name=name)
    return changed(made, columns=corpus.columns, _mixture=corpus._mixture)


def counted_for(corpus: Corpus, model: Any) -> Corpus:
    """For the functions that take a corpus and, optionally, a model."""
    require_corpus(corpus)
    return corpus if model is None else template_of(model).count(corpus)


def require_corpus(corpus: object) -> None:
    if not isinstance(corpus, Corpus):
        raise WorkbenchError(
            f"expected a corpus, got {type(corpus).__name__}; "
            "make one with wb.read or wb.Corpus.from_lengths"
        )
