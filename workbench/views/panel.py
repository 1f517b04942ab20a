"""What the widgets share: a saved picture, a control for numbers, warnings and a timer."""

import asyncio
import contextlib
import math
import re
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets
from IPython.display import display, update_display

from workbench.errors import WorkbenchError, WorkbenchWarning, warn, warnings_to
from workbench.views import html
from workbench.views.chart import Chart, Numbers
from workbench.views.svg import to_svg

_CSS = """<style>
.wb-panel { --jp-widgets-inline-label-width: 100px; --jp-widgets-font-size: 12px;
  --jp-widgets-inline-height: 23px; color: var(--jp-ui-font-color1); max-width: 1180px }
.wb-panel .widget-html-content { line-height: 1.4; min-width: 0 }
.wb-panel .wb-controls .widget-inline-hbox { margin: 1px 2px }
.wb-panel .wb-number { overflow: visible }
.wb-panel .wb-number .widget-slider { flex: 1; width: auto; min-width: 0 }
.wb-panel .wb-number .widget-text { flex: none; width: 66px }
.wb-panel .wb-number input { padding: 0 4px !important; text-align: right }
.wb-panel .lm-TabBar-tab { flex: 0 1 100px !important }
.wb-panel .slider-container { margin: 0 6px !important }
.wb-panel .widget-tab-contents { padding: 8px 0 0 !important; border-width: 1px 0 0 !important }
.wb-panel .wb-tiles { display: flex; flex-wrap: wrap }
.wb-panel .wb-tile { flex: 1 1 0; padding: 4px 7px !important; margin-right: 3px !important }
.wb-panel .wb-grid { display: flex; flex-wrap: wrap; gap: 4px 8px; margin-bottom: 6px }
.wb-panel .wb-grid > div { min-width: 0 }
.wb-panel .wb-grid > div > svg { display: block; box-sizing: border-box }
.wb-panel .wb-grid + .wb-alert { margin-top: 6px }
.wb-panel .wb-stale { opacity: .3 }
.wb-panel .wb-spectrogram { image-rendering: pixelated; object-fit: fill }
</style>"""
#: JupyterLab takes the arrow keys for moving between cells, unless an element opts out, which no
#: widget can ask for. An HTML widget runs no script element, but it does run an image's handler.
_ARROW_KEYS = """<img alt="" src="data:," onerror="window.wbArrowKeys ??= [
  window.addEventListener('keydown', ({key, target}) => target.closest?.('.wb-panel') &&
    target.toggleAttribute('data-lm-suppress-shortcuts', key.startsWith('Arrow') &&
      target.matches('select, .noUi-handle')), true)]">"""
#: A panel is shown as two outputs: a saved form, and then the widget. The widget hides the saved
#: form. Without a kernel there is no widget, and the saved form hides the error in its place.
#: An output that holds a panel is never hidden, since an Output widget puts both in an outer one.
_STILL = ".jp-OutputArea-child:not(:has(.wb-panel))"
_HIDE_SAVED = "<style>.{0}, " + _STILL + ":has(.{0}) {{ display: none !important }}</style>"
_HIDE_ERROR = f"<style>{_STILL}:has(.wb-saved) + {_STILL} {{ display: none }}</style>"
_SAVE_SECONDS = 0.6
_TYPED = re.compile(
    r"(?P<number>-?(?:[1-9]\d{0,2}(?:[,_ \xa0\u202f]\d{3})+|\d*)(?:\.\d*)?(?:e-?\d{1,2})?)"
    r"\s*(?P<suffix>[a-z]*)"
)
#: By whether the number is whole: "12.000" may be meant as thousands, and "1,500" as a fraction.
_AMBIGUOUS = {True: r"[1-9]\d{0,2}\.\d{3}", False: r"[1-9]\d{0,2},\d{3}"}
_OFF = ("", "off", "none")


