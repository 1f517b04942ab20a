"""Several items end to end in each row: little padding, and no sorting."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Reals
from workbench.batching.batches import Batches, Items, runs
from workbench.batching.binpacking import cut_stretches, fill_rows, fill_windows
from workbench.batching.dealing import even_shares
from workbench.batching.sorting import EpochRng, round_up, sort_keys
from workbench.batching.strategy import MODEL_LIMIT, OVERLAP, Strategy, default_cost, items_of
from workbench.batching.timeline import Timeline, timeline_of
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, suggest
from workbench.features.fbank import HOP

#: With more batches than this, dealing finds enough of like cost for each step by itself.
_FEW_BATCHES = 2000
#: With more steps than this, an uneven last one hardly adds to the ranks' idling.
_FEW_STEPS = 150
#: These are matched at random even so, which varies the batches between epochs.
_RANDOM_STRATA = 2


class _Side(NamedTuple):
    widths: Ints
    #: What a row grows by between two items. It is negative where they share tokens.
    joint: int
    cap: int | None


@dataclass(frozen=True, repr=False)
class Packed(Strategy):
    """Items of all lengths, end to end in rows. No item is cut.

    A batch is as wide as its fullest row. All caps hold for the tensors that the loader emits.

    Args:
        row_length: the most input in a row, in the corpus's unit, with gaps and added tokens.
        rows: the most rows in one rank's batch.
        target_length: the most target tokens in a row.
        gap: frames or tokens of padding between two inputs. In Whisper's window, silence.
        align: start each input at a multiple of this, such as LFR's n times a model's subsampling.
        within: a column, such as "speaker", in which all items of a row agree.
        consecutive: for Whisper, make each row a stretch of one recording, with its real pauses.
        max_pause: the longest such pause, in frames. A longer one may hide speech that the corpus
            does not list, so it ends the row.
    """

    row_length: int
    rows: int = 1
    _: KW_ONLY
    target_length: int | None = None
    gap: int = 0
    align: int = 1
    within: str | None = None
    consecutive: bool = False
    max_pause: int = 200

    packs = True
    at_least_one = ("row_length", "rows", "target_length", "align")
    at_least_zero = ("gap", "max_pause")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.consecutive, bool):
            raise WorkbenchError(f"consecutive must be True or False, got {self.consecutive!r}")
        if self.consecutive and self.gap:
            raise WorkbenchError("consecutive rows keep their real pauses; leave gap out")
        for width, name in zip(self.pad_to or (), ("row_length", "target_length"), strict=False):
            if width and width > (getattr(self, name) or width):
                raise WorkbenchError(
                    f"pad_to={self.pad_to} is wider than {name} allows; raise that"
                )
        if not (self.within is None or isinstance(self.within, str)):
            raise WorkbenchError(f'within must name a column, as "speaker" does: {self.within!r}')

    @property
    def input_cap(self) -> int:
        return self.rows * self.row_length

    @property
    def spacing(self) -> tuple[int, int]:
        return round_up(self.gap, self.align), self.align

    @property
    def row_caps(self) -> tuple[int, int | None]:
        t, u = self.pad_to or (None, None)
        return t or self.row_length, u or self.target_length

    def timeline(self, corpus: Corpus) -> Timeline | None:
        if not self.consecutive:
            return None
        line = timeline_of(corpus, self._groups(corpus), self.max_pause)
        if corpus.is_weighted and line.overlaps.any():
            raise WorkbenchError(
                f"{corpus.name} has segments that overlap in time, which its weights would draw "
                "apart; mix it without weights, or leave consecutive out"
            )
        return line

    def for_stride(self, stride: int) -> "Packed":
        return dataclasses.replace(self, align=math.lcm(self.align, stride))

    def items(self, corpus: Corpus, stretch: float = 1.0) -> Items:
        return self._items(corpus, stretch, self.timeline(corpus))

    def items_at_speeds(self, corpus: Corpus, stretch: float, plain: Items, speeds: Reals) -> Items:
        return self._items(corpus, stretch, plain.timeline and plain.timeline.at_speeds(speeds))

    def _items(self, corpus: Corpus, stretch: float, line: Timeline | None) -> Items:
        """Fixed widths are those of rows, so an item is only as wide as it is long."""
        fixed, window = corpus.widths.fixed, corpus.widths.window
        if fixed[0] and self.row_length > fixed[0]:
            raise WorkbenchError(
                f"the model's window is {fixed[0]:,} {corpus.unit}, so a row cannot be "
                f"{self.row_length:,}; use wb.Packed({fixed[0]}, rows={self.input_cap // fixed[0]})"
            )
        if self.target_length and corpus.target_lengths is None:
            raise WorkbenchError("target_length needs target lengths, and this corpus has none")
        items = items_of(corpus, corpus.widths._replace(fixed=(0, 0)), stretch)
        widths = items.input_widths
        if line:
            widths = -(-(line.turn_stops - line.turn_starts) // HOP)
        elif window:  # a clip that fills the window is alone in it
            widths = np.minimum(widths + window.overhang, np.maximum(widths, self.row_length))
        least = np.maximum(fixed, [width or 0 for width in self.pad_to or (0, 0)]).tolist()
        return dataclasses.replace(
            items,
            input_widths=round_up(widths, self.align),
            least=(least[0], least[1]),
            window=window,
            groups=self._groups(corpus),
            timeline=line,
        )

    def _groups(self, corpus: Corpus) -> Ints | None:
        if self.within is not None and self.within not in corpus.columns:
            raise WorkbenchError(
                f"{corpus.name} has no column {self.within!r} to pack within; "
                + (f"{suggest(self.within, corpus.columns)}, or " if corpus.columns else "")
                + f"add it with corpus.with_columns({self.within}=[...])"
            )
        groups, window = None, corpus.widths.window
        for name in (self.within, *(window.in_prompt if window else ())):
            if name is not None and name in corpus.columns:
                codes = corpus.columns.coded(name)[1]
                groups = codes if groups is None else groups * (codes.max(initial=0) + 1) + codes
                groups = np.unique(groups, return_inverse=True)[1]
        return groups

    def _sides(self, items: Items) -> tuple[_Side, _Side]:
        window = items.window
        caps = self.row_caps[1], window and window.most_tokens
        most = min(filter(None, caps), default=None) if items.has_targets else None
        joint = window.joint if window and items.has_targets else 0
        return (
            _Side(items.input_widths, self.spacing[0], self.row_caps[0]),
            _Side(items.target_widths, joint, most),
        )

    def misfits(self, items: Items) -> Iterator[tuple[str, NDArray[Any], float]]:
        if line := items.timeline:  # a turn fits as a whole, or not at all
            yield OVERLAP, line.interrupted, 0
            joint = self._sides(items)[1].joint
            tokens = np.bincount(line.turns, items.target_widths + joint)[line.turns] - joint
            items = dataclasses.replace(items, target_widths=tokens.astype(np.int64))
        yield from super().misfits(items)
        yield "row_length", items.input_widths, self.row_length
        if self.target_length:
            yield "target_length", items.target_widths, self.target_length
        if items.window and items.window.most_tokens:
            yield MODEL_LIMIT, items.target_widths, items.window.most_tokens

    def form(self, items: Items, rng: EpochRng) -> Batches:
        members, sizes = self._fill(items, rng, mixed=True)
        if self.rows == 1:
            return self._batches(items, members, sizes, rng.permutation(len(sizes)))
        costs = default_cost(1, items.input_lengths[members])
        rows = _alike_batches(np.add.reduceat(costs, np.cumsum(sizes) - sizes), self.rows, rng)
        return self._batches(items, members, sizes, rows)

    def form_sorted(self, items: Items, rng: EpochRng) -> Batches:
        members, sizes = self._fill(items, rng, mixed=False)
        longest = np.maximum.reduceat(items.input_lengths[members], np.cumsum(sizes) - sizes)
        return self._batches(items, members, sizes, sort_keys(longest)[0])

    def _fill(self, items: Items, rng: EpochRng, *, mixed: bool) -> tuple[Ints, Ints]:
        inputs, targets = sides = self._sides(items)
        assert inputs.cap is not None
        t, u = ((side.widths + side.joint).clip(0) if side.joint else side.widths for side in sides)
        rooms = inputs.cap + inputs.joint, targets.cap and targets.cap + targets.joint
        if items.timeline:
            return cut_stretches(items.timeline, u, *rooms, rng)
        fill = fill_windows if items.window and mixed else functools.partial(fill_rows, mixed=mixed)
        if items.groups is None:
            members, sizes = fill(t, u, *rooms, rng)
        else:
            order = np.argsort(items.groups, stable=True)
            groups = np.split(order, np.flatnonzero(np.diff(items.groups[order])) + 1)
            filled = [fill(t[own], u[own], *rooms, rng) for own in groups]
            members = np.concatenate([own[at] for own, (at, _) in zip(groups, filled, strict=True)])
            sizes = np.concatenate([counts for _, counts in filled])
        if items.window:  # the model hears their order, and must not learn that the longest leads
            row = np.repeat(np.arange(len(sizes)), sizes)
            members = members[np.lexsort((rng.bits(len(row), 31), row))]
        return members, sizes

    def _batches(self, items: Items, members: Ints, sizes: Ints, rows: Ints) -> Batches:
        """These rows in turn."""
        row_starts = (np.cumsum(sizes) - sizes)[rows]
        sizes = sizes[rows]
        order = members[runs(row_starts, sizes)]
        firsts = np.cumsum(sizes) - sizes
        heads = np.zeros(len(order), bool)
        heads[firsts] = True
        starts = firsts[:: self.rows]
        shapes = self.shapes_of(items, order, heads, starts)
        closed_by = np.where(shapes[:, 0] == self.rows, "rows", "leftover")
        return Batches(order, starts, np.diff(starts, append=len(order)), shapes, closed_by, heads)

    def shapes_of(self, items: Items, order: Ints, heads: NDArray[np.bool_], starts: Ints) -> Ints:
        """Of the consecutive batches that begin at `starts`, where rows begin at `heads`."""
        firsts = np.flatnonzero(heads)
        joints = np.diff(firsts, append=len(order)) - 1
        first_rows = np.searchsorted(firsts, starts)
        columns = [np.diff(first_rows, append=len(firsts))]
        sides = self._sides(items)
        t, u = (np.add.reduceat(x.widths[order], firsts) + x.joint * joints for x in sides)
        if line := items.timeline:
            samples = line.turn_stops[order[firsts + joints]] - line.turn_starts[order[firsts]]
            t = -(-samples // HOP)
            if items.window and items.has_targets:
                u = (u + items.window.context).clip(max=sides[1].cap)
        for widths, least in zip((t, u), items.least, strict=True):
            columns.append(np.maximum.reduceat(widths, first_rows).clip(least))
        return np.column_stack(columns)

    def extents(self, items: Items, row: Ints, *, target: bool) -> tuple[Ints, Ints]:
        """Where the inputs or targets of these items begin and end, given their rising rows."""
        side, firsts = self._sides(items)[target], np.searchsorted(row, row)
        slots = side.widths + side.joint
        before = np.cumsum(slots) - slots
        if items.timeline and not target:
            before = items.timeline.starts // HOP
        start = before - before[firsts]
        stop = start + (items.target_lengths if target else items.input_lengths)
        stop += items.added[target]
        follows = np.arange(len(row)) > firsts
        return np.maximum(start, np.roll(stop, 1) * follows), stop

    def batch_costs(self, batches: Batches, items: Items) -> Reals:
        if items.window:
            return np.asarray(default_cost(*batches.shapes.T), float)
        return batches.sums(default_cost(1, items.input_lengths))

    def deal(
        self, batches: Batches, items: Items, world: int, tail: str, rng: EpochRng | None
    ) -> Batches:
        short = len(batches) < _FEW_STEPS * world
        is_exact = not (items.window or self.consecutive)
        if tail == "split" and rng and is_exact and world > 1 and short:
            batches = self._even_last_step(batches, items, world, rng)
        return super().deal(batches, items, world, tail, rng)

    def _even_last_step(self, batches: Batches, items: Items, world: int, rng: EpochRng) -> Batches:
        """The cheapest batches packed anew as one step of equal costs, if they then fit."""
        cheapest = np.argsort(self.batch_costs(batches, items), stable=True)
        in_last_step = len(batches) % world or world
        pooled = cheapest[batches.closed_by[cheapest] != "oversize"][:in_last_step]
        members = batches.take(pooled).flat()
        if len(members) < world or (len(batches) - len(pooled)) % world:
            return batches
        shares = even_shares(default_cost(1, items.input_lengths[members].clip(1)), world)
        parts = [self._one_batch(items, members[share], rng) for share in shares]
        if any(len(part) > 1 or len(np.unique(part.order)) < len(part.order) for part in parts):
            return batches
        rest = batches.take(np.delete(np.arange(len(batches)), pooled))
        return rest.join(*parts)

    def _one_batch(self, items: Items, members: Ints, rng: EpochRng) -> Batches:
        """In as few rows as hold them, and those about equally full. More than one if they must."""
        own = items.take(members)
        options = [self.form_sorted(own, rng)]
        mean = (own.input_widths + self.spacing[0]).sum() / options[0].shapes[0, 0]
        length = max(1, own.input_widths.max(), items.least[0], int(1.03 * mean))
        if length < self.row_length:
            options.append(dataclasses.replace(self, row_length=length).form_sorted(own, rng))
        best = min(options, key=lambda one: (len(one), one.shapes[0, :2].prod()))
        closed_by = np.full(len(best), "split")
        return dataclasses.replace(best, order=members[best.order], closed_by=closed_by)

    def split(self, batches: Batches, b: int, parts: int, items: Items) -> tuple[Ints, Ints]:
        """Between rows where it has enough; else each row into pieces of like length."""
        assert batches.heads is not None
        start, members = batches.starts[b], batches[b]
        heads = batches.heads[start : start + len(members)].copy()
        heads[0] = True
        firsts, share = np.flatnonzero(heads), np.arange(parts)
        if len(firsts) >= parts:
            cuts = firsts[share * len(firsts) // parts]
        else:
            places = np.arange(len(members))
            if items.timeline:
                places = places[~items.timeline.overlaps[members]]
            widths = items.input_widths[members[places]]
            middles = np.cumsum(widths) - widths / 2
            cuts = np.searchsorted(middles, share * widths.sum() / parts) - share
            cuts = places[np.maximum.accumulate(cuts.clip(0, len(places) - parts)) + share]
            heads[cuts] = True
        return start + cuts, self.shapes_of(items, members, heads, cuts)


def _alike_batches(costs: Reals, size: int, rng: EpochRng) -> Ints:
    """An order of the rows in which each batch has one from each of `size` strata of cost.

    Costly rows hold long items, so every batch samples all lengths. A short last one does too.
    """
    count, spare = len(costs), len(costs) % size
    levels = (costs * (2**16 / max(1.0, costs.max()))).astype(np.int64)
    rows = sort_keys(levels << 8 | rng.bits(count, 8))[0]
    last = (2 * np.arange(spare) + 1) * count // (2 * max(1, spare))
    strata = np.delete(rows, last).reshape(size, -1)[::-1]
    batches = strata.shape[1]
    loads = np.zeros(batches)
    for turn, stratum in enumerate(strata if batches else ()):
        if turn < _RANDOM_STRATA or batches > _FEW_BATCHES:
            stratum[:] = stratum[rng.permutation(batches)]
        else:  # the cheapest row joins the costliest batch
            stratum[np.argsort(-loads, stable=True)] = stratum.copy()
        loads += costs[stratum]
    return np.append(strata.T, rows[last])
