"""LSTM and Transformer language models. The blank id starts and ends a sentence."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workbench.batching.plan import Plan
from workbench.config.schema import Config, Decoding
from workbench.corpus.labels import learnt_counts
from workbench.loading.collate import Batch
from workbench.loading.packed import PackedBatch
from workbench.models.base import Loss, Model, Work, vocab_size
from workbench.models.layers.basic import real_frames
from workbench.models.layers.decoder import Decoder, LSTMDecoder, TransformerDecoder, step_through
from workbench.models.layers.layout import end_to_end
from workbench.models.search import Fusion, Prefixes


class LanguageModel(Model):
    takes_packed = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        decoder, size = config.model.decoder, vocab_size(config)
        build = LSTMDecoder if decoder.arch == "lstm" else TransformerDecoder
        self.decoder: Decoder = build(decoder, size)
        self.output = nn.Linear(decoder.width, size)

    def forward(self, tokens: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Logits for each token and for the end, and their lengths."""
        tokens = torch.where(real_frames(lengths, tokens.shape[1]), tokens, 0)
        hidden, _ = self.decoder(F.pad(tokens, (1, 0), value=self.blank))
        return self.output(hidden), lengths + 1

    def surprisal(self, batch: Batch) -> Tensor:
        """Each row's negative log probability, end included."""
        logits, _ = self(batch.inputs, batch.input_lengths)
        targets = batch.targets.where(_learnt(batch), -1)
        each = F.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), ignore_index=-1, reduction="none"
        )
        return each.view_as(targets).sum(1)

    def loss(self, batch: Batch) -> Loss:
        if not isinstance(batch, PackedBatch):
            return Loss(self.surprisal(batch).sum(), _learnt(batch).sum())
        tokens, layout = end_to_end(batch.inputs, batch.segments)
        logits = self.output(self.decoder.over(tokens, layout))
        targets = layout.taken(batch.targets, batch.segments.starts)
        total = F.cross_entropy(logits.squeeze(0), targets[0], ignore_index=-1, reduction="sum")
        return Loss(total, (targets >= 0).sum())

    def count_in(self, plan: Plan) -> float:
        return float(plan.batches.sums(learnt_counts(plan.corpus) + 1).sum())

    def _decode(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        """The likeliest token at each position, given the true ones before it."""
        best = self(batch.inputs, batch.input_lengths)[0].argmax(-1).tolist()
        return [best[row][: batch.input_lengths[row]] for row in range(len(batch.indices))]

    def item_results(self, batch: Batch) -> list[str]:
        """Each sentence's log probability."""
        return [f"{-value:.4f}" for value in self.surprisal(batch).tolist()]

    def item_counts(self, batch: Batch) -> list[int]:
        return _learnt(batch).sum(1).tolist()

    def timed_parts(self, batch: Batch) -> dict[str, Work]:
        return {"decoder": lambda: step_through(self.decoder, batch.inputs)}

    def fusion(self, weight: float, temperature: float = 1.0) -> Fusion:
        def scores(hidden: Tensor) -> Tensor:
            return weight * F.log_softmax(self.output(hidden) / temperature, -1)

        return lambda: Prefixes(self.decoder, scores, self.blank)


def _learnt(batch: Batch) -> Tensor:
    return real_frames(batch.target_lengths, batch.targets.shape[1]) & (batch.targets >= 0)
