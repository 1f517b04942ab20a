"""The table that `suspects` returns."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from workbench.arrays import Ints, Reals
from workbench.corpus.corpus import Corpus
from workbench.display import show
from workbench.files import PathLike
from workbench.scoring.evaluation import Evaluation, items_of
from workbench.scoring.examples import Examples
from workbench.table import Table


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a review shows of an item beside its row."""

    corpus: Corpus
    evaluation: Evaluation | None
    #: By an item's index in the corpus, its place in the evaluation.
    places: dict[int, int]

    def example(self, item: int) -> Examples | None:
        if self.evaluation is None or item not in self.places:
            return None
        return self.evaluation.at([self.places[item]])


class Suspects(Table):
    """A row an item, worst first. A selection of its rows can be reviewed too."""

    _metadata: ClassVar[list[str]] = ["evidence"]
    evidence: Evidence

    @property
    def _constructor(self) -> type["Suspects"]:
        return Suspects

    @classmethod
    def of(
        cls, corpus: Corpus, scores: Reals, decoded: Ints, evaluation: Evaluation | None
    ) -> "Suspects":
        """The evaluation is of the `decoded` items, without any that could not be read."""
        order, places = np.argsort(-scores, stable=True), {}
        columns: dict[str, Any] = {"index": order, "id": corpus.ids[order].tolist()}
        columns["score"] = scores[order]
        for name, texts in ("source", corpus.sentences), ("text", corpus.texts):
            if texts is not None:
                columns[name] = texts[order].tolist()
        if evaluation:
            items = decoded[items_of(evaluation).positions].tolist()
            places = {item: place for place, item in enumerate(items)}
            heard = dict(zip(items, evaluation.hypotheses, strict=True))
            columns["heard"] = [heard.get(item) for item in order.tolist()]
        table = cls(columns)
        table.evidence = Evidence(corpus, evaluation, places)
        return table

    def review(self, decisions: PathLike = "decisions.json") -> Any:
        """A widget that goes through these rows, to keep, drop or correct each item.

        Each decision is saved at once in the file `decisions`, and a later review goes on from it.
        `Corpus.with_decisions` applies it, and so does a config's ``data.decisions``.
        """
        return show(self, "widget", path=decisions)
