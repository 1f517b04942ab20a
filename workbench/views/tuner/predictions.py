"""A cost model's time and memory for the tuner's plan, at the tuner's LFR."""

from workbench.batching.plan import Plan
from workbench.costs.model import CostModel, length_factors
from workbench.units import format_bytes, format_seconds
from workbench.views.headlines import Headline


class Predictions:
    """At another LFR than the measured one, the tiles show the geometric middle of the range."""

    def __init__(self, cost: CostModel, first_lfr: tuple[int, int]) -> None:
        self._cost, self._measured = cost, cost.lfr or first_lfr

    def figures(self, plan: Plan, lfr: tuple[int, int]) -> list[Headline]:
        least, most = length_factors(self._measured, lfr)
        seconds, peak = self._predict(plan, (least * most) ** 0.5)
        unit = "" if lfr == self._measured else "roughly"
        meaning = "As the cost model predicts."
        return [
            Headline("epoch time", seconds, format_seconds, unit, meaning),
            Headline("peak memory", peak, format_bytes, unit, meaning),
        ]

    def caution(self, plan: Plan, lfr: tuple[int, int]) -> str:
        if lfr == self._measured:
            return ""
        least, most = (self._predict(plan, k) for k in length_factors(self._measured, lfr))
        known = "were measured" if self._cost.lfr else "are taken to have been measured"
        text = f"Time and memory {known} at LFR {self._measured}, and are scaled to {lfr}"
        if least != most:
            text += f"; memory may be {format_bytes(least[1])} to {format_bytes(most[1])}"
        if getattr(plan.strategy, "memory", None) is not None:
            text += ". The memory cap allows for the most"
        return f"{text}. Profile the model at this LFR to be sure."

    def _predict(self, plan: Plan, factor: float) -> tuple[float, int]:
        """Seconds and bytes, if inputs cost as though they were so many times as long."""
        cost = self._cost.scaled(factor)
        return cost.seconds(plan), cost.peak_bytes(plan)
