"""The tuner: controls on the left, and what they do to an epoch on the right."""

import contextlib
import dataclasses
import math
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

import workbench
from workbench.augmentation.augment import Augment, require_augment
from workbench.batching.advice import advise, resized, update_size
from workbench.batching.balanced import Balanced
from workbench.batching.baseline import Baseline
from workbench.batching.compare import usual_budget
from workbench.batching.plan import Plan, measured_plan
from workbench.batching.strategy import Strategy, require_strategy
from workbench.corpus.corpus import Corpus
from workbench.costs.model import CostModel, length_factors
from workbench.errors import WorkbenchError, cause_of, plural, require_int
from workbench.features.lfr import checked_lfr
from workbench.files import PathLike
from workbench.models.build import as_model_sees, config_and_model
from workbench.preparing.augmenting import audio_augment_of
from workbench.units import format_bytes, format_seconds
from workbench.views import headlines, html, pictures
from workbench.views.chart import Chart, shorten
from workbench.views.corpus_charts import sides_of
from workbench.views.headlines import Headline
from workbench.views.panel import Number, Panel, alerts, button, caught_warnings
from workbench.views.snippets import Given, Setting, Snippets, given_to_tune, launch_options
from workbench.views.tuner.choice import Choice
from workbench.views.tuner.epoch import EpochTab
from workbench.views.tuner.export import CompareTab, ExportTab, write_csv
from workbench.views.tuner.inspector import Inspector
from workbench.views.tuner.selection import LengthLimits, Shares

if TYPE_CHECKING:
    from workbench.launching.run import Run


def tune(
    corpus: Corpus | Baseline,
    strategy: Strategy | None = None,
    *,
    world_size: int | None = None,
    lfr: tuple[int, int] | None = None,
    cost: CostModel | None = None,
    seed: int = 0,
    epoch: int = 0,
    model: Any = None,
    augment: Augment | None = None,
    baseline: Baseline | None = None,
) -> "Tuner":
    """Open a dashboard for tuning a corpus's batches. The arguments are its first setting.

    The code that the tuner shows gets them back from `wb.tune.given(label)`.

    Args:
        strategy: by default, what suits the corpus, the model and the ranks, at a usual budget.
        world_size: by default 1, or the ranks that another toolkit's setting is for.
        lfr: (m, n), to stack m frames and advance by n. By default that of the `model`, or else
            the one that `cost` was measured at.
        cost: from `wb.profile`, to show predicted hours and peak memory. By default the strategy's.
        model: from `wb.pretrained`, to show the tensors that it will get; or a preset or config.
            The tuner's `launch` trains it.
        augment: to plan with its speeds, and play items with its noise. By default that of the
            `model`, if it changes the audio.
        baseline: from `wb.audit`, to measure changes against that loader. It may also stand for
            the corpus, which is then the items that it sampled.
    """
    if isinstance(corpus, Baseline):
        baseline, strategy = corpus, strategy or corpus.strategy
        corpus = corpus.corpus
    if not isinstance(baseline, Baseline | None):
        raise WorkbenchError(f"baseline must be the result of wb.audit, got {baseline!r:.60}")
    if world_size is None and baseline:
        world_size = baseline.world_size
    sides_of(corpus)
    if cost is not None and not isinstance(cost, CostModel):
        raise WorkbenchError(f"cost must be a cost model from wb.profile, got {cost!r}")
    if cost is None and isinstance(strategy, Balanced) and isinstance(strategy.cost, CostModel):
        cost = strategy.cost
    corpus, packs = as_model_sees(cost.counted(corpus) if cost and model is None else corpus, model)
    if cost:
        cost.require_unit(corpus)
    if world_size is None:
        world_size = getattr(strategy, "world_size", 1)
    world_size = require_int("world_size", world_size)
    stacks = corpus.unit == "frames" and not corpus.model
    if lfr is None and stacks and model is not None:
        lfr = checked_lfr(*config_and_model(model, None)[0].features.lfr)[:2]
    elif lfr is None:
        lfr = cost.lfr if stacks and cost and cost.lfr else (1, 1)
    if not isinstance(lfr, tuple | list) or len(lfr) != 2:
        raise WorkbenchError(f"lfr must be (m, n), as in (4, 3), got {lfr!r}")
    m, n, _ = checked_lfr(*lfr)
    if not stacks and (m, n) != (1, 1):
        why = f"{corpus.model.name} makes its own inputs" if corpus.model else "these are tokens"
        raise WorkbenchError(f"LFR stacks frames, but {why}; leave lfr out")
    shared = {
        "m": Number("LFR stack m", m, 1, 10, "Frames stacked in a row."),
        "n": Number("LFR step n", n, 1, 10, "Frames from one row to the next."),
        "world_size": Number("ranks", world_size, 1, 64),
        "seed": Number("seed", require_int("seed", seed, 0), 0, 20),
        "epoch": Number("epoch", require_int("epoch", epoch, 0), 0, 20),
    }
    if not stacks:
        del shared["m"], shared["n"]
    reason = ""
    if strategy is None:
        strategy, reason = advise(corpus, usual_budget(corpus), world_size, packs=packs)
    require_strategy(strategy)
    if augment is None and model is not None:
        augment = audio_augment_of(config_and_model(model, None)[0])
    require_augment(augment, corpus)
    return Tuner(Given(corpus, strategy, (m, n), cost, model, augment), reason, shared, baseline)


