"""What every imported setting shares: checked keys, a repr that is code, and an explanation."""

import dataclasses
import functools
import itertools
import math
import textwrap
import typing
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from workbench.arrays import Ints, Reals
from workbench.batching.batches import Items
from workbench.batching.limits import Limit, budget_limit, count_limit
from workbench.batching.metrics import largest_shape
from workbench.batching.plan import plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.display import show
from workbench.errors import WorkbenchError, plural, some
from workbench.toolkits.counting import ItemsWithUnits, Units, durations_of

Count = Annotated[int, msgspec.Meta(ge=1, le=2**62)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e15)]

#: How toolkits' flags spell a switch, in lower case.
ON, OFF = ("t", "true", "y", "yes"), ("f", "false", "n", "no")
# Remarks that several toolkits get.
IN_ORDER = "the toolkit does not shuffle its batches; plan with shuffle=False to see their order"
MADE_ONCE = "batches are made once; epochs only reorder them"

USED, DEFAULT, ASIDE = "used", "default", "left aside"
#: Why most keys of a whole config are left aside.
UNRELATED = "no effect on training batches is known"
_LONGEST_VALUE = 60


class Row(NamedTuple):
    """What became of one key."""

    key: str
    value: Any
    status: str
    #: Where it was written, or whose default it is.
    source: str
    #: Why it was left aside.
    why: str = ""


class Text(str):
    """A string that a notebook shows as it prints."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class Meaning(NamedTuple):
    """A setting in words. One rank's batch is about `size` × `unit`."""

    counts: str
    scope: str
    cap: str
    size: float
    unit: str

    @classmethod
    def of_count(cls, key: str, size: int | None, scope: str) -> Self:
        counts = f"{key}={size} is items, whatever their length"
        return cls(counts, scope, "on items, not on memory", size or 0, "items")


