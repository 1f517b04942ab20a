"""A slider beside a box to type in. Any number that is given or typed is kept exactly.

A browser rounds a slider's value to its step, holds it to its range, and writes that back. So the
slider here only points into a list of round values, and the number itself lives in the kernel.
"""

import math
import re
from decimal import Decimal
from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets

from workbench.views.chart import Numbers

_TYPED = re.compile(
    r"(?P<number>-?(?:[1-9]\d{0,2}(?:[,_ \xa0\u202f]\d{3})+|\d*)(?:\.\d*)?(?:e-?\d{1,2})?)"
    r"\s*(?P<suffix>[a-z]*)"
)
#: By whether the number is whole: "12.000" may be meant as thousands, and "1,500" as a fraction.
_AMBIGUOUS = {True: r"[1-9]\d{0,2}\.\d{3}", False: r"[1-9]\d{0,2},\d{3}"}
_OFF = ("", "off", "none")


class Number(widgets.HBox):  # type: ignore[misc]
    """Text that is no number becomes the `value` as it is, for whoever reads it to refuse.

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
