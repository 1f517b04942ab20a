"""The result of scoring a set, in a validation or an evaluation."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench.display import Displayed
from workbench.errors import WorkbenchError, require_choice, require_int, some
from workbench.models.scores import SCORE_NAMES, basic_normalization, score_text
from workbench.scoring.analysis import Analysis, Perplexities, analysis_of
from workbench.scoring.examples import Examples, as_table
from workbench.scoring.items import ScoredItems
from workbench.text.languages import language_for_case
from workbench.text.subtitles import Segments

if TYPE_CHECKING:
    import pandas as pd

    from workbench.scoring.comparison import Comparison


@dataclass(frozen=True, repr=False)
class Evaluation(Displayed):
    """What `evaluate` returns for one set. A notebook shows it with its errors.

    The methods count errors in the texts as they were scored, so they add up to `scores`. Their
    `unit` is "word" or "character"; by default, characters only for a script without spaces.

    Attributes:
        scores: "wer" and "cer" in per cent, "bleu" and "chrf", "perplexity", or timings. Each
            corpus of a mixture, and each language, has its own too, as in "NAME/wer".
        ids, hypotheses, references: in corpus order. `references` is None if the set has none.
        normalization: for a pretrained model, how both texts were normalised for the scores.
        normalized: its (references, hypotheses) after that.
        segments: each item's, if it was decoded with timestamps.
        counted: for each of `scores`, its units, or sacrebleu's signature.
    """

    name: str
    scores: dict[str, float]
    ids: list[str]
    hypotheses: list[str]
    references: list[str] | None = None
    normalization: str | None = None
    normalized: tuple[list[str], list[str]] | None = None
    segments: list[Segments] | None = None
    counted: dict[str, str] = dataclasses.field(default_factory=dict)

    def to_frame(self) -> "pd.DataFrame":
        """A row an item: id, reference and hypothesis."""
        columns = {"id": self.ids, "reference": self.references, "hypothesis": self.hypotheses}
        return as_table({name: values for name, values in columns.items() if values is not None})

    def errors(self, *, unit: str | None = None) -> "pd.DataFrame":
        """A row an item, in corpus order: its length, its errors, its score and its texts."""
        analysis, unit = self._analysis, self._analysis.unit(unit)
        columns: dict[str, Any] = {"id": self.ids}
        if analysis.items.lengths is not None:
            columns[analysis.items.length_unit] = analysis.items.lengths
        columns |= analysis.counts(unit) | {analysis.item_score(unit): analysis.item_scores(unit)}
        return as_table(columns | analysis.texts())

    def worst(self, count: int = 10, *, unit: str | None = None, audio: bool = True) -> Examples:
        """The items with the most errors, the lowest chrF or the highest perplexity."""
        unit = self._analysis.unit(unit)
        chosen = self._analysis.worst_first(unit)[: require_int("count", count)]
        return Examples(self._analysis, chosen, unit, audio)

    def aligned(
        self, ids: str | Iterable[str], *, unit: str | None = None, audio: bool = True
    ) -> Examples:
        """As `worst`, for the item or the items with these ids."""
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.ids):
            places.setdefault(name, []).append(place)
        names = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
        if unknown := [repr(name) for name in names if name not in places]:
            raise WorkbenchError(
                f"no scored item has the id {some(unknown)}; the ids are {some(self.ids, most=3)}"
            )
        return self.at([place for name in names for place in places[name]], unit, audio)

    def at(self, places: list[int], unit: str | None = None, audio: bool = True) -> Examples:
        return Examples(self._analysis, places, self._analysis.unit(unit), audio)

    def confusions(
        self, count: int | None = 20, *, kind: str | None = None, unit: str | None = None
    ) -> "pd.DataFrame":
        """The commonest errors, and how often each occurs. A `count` of None gives them all.

        Args:
            kind: only "substitution", "deletion" or "insertion"; in translations, "missing" or
                "extra".
        """
        counts = self._analysis.confusions(self._analysis.unit(unit))
        if kind is not None:
            require_choice("kind", kind, self._analysis.kinds)
        commonest = sorted(counts, key=lambda pair: (-counts[pair], pair))
        rows = [(*pair.visible(), counts[pair]) for pair in commonest if kind in (None, pair.kind)]
        table = as_table(rows, columns=["kind", "reference", "hypothesis", "count"])
        return table if count is None else table.head(require_int("count", count))

    def by(
        self, column: Any = None, *, edges: Sequence[float] | None = None, unit: str | None = None
    ) -> "pd.DataFrame":
        """Corpus-level scores for each group of items.

        Args:
            column: "length", which is the default; a column of the corpus, such as "speaker"; or
                a value for each item.
            edges: where to cut lengths or other numbers into ranges, as in ``[2, 5, 10]``. Lengths
                are in seconds, or in tokens for text.
        """
        from workbench.scoring.groups import group_table

        return group_table(self._analysis, column, edges, self._analysis.unit(unit))

    def compare(
        self,
        second: "Evaluation",
        *,
        by: Any = None,
        normalize: str | Callable[[str], str] | None = None,
        resamples: int = 2000,
        confidence: float = 0.95,
        seed: int = 0,
    ) -> "Comparison":
        """How the scores change from this evaluation to `second`, with a paired bootstrap interval.

        Args:
            second: an evaluation of the same items, in any order.
            by: a column such as "speaker", or a value for each item, to resample whole groups.
            normalize: "basic" or a function of a text, to score both anew under one normalisation.
        """
        from workbench.scoring.comparison import compared

        if not isinstance(second, Evaluation):
            raise WorkbenchError(
                f"expected the result of wb.evaluate to compare with, got {second!r:.60}"
            )
        ours, theirs = self._normalized_by(normalize), second._normalized_by(normalize)
        found = compared(ours, theirs, by, resamples, confidence, seed)
        if normalize is not None:
            found.notes.append("Both runs were scored anew, under the given normalisation.")
        return found

    @functools.cached_property
    def _analysis(self) -> Analysis:
        references, hypotheses = self.normalized or (self.references, self.hypotheses)
        return analysis_of(self.scores, items_of(self), references, hypotheses)

    def _normalized_by(self, how: str | Callable[[str], str] | None) -> Analysis:
        own = self._analysis
        if how is None:
            return own
        if isinstance(own, Perplexities):
            raise WorkbenchError(
                "a perplexity cannot be normalised afterwards; leave normalize out"
            )
        if callable(how):
            ways = [how] * len(self.ids)
        else:
            require_choice("normalize", how, ["basic"])
            languages = own.items.languages or [language_for_case(own.references)] * len(self.ids)
            ways = [basic_normalization(language).apply for language in languages]
        references, hypotheses = (
            [" ".join(way(text).split()) for way, text in zip(ways, side, strict=True)]
            for side in (self.references or [], self.hypotheses)
        )
        scores = self.scores if any(references) else {}
        return analysis_of(scores, own.items, references, hypotheses)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_analysis"}

    def __repr__(self) -> str:
        return "\n".join([*score_lines(self), *how_counted(self)])


def score_lines(result: Evaluation) -> list[str]:
    """A line for the whole set, then one for each corpus or language."""
    by_corpus: dict[str, list[str]] = {}
    for name, value in result.scores.items():
        corpus, _, key = name.rpartition("/")
        by_corpus.setdefault(corpus, []).append(score_text(key, value))
    scores = by_corpus.pop("", [])
    about = "; ".join(filter(None, (f"{len(result.ids):,} items", result.normalization)))
    whole = f"{result.name}: {', '.join(scores) or 'no references'} ({about})"
    return [whole, *(f"  {corpus}: {', '.join(own)}" for corpus, own in by_corpus.items())]


def how_counted(result: Evaluation) -> list[str]:
    """A phrase for each score of the whole set."""
    whole = {name: how for name, how in result.counted.items() if "/" not in name}
    return [f"{SCORE_NAMES.get(name, name)} by {how}" for name, how in whole.items()]


def items_of(result: Evaluation) -> ScoredItems:
    """Of an evaluation that was made by hand, only the ids are known."""
    return vars(result).get("_items") or ScoredItems(ids=result.ids)


def with_items(result: Evaluation, items: ScoredItems) -> Evaluation:
    """They are no field, so that `dataclasses.asdict` gives plain data, and `==` ignores them."""
    result = dataclasses.replace(result)
    vars(result)["_items"] = items
    return result