@dataclass(frozen=True, repr=False, kw_only=True)
class Imported(Strategy):
    """Another toolkit's batch setting, as `from_toolkit` returns it. Keys are attributes.

    Attributes:
        true_durations: count the end of each clip that fills no frame, as the toolkit does. It is
            off by default, since a seed keeps its batches, but edges from `to_toolkit` imply it.
    """

    toolkit: ClassVar[str]
    separates_draws = False  # the other toolkit would not
    title: ClassVar[str]
    #: Keys that the toolkit does not have, and that tell the preview about its data.
    _of_preview: ClassVar[tuple[str, ...]] = ()
    #: Its key for the batches that make an update.
    _accumulation_key: ClassVar[str | None] = None

    world_size: Count = 1
    true_durations: bool = False
    _rows: tuple[Row, ...] = dataclasses.field(default=(), compare=False)
    _cautions: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    _units: Units = dataclasses.field(default=Units(), compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kind in self._keys().items():
            given = getattr(self, name)
            value = _plain(given)
            if kind is bool and isinstance(value, str) and value.lower() in (*ON, *OFF):
                value = value.lower() in ON
            try:
                self._set(**{name: msgspec.convert(value, kind, strict=False)})
            except msgspec.ValidationError as error:
                choices = [a for a in _leaves(kind) if isinstance(a, str)]
                expected = f"the preview takes {', '.join(choices)}" if choices else error
                raise WorkbenchError(
                    f"{self.title}'s {name} cannot be {given!r} ({expected}); "
                    f"pass {name}= with its value"
                ) from error

    def for_ranks(self, world_size: int) -> Strategy:
        return dataclasses.replace(self, world_size=world_size)

    @property
    def arguments(self) -> dict[str, str]:
        return {name: code for name, code in super().arguments.items() if name[0] != "_"}

    def config_keys(self) -> dict[str, Any]:
        # JSON has no infinity.
        setting = {k: "inf" if v == math.inf else v for k, v in self.setting.items()}
        return {
            "strategy": "from_toolkit",
            "toolkit": self.toolkit,
            "setting": setting,
            "world_size": self.world_size,
        }

    def for_corpus(self, corpus: Corpus) -> Self:
        """The same setting, with `input_cap` in this corpus's frames."""
        return dataclasses.replace(self, _units=self._units_of(corpus))

    def items(self, corpus: Corpus, stretch: float = 1.0) -> Items:
        units = self._units_of(corpus)
        seconds = corpus.seconds() * stretch if units.timings else None
        return ItemsWithUnits(**vars(super().items(corpus, stretch)), units=units, seconds=seconds)

    def _units_of(self, corpus: Corpus) -> Units:
        units, edges = Units.of(corpus), self._edges
        exported = bool(edges) and edges[0] == units.edge_above(units.frames_within(edges[0]))
        return units if self.true_durations or exported else units._replace(timings=())

    @property
    def _edges(self) -> Sequence[float]:
        """The upper edges of buckets, if the setting gives them."""
        return ()

    @classmethod
    @functools.cache
    def _keys(cls) -> dict[str, Any]:
        """Each key's type."""
        hints = typing.get_type_hints(cls, include_extras=True)
        names = [field.name for field in dataclasses.fields(cls) if field.name[0] != "_"]
        return {name: hints[name] for name in names if name not in ("pad_to", "shortest_first")}

    def _with_record(self, rows: Sequence[Row], cautions: Sequence[str]) -> Self:
        """With how it was read. Its own keys are recorded as they are after checking."""
        checked = []
        for row in rows:
            value = getattr(self, row.key) if self._takes(row) else row.value
            checked.append(row._replace(value=_plain(value)))
        return dataclasses.replace(self, _rows=(*checked,), _cautions=(*dict.fromkeys(cautions),))

    def _takes(self, row: Row) -> bool:
        return row.key in self._keys() and row.status != ASIDE

    def _ignored(self) -> set[str]:
        """The keys that have no effect, given the others."""
        return set()

    def _listed(self) -> list[Row]:
        own = {row.key: row for row in self._rows if self._takes(row)}
        ignored = self._ignored() | ({"oversize", "true_durations"} - set(self.setting))
        rows = []
        for name in self._keys():
            value, default = _plain(getattr(self, name)), _plain(getattr(type(self), name))
            is_of_preview = name in ("world_size", *self._of_preview)
            source = "the preview's" if is_of_preview else f"{self.title}'s"
            row = own.get(name, Row(name, default, DEFAULT, source))
            if row.value != value:
                row = Row(name, value, USED, "set after the import")
            if name not in ignored:
                rows.append(row)
            elif row.status == USED:
                rows.append(row._replace(status=ASIDE, why="the other keys leave it no effect"))
        return rows + [row for row in self._rows if own.get(row.key) is not row]

    @property
    def listing(self) -> list[dict[str, Any]]:
        """A dict for each key: its `key`, `value`, `status`, `source` and `why`.

        The status is "used", "default" or "left aside". The source is where the key was written
        or whose default it is, and `why` is the reason for leaving it aside.
        """
        return [row._asdict() for row in self._listed()]

    @property
    def setting(self) -> dict[str, Any]:
        """The keys that differ from the toolkit's defaults."""
        return {
            name: _plain(getattr(self, name))
            for name in self._keys()
            if name != "world_size" and getattr(self, name) != getattr(type(self), name)
        }

    def __repr__(self) -> str:
        ranks = f", world_size={self.world_size}" if self.world_size > 1 else ""
        setting = repr(self.setting).replace(": inf", ": 1e999")
        return f"wb.from_toolkit({self.toolkit!r}, {setting}{ranks})"

    def _repr_html_(self) -> str:
        return str(show(self, "html", rows=self._explanation(), cautions=list(self._cautions)))

    def explain(self, corpus: Corpus | None = None) -> str:
        """What the setting means and where its keys came from; given a corpus, what it does."""
        own = self if corpus is None else self.for_corpus(corpus)
        rows = own._explanation() + [("Warning", caution) for caution in self._cautions]
        if corpus is not None:
            rows += own._effects(corpus)
        lines = [
            textwrap.fill(text, 79, initial_indent=f"  {label:<12}", subsequent_indent=" " * 14)
            for label, text in rows
        ]
        return Text("\n".join([f"{self.title} on {plural(self.world_size, 'rank')}", *lines]))

    def _explanation(self) -> list[tuple[str, str]]:
        meaning, world, batches = self._meaning(), self.world_size, self.usual_accumulation
        ranks = plural(world, "rank")
        return [
            ("Counts", meaning.counts),
            ("Scope", meaning.scope),
            ("Cap", meaning.cap),
            ("Per rank", f"{number(meaning.size)} {meaning.unit} a batch"),
            (
                "Per update",
                f"{number(meaning.size * world * batches)} {meaning.unit} "
                f"({ranks} × {plural(batches, 'batch')})",
            ),
            *(("Note", remark) for remark in self._remarks()),
            *_in_words(self._listed()),
        ]

    def _effects(self, corpus: Corpus) -> list[tuple[str, str]]:
        epoch = plan(corpus, self, world_size=self.world_size)
        if not len(epoch):
            return [("Here", f"no batch at all from {corpus.name}")]
        metrics, sizes = epoch.metrics(), epoch.batches.sizes
        update = sizes.mean() * self.world_size * self.usual_accumulation
        n, t, _ = largest_shape(epoch.shapes)
        return [
            (
                "Here",
                f"{plural(epoch.steps, 'step')} an epoch; on average "
                f"{number(round(sizes.mean(), 1))} items a rank and {update:,.0f} an update; "
                f"{metrics['dropped']:,} items left out and {metrics['repeated']:,} repeated",
            ),
            (
                "Worst batch",
                f"{n:,} × {t:,} = {n * t:,} padded {corpus.unit} on one rank"
                + (f", {metrics['peak']:.2f} of the budget" if metrics["peak"] else ""),
            ),
        ]

    @abstractmethod
    def _meaning(self) -> Meaning: ...

    @abstractmethod
    def _remarks(self) -> Iterator[str]:
        """What the toolkit or the preview does that the names of the keys do not tell."""

    def _intended(self) -> list[Limit]:
        """The limits that the setting asks for, kept or not; none if it has no clear ones."""
        limits = [budget_limit(self.input_cap)] if self.input_cap else []
        if self.item_cap:
            limits.append(count_limit(self.item_cap))
        return limits

    @property
    def usual_accumulation(self) -> int:
        return getattr(self, self._accumulation_key) if self._accumulation_key else 1

    def step_costs(self, shapes: Ints) -> Reals | None:
        # `form` lists whole steps. Ranking batches by position keeps each step's together.
        return -np.arange(len(shapes), dtype=float)

    def _seconds(self, items: Items) -> Reals:
        if items.is_text:
            raise WorkbenchError(
                f"this {self.title} setting counts seconds of audio, but the corpus is text; "
                "use a fairseq or ESPnet2 setting"
            )
        return durations_of(items)

    def _require_rising(self, name: str, strictly: bool = False) -> None:
        for low, high in itertools.pairwise(getattr(self, name) or ()):
            if high < low or (strictly and high == low):
                raise WorkbenchError(f"{self.title}'s {name} must rise, but {high} follows {low}")


def _in_words(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """A label and a line for each status and source, without the defaults that are off."""

    def group(row: Row) -> tuple[int, bool, str]:
        return (USED, DEFAULT, ASIDE).index(row.status), row.why == UNRELATED, row.why or row.source

    shown = [r for r in rows if r.status != DEFAULT or r.value not in (None, [])]
    lines = []
    for (status, unrelated, reason), members in itertools.groupby(sorted(shown, key=group), group):
        if unrelated:
            keys = some(list(dict.fromkeys(row.key for row in members)), most=6)
        else:
            keys = ", ".join(f"{row.key}={_short(row.value)}" for row in members)
        lines.append((("Used", "Default", "Left aside")[status], f"{keys} ({reason})"))
    return lines


def _short(value: Any) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"


def _leaves(kind: Any) -> list[Any]:
    return [leaf for arg in typing.get_args(kind) for leaf in _leaves(arg)] or [kind]


def _plain(value: Any) -> Any:
    """As a config would have it: lists, Python's numbers, and 200 rather than 200.0."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def number(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".")
