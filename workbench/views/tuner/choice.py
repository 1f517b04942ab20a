"""The choice among strategies. The budget follows it, so that they are compared at one size."""

import contextlib
from typing import Any

import ipywidgets as widgets

from workbench.batching.advice import usual_packed
from workbench.batching.compare import usual_budget, usual_strategies
from workbench.batching.plan import Plan, plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError
from workbench.views.tuner.knobs import WIDTHS, Knobs

#: The arguments that are a strategy's budget, and those that size one that has none.
_BUDGETS, _SIZES = ("budget", "batch_frames", "max_tokens"), ("batch_size", "edges", "sizes")
#: Every strategy has these, so they follow the choice too.
_COMMON = ("oversize", *WIDTHS)


class Choice:
    def __init__(self, corpus: Corpus, first: Strategy, cost: CostModel | None) -> None:
        self._corpus, self._given = corpus, type(first).__name__
        budget = _budget_of(first, corpus)
        usual = self._usual(budget) | {self._given: first}
        self.knobs = {name: Knobs(start, corpus, cost) for name, start in usual.items()}
        self.kind = widgets.Dropdown(
            options=list(usual), value=self._given, description="strategy", layout={"width": "auto"}
        )
        self.every = [self.kind, *(c for own in self.knobs.values() for c in own.controls.values())]
        #: Whether controls are being set by a change of strategy, rather than by the user.
        self.carrying = False
        # What is carried, and what it was when each strategy was last on show.
        plain: dict[str, Any] = {"budget": budget, "oversize": "error", **dict.fromkeys(WIDTHS, 0)}
        self._carried = plain | self._common(self._given)
        self._had = {name: dict(plain) for name in usual} | {self._given: dict(self._carried)}
        self._on_entering = self._common(self._given)
        # The sizes that were worked out from the budget. Others are the user's, and stay.
        self._worked_out = {name: self._sizes(name) for name in usual if name != self._given}
        self.kind.observe(self._switch, "value")

    @property
    def controls(self) -> dict[str, Any]:
        return self.knobs[self.kind.value].controls

    def read(self) -> Strategy:
        return self.knobs[self.kind.value].read()

    def remark(self, now: Plan) -> str:
        """For a strategy that has no budget of its own, the one that it was sized for."""
        name, budget = self.kind.value, self._carried["budget"]
        if not self._sizes(name) or self._sizes(name) != self._worked_out.get(name):
            return ""
        return (
            f"{name} has no budget, so it is sized for about {budget:,} {self._corpus.unit}; "
            f"its largest batch is {now.metrics()['max_padded'] / budget:.2f} times that."
        )

    def _switch(self, change: Any) -> None:
        with contextlib.suppress(WorkbenchError):  # an impossible setting has no budget to carry
            cap = self.knobs[change.old].read().for_corpus(self._corpus).input_cap
            self._carried["budget"] = cap or self._carried["budget"]
        self._carried |= dict(self._common(change.old).items() - self._on_entering.items())
        self._had[change.old] = dict(self._carried)

        controls, had = self.knobs[change.new].controls, self._had[change.new]
        self.carrying = True
        try:
            if had["budget"] != self._carried["budget"]:
                self._resize(change.new, had["budget"], self._carried["budget"])
            for name in controls.keys() & _COMMON:
                if had[name] != self._carried[name]:
                    controls[name].value = self._carried[name]
        finally:
            self.carrying = False
        self._on_entering = self._common(change.new)

    def _resize(self, kind: str, old: int, new: int) -> None:
        knobs, usual = self.knobs[kind], self._usual(new).get(kind)
        values = {name: control.value for name, control in knobs.controls.items()}
        changes: dict[str, Any] = dict.fromkeys(values.keys() & _BUDGETS, new) if usual else {}
        changes |= {
            name: new for name in ("target_budget", "target_length") if values.get(name) == old
        }
        row_length, rows = values.get("row_length"), values.get("rows")
        if isinstance(row_length, int) and isinstance(rows, int) and min(row_length, rows) > 0:
            window = self._corpus.widths.fixed[0]
            changes["rows" if window else "row_length"] = max(
                1, new // (row_length if window else rows)
            )
        if ours := self._sizes(kind) == self._worked_out.get(kind):
            changes |= {name: getattr(usual, name) for name in values.keys() & _SIZES}
        knobs.write(changes)
        if ours:
            self._worked_out[kind] = self._sizes(kind)

    def _usual(self, budget: int) -> dict[str, Strategy]:
        usual = usual_strategies(self._corpus, budget)
        packed = usual_packed(self._corpus, budget)
        return {"Balanced": usual.pop("Balanced"), "Packed": packed, **usual}

    def _sizes(self, kind: str) -> dict[str, Any]:
        return {name: c.value for name, c in self.knobs[kind].controls.items() if name in _SIZES}

    def _common(self, kind: str) -> dict[str, Any]:
        return {name: c.value for name, c in self.knobs[kind].controls.items() if name in _COMMON}


def _budget_of(strategy: Strategy, corpus: Corpus) -> int:
    """A strategy without a budget counts as having that of its largest batch."""
    with contextlib.suppress(WorkbenchError):
        cap = strategy.for_corpus(corpus).input_cap
        cap = cap or int(plan(corpus, strategy).shapes[:, :2].prod(axis=1).max(initial=0))
        return cap or usual_budget(corpus)
    return usual_budget(corpus)
