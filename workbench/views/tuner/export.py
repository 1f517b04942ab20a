"""The tuner's tabs for other toolkits: its setting in their terms, and one of theirs beside it."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd

import workbench
from workbench.batching.plan import Plan, measured_plan
from workbench.errors import WorkbenchError, plural
from workbench.files import PathLike, write_whole
from workbench.table import Table
from workbench.toolkits.keys import from_toolkit
from workbench.views import headlines, html, pictures
from workbench.views.headlines import Headline
from workbench.views.panel import attempted, button, caught_warnings
from workbench.views.snippets import Setting, Snippets

_TOOLKITS = {
    "Lhotse": "lhotse",
    "NeMo": "nemo",
    "ESPnet2": "espnet2",
    "SpeechBrain": "speechbrain",
    "fairseq": "fairseq",
    "transformers": "transformers",
}
_EXAMPLES = {
    "lhotse": "DynamicBucketingSampler(cuts, max_duration=200, num_buckets=30)",
    "nemo": "batch_duration: 200\nuse_bucketing: true\nnum_buckets: 30",
    "espnet2": "batch_type: length\nbatch_bins: 20000",
    "speechbrain": "max_batch_length: 200\nnum_buckets: 200",
    "fairseq": "--max-tokens 4096 --update-freq 2",
    "transformers": "--per_device_train_batch_size 16",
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


def _toolkit_buttons(unit: str) -> Any:
    usual = "lhotse" if unit == "frames" else "fairseq"
    return widgets.ToggleButtons(options=_TOOLKITS, value=usual, style={"button_width": "auto"})


class ExportTab:
    """`to_csv` is the tuner's, which refuses an impossible setting."""

    def __init__(self, unit: str, to_csv: Callable[[Path], Path], snippets: Snippets) -> None:
        self._to_csv, self._snippets, self.toolkit = to_csv, snippets, _toolkit_buttons(unit)
        save = button("Save as CSV", self._save, "Write every item's batch, step and rank.")
        self.result, self._saved = widgets.HTML(), widgets.HTML()
        top = widgets.HBox([self.toolkit, save], layout={"justify_content": "space-between"})
        self.box = widgets.VBox([top, self._saved, self.result])

    def show(self, now: Setting) -> None:
        code = html.code(self._snippets.launch(now))
        if now.plan.corpus.kind is None:
            code = html.note("This corpus holds lengths only. To train, read its audio or text.")
        exported = attempted(lambda: self._exported(now), now.warnings)
        self.result.value = exported + html.block(html.heading("Train here"), code)
        self._saved.value = ""

    def _exported(self, now: Setting) -> Iterator[str]:
        plan, toolkit = now.plan, self.toolkit.value
        export = workbench.to_toolkit(plan.strategy, plan.corpus, toolkit, **_epoch(plan))
        yield html.code(export.snippet)
        yield html.note(export.summary) if export.fits else html.alert(export.summary)
        yield from map(html.note, export.notes)
        if any(now.limits):
            caution = "The length limits are not part of this setting: drop those items there too."
            yield html.alert(caution)

    def _save(self) -> None:
        names = (Path(f"batches-{number}.csv") for number in itertools.count(1))
        try:
            path = self._to_csv(next(name for name in names if not name.exists()))
            self._saved.value = html.block(html.note(f"Saved {path.resolve()}"))
        except WorkbenchError as error:
            self._saved.value = html.block(html.alert(f"Nothing was saved: {error}"))


class CompareTab:
    """`figures_of` gives a setting's row of the table, as it gives the tuner's tiles."""

    def __init__(self, unit: str, figures_of: Callable[[Setting], list[Headline]]) -> None:
        self._figures_of = figures_of
        self.toolkit, self.result = _toolkit_buttons(unit), widgets.HTML()
        self.pasted = widgets.Textarea(continuous_update=False, rows=4, layout={"flex": "1"})
        # The box sends its text once it loses the focus, which a click on this brings about.
        compare = button("Compare", lambda: None, "Plan the pasted setting on the same items.")
        self.box = widgets.VBox([self.toolkit, widgets.HBox([self.pasted, compare]), self.result])

    def show(self, now: Setting) -> None:
        self.pasted.placeholder = _EXAMPLES[self.toolkit.value]
        self.result.value = attempted(lambda: self._compared(now), now.warnings)

    def _compared(self, now: Setting) -> list[str]:
        if not self.pasted.value.strip():
            return [html.note("Paste a config, a command line or a sampler's call, to compare it.")]
        ranks = now.plan.world_size
        with caught_warnings():  # the setting's own table has these
            pasted = from_toolkit(self.toolkit.value, self.pasted.value, world_size=ranks)
        theirs = measured_plan(now.plan.corpus, pasted, **_epoch(now.plan))
        pictures.require_plan(theirs)
        rows = [
            {figure.name: figure.show(figure.value) for figure in self._figures_of(one)}
            for one in (now, now._replace(plan=theirs))
        ]
        return [
            html.table(pd.DataFrame(rows, pd.Index(["tuner", pasted.title], name="setting"))),
            html.note(f"Both on the same items and {plural(ranks, 'rank')}."),
            *(html.alert(f"{pasted.title}: {text}") for text in headlines.cautions(theirs)),
            pasted._repr_html_(),
        ]


def _epoch(plan: Plan) -> dict[str, Any]:
    return {"world_size": plan.world_size, "seed": plan.seed, "epoch": plan.epoch}
