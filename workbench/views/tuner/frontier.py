"""The tuner's frontier. It takes twenty plans, so it is made a step at a time and remembered."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator, Sequence

from workbench.batching.balanced import Balanced
from workbench.batching.compare import usual_budget, usual_strategies
from workbench.batching.metrics import Metrics
from workbench.batching.plan import plan
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.views import pictures
from workbench.views.chart import Chart, Point

_RANDOMNESS = (0, 0.2, 0.4, 0.6, 0.8, 1)
_REMEMBERED = 64

#: Balanced's metrics at each randomness, and a point for each of the other strategies.
_Measured = tuple[list[Metrics], list[Point]]


class Frontier:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self._known: dict[str, _Measured] = {}
        self._shown: _Measured = [], []
        self._key = ""
        self._work: Iterator[bool] = iter(())
        self._working = threading.Lock()

    @property
    def ready(self) -> bool:
        return self._key in self._known

    @property
    def settled(self) -> bool:
        """Whether there is nothing to measure."""
        return self.ready or not self._key

    def aim(self, strategy: Balanced) -> None:
        """Turn to the frontier of this strategy's caps and target weight."""
        key = repr(dataclasses.replace(strategy, randomness=0))
        if key != self._key:
            self._key = key
            self._work = iter(()) if self.ready else self._measure(strategy, key)

    def advance(self) -> bool:
        """Measure one more setting, and say whether there are more. Any thread may call this."""
        with self._working:
            return next(self._work, False)

    def chart(self, points: Sequence[Point]) -> Chart:
        """Until the new frontier is ready, the last one stays, faded."""
        curve, others = self._shown = self._known.get(self._key, self._shown)
        return pictures.frontier(curve, [*others, *points], 1 if self.ready else 0.25)

    def _measure(self, strategy: Balanced, key: str) -> Iterator[bool]:
        corpus, curve, others = self.corpus, [], []
        for randomness in _RANDOMNESS:
            # A setting that is impossible has no place on the chart.
            with contextlib.suppress(WorkbenchError):
                one = dataclasses.replace(strategy, randomness=randomness)
                curve.append(plan(corpus, one).metrics())
            yield True
        usual = usual_strategies(corpus, strategy.budget or usual_budget(corpus))
        for name in usual.keys() - {"Balanced"}:
            yield True
            with contextlib.suppress(WorkbenchError):
                others.append(pictures.point(name, plan(corpus, usual[name]).metrics()))
        if len(self._known) >= _REMEMBERED:
            del self._known[next(iter(self._known))]
        self._known[key] = curve, sorted(others, key=lambda point: point.name)
