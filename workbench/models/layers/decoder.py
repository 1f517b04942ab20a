"""Causal networks over tokens, for language models, transducers and encoder-decoders alike."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from workbench.config import schema
from workbench.models.layers.attention import TransformerBlock
from workbench.models.layers.basic import Dropout, layer_norm, with_positions
from workbench.models.layers.layout import Layout

#: Tensors whose first axis is the batch, so that a search can pick and join rows.
State = tuple[Tensor, ...]


class ScaledEmbedding(nn.Embedding):
    """Weights small enough to serve as an output layer too, and outputs of unit variance."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.embedding_dim**-0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        scaled: Tensor = super().forward(tokens) * self.embedding_dim**0.5
        return scaled


class LSTMDecoder(nn.Module):
    #: Whether states of different lengths can be joined into one batch.
    fixed_state = True

    def __init__(self, config: schema.Decoder, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, config.width)
        self.lstm = nn.LSTM(config.width, config.width, config.blocks, batch_first=True)
        self.dropout = Dropout(config.dropout)

    def forward(self, tokens: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        before = state and tuple(part.transpose(0, 1).contiguous() for part in state)
        out, after = self.lstm(self.dropout(self.embedding(tokens)), before)
        return self.dropout(out), tuple(part.transpose(0, 1) for part in after)

    def over(self, tokens: Tensor, layout: Layout) -> Tensor:
        """Over whole items, each from a fresh state."""
        groups = layout.padded(self.dropout(self.embedding(tokens)))
        out: Tensor = self.dropout(layout.joined([self.lstm(x)[0] for x, _ in groups]))
        return out


class TransformerDecoder(nn.Module):
    fixed_state = False

    def __init__(self, config: schema.Decoder, vocabulary: int, cross: bool = False) -> None:
        super().__init__()
        self.relative = config.relative
        self.embedding = ScaledEmbedding(vocabulary, config.width)
        self.dropout = Dropout(config.dropout)
        sizes = config.width, config.heads
        self._layers = [TransformerBlock(config, *sizes, cross) for _ in range(config.blocks)]
        self.blocks = nn.ModuleList(self._layers)
        self.norm = layer_norm(config.width)

    def sources(self, encoded: Tensor) -> list[Tensor]:
        """Each block's keys and values of an encoder's output."""
        return [block.cross.keys_and_values(encoded) for block in self._layers]

    def forward(
        self,
        tokens: Tensor,
        state: State | None = None,
        sources: Sequence[Tensor] = (),
        real: Tensor | None = None,
    ) -> tuple[Tensor, State]:
        x = self.embedding(tokens)
        if not self.relative:
            end = (state[0].shape[2] if state else 0) + x.shape[1]
            x = with_positions(x, torch.arange(end - x.shape[1], end, device=x.device), end)
        x, after = self.dropout(x), []
        for i, block in enumerate(self._layers):
            source = None if real is None else (sources[i], real)
            x, seen = block.decode(x, state[i] if state else None, source)
            after.append(seen)
        return self.norm(x), tuple(after)

    def over(
        self, tokens: Tensor, layout: Layout, source: tuple[Tensor, Layout] | None = None
    ) -> Tensor:
        """Over whole items, as in training. `source` is an encoder's output."""
        x = self.embedding(tokens)
        x = self.dropout(x if self.relative else layout.with_positions(x))
        for block in self._layers:
            x = block(x, layout, True, source)
        out: Tensor = self.norm(x)
        return out


Decoder = LSTMDecoder | TransformerDecoder


def step_through(decoder: Decoder, labels: Tensor, *sources: object) -> None:
    """The work of a search that happens to find these labels, for timing."""
    state = None
    for column in nn.functional.pad(labels, (1, 0)).split(1, dim=1):
        _, state = decoder(column, state, *sources)
