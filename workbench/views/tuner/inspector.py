"""The tuner's view of one batch: its cells, its items, and one item's text, picture and sound."""

import contextlib
import functools

import ipywidgets as widgets

from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.loading.clips import clip_of
from workbench.loading.rows import example_with
from workbench.models.pretrained.causal.task import is_prompted
from workbench.views import html, media, pictures
from workbench.views.chart import shorten
from workbench.views.corpus_charts import sides_of
from workbench.views.panel import Number, alerts, button, caught_warnings, row
from workbench.views.snippets import Setting

_WORST = {
    "Most padded": "the most padded input cells",
    "n·T": "the most input cells",
    "n·T²": "the most attention",
    "n·T·U": "the largest transducer lattice",
    "n": "the most items",
}


class Inspector:
    def __init__(self, has_targets: bool) -> None:
        self._plan: Plan | None = None
        self._step = 1
        self._filling = False
        #: The id of the item on show, which stays picked for as long as it is in the batch.
        self._picked = ""
        self.batch = Number("batch", 0, 0, 0, bounded=True)
        self.batch.layout.flex, self.batch.slider.style.description_width = "1", "36px"
        self.item = widgets.Select(layout={"width": "auto", "height": "86px", "margin": "2px 0"})
        jumps = [
            button(by, functools.partial(self._jump, by), f"Go to the batch with {what}.")
            for by, what in _WORST.items()
            if has_targets or by != "n·T·U"
        ]
        self.cells, self.about = widgets.HTML(), widgets.HTML()
        self.spectrogram = widgets.Image(layout={"height": "64px", "flex": "1", "min_width": "0"})
        self.spectrogram.add_class("wb-spectrogram")
        self.audio = widgets.Audio(format="wav", autoplay=False, loop=False)
        self.audio.layout = {"width": "250px", "height": "36px", "align_self": "center"}
        top = widgets.HBox([self.batch, widgets.Label("Worst:"), *jumps])
        media_row = widgets.HBox([self.spectrogram, self.audio])
        self.box = widgets.VBox([top, self.cells, self.item, self.about, media_row])
        self.batch.observe(lambda _: self._show_batch(), "value")
        self.item.observe(lambda _: self._show_item(), "value")

    def show(self, now: Setting) -> None:
        plan, lfr_step = now.plan, now.lfr[1]
        if (plan, lfr_step) == (self._plan, self._step):
            return
        self._plan, self._step, self._filling = plan, lfr_step, True
        self.batch.end_at(len(plan) - 1)
        if isinstance(self.batch.value, int):
            self.batch.value = min(self.batch.value, len(plan) - 1)
        self._filling = False
        self._show_batch()

    def _jump(self, by: str) -> None:
        if self._plan is not None and by == "Most padded":
            self.batch.value = int(pictures.batch_padding(self._plan)[0].argmax())
        elif self._plan is not None:
            self.batch.value = int(self._plan.worst()["batch"][by])

    def _show_batch(self) -> None:
        if self._plan is None or self._filling:
            return
        try:
            corpus, members = self._plan.corpus, pictures.as_drawn(self._plan, self.batch.value)
        except WorkbenchError as error:
            self.cells.value, self.item.options = html.block(html.alert(str(error))), []
            return
        self._filling = True
        with self.item.hold_sync():
            self.item.options = [(_line(corpus, i), i) for i in members.tolist()]
            self.item.index = int((corpus.ids[members] == self._picked).argmax())
        self._filling = False
        self._show_item()

    def _show_item(self) -> None:
        if self._plan is None or self._filling or self.item.value is None:
            return
        plan, b, i = self._plan, self.batch.value, self.item.value
        corpus, sides = plan.corpus, sides_of(plan.corpus)
        drawn, self._picked = [], corpus.ids[i]
        for side in sides:
            chart = pictures.batch(plan, b, side, self._step, named=0)
            pointer = pictures.pointer(plan, b, self.item.index, side, self._step)
            drawn.append((chart.with_marks(pointer), 610 // len(sides)))
        self.cells.value = row(drawn, 165)

        step, rank = divmod(b, plan.world_size)
        where = f"step {step:,}, rank {rank}; batch closed by {plan.batches.closed_by[b]}"
        if plan.speeds is not None:
            where += f"; at speed {plan.speeds[i]:g}"
        parts = [html.heading(corpus.ids[i], where)]
        parts += [html.note(c[i][:400]) for c in (corpus.sentences, corpus.texts) if c is not None]
        picture = sound = b""
        if is_prompted(corpus) and not corpus.widths.window:
            with contextlib.suppress(WorkbenchError):  # the spectrogram's note says why
                parts[1:] = [media.tokens_html(corpus, example_with(plan, b, i)[1])]
        if corpus.unit == "frames":
            with caught_warnings() as warned:
                try:
                    if corpus.widths.window and corpus.model:
                        own, example = example_with(plan, b, i)
                        parts[1:] = [media.window_html(own, example, i)]
                        sound = media.wav(example.inputs)
                    elif corpus.has_audio:
                        samples = clip_of(plan, b, i)
                        picture = media.spectrogram(corpus.filterbank(samples))
                        sound = media.wav(samples)
                    else:
                        picture = media.spectrogram(corpus.features(i))
                except WorkbenchError as error:
                    parts.append(html.note(f"No spectrogram: {error}"))
            parts.append(alerts(warned))
        self.about.value = html.block(*parts)
        for widget, content in ((self.spectrogram, picture), (self.audio, sound)):
            widget.value = content
            widget.layout.display = None if content else "none"


def _line(corpus: Corpus, i: int) -> str:
    texts = corpus.texts if corpus.sentences is None else corpus.sentences
    line = f"{shorten(corpus.ids[i], 40)} · {corpus.input_lengths[i]:,} {corpus.unit}"
    return line if texts is None else f"{line} · {texts[i][:200]}"
