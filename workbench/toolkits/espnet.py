"""ESPnet2's batch types. Each makes one global batch a step, of which a rank takes a slice."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items
from workbench.batching.limits import Limit, count_limit
from workbench.batching.sorting import EpochRng
from workbench.batching.strategy import Mask
from workbench.errors import WorkbenchError, plural
from workbench.toolkits.caps import Caps, ExportedSetting, yaml_lines
from workbench.toolkits.counting import Units, scaled_lengths, units_of
from workbench.toolkits.imported import MADE_ONCE, Count, Imported, Meaning, Positive

Order = Literal["ascending", "descending"]
#: The samples of a frame in tts.sh, which multiplies its speech_fold_length by them.
TTS_HOP = 256


@dataclass(frozen=True, repr=False, kw_only=True)
class Espnet(Imported):
    """The trainer's keys, and those by which its recipe decides what the shape files hold.

    Attributes:
        feats_type: "raw" counts samples at `fs`; "extracted" counts the corpus's frames or tokens.
        input_size: the width of extracted features, or a text source's vocabulary.
        vocab_size: the width that `numel` gives each target token.
        streams: 1 if only one side has a shape file. By default both count, if known.
        sort_by: the side whose shape file comes first: "target" for the text, as in tts.sh and
            mt.sh. `fold_length` is in the same order.
        min_wav_duration: with `max_wav_duration`, the seconds between which the recipe keeps items.
    """

    toolkit = "espnet2"
    title = "ESPnet2"
    _accumulation_key = "accum_grad"
    _of_preview = ("fs", "sort_by")

    iterator_type: Literal["sequence"] = "sequence"
    batch_type: Literal["folded", "length", "numel", "sorted", "unsorted"] = "folded"
    batch_size: Count = 20
    batch_bins: Count = 1_000_000
    fold_length: tuple[Count, ...] | None = None
    min_batch_size: Count = 1
    sort_in_batch: Order = "descending"
    sort_batch: Order = "descending"
    drop_last_iter: bool = False
    accum_grad: Count = 1
    feats_type: Literal["raw", "extracted"] | None = None
    fs: Count = 16_000
    input_size: Count | None = None
    vocab_size: Count | None = None
    streams: Literal[1, 2] | None = None
    sort_by: Literal["input", "target"] = "input"
    min_wav_duration: float | None = None
    max_wav_duration: Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fold_length is not None and not 1 <= len(self.fold_length) <= 2:
            raise WorkbenchError(
                f"fold_length={list(self.fold_length)} must be [input] or [input, target]"
            )
        if self.batch_type != "numel":
            return
        alone = self.sort_by if self.streams == 1 else None
        if self.feats_type != "raw" and not self.input_size and alone != "target":
            raise WorkbenchError(
                'numel counts elements, so pass feats_type="raw" for audio (as in asr.sh), or else '
                "input_size: the width of stored features, or the vocabulary of a text source"
            )
        if not self.vocab_size and alone != "input":
            raise WorkbenchError(
                "numel multiplies each target token by the vocabulary, so pass vocab_size (the "
                "lines of tokens.txt), or streams=1 if the targets have no shape file"
            )

    @property
    def setting(self) -> dict[str, Any]:
        """The keys that differ from ESPnet2's defaults; if none does, the batch size."""
        return super().setting or {"batch_size": self.batch_size}

    def _ignored(self) -> set[str]:
        ignored = {"batch_size"} if self._by_bins else {"batch_bins"}
        ignored |= {"drop_last_iter"} if self.batch_type == "folded" else {"fold_length"}
        ignored |= set() if self.batch_type == "numel" else {"vocab_size"}
        if self.world_size > 1 or self._by_count:
            ignored.add("min_batch_size")
        return ignored | ({"fs"} if self.feats_type == "extracted" else set())

    def _is_raw(self, units: Units) -> bool:
        """Whether inputs count samples: as the setting says, or as the shape file that was read."""
        if self.feats_type or self.input_size:
            return self.feats_type == "raw"
        return "shape" in units.samples_field

    def _rows_a_frame(self, units: Units) -> float:
        rate = self.fs if self.feats_type else units.sample_rate
        return rate / units.frames_a_second if self._is_raw(units) else 1

    @property
    def _widths(self) -> tuple[int, int]:
        """What one row of the input and of the target counts for."""
        if self.batch_type != "numel":
            return 1, 1
        input_size = None if self.feats_type == "raw" else self.input_size
        return input_size or 1, self.vocab_size or 1

    def _folds(self, units: Units) -> tuple[int, ...]:
        """In the order of the shape files."""
        raw = self._is_raw(units)
        if self.sort_by == "target":
            return self.fold_length or (150, 800 * (TTS_HOP if raw else 1))
        return self.fold_length or (80_000 if raw else 800, 150)

    @property
    def _fewest(self) -> int:
        return self.world_size if self.world_size > 1 else self.min_batch_size

    @property
    def _by_count(self) -> bool:
        return self.batch_type in ("sorted", "unsorted")

    @property
    def _by_bins(self) -> bool:
        return self.batch_type in ("length", "numel")

    @property
    def input_cap(self) -> int | None:
        each = self.world_size * self._rows_a_frame(self._units) * self._widths[0]
        return max(1, int(self.batch_bins / each)) if self._by_bins else None

    def _intended(self) -> list[Limit]:
        return [count_limit(-(-self.batch_size // self.world_size))] if self._by_count else []

    def keeps(self, items: Items) -> Mask | None:
        if items.is_text or not (self.min_wav_duration or self.max_wav_duration):
            return None
        seconds = self._seconds(items)
        kept: Mask = seconds > (self.min_wav_duration or 0)
        return kept & (seconds < (self.max_wav_duration or np.inf))

    def _streams(self, items: Items) -> list[Ints]:
        """The first column of each shape file."""
        if self.feats_type == "raw" and items.is_text:
            raise WorkbenchError('feats_type="raw" counts audio samples, but the corpus is text')
        if self.streams == 2 and not items.has_targets:
            raise WorkbenchError("targets count here, but the corpus has none; pass streams=1")
        scale = self._rows_a_frame(units_of(items))
        sides = [scaled_lengths(items, scale), items.target_lengths]
        # A language model's only shape file is named as a target's is.
        if self.sort_by == "target" and not (items.is_text and not items.has_targets):
            if not items.has_targets:
                raise WorkbenchError(
                    "this setting sorts by the text's shape file, but the corpus has no texts; "
                    'read it with them, or pass sort_by="input"'
                )
            sides.reverse()
        return sides[: self.streams or 1 + items.has_targets]

    def form(self, items: Items, rng: EpochRng) -> Batches:
        streams = self._streams(items)
        falling = self.sort_in_batch == "descending"
        if self.batch_type == "unsorted":
            order, backwards, flipped = np.arange(len(items)), False, False
        elif self.batch_type == "sorted":
            order = np.argsort(-streams[0] if falling else streams[0], kind="stable")
            backwards, flipped = self.sort_batch != self.sort_in_batch, False
        else:
            order = np.argsort(streams[0], kind="stable")
            backwards, flipped = self.sort_batch == "descending", falling
        sizes, short = self._sizes([stream[order] for stream in streams], units_of(items))
        world = self.world_size
        if sizes.min() < world:
            raise WorkbenchError(
                f"ESPnet2 stops at a batch of {sizes.min()} items for {world} ranks; its batches "
                "are global, so raise batch_size or use fewer ranks"
            )
        reasons = np.full(len(sizes), "batch_bins" if self._by_bins else "batch_size")
        if short:
            reasons[-1] = "leftover"

        # Rank r takes every W-th item of a global batch, from the r-th on.
        step = np.repeat(np.arange(len(sizes)), sizes)
        place = np.arange(len(step)) - (np.cumsum(sizes) - sizes)[step]
        place = sizes[step] - 1 - place if flipped else place
        if backwards:
            step, reasons = len(sizes) - 1 - step, reasons[::-1]
        batch = step * world + place % world
        shares = np.bincount(batch)
        dealt = np.empty(len(step), np.int64)
        dealt[(np.cumsum(shares) - shares)[batch] + place // world] = order[: len(step)]
        return Batches.cut(items, dealt, shares, np.repeat(reasons, world))

    def _sizes(self, streams: list[Ints], units: Units) -> tuple[Ints, bool]:
        """The sizes of global batches, and whether the last ran out of items."""
        count, fewest = len(streams[0]), self._fewest
        if self._by_count:
            batches = max(1, count // self.batch_size)
            kept = min(count, batches * self.batch_size) if self.drop_last_iter else count
            return np.diff(np.arange(batches + 1) * kept // batches), count < self.batch_size
        sizes, rest = self._binned(streams) if self._by_bins else self._folded(streams, units)
        # "folded" drops only from the second category of items on, and here there is one.
        if rest and not (self.drop_last_iter and self._by_bins and sizes):
            if rest >= fewest or not sizes:
                return np.array([*sizes, rest]), True
            # Too few for a batch: they are spread over the last ones. "folded" skips the very last.
            for k in range(rest):
                sizes[(-1 - k - (not self._by_bins)) % len(sizes)] += 1
        return np.array(sizes), False

    def _binned(self, streams: list[Ints]) -> tuple[list[int], int]:
        """A batch is costed by its newest item, and closes once it is already over."""
        widths = self._widths[::-1] if self.sort_by == "target" else self._widths
        costs = np.sum([rows * w for rows, w in zip(streams, widths, strict=False)], axis=0)
        sizes, n, bins, fewest = [], 0, self.batch_bins, self._fewest
        for cost in costs.tolist():
            n += 1
            if n * cost > bins and n >= fewest:
                sizes.append(n)
                n = 0
        return sizes, n

    def _folded(self, streams: list[Ints], units: Units) -> tuple[list[int], int]:
        """A batch is sized by its first item, which is its shortest."""
        pairs = zip(streams, self._folds(units), strict=False)
        folds = np.max([rows // fold for rows, fold in pairs], axis=0)
        room = np.maximum(self._fewest, self.batch_size // (1 + folds)).tolist()
        sizes, start = [], 0
        while start < len(room) and start + room[start] <= len(room):
            sizes.append(room[start])
            start += room[start]
        return sizes, len(room) - start

    def _meaning(self) -> Meaning:
        world, raw = self.world_size, self._is_raw(self._units)
        scope = "global: all ranks share one batch, so more ranks make each one's part smaller"
        if not self._by_bins:
            counts = f"batch_size={self.batch_size} is items"
            cap = "no: leftovers join full batches"
            if self.batch_type == "folded":
                counts += (
                    ", divided by 1 + how often the shortest item holds "
                    f"fold_length={list(self._folds(self._units))}"
                )
                cap = "no: the batch's longer items are not looked at, and nor is padding"
            return Meaning(counts, scope, cap, self.batch_size / world, "items")
        each = "samples" if raw else "input length"
        if self.batch_type == "numel" and not raw:
            each += f" × {self._widths[0]:,}"
        if self.streams != 1:
            each += " + target length"
            if self.batch_type == "numel":
                each += f" × {self._widths[1]:,}"
        return Meaning(
            f"batch_bins={self.batch_bins:,} is padded bins: items × ({each}) of the newest item",
            scope,
            "no: a batch closes only once it is over, so every full one exceeds it",
            self.batch_bins / world,
            "padded bins",
        )

    def _remarks(self) -> Iterator[str]:
        yield MADE_ONCE
        yield "to preview another number of ranks, import it again with that world_size"
        if not (self._by_count or self.feats_type or self.input_size or self._is_raw(self._units)):
            yield (
                'lengths are taken as frames or tokens; pass feats_type="raw" if the recipe reads '
                "audio, as asr.sh does by default"
            )
        if self._by_bins:
            yield f"without targets, a rank's part is {self.input_cap:,} padded frames or tokens"


def write(caps: Caps, *, feats_type: str | None = None, fs: int = 16_000) -> ExportedSetting:
    world = caps.world_size
    kind: Any = feats_type or ("raw" if caps.corpus.has_audio else "extracted")
    base = Espnet(batch_type="length", feats_type=kind, fs=fs, world_size=world)
    key, scale = "batch_bins", world * base._rows_a_frame(caps.units)
    items = base.items(caps.corpus)
    if caps.only_counts:
        base, key = dataclasses.replace(base, batch_type="unsorted"), "batch_size"
        low, high = world, world * (caps.cap("max_items") or 1)
    else:
        # Beyond this, even the longest items would be too many.
        inputs, targets = caps.items.input_widths.max(), caps.items.target_widths.max()
        room = caps.room(np.array([inputs]), np.array([1]))[0]
        low, high = 1, int((room + 1) * (inputs * scale + targets * world))

    def holds(value: int, skip: int = 0) -> bool:
        rule = dataclasses.replace(base, **{key: value})  # type: ignore[arg-type]
        if kind == "raw" and not _holds_anywhere(caps, rule):
            return False
        return caps.hold(rule.form(items, EpochRng(0, 0)).shapes[skip:])

    # The leftovers swell the longest batches or not, as it happens. So bisect without those, and
    # then step down to a value that suits them too.
    least = low
    while high - low > high // 200:
        middle = (low + high + 1) // 2
        if holds(middle, skip=world * (world - 1)):
            low = middle
        else:
            high = middle - 1
    lower = np.unique((low * np.cumprod([1] + [0.99] * 40 + [0.9] * 100)).astype(int))[::-1]
    value = next(filter(holds, lower[lower >= least].tolist()), low)
    setting = {"batch_type": base.batch_type, key: value}
    rows = f"samples at {fs:,} Hz" if kind == "raw" else caps.corpus.unit
    notes = [
        f"{key} is global and no cap. It was lowered for every rank's part to fit, and suits "
        f"this corpus on {plural(world, 'rank')} only.",
        "ESPnet2 makes its batches once, so every epoch has the same ones.",
    ]
    if not caps.only_counts:
        notes.insert(
            1,
            f"The shape files are taken to count {rows}"
            + (f" and target {caps.corpus.target_unit}" if caps.items.has_targets else "")
            + ('; pass feats_type="raw" if the recipe reads audio.' if rows == "frames" else "."),
        )
    lines = yaml_lines(setting, 0)
    context = {"feats_type": kind} | ({"fs": fs} if fs != 16_000 else {})
    lines.append(f"# for {plural(world, 'rank')}, with inputs counted in {rows}")
    return ExportedSetting(setting | context, "\n".join(lines), notes)


def _holds_anywhere(caps: Caps, rule: Espnet) -> bool:
    """Whether a batch fits wherever it ends, since true sample counts move the ends a little."""
    if not rule._by_bins:
        return True
    order = np.argsort(caps.items.input_lengths, kind="stable")
    t, u = caps.items.input_widths[order], caps.items.target_widths[order]
    rows = (t[:-1] * rule._rows_a_frame(caps.units)).clip(1)
    n = np.minimum(rule.batch_bins // rows, np.arange(1, len(t)))
    parts = -(-(n.astype(np.int64) + 1) // rule.world_size)
    return caps.hold(np.column_stack([parts, t[1:], u[1:]]))
