"""Each item's labels as they are alone in a window, with any timestamps that its text brings."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.corpus.corpus import Corpus
from workbench.corpus.labels import with_labels
from workbench.errors import WorkbenchError
from workbench.features.fbank import HOP
from workbench.models.pretrained.whisper.prompts import prompts_in
from workbench.models.pretrained.whisper.vocabulary import (
    Piece,
    Segment,
    SpecialTokens,
    WhisperTokenizer,
    pieces_of,
    spaced,
)
from workbench.text.languages import are_in_capitals, lowered
from workbench.units import SAMPLE_RATE


def in_capitals(corpus: Corpus) -> NDArray[np.bool_]:
    """The items of each corpus of a mixture, and of each language, that is all in capitals."""
    assert corpus.texts is not None
    mixture, parts = corpus.mixture, defaultdict[object, list[int]](list)
    members = mixture.members.tolist() if mixture else [0] * len(corpus)
    for item, key in enumerate(zip(members, prompts_in(corpus), strict=True)):
        parts[key].append(item)
    found = np.zeros(len(corpus), bool)
    for items in parts.values():
        found[items] = are_in_capitals(corpus.texts[item] for item in items)
    return found


def labelled(
    corpus: Corpus, special: SpecialTokens, tokenizer: WhisperTokenizer, lower: NDArray[np.bool_]
) -> Corpus:
    def encode(items: Ints) -> Iterator[list[int]]:
        prompts = [(language or "en", task) for language, task in prompts_in(corpus, items)]
        pieces = [_pieces(corpus, item, special) for item in items.tolist()]
        texts = [
            spaced(lowered(text, prompt[0]) if lower[item] else text, *prompt)
            for item, prompt, own in zip(items.tolist(), prompts, pieces, strict=True)
            for text, _, _ in own
        ]
        tokens = tokenizer.plain.encode_all(texts)
        for prompt, own in zip(prompts, pieces, strict=True):
            segments = [Segment(start or 0, stop, next(tokens)) for _, start, stop in own]
            if own[0][1] is None:
                body = [special.no_timestamps, *(i for one in segments for i in one.tokens)]
            else:
                body = special.timed(segments)
            yield [*special.prompt(*prompt), *body, special.end]

    return with_labels(corpus, tokenizer, encode)


def _pieces(corpus: Corpus, item: int, special: SpecialTokens) -> list[Piece]:
    assert corpus.texts is not None
    samples = corpus.input_lengths.item(item) * HOP
    pieces = list(pieces_of(corpus.texts[item], samples))
    if not (special.has_timestamps and 0 < samples <= special.window):
        return [(text, None, None) for text, _, _ in pieces]
    times = [time for _, *both in pieces for time in both if time is not None]
    latest_start = max(start or 0 for _, start, _ in pieces)
    if times != sorted(times) or latest_start > samples + SAMPLE_RATE:
        raise WorkbenchError(
            f"item {corpus.ids[item]} of {corpus.name} lasts {samples / SAMPLE_RATE:.2f} s, but "
            f"its timestamps {'fall' if times != sorted(times) else 'begin after that'}, in "
            f"{corpus.texts[item]!r:.80}; they have to rise from the start of the clip"
        )
    return pieces
