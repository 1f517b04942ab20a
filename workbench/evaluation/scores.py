"""Corpus-level scores, from jiwer and sacrebleu."""

import re

from workbench.corpus.tokenizer import Tokenizer

_SUBWORD_JOINT = re.compile(r"@@( |$)")


def joined_subwords(texts: list[str], tokenizer: Tokenizer) -> list[str]:
    """Each text on one line, and as whole words if the vocabulary splits them as "un@@ done"."""
    texts = [" ".join(text.split()) for text in texts]
    if any(token.endswith("@@") for token in tokenizer.tokens):
        return [_SUBWORD_JOINT.sub("", text) for text in texts]
    return texts


def error_rates(references: list[str], hypotheses: list[str]) -> dict[str, float]:
    """In per cent. Whatever is heard where the reference is empty counts as inserted."""
    import jiwer

    if not any(references):
        return {}
    return {
        "wer": 100 * float(jiwer.wer(references, hypotheses)),
        "cer": 100 * jiwer.process_characters(references, hypotheses).cer,
    }


def translation_scores(
    references: list[str], hypotheses: list[str], tokenize: str
) -> dict[str, float]:
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    metrics = {"bleu": BLEU(tokenize=tokenize, force=True), "chrf": CHRF()}
    return {name: m.corpus_score(hypotheses, [references]).score for name, m in metrics.items()}
