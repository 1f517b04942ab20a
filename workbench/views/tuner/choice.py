"""The controls of each strategy, and the choice among them.

The budget follows that choice, so that strategies are compared at one size.
"""

import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets

from workbench.batching.advice import usual_packed
from workbench.batching.balanced import Balanced
from workbench.batching.compare import usual_budget, usual_strategies
from workbench.batching.packed import Packed
from workbench.batching.plan import Plan, plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.corpus.recordings import intervals_of
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, require_int
from workbench.toolkits.imported import Imported
from workbench.views.panel import Number, caught_warnings

_HELP = {
    "budget": "The most items × longest input, on one rank.",
    "target_budget": "The most items × longest target, on one rank.",
    "max_items": "The most items on one rank.",
    "max_shapes": "Use at most this many static shapes.",
    "randomness": "0 sorts by length; towards 1, batches are fresher and more padded.",
    "target_weight": "0 ignores targets; towards 1, they are less padded and inputs more.",
    "mix_updates": "So many batches from each rank make an update, which samples all lengths.",
    "shortest_first": "For so many epochs, train from the shortest items to the longest.",
    "row_length": "The most input in a row, with gaps and added tokens.",
    "rows": "The most rows on one rank.",
    "target_length": "The most target tokens in a row.",
    "gap": "Padding between two inputs of a row; in Whisper's window, silence.",
    "within": "A column in which all items of a row agree.",
    "consecutive": "Make each window a stretch of one recording, with its real pauses.",
    "max_pause": "A longer pause may hide speech without a transcript, so it ends such a window.",
    "memory": "The cap on predicted peak memory, as in 24GiB.",
    "oversize": "What to do with an item that cannot fit even alone.",
    "batch_size": "Items on one rank.",
    "shuffle_items": "Shuffle the items anew in each epoch.",
    "max_length_in": "A batch shrinks each time its longest input holds this many frames.",
    "max_length_out": "A batch shrinks each time its first target holds this many tokens.",
    "batch_frames": "A batch closes once it holds this many real frames. It is not a cap.",
    "max_tokens": "The most pairs × widest pair, on one rank.",
    "sort": "Sort the whole corpus by length, each pool of it, or nothing.",
    "pool_size": 'The pairs that are sorted together when sort is "pool".',
    "edges": "The longest input of each bucket.",
    "sizes": "Items a batch in each bucket.",
    "pad_inputs_to": "Pad every batch's inputs to this width, in frames before LFR or in tokens.",
    "pad_targets_to": "Pad every batch's targets to this width.",
}
_CHOICES = {"oversize": ("error", "skip", "alone"), "sort": ("global", "pool", "none")}
#: The two halves of `pad_to`.
_WIDTHS = ("pad_inputs_to", "pad_targets_to")
#: What counts input frames, and so can be typed in seconds.
_IN_FRAMES = {"budget", "batch_frames", "max_length_in", "row_length", "gap", "max_pause"}
_IN_FRAMES |= {"pad_inputs_to"}
#: Limits that 0 turns off.
_OPTIONAL = ("budget", "target_budget", "max_items", "max_shapes", "mix_updates", "target_length")
#: Counts for which 0 is a value of its own, and where the sliders of some others are scaled to.
_FROM_ZERO = {"gap": 10, "max_pause": 200, "shortest_first": 2}
_SCALES = {"max_items": 100, "max_shapes": 6, "mix_updates": 4} | _FROM_ZERO
_LAST = ("oversize", "shortest_first")
#: The arguments that are a strategy's budget, and those that size one that has none.
_BUDGETS = ("budget", "batch_frames", "max_tokens")
_SIZES = ("batch_size", "max_length_in", "max_length_out", "edges", "sizes")
_OTHER_CAPS = ("target_budget", "max_items", "memory")
#: Every strategy has these, so they follow the choice too.
_COMMON = {"oversize": "error", **dict.fromkeys(_WIDTHS, 0)}


