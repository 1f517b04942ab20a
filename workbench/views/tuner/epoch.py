"""The tuner's first tab: charts of the whole epoch, and its frontier once that is measured."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets

from workbench.batching.balanced import Balanced
from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.views import pictures
from workbench.views.chart import ACCENT, INK, Chart
from workbench.views.panel import in_thread, later, row
from workbench.views.tuner.frontier import Frontier

#: Up to this many items, the frontier is quick enough to come with each redraw.
_SMALL = 5000
#: How long the controls must rest before a larger corpus's frontier is measured.
_REST_SECONDS = 0.8


class EpochTab:
    """`measured` is called when a frontier that came late is ready to be drawn."""

    def __init__(self, corpus: Corpus, lock: Any, measured: Callable[[], None]) -> None:
        self._frontier, self._lock, self._measured = Frontier(corpus), lock, measured
        #: Counts the calls of `aim`, so that the measuring for an earlier one stops.
        self._requests = 0
        self.box = widgets.HTML(layout={"margin": "2px 0"})

    @property
    def has_frontier(self) -> bool:
        return self._frontier.ready

    def aim(self, corpus: Corpus, balanced: Callable[[], Strategy]) -> None:
        """The frontier is that of Balanced's controls, even while another strategy is on show."""
        self._requests += 1
        if corpus is not self._frontier.corpus:
            self._frontier = Frontier(corpus)
        with contextlib.suppress(WorkbenchError):
            strategy = balanced()
            if isinstance(strategy, Balanced):
                self._frontier.aim(strategy)
        if self._frontier.settled:
            return
        resume = functools.partial(self._advance, self._requests)
        if len(corpus) <= _SMALL or not later(_REST_SECONDS, resume):
            while self._frontier.advance():
                pass

    def charts(
        self, now: Plan, step: int, baseline: Mapping[str, Any], lengths: Chart
    ) -> list[Chart]:
        """With one rank, nothing waits, so the `lengths` take the place of the ranks."""
        moved = any(now.metrics()[key] != baseline[key] for key in ("repeat", "waste"))
        points = [
            pictures.point("now", now.metrics(), ACCENT),
            pictures.point("baseline" if moved else "", baseline, INK, hollow=True),
        ]
        by_batch = pictures.padding_by_batch(*pictures.batch_padding(now, step=step))
        return [
            pictures.cells(now, step=step, count=14, columns=240),
            self._frontier.chart(points),
            pictures.updates(now, count=30),
            by_batch,
            pictures.timeline(now, steps=12) if now.world_size > 1 else lengths,
        ]

    def show(self, charts: list[Chart]) -> None:
        top = row(list(zip(charts[:2], (300, 320), strict=True)), 205)
        self.box.value = top + row(list(zip(charts[2:], (195, 180, 235), strict=True)), 185)

    def _advance(self, request: int) -> None:
        with self._lock:
            if request != self._requests:
                return
            if self._frontier.settled:
                self._measured()
            else:
                # On another thread, so that a key press need not wait for the step to end.
                in_thread(self._frontier.advance, functools.partial(self._advance, request))