class Panel(widgets.VBox):  # type: ignore[misc]
    """A widget that is live in JupyterLab, a picture on a static page, and one line as text."""

    def __init__(self, text: str, children: Sequence[Any]) -> None:
        self._key, self._displayed, self._saving = f"wb-saved-{uuid.uuid4().hex}", False, False
        unseen = _CSS + _HIDE_SAVED.format(self._key) + _ARROW_KEYS
        sheet = widgets.HTML(unseen, layout={"display": "none"})
        super().__init__([sheet, *children])
        self.add_class("wb-panel")
        self._text = text

    def __repr__(self) -> str:
        return self._text

    def _saved(self) -> tuple[str, Sequence[Chart]]:
        """For a reader without a kernel: some HTML, and the charts that go below it."""
        raise NotImplementedError

    def _saved_form(self) -> dict[str, str]:
        note = html.note("A saved picture. Run the cell to get the controls.")
        top, charts = self._saved()
        body = html.block(top, html.charts(charts, 360, 200), note)
        return {"text/html": f'<section class="wb-saved {self._key}">{_HIDE_ERROR}{body}</section>'}

    def _save_soon(self) -> None:
        """Bring the saved form up to date once the panel rests, so as not to slow a slider."""

        def save() -> None:
            if time.monotonic() < self._save_at:
                later(self._save_at - time.monotonic(), save)
                return
            self._saving = False
            update_display(self._saved_form(), raw=True, display_id=self._key)

        self._save_at = time.monotonic() + _SAVE_SECONDS
        if self._displayed and not self._saving:
            self._saving = later(_SAVE_SECONDS, save)

    def _ipython_display_(self) -> None:
        display(self._saved_form(), raw=True, display_id=self._key)
        widget = widgets.VBox._repr_mimebundle_(self)
        display(widget | {"text/plain": self._text, "text/html": "<span></span>"}, raw=True)
        self._displayed = True


