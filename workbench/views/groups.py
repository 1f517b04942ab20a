"""Charts of a corpus by speaker, language or the like, and of a mixture's corpora."""

from typing import Any

import numpy as np

from workbench.arrays import groups
from workbench.corpus.corpus import Corpus
from workbench.views.chart import ACCENT, INK, REAL, TARGET, Axis, Boxes, Chart, Mark, Rule, shorten
from workbench.views.lengths import has_long_tail
from workbench.views.pictures import lengths_of

_MOST_ROWS = 15
#: A column with more distinct numbers than fit is cut into so many ranges of equal counts.
_RANGES = 8


def lengths_by(corpus: Corpus, column: str, side: str) -> Chart:
    """A box for each value. Those with the least input share the last."""
    lengths, unit = lengths_of(corpus, side)
    names, rows = _rows(corpus, column)
    spread = np.array([np.quantile(lengths[items], [0, 0.25, 0.5, 0.75, 1]) for items in rows])
    label, end = f"{unit}: range, quartiles and median", max(1, spread.max()) * 1.03
    if has_long_tail(lengths):
        spread = spread.clip(1)
        x = Axis(label, spread.min() / 1.03, end, "log")
        hair = spread[:, 2] * np.log(x.stop / x.start) / 300
    else:
        x, hair = Axis(label, 0, end), end / 300
    least, low, median, high, most = spread.T
    y = np.arange(len(rows))
    colour = REAL if side == "input" else TARGET
    return Chart(
        f"{side.capitalize()} lengths by {column}",
        x,
        Axis("", len(rows) - 0.4, -0.6, names=names if side == "input" else ()),
        [
            Boxes(least, most, y - 0.04, y + 0.04, colour, opacity=0.6),
            Boxes(low, high, y - 0.3, y + 0.3, colour),
            Boxes(median - hair, median + hair, y - 0.38, y + 0.38, ACCENT),
        ],
    )


def _rows(corpus: Corpus, column: str) -> tuple[list[str], list[Any]]:
    values, codes = corpus.columns.coded(column)
    rows_by_name = {_named(values[code]): items for code, items in groups(codes)}
    if len(rows_by_name) > _MOST_ROWS and values.dtype.kind == "f":
        numbers = values[codes]
        edges = np.unique(np.nanquantile(numbers, np.linspace(0, 1, _RANGES + 1)))
        ranges = np.where(np.isnan(numbers), -1, np.digitize(numbers, edges[1:-1]))
        rows_by_name = {
            "(none)" if k < 0 else f"{edges[k]:.4g} to {edges[k + 1]:.4g}": items
            for k, items in groups(ranges)
        }
    elif len(rows_by_name) > _MOST_ROWS or values.dtype.kind == "T":
        ranked = sorted(rows_by_name.items(), key=lambda row: -corpus.input_lengths[row[1]].sum())
        rows_by_name = dict(ranked[: _MOST_ROWS - 1] if len(ranked) > _MOST_ROWS else ranked)
        if rest := [items for _, items in ranked[len(rows_by_name) :]]:
            rows_by_name[f"{len(rest):,} others"] = np.concatenate(rest)
    labels = [f"{shorten(name, 20)} ({len(own):,})" for name, own in rows_by_name.items()]
    return labels, [*rows_by_name.values()]


def _named(value: Any) -> str:
    return "(none)" if value != value or value == "" else str(value)


def shares(table: Any, epochs: float | None = None) -> list[Chart]:
    """From `Corpus.shares`: each corpus's size, its shares, and how often it is seen."""
    y = np.arange(len(table))
    size = "hours" if "hours" in table else "tokens"
    names = [shorten(str(name), 20) for name in table.index]
    named, bare = (Axis("", len(y) - 0.4, -0.6, names=own) for own in (names, ()))

    def bars(*columns: tuple[str, str, str]) -> list[Mark]:
        height = 0.7 / len(columns)
        lows = (y - 0.35 + k * height for k in range(len(columns)))
        return [
            Boxes(0, table[key].to_numpy(float), low, low + height, colour, label)
            for (key, colour, label), low in zip(columns, lows, strict=True)
        ]

    def axis(label: str, kind: Any, *keys: str) -> Axis:
        return Axis(label, 0, 1.05 * table[list(keys)].to_numpy().max() or 1, kind)

    seen = [("seen_per_epoch", REAL, "epoch" if epochs else "")]
    seen += [("seen_in_run", TARGET, "run")] if epochs else []
    times = f"times, in a run of {epochs:g} epochs" if epochs else "times an epoch"
    both = ("share_of_data", INK, "data"), ("share_of_epoch", REAL, "epoch")
    return [
        Chart("Size", axis(size, "number", size), named, bars((size, INK, ""))),
        Chart("Share", axis("of input length", "share", both[0][0], both[1][0]), bare, bars(*both)),
        Chart(
            "Seen",
            axis(times, "number", *(key for key, _, _ in seen)),
            bare,
            [*bars(*seen), Rule(1)],
        ),
    ]
