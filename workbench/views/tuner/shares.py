"""Controls for a mixture's shares, and what they give."""

from typing import Any

import ipywidgets as widgets

from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus
from workbench.corpus.joining import mix
from workbench.views import groups, html
from workbench.views.chart import shorten
from workbench.views.number import Number
from workbench.views.panel import row

_ONCE, _TEMPERATURE, _WEIGHTS = "each item once", "temperature", "weights"


class Shares:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus, mixture = corpus, corpus.require_mixture()
        self._setting = mixture.setting
        first = mixture.weights or [float(f"{x:.3g}") for x in corpus.shares()["share_of_epoch"]]
        self._weights = {
            name: Number(
                shorten(name, 14), float(weight), 0, max(1, *first), f"The weight of {name}."
            )
            for name, weight in zip(mixture.names, first, strict=True)
        }
        tooltip = "1 keeps the corpora's own shares; higher evens them out."
        self._temperature = Number("temperature", float(mixture.temperature or 1), 1, 11, tooltip)
        self._by = widgets.Dropdown(
            options=[_ONCE, _TEMPERATURE, _WEIGHTS],
            value=mixture.setting.partition("=")[0] or _ONCE,
            description="mix by",
            layout={"width": "auto"},
        )
        self.every = [self._by, self._temperature, *self._weights.values()]
        self._epochs = widgets.BoundedIntText(10, min=1, max=10**6, description="run's epochs")
        self._shown = widgets.HTML()
        self._plan: Plan | None = None
        self._epochs.observe(lambda _: self.show(self._plan), "value")
        self.box = widgets.VBox([self._epochs, self._shown])

    @property
    def controls(self) -> dict[str, Any]:
        own = {
            _TEMPERATURE: {"temperature": self._temperature},
            _WEIGHTS: {f"weight {name}": control for name, control in self._weights.items()},
        }
        return {"mix_by": self._by, **own.get(self._by.value, {})}

    def read(self) -> Corpus:
        """The same object for as long as the setting is the same."""
        weights = {name: control.value for name, control in self._weights.items()}
        mixed = mix(
            self._corpus,
            weights=weights if self._by.value == _WEIGHTS else None,
            temperature=self._temperature.value if self._by.value == _TEMPERATURE else None,
        )
        setting = mixed.require_mixture().setting
        if setting != self._setting:
            self._corpus, self._setting = mixed, setting
        return self._corpus

    def show(self, plan: Plan | None) -> None:
        if plan is not None:
            self._plan, epochs = plan, self._epochs.value
            table = plan.shares(epochs)
            charts = [(chart, 200) for chart in groups.shares(table, epochs)]
            self._shown.value = row(charts, 85 + 30 * len(table)) + html.block(html.table(table))
