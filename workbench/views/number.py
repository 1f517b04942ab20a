"""A slider beside a box to type in. Any number that is given or typed is kept exactly.

A browser rounds a slider's value to its step, holds it to its range, and writes that back. So the
slider here only points into a list of round values, and the number itself lives in the kernel.
"""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets

_TYPED = re.compile(
    r"(?P<number>-?(?:[1-9]\d{0,2}(?:[,_ \xa0\u202f]\d{3})+|\d*)(?:\.\d*)?(?:e-?\d{1,2})?)"
    r"\s*(?P<suffix>[a-z]*)"
)
#: Twelve thousand in much of Europe, and twelve elsewhere.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_OFF = ("", "off", "none")


class Number(widgets.HBox):  # type: ignore[misc]
    """Text that is no number becomes the `value` as it is, for whoever reads it to refuse.

    Args:
        high: where the slider ends, until a larger number is typed, unless it is `bounded`.
        optional: 0 means no limit, and reads "off".
        suffixes: what a typed number may end in besides "k", and the factor that each stands for.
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
        suffixes: Mapping[str, float] | None = None,
    ) -> None:
        self.description, self._low, self._optional, self._bounded = name, low, optional, bounded
        self._whole, self._showing = not isinstance(value, float), False
        self._suffixes = {"": 1, "k": 1000, **(suffixes or {})}
        self.slider = widgets.IntSlider(description=name, tooltip=tooltip, readout=False)
        self.box = widgets.Text(continuous_update=False, tooltip=f"Type any {name}.")
        super().__init__([self.slider, self.box], value=value)
        self.add_class("wb-number")
        self.end_at(high)
        self.slider.observe(self._slid, "value")
        self.box.observe(self._typed, "value")
        self.observe(lambda _: self._show(), "value")

    def end_at(self, high: float) -> None:
        step = (high - self._low) / 20
        if self._whole:
            step = 1 if self._bounded else 10 ** max(0, len(str(int(high) // 10)) - 2)
        rounded = np.arange(math.ceil(self._low / step), round(high / step) + 1) * step
        self._stops = np.union1d([self._low], rounded.round(10))
        self._show()

    def _show(self) -> None:
        value, text = self.value, str(self.value)
        if value is None or (self._optional and value == 0):
            value, text = 0, ""
        elif isinstance(value, int | np.integer):
            text = f"{value:,}"
        known = not isinstance(value, str) and abs(value) < 2**62
        if known and value > self._stops[-1] and not self._bounded:
            return self.end_at(2 * value)
        self._showing = True
        with self.slider.hold_sync():
            self.slider.max = max(1, len(self._stops) - 1)  # a browser's slider needs a range
            self.slider.disabled = len(self._stops) < 2
            if known:
                self.slider.value = int(abs(self._stops - value).argmin())
        self.box.value, self.box.placeholder = text, "off" if self._optional else ""
        self._showing = False
        return None

    def _slid(self, change: Any) -> None:
        if not self._showing:
            self.value = self._stops[min(change.new, len(self._stops) - 1)].item()

    def _typed(self, change: Any) -> None:
        if not self._showing:
            self.value = self._read(change.new.strip())
            self._show()  # also where the value is the one that it was

    def _read(self, text: str) -> float | str:
        if self._optional and text.lower() in _OFF:
            return 0
        found = _TYPED.fullmatch(text.lower())
        if not found or (self._whole and _AMBIGUOUS.fullmatch(text)):
            return text
        try:
            number = Decimal(re.sub(r"[,_\s]", "", found["number"]))
            number *= Decimal(str(self._suffixes[found["suffix"]]))
        except (ArithmeticError, KeyError):
            return text
        if self._whole and (found["suffix"] == "s" or number == int(number)):
            return round(number)
        return float(number)
