"""A speech corpus while it is being read, and the last steps that every reader of one shares."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.arrays import Ints, Ragged, Reals
from workbench.corpus import tables
from workbench.corpus.columns import for_table
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import PLACEHOLDER, Counting
from workbench.corpus.durations import Origin
from workbench.corpus.files import Files
from workbench.corpus.notes import short_name, warning
from workbench.corpus.resolver import units
from workbench.corpus.sources import MAX_LENGTH
from workbench.corpus.tables import Column
from workbench.errors import WorkbenchError, some
from workbench.messages import Message, Option, Part
from workbench.progress import progress
from workbench.storage.audio import read_header
from workbench.storage.kaldi import Place
from workbench.storage.paths import NotAllowedError, is_command
from workbench.storage.reading import MissingFileError
from workbench.storage.shards import DamagedShardError, unpack_all
from workbench.text.tokenizer import Tokenizer
from workbench.units import USUAL_SHIFT

_HEADERS = "the files' headers"


@dataclass(kw_only=True)
class Draft:
    """The standard columns, as far as they are known."""

    path: Path | None
    #: In frames or tokens, as `unit` says. They are NaN where only the item's header can tell.
    lengths: Reals
    ids: Column | None = None
    unit: str = "frames"
    inputs: Files | None = None
    texts: Column | None = None
    target_lengths: Ints | None = None
    target_ids: Ragged | None = None
    counting: Counting = Counting()  # noqa: RUF009 (frozen)
    #: The small fields, with None for one that is too large.
    columns: dict[str, Column | None] = field(default_factory=dict)
    faults: Column | None = None
    notes: list[str] = field(default_factory=list)
    origin: Origin = Origin()  # noqa: RUF009 (frozen)
    #: The seconds of a stored frame, where the manifest says so; else `seconds` may tell.
    frame_shift: float | None = None
    #: Durations that are declared beside the lengths, with NaN for those that are not.
    seconds: Reals | None = None
    #: Names a row of the manifest for a message.
    where: Callable[[int], str] | None = None

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def audio(self) -> Files | None:
        return self.inputs if self.inputs is not None and self.inputs.kind == "audio" else None

    def record(self, **fields: Any) -> None:
        """Set these fields of its `Origin`."""
        self.origin = dataclasses.replace(self.origin, **fields)

    def warn(self, *note: Part) -> None:
        self.notes.append(warning(self.path, *note))

    def use_tokenizer(self, tokenizer: Tokenizer) -> None:
        self.counting = Counting(tokenizers=(tokenizer, tokenizer))

    def mark(self, items: Any, fault: str) -> None:
        """For `check` to list."""
        before = pa.nulls(len(self), tables.TEXT) if self.faults is None else self.faults
        self.faults = pc.if_else(items, pa.scalar(fault, tables.TEXT), before)

    def first_rate(self) -> int | None:
        """The sample rate in the first header that can be read."""
        for row in range(min(3, len(self))) if self.audio else ():
            assert self.audio is not None
            location = self.audio.location(row)
            shard = location.container.shard
            with contextlib.suppress(WorkbenchError):
                first = shard and shard.first_member(location.place, location.size)
                return read_header(first or location.audio_file()).rate
        return None

    def finish(self) -> Corpus:
        self._drop_placeholders()
        self._settle_frame_shift()
        self._measure()
        self._note_location()
        target_unit = self._settle_targets()
        self._note_empty_texts()
        columns = {
            "id": self.ids,
            "input_length": self.lengths.astype(np.int64),
            "target_length": self.target_lengths,
            "text": self.texts,
            "target_ids": self.target_ids,
            "fault": None if self.faults is None else self.faults.dictionary_encode(),
        }
        corpus = Corpus(
            table=tables.updated(None, columns),
            source=self.inputs,
            name=short_name(self.path),
            notes=tuple(self.notes),
            unit=self.unit,
            target_unit=target_unit,
            frame_shift=self.frame_shift or USUAL_SHIFT,
            origin=self.origin,
            counting=self.counting,
        )
        return with_small_fields(corpus, self.columns)

    def _names(self, rows: Sequence[int] | Ints) -> str:
        return some([row if self.ids is None else self.ids[row] for row in rows[:5]], len(rows))

    def _place(self, row: int) -> str:
        return self.where(row) if self.where else str(self.path)

    def _drop_placeholders(self) -> None:
        marked = units.is_placeholder(self.lengths / 100)
        rows = np.flatnonzero(marked)
        if len(rows):
            self.warn(
                f"{len(rows):,} durations ({self._names(rows)}) are placeholders from piped WAV "
                f"headers, such as {self.lengths[rows[0]] / 100:.2f} s, and count as 0; remove or "
                "recompute them"
            )
            self.lengths[rows] = 0
            self.mark(marked, PLACEHOLDER)

    def _settle_frame_shift(self) -> None:
        """Stored frames are counted as they are, and the durations beside them give their shift."""
        if self.unit != "frames" or self.audio:
            self.frame_shift = None
            return
        timed = self.origin.unit in ("seconds", "milliseconds", "minutes", "samples")
        seconds = self.lengths / 100 if timed else self.seconds
        frames, readable = None if timed else self.lengths, False
        if self.inputs is not None and seconds is not None:
            sampled = units.sampled_frames(self.inputs, seconds > 0)
            readable = not np.isnan(sampled).all()
            frames = sampled if readable else frames
        if self.frame_shift is None and frames is not None and seconds is not None:
            self.frame_shift = units.shift_between(frames, seconds)
        shift = self.frame_shift or USUAL_SHIFT
        if shift == USUAL_SHIFT:
            return
        self.notes.append(f"lengths count stored frames, which last {shift * 1000:g} ms")
        if timed and readable:
            self.lengths = np.full(len(self), np.nan)
        elif timed:
            self.lengths = np.ceil(self.lengths * USUAL_SHIFT / shift)

    def _measure(self) -> None:
        """Fill in the unknown lengths from headers. A few bad files do not stop the reading."""
        rows = np.flatnonzero(np.isnan(self.lengths))
        if not len(rows):
            return
        if self.inputs is None:
            raise WorkbenchError(
                f"{self._place(rows[0])}: no length is given for {self._names(rows)}, and there "
                "are no audio files or features to measure; add the lengths"
            )
        if len(rows) == len(self):
            self.record(length=_HEADERS, unit="", sample_rate=0)
        else:
            self.record(length=f"{self.origin.length}, else {_HEADERS}")
        unpack_all(self.inputs._shards(rows))
        failures, piped = [], []
        for row in progress(rows.tolist(), "Reading headers"):
            try:
                header = self.inputs.header(row)
                if header.frames > MAX_LENGTH:
                    raise WorkbenchError(f"its header claims {header.frames:,} frames")
            except WorkbenchError as error:
                failures.append(self._tolerated(self.inputs, row, error))
                self.lengths[row] = 0
                continue
            self.lengths[row] = header.frames
            if header.placeholder:
                piped.append(row)
        if len(failures) == len(rows):
            raise WorkbenchError(
                f"{self._place(rows[0])}: no length or duration is given ({len(rows):,} in all), "
                f"and no audio or features can be measured. Add lengths, or mend this: ",
                failures[0],
            )
        if failures:
            self.warn(
                f"{len(failures):,} items could not be measured and have length 0; "
                f"wb.check lists them and wb.clean drops them. The first is ",
                failures[0],
            )
        if piped:
            self.warn(
                f"{len(piped):,} WAV headers ({self._names(piped)}) hold a placeholder size, "
                "so those lengths come from the sizes of the files"
            )

    def _tolerated(self, inputs: Files, row: int, error: WorkbenchError) -> Message:
        """An absent file or a bad clip is one item. A bad shard, archive or command may be many."""
        message = Message(f"item {self._names([row])}: ", error)
        is_absent = isinstance(error, MissingFileError | NotAllowedError)
        is_clip = inputs.kind == "audio" and not is_command(inputs.location(row).path)
        if not is_absent and (isinstance(error, DamagedShardError) or not is_clip):
            raise WorkbenchError(f"{self._place(row)}, ", message) from error
        return message

    def _note_location(self) -> None:
        if not self.inputs:
            return
        first = self.inputs.location(0)
        locator, shard = first.container
        if locator is None or shard is not None:
            return
        if first.refusal:
            if not any(first.refusal in note for note in self.notes):
                self.notes.append(f"the first item cannot be loaded: {first.refusal}")
            return
        if is_command(first.path):
            if not locator.allow_commands:
                note = "its entries are commands; loading needs "
                self.notes.append(Message(note, Option("allow_commands", True)))
            return
        try:
            written = Place.parse(first.path).path
            found = Path(locator.find(written))
        except WorkbenchError:
            note = "the first item's file is absent or ambiguous: planning works, loading needs "
            self.notes.append(Message(note, Option("root")))
            return
        if locator.is_stale(written):
            note = f"paths are stale, so {found.name} was taken from {short_name(found.parent)}"
            self.notes.append(Message(f"{note}; pass ", Option("root"), " to look elsewhere"))

    def _settle_targets(self) -> str:
        """Make the target lengths those of the labels that will be loaded, and name their unit."""
        declared, tokenizers = self.target_lengths, self.counting.tokenizers
        if tokenizers and self.target_ids is None and self.texts is not None:
            self.target_ids = Ragged.of(tokenizers[1].encode_all(self.texts.to_pylist()))
        if self.target_ids is not None:
            self.target_lengths, unit = self.target_ids.lengths, "tokens"
        elif self.texts is not None:
            self.target_lengths, unit = tables.character_counts(self.texts), "characters"
        else:
            return "tokens"
        if declared is None or np.array_equal(declared, self.target_lengths):
            return unit
        if self.inputs is None and self.target_ids is None:
            self.target_lengths, self.texts = declared, None
            self.notes.append("target lengths are as declared; the texts were left out")
            return "tokens"
        note = f"target lengths count the labels' {unit}, which differ from the declared lengths"
        self.notes.append(Message(f"{note}; pass ", Option("tokenizer"), " to count other tokens"))
        return unit

    def _note_empty_texts(self) -> None:
        empty = 0 if self.texts is None else np.count_nonzero(tables.is_blank(self.texts))
        note = f"{empty:,} of {len(self):,} transcripts are missing or empty"
        if 2 * empty > len(self) > 1:
            self.warn(f"{note} in {self.origin.target}")
        elif empty:
            self.notes.append(note)


def with_small_fields(corpus: Corpus, fields: dict[str, Column | None]) -> Corpus:
    """None stands for a field that is too large."""
    small = {name: column for name, column in fields.items() if column is not None}
    origin = dataclasses.replace(
        corpus.origin, large_fields=tuple(x for x in fields if x not in small)
    )
    return corpus.with_table(**for_table(small)).changed(origin=origin)