class Knobs:
    """The controls of one strategy, by argument name. Arguments without one keep their values."""

    def __init__(self, start: Strategy, corpus: Corpus, cost: CostModel | None) -> None:
        self._start, self._cost = start, cost
        hidden = {"min_length", "drop_last", "align"}
        if isinstance(start, Imported):
            hidden |= {"shortest_first", "world_size"}
        if corpus.target_lengths is None:
            hidden |= {"target_budget", "target_weight", "target_length"}
        could_follow = corpus.widths.window and next(intervals_of(corpus), None)
        if not (could_follow or getattr(start, "consecutive", False)):
            hidden |= {"consecutive", "max_pause"}
        if cost is None and getattr(start, "memory", None) is None:
            hidden.add("memory")
        names = [field.name for field in dataclasses.fields(start) if field.name not in hidden]
        names.sort(key=lambda name: name in _LAST)
        made = {name: _control(name, start, corpus) for name in names}
        self.controls = {name: control for name, control in made.items() if control is not None}
        sides = corpus.input_lengths, corpus.target_lengths
        halves = zip(_WIDTHS, sides, start.pad_to or (None, None), corpus.widths.fixed, strict=True)
        for name, lengths, width, fixed in halves:
            if lengths is not None and not isinstance(start, Imported) and (width or not fixed):
                row = getattr(start, "row_length", 0) if name == _WIDTHS[0] else 0
                high = row or 2 * int(lengths.max()) + 2
                self.controls[name] = _count(name, width, high, corpus)
        self._first = {name: control.value for name, control in self.controls.items()}

    def read(self) -> Strategy:
        changes = {
            name: _parse(name, control.value)
            for name, control in self.controls.items()
            if control.value != self._first[name]
        }
        if changes.keys() & _WIDTHS:
            given = zip(_WIDTHS, self._start.pad_to or (None, None), strict=True)
            widths = tuple(changes.pop(name, width) or None for name, width in given)
            changes["pad_to"] = widths if any(widths) else None
        if changes.get("memory") and isinstance(self._start, Balanced):
            changes["cost"] = self._cost or self._start.cost
        return dataclasses.replace(self._start, **changes)

    def write(self, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            self.controls[name].value = _listed(value) if isinstance(value, tuple) else value


def _count(name: str, value: int | None, high: int, corpus: Corpus) -> Number:
    optional = name in (*_OPTIONAL, *_FROM_ZERO, *_WIDTHS)
    low, tooltip = int(not optional), _HELP.get(name, name)
    shift = corpus.frame_shift if name in _IN_FRAMES and corpus.unit == "frames" else None
    return Number(name, value or 0, low, high, tooltip, optional=optional, frame_shift=shift)


def _listed(values: tuple[int, ...]) -> str:
    return ", ".join(map(str, values))


def _control(name: str, start: Strategy, corpus: Corpus) -> Any:
    value, tooltip = getattr(start, name), _HELP.get(name, name)
    common = {"description": name, "tooltip": tooltip, "layout": {"width": "auto"}}
    if name in _CHOICES:
        options: list[Any] = [*dict.fromkeys([*_CHOICES[name], value])]
        return widgets.Dropdown(options=options, value=value, **common)
    if name == "within" and corpus.columns:
        options = [("any", ""), *((column, column) for column in corpus.columns)]
        chosen = value if value in corpus.columns else ""
        return widgets.Dropdown(options=options, value=chosen, **common)
    if name in ("edges", "sizes", "memory"):
        text = _listed(value) if isinstance(value, tuple) else str(value or "")
        return widgets.Text(text, continuous_update=False, **common)
    if name in ("randomness", "target_weight"):
        return Number(name, float(value), 0, 1, tooltip, bounded=True)
    if isinstance(value, bool):
        return widgets.Checkbox(value, **common)
    if isinstance(value, float) and 0 < value < math.inf:
        return Number(name, value, value / 4, 5.25 * value, tooltip)
    if isinstance(value, int) or (name in _OPTIONAL and isinstance(start, Balanced | Packed)):
        scale = value or _SCALES.get(name) or _usual_cap(name, start, corpus)
        return _count(name, value, 5 * max(1, scale), corpus)
    return None


def _usual_cap(name: str, start: Strategy, corpus: Corpus) -> int:
    """Where a budget that is off would begin to matter."""
    inputs, targets = corpus.input_lengths, corpus.target_lengths
    cap = start.for_corpus(corpus).input_cap
    budget = getattr(start, "row_length", None) or cap or 8 * int(inputs.max() + 1)
    if name == "budget" or targets is None:
        return budget
    return max(int(targets.max() + 1), int(budget * targets.sum() / max(1, inputs.sum())))


def _parse(name: str, value: Any) -> Any:
    if name in ("edges", "sizes"):
        try:
            return [int(word) for word in re.findall(r"[^\s,;()\[\]]+", value)]
        except ValueError:
            raise WorkbenchError(
                f"{name} must be whole numbers with commas between them, got {value!r}"
            ) from None
    if name == "memory":
        return int(value) if value.strip().isdecimal() else value.strip() or None
    if name in (*_OPTIONAL, "within"):
        return value or None
    return value


class Choice:
    """Only what the user changes is carried on, so a look at another strategy changes nothing.

    `scope` gives the items that the tuner plans now, and its number of ranks.
    """

    def __init__(
        self, first: Strategy, cost: CostModel | None, scope: Callable[[], tuple[Corpus, int]]
    ) -> None:
        self._scope, given, corpus = scope, type(first).__name__, scope()[0]
        budget = self._budget_of(first) or usual_budget(corpus)
        usual = _usual(corpus, budget) | {given: first}
        self.knobs = {name: Knobs(start, corpus, cost) for name, start in usual.items()}
        self.kind = widgets.Dropdown(
            options=[(getattr(start, "title", name), name) for name, start in usual.items()],
            value=given,
            description="strategy",
            layout={"width": "auto"},
        )
        self.every = [self.kind, *(c for own in self.knobs.values() for c in own.controls.values())]
        #: Whether controls are being set by a change of strategy, rather than by the user.
        self.carrying = False
        # The budget and common arguments that follow the choice, and their values when each
        # strategy was last shown.
        defaults: dict[str, Any] = {"size": budget, **_COMMON}
        self._carried = defaults | self._values(given, *_COMMON)
        self._carried_when_shown = dict.fromkeys(usual, defaults)
        self._state_when_chosen = self._state(given)
        # The sizes that were derived from the budget. Others are the user's, and stay.
        self._derived_sizes = {name: self._values(name, *_SIZES) for name in usual if name != given}
        self.kind.observe(self._switch, "value")

    @property
    def controls(self) -> dict[str, Any]:
        return self.knobs[self.kind.value].controls

    def read(self) -> Strategy:
        return self.knobs[self.kind.value].read().for_ranks(self._scope()[1])

    def remark(self, now: Plan) -> str:
        """For a strategy that has no budget of its own, the one that it was sized for."""
        name, budget = self.kind.value, self._carried["size"]
        if not self._has_derived_sizes(name):
            return ""
        return (
            f"{name} has no budget, so it is sized for about {budget:,} {now.corpus.unit}; "
            f"its largest batch is {now.metrics()['max_padded'] / budget:.2f} times that."
        )

    def _switch(self, change: Any) -> None:
        state = self._state(change.old)
        changed = {name: x for name, x in state.items() if x != self._state_when_chosen[name]}
        if changed.pop("size", None):
            with contextlib.suppress(WorkbenchError):  # an impossible setting has none to carry
                changed["size"] = self._budget_of(self.knobs[change.old].read())
        self._carried |= {name: x for name, x in changed.items() if x is not None}
        self._carried_when_shown[change.old] = dict(self._carried)

        knobs, before = self.knobs[change.new], self._carried_when_shown[change.new]
        updates = {name: x for name, x in self._carried.items() if x != before[name]}
        self.carrying = True
        try:
            knobs.write({name: updates[name] for name in updates.keys() & knobs.controls.keys()})
            with contextlib.suppress(WorkbenchError):  # the redraw will say what is wrong
                self._resize(change.new, before["size"], "size" in updates or _WIDTHS[0] in updates)
        finally:
            self.carrying = False
        self._state_when_chosen = self._state(change.new)

    def _resize(self, kind: str, old: int, size_changed: bool) -> None:
        """Give a strategy the carried budget, in place of the `old` one."""
        knobs, corpus, new = self.knobs[kind], self._scope()[0], self._carried["size"]
        if width := require_int(_WIDTHS[0], self._carried[_WIDTHS[0]], 0):
            corpus = corpus.with_widths(corpus.widths._replace(fixed=(width, 0)))
        usual = _usual(corpus, new).get(kind)
        if usual is None:
            return
        if self._has_derived_sizes(kind):
            knobs.write({name: getattr(usual, name) for name in self._derived_sizes[kind]})
            self._derived_sizes[kind] = self._values(kind, *_SIZES)
        if not size_changed:
            return
        if new != old:
            targets = self._values(kind, "target_budget", "target_length")
            following = [name for name, value in targets.items() if value == old]
            knobs.write(dict.fromkeys([*self._values(kind, *_BUDGETS), *following], new))
        window = corpus.widths.fixed[0]
        if usual.packs and window:
            knobs.write({"row_length": window, "rows": max(1, new // window)})
        elif usual.packs:
            rows = require_int("rows", knobs.controls["rows"].value)
            knobs.write({"row_length": max(1, new // rows)})

    def _state(self, kind: str) -> dict[str, Any]:
        """The common arguments, and as "size" the budget, or else whatever stands in for one."""
        size: Any = self._values(kind, *_SIZES, *_OTHER_CAPS)
        with contextlib.suppress(WorkbenchError):
            size = self._cap_of(self.knobs[kind].read()) or size
        return {"size": size, **self._values(kind, *_COMMON)}

    def _cap_of(self, strategy: Strategy) -> int | None:
        corpus, ranks = self._scope()
        return strategy.for_ranks(ranks).for_corpus(corpus).input_cap

    def _budget_of(self, strategy: Strategy) -> int | None:
        """A strategy without a budget counts as having that of its largest batch."""
        corpus, ranks = self._scope()
        if cap := self._cap_of(strategy):
            return cap
        try:
            with caught_warnings():  # the tuner shows them with the setting
                shapes = plan(corpus, strategy, world_size=ranks).shapes
        except WorkbenchError:
            return None
        return int(shapes[:, :2].prod(axis=1).max(initial=0)) or None

    def _has_derived_sizes(self, kind: str) -> bool:
        sizes = self._values(kind, *_SIZES)
        return bool(sizes) and sizes == self._derived_sizes.get(kind)

    def _values(self, kind: str, *names: str) -> dict[str, Any]:
        return {name: c.value for name, c in self.knobs[kind].controls.items() if name in names}


def _usual(corpus: Corpus, budget: int) -> dict[str, Strategy]:
    usual = usual_strategies(corpus, budget)
    return {"Balanced": usual.pop("Balanced"), "Packed": usual_packed(corpus, budget), **usual}
