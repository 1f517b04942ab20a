"""Greedy and beam search for CTC and transducers, over all utterances of a batch at once.

Hypotheses that spell the same tokens are merged, so with a wide enough beam the result is the
likeliest sentence, not just the likeliest alignment. A language model's score and the token bonus
depend on the tokens alone, so they can be folded into scores that are merged later.
"""

import heapq
import itertools
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from workbench.config.schema import Decoding
from workbench.models.search.prefixes import Fusion, Prefix, Prefixes

Scores = NDArray[np.float64]
Beam = dict[Prefix, float]


def ctc_greedy(logits: Tensor, lengths: Tensor, blank: int) -> list[list[int]]:
    return [
        [token for token, _ in itertools.groupby(row[:length]) if token != blank]
        for row, length in zip(logits.argmax(-1).tolist(), lengths.tolist(), strict=True)
    ]


def ctc_beam(
    log_probs: Tensor, lengths: Tensor, options: Decoding, fusion: Fusion | None, blank: int
) -> list[list[int]]:
    frames, ends = _array(log_probs), lengths.tolist()
    lm = fusion() if fusion else None
    # Each prefix has the score of its alignments that end in a blank, and of those that do not.
    beams: list[dict[Prefix, tuple[float, float]]] = [{(): (0.0, -np.inf)} for _ in ends]
    for t in range(max(ends, default=0)):
        live = [row for row, end in enumerate(ends) if t < end]
        prefixes = [prefix for row in live for prefix in beams[row]]
        extra = _extra(prefixes, frames.shape[2], options, lm)
        bounds = itertools.accumulate((len(beams[row]) for row in live), initial=0)
        for row, (start, stop) in zip(live, itertools.pairwise(list(bounds)), strict=True):
            beams[row] = _ctc_step(
                beams[row], frames[row, t], extra[start:stop], options.beam_size, blank
            )
        if lm:
            lm.keep(itertools.chain.from_iterable(beams))
    return [
        _best({p: np.logaddexp(*pair) for p, pair in beam.items()}, lm, blank) for beam in beams
    ]


def _ctc_step(
    beam: dict[Prefix, tuple[float, float]], frame: Scores, extra: Scores, width: int, blank: int
) -> dict[Prefix, tuple[float, float]]:
    prefixes, rows = list(beam), np.arange(len(beam))
    in_blank, in_token = np.array(list(beam.values())).T
    either = np.logaddexp(in_blank, in_token)
    last = np.array([prefix[-1] if prefix else blank for prefix in prefixes])
    grown = either[:, None] + frame + extra
    grown[rows, last] = in_blank + frame[last] + extra[rows, last]  # a repeat needs a blank between
    in_blank, in_token = either + frame[blank], in_token + frame[last]
    row_of = {prefix: row for row, prefix in enumerate(prefixes)}
    for row, prefix in enumerate(prefixes):
        parent = row_of.get(prefix[:-1])
        if prefix and parent is not None:
            in_token[row] = np.logaddexp(in_token[row], grown[parent, prefix[-1]])
            grown[parent, prefix[-1]] = -np.inf
    grown[:, blank] = np.logaddexp(in_blank, in_token)
    kept = {}
    for row, new in _top(grown, width):
        if new == blank:
            kept[prefixes[row]] = in_blank[row], in_token[row]
        else:
            kept[(*prefixes[row], new)] = -np.inf, grown[row, new]
    return kept


def transducer_beam(
    encoded: Tensor,
    lengths: Tensor,
    predictions: Prefixes,
    join: Callable[[Tensor, Tensor], Tensor],
    options: Decoding,
    fusion: Fusion | None,
    blank: int,
) -> list[list[int]]:
    """Frame by frame, hypotheses take up to `max_symbols` labels and then a blank."""
    ends, width = lengths.tolist(), options.beam_size
    lm = fusion() if fusion else None
    beams: list[Beam] = [{(): 0.0} for _ in ends]
    for t in range(max(ends, default=0)):
        growing = {row: beams[row] for row, end in enumerate(ends) if t < end}
        for row in growing:
            beams[row] = {}
        for labels_left in range(options.max_symbols, -1, -1):
            rows = [row for row, beam in growing.items() for _ in beam]
            prefixes = [prefix for beam in growing.values() for prefix in beam]
            logits = join(encoded[rows, t], predictions(prefixes))
            scores = _array((logits / options.temperature).log_softmax(-1))
            extra = _extra(prefixes, scores.shape[1], options, lm)
            extra[:, blank] = 0
            scores += extra
            so_far = [score for beam in growing.values() for score in beam.values()]
            scores += np.array(so_far)[:, None]
            start = 0
            for row, beam in growing.items():
                own, start = scores[start : start + len(beam)], start + len(beam)
                growing[row] = _transducer_step(list(beam), own, beams[row], width, blank)
            growing = {row: beam for row, beam in growing.items() if beam and labels_left}
            if not growing:
                break
        beams = [
            {p: beam[p] for p in heapq.nlargest(width, beam, beam.__getitem__)} for beam in beams
        ]
        for cache in (predictions, lm):
            if cache:
                cache.keep(itertools.chain.from_iterable(beams))
    return [_best(beam, lm, blank) for beam in beams]


def _transducer_step(
    prefixes: list[Prefix], scores: Scores, closed: Beam, width: int, blank: int
) -> Beam:
    """Add to `closed` what takes a blank, and return what takes a label and may still matter."""
    for prefix, score in zip(prefixes, scores[:, blank].tolist(), strict=True):
        closed[prefix] = np.logaddexp(closed.get(prefix, -np.inf), score)
    scores[:, blank] = -np.inf
    floor = heapq.nlargest(width, closed.values())[-1] if len(closed) >= width else -np.inf
    return {
        (*prefixes[row], new): scores[row, new]
        for row, new in _top(scores, width)
        if scores[row, new] > floor
    }


def _array(tensor: Tensor) -> Scores:
    return tensor.cpu().double().numpy()


def _extra(prefixes: list[Prefix], size: int, options: Decoding, lm: Prefixes | None) -> Scores:
    """What taking each token adds to each prefix's score."""
    fused = _array(lm(prefixes)) if lm else np.zeros((len(prefixes), size))
    return fused + options.token_bonus


def _top(scores: Scores, count: int) -> list[tuple[int, int]]:
    """The rows and columns of the highest finite scores."""
    flat = scores.ravel()
    best = np.argpartition(-flat, min(count, len(flat)) - 1)[:count]
    return [divmod(at, scores.shape[1]) for at in best.tolist() if flat[at] > -np.inf]


def _best(beam: Beam, lm: Prefixes | None, blank: int) -> list[int]:
    if not beam:  # the model gave NaN
        return []
    prefixes, scores = list(beam), torch.tensor(list(beam.values()), dtype=torch.float64)
    if lm:
        scores += lm(prefixes)[:, blank].cpu()
    return list(prefixes[int(scores.argmax())])
