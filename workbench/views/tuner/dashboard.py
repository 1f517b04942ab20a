"""The tuner: controls on the left, and what they do to an epoch on the right."""

import contextlib
import dataclasses
import functools
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

import workbench
from workbench.batching.advice import Advice, advise, resized, update_size, usual_packed
from workbench.batching.balanced import Balanced
from workbench.batching.compare import usual_budget, usual_strategies
from workbench.batching.plan import Plan, measured_plan
from workbench.batching.strategy import Strategy, require_strategy
from workbench.corpus.corpus import Corpus, mixture_of, model_of
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, plural, require_int
from workbench.features.lfr import checked_lfr
from workbench.files import PathLike
from workbench.models.build import as_model_sees
from workbench.views import headlines, html, pictures
from workbench.views.canvas import draw, new_figure, png
from workbench.views.chart import ACCENT, INK, Chart, shorten
from workbench.views.panel import Panel, aside, button, later, row, slider
from workbench.views.tuner.export import ExportTab, python_of, write_csv
from workbench.views.tuner.frontier import Frontier
from workbench.views.tuner.inspector import Inspector
from workbench.views.tuner.knobs import Knobs
from workbench.views.tuner.shares import Shares

if TYPE_CHECKING:
    from workbench.launching.run import Run

#: Up to this many items, the frontier is quick enough to come with each redraw.
_SMALL = 5000
#: How long the controls must rest before a larger corpus's frontier is measured.
_REST_SECONDS = 0.8


def tune(
    corpus: Corpus,
    strategy: Strategy | None = None,
    *,
    world_size: int = 1,
    lfr: tuple[int, int] = (1, 1),
    cost: CostModel | None = None,
    seed: int = 0,
    epoch: int = 0,
    model: Any = None,
) -> "Tuner":
    """Open a dashboard for tuning a corpus's batches. The arguments are its first setting.

    Args:
        strategy: by default, what suits the corpus, the model and the ranks, at a usual budget.
        lfr: (m, n), to stack m frames and advance by n.
        cost: from `wb.profile`, to show predicted hours and peak memory.
        model: from `wb.pretrained`, to show the tensors that it will get; or a preset or config.
    """
    pictures.sides_of(corpus)
    if cost is not None and not isinstance(cost, CostModel):
        raise WorkbenchError(f"cost must be a cost model from wb.profile, got {cost!r}")
    corpus, packs = as_model_sees(cost.counted(corpus) if cost and not model else corpus, model)
    if not isinstance(lfr, tuple | list) or len(lfr) != 2:
        raise WorkbenchError(f"lfr must be (m, n), as in (4, 3), got {lfr!r}")
    m, n, _ = checked_lfr(*lfr)
    if corpus.unit != "frames" and (m, n) != (1, 1):
        raise WorkbenchError(f"LFR stacks frames, but {corpus.name} holds tokens; leave lfr out")
    if (inputs := model_of(corpus)) and (m, n) != (1, 1):
        raise WorkbenchError(f"{inputs.name} makes its own features; leave lfr out")
    shared = {
        "m": slider("LFR stack m", m, 1, 10, tooltip="Frames stacked in a row."),
        "n": slider("LFR step n", n, 1, 10, tooltip="Frames from one row to the next."),
        "world_size": slider("ranks", require_int("world_size", world_size), 1, 64),
        "seed": slider("seed", require_int("seed", seed, 0), 0, 20),
        "epoch": slider("epoch", require_int("epoch", epoch, 0), 0, 20),
    }
    if corpus.unit != "frames" or inputs:
        del shared["m"], shared["n"]
    if strategy is not None:
        require_strategy(strategy)
        return Tuner(corpus, Advice(strategy, ""), shared, cost)
    return Tuner(
        corpus, advise(corpus, usual_budget(corpus), world_size, packs=packs), shared, cost
    )


