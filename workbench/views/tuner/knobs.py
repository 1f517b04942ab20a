"""Controls for a strategy's arguments. Those that have no control keep their values."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets

from workbench.batching.balanced import Balanced
from workbench.batching.packed import Packed
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.corpus.recordings import intervals_of
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError
from workbench.toolkits.imported import Imported
from workbench.views.number import Number

_HELP = {
    "budget": "The most items × longest input, on one rank.",
    "target_budget": "The most items × longest target, on one rank.",
    "max_items": "The most items on one rank.",
    "max_shapes": "Use at most this many static shapes.",
    "randomness": "0 sorts by length; towards 1, batches are fresher and more padded.",
    "target_weight": "0 ignores targets; towards 1, they are less padded and inputs more.",
    "mix_updates": "So many batches from each rank make an update, which samples all lengths.",
    "shortest_first": "For so many epochs, train from the shortest items to the longest.",
    "row_length": "The most input in a row, with gaps and added tokens.",
    "rows": "The most rows on one rank.",
    "target_length": "The most target tokens in a row.",
    "gap": "Padding between two inputs of a row; in Whisper's window, silence.",
    "within": "A column in which all items of a row agree.",
    "consecutive": "Make each window a stretch of one recording, with its real pauses.",
    "max_pause": "A longer pause may hide speech without a transcript, so it ends such a window.",
    "memory": "The cap on predicted peak memory, as in 24GiB.",
    "oversize": "What to do with an item that cannot fit even alone.",
    "batch_size": "Items on one rank.",
    "shuffle_items": "Shuffle the items anew in each epoch.",
    "max_length_in": "A batch shrinks each time its longest input holds this many frames.",
    "max_length_out": "A batch shrinks each time its first target holds this many tokens.",
    "batch_frames": "A batch closes once it holds this many real frames. It is not a cap.",
    "max_tokens": "The most pairs × widest pair, on one rank.",
    "sort": "Sort the whole corpus by length, each pool of it, or nothing.",
    "pool_size": 'The pairs that are sorted together when sort is "pool".',
    "edges": "The longest input of each bucket.",
    "sizes": "Items a batch in each bucket.",
    "pad_inputs_to": "Pad every batch's inputs to this width, in frames before LFR or in tokens.",
    "pad_targets_to": "Pad every batch's targets to this width.",
}
_CHOICES = {"oversize": ("error", "skip", "alone"), "sort": ("global", "pool", "none")}
#: The two halves of `pad_to`.
WIDTHS = ("pad_inputs_to", "pad_targets_to")
#: What counts input frames, and so can be typed in seconds.
_IN_FRAMES = ("budget", "batch_frames", "max_length_in", "row_length", "gap", "max_pause")
#: Limits that 0 turns off.
_OPTIONAL = ("budget", "target_budget", "max_items", "max_shapes", "mix_updates", "target_length")
#: Counts for which 0 is a value of its own, and where the sliders of some others are scaled to.
_FROM_ZERO = {"gap": 10, "max_pause": 200, "shortest_first": 2}
_SCALES = {"max_items": 100, "max_shapes": 6, "mix_updates": 4} | _FROM_ZERO
_LAST = ("oversize", "shortest_first")
_WIDE = {"width": "auto"}


class Knobs:
    """The controls of one strategy, by argument name."""

    def __init__(self, start: Strategy, corpus: Corpus, cost: CostModel | None) -> None:
        self._start, self._cost = start, cost
        hidden = {"min_length", "drop_last", "align"}
        if isinstance(start, Imported):
            hidden |= {"shortest_first", "world_size"}
        if corpus.target_lengths is None:
            hidden |= {"target_budget", "target_weight", "target_length"}
        could_follow = corpus.widths.window and next(intervals_of(corpus), None)
        if not (could_follow or getattr(start, "consecutive", False)):
            hidden |= {"consecutive", "max_pause"}
        if cost is None and getattr(start, "memory", None) is None:
            hidden.add("memory")
        names = [field.name for field in dataclasses.fields(start) if field.name not in hidden]
        made = {
            name: _control(name, start, corpus) for name in sorted(names, key=_LAST.__contains__)
        }
        self.controls = {name: control for name, control in made.items() if control is not None}
        sides = corpus.input_lengths, corpus.target_lengths
        widths = (None, None) if start.pad_to is None else start.pad_to
        for name, lengths, width, fixed in zip(
            WIDTHS, sides, widths, corpus.widths.fixed, strict=True
        ):
            if lengths is not None and not isinstance(start, Imported) and (width or not fixed):
                high = getattr(start, "row_length", 0) if name == WIDTHS[0] else 0
                self.controls[name] = Number(
                    name,
                    width or 0,
                    0,
                    high or 2 * int(lengths.max()) + 2,
                    _HELP[name],
                    optional=True,
                    suffixes=seconds_in(corpus) if name == WIDTHS[0] else None,
                )
        self._first = {name: control.value for name, control in self.controls.items()}

    def read(self) -> Strategy:
        changes = {
            name: _parse(name, control.value)
            for name, control in self.controls.items()
            if control.value != self._first[name]
        }
        if changes.keys() & WIDTHS:
            given = zip(WIDTHS, self._start.pad_to or (None, None), strict=True)
            widths = tuple(changes.pop(name, width) or None for name, width in given)
            changes["pad_to"] = widths if any(widths) else None
        if changes.get("memory") and isinstance(self._start, Balanced):
            changes["cost"] = self._cost or self._start.cost
        return dataclasses.replace(self._start, **changes)

    def write(self, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            self.controls[name].value = _listed(value) if isinstance(value, tuple) else value


def seconds_in(corpus: Corpus) -> dict[str, float]:
    """The suffix by which a number of frames can be typed in seconds."""
    return {"s": 1 / corpus.frame_shift} if corpus.unit == "frames" else {}


def _listed(values: tuple[int, ...]) -> str:
    return ", ".join(map(str, values))


def _control(name: str, start: Strategy, corpus: Corpus) -> Any:
    value, tooltip = getattr(start, name), _HELP.get(name, name)
    common = {"description": name, "tooltip": tooltip, "layout": _WIDE}
    if name in _CHOICES:
        return widgets.Dropdown(
            options=dict.fromkeys([*_CHOICES[name], value]).keys(), value=value, **common
        )
    if name == "within" and corpus.columns:
        options = [("any", ""), *((column, column) for column in corpus.columns)]
        return widgets.Dropdown(
            options=options, value=value if value in corpus.columns else "", **common
        )
    if name in ("edges", "sizes", "memory"):
        text = _listed(value) if isinstance(value, tuple) else str(value or "")
        return widgets.Text(text, continuous_update=False, **common)
    if name in ("randomness", "target_weight"):
        return Number(name, float(value), 0, 1, tooltip, bounded=True)
    if isinstance(value, bool):
        return widgets.Checkbox(value, **common)
    if isinstance(value, float) and 0 < value < math.inf:
        return Number(name, value, value / 4, 5.25 * value, tooltip)
    if not isinstance(value, int) and not (
        name in _OPTIONAL and isinstance(start, Balanced | Packed)
    ):
        return None
    scale = value or _SCALES.get(name) or _usual_cap(name, start, corpus)
    optional = name in _OPTIONAL or name in _FROM_ZERO
    suffixes = seconds_in(corpus) if name in _IN_FRAMES else None
    return Number(
        name,
        value or 0,
        int(not optional),
        5 * max(1, scale),
        tooltip,
        optional=optional,
        suffixes=suffixes,
    )


def _usual_cap(name: str, start: Strategy, corpus: Corpus) -> int:
    """Where a budget that is off would begin to matter."""
    inputs, targets = corpus.input_lengths, corpus.target_lengths
    cap = start.for_corpus(corpus).input_cap
    budget = getattr(start, "row_length", None) or cap or 8 * int(inputs.max() + 1)
    if name == "budget" or targets is None:
        return budget
    return max(int(targets.max() + 1), int(budget * targets.sum() / max(1, inputs.sum())))


def _parse(name: str, value: Any) -> Any:
    if name in ("edges", "sizes"):
        try:
            return [int(word) for word in re.findall(r"[^\s,;()\[\]]+", value)]
        except ValueError:
            raise WorkbenchError(
                f"{name} must be whole numbers with commas between them, got {value!r}"
            ) from None
    if name == "memory":
        return int(value) if value.strip().isdecimal() else value.strip() or None
    if name in (*_OPTIONAL, "within"):
        return value or None
    return value
