"""A corpus: a table with a row for each item, and a source for the items' audio or features."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from workbench.arrays import Floats, Ints, Ragged, Reals, Strings, groups
from workbench.corpus import decisions, recounting, tables
from workbench.corpus.choosing import held_out_items
from workbench.corpus.columns import Columns, for_table, users_column
from workbench.corpus.counting import (
    IGNORED,
    LEARNT,
    SPEECH_WIDTHS,
    TEXT_WIDTHS,
    Counting,
    Template,
    Widths,
    template_of,
)
from workbench.corpus.digest import digest_of
from workbench.corpus.durations import Origin, Timing, timing_of
from workbench.corpus.mixture import Mask, Mixture
from workbench.corpus.sources import (
    Kind,
    Source,
    checked_lengths,
    read_checked,
    require_strings,
    speech_lengths,
)
from workbench.corpus.summary import USUAL_PERCENTILES, frame_of, percentiles_of, summary_of
from workbench.corpus.tables import users_table
from workbench.corpus.texts import INPUT, SIDES, TARGET, Side, Texts, tokenizer_of_numbers
from workbench.corpus.tolerance import Features, InputChecker, Tolerance
from workbench.display import Displayed
from workbench.errors import WorkbenchError, require_between, require_choice, require_int
from workbench.features.fbank import Filterbank
from workbench.files import PathLike
from workbench.messages import Message
from workbench.storage.kaldi_fast import loaded
from workbench.storage.shards import unpack_all
from workbench.text.tokenizer import Tokenizer, pair_of
from workbench.units import USUAL_SHIFT

if TYPE_CHECKING:
    import pandas as pd

TokenizerLike = Tokenizer | PathLike
#: One tokenizer, or a (source, target) pair for translation. Hugging Face objects are taken too.
Tokenizers = TokenizerLike | tuple[TokenizerLike, TokenizerLike]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Corpus(Displayed):
    """Items in file order. Get one from `read`, `mix`, `from_lengths` or `from_source`.

    It never changes.

    Attributes:
        unit: "frames" or "tokens".
        target_unit: "tokens", "characters" or "words".
        notes: what was assumed while reading, and how to override it.
        frame_shift: the seconds of one frame. Only stored features can have other than 0.01.
    """

    # `corpus/tables.py` lists its columns.
    table: pa.Table
    # It keeps every row that was read, and the table's `row` says which is an item's.
    source: Source | None = None
    name: str = "corpus"
    notes: tuple[str, ...] = ()
    unit: str = "frames"
    target_unit: str = "tokens"
    frame_shift: float = USUAL_SHIFT
    origin: Origin = Origin()  # noqa: RUF009 (frozen)
    filterbank: Filterbank = Filterbank()  # noqa: RUF009 (frozen)
    counting: Counting = Counting()  # noqa: RUF009 (frozen)
    mixture: Mixture | None = None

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
        require_choice("unit", unit, ("frames", "tokens"))
        if target_lengths is not None:
            target_lengths = checked_lengths("target_lengths", target_lengths)
        lengths = checked_lengths("input_lengths", input_lengths)
        return cls(table=users_table(lengths, ids, target_lengths), unit=unit, name="lengths")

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
                is asked, or the row is read. Text is read once, kept and counted.
            texts: transcripts or target sentences.
        """
        if not isinstance(source, Source):
            raise WorkbenchError(f"expected an instance of a wb.Source, got {source!r:.60}")
        name = name or type(source).__name__
        require_choice(f"kind of {name}", getattr(source, "kind", None), get_args(Kind))
        targets = None if texts is None else tables.column_of(require_strings("texts", texts))
        if source.kind != "text":
            counts = None if targets is None else tables.character_counts(targets)
            table = users_table(speech_lengths(source, input_lengths, name), ids, counts, targets)
            return cls(table=table, source=source, name=name, target_unit="characters")
        if input_lengths is not None:
            raise WorkbenchError("the lengths of text are counted; leave input_lengths out")
        rows = np.arange(len(source))
        sentences = read_checked(source, rows, lambda row: f"row {row} of {name}")
        return text_corpus(name, tables.column_of(sentences), targets, ids)

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __getstate__(self) -> dict[str, Any]:
        """Without the arrays that were made of its table."""
        names = {field.name for field in dataclasses.fields(self)} | {"digest", "_tokenizer_pair"}
        return {name: value for name, value in vars(self).items() if name in names}

    # Its columns

    @functools.cached_property
    def input_lengths(self) -> Ints:
        """Frames of 10 ms before LFR, or source tokens without BOS or EOS."""
        return np.asarray(tables.whole(self.table[INPUT.length]))

    @functools.cached_property
    def target_lengths(self) -> Ints | None:
        """Tokens, characters or words, as `target_unit` says; None if unknown."""
        column = tables.get(self.table, TARGET.length)
        return None if column is None else np.asarray(tables.whole(column))

    @functools.cached_property
    def ids(self) -> Strings:
        """Each item's name."""
        return self.id_texts.array()

    @functools.cached_property
    def texts(self) -> Strings | None:
        """Transcripts or target sentences; None if unknown."""
        return self.target_texts.array() if self.target_texts else None

    @functools.cached_property
    def sentences(self) -> Strings | None:
        """The input sentences of a text corpus; None for any other."""
        return self.input_texts.array() if self.input_texts else None

    @functools.cached_property
    def columns(self) -> Columns:
        """Arrays of small fields by name, such as "speaker" and "language"."""
        return Columns(self.table)

    @property
    def rows(self) -> Ints:
        """Each item's row as it was read, which its copies from `select` share."""
        return np.arange(len(self)) if self.selected_rows is None else self.selected_rows

    @functools.cached_property
    def selected_rows(self) -> Ints | None:
        column = tables.get(self.table, "row")
        return None if column is None else np.asarray(tables.whole(column))

    @functools.cached_property
    def id_texts(self) -> Texts:
        column = tables.get(self.table, "id")
        return Texts(tables.column_of(self.rows) if column is None else column)

    @functools.cached_property
    def input_texts(self) -> Texts | None:
        return self._texts_of(INPUT, self.counting.tokenizers and self.counting.tokenizers[0])

    @functools.cached_property
    def target_texts(self) -> Texts | None:
        return self._texts_of(TARGET, self.counting.tokenizers and self.counting.tokenizers[1])

    def _texts_of(self, side: Side, tokenizer: Tokenizer | None) -> Texts | None:
        if self.counting.given_ids and side.ids in self.table.column_names:
            return Texts(self.table[side.ids], True, tokenizer)
        column = tables.get(self.table, side.text)
        return None if column is None else Texts(column)

    @functools.cached_property
    def token_ids(self) -> dict[Side, Ragged]:
        """Of the sides that have been tokenized."""
        held = (side for side in SIDES if side.ids in self.table.column_names)
        return {side: tables.to_ragged(self.table[side.ids]) for side in held}

    # What it holds

    @property
    def hours(self) -> float | None:
        """Hours of speech, with the end of each clip that fills no frame; None for text."""
        return float(self.seconds().sum()) / 3600 if self.unit == "frames" else None

    def seconds(self, items: Ints | Mask | slice = slice(None)) -> Reals:
        lengths, timings = self.input_lengths[items], self.timings
        seconds: Reals = timings[0].seconds(lengths)
        if self.mixture and len(set(timings)) > 1:
            for member, own in groups(self.mixture.members[items]):
                seconds[own] = timings[member].seconds(lengths[own])
        return seconds

    @property
    def timings(self) -> tuple[Timing, ...]:
        """One for each corpus of a mixture, or one for all items."""
        if self.mixture and self.mixture.timings:
            return self.mixture.timings
        timing = timing_of(self.origin, self.kind, self.frame_shift)
        return (timing.with_extra_frames(self.filterbank.extra_frames * self.has_audio),)

    @property
    def kind(self) -> Kind | None:
        """What it loads: "audio", "features" or "text"; None if it holds lengths only."""
        if self.source is not None:
            return self.source.kind
        return "text" if self.input_texts else None

    @property
    def has_audio(self) -> bool:
        """Whether the corpus points at audio, rather than at features, text or nothing."""
        return self.kind == "audio"

    @property
    def has_texts(self) -> bool:
        """Unlike asking for `texts`, this makes no array."""
        return self.target_texts is not None

    @property
    def is_weighted(self) -> bool:
        """Whether it is a mixture whose epochs leave out and repeat items on purpose."""
        return bool(self.mixture and self.mixture.is_weighted)

    @property
    def model(self) -> Template | None:
        return self.counting.model

    @property
    def all_notes(self) -> tuple[str, ...]:
        return *self.notes, *self.counting.notes

    @property
    def widths(self) -> Widths:
        return self.counting.widths or (TEXT_WIDTHS if self.unit == "tokens" else SPEECH_WIDTHS)

    @property
    def tokenizer(self) -> Tokenizer:
        """The targets' tokenizer: the one given, else the corpus's own characters or words."""
        return self._tokenizer_pair[1]

    @property
    def source_tokenizer(self) -> Tokenizer:
        """The tokenizer of a text corpus's inputs."""
        return self._tokenizer_pair[0]

    @functools.cached_property
    def _tokenizer_pair(self) -> tuple[Tokenizer, Tokenizer]:
        if self.counting.tokenizers:
            return self.counting.tokenizers
        sides = [texts for texts in (self.input_texts, self.target_texts) if texts]
        if not sides:
            raise WorkbenchError(f"{self.name} has no text to take a vocabulary from")
        if self.counting.given_ids:
            highest = max(ids.values.max(initial=0) for ids in self.token_ids.values())
            own = tokenizer_of_numbers(int(highest))
        else:
            texts = itertools.chain.from_iterable(
                chunk for side in sides for chunk in side.chunks()
            )
            own = Tokenizer.train(texts, kind="char" if self.unit == "frames" else "word")
        return own, own

    @functools.cached_property
    def digest(self) -> str:
        """It changes with the items, their order, lengths or texts, but not with where they lie."""
        return digest_of(self)

    # Loading

    def features(self, i: int) -> NDArray[Any]:
        """Item `i`'s input: frames × features for speech, token ids for text."""
        return loaded(self.read_features(np.array([self._position(i)]))[0])

    def audio(self, i: int) -> Floats:
        """Item `i`'s samples: mono, 16 kHz, between −1 and 1."""
        return self._clips(np.array([self._position(i)]))[0]

    def labels(self, i: int) -> NDArray[np.int64]:
        """Item `i`'s target ids, without BOS or EOS. Empty where the corpus has no targets.

        Of token ids that came with a mask, they are those ids, with −100 where it masks them.
        """
        item = self._position(i)
        if self.counting.given_ids and (learnt := self.learnt(item)) is not None:
            return np.where(learnt, self.token_ids[INPUT][item], np.int64(IGNORED))
        if TARGET in self.token_ids:
            return self.token_ids[TARGET][item].astype(np.int64)
        if self.target_texts is None:
            return np.empty(0, np.int64)
        return self.tokenizer.encode_array(self.target_texts[item])

    def learnt(self, item: int) -> Mask | None:
        """Which tokens of its sequence a language model learns; None for all."""
        column = tables.get(self.table, LEARNT)
        marks = None if column is None else column[item].values
        return None if marks is None else np.asarray(marks, bool)

    def read_features(self, items: Ints) -> list[Features]:
        """As `features`, for a batch. An uncompressed Kaldi matrix may be left to be read later."""
        if INPUT in self.token_ids:
            return [self.token_ids[INPUT][i].astype(np.int64) for i in items.tolist()]
        if self.input_texts:
            return [self.source_tokenizer.encode_array(self.input_texts[i]) for i in items.tolist()]
        inputs = self._read(items)
        if not self.has_audio:
            return self.checker.matrices(items, inputs)
        clips = zip(self.checker.clips(items, inputs), self.input_lengths[items], strict=True)
        return [self.filterbank(samples)[:most] for samples, most in clips]

    def read_audio(self, items: Ints) -> list[Floats]:
        """As `audio`, for a batch, and cut to the items' declared lengths."""
        clips = self._clips(items)
        return self.checker.clips(items, clips)

    def unpack(self) -> None:
        """Whichever of its shards cannot be read by offset."""
        if self.source is not None:
            unpack_all(self.source._shards(self.selected_rows))

    @functools.cached_property
    def checker(self) -> InputChecker:
        assert self.source is not None
        extra = self.filterbank.extra_frames if self.has_audio else 0
        members = self.mixture.members if self.mixture else None
        tolerance = Tolerance(
            self.source, self.selected_rows, self.input_lengths, self.frame_shift, extra, members
        )
        return InputChecker(self.name, self.id_texts.__getitem__, tolerance)

    def row_of(self, i: int) -> int:
        item = self._position(i)
        return item if self.selected_rows is None else int(self.selected_rows[item])

    def _position(self, i: int) -> int:
        size = len(self.input_lengths)
        if not -size <= i < size:
            raise WorkbenchError(f"there is no item {i}: {self.name} has {size:,} items")
        return int(i % size)

    def _clips(self, items: Ints) -> list[Floats]:
        if self.kind in ("features", "text"):
            raise WorkbenchError(f"{self.name} holds features or text, not audio")
        return self._read(items)

    def _read(self, items: Ints) -> list[Any]:
        if self.source is None:
            raise WorkbenchError(
                f"{self.name} holds lengths only, so it can be planned but not loaded; "
                "read a manifest that names audio, features or text"
            )
        rows = items if self.selected_rows is None else self.selected_rows[items]
        inputs: list[Any] = read_checked(
            self.source, rows, lambda k: f"item {self.id_texts[items[k]]} of {self.name}"
        )
        return inputs

    def draw(self, seed: int, epoch: int, among: Mask | None = None) -> Ints | None:
        """The items of an epoch, which may repeat; None for each item once.

        `among` marks those that the strategy can batch, if it cannot batch all.
        """
        return self.mixture.draw(self.input_lengths, among, seed, epoch) if self.mixture else None

    # Other corpora from this one

    def select(self, indices: ArrayLike | slice) -> "Corpus":
        """The items at these positions, in that order. A boolean mask or a slice also works."""
        chosen = indices if isinstance(indices, slice) else np.atleast_1d(np.asarray(indices))
        if isinstance(chosen, np.ndarray) and not chosen.size:
            chosen = chosen.astype(np.int64)
        try:
            items = np.arange(len(self))[chosen]
        except IndexError as error:
            raise WorkbenchError(f"cannot select from {len(self):,} items: {error}") from error
        selected = self.with_table(row=self.rows)
        counting = self.counting
        if self.input_texts or self.target_texts:
            # A part keeps the ids that the whole gives its characters or words.
            counting = counting._replace(tokenizers=self._tokenizer_pair)
        mixture = self.mixture and self.mixture.take(items)
        return self.changed(
            table=tables.taken(selected.table, items), counting=counting, mixture=mixture
        )

    def hold_out(
        self, share: float = 0.05, *, by: str = "speaker", seed: int = 0
    ) -> tuple["Corpus", "Corpus"]:
        """(training, validation) parts that have no value of the column `by` in common.

        The second holds as near to `share` of the input length as whole speakers allow. Of a
        mixture, it holds that much of each corpus, and each of its items once.
        """
        share, seed = require_between("share", share, 1e-9, 1), require_int("seed", seed, 0)
        parts = self.mixture.parts() if self.mixture else {self.name: np.arange(len(self))}
        held = held_out_items(self.columns, by, self.input_lengths, parts, share, seed)
        valid = self.unweighted().select(held).changed(name=f"{self.name}, held out")
        return self.select(~held), valid

    def with_columns(self, **columns: ArrayLike) -> "Corpus":
        """The same items with these columns too, each a text or a number for every item."""
        arrays = {name: users_column(name, values, len(self)) for name, values in columns.items()}
        new = self.with_table(**for_table(arrays))
        if self.model and self.model.reads_columns:
            new = self.model.count(new.with_model(None))
        return new

    def with_decisions(self, path: PathLike) -> "Corpus":
        """Without the items that a review of `wb.suspects` dropped, and with its corrections."""
        dropped, corrected = self.changes_by(path).checked(self.name, path)
        corpus: Corpus = recounting.with_texts(self, corrected) if corrected else self
        return corpus.select(np.delete(np.arange(len(self)), dropped)) if dropped else corpus

    def changes_by(self, path: PathLike) -> decisions.Changes:
        if self.texts is None:
            raise WorkbenchError(f"{self.name} has no texts for the decisions in {path} to be on")
        parts = self.mixture.parts() if self.mixture else {}
        return decisions.changes(path, self.ids.tolist(), self.texts.tolist(), parts, self.name)

    def with_tokenizer(self, tokenizer: Tokenizers) -> "Corpus":
        """The same items, with lengths that count this tokenizer's tokens."""
        corpus: Corpus = recounting.tokenized(self, pair_of(tokenizer))
        return corpus

    def with_token_ids(self, ids: dict[Side, Ragged], pair: tuple[Tokenizer, Tokenizer]) -> Self:
        """Without any ids, the tokenizers still decode a model's output."""
        columns: dict[str, Any] = {side.ids: own for side, own in ids.items()}
        columns |= {side.length: own.lengths for side, own in ids.items()}
        return self.with_table(**columns).changed(
            target_unit="tokens" if ids else self.target_unit,
            counting=self.counting._replace(tokenizers=pair),
        )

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
        extra = bank.extra_frames - self.filterbank.extra_frames
        lengths = self.input_lengths + extra * (self.input_lengths > 0)
        mixture = self.mixture and self.mixture.with_extra_frames(extra)
        return self.with_table(input_length=lengths).changed(filterbank=bank, mixture=mixture)

    def with_widths(self, widths: Widths) -> "Corpus":
        """For a collator that widens its items in this way."""
        if widths == self.widths:
            return self
        return self.changed(counting=self.counting._replace(widths=widths))

    def with_model(self, model: Template | None, notes: Iterable[str] = ()) -> Self:
        widths = model.collator().widths if model else None
        counting = self.counting._replace(model=model, widths=widths, notes=tuple(notes))
        return self.changed(counting=counting)

    def unweighted(self) -> Self:
        """With each item once an epoch, as evaluation needs."""
        if self.mixture is None or not self.is_weighted:
            return self
        return self.changed(mixture=self.mixture.weighted(None, None))

    def with_columns_of(self, other: "Corpus") -> Self:
        """In place of its own. The other has the same items."""
        own = dict.fromkeys(self.columns.table.column_names)
        theirs = other.columns.table
        return self.with_table(**own).with_table(**{x: theirs[x] for x in theirs.column_names})

    def with_notes(self, *notes: str) -> Self:
        return self.changed(notes=(*self.notes, *notes)) if notes else self

    def with_table(self, **columns: Any) -> Self:
        return self.changed(table=tables.updated(self.table, columns))

    def changed(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    # Describing it

    def shares(self, epochs: float = 1) -> "pd.DataFrame":
        """A row for each corpus of a mixture: its size, its shares, and how often it is seen.

        `seen_in_run` is for a run of so many `epochs`. `Plan.shares` measures one epoch instead.
        """
        return self.shares_of(None, epochs)

    def shares_of(self, drawn: Ints | None, epochs: float) -> "pd.DataFrame":
        seconds = self.seconds() if self.unit == "frames" else None
        return self.require_mixture().table(self.input_lengths, seconds, drawn, epochs)

    def require_mixture(self) -> Mixture:
        if self.mixture is None:
            raise WorkbenchError(f"{self.name} is no mixture; make one with wb.mix")
        return self.mixture

    def percentiles(self, at: ArrayLike = USUAL_PERCENTILES) -> "pd.DataFrame":
        """A row for each percentile from 0 to 100, with the length that so many items stay within.

        The columns are `input_length`, `seconds` for speech, `share_above` and `target_length`.
        `share_above` is the share of all hours, or input tokens, that lies in longer items.
        """
        return percentiles_of(self, at)

    def to_frame(self) -> "pd.DataFrame":
        """A row an item: id, input_length, then target_length, source, text and its `columns`."""
        return frame_of(self)

    def __repr__(self) -> str:
        return str(self.summary())

    def summary(self) -> Message:
        return summary_of(self)


def text_corpus(
    name: str, sentences: tables.Column, texts: tables.Column | None, ids: Any = None
) -> Corpus:
    """Sentences, or pairs of them, whose lengths count words."""
    counts = None if texts is None else tables.word_counts(texts)
    table = users_table(tables.word_counts(sentences), ids, counts, texts)
    corpus = Corpus(table=table, name=name, unit="tokens", target_unit="words")
    return corpus.with_table(sentence=sentences)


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
