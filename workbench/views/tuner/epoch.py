"""The tuner's first tab: charts of the whole epoch, and its frontier once that is measured."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets

from workbench.batching.balanced import Balanced
from workbench.batching.compare import usual_budget, usual_strategies
from workbench.batching.metrics import Metrics
from workbench.batching.plan import plan
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.views import pictures
from workbench.views.chart import ACCENT, INK, Chart, Point
from workbench.views.panel import later, row
from workbench.views.snippets import Setting
from workbench.views.tuner.selection import LengthLimits

#: Up to this many items, the frontier is quick enough to come with each redraw.
_SMALL = 5000
#: How long the controls must rest before a larger corpus's frontier is measured.
_REST_SECONDS = 0.8
_RANDOMNESS = (0, 0.2, 0.4, 0.6, 0.8, 1)
_REMEMBERED = 64

_Key = tuple[Corpus | None, str]
#: Balanced's metrics at each randomness, and a point for each of the other strategies.
_Frontier = tuple[list[Metrics], list[Point]]


class EpochTab:
    """`measured` is called when a frontier that came late is ready to be drawn."""

    def __init__(self, limits: LengthLimits, measured: Callable[[], None]) -> None:
        self._limits, self._measured = limits, measured
        self.box = widgets.HTML(layout={"margin": "2px 0"})
        #: The metrics of the baseline.
        self.baseline: Mapping[str, Any] = {}
        #: The corpus and the setting whose frontier is wanted.
        self._key: _Key = None, ""
        #: What has been measured of it, by Balanced's randomness or by another strategy's name.
        self._so_far: dict[Any, Metrics] = {}
        self._known: dict[_Key, _Frontier] = {}
        self._shown: _Frontier = [], []

    @property
    def has_frontier(self) -> bool:
        return self._key in self._known

    def aim(self, corpus: Corpus, strategy: Balanced) -> None:
        """Turn to the frontier of this strategy's caps and target weight."""
        if corpus is not self._key[0] or len(self._known) > _REMEMBERED:
            self._known = {}
        key = corpus, repr(dataclasses.replace(strategy, randomness=0))
        if key != self._key:
            self._so_far = {}
        self._key = key
        if self.has_frontier:
            return
        measure = functools.partial(self._measure, corpus, strategy, key, self._so_far)
        if len(corpus) <= _SMALL or not later(_REST_SECONDS, lambda: self._in_thread(measure)):
            measure()

    def charts(self, now: Setting) -> list[Chart]:
        """With one rank, nothing waits, so the lengths take the place of the ranks."""
        epoch, step = now.plan, now.lfr[1]
        lengths = self._limits.chart("input", step, now.limits)
        return [
            pictures.cells(epoch, step=step, count=14, columns=240),
            self._frontier(epoch.metrics()),
            pictures.updates(epoch, count=30),
            pictures.padding_by_batch(*pictures.batch_padding(epoch, step=step)),
            pictures.timeline(epoch, steps=12) if epoch.world_size > 1 else lengths,
        ]

    def show(self, now: Setting) -> None:
        charts = list(zip(self.charts(now), (300, 320, 195, 180, 235), strict=True))
        self.box.value = row(charts[:2], 205) + row(charts[2:], 185)

    def _frontier(self, now: Mapping[str, Any]) -> Chart:
        """Until the new frontier is ready, the last one stays, faded."""
        curve, others = self._shown = self._known.get(self._key, self._shown)
        moved = any(now[key] != self.baseline[key] for key in ("repeat", "waste"))
        points = [*others, pictures.point("now", now, ACCENT)]
        if self.baseline["repeat"] is not None:  # an audit sees only one epoch
            points.append(pictures.point("baseline" if moved else "", self.baseline, INK, True))
        return pictures.frontier(curve, points, 1 if self.has_frontier else 0.25)

    def _measure(self, corpus: Corpus, base: Balanced, key: _Key, found: dict[Any, Any]) -> None:
        """It stops between two plans once a control has moved, which makes a new key object."""
        if key is not self._key:
            return
        usual = usual_strategies(corpus, base.budget or usual_budget(corpus))
        del usual["Balanced"]
        ours = {x: dataclasses.replace(base, randomness=x) for x in _RANDOMNESS}
        for name, strategy in [*ours.items(), *usual.items()]:
            if key is not self._key:
                return
            with contextlib.suppress(WorkbenchError):  # an impossible setting is not drawn
                found[name] = found.get(name) or plan(corpus, strategy).metrics()
        others = [pictures.point(name, found[name]) for name in sorted(usual) if name in found]
        self._known[key] = [found[x] for x in ours if x in found], others

    def _in_thread(self, measure: Callable[[], None]) -> None:
        """So that a key press need not wait for a plan to end."""

        def done(future: "asyncio.Future[None]") -> None:
            future.result()
            if self.has_frontier:
                self._measured()

        with contextlib.suppress(RuntimeError):  # the loop is shutting down
            asyncio.get_running_loop().run_in_executor(None, measure).add_done_callback(done)