class Number(widgets.HBox):  # type: ignore[misc]
    """A slider beside a box to type in. Any number that is given or typed is kept exactly.

    A browser rounds a slider's value to its step, holds it to its range, and writes that back. So
    the slider only points into a list of round values, and the number itself lives in the kernel.
    Text that is no number becomes the `value` as it is, for whoever reads it to refuse.

    Args:
        high: where the slider ends, unless a larger number is typed and it is not `bounded`.
        optional: 0 means no limit, and reads "off".
        frame_shift: if it counts frames, their seconds, so that "30s" can be typed.
    """

    value = traitlets.Any()

    def __init__(
        self,
        name: str,
        value: float,
        low: float,
        high: float,
        tooltip: str = "",
        *,
        optional: bool = False,
        bounded: bool = False,
        frame_shift: float | None = None,
    ) -> None:
        self.description, self._low, self._optional, self._bounded = name, low, optional, bounded
        self._whole, self._showing, self._sliding = not isinstance(value, float), False, False
        self._suffixes = {"": 1, "k": 1000} | ({"s": 1 / frame_shift} if frame_shift else {})
        self.slider = widgets.IntSlider(description=name, tooltip=tooltip, readout=False)
        self.box = widgets.Text(continuous_update=False, tooltip=f"Type any {name}.")
        super().__init__([self.slider, self.box], value=value)
        self.add_class("wb-number")
        self._stops = self._stops_up_to(high)
        self.end_at(high)
        self.slider.observe(self._slid, "value")
        self.box.observe(self._typed, "value")
        self.observe(lambda _: self._show(), "value")

    def end_at(self, high: float) -> None:
        self._high = high
        self._show()

    def _stops_up_to(self, high: float) -> Numbers:
        step = (high - self._low) / 20
        if self._whole:
            step = 1 if self._bounded else 10 ** max(0, len(str(int(high) // 10)) - 2)
        rounded = np.arange(math.ceil(self._low / step), round(high / step) + 1) * step
        return np.union1d([self._low], rounded.round(10))

    def _show(self) -> None:
        value, text = self.value, str(self.value)
        if value is None or (self._optional and value == 0):
            value, text = 0, ""
        elif isinstance(value, int | np.integer):
            text = f"{value:,}"
        self._showing = True
        if not self._sliding and not isinstance(value, str) and abs(value) < 2**61:
            beyond = value > self._high and not self._bounded
            self._stops = self._stops_up_to(2 * value if beyond else self._high)
            # In this order, since a browser holds each value to the range that it has just then.
            last = max(1, len(self._stops) - 1)  # and needs a range even for one value
            self.slider.max = max(last, self.slider.max)
            self.slider.value = int(abs(self._stops - value).argmin())
            self.slider.max, self.slider.disabled = last, len(self._stops) < 2
        self.box.value = text
        self.box.placeholder = "off" if self._optional else ""
        self._showing = False

    def _slid(self, change: Any) -> None:
        if not self._showing:
            self._sliding = True
            try:
                self.value = self._stops[min(change.new, len(self._stops) - 1)].item()
            finally:
                self._sliding = False

    def _typed(self, change: Any) -> None:
        if not self._showing:
            self.value = self._read(change.new.strip())
            self._show()  # also where the value is the one that it was

    def _read(self, text: str) -> float | str:
        if self._optional and text.lower() in _OFF:
            return 0
        found = _TYPED.fullmatch(text.lower())
        if not found or re.fullmatch(_AMBIGUOUS[self._whole], text):
            return text
        try:
            number = Decimal(re.sub(r"[,_\s]", "", found["number"]))
            number *= Decimal(str(self._suffixes[found["suffix"]]))
        except (ArithmeticError, KeyError):
            return text
        if self._whole and (found["suffix"] == "s" or number == int(number)):
            return round(number)
        return float(number)


def button(name: str, action: Callable[[], object], tooltip: str = "") -> Any:
    made = widgets.Button(description=name, tooltip=tooltip, layout={"width": "auto"})
    made.on_click(lambda _: action())
    return made


def row(charts: Sequence[tuple[Chart, int]], height: int) -> str:
    """Charts side by side, each with its least width in pixels. Those that do not fit go below."""
    drawn = "".join(
        f'<div style="flex:{width} 1 {width}px">{to_svg(chart, width, height, stretch=True)}</div>'
        for chart, width in charts
    )
    return f'<div class="wb-grid">{drawn}</div>'


def later(seconds: float, action: Callable[[], object]) -> bool:
    """Run `action` after that long, between cells. False if there is no event loop."""
    try:
        asyncio.get_running_loop().call_later(seconds, action)
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def caught_warnings() -> Iterator[list[str]]:
    """A list that gets the different warnings of this thread, even those that were shown before.

    JupyterLab would put those of a callback in its log console.
    """
    thread = threading.get_ident()
    caught: list[str] = []
    of_other_threads: list[str] = []

    def keep(warning: Warning) -> None:
        texts = caught if threading.get_ident() == thread else of_other_threads
        if str(warning) not in texts:
            texts.append(str(warning))

    with warnings.catch_warnings(action="always", category=WorkbenchWarning), warnings_to(keep):
        yield caught
    # The next epoch is planned on a second thread, which repeats the warnings.
    for text in of_other_threads:
        if text not in caught:
            warn(text)


def alerts(texts: Iterable[str]) -> str:
    return "".join(html.alert(f"Warning: {text}") for text in texts)


def attempted(make: Callable[[], Iterable[str]], shown_above: Sequence[str] = ()) -> str:
    """The HTML that `make` gives, or else its error; and its warnings that are not shown above."""
    with caught_warnings() as warned:
        try:
            parts = list(make())
        except WorkbenchError as error:
            parts = [html.alert(str(error))]
    return html.block(*parts, alerts(text for text in warned if text not in shown_above))
