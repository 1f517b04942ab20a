"""The tuner's setting beside one that is pasted from another toolkit."""

from collections.abc import Callable

import ipywidgets as widgets
import pandas as pd

from workbench.batching.plan import Plan, measured_plan
from workbench.errors import WorkbenchError, plural
from workbench.toolkits.keys import from_toolkit
from workbench.views import headlines, html, pictures
from workbench.views.caught import alerts, caught_warnings
from workbench.views.headlines import Headline
from workbench.views.panel import button
from workbench.views.tuner.export import toolkit_buttons

_EXAMPLES = {
    "lhotse": "DynamicBucketingSampler(cuts, max_duration=200, num_buckets=30)",
    "nemo": "batch_duration: 200\nuse_bucketing: true\nnum_buckets: 30",
    "espnet2": "batch_type: length\nbatch_bins: 20000",
    "speechbrain": "max_batch_length: 200\nnum_buckets: 200",
    "fairseq": "--max-tokens 4096 --update-freq 2",
    "transformers": "--per_device_train_batch_size 16",
}


class Comparison:
    """`figures_of` gives a plan's row of the table, as it gives the tuner's tiles."""

    def __init__(self, unit: str, figures_of: Callable[[Plan], list[Headline]]) -> None:
        self._figures_of = figures_of
        self._now: Plan | None = None
        self._shown_above: list[str] = []
        self.toolkit, self.result = toolkit_buttons(unit), widgets.HTML()
        self.pasted = widgets.Textarea(continuous_update=False, rows=4, layout={"flex": "1"})
        # The box sends its text once it loses the focus, which a click on this brings about.
        compare = button("Compare", self._draw, "Plan the pasted setting on the same items.")
        self.box = widgets.VBox([self.toolkit, widgets.HBox([self.pasted, compare]), self.result])
        for control in (self.toolkit, self.pasted):
            control.observe(lambda _: self._draw(), "value")

    def show(self, now: Plan, shown_above: list[str]) -> None:
        """`shown_above` are the warnings that need not be repeated here."""
        self._now, self._shown_above = now, shown_above
        self._draw()

    def _draw(self) -> None:
        self.pasted.placeholder = _EXAMPLES[self.toolkit.value]
        if self._now is None or not self.pasted.value.strip():
            hint = "Paste a config, a command line or a sampler's call, to compare its batches."
            self.result.value = html.block(html.note(hint))
            return
        try:
            self.result.value = self._compared(self._now)
        except WorkbenchError as error:
            self.result.value = html.block(html.alert(str(error)))

    def _compared(self, ours: Plan) -> str:
        ranks = ours.world_size
        with caught_warnings():  # the setting's own table has these
            setting = from_toolkit(self.toolkit.value, self.pasted.value, world_size=ranks)
        with caught_warnings() as warned:
            theirs = measured_plan(
                ours.corpus, setting, world_size=ranks, seed=ours.seed, epoch=ours.epoch
            )
        pictures.require_plan(theirs)
        plans = {"tuner": ours, setting.title: theirs}
        rows = [
            {figure.name: figure.show(figure.value) for figure in self._figures_of(one)}
            for one in plans.values()
        ]
        table = pd.DataFrame(rows, index=pd.Index(list(plans), name="setting"))
        cautions = (html.alert(f"{setting.title}: {text}") for text in headlines.cautions(theirs))
        return html.block(
            html.table(table),
            html.note(f"Both on the same items and {plural(ranks, 'rank')}."),
            *cautions,
            alerts(text for text in warned if text not in self._shown_above),
            setting._repr_html_(),
        )
