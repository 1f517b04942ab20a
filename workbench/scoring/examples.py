"""Chosen items with their errors, to read and to listen to."""

import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench.display import Displayed
from workbench.errors import WorkbenchError, plural
from workbench.models.scores import score_text
from workbench.scoring.analysis import CORRECT, ERRORS, Analysis, Pair

if TYPE_CHECKING:
    import pandas as pd

_LINE = 79


@dataclass(frozen=True, eq=False, repr=False)
class Examples(Displayed):
    """What `worst` and `aligned` return. A notebook shows them with their audio."""

    analysis: Analysis
    #: Their positions in the evaluation.
    chosen: list[int]
    unit: str
    audio: bool = True

    @property
    def ids(self) -> list[str]:
        """The items' ids, in the order shown."""
        return [self.analysis.items.ids[item] for item in self.chosen]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each aligned pair: id, kind, reference and hypothesis."""
        rows = []
        for item, name in zip(self.chosen, self.ids, strict=True):
            pairs = self.analysis.pairs(item, self.unit)
            if pairs is None:
                raise WorkbenchError(
                    "only transcripts are aligned; errors() has these items' texts and scores"
                )
            rows += [(name, *pair) for pair in pairs]
        return as_table(rows, columns=["id", "kind", "reference", "hypothesis"])

    def caption(self, item: int) -> str:
        """As in "2.10 s, WER 40.00%: 1 substitution, 1 insertion"."""
        analysis, items = self.analysis, self.analysis.items
        name = analysis.item_score(self.unit)
        measure, parts = analysis.measures[name], []
        if items.lengths is not None:
            length, speech = items.lengths[item], items.length_unit == "seconds"
            parts.append(f"{length:.2f} s" if speech else plural(int(length), "token"))
        score = measure.score(measure.counts[item])
        parts.append(score_text(name, score) if score == score else "nothing to score against")
        kinds = [pair.kind for pair in analysis.pairs(item, self.unit) or ()]
        errors = ", ".join(plural(kinds.count(kind), kind) for kind in ERRORS if kind in kinds)
        return ", ".join(parts) + (f": {errors}" if errors else "")

    def __repr__(self) -> str:
        blocks = []
        for item, name in zip(self.chosen, self.ids, strict=True):
            lines = [f"{name}  {self.caption(item)}"]
            pairs = self.analysis.pairs(item, self.unit)
            if pairs is not None:
                lines += _aligned_lines(pairs, self.unit)
            else:
                for side, texts in self.analysis.texts().items():
                    line = f"{side + ':':12}{texts[item]}"
                    lines.append(textwrap.fill(line, _LINE, subsequent_indent=" " * 12))
            blocks.append("\n".join(lines))
        return "\n\n".join(blocks) or "No item has an error."


def as_table(data: Any, **options: Any) -> "pd.DataFrame":
    from workbench.table import Table  # late, so that a rank need not import pandas

    return Table(data, **options)


def cells_of(pair: Pair) -> tuple[str, str, str]:
    """The reference, the hypothesis, and S, D, I or nothing. A star stands for no word."""
    if pair.kind == CORRECT:
        return pair.reference, pair.hypothesis, ""
    kind, reference, hypothesis = pair.visible()
    return reference or "*", hypothesis or "*", kind[0].upper()


def _aligned_lines(pairs: list[Pair], unit: str) -> Iterator[str]:
    starts = ["REF: ", "HYP: ", "     "]
    gap = 1 if unit == "word" else 0
    blocks = [starts]
    for cells in map(cells_of, pairs):
        width = max(map(_width, cells))
        if _width(blocks[-1][0]) + width > _LINE and blocks[-1] is not starts:
            blocks.append(starts)
        blocks[-1] = [
            line + cell + " " * (width - _width(cell) + gap)
            for line, cell in zip(blocks[-1], cells, strict=True)
        ]
    return (line.rstrip() for block in blocks for line in block if line.strip())


def _width(text: str) -> int:
    """In a terminal's cells."""
    spacing = (c for c in text if unicodedata.category(c) != "Mn")
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