class Tuner(Panel):
    """The widget that `tune` returns. Its properties follow the controls.

    A redraw runs within the control's own message. The browser sends a control's next value only
    once that is answered, and then only the newest, so dragging builds no queue.
    """

    def __init__(
        self,
        corpus: Corpus,
        opening: Advice,
        shared: dict[str, Any],
        cost: CostModel | None,
    ) -> None:
        self._corpus, self._cost, self._shared = corpus, cost, shared
        self._opening, strategy, budget = opening, opening.strategy, usual_budget(corpus)
        if not opening.reason:
            cap = strategy.for_corpus(corpus).input_cap
            budget = max(cap or budget, int(corpus.input_lengths.max()) + 1)
        starts = usual_strategies(corpus, budget)
        starts = {
            "Balanced": starts.pop("Balanced"),
            "Packed": usual_packed(corpus, budget),
        } | starts
        starts[kind := type(strategy).__name__] = strategy
        self._knobs = {name: Knobs(start, corpus, cost) for name, start in starts.items()}
        self._kind = widgets.Dropdown(
            options=list(starts), value=kind, description="strategy", layout={"width": "auto"}
        )
        self._shares = Shares(corpus) if mixture_of(corpus) else None
        self._frontier = Frontier(corpus)
        self._histogram = functools.cache(functools.partial(pictures.histogram, corpus))
        self._shown: Plan | None = None
        self._figures: list[headlines.Headline] = []
        self._baseline: dict[str, float] = {}
        self._baseline_metrics: dict[str, Any] = {}
        self._redraws = 0
        # JupyterLab may deliver the controls' messages on another thread than cells and timers.
        self._lock = threading.RLock()

        super().__init__(f"<tuner of {corpus.name}>", [self._lay_out()])
        own = [control for knobs in self._knobs.values() for control in knobs.controls.values()]
        own += self._shares.every if self._shares else []
        for control in (self._kind, *shared.values(), *own):
            control.observe(lambda _: self._redraw(), "value")
        self._tabs.observe(lambda _: self._draw_tab(), "selected_index")
        self._redraw()

    @property
    def controls(self) -> dict[str, Any]:
        """The widgets on show, by argument name. Setting a `.value` is the same as moving it."""
        own = self._knobs[self._kind.value].controls
        mixing = self._shares.controls if self._shares else {}
        return {"strategy": self._kind, **own, **self._shared, **mixing}

    @property
    def corpus(self) -> Corpus:
        """The corpus; for a mixture, with the shares on show."""
        return self._shares.read() if self._shares else self._corpus

    @property
    def strategy(self) -> Strategy:
        return self._knobs[self._kind.value].read().for_stride(self.lfr[1])

    @property
    def lfr(self) -> tuple[int, int]:
        m, n = (self._shared[name].value if name in self._shared else 1 for name in "mn")
        return m, n

    @property
    def plan(self) -> Plan:
        """The epoch on show. An impossible setting raises the error that the tuner shows."""
        options = {name: self._shared[name].value for name in ("world_size", "seed", "epoch")}
        wanted, shown = {"corpus": self.corpus, "strategy": self.strategy, **options}, self._shown
        if shown is not None and all(getattr(shown, k) == v for k, v in wanted.items()):
            return shown
        return measured_plan(**wanted)

    @property
    def code(self) -> str:
        """The setting as Python to paste."""
        return python_of(self.plan, self.lfr)

    def pin(self) -> None:
        """Make the setting on show the baseline that changes are measured against."""
        with self._lock:
            if self._shown is not None:
                self._set_baseline(self._shown)
                self._redraw()

    def launch(self, config: Any, **options: Any) -> "Run":
        """Train on the corpus with this strategy, rank count, seed and LFR; see `wb.launch`."""
        now = self.plan
        setting: dict[str, Any] = {"train": now.corpus, "strategy": now.strategy}
        setting |= {"nproc": now.world_size, "seed": now.seed, "lfr": self.lfr}
        return workbench.launch(config, **(setting | options))

    def to_csv(self, path: PathLike) -> Path:
        """Write each item's batch, step, rank, id, lengths and text, with no formulas."""
        return write_csv(self.plan, path)

    def _lay_out(self) -> Any:
        self._own, self._mixing = widgets.VBox(), widgets.VBox()
        self._tiles, self._notice, self._epoch, self._code, self._pinned = (
            widgets.HTML(layout={"margin": "2px 0"}) for _ in range(5)
        )
        self._inspector = Inspector(self._corpus.target_lengths is not None)
        self._export = ExportTab(self._corpus.unit)
        self._tabs = widgets.Tab(
            [self._epoch, self._inspector.box, self._export.box],
            titles=["Epoch", "Batch", "Export"],
            layout={"margin": "2px 0", "min_height": "380px"},
        )
        if self._shares:
            self._tabs.children += (self._shares.box,)
            self._tabs.set_title(3, "Mixture")
        size = f"{len(self._corpus):,} items"
        if inputs := model_of(self._corpus):
            size += f", counted for {inputs}"
        title = html.block(html.heading(shorten(self._corpus.name, 70)), html.note(size))
        shared = widgets.VBox(list(self._shared.values()), layout={"margin": "10px 0"})
        pin = button("Pin as baseline", self.pin, "Measure changes against this setting.")
        left = [widgets.HTML(title), self._kind, self._own, shared, self._mixing, pin, self._pinned]
        right = [self._tiles, self._notice, self._tabs, self._code]
        return widgets.HBox(
            [
                widgets.VBox(left, layout={"flex": "0 0 290px", "margin": "0 12px 0 0"}),
                widgets.VBox(right, layout={"flex": "1 1 520px", "min_width": "0"}),
            ],
            layout={"flex_flow": "row wrap"},
        )

    def _redraw(self) -> None:
        with self._lock:
            self._redraws += 1
            self._own.children = tuple(self._knobs[self._kind.value].controls.values())
            self._mixing.children = tuple(self._shares.controls.values()) if self._shares else ()
            try:
                self._show(self.plan)
            except WorkbenchError as error:
                self._say(html.alert(str(error)), stale=True)
            except Exception as error:
                # JupyterLab keeps a callback's traceback in its log console, where few look.
                self._say(html.alert(f"{type(error).__name__}: {error}"), stale=True)
                raise

    def _show(self, now: Plan) -> None:
        pictures.require_plan(now)
        self._figures = headlines.of_plan(now, self.lfr[1], self._cost)
        self._shown = now
        if not self._baseline:
            self._set_baseline(now)
        # Texts go first, so that the browser lays them out while the charts are made.
        self._tiles.value = html.tiles(self._figures, self._baseline)
        self._code.value = html.block(html.code(python_of(now, self.lfr)))
        cautions = " ".join(headlines.cautions(now))
        notice = html.alert(cautions) if cautions else html.note(headlines.closed_by(now))
        if now.strategy == self._opening.strategy and self._opening.reason:
            notice += html.note(self._opening.reason)
        if change := resized(self._baseline_update, update_size(now)):
            notice += html.note(change)
        self._say(notice)
        if now.corpus is not self._frontier.corpus:
            self._frontier = Frontier(now.corpus)
        self._aim_frontier()
        self._draw_tab()

    def _say(self, notice: str, *, stale: bool = False) -> None:
        """`stale` fades the figures, which are then those of the last setting that worked."""
        self._notice.value = html.block(notice)
        for part in (self._tiles, self._tabs, self._code):
            (part.add_class if stale else part.remove_class)("wb-stale")

    def _set_baseline(self, now: Plan) -> None:
        self._baseline = {figure.name: figure.value for figure in self._figures}
        self._baseline_metrics, self._baseline_update = now.metrics(), update_size(now)
        ranks = plural(now.world_size, "rank")
        self._pinned.value = html.block(html.note(f"Baseline: {now.strategy!r:.120} on {ranks}"))

    def _aim_frontier(self) -> None:
        # The frontier is that of Balanced's controls, even while another strategy is on show.
        with contextlib.suppress(WorkbenchError):
            if isinstance(balanced := self._knobs["Balanced"].read(), Balanced):
                self._frontier.aim(balanced)
        if self._frontier.settled:
            return
        resume = functools.partial(self._advance_frontier, self._redraws)
        if len(self._corpus) <= _SMALL or not later(_REST_SECONDS, resume):
            while self._frontier.advance():
                pass

    def _advance_frontier(self, redraws: int) -> None:
        with self._lock:
            if redraws != self._redraws:
                return
            if not self._frontier.settled:
                # On another thread, so that a key press need not wait for the step to end.
                aside(self._frontier.advance, functools.partial(self._advance_frontier, redraws))
            elif self._tabs.selected_index == 0:
                self._draw_tab()

    def _charts(self) -> list[Chart]:
        now, step = self._shown, self.lfr[1]
        lengths = [self._histogram(side, step) for side in pictures.sides_of(self._corpus)]
        if now is None:
            return lengths
        moved = any(now.metrics()[k] != self._baseline_metrics[k] for k in ("repeat", "waste"))
        points = [
            pictures.point("now", now.metrics(), ACCENT),
            pictures.point("baseline" if moved else "", self._baseline_metrics, INK, hollow=True),
        ]
        return [
            pictures.cells(now, step=step, count=14, columns=240),
            self._frontier.chart(points),
            *lengths,
            pictures.padding_by_batch(*pictures.batch_padding(now, step=step)),
            pictures.timeline(now, steps=12),
            pictures.updates(now, count=30),
        ]

    def _draw_tab(self) -> None:
        with self._lock:
            if self._shown is None:
                return
            if self._tabs.selected_index == 1:
                self._inspector.show(self._shown, self.lfr[1])
            elif self._tabs.selected_index == 2:
                self._export.show(self._shown, self.lfr)
            elif self._shares and self._tabs.selected_index == 3:
                self._shares.show(self._shown)
            else:
                cells, frontier, *lengths, by_batch, ranks, updates = self._charts()
                top = [(cells, 340), (updates, 240), (frontier, 250)]
                below = [(chart, 330 // len(lengths)) for chart in lengths]
                below += [(by_batch, 245), (ranks, 245)]
                self._epoch.value = row(top, 192) + row(below, 152)

    def _snapshot(self) -> bytes:
        if self._shown is None:
            return super()._snapshot()
        cells, frontier, inputs, *_, ranks, updates = self._charts()
        title = f"{type(self._shown.strategy).__name__}: {self._figures[0].value:.1%} padding"
        second = frontier if self._frontier.ready else inputs
        charts = dataclasses.replace(cells, title=title), second, updates, ranks
        figure, axes = new_figure(2, 2, (9, 4.6))
        for chart, ax in zip(charts, axes, strict=True):
            draw(chart, ax)
        return png(figure)
