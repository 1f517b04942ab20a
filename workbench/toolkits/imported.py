"""What every imported setting shares: checked keys, a repr that is code, and an explanation."""

import dataclasses
import functools
import itertools
import math
import re
import textwrap
import typing
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.arrays import Ints
from workbench.batching.batches import Items
from workbench.batching.limits import Limit
from workbench.batching.plan import plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus, seconds_of
from workbench.errors import WorkbenchError, plural
from workbench.toolkits.counting import Counted, Units, durations_of
from workbench.toolkits.listing import ASIDE, DEFAULT, NOT_READ, USED, Row, in_words

Count = Annotated[int, msgspec.Meta(ge=1, le=2**62)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e15)]

#: A variable, an attribute, a reference or a blank that was left to fill in.
_UNSET = re.compile(r"[$<`]|\?\?\?|!PLACEHOLDER|^[A-Za-z_]\w*\.[A-Za-z_]")
#: How toolkits' flags spell a switch, in lower case.
ON, OFF = ("t", "true", "y", "yes"), ("f", "false", "n", "no")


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
    remarks: Sequence[str] = ()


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

    world_size: Count = 1
    true_durations: bool = False
    _rows: tuple[Row, ...] = dataclasses.field(default=(), compare=False)
    _cautions: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    _units: Units = dataclasses.field(default=Units(), compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kind in self._keys().items():
            given = getattr(self, name)
            value = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
            if isinstance(value, list | tuple):
                value = [v.tolist() if isinstance(v, np.ndarray | np.generic) else v for v in value]
            if kind is bool and isinstance(value, str) and value.lower() in (*ON, *OFF):
                value = value.lower() in ON
            try:
                self._set(**{name: msgspec.convert(value, kind, strict=False)})
            except msgspec.ValidationError as error:
                choices = [a for a in _leaves(kind) if isinstance(a, str)]
                fix = f"choose from {', '.join(choices)}" if choices else str(error)
                if isinstance(given, str) and _UNSET.search(given):
                    fix = f"the setting does not give that a value, so pass {name}="
                raise WorkbenchError(
                    f"{self.title}'s {name} cannot be {given!r}: {fix[0].lower()}{fix[1:]}"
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
        seconds = seconds_of(corpus) * stretch if units.timings else None
        return Counted(**vars(super().items(corpus, stretch)), units=units, seconds=seconds)

    def _units_of(self, corpus: Corpus) -> Units:
        units, edges = Units.of(corpus), self._edges
        exported = bool(edges) and edges[0] == units.edge_above(units.frames_within(edges[0]))
        return units if self.true_durations or exported else units._replace(timings=())

    @property
    def _edges(self) -> Sequence[float]:
        """The upper edges of buckets, if the setting gives them."""
        return ()

    @classmethod
    def _keys(cls) -> dict[str, Any]:
        """Each key's type."""
        return _types(cls)

    @classmethod
    def _allows_none(cls, name: str) -> bool:
        return type(None) in typing.get_args(cls._keys()[name])

    def _with_record(self, rows: Sequence[Row], cautions: Sequence[str]) -> Self:
        """With how it was read. Its own keys are recorded as they are after checking."""
        checked = [
            row._replace(value=_plain(getattr(self, row.key)))
            if row.key in self._keys() and row.status != ASIDE
            else row._replace(value=_plain(row.value))
            for row in rows
        ]
        return dataclasses.replace(self, _rows=(*checked,), _cautions=(*dict.fromkeys(cautions),))

    def _ignored(self) -> set[str]:
        """The keys that have no effect, given the others."""
        return set()

    def _listed(self) -> list[Row]:
        own = {
            row.key: row for row in self._rows if row.key in self._keys() and row.status != ASIDE
        }
        rows, ignored = [], self._ignored() | ({"oversize", "true_durations"} - set(self.setting))
        for field in dataclasses.fields(self):
            if (name := field.name) not in self._keys():
                continue
            value, ours = _plain(getattr(self, name)), ("world_size", *self._of_preview)
            whose = "the preview's" if name in ours else f"{self.title}'s"
            row = own.get(name, Row(name, _plain(field.default), DEFAULT, whose))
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
    def _unread(self) -> list[str]:
        return [row.key for row in self._rows if row.why == NOT_READ]

    @property
    def setting(self) -> dict[str, Any]:
        """The keys that differ from the toolkit's defaults."""
        return {
            field.name: _plain(value)
            for field in dataclasses.fields(self)
            if field.name in self._keys()
            and field.name != "world_size"
            and (value := getattr(self, field.name)) != field.default
        }

    def __repr__(self) -> str:
        ranks = f", world_size={self.world_size}" if self.world_size > 1 else ""
        setting = repr(self.setting).replace(": inf", ": 1e999")
        return f"wb.from_toolkit({self.toolkit!r}, {setting}{ranks})"

    def _repr_html_(self) -> str:
        from workbench.views.settings import setting_html

        unread = [f"Not read: {', '.join(self._unread)}"] if self._unread else []
        return setting_html(self, self._explanation(), [*self._cautions, *unread])

    def explain(self, corpus: Corpus | None = None) -> str:
        """What the setting means and where its keys came from; given a corpus, what it does."""
        own = self if corpus is None else self.for_corpus(corpus)
        rows = own._explanation() + [("Warning", caution) for caution in self._cautions]
        if self._unread:
            rows.append(("Not read", ", ".join(self._unread)))
        if corpus is not None:
            rows += own._effects(corpus)
        lines = [
            textwrap.fill(text, 79, initial_indent=f"  {label:<12}", subsequent_indent=" " * 14)
            for label, text in rows
        ]
        return Text("\n".join([f"{self.title} on {plural(self.world_size, 'rank')}", *lines]))

    def _explanation(self) -> list[tuple[str, str]]:
        meaning, world, turns = self._meaning(), self.world_size, self.usual_accumulation
        ranks = plural(world, "rank")
        return [
            ("Counts", meaning.counts),
            ("Scope", meaning.scope),
            ("Cap", meaning.cap),
            ("Per rank", f"{number(meaning.size)} {meaning.unit} a batch"),
            (
                "Per update",
                f"{number(meaning.size * world * turns)} {meaning.unit} "
                f"({ranks} × {plural(turns, 'batch')})",
            ),
            *(("Note", remark) for remark in meaning.remarks if remark),
            *in_words(self._listed()),
        ]

    def _effects(self, corpus: Corpus) -> list[tuple[str, str]]:
        epoch = plan(corpus, self, world_size=self.world_size)
        if not len(epoch):
            return [("Here", f"no batch at all from {corpus.name}")]
        metrics, sizes = epoch.metrics(), epoch.batches.sizes
        update = sizes.mean() * self.world_size * self.usual_accumulation
        n, t, _ = epoch.shapes[epoch.shapes[:, :2].prod(axis=1).argmax()]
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
    def _intended(self) -> list[Limit]:
        """The limits that the setting asks for, kept or not; none if it has no clear ones."""

    def step_costs(self, shapes: Ints) -> NDArray[np.float64] | None:
        # `form` lists whole steps. Ranking batches by position keeps each step's together.
        return -np.arange(len(shapes), dtype=float)

    def _seconds(self, items: Items) -> NDArray[np.float64]:
        if items.is_text:
            raise WorkbenchError(
                f"this {self.title} setting counts seconds of audio, but the corpus is text; "
                "use a fairseq or ESPnet2 setting"
            )
        return durations_of(items)

    def _require_rising(self, name: str, edges: Sequence[Any], strictly: bool = False) -> None:
        for low, high in itertools.pairwise(edges):
            if high < low or (strictly and high == low):
                raise WorkbenchError(f"{self.title}'s {name} must rise, but {high} follows {low}")


@functools.cache
def _types(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    names = [field.name for field in dataclasses.fields(kind)]
    others = ("pad_to", "shortest_first", "_rows", "_cautions", "_units")
    return {name: hints[name] for name in names if name not in others}


def _leaves(kind: Any) -> list[Any]:
    return [leaf for arg in typing.get_args(kind) for leaf in _leaves(arg)] or [kind]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple):
        return [_plain(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def number(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def budget_limit(budget: int) -> Limit:
    return Limit("budget", budget, lambda n, t, u: n * t)


def count_limit(most: int) -> Limit:
    return Limit("max_items", most, lambda n, t, u: n + 0 * t)


def bucket_limit(edges: ArrayLike, sizes: ArrayLike) -> Limit:
    """At most sizes[k] items of up to edges[k], and one beyond the last edge."""
    upper, room = np.asarray(edges), np.append(sizes, 1)
    return Limit("bucket size", 1, lambda n, t, u: n / room[np.searchsorted(upper, t)], False)
