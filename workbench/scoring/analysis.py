"""Each kind of score as counts by item. Any group's score is computed from its summed counts."""

import functools
import itertools
import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError, require_choice
from workbench.models.scores import perplexity_of, translation_metrics
from workbench.scoring.items import ScoredItems

CORRECT, SUBSTITUTION, DELETION, INSERTION = "correct", "substitution", "deletion", "insertion"
ERRORS = (SUBSTITUTION, DELETION, INSERTION)
#: The score that each unit's errors add up to.
RATES = {"word": "wer", "character": "cer"}
_KINDS = {"equal": CORRECT, "substitute": SUBSTITUTION, "delete": DELETION, "insert": INSERTION}
#: Thai and Lao, Tibetan, Burmese, Khmer, kana and Chinese characters.
_UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)
_SAMPLED = 1000
Column = NDArray[Any]
#: A translation's errors: words that only the reference has, or only the hypothesis.
MISSING, EXTRA = "missing", "extra"


class Pair(NamedTuple):
    """A word or a character of each text. The side that has none is empty."""

    kind: str
    reference: str
    hypothesis: str

    def visible(self) -> "Pair":
        """With a sign for any space that is an error."""
        return Pair(self.kind, self.reference.replace(" ", "␣"), self.hypothesis.replace(" ", "␣"))


class Measure(NamedTuple):
    #: Items × whatever the score counts.
    counts: Column
    #: From a sum of those rows. NaN if there is nothing to score.
    score: Callable[[Column], float]
    higher_is_better: bool = False

    def of_rows(self, sums: Column) -> Column:
        return np.array([self.score(row) for row in sums], float)

    def of_all(self) -> float:
        return self.score(self.counts.sum(axis=0))


