"""An epoch as a value: every batch of every rank, from lengths alone."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Reals, by_step
from workbench.augmentation.augment import Augment, require_augment
from workbench.batching.batches import Batches, Items
from workbench.batching.classic import FixedSize
from workbench.batching.dealing import TAILS, deal, shard_items, split_some
from workbench.batching.metrics import Metrics, cells_of, measure, whole_shape, work_shapes
from workbench.batching.sorting import EpochRng
from workbench.batching.speeds import draw_speeds
from workbench.batching.stages import draw, form
from workbench.batching.strategy import Strategy, default_cost, items_of, require_strategy
from workbench.batching.strips import cut_strips
from workbench.corpus.corpus import Corpus, require_corpus
from workbench.corpus.speeds import at_speeds
from workbench.costs.model import CostModel
from workbench.display import Displayed
from workbench.errors import WorkbenchError, plural, require_between, require_choice, require_int
from workbench.progress import progress

if TYPE_CHECKING:
    import pandas as pd

#: Part of an epoch that is done: (world size, steps).
EpochPart = tuple[int, int]


class Worst(NamedTuple):
    size: int
    epoch: int
    batch: int
    shape: tuple[int, int, int]
    longest: str
    #: As in `Plan.work_shapes`.
    work: tuple[int, int, int]


def plan(
    corpus: Corpus,
    strategy: Strategy,
    *,
    world_size: int = 1,
    seed: int = 0,
    epoch: int = 0,
    shuffle: bool = True,
    num_batches: int | None = None,
    tail: str = "split",
    stretch: float = 1.0,
    start_index: int = 0,
    augment: Augment | None = None,
) -> "Plan":
    """Plan one epoch. The same arguments give the same plan in any process.

    Args:
        shuffle: shuffle the order of batches; False keeps the rule's own.
        num_batches: keep only the rule's first so many batches; 0 or less means all.
        tail: how all ranks come to take the same number of steps. "split" cuts batches in parts, so
            each item appears once. "empty" leaves ranks without a last batch, and "drop" leaves out
            the short step. "repeat_batch" and "repeat_items" (for `FixedSize`) are the usual
            recipes' ways, which train on some items twice.
        stretch: leave room for augmentation that lengthens inputs by up to this factor.
        start_index: with "repeat_items", the items of its share that each rank skips.
        augment: draw each item's `speed` for the epoch, and leave room for its `stretch`.

    >>> import workbench as wb
    >>> corpus = wb.Corpus.from_lengths([100, 90, 30, 25, 20])
    >>> plan = wb.plan(corpus, wb.Balanced(200, randomness=0), shuffle=False)
    >>> [batch.tolist() for batch in plan.batches]
    [[0, 1], [2, 3, 4]]
    """
    require_corpus(corpus)
    require_strategy(strategy)
    cost = getattr(strategy, "cost", None)
    if isinstance(cost, CostModel) and cost.counted_for and getattr(strategy, "memory", None):
        cost.require_unit(corpus)
    require_choice("tail policy", tail, TAILS)
    if tail == "repeat_items" and not isinstance(strategy, FixedSize):
        raise WorkbenchError(f'tail="repeat_items" needs FixedSize, got {strategy!r}')
    if require_int("start_index", start_index, 0) and tail != "repeat_items":
        raise WorkbenchError('start_index needs tail="repeat_items"; a Loader resumes any plan')
    if num_batches is not None:
        num_batches = max(0, require_int("num_batches", num_batches, -(2**62))) or None
    world_size = require_int("world_size", world_size)
    require_augment(augment, corpus)
    return Plan(
        corpus,
        strategy if world_size == 1 else strategy.for_ranks(world_size),
        world_size,
        require_int("seed", seed, 0),
        require_int("epoch", epoch, 0),
        shuffle,
        num_batches,
        tail,
        max(require_between("stretch", stretch, 1, 10), augment.stretch if augment else 1),
        start_index,
        augment,
    )


def measured_plan(corpus: Corpus, strategy: Strategy, *, epoch: int, **options: Any) -> "Plan":
    """A plan with its metrics. The next epoch, which `repeat` needs, is planned beside it."""
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(plan, corpus, strategy, epoch=epoch + 1, **options)
        now = plan(corpus, strategy, epoch=epoch, **options)
        object.__setattr__(now, "_metrics", now._measure(following.result()))
    return now


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Displayed):
    """One epoch's batches, as `plan` makes them.

    Attributes:
        batches: arrays of corpus indices. Batch k goes to rank k % world_size at step
            k // world_size.
        speeds: under `Augment(speed=...)`, each item's speed in this epoch; else None.
        corpus: the corpus at those speeds, whose lengths the batches go by.
        recorded: the corpus as it was given.
    """

    recorded: Corpus
    strategy: Strategy
    world_size: int
    seed: int
    epoch: int
    shuffle: bool
    num_batches: int | None
    tail: str
    stretch: float
    start_index: int
    augment: Augment | None = None
    # What was done before this world size took over. The plan holds only the rest.
    done_before: tuple[EpochPart, ...] = ()
    # Split batches until they take as many steps as so many batches would.
    min_count: int = 0
    # The batches before they were dealt, which are the same for any world size.
    formed: Batches = dataclasses.field(init=False)
    batches: Batches = dataclasses.field(init=False)
    speeds: Reals | None = dataclasses.field(init=False)
    corpus: Corpus = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        strategy, corpus, speeds = self.strategy, self.recorded, None
        items = strategy.items(corpus, self.stretch)
        if isinstance(strategy, FixedSize) and self.tail == "repeat_items":
            strategy = dataclasses.replace(strategy, drop_last=False)  # each rank drops its own
        drawn = draw(corpus, strategy, items, self.seed, self.epoch)
        if self.augment and self.augment.changes_speed:
            choices = self.augment.speed
            speeds = draw_speeds(
                corpus, strategy, items, choices, self.stretch, self.seed, self.epoch
            )
            corpus = at_speeds(corpus, speeds)
            items = strategy.items_at_speeds(corpus, self.stretch, items, speeds)
        object.__setattr__(self, "speeds", speeds)
        object.__setattr__(self, "corpus", corpus)
        formed = form(strategy, items, drawn, self.seed, self.epoch)[: self.num_batches]
        object.__setattr__(self, "formed", formed)
        object.__setattr__(self, "batches", self._deal(formed, items))

    def _deal(self, batches: Batches, items: Items) -> Batches:
        """Each world size in turn deals what the ones before it left."""
        strategy = self.strategy
        least = self.min_count - (self.min_count - 1) % self.world_size
        if self.tail == "drop":
            least = self.min_count - self.min_count % self.world_size
        if len(batches) < least:
            batches = split_some(batches, items, strategy, least - len(batches))
        for turn, (world, done) in enumerate([*self.done_before, (self.world_size, 0)], 1):
            if isinstance(strategy, FixedSize) and self.tail == "repeat_items":
                skip = self.start_index if turn == 1 else 0
                batches = shard_items(
                    batches.flat(), items, world, strategy.batch_size, strategy.drop_last, skip
                )
            elif self.epoch < strategy.shortest_first:
                batches = deal(batches, items, strategy, world, self.tail, None)
            else:
                rng = EpochRng(self.seed, self.epoch, turn) if self.shuffle else None
                batches = strategy.deal(batches, items, world, self.tail, rng)
            if done > -(-len(batches) // world):
                raise WorkbenchError(
                    f"the loader state is damaged: {len(batches):,} batches "
                    f"do not last {world} ranks for {done:,} steps"
                )
            batches = batches[world * done :]
        return batches

    def items(self, *, stretched: bool = True) -> Items:
        """What each item takes up in this epoch's tensors."""
        stretch = self.stretch if stretched else 1
        plain = self.strategy.items(self.recorded, stretch)
        if self.speeds is None:
            return plain
        return self.strategy.items_at_speeds(self.corpus, stretch, plain, self.speeds)

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, batch: int) -> Ints:
        return self.batches[batch]

    @property
    def steps(self) -> int:
        """The steps that every rank takes."""
        return -(-len(self) // self.world_size)

    @property
    def shapes(self) -> Ints:
        """Each batch's (n, T, U) as the loader emits it, before LFR."""
        return self.batches.shapes

    @functools.cached_property
    def work_shapes(self) -> NDArray[Any]:
        """`shapes`, but for exactly packed rows those of padded batches with the same work."""
        return work_shapes(self.corpus, self.batches)

    @property
    def accumulate(self) -> int:
        """The steps that make an update: `mix_updates`, or else 1."""
        return self.strategy.accumulate

    @property
    def updates(self) -> int:
        return -(-self.steps // self.accumulate)

    @property
    def update_of(self) -> Ints:
        """The update that each batch belongs to."""
        return np.arange(len(self)) // (self.world_size * self.accumulate)

    def rows(self, batch: int) -> list[Ints]:
        """A batch as the rows of its tensor, each an array of the corpus indices that it holds."""
        return self.batches.rows(batch)

    def for_rank(self, rank: int) -> list[Ints]:
        """That rank's batches, one a step. The last is empty if there were too few items."""
        if require_int("rank", rank, 0) >= self.world_size:
            raise WorkbenchError(f"rank must be from 0 to {self.world_size - 1}, got {rank}")
        own = list(self.batches[rank :: self.world_size])
        return own + [np.empty(0, np.int64)] * (self.steps - len(own))

    def rank_costs(self) -> NDArray[np.float64]:
        """Steps × ranks of the cost n·T·(1 + T/1500), by which `idle` and `waste` are measured."""
        shapes = work_shapes(self.corpus, self.batches, bare=True)
        return by_step(default_cost(*shapes.T), self.world_size)

    def metrics(self) -> Metrics:
        """Padding, peak, repeat, idle, waste, mixing and counts. What does not apply is None."""
        return dict(self._metrics)

    @functools.cached_property
    def _metrics(self) -> Metrics:
        return self._measure(dataclasses.replace(self, epoch=self.epoch + 1, done_before=()))

    def _measure(self, following: "Plan") -> Metrics:
        return measure(
            *(self.corpus, self.batches, self.rank_costs(), self.update_of),
            accumulate=self.accumulate,
            budget=self.strategy.for_corpus(self.corpus).input_cap,
            following=following.batches,
        )

    def min_batches(self, budget: int | None = None) -> int:
        """The fewest batches that can hold these items under the budget and `max_items`.

        Longest first, each batch takes all that fit; no packing has fewer, since moving a longer
        item into an earlier batch never costs room. A strategy without a budget is held to its own
        largest batch. Only a rule that overshoots its budget can go below this. For packed rows
        it is the items' total over the budget, which may be out of reach.
        """
        budget = None if budget is None else require_int("budget", budget)
        if not len(self):
            return 0
        members = self.batches.flat()
        if not self.corpus.is_weighted:
            members = np.flatnonzero(np.bincount(members))
        budget = budget or self.strategy.for_corpus(self.corpus).input_cap
        budget = budget or int(self.shapes[:, :2].prod(axis=1).max())
        if self.strategy.packs:
            own = self.items(stretched=False).input_widths[members]
            return max(1, -(-int(own.clip(max=budget).sum()) // budget))
        widths = items_of(self.corpus).input_widths[members]
        lengths, counts = (column[::-1] for column in np.unique(widths, return_counts=True))
        room = np.where(lengths > 0, budget // np.maximum(lengths, 1), len(widths))
        room = room.clip(1, self.strategy.item_cap)
        strips, heads = cut_strips(lengths, counts, room, 0, 1, EpochRng(0, 0))
        return int((-(-strips // room[heads])).sum())

    def shares(self, epochs: float = 1) -> "pd.DataFrame":
        """As `Corpus.shares`, but measured on this epoch of a mixture."""
        return self.corpus.shares_of(self.batches.flat(), epochs)

    def closed_by(self) -> dict[str, float]:
        """The share of batches that each limit closed, largest first.

        "leftover" ran out of items, and "split" was cut to even out the last step.
        """
        names, counts = np.unique(self.batches.closed_by, return_counts=True)
        return {
            str(names[i]): float(counts[i] / len(self)) for i in np.argsort(-counts, stable=True)
        }

    def to_frame(self) -> "pd.DataFrame":
        """A row a batch: step, rank, item count, shape, padding and the limit that closed it."""
        import pandas as pd

        n, t, u = self.shapes.T
        step, rank = np.divmod(np.arange(len(self)), self.world_size)
        columns: dict[str, Any] = {"step": step, "rank": rank, "items": self.batches.sizes}
        columns |= {"n": n, "T": t, "U": u}
        for side, lengths, cells in zip(
            ("input", "target"),
            (self.corpus.input_lengths, self.corpus.target_lengths),
            cells_of(self.corpus, self.batches).T,
            strict=True,
        ):
            if lengths is not None:
                columns[f"{side}_padding"] = (cells - self.batches.sums(lengths)) / cells.clip(1)
        columns["closed_by"] = self.batches.closed_by
        return pd.DataFrame(columns).rename_axis("batch")

    def worst(self, epochs: int = 1) -> "pd.DataFrame":
        """The largest batch by each of n·T, n·T², n·T·U and n, over `epochs` from this one.

        For packed rows, the sizes count the items' own lengths, and "n" counts the items.
        """
        import pandas as pd

        rows = {
            name: {"size": w.size, "epoch": w.epoch, "batch": w.batch}
            | dict(zip("nTU", w.shape, strict=True))
            | {"longest": w.longest}
            for name, w in self.worst_batches(require_int("epochs", epochs)).items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("by")

    def worst_batches(self, epochs: int) -> dict[str, Worst]:
        found: dict[str, Worst] = {}
        for epoch in progress(range(self.epoch, self.epoch + epochs), "planning epochs"):
            one = (
                self
                if epoch == self.epoch
                else dataclasses.replace(self, epoch=epoch, done_before=())
            )
            n, t, u = one.work_shapes.T.astype(float)
            measures = {"n·T": n * t, "n·T²": n * t * t, "n·T·U": n * t * u, "n": n}
            if self.strategy.packs:
                measures["n"] = one.batches.sizes
            if self.corpus.target_lengths is None:
                del measures["n·T·U"]
            for name, sizes in measures.items():
                if len(sizes) and (name not in found or sizes.max() > found[name].size):
                    b = int(sizes.argmax())
                    longest = self.corpus.ids[one[b][self.corpus.input_lengths[one[b]].argmax()]]
                    shape = tuple(one.shapes[b].tolist())
                    work = whole_shape(one.work_shapes[b])
                    found[name] = Worst(round(sizes[b]), epoch, b, shape, longest, work)
        return found

    def __repr__(self) -> str:
        m, ranks = self._metrics, self.world_size
        shares = ("input_padding", "target_padding", "idle", "waste")
        lines = [
            f"{self.strategy!r} on {self.corpus.name}, epoch {self.epoch}",
            f"{len(self):,} batches (the fewest possible is {self.min_batches():,}): "
            f"{self.steps:,} steps on {plural(ranks, 'rank')}"
            + (f", {self.accumulate} to an update" if self.accumulate > 1 else ""),
            ", ".join(f"{k.replace('_', ' ')} {m[k]:.1%}" for k in shares if m[k] is not None)
            + f", repeat {m['repeat']:.2f}, mixing {m['mixing']:.2f}",
            f"largest batch: {m['max_padded']:,} padded {self.corpus.unit}"
            + (f", {m['peak']:.2f} of the budget" if m["peak"] is not None else ""),
            "closed by: " + ", ".join(f"{k} {v:.1%}" for k, v in self.closed_by().items()),
        ]
        if m["dropped"] or m["repeated"]:
            absent = "not in this epoch" if self.corpus.is_weighted else "dropped"
            lines.append(f"items {absent}: {m['dropped']:,}, repeated: {m['repeated']:,}")
        if m["copies_together"]:
            lines.append(f"{m['copies_together']:.1%} of the batches hold an item twice")
        return "\n  ".join(lines)
