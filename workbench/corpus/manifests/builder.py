"""A speech corpus while it is being read, and the last steps that every reader shares."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Ragged, Reals, Strings, strings
from workbench.corpus.columns import Columns
from workbench.corpus.corpus import Corpus, Faults, changed
from workbench.corpus.lengths import MAX_LENGTH
from workbench.corpus.manifests.frame_shift import sampled_frames, shift_between
from workbench.corpus.manifests.paths import NotAllowedError, is_command
from workbench.corpus.manifests.sources import Clips, Stored
from workbench.corpus.origin import HEADERS, Origin
from workbench.corpus.sources import Source, TextSource
from workbench.errors import WorkbenchError, some, warn
from workbench.messages import Message, Option, Part
from workbench.progress import progress
from workbench.storage.kaldi import Place
from workbench.storage.reading import MissingFileError
from workbench.storage.shards import DamagedShardError, unpack_all
from workbench.storage.watching import reliance
from workbench.text.tokenizer import Tokenizer
from workbench.units import USUAL_RATES, USUAL_SHIFT

_BYTES_A_SECOND = np.outer(USUAL_RATES, [2, 4]).ravel()
_PLACEHOLDERS = np.outer([2**31, 2**32], 1 / _BYTES_A_SECOND).ravel()


def short_name(path: Path | None) -> str:
    """The last two parts of a path, since most corpora are called train or data.json."""
    return "table" if path is None else "/".join(Path(os.path.abspath(path)).parts[1:][-2:])


def assumed(what: str, *options: str) -> Message:
    """The note of a guess, with the arguments of `read` that overrule it."""
    either = [part for name in options for part in (" or ", Option(name))][1:]
    return Message(f"{what}; pass ", *either, " if that is wrong")


def alerted(path: Path | None, *note: Part) -> Message:
    """A note that is also a warning, each time that the corpus is read."""
    reliance().warnings.append(said := Message(f"{short_name(path)}: ", *note))
    warn(said)
    return Message(*note)


def noted(corpus: Corpus, *notes: str) -> Corpus:
    return changed(corpus, notes=(*corpus.notes, *notes)) if notes else corpus


@dataclass(kw_only=True)
class CorpusBuilder:
    """What a reader has found out. `frames` is NaN where only the item's header can tell."""

    path: Path | None
    frames: Reals
    ids: Strings | None = None
    unit: str = "frames"
    source: Source | None = None
    texts: Strings | None = None
    target_lengths: Ints | None = None
    target_ids: Ragged | None = None
    tokenizer: Tokenizer | None = None
    columns: Columns = field(default_factory=Columns)
    notes: list[str] = field(default_factory=list)
    #: The seconds of a stored frame, where the manifest says so; else `seconds` may tell.
    frame_shift: float | None = None
    #: Declared durations, with NaN for those that are not.
    seconds: Reals | None = None
    #: As `Corpus._faults`.
    faults: Faults | None = None
    origin: Origin = field(default_factory=Origin)
    #: Names a row of the manifest for a message.
    where: Callable[[int], str] | None = None

    def finish(self) -> Corpus:
        placeholders = self._drop_placeholders()
        self._settle_frame_shift()
        self._measure()
        self._note_location()
        target_unit = self._settle_targets()
        self._note_empty_texts()
        return Corpus(
            input_lengths=self.frames.astype(np.int64),
            target_lengths=self.target_lengths,
            unit=self.unit,
            target_unit=target_unit,
            name=short_name(self.path),
            notes=tuple(self.notes),
            texts=self.texts,
            columns=self.columns,
            frame_shift=self.frame_shift or USUAL_SHIFT,
            _faults=self.faults,
            _origin=self.origin,
            _ids=self.ids,
            _source=self.source,
            _target_ids=self.target_ids,
            _tokenizers=None if self.tokenizer is None else (self.tokenizer, self.tokenizer),
            _placeholders=placeholders,
        )

    def took(self, **fields: Any) -> None:
        """Set these fields of its `Origin`."""
        self.origin = dataclasses.replace(self.origin, **fields)

    def caution(self, *note: Part) -> None:
        self.notes.append(alerted(self.path, *note))

    def _names(self, rows: Sequence[int] | Ints) -> str:
        return some([row if self.ids is None else self.ids[row] for row in rows[:5]], len(rows))

    def _place(self, row: int) -> str:
        return self.where(row) if self.where else str(self.path)

    def _drop_placeholders(self) -> Ints | None:
        rows = np.flatnonzero(is_placeholder(self.frames / 100))
        if not len(rows):
            return None
        self.caution(
            f"{len(rows):,} durations ({self._names(rows)}) are placeholders from piped WAV "
            f"headers, such as {self.frames[rows[0]] / 100:.2f} s, and count as 0; remove or "
            "recompute them"
        )
        self.frames[rows] = 0
        return rows

    def _settle_frame_shift(self) -> None:
        """Stored frames are counted as they are, and the durations beside them give their shift."""
        if self.unit != "frames" or (self.source is not None and self.source.kind == "audio"):
            self.frame_shift = None
            return
        timed = self.origin.unit in ("seconds", "milliseconds", "minutes", "samples")
        seconds, stored = self.frames / 100 if timed else self.seconds, None
        if self.source is not None and seconds is not None:
            stored = sampled_frames(self.source, seconds)
            stored = None if np.isnan(stored).all() else stored
        counts = self.frames if stored is None and not timed else stored
        if self.frame_shift is None and counts is not None and seconds is not None:
            self.frame_shift = shift_between(counts, seconds)
        if (shift := self.frame_shift or USUAL_SHIFT) == USUAL_SHIFT:
            return
        self.notes.append(f"lengths count stored frames, which last {shift * 1000:g} ms")
        if timed and stored is None:
            self.frames = np.ceil(self.frames * USUAL_SHIFT / shift)
        elif timed:
            self.frames = np.full(len(self.frames), np.nan)

    def _note_empty_texts(self) -> None:
        if self.texts is None or not (empty := np.count_nonzero(self.texts == "")):
            return
        said = f"{empty:,} of {len(self.texts):,} transcripts are missing or empty"
        if 2 * empty > len(self.texts) > 1:
            self.caution(f"{said} in {self.origin.target}")
        else:
            self.notes.append(said)

    def _measure(self) -> None:
        """Fill in the unknown lengths from headers. A few bad files do not stop the reading."""
        rows = np.flatnonzero(np.isnan(self.frames))
        if not len(rows):
            return
        if self.source is None:
            raise WorkbenchError(
                f"{self._place(rows[0])}: no length is given for {self._names(rows)}, and there "
                "are no audio files or features to measure; add the lengths"
            )
        if len(rows) == len(self.frames):
            self.took(length=HEADERS, unit="", sample_rate=0)
        else:
            self.took(length=f"{self.origin.length}, else {HEADERS}")
        unpack_all(self.source._shards(rows))
        failed, piped, reason = [], [], ""
        for row in progress(rows.tolist(), "Reading headers"):
            try:
                header = self.source.header(row) or Source.Header(0)
                if header.frames > MAX_LENGTH:
                    raise WorkbenchError(f"its header claims {header.frames:,} frames")
            except WorkbenchError as error:
                message = Message(f"item {self._names([row])}: ", error)
                absent = isinstance(error, MissingFileError | NotAllowedError)
                ran = isinstance(self.source, Stored) and is_command(self.source.entries[row])
                lost = isinstance(error, DamagedShardError)
                if not absent and (ran or lost or self.source.kind != "audio"):
                    raise WorkbenchError(f"{self._place(row)}, ", message) from error
                failed.append(row)
                reason = reason or message
                self.frames[row] = 0
                continue
            self.frames[row] = header.frames
            if header.placeholder:
                piped.append(row)
        if len(failed) == len(rows):
            raise WorkbenchError(
                f"{self._place(rows[0])}: no length or duration is given ({len(rows):,} in all), "
                f"and no audio or features can be measured. Add lengths, or mend this: ",
                reason,
            )
        if failed:
            self.caution(
                f"{len(failed):,} items could not be measured and have length 0; "
                f"wb.check lists them and wb.clean drops them. The first is ",
                reason,
            )
        if piped:
            self.caution(
                f"{len(piped):,} WAV headers ({self._names(piped)}) hold a placeholder size, "
                "so those lengths come from the sizes of the files"
            )

    def _note_location(self) -> None:
        if not isinstance(self.source, Stored) or not len(self.source):
            return
        entry, locator = self.source.entries[0], self.source.locator
        refusals = self.source.refusals if isinstance(self.source, Clips) else None
        if refusals is not None and (why := refusals[0]):
            if not any(why in note for note in self.notes):
                self.notes.append(f"the first item cannot be loaded: {why}")
            return
        if is_command(entry):
            if not locator.allow_commands:
                self.notes.append(
                    Message(
                        "its entries are commands; loading needs ", Option("allow_commands", True)
                    )
                )
            return
        try:
            written = Place.parse(entry).path
            found = locator.find(written)
        except WorkbenchError:
            self.notes.append(
                Message(
                    "the first item's file is absent or ambiguous: planning works, loading needs ",
                    Option("root"),
                )
            )
            return
        if locator.is_stale(written):
            self.notes.append(
                Message(
                    f"paths are stale, so {os.path.basename(found)} was taken from "
                    f"{short_name(Path(found).parent)}; pass ",
                    Option("root"),
                    " to look elsewhere",
                )
            )

    def _settle_targets(self) -> str:
        """Make the target lengths those of the labels that will be loaded, and name their unit."""
        declared = self.target_lengths
        if self.tokenizer is not None and self.target_ids is None and self.texts is not None:
            self.target_ids = Ragged.of(self.tokenizer.encode_all(self.texts.tolist()))
        if self.target_ids is not None:
            self.target_lengths, unit = self.target_ids.lengths, "tokens"
        elif self.texts is not None:
            self.target_lengths, unit = np.strings.str_len(self.texts), "characters"
        else:
            return "tokens"
        if declared is None or np.array_equal(declared, self.target_lengths):
            return unit
        if self.source is None and self.target_ids is None:
            self.target_lengths, self.texts = declared, None
            self.notes.append("target lengths are as declared; the texts were left out")
            return "tokens"
        self.notes.append(
            Message(
                f"target lengths count the labels' {unit}, which differ from the declared lengths; "
                "pass ",
                Option("tokenizer"),
                " to count other tokens",
            )
        )
        return unit


def is_placeholder(seconds: Reals) -> NDArray[np.bool_]:
    """Durations that come from the made-up size in the header of a piped WAV, as 67108.73 does."""
    found: NDArray[np.bool_] = seconds > _PLACEHOLDERS.min() - 1
    found[found] = np.isclose(seconds[found, None], _PLACEHOLDERS, rtol=1e-5).any(axis=1)
    return found


def text_corpus(
    path: Path | None,
    sources: list[str],
    targets: list[str] | None,
    ids: Strings | None = None,
    columns: Columns | None = None,
    *,
    fields: tuple[str, str],
) -> Corpus:
    """`fields` say where the sources and the targets were written."""
    source = TextSource(strings(sources))
    corpus = Corpus.from_source(source, texts=targets, ids=ids, name=short_name(path))
    origin = Origin(input=fields[0], length="its words", target=fields[1] if targets else "")
    return changed(corpus, columns=columns or corpus.columns, _origin=origin)
