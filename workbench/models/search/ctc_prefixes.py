"""CTC's probability that an utterance starts with each hypothesis of a search, token by token."""

import torch
from torch import Tensor
from torch.nn import functional as F

from workbench.models.layers.basic import real_frames


class CTCPrefixes:
    """It starts with an empty hypothesis for each item, and follows the search through `extend`."""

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
