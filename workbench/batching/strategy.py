"""What every batching strategy shares: fixed widths, oversize items, and a repr that is code."""

import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Reals
from workbench.batching import dealing
from workbench.batching.batches import Batches, Items
from workbench.batching.sorting import EpochRng, round_up
from workbench.batching.timeline import Timeline
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import Widths
from workbench.errors import WorkbenchError, require_choice, require_int

Mask = NDArray[np.bool_]
Rule = Callable[[Items, EpochRng], Batches]
#: The length at which attention is taken to cost as much as the rest of a model.
ATTENTION_LENGTH = 1500
#: Among the names of `misfits`, a limit that no argument raises.
MODEL_LIMIT = "the model's limit"
#: And one that stands for any overlap with speech that a row cannot have the transcript of.
OVERLAP = "overlap"


def default_cost(n: Any, t: Any, u: Any = None) -> Any:
    """A step's cost where none was measured: linear in frames, plus attention's square."""
    return n * (t * (1 + t / ATTENTION_LENGTH))


@dataclass(frozen=True, repr=False, kw_only=True)
class Strategy(ABC):
    """A rule that groups items into batches, without regard to the number of ranks.

    A subclass is a frozen dataclass with `form`. The other members have defaults to override.

    Args:
        pad_to: fixed (input, target) widths for every batch, either of which may be None. Inputs
            count frames before LFR, so 512 rows at n = 3 are 1536.
        oversize: what to do with an item that cannot fit even alone: "error", "skip" or "alone".
        shortest_first: for so many epochs, sort the items and train from the shortest to the
            longest, as SortaGrad does.
    """

    #: Whether a row may hold several items.
    packs: ClassVar[bool] = False
    #: Whether its batches are of like lengths, and closer the more items there are to choose from.
    sorts: ClassVar[bool] = False
    #: Whether two draws of an item are kept in different batches.
    separates_draws: ClassVar[bool] = True
    #: The arguments that have to be whole numbers, or else None if that is their default.
    at_least_zero: ClassVar[tuple[str, ...]] = ()
    at_least_one: ClassVar[tuple[str, ...]] = ()

    pad_to: tuple[int | None, int | None] | None = None
    oversize: Literal["error", "skip", "alone"] = "error"
    shortest_first: int = 0

    def __post_init__(self) -> None:
        require_choice("oversize policy", self.oversize, ("error", "skip", "alone"))
        optional = [field.name for field in dataclasses.fields(self) if field.default is None]
        for name in (*self.at_least_one, *self.at_least_zero, "shortest_first"):
            value, least = getattr(self, name), int(name in self.at_least_one)
            if not (value is None and name in optional):
                self._set(**{name: require_int(name, value, least)})
        if self.pad_to is not None:
            if not isinstance(self.pad_to, tuple | list) or len(self.pad_to) != 2:
                raise WorkbenchError(
                    f"pad_to must be (input width, target width), got {self.pad_to!r}"
                )
            self._set(
                pad_to=tuple(w if w is None else require_int("pad_to", w) for w in self.pad_to)
            )

    def __repr__(self) -> str:
        common = [field.name for field in dataclasses.fields(Strategy)]
        fields = sorted(dataclasses.fields(self), key=lambda field: field.name in common)
        parts = []
        for field in fields:
            value = getattr(self, field.name)
            if value != field.default:
                parts.append(f"{field.name}={_code(value)}" if field.kw_only else _code(value))
        return f"{type(self).__name__}({', '.join(parts)})"

    @property
    def arguments(self) -> dict[str, str]:
        """Every argument as code, defaults included."""
        return {field.name: _code(getattr(self, field.name)) for field in dataclasses.fields(self)}

    def config_keys(self) -> dict[str, Any]:
        """Its name and arguments as a config's `batching` section. A function is only named."""
        keys: dict[str, Any] = {"strategy": type(self).__name__}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int | float | str | tuple | list | None):
                value = getattr(value, "__name__", repr(value))
            keys[field.name] = value
        return keys

    def items(self, corpus: Corpus, stretch: float = 1.0) -> Items:
        """What each item takes up in this strategy's tensors."""
        pairs = zip(corpus.widths.fixed, self.pad_to or (0, 0), strict=True)
        t, u = (max(fixed, own or 0) for fixed, own in pairs)
        return items_of(corpus, corpus.widths._replace(fixed=(t, u)), stretch, self.multiples[1:])

    def items_at_speeds(self, corpus: Corpus, stretch: float, plain: Items, speeds: Reals) -> Items:
        """Of a corpus that is at these speeds. Its items were `plain` before that."""
        return self.items(corpus, stretch)

    def deal(
        self, batches: Batches, items: Items, world: int, tail: str, rng: EpochRng | None
    ) -> Batches:
        """The batches in the order that ranks take them. Without `rng`, keep the rule's order."""
        return dealing.deal(batches, items, self, world, tail, rng)

    @abstractmethod
    def form(self, items: Items, rng: EpochRng) -> Batches:
        """Batches of all these items, of which there is at least one, in the rule's order."""

    def form_sorted(self, items: Items, rng: EpochRng) -> Batches:
        """As `form`, with like lengths together, for the epochs of `shortest_first`."""
        return self.form(items, rng)

    def for_rounds(self, items: Items, chosen: Ints, rounds: int) -> Rule | None:
        """What forms the `chosen` items when they come in so many parts, if `form` would not do."""
        return None

    @property
    def accumulate(self) -> int:
        """The steps that make an update, as far as the strategy has a say."""
        return 1

    @property
    def usual_accumulation(self) -> int:
        """As `accumulate`, or as a toolkit that the setting is from would have it."""
        return self.accumulate

    @property
    def spacing(self) -> tuple[int, int]:
        """The gap between the inputs of one row, and the multiple that each starts at."""
        return 0, 1

    @property
    def row_caps(self) -> tuple[int | None, int | None]:
        """The most input and the most target tokens in one row, as far as it limits them."""
        return self.pad_to or (None, None)

    def timeline(self, corpus: Corpus) -> Timeline | None:
        """Where the items lie in their recordings, if its rows are stretches of those."""
        return None

    @property
    def input_cap(self) -> int | None:
        """The padded input size that `peak` is measured against."""
        return None

    def for_corpus(self, corpus: Corpus) -> "Strategy":
        """Itself, with `input_cap` in this corpus's frames, if it has a budget in other units."""
        return self

    @property
    def item_cap(self) -> int | None:
        return None

    @property
    def multiples(self) -> tuple[int, int, int]:
        """What n, T and U are rounded up to."""
        return 1, 1, 1

    @property
    def static_widths(self) -> tuple[bool, bool]:
        """Whether inputs and targets are padded to the plan's width, not the longest item's."""
        fixed, multiples = self.pad_to or (None, None), self.multiples
        return bool(fixed[0]) or multiples[1] > 1, bool(fixed[1]) or multiples[2] > 1

    @property
    def static_rows(self) -> bool:
        """Whether batches are filled up to the plan's n with rows of length 0."""
        return self.multiples[0] > 1

    def for_ranks(self, world_size: int) -> "Strategy":
        """Only another toolkit's setting means something else on another number of ranks."""
        return self

    def for_stride(self, stride: int) -> "Strategy":
        """For a tensor whose positions each stand for so many frames, as under LFR."""
        return self

    def step_costs(self, shapes: Ints) -> NDArray[np.float64] | None:
        """Costs by which to give ranks like batches; None to deal them as they come."""
        return None

    def batch_costs(self, batches: Batches, items: Items) -> Reals | None:
        """As `step_costs`, for a strategy whose shapes do not tell the work."""
        return self.step_costs(batches.shapes)

    def split(self, batches: Batches, b: int, parts: int, items: Items) -> tuple[Ints, Ints]:
        """Where in `batches.order` each part of batch b starts, and the parts' shapes."""
        cuts = batches.starts[b] + np.arange(parts + 1) * batches.sizes[b] // parts
        shapes = []
        for start, stop in itertools.pairwise(cuts):
            members = batches.order[start:stop]
            t, u = items.input_widths[members].max(), items.target_widths[members].max()
            shapes.append(self.part_shape(batches.shapes[b], (stop - start, t, u)))
        return cuts[:-1], np.array(shapes)

    def part_shape(self, whole: Ints, own: tuple[int, int, int]) -> tuple[int, ...]:
        """The shape of part of a batch that was split to even out the last step."""
        return round_up(own[0], self.multiples[0]), own[1], own[2]

    def keeps(self, items: Items) -> Mask | None:
        """The items that the rule's own filter keeps; None for all."""
        return None

    def misfits(self, items: Items) -> Iterator[tuple[str, NDArray[Any], float]]:
        """For each limit: its argument's name, what each item needs of it alone, and its value."""
        for widths, fixed in zip(
            (items.input_widths, items.target_widths), self.pad_to or (), strict=False
        ):
            if fixed:
                yield "pad_to", widths, fixed

    def _set(self, **values: object) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)


