"""ESPnet2's batch types. Each makes one global batch a step, of which a rank takes a slice."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items
from workbench.batching.limits import Limit
from workbench.batching.sorting import EpochRng
from workbench.errors import WorkbenchError, plural
from workbench.toolkits.caps import Caps
from workbench.toolkits.imported import Count, Imported, Meaning, count_limit
from workbench.toolkits.snippets import Written, yaml_lines
from workbench.units import FRAMES_A_SECOND

Order = Literal["ascending", "descending"]


@dataclass(frozen=True, repr=False, kw_only=True)
class Espnet(Imported):
    """The trainer's keys, and those by which its recipe decides what the shape files hold.

    Attributes:
        feats_type: "raw" counts samples at `fs`; "extracted" counts the corpus's frames or tokens.
        input_size: the width of extracted features, or a text source's vocabulary.
        vocab_size: the width that `numel` gives each target token.
        streams: 1 if only the input has a shape file. By default targets count too, if known.
    """

    toolkit: ClassVar[str] = "espnet2"
    title: ClassVar[str] = "ESPnet2"
    _aliases: ClassVar[Mapping[str, str]] = {
        "ngpu": "world_size",
        "nbpe": "vocab_size",
        "drop_last": "drop_last_iter",
        "fold_lengths": "fold_length",
        "frontend_conf.fs": "fs",
    }
    _harmless: ClassVar[tuple[str, ...]] = (
        *("seed", "shuffle_within_batch", "max_batch_size"),
        *("inference_args", "lm_fold_length"),
    )
    _unsupported: ClassVar[tuple[str, ...]] = ("multiple_iterator", "num_iters_per_epoch")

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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fold_length is not None and not 1 <= len(self.fold_length) <= 2:
            raise WorkbenchError(
                f"fold_length={list(self.fold_length)} must be [input] or [input, target]"
            )
        if self.batch_type != "numel":
            return
        if self.feats_type != "raw" and not self.input_size:
            raise WorkbenchError(
                'numel counts elements, so pass feats_type="raw" for audio (the default of asr.sh) '
                "or input_size=80 or the like for stored features; and vocab_size"
            )
        if not self.vocab_size and self.streams != 1:
            raise WorkbenchError(
                "numel multiplies each target token by the vocabulary, so pass vocab_size (the "
                "lines of tokens.txt), or streams=1 if the targets have no shape file"
            )

    @classmethod
    def _normalise(cls, keys: dict[str, Any]) -> dict[str, Any]:
        tokens, files = keys.pop("token_list", None), keys.pop("train_shape_file", None)
        if isinstance(tokens, str) and os.path.isfile(tokens):
            tokens = Path(tokens).read_bytes().splitlines()
        if isinstance(tokens, list):
            keys.setdefault("vocab_size", len(tokens))
        if files:
            keys.setdefault("streams", len(files) if isinstance(files, list) else 1)
        if keys.get("feats_type") in ("fbank", "fbank_pitch"):
            keys["feats_type"] = "extracted"
        if any([keys.pop("frontend", None), keys.pop("frontend_conf", None)]):
            keys.setdefault("feats_type", "extracted" if keys.get("input_size") else "raw")
        if isinstance(rate := keys.get("fs"), str) and rate[:-1].isdigit() and rate[-1] in "kK":
            keys["fs"] = int(rate[:-1]) * 1000
        folds = keys.pop("asr_speech_fold_length", None), keys.pop("asr_text_fold_length", None)
        if any(folds):
            speech = (folds[0] or 800) * (100 if keys.get("feats_type") == "raw" else 1)
            keys.setdefault("fold_length", [speech, folds[1] or 150])
        if (given := keys.get("fold_length")) is not None:
            keys["fold_length"] = ([given] if np.ndim(given) == 0 else list(given)) or None
        nodes, spawned = keys.pop("num_nodes", 1), keys.pop("dist_world_size", None)
        if isinstance(nodes, int) and isinstance(keys.get("world_size"), int):
            keys["world_size"] *= nodes
        return keys | ({"world_size": spawned} if spawned else {})

    @property
    def _rows_a_frame(self) -> float:
        return self.fs / FRAMES_A_SECOND if self.feats_type == "raw" else 1

    @property
    def _widths(self) -> tuple[int, int]:
        """What one row of each stream counts for."""
        if self.batch_type != "numel":
            return 1, 1
        return 1 if self.feats_type == "raw" else self.input_size or 1, self.vocab_size or 1

    @property
    def _folds(self) -> tuple[int, ...]:
        return self.fold_length or (80_000 if self.feats_type == "raw" else 800, 150)

    @property
    def _fewest(self) -> int:
        return self.world_size if self.world_size > 1 else self.min_batch_size

    @property
    def _by_bins(self) -> bool:
        return self.batch_type in ("length", "numel")

    @property
    def input_cap(self) -> int | None:
        each = self.world_size * self._rows_a_frame * self._widths[0]
        return max(1, int(self.batch_bins / each)) if self._by_bins else None

    @property
    def usual_accumulation(self) -> int:
        return self.accum_grad

    def _intended(self) -> list[Limit]:
        plain = self.batch_type in ("sorted", "unsorted")
        return [count_limit(-(-self.batch_size // self.world_size))] if plain else []

    def _streams(self, items: Items) -> list[Ints]:
        """The first column of each shape file."""
        if self.feats_type == "raw" and items.is_text:
            raise WorkbenchError('feats_type="raw" counts audio samples, but the corpus is text')
        if self.streams == 2 and not items.has_targets:
            raise WorkbenchError("targets count here, but the corpus has none; pass streams=1")
        rows = np.round(items.input_lengths * self._rows_a_frame).astype(np.int64)
        return [rows, items.target_lengths][: self.streams or 1 + items.has_targets]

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
        sizes, short = self._sizes([stream[order] for stream in streams])
        world = self.world_size
        if sizes.min() < world:
            raise WorkbenchError(
                f"ESPnet2 stops at a batch of {sizes.min()} items for {world} ranks; its batches "
                "are global, so raise batch_size or use fewer ranks"
            )
        reasons = np.full(len(sizes), "batch_bins" if self._by_bins else "batch_size")
        reasons[-1] = "leftover" if short else reasons[-1]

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

    def _sizes(self, streams: list[Ints]) -> tuple[Ints, bool]:
        """The sizes of global batches, and whether the last ran out of items."""
        count, fewest = len(streams[0]), self._fewest
        if self.batch_type in ("sorted", "unsorted"):
            batches = max(1, count // self.batch_size)
            kept = min(count, batches * self.batch_size) if self.drop_last_iter else count
            return np.diff(np.arange(batches + 1) * kept // batches), count < self.batch_size
        sizes, rest = self._binned(streams) if self._by_bins else self._folded(streams)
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
        costs = np.sum([rows * w for rows, w in zip(streams, self._widths, strict=False)], axis=0)
        sizes, n, bins, fewest = [], 0, self.batch_bins, self._fewest
        for cost in costs.tolist():
            n += 1
            if n * cost > bins and n >= fewest:
                sizes.append(n)
                n = 0
        return sizes, n

    def _folded(self, streams: list[Ints]) -> tuple[list[int], int]:
        """A batch is sized by its first item, which is its shortest."""
        folds = np.max([rows // m for rows, m in zip(streams, self._folds, strict=False)], axis=0)
        room = np.maximum(self._fewest, self.batch_size // (1 + folds)).tolist()
        sizes, start = [], 0
        while start < len(room) and start + room[start] <= len(room):
            sizes.append(room[start])
            start += room[start]
        return sizes, len(room) - start

    def _meaning(self) -> Meaning:
        world, raw = self.world_size, self.feats_type == "raw"
        scope = "global: all ranks share one batch, so more ranks make each one's part smaller"
        remarks = [
            "batches are made once; epochs only reorder them",
            "to preview another number of ranks, import it again with that world_size",
        ]
        if self.batch_type not in ("sorted", "unsorted") and not (
            self.feats_type or self.input_size
        ):
            remarks.append(
                'lengths are taken as frames or tokens; pass feats_type="raw" if the recipe reads '
                "audio, as asr.sh does by default"
            )
        unused = {"batch_size", "fold_length"} if self._by_bins else {"batch_bins"}
        unused |= {"min_batch_size"} if world > 1 else set()
        unused |= {"drop_last_iter"} if self.batch_type == "folded" else set()
        if given := sorted(unused & set(self.setting)):
            remarks.append(f"ESPnet2 ignores {', '.join(given)} here")
        if not self._by_bins:
            counts, cap = (
                f"batch_size={self.batch_size} is items",
                "no: leftovers join full batches",
            )
            if self.batch_type == "folded":
                counts += (
                    ", divided by 1 + how often the shortest item holds "
                    f"fold_length={list(self._folds)}"
                )
                cap = "no: the batch's longer items are not looked at, and nor is padding"
            return Meaning(counts, scope, cap, self.batch_size / world, "items", remarks)
        each = "samples" if raw else "input length"
        if self.batch_type == "numel" and not raw:
            each += f" × {self.input_size:,}"
        if self.streams != 1:
            each += " + target length" + (
                f" × {self._widths[1]:,}" if self.batch_type == "numel" else ""
            )
        remarks.append(
            f"without targets, a rank's part is {self.input_cap:,} padded frames or tokens"
        )
        return Meaning(
            f"batch_bins={self.batch_bins:,} is padded bins: items × ({each}) of the newest item",
            scope,
            "no: a batch closes only once it is over, so every full one exceeds it",
            self.batch_bins / world,
            "padded bins",
            remarks,
        )


def write(caps: Caps, *, feats_type: str | None = None, fs: int = 16_000) -> Written:
    world = caps.world_size
    kind: Any = feats_type or ("raw" if caps.corpus.has_audio else "extracted")
    base = Espnet(batch_type="length", feats_type=kind, fs=fs, world_size=world)
    key, scale = "batch_bins", world * base._rows_a_frame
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
        return caps.hold(rule.form(caps.items, EpochRng(0, 0)).shapes[skip:])

    # The leftovers swell the longest batches or not, as it happens. So bisect without those, and
    # then step down to a value that suits them too.
    least = low
    while high - low > high // 200:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if holds(middle, world * (world - 1)) else (low, middle - 1)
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
    return Written(setting | context, "\n".join(lines), notes)


def _holds_anywhere(caps: Caps, rule: Espnet) -> bool:
    """Whether a batch fits wherever it ends, since true sample counts move the ends a little."""
    if not rule._by_bins:
        return True
    order = np.argsort(caps.items.input_lengths, kind="stable")
    t, u = caps.items.input_widths[order], caps.items.target_widths[order]
    n = np.minimum(rule.batch_bins // (t[:-1] * rule._rows_a_frame).clip(1), np.arange(1, len(t)))
    parts = -(-(n.astype(np.int64) + 1) // rule.world_size)
    return caps.hold(np.column_stack([parts, t[1:], u[1:]]))