tune.given = given_to_tune  # type: ignore[attr-defined]


class Tuner(Panel):
    """The widget that `tune` returns. Its properties follow the controls.

    A redraw runs within the control's own message. The browser sends a control's next value only
    once that is answered, and then only the newest, so dragging builds no queue.
    """

    def __init__(
        self, given: Given, reason: str, shared: dict[str, Any], audited: Baseline | None
    ) -> None:
        """`reason` says why the given strategy is recommended, if it is."""
        corpus = given.corpus
        self._corpus, self._given, self._reason, self._shared = corpus, given, reason, shared
        self._snippets = Snippets(given)
        # JupyterLab may deliver the controls' messages on another thread than cells and timers.
        self._lock = threading.RLock()
        self._limits = LengthLimits(corpus)
        self._shares = Shares(corpus) if corpus.mixture else None
        self._choice = Choice(given.strategy, given.cost, self._scope)
        self._measured_lfr = (given.cost and given.cost.lfr) or given.lfr
        #: The last setting that was possible.
        self._shown: Setting | None = None
        self._figures: list[Headline] = []
        self._baseline: dict[str, float] = {}

        super().__init__(f"<tuner of {corpus.name}>", [self._lay_out()])
        every = [*self._choice.every, *self._limits.controls.values(), *shared.values()]
        for control in (*every, *(self._shares.every if self._shares else ())):
            control.observe(lambda _: self._redraw(), "value")
        of_tabs = [self._export.toolkit, self._comparison.toolkit, self._comparison.pasted]
        for control in (*of_tabs, *([self._shares.epochs] if self._shares else ())):
            control.observe(lambda _: self._draw_tab(), "value")
        self._tabs.observe(lambda _: self._draw_tab(), "selected_index")
        if audited:
            self._set_audited_baseline(audited, shared["world_size"].value)
        self._redraw()
        if self._shown is None:  # the lengths show what would fit
            self._tabs.selected_index = self._tabs.titles.index("Lengths")

    @property
    def controls(self) -> dict[str, Any]:
        """The widgets on show, by argument name. Setting a `.value` is the same as moving it."""
        return {
            "strategy": self._choice.kind,
            **self._choice.controls,
            **self._limits.controls,
            **self._shared,
            **(self._shares.controls if self._shares else {}),
            "toolkit": self._comparison.toolkit,
            "pasted": self._comparison.pasted,
        }

    @property
    def corpus(self) -> Corpus:
        """The items within the length limits; for a mixture, with the shares on show."""
        return self._limits.select(self._shares.read() if self._shares else self._corpus)

    @property
    def strategy(self) -> Strategy:
        return self._at_lfr(self._choice.read(), self.lfr)

    @property
    def lfr(self) -> tuple[int, int]:
        return checked_lfr(*(self._shared[x].value if x in self._shared else 1 for x in "mn"))[:2]

    @property
    def plan(self) -> Plan:
        """The epoch on show. An impossible setting raises the error that the tuner shows."""
        options = {name: self._shared[name].value for name in ("world_size", "seed", "epoch")}
        corpus, strategy = self.corpus, self.strategy
        wanted = {"recorded": corpus, "strategy": strategy, **options}
        if self._shown and all(getattr(self._shown.plan, k) == v for k, v in wanted.items()):
            return self._shown.plan
        require_int("epoch", options["epoch"], 0)
        return measured_plan(corpus, strategy, augment=self._given.augment, **options)

    @property
    def code(self) -> str:
        """The setting as Python to paste."""
        return self._snippets.plan(self._setting())

    def pin(self) -> None:
        """Make the setting on show the baseline that changes are measured against."""
        with self._lock:
            if self._shown is not None:
                self._set_baseline(self._shown.plan)
                self._redraw()

    def launch(self, config: Any = None, **options: Any) -> "Run":
        """Train on the corpus with this strategy, rank count, seed and LFR; see `wb.launch`.

        Without a `config`, it trains the `model` that `wb.tune` was given.
        """
        if config is None:
            config = self._given.model
        if config is None:
            raise WorkbenchError(
                'nothing to train: name a model, preset or config, as in tuner.launch("tiny-ctc"), '
                "or give wb.tune a model="
            )
        setting = self._setting()
        own = {"train": setting.plan.recorded, "strategy": self.strategy, **launch_options(setting)}
        if self._given.augment:
            own["augment"] = self._given.augment
        if options.get("lfr") is not None:
            own["strategy"] = self._at_lfr(self._choice.read(), checked_lfr(*options["lfr"])[:2])
        if "set" in own:
            options["set"] = {**own["set"], **(options.get("set") or {})}
        return workbench.launch(config, **(own | options))

    def to_csv(self, path: PathLike) -> Path:
        """Write each item's batch, step, rank, id, lengths and text, with no formulas."""
        return write_csv(self.plan, path)

    def _setting(self) -> Setting:
        return Setting(self.plan, self.lfr, self._limits.limits)

    def _at_lfr(self, strategy: Strategy, lfr: tuple[int, int]) -> Strategy:
        """With its items aligned, and its cap on memory held, for this LFR."""
        if isinstance(strategy, Balanced) and strategy.memory is not None:
            assert isinstance(strategy.cost, CostModel)
            cost = strategy.cost.at_lfr(lfr, self._given.lfr)
            strategy = dataclasses.replace(strategy, cost=cost)
        return strategy.for_stride(lfr[1])

    def _scope(self) -> tuple[Corpus, int]:
        return self.corpus, require_int("ranks", self._shared["world_size"].value)

    def _lay_out(self) -> Any:
        self._own, self._mixing = widgets.VBox(), widgets.VBox()
        self._tiles, self._notice, self._code, self._pinned = (
            widgets.HTML(layout={"margin": "2px 0"}) for _ in range(4)
        )
        self._epoch = EpochTab(self._limits, self._frontier_measured)
        self._inspector = Inspector(self._corpus.target_lengths is not None)
        self._export = ExportTab(self._corpus.unit, self.to_csv, self._snippets)
        self._comparison = CompareTab(self._corpus.unit, self._figures_of)
        #: By title. Each has a widget, `box`, and a method that draws in it, `show`.
        self._parts: dict[str, Any] = {
            "Epoch": self._epoch,
            "Batch": self._inspector,
            "Export": self._export,
            **({"Mixture": self._shares} if self._shares else {}),
            "Lengths": self._limits,
            "Compare": self._comparison,
        }
        boxes = [tab.box for tab in self._parts.values()]
        layout = {"margin": "2px 0", "min_height": "380px"}
        self._tabs = widgets.Tab(boxes, titles=list(self._parts), layout=layout)

        size = plural(len(self._corpus), "item")
        if inputs := self._corpus.model:
            size += f", counted for {inputs}"
        self._title = html.heading(shorten(self._corpus.name, 70), size)
        shared = [*self._limits.controls.values(), *self._shared.values()]
        self._pin = button("Pin as baseline", self.pin, "Measure changes against this setting.")
        left = [
            widgets.HTML(html.block(self._title)),
            self._choice.kind,
            self._own,
            widgets.VBox(shared, layout={"margin": "8px 0 4px"}),
            self._mixing,
            self._pin,
            self._pinned,
        ]
        controls = widgets.VBox(left, layout={"flex": "0 0 280px", "margin": "0 10px 0 0"})
        controls.add_class("wb-controls")
        right = [self._tiles, self._notice, self._tabs, self._code]
        return widgets.HBox(
            [controls, widgets.VBox(right, layout={"flex": "1 1 520px", "min_width": "0"})],
            layout={"flex_flow": "row wrap"},
        )

    def _redraw(self) -> None:
        if self._choice.carrying:
            return
        with self._lock:
            self._own.children = tuple(self._choice.controls.values())
            self._mixing.children = tuple(self._shares.controls.values()) if self._shares else ()
            try:
                self._show()
            except Exception as error:
                # JupyterLab keeps a callback's traceback in its log console, where few look.
                self._show_notice(html.alert(cause_of(error)), stale=True)
                if not isinstance(error, WorkbenchError):
                    raise

    def _figures_of(self, now: Setting) -> list[Headline]:
        """At another LFR than the profile's, a prediction is the geometric middle of its range."""
        figures, cost = headlines.of_plan(now.plan, now.lfr[1]), self._given.cost
        if cost is None:
            return figures
        cost = cost.scaled(math.prod(length_factors(self._measured_lfr, now.lfr)) ** 0.5)
        about = "" if now.lfr == self._measured_lfr else "roughly", "As the cost model predicts."
        time = Headline("epoch time", cost.seconds(now.plan), format_seconds, *about)
        memory = Headline("peak memory", cost.peak_bytes(now.plan), format_bytes, *about)
        return [*figures, time, memory]

    def _scaling_caution(self, now: Setting) -> str:
        cost, measured = self._given.cost, self._measured_lfr
        if cost is None or now.lfr == measured:
            return ""
        factors = length_factors(measured, now.lfr)
        least, most = (format_bytes(cost.scaled(k).peak_bytes(now.plan)) for k in factors)
        memory = least if least == most else f"{least} to {most}, and a cap allows for the most"
        return (
            f"Time and memory count as measured at LFR {measured}, and are scaled to {now.lfr}; "
            f"memory may be {memory}. Profile the model at this LFR to be sure."
        )

    def _show(self) -> None:
        with caught_warnings() as warned:
            setting = self._setting()
            now = setting.plan
            if self._shown and now is self._shown.plan:
                warned[:] = self._shown.warnings
            elif now.corpus.model:
                now.corpus.model.warn_of(now.corpus)
        pictures.require_plan(now)
        self._shown = setting = setting._replace(warnings=warned)
        self._figures = self._figures_of(setting)
        if not self._baseline:
            self._set_baseline(now)
        # Texts go first, so that the browser lays them out while the charts are made.
        self._tiles.value = html.tiles(self._figures, self._baseline)
        self._code.value = html.block(html.code(self._snippets.plan(setting)))
        cautions = [*headlines.cautions(now), self._limits.remark(), self._scaling_caution(setting)]
        remarks = [
            "" if any(cautions) else headlines.closed_by(now),
            self._choice.remark(now),
            self._reason if now.strategy == self._given.strategy else "",
            resized(self._baseline_update, update_size(now)),
        ]
        notice = html.alert(" ".join(filter(None, cautions))) if any(cautions) else ""
        notice += alerts(setting.warnings)
        self._show_notice(notice + "".join(html.note(text) for text in remarks if text))
        # The frontier is that of Balanced's controls, even while another strategy is on show.
        with caught_warnings(), contextlib.suppress(WorkbenchError):
            balanced = self._at_lfr(self._choice.knobs["Balanced"].read(), setting.lfr)
            if isinstance(balanced, Balanced):
                self._epoch.aim(now.corpus, balanced)
        self._draw_tab()

    def _show_notice(self, notice: str, *, stale: bool = False) -> None:
        """`stale` fades the figures, which are then those of the last setting that worked."""
        self._notice.value = html.block(notice)
        self._pin.disabled = stale
        faded = [self._tiles, self._code, self._epoch.box, self._inspector.box]
        faded += [self._export.result, self._comparison.result]
        for part in (*faded, *([self._shares.box] if self._shares else ())):
            (part.add_class if stale else part.remove_class)("wb-stale")
        if stale and self._open_tab is self._limits:
            self._draw_tab()
        self._save_soon()

    def _set_baseline(self, now: Plan) -> None:
        self._baseline = {figure.name: figure.value for figure in self._figures}
        self._epoch.baseline, self._baseline_update = now.metrics(), update_size(now)
        ranks = plural(now.world_size, "rank")
        self._pinned.value = html.block(html.note(f"Baseline: {now.strategy!r:.120} on {ranks}"))

    def _set_audited_baseline(self, audited: Baseline, world_size: int) -> None:
        metrics = audited.metrics(world_size, len(self._corpus))
        known = (key for key in headlines.NAMES if metrics[key] is not None)
        self._baseline = {headlines.NAMES[key]: metrics[key] for key in known}
        self._epoch.baseline, self._baseline_update = metrics, audited.update_size(world_size)
        ranks = plural(world_size, "rank")
        self._pinned.value = html.block(html.note(f"Baseline: your loader on {ranks}"))

    @property
    def _open_tab(self) -> Any:
        return [*self._parts.values()][self._tabs.selected_index or 0]

    def _frontier_measured(self) -> None:
        if self._open_tab is self._epoch:
            self._draw_tab()
        self._save_soon()

    def _draw_tab(self) -> None:
        with self._lock:
            if self._open_tab is self._limits:  # it needs no plan, nor a possible setting
                with contextlib.suppress(WorkbenchError):
                    self._limits.show(self.lfr[1])
            elif self._shown:
                self._open_tab.show(self._shown)

    def _saved(self) -> tuple[str, list[Chart]]:
        with self._lock:
            top = f"{self._title}{html.tiles(self._figures)}{self._notice.value}{self._code.value}"
            now = self._shown
            if now is None:
                return top, [self._limits.chart("input", 1, (0, 0))]
            cells, frontier, updates, by_batch, last = self._epoch.charts(now)
            title = f"{type(now.plan.strategy).__name__}: {self._figures[0].value:.1%} padding"
            second = frontier if self._epoch.has_frontier else by_batch
            return top, [dataclasses.replace(cells, title=title), second, updates, last]