def require_strategy(strategy: object) -> None:
    if not isinstance(strategy, Strategy):
        raise WorkbenchError(f"expected a strategy such as wb.Balanced(20_000), got {strategy!r}")


def items_of(
    corpus: Corpus,
    widening: Widths | None = None,
    stretch: float = 1.0,
    multiples: tuple[int, int] = (1, 1),
) -> Items:
    """By default, with the widths that the corpus's own collation gives them."""
    widening = widening or corpus.widths
    added, fixed = widening.added, widening.fixed

    def widths(lengths: Ints, side: int) -> Ints:
        if added[side]:
            lengths = lengths + added[side]
        padded: Ints = round_up(lengths, multiples[side])
        return np.maximum(padded, fixed[side]) if fixed[side] else padded

    inputs, targets = corpus.input_lengths, corpus.target_lengths
    stretched = inputs if stretch == 1 else np.ceil(inputs * stretch).astype(np.int64)
    stretched = widening.blocks.width_of(stretched)
    about = targets is not None, corpus.unit == "tokens", added
    if targets is None:
        nothing = np.broadcast_to(np.int64(0), len(inputs))
        return Items(inputs, nothing, widths(stretched, 0), nothing, *about)
    return Items(inputs, targets, widths(stretched, 0), widths(targets, 1), *about)


def _code(value: object) -> str:
    # A callable's own repr holds its address, which differs in the process that resumes.
    return getattr(value, "__name__", type(value).__name__) if callable(value) else repr(value)
