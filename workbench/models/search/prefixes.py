"""A causal network's output for many prefixes at once, each computed one step from its parent."""

import collections
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from workbench.models.layers.decoder import Decoder, State

Prefix = tuple[int, ...]


class Prefixes:
    """A prefix can be asked for once its parent has been, and was not forgotten since."""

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
