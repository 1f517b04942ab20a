"""The tuner's setting as another toolkit's configuration, and as a spreadsheet."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np

import workbench
from workbench.batching.plan import Plan
from workbench.errors import WorkbenchError
from workbench.files import PathLike, write_whole
from workbench.table import Table
from workbench.views import html
from workbench.views.caught import alerts, caught_warnings
from workbench.views.panel import button
from workbench.views.snippets import Setting, Snippets

_TOOLKITS = {
    "Lhotse": "lhotse",
    "NeMo": "nemo",
    "ESPnet2": "espnet2",
    "SpeechBrain": "speechbrain",
    "fairseq": "fairseq",
    "transformers": "transformers",
}


def write_csv(plan: Plan, path: PathLike) -> Path:
    """A row for each item of the epoch, in order, with its batch, step, rank and any packed row."""
    table = Table(plan.corpus.to_frame().iloc[plan.batches.flat()])
    batch = np.repeat(np.arange(len(plan)), plan.batches.sizes)
    places = {"batch": batch, "step": batch // plan.world_size, "rank": batch % plan.world_size}
    if plan.strategy.packs:
        rows = map(plan.batches.row_of, range(len(plan)))
        places["row"] = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
    for at, (name, values) in enumerate(places.items()):
        table = table.rename(columns={name: f"{name}_column"})
        table.insert(at, name, values)
    # The byte-order mark tells Excel that this is UTF-8.
    write_whole(path, table.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"))
    return Path(path)


def _exported(plan: Plan, toolkit: str) -> list[str]:
    epoch = {"world_size": plan.world_size, "seed": plan.seed, "epoch": plan.epoch}
    export = workbench.to_toolkit(plan.strategy, plan.corpus, toolkit, **epoch)
    summary = html.note(export.summary) if export.fits else html.alert(export.summary)
    return [html.code(export.snippet), summary, *map(html.note, export.notes)]


def toolkit_buttons(unit: str) -> Any:
    usual = "lhotse" if unit == "frames" else "fairseq"
    return widgets.ToggleButtons(options=_TOOLKITS, value=usual, style={"button_width": "auto"})


class ExportTab:
    """`to_csv` is the tuner's, which refuses an impossible setting."""

    def __init__(self, unit: str, to_csv: Callable[[Path], Path], snippets: Snippets) -> None:
        self._setting: Setting | None = None
        self._shown_above: list[str] = []
        self._snippets = snippets
        self._to_csv, self.toolkit = to_csv, toolkit_buttons(unit)
        self.save = button("Save as CSV", self._save, "Write every item's batch, step and rank.")
        self.snippet, self.launch, self.saved = widgets.HTML(), widgets.HTML(), widgets.HTML()
        top = widgets.HBox([self.toolkit, self.save], layout={"justify_content": "space-between"})
        self.box = widgets.VBox([top, self.saved, self.snippet, self.launch])
        self.toolkit.observe(lambda _: self._show_snippet(), "value")

    def show(self, setting: Setting, shown_above: list[str]) -> None:
        """`shown_above` are the warnings that need not be repeated here."""
        self._setting, self._shown_above, self.saved.value = setting, shown_above, ""
        code = html.code(self._snippets.launch(setting))
        if setting.plan.corpus.kind is None:
            code = html.note("This corpus holds lengths only. To train, read its audio or text.")
        self.launch.value = html.block(html.heading("Train here"), code)
        self._show_snippet()

    def _show_snippet(self) -> None:
        if self._setting is None:
            return
        plan, _, limits = self._setting
        with caught_warnings() as warned:
            try:
                parts = _exported(plan, self.toolkit.value)
            except WorkbenchError as error:
                parts = [html.alert(str(error))]
        parts.append(alerts(text for text in warned if text not in self._shown_above))
        if any(limits):
            caution = "The length limits are not part of this setting: drop those items there too."
            parts.append(html.alert(caution))
        self.snippet.value = html.block(*parts)

    def _save(self) -> None:
        names = (Path(f"batches-{number}.csv") for number in itertools.count(1))
        try:
            path = self._to_csv(next(name for name in names if not name.exists()))
            self.saved.value = html.block(html.note(f"Saved {path.resolve()}"))
        except WorkbenchError as error:
            self.saved.value = html.block(html.alert(f"Nothing was saved: {error}"))
