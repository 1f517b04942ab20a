"""Plots of corpora, plans and results.

Each takes its data first, draws on `ax` if given, and returns its axes: a list where there are
several panels. Backgrounds are clear, so figures suit light and dark pages.
"""

from workbench.views.plot.batches import (
    batch,
    batch_lengths,
    frontier,
    joint,
    lengths,
    lfr,
    padding,
    save_all,
    shares,
    timeline,
    updates,
)
from workbench.views.plot.lfr_sliders import lfr_sliders
from workbench.views.plot.results import blends, compare, cost, curves, race

__all__ = [
    "batch",
    "batch_lengths",
    "blends",
    "compare",
    "cost",
    "curves",
    "frontier",
    "joint",
    "lengths",
    "lfr",
    "lfr_sliders",
    "padding",
    "race",
    "save_all",
    "shares",
    "timeline",
    "updates",
]
