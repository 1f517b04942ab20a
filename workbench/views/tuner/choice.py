"""The choice among strategies. The budget follows it, so that they are compared at one size."""

import contextlib
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from workbench.batching.advice import usual_packed
from workbench.batching.compare import usual_budget, usual_strategies
from workbench.batching.plan import Plan, plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, require_int
from workbench.views.caught import caught_warnings
from workbench.views.tuner.knobs import WIDTHS, Knobs

#: The arguments that are a strategy's budget, and those that size one that has none.
_BUDGETS = ("budget", "batch_frames", "max_tokens")
_SIZES = ("batch_size", "max_length_in", "max_length_out", "edges", "sizes")
_OTHER_CAPS = ("target_budget", "max_items", "memory")
#: Every strategy has these, so they follow the choice too.
_COMMON = {"oversize": "error", **dict.fromkeys(WIDTHS, 0)}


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
                self._resize(change.new, before["size"], bool(updates.keys() & {"size", WIDTHS[0]}))
        finally:
            self.carrying = False
        self._state_when_chosen = self._state(change.new)

    def _resize(self, kind: str, old: int, size_changed: bool) -> None:
        """Give a strategy the carried budget, in place of the `old` one."""
        knobs, corpus, new = self.knobs[kind], self._scope()[0], self._carried["size"]
        if width := require_int(WIDTHS[0], self._carried[WIDTHS[0]], 0):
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
