"""What the widgets share: a picture for readers without a kernel, warnings, and timers."""

import asyncio
import contextlib
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ipywidgets as widgets
from IPython.display import display, update_display

from workbench.errors import WorkbenchError, WorkbenchWarning, warn, warnings_to
from workbench.views import html
from workbench.views.chart import Chart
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

    def _charts(self) -> Sequence[Chart]:
        raise NotImplementedError

    def _saved(self) -> str:
        """The HTML that goes above the charts for a reader without a kernel."""
        raise NotImplementedError

    def _saved_form(self) -> dict[str, str]:
        note = html.note("A saved picture. Run the cell to get the controls.")
        charts = "".join(html.picture(chart, 360, 200) for chart in self._charts())
        body = html.block(self._saved(), f"<div>{charts}</div>", note)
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
