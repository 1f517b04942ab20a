"""Scored items in groups: by the values of a column, or by ranges of a number."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.arrays import Ints
from workbench.errors import WorkbenchError
from workbench.scoring.analysis import Analysis, Column
from workbench.table import Table

#: Without edges, lengths and other measured numbers are cut into this many ranges.
_RANGES = 5
_NO_VALUE = "(none)"


def group_table(analysis: Analysis, column: Any, edges: Sequence[float] | None, unit: str) -> Table:
    items = analysis.items
    name = column if isinstance(column, str) else "group"
    if column is None or (name == "length" and name not in items.columns):
        name, values, in_ranges = items.length_unit, items.lengths, True
        if values is None:
            raise WorkbenchError("this evaluation was not made by wb.evaluate, and has no lengths")
    else:
        values = items.values_of(column)
        # Whole numbers are mostly names, as of speakers. One that is missing makes them floats.
        in_ranges = values.dtype.kind == "f" and bool(np.nan_to_num(values % 1).any())
    if in_ranges or edges is not None:
        labels, codes = _ranges(values, edges)
    else:
        labels, codes = coded(values)
    if (codes < 0).any():
        labels, codes = [*labels, _NO_VALUE], np.where(codes < 0, len(labels), codes)
    columns = {"items": np.bincount(codes, minlength=len(labels))}
    columns |= {key: sums_by(codes, len(labels), x) for key, x in analysis.counts(unit).items()}
    for key, measure in analysis.measures.items():
        columns[key] = measure.of_rows(sums_by(codes, len(labels), measure.counts))
    table = Table(columns, index=pd.Index(labels, name=name))
    return Table(table[columns["items"] > 0])


def sums_by(codes: Ints, groups: int, counts: Column) -> Column:
    sums = np.zeros((groups, *counts.shape[1:]), counts.dtype)
    np.add.at(sums, codes, counts)
    return sums


def coded(values: Column) -> tuple[list[Any], Ints]:
    """The distinct values in order, and each item's place among them; −1 where it has none."""
    listed = pd.Series([None if x == "" else x for x in values.tolist()], dtype=object)
    codes, labels = pd.factorize(listed, sort=True)
    return [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels], codes


def _ranges(values: Column, edges: Sequence[float] | None) -> tuple[list[Any], Ints]:
    """A range holds its lower edge, and not its upper one."""
    if values.dtype.kind not in "iuf":
        raise WorkbenchError("edges cut a column of numbers into ranges, but this one holds none")
    known = np.isfinite(values)
    if edges is None:
        shares = np.arange(1, _RANGES) / _RANGES
        even = np.quantile(values[known], shares, method="higher")
        cuts = np.unique([float(f"{edge:.2g}") for edge in even])
        cuts = cuts[cuts > values[known].min()]
    else:
        cuts = np.atleast_1d(edges)
        if cuts.ndim > 1 or cuts.dtype.kind not in "iuf" or not (np.diff(cuts) > 0).all():
            raise WorkbenchError(f"edges must be rising numbers, as in [2, 5, 10]; got {edges!r}")
    names = [f"{edge:g}" for edge in cuts]
    labels = ["all"]
    if names:
        between = (f"{low} to under {high}" for low, high in itertools.pairwise(names))
        labels = [f"under {names[0]}", *between, f"{names[-1]} and over"]
    return labels, np.where(known, np.searchsorted(cuts, values, side="right"), -1)
