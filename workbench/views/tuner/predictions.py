"""A cost model's time and memory for the tuner's plan, at the tuner's LFR."""

from typing import Any, NamedTuple

from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus
from workbench.costs.model import CostModel
from workbench.units import format_bytes, format_seconds
from workbench.views.headlines import Headline


class _Scaled(NamedTuple):
    """A plan as a cost model reads it, with longer or shorter inputs."""

    corpus: Corpus
    world_size: int
    accumulate: int
    batches: Any
    work_shapes: Any


class Predictions:
    """A model's work goes with the rows that it gets, so another LFR step is another length.

    Stacking more frames widens its first layers alone, by a share that a profile cannot tell. That
    cost lies between none and that of as many more rows, and the tiles show the geometric middle.
    """

    def __init__(self, cost: CostModel, first_lfr: tuple[int, int]) -> None:
        self._cost, self._measured = cost, cost.lfr or first_lfr

    def figures(self, plan: Plan, lfr: tuple[int, int]) -> list[Headline]:
        seconds, peak = self._predict(plan, lfr, 0.5)
        unit, said = "" if lfr == self._measured else "roughly", "As the cost model predicts."
        return [
            Headline("epoch time", seconds, format_seconds, unit, said),
            Headline("peak memory", peak, format_bytes, unit, said),
        ]

    def caution(self, plan: Plan, lfr: tuple[int, int]) -> str:
        if lfr == self._measured:
            return ""
        least, most = sorted(self._predict(plan, lfr, power) for power in (0, 1))
        known = "were measured" if self._cost.lfr else "are taken to have been measured"
        said = f"Time and memory {known} at LFR {self._measured}, and are scaled to {lfr}"
        if least != most:
            said += f"; memory may be {format_bytes(least[1])} to {format_bytes(most[1])}"
        if getattr(plan.strategy, "memory", None) is not None:
            said += ". The memory cap is not scaled"
        return f"{said}. Profile the model at this LFR to be sure."

    def _predict(self, plan: Plan, lfr: tuple[int, int], power: float) -> tuple[float, int]:
        """Seconds and bytes, if the cost of a row goes with this power of its width."""
        rows, width = self._measured[1] / lfr[1], lfr[0] / self._measured[0]
        shapes = plan.work_shapes * [1, rows * width**power, 1]
        scaled = _Scaled(plan.corpus, plan.world_size, plan.accumulate, plan.batches, shapes)
        return self._cost.seconds(scaled), self._cost.peak_bytes(scaled)
