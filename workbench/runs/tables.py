"""The DataFrames of `Run.list` and `race`, which have views of their own."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.batching.strategy import Strategy
from workbench.display import show
from workbench.table import Table
from workbench.units import format_seconds


class RunTable(Table):
    """A notebook shows each run's settings on a line of their own."""

    @property
    def _constructor(self) -> type["RunTable"]:
        return RunTable


def cosine_keys(rate: float, steps: int, warmup: float) -> dict[str, Any]:
    """Of a run of so many updates, whose schedule spans them."""
    schedule = {"kind": "Cosine", "lr_max": rate, "lr_min": 0, "end_step": steps}
    return {"max_steps": steps, "schedule": schedule | {"warmup_steps": round(warmup * steps)}}


class Setting(NamedTuple):
    """What a search has found. ``wb.launch(config, **setting.options)`` trains with it.

    Attributes:
        rate, steps: the peak learning rate, and the updates of the whole run.
        seconds, error: what its trial took, and ended at.
        warmup: the share of its cosine schedule that warms up; None for the config's own run.
    """

    strategy: Strategy
    rate: float
    steps: int
    seconds: float
    error: float
    warmup: float | None = None
    given: Mapping[str, Any] = {}

    @property
    def keys(self) -> dict[str, Any]:
        """Those of the config that it changes."""
        return {} if self.warmup is None else cosine_keys(self.rate, self.steps, self.warmup)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `launch`, with those that the search was given, but for the data."""
        keys = dict(self.given.get("set") or {}) | self.keys
        return {**self.given, "strategy": self.strategy, "set": keys}

    def __repr__(self) -> str:
        return (
            f"{self.strategy!r} at a learning rate of {self.rate:g}: an error of {self.error:.4g} "
            f"after {self.steps:,} updates, in {format_seconds(self.seconds)}"
        )


class Race(Table):
    """A notebook shows its plot. What is derived from it is a plain table.

    Attributes:
        best: of a search, the `Setting` that reaches the error soonest; else None.
    """

    best: Setting | None = None

    def _repr_mimebundle_(self, **_: object) -> Any:
        return show(self, "mimebundle")

    def _repr_html_(self) -> None:
        return None
