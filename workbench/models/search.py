"""Greedy and beam searches over all utterances of a batch at once, and language-model fusion.

For CTC and transducers, hypotheses that spell the same tokens are merged, so with a wide enough
beam the result is the likeliest sentence, not just the likeliest alignment. A language model's
score and the token bonus depend on the tokens alone, so they can be added before any merging.
"""

import collections
import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from workbench.config.schema import Decoding
from workbench.models.layers.basic import real_frames
from workbench.models.layers.decoder import Decoder, State

Prefix = tuple[int, ...]
Beam = dict[Prefix, float]
Scores = NDArray[np.float64]


class Prefixes:
    """A causal network's output for many prefixes at once, each computed one step from its parent.

    A prefix can be asked for once its parent has been, and was not forgotten since.
    """

    def __init__(self, decoder: Decoder, head: Callable[[Tensor], Tensor], bos: int) -> None:
        self._decoder, self._head = decoder, head
        self._known: dict[Prefix, tuple[Tensor, State]] = {}
        self._advance([()], [bos], None)

    def __call__(self, prefixes: Sequence[Prefix]) -> Tensor:
        groups = collections.defaultdict(list)
        for prefix in dict.fromkeys(prefixes):
            if prefix not in self._known:
                groups[0 if self._decoder.fixed_state else len(prefix)].append(prefix)
        for group in groups.values():
            parents = (self._known[prefix[:-1]][1] for prefix in group)
            state = tuple(torch.stack(parts) for parts in zip(*parents, strict=True))
            self._advance(group, [prefix[-1] for prefix in group], state)
        return torch.stack([self._known[prefix][0] for prefix in prefixes])

    def keep(self, prefixes: Iterable[Prefix]) -> None:
        """Forget all but these and their parents."""
        kept = {(), *(part for prefix in prefixes for part in (prefix, prefix[:-1]))}
        self._known = {prefix: self._known[prefix] for prefix in kept & self._known.keys()}

    def _advance(self, prefixes: list[Prefix], tokens: list[int], state: State | None) -> None:
        device = self._decoder.embedding.weight.device
        hidden, after = self._decoder(torch.tensor(tokens, device=device)[:, None], state)
        states = zip(*(part.unbind() for part in after), strict=True)
        rows = zip(self._head(hidden[:, 0]).unbind(), states, strict=True)
        self._known.update(zip(prefixes, rows, strict=True))


#: Shallow fusion. It starts a language model's weighted log probabilities of each next token,
#: which join a search's scores. The blank's column is the end of the sentence.
Fusion = Callable[[], Prefixes]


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


class CTCPrefixes:
    """CTC's probability that an utterance starts with each hypothesis of a search.

    It starts with an empty hypothesis for each item, and follows the search through `extend`.
    """

    def __init__(self, logits: Tensor, lengths: Tensor, blank: int) -> None:
        real = real_frames(lengths, logits.shape[1])
        self._frames = logits.double().log_softmax(-1) * real[..., None]
        self._lengths, self._real, self._blank_id = lengths, real, blank
        self._items = torch.arange(len(logits), device=logits.device)
        self._last = torch.full_like(self._items, blank)
        # Column t scores the alignments of t frames that end in a blank, and those that do not.
        self._blank = F.pad(self._frames[..., blank].cumsum(1), (1, 0))
        self._token = torch.full_like(self._blank, -torch.inf)
        self._scores = self._grown = torch.zeros_like(self._blank[:, 0])

    def gains(self, end: int) -> Tensor:
        """Hypotheses × tokens: what taking each token, or the `end`, adds to the log score."""
        items, rows = self._items, torch.arange(len(self._items), device=self._items.device)
        either, frames = self._blank.logaddexp(self._token), self._frames[items]
        frames = frames.masked_fill(~self._real[items, :, None], -torch.inf)
        grown = (either[:, :-1, None] + frames).logsumexp(1)
        # A repeat needs a blank between.
        grown[rows, self._last] = (self._blank[:, :-1] + frames[rows, :, self._last]).logsumexp(1)
        grown[:, self._blank_id] = -torch.inf
        grown[:, end] = either[rows, self._lengths[items]]
        self._grown = grown
        return grown - self._scores[:, None]

    def extend(self, parents: list[int], tokens: list[int]) -> None:
        """The next hypotheses: each is one that `gains` scored, with one more token."""
        last, items = self._last.new_tensor(tokens), self._items[parents]
        blank = self._blank[parents]
        repeats = (last == self._last[parents])[:, None]
        ready = torch.where(repeats, blank, blank.logaddexp(self._token[parents]))
        self._token = _staying(ready, self._frames[items, :, last])
        self._blank = _staying(self._token, self._frames[items, :, self._blank_id])
        self._items, self._last, self._scores = items, last, self._grown[parents, last]


def _staying(entering: Tensor, symbol: Tensor) -> Tensor:
    """y[t + 1] = logaddexp(y[t], entering[t]) + symbol[t], without a loop over frames."""
    through = symbol.cumsum(1)
    stayed = (entering[:, :-1] - (through - symbol)).logcumsumexp(1) + through
    return F.pad(stayed, (1, 0), value=-torch.inf)
