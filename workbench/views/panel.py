"""What the widgets share: a picture for readers without a kernel, compact controls and a timer."""

import asyncio
import base64
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets

from workbench.views.chart import Chart
from workbench.views.svg import to_svg

_CSS = """<style>
.wb-panel { --jp-widgets-inline-label-width: 100px; --jp-widgets-font-size: 12px;
  --jp-widgets-inline-height: 25px; color: var(--jp-ui-font-color1); max-width: 1180px }
.wb-panel .widget-html-content { line-height: 1.4; min-width: 0 }
.wb-panel .widget-readout { min-width: 48px; max-width: 48px }
.wb-panel .wb-off .widget-readout:not(:focus) { font-size: 0 }
.wb-panel .wb-off .widget-readout:not(:focus)::after { content: "off"; font-size: 12px; opacity: .6;
  vertical-align: top }
.wb-panel .slider-container { margin: 0 6px !important }
.wb-panel .widget-tab-contents { padding: 8px 0 0 !important; border-width: 1px 0 0 !important }
.wb-panel .wb-tiles { display: flex; flex-wrap: wrap }
.wb-panel .wb-tile { flex: 1 1 0; padding: 4px 7px !important; margin-right: 3px !important }
.wb-panel .wb-grid { display: grid; gap: 10px; margin-bottom: 8px }
.wb-panel .wb-grid svg { width: 100%; display: block }
.wb-panel .wb-grid + .wb-alert { margin-top: 6px }
.wb-panel .wb-stale { opacity: .3 }
.wb-panel .wb-spectrogram { image-rendering: pixelated; object-fit: fill }
</style>"""


class Panel(widgets.VBox):  # type: ignore[misc]
    """A widget that is live in JupyterLab, a picture on a static page, and one line as text."""

    def __init__(self, text: str, children: Sequence[Any]) -> None:
        sheet = widgets.HTML(_CSS, layout={"display": "none"})
        super().__init__([sheet, *children])
        self.add_class("wb-panel")
        self._text = text

    def __repr__(self) -> str:
        return self._text

    def _charts(self) -> Sequence[Chart]:
        raise NotImplementedError

    def _snapshot(self) -> bytes:
        """The panel as a PNG."""
        from workbench.views.canvas import draw, new_figure, png

        charts = self._charts()
        figure, axes = new_figure(1, len(charts), (8, 2.6))
        for chart, ax in zip(charts, axes, strict=True):
            draw(chart, ax)
        return png(figure)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        picture = base64.b64encode(self._snapshot()).decode()
        return {
            **super()._repr_mimebundle_(**options),
            "text/plain": self._text,
            "image/png": picture,
        }


def slider(name: str, value: int, low: int, high: int, step: int = 1, tooltip: str = "") -> Any:
    """A whole-number slider whose range takes in its first value."""
    return widgets.IntSlider(
        value,
        min=min(low, value),
        max=max(high, value),
        step=step,
        description=name,
        tooltip=tooltip,
        layout={"width": "auto"},
    )


def button(name: str, action: Callable[[], object], tooltip: str = "") -> Any:
    made = widgets.Button(description=name, tooltip=tooltip, layout={"width": "auto"})
    made.on_click(lambda _: action())
    return made


def row(charts: Sequence[tuple[Chart, int]], height: int) -> str:
    """Charts side by side, each with its width in pixels. They grow and shrink together."""
    columns = " ".join(f"minmax(0,{width}fr)" for _, width in charts)
    drawn = "".join(to_svg(chart, width, height) for chart, width in charts)
    return f'<div class="wb-grid" style="grid-template-columns:{columns}">{drawn}</div>'


def later(seconds: float, action: Callable[[], object]) -> bool:
    """Run `action` after that long, between cells. False if there is no event loop."""
    try:
        asyncio.get_running_loop().call_later(seconds, action)
    except RuntimeError:
        return False
    return True


def aside(work: Callable[[], object], then: Callable[[], object]) -> None:
    """Run `work` on another thread, and `then` on this one's event loop unless `work` raised."""

    def done(future: "asyncio.Future[object]") -> None:
        future.result()
        then()

    loop = asyncio.get_running_loop()
    with contextlib.suppress(RuntimeError):  # the loop is shutting down
        loop.run_in_executor(None, work).add_done_callback(done)