class Analysis(ABC):
    """Of one evaluation, with its texts as they were scored."""

    #: The keys of `Evaluation.scores` that it explains.
    names: ClassVar[tuple[str, ...]]
    #: Of its confusions.
    kinds: ClassVar[tuple[str, ...]] = ()

    def __init__(self, items: ScoredItems, references: list[str], hypotheses: list[str]) -> None:
        self.items, self.references, self.hypotheses = items, references, hypotheses

    @property
    @abstractmethod
    def measures(self) -> dict[str, Measure]:
        """By the names of the scores."""

    def item_score(self, unit: str) -> str:
        """The name of the score that is given for single items."""
        return self.names[-1]

    def badness(self, unit: str) -> Column:
        """For each item, higher if it is worse. 0 or NaN if nothing is wrong with it."""
        return self.item_scores(unit)

    @abstractmethod
    def confusions(self, unit: str) -> Counter[Pair]: ...

    def counts(self, unit: str) -> dict[str, Column]:
        """What is worth showing of each item, and can be added up."""
        return {}

    def pairs(self, item: int, unit: str) -> list[Pair] | None:
        """The item's alignment, if its score rests on one."""
        return None

    def texts(self) -> dict[str, list[str]]:
        return {"reference": self.references, "hypothesis": self.hypotheses}

    def notes(self) -> list[str]:
        """What a reader of its scores should know."""
        both = zip(self.references, self.hypotheses, strict=True)
        empty = sum(bool(reference.strip()) and not written.strip() for reference, written in both)
        return [f"Items for which the model wrote nothing: {empty:,}."] if empty else []

    def unit(self, given: str | None) -> str:
        if given is None:
            return "character" if self.unspaced else "word"
        require_choice("unit", given, RATES)
        return given

    @functools.cached_property
    def unspaced(self) -> bool:
        """Whether the references are mostly in a script without spaces between its words."""
        some = self.references[:: 1 + len(self.references) // _SAMPLED]
        sample = "".join("".join(some).split())
        return 2 * len(_UNSPACED.findall(sample)) > len(sample)

    def item_scores(self, unit: str) -> Column:
        measure = self.measures[self.item_score(unit)]
        return measure.of_rows(measure.counts)

    def worst_first(self, unit: str) -> list[int]:
        """Without the items that have nothing wrong. Ties go by the item's own score."""
        badness = self.badness(unit)
        scores = np.nan_to_num(self.item_scores(unit), nan=np.inf)
        order = np.lexsort((-scores, -badness))
        return [item for item in order.tolist() if badness[item] > 0]


class ErrorRates(Analysis):
    names, kinds = ("wer", "cer"), ERRORS

    @functools.cached_property
    def _aligned(self) -> dict[str, Any]:
        import jiwer

        ways = {"word": jiwer.process_words, "character": jiwer.process_characters}
        return {unit: align(self.references, self.hypotheses) for unit, align in ways.items()}

    @functools.cached_property
    def measures(self) -> dict[str, Measure]:
        measures = {}
        for unit, aligned in self._aligned.items():
            counts = list(map(_error_counts, aligned.references, aligned.alignments))
            measures[RATES[unit]] = Measure(np.array(counts), _error_rate)
        return measures

    def item_score(self, unit: str) -> str:
        return RATES[unit]

    def counts(self, unit: str) -> dict[str, Column]:
        names = (f"{name}s" for name in (unit, *ERRORS))
        return dict(zip(names, self.measures[RATES[unit]].counts.T, strict=True))

    def badness(self, unit: str) -> Column:
        errors: Column = self.measures[RATES[unit]].counts[:, 1:].sum(axis=1)
        return errors

    def pairs(self, item: int, unit: str) -> list[Pair]:
        aligned, pairs = self._aligned[unit], []
        for chunk in aligned.alignments[item]:
            wanted = aligned.references[item][chunk.ref_start_idx : chunk.ref_end_idx]
            written = aligned.hypotheses[item][chunk.hyp_start_idx : chunk.hyp_end_idx]
            both = itertools.zip_longest(wanted, written, fillvalue="")
            pairs += [Pair(_KINDS[chunk.type], *one) for one in both]
        return pairs

    def confusions(self, unit: str) -> Counter[Pair]:
        wrong = np.flatnonzero(self.badness(unit)).tolist()
        return Counter(p for item in wrong for p in self.pairs(item, unit) if p.kind != CORRECT)

    def notes(self) -> list[str]:
        notes = []
        if self.unspaced:
            notes.append("This script puts no spaces between words, so go by CER rather than WER.")
        if empty := sum(not text.strip() for text in self.references):
            notes.append(
                f"Items with an empty reference: {empty:,}. Their hypotheses count as insertions."
            )
        return notes + super().notes()


class Translations(Analysis):
    """Words may rightly come in another order, so nothing is aligned."""

    #: An item is scored by chrF, since BLEU is 0 for many a good sentence.
    names, kinds = ("bleu", "chrf"), (MISSING, EXTRA)

    @functools.cached_property
    def measures(self) -> dict[str, Measure]:
        # The two methods that sacrebleu's own significance tests use. chrF has no public ones.
        def measure(metric: Any) -> Measure:
            counts = metric._extract_corpus_statistics(self.hypotheses, [self.references])
            return Measure(
                np.array(counts),
                lambda sums: metric._compute_score_from_stats(sums.tolist()).score,
                higher_is_better=True,
            )

        metrics = translation_metrics(self.items.bleu_tokenize)
        return {name: measure(metric) for name, metric in metrics.items()}

    def badness(self, unit: str) -> Column:
        differs = np.array([a != b for a, b in zip(self.references, self.hypotheses, strict=True)])
        return np.where(differs, 100 - self.item_scores(unit), 0)

    def confusions(self, unit: str) -> Counter[Pair]:
        tokenize = translation_metrics(self.items.bleu_tokenize)["bleu"].tokenizer

        def bag(text: str) -> Counter[str]:
            return Counter(tokenize(text).split() if unit == "word" else "".join(text.split()))

        confusions: Counter[Pair] = Counter()
        for reference, hypothesis in zip(self.references, self.hypotheses, strict=True):
            wanted, written = bag(reference), bag(hypothesis)
            confusions.update(Pair(MISSING, word, "") for word in (wanted - written).elements())
            confusions.update(Pair(EXTRA, "", word) for word in (written - wanted).elements())
        return confusions

    def texts(self) -> dict[str, list[str]]:
        if not self.items.sources:
            return super().texts()
        return {"source": self.items.sources, **super().texts()}

    def notes(self) -> list[str]:
        notes = []
        if self.unspaced and self.items.bleu_tokenize not in ("zh", "char"):
            notes.append(
                "This script puts no spaces between words, so go by chrF, or set "
                "decoding.bleu_tokenize to zh or char."
            )
        return notes + super().notes()


class Perplexities(Analysis):
    """The references are the sentences, and each hypothesis is a log probability."""

    names = ("perplexity",)

    @functools.cached_property
    def measures(self) -> dict[str, Measure]:
        counts = np.column_stack([self.items.tokens or [], [float(x) for x in self.hypotheses]])
        return {"perplexity": Measure(counts, _perplexity)}

    def counts(self, unit: str) -> dict[str, Column]:
        tokens, log_probability = self.measures["perplexity"].counts.T
        return {"predicted_tokens": tokens.astype(int), "log_probability": log_probability}

    def confusions(self, unit: str) -> Counter[Pair]:
        raise WorkbenchError(
            "a language model writes no hypotheses, so it has no confusions; "
            "worst() shows the sentences that it found least likely"
        )

    def texts(self) -> dict[str, list[str]]:
        return {"text": self.references}


def analysis_of(
    scores: dict[str, float],
    items: ScoredItems,
    references: list[str] | None,
    hypotheses: list[str],
) -> Analysis:
    """The one that explains these scores, or an error that says why there is none."""
    kinds = (ErrorRates, Translations, Perplexities)
    kind = next((one for one in kinds if any(name in scores for name in one.names)), None)
    if kind and references and (kind is not Perplexities or items.tokens):
        return kind(items, references, hypotheses)
    if "seconds" in scores:
        why = "it measured time, and kept no hypotheses; evaluate without a timing mode"
    elif scores:
        why = f"its model gives a {next(iter(scores))} for whole batches, and nothing for an item"
    elif references:
        why = "all its references are empty"
    else:
        why = "the corpus has no references; to_frame() lists the hypotheses"
    raise WorkbenchError(f"this evaluation has no errors to show: {why}")


def _error_counts(reference: list[str], chunks: list[Any]) -> list[int]:
    """An item's length, substitutions, deletions and insertions, from jiwer's alignment."""
    errors = dict.fromkeys(_KINDS.values(), 0)
    for c in chunks:
        size = max(c.ref_end_idx - c.ref_start_idx, c.hyp_end_idx - c.hyp_start_idx)
        errors[_KINDS[c.type]] += size
    return [len(reference), *(errors[kind] for kind in ERRORS)]


def _error_rate(sums: Column) -> float:
    return 100 * (float(sums[1:].sum()) / float(sums[0])) if sums[0] else math.nan


def _perplexity(sums: Column) -> float:
    return perplexity_of(-sums[1] / sums[0]) if sums[0] else math.nan
