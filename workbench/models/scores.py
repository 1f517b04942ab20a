"""Corpus-level scores, from jiwer and sacrebleu. A task names its scorer."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from workbench.arrays import Ints
from workbench.config.schema import Decoding
from workbench.errors import some
from workbench.text.tokenizer import Tokenizer

_SUBWORD_JOINT = re.compile(r"@@( |$)")
_ASIDE = re.compile(r"[<\[][^>\]]*[>\]]|\([^)]+\)")
Scores = dict[str, float]
#: As the field writes them.
SCORE_NAMES = {
    "wer": "WER",
    "cer": "CER",
    "bleu": "BLEU",
    "chrf": "chrF",
    "perplexity": "perplexity",
}


class TextScorer(NamedTuple):
    #: Of its scores, the usual one first.
    names: tuple[str, ...]
    score: Callable[[list[str], list[str], Decoding], Scores]
    higher_is_better: bool = False
    #: Whether references are first written as the tokenizer would write them.
    normalizes: bool = False


class LossScorer(NamedTuple):
    names: tuple[str, ...]
    #: Of the mean loss.
    score: Callable[[float], Scores]
    higher_is_better: bool = False


class Normalization(NamedTuple):
    name: str
    apply: Callable[[str], str]


class ScoreGroup(NamedTuple):
    """Items of a set that are scored in one way."""

    name: str
    items: Ints
    #: A key of `SCORERS`.
    scoring: str
    normalization: Normalization | None


UNCHANGED = Normalization("no text normalisation", str)


def normalization_of(groups: list[ScoreGroup]) -> str | None:
    """In words."""
    names = defaultdict[str, list[str]](list)
    for group in groups:
        if group.normalization:
            names[group.normalization.name].append(group.name)
    if len(names) < 2:
        return next(iter(names), None)
    return "; ".join(f"for {some(sorted(set(own)))}, {name}" for name, own in names.items())


def basic_normalization() -> Normalization:
    """As Whisper's basic one, which however also takes the vowel signs out of Indic scripts."""

    def apply(text: str) -> str:
        text = unicodedata.normalize("NFKC", _ASIDE.sub("", text)).lower()
        return "".join(" " if unicodedata.category(c)[0] in "PS" else c for c in text)

    return Normalization("lower case, without punctuation or bracketed asides", apply)


def joined_subwords(texts: list[str], tokenizer: Tokenizer) -> list[str]:
    """Each text on one line, and as whole words if the vocabulary splits them as "un@@ done"."""
    texts = [" ".join(text.split()) for text in texts]
    if any(token.endswith("@@") for token in tokenizer.tokens):
        return [_SUBWORD_JOINT.sub("", text) for text in texts]
    return texts


def _error_rates(references: list[str], hypotheses: list[str], _: Decoding) -> Scores:
    """In per cent. Whatever is heard where the reference is empty counts as inserted."""
    import jiwer

    if not any(references):
        return {}
    return {
        "wer": 100 * float(jiwer.wer(references, hypotheses)),
        "cer": 100 * jiwer.process_characters(references, hypotheses).cer,
    }


def translation_metrics(bleu_tokenize: str) -> dict[str, Any]:
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    return {"bleu": BLEU(tokenize=bleu_tokenize, force=True), "chrf": CHRF()}


def _translation(references: list[str], hypotheses: list[str], options: Decoding) -> Scores:
    metrics = translation_metrics(options.bleu_tokenize)
    return {name: m.corpus_score(hypotheses, [references]).score for name, m in metrics.items()}


def perplexity_of(loss: float) -> float:
    return math.exp(min(700, loss))


def score_text(name: str, value: float) -> str:
    """As in "WER 12.50%"."""
    forms = {"wer": "WER {:.2f}%", "cer": "CER {:.2f}%", "bleu": "BLEU {:.2f}"}
    forms |= {"chrf": "chrF {:.2f}", "rtf": "real-time factor {:.3g}"}
    return forms.get(name, name.replace("_", " ") + " {:.4g}").format(value)


#: By the name that a task's `scoring` gives.
SCORERS: dict[str, TextScorer | LossScorer] = {
    "error rates": TextScorer(("wer", "cer"), _error_rates, normalizes=True),
    "translation": TextScorer(("bleu", "chrf"), _translation, higher_is_better=True),
    "loss": LossScorer(("loss",), lambda loss: {"loss": loss}),
    "perplexity": LossScorer(("perplexity",), lambda loss: {"perplexity": perplexity_of(loss)}),
}
