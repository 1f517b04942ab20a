"""The tuner's setting as Python, as another toolkit's configuration, and as a spreadsheet."""

import itertools
from pathlib import Path

import ipywidgets as widgets
import numpy as np

import workbench
from workbench.batching.cost import CostModel
from workbench.batching.plan import Plan
from workbench.batching.table import Table
from workbench.errors import WorkbenchError
from workbench.files import PathLike, write_whole
from workbench.views import html
from workbench.views.panel import button

_TOOLKITS = {
    "Lhotse": "lhotse",
    "NeMo": "nemo",
    "ESPnet2": "espnet2",
    "SpeechBrain": "speechbrain",
    "fairseq": "fairseq",
}


def python_of(plan: Plan, lfr: tuple[int, int]) -> str:
    """Code that makes this plan again from `corpus`, and from `cost` if it has a cost model."""
    strategy = repr(plan.strategy)
    if isinstance(cost := getattr(plan.strategy, "cost", None), CostModel):
        strategy = strategy.replace(repr(cost), "cost")
    options = {"world_size": (plan.world_size, 1), "seed": (plan.seed, 0), "epoch": (plan.epoch, 0)}
    given = {k: f", {k}={value}" * (value != usual) for k, (value, usual) in options.items()}
    lines = [
        f"strategy = wb.{strategy}",
        f"plan = wb.plan(corpus, strategy{''.join(given.values())})",
    ]
    if lfr != (1, 1):
        lines.append(f"loader = wb.Loader(corpus, strategy, lfr={lfr}{given['seed']})")
    return "\n".join(lines)


def write_csv(plan: Plan, path: PathLike) -> Path:
    """A row for each item of the epoch, in order, with its batch, step and rank."""
    table = Table(plan.corpus.to_frame().iloc[plan.batches.flat()])
    batch = np.repeat(np.arange(len(plan)), plan.batches.sizes)
    places = batch, *np.divmod(batch, plan.world_size)
    for at, (name, values) in enumerate(zip(("batch", "step", "rank"), places, strict=True)):
        table.insert(at, name, values)
    # The byte-order mark tells Excel that this is UTF-8.
    write_whole(path, table.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"))
    return Path(path)


class Export:
    def __init__(self, unit: str) -> None:
        self._plan: Plan | None = None
        self.toolkit = widgets.ToggleButtons(
            options=_TOOLKITS,
            value="lhotse" if unit == "frames" else "fairseq",
            style={"button_width": "auto"},
        )
        self.save = button("Save as CSV", self._save, "Write every item's batch, step and rank.")
        self.snippet, self.saved = widgets.HTML(), widgets.HTML()
        self.box = widgets.VBox([self.toolkit, self.snippet, widgets.HBox([self.save, self.saved])])
        self.toolkit.observe(lambda _: self._plan and self.show(self._plan), "value")

    def show(self, plan: Plan) -> None:
        self._plan = plan
        try:
            setting = workbench.to_toolkit(
                plan.strategy, plan.corpus, self.toolkit.value, world_size=plan.world_size
            )
            parts = [html.code(setting.snippet), *(html.note(text) for text in setting.notes)]
        except WorkbenchError as error:
            parts = [html.alert(str(error))]
        self.snippet.value = html.block(*parts)

    def _save(self) -> None:
        if self._plan is None:
            return
        names = (Path(f"batches-{number}.csv") for number in itertools.count(1))
        try:
            path = write_csv(self._plan, next(name for name in names if not name.exists()))
            self.saved.value = html.block(html.note(f"Saved {path.resolve()}"))
        except WorkbenchError as error:
            self.saved.value = html.block(html.alert(str(error)))
