"""One Transformer encoder-decoder, for tokens (translation) or LFR features (speech)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workbench.batching.plan import Plan
from workbench.config.schema import Config, Decoding, staged
from workbench.errors import WorkbenchError
from workbench.loading.collate import Batch
from workbench.loading.packed import PackedBatch, Segments
from workbench.models.base import Loss, Model, Work, labels_in, mean_cross_entropies, vocab_size
from workbench.models.ctc import ctc_loss_over, ctc_losses, real_labels
from workbench.models.layers.decoder import ScaledEmbedding, State, TransformerDecoder, step_through
from workbench.models.layers.encoder import Encoder
from workbench.models.layers.layout import Layout, end_to_end, in_rows, inputs_of
from workbench.models.search import CTCPrefixes, Fusion, Prefix


class EncoderDecoder(Model):
    """The target embedding is the output layer, and the source's if the vocabulary is shared."""

    takes_packed = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        model, size = config.model, vocab_size(config)
        assert model.marks is not None  # the task fills them in
        self.start, self.end, self.pad = model.marks
        self.reads_text = model.input == "tokens"
        self.encoder = Encoder(model.encoder, None if self.reads_text else model.input_size)
        width = model.decoder.width
        if model.decoder.arch != "transformer":
            raise WorkbenchError('an EncoderDecoder needs model.decoder.arch = "transformer"')
        if not self.encoder.width == staged(model.encoder.width, 0, "width") == width:
            raise WorkbenchError(
                f"model.encoder.width ({model.encoder.width}) must be the decoder's, {width}"
            )
        self.decoder = TransformerDecoder(model.decoder, size, cross=True)
        self.source_embedding = (
            ScaledEmbedding(model.source_vocab_size, width) if model.source_vocab_size else None
        )
        self.ctc = nn.Linear(width, size) if model.ctc_weight and not self.reads_text else None

    def encode(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        inputs, layout = in_rows(inputs, lengths)
        encoded, layout = self.encoder.over(self._embedded(inputs), layout)
        return encoded, layout.lengths

    def _embedded(self, inputs: Tensor) -> Tensor:
        embedding = self.source_embedding or self.decoder.embedding
        return embedding.forward(inputs) if self.reads_text else inputs

    def forward(self, inputs: Tensor, lengths: Tensor, decoder_inputs: Tensor) -> Tensor:
        """Logits (n × U × vocabulary) of the token after each of `decoder_inputs`."""
        hidden, _ = self.decoder(
            decoder_inputs, None, *self._sources(*self.encode(inputs, lengths))
        )
        return self._logits(hidden)

    def _sources(self, encoded: Tensor, lengths: Tensor) -> tuple[list[Tensor], Tensor]:
        layout = Layout(lengths, encoded.shape[1])
        return self.decoder.sources(self._placed(encoded, layout)), layout.real

    def _placed(self, encoded: Tensor, layout: Layout) -> Tensor:
        """Attention over speech finds its place far sooner if the frames say where they are."""
        return encoded if self.reads_text else layout.with_positions(encoded)

    def _logits(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.decoder.embedding.weight)

    def loss(self, batch: Batch) -> Loss:
        shifted, labels, layout = self._targets(batch)
        inputs, of_source = inputs_of(batch)
        encoded, of_source = self.encoder.over(self._embedded(inputs), of_source)
        hidden = self.decoder.over(shifted, layout, (self._placed(encoded, of_source), of_source))
        total = F.cross_entropy(
            self._logits(hidden).flatten(0, 1),
            torch.where(layout.real, labels, -1).flatten(),
            ignore_index=-1,
            reduction="sum",
            label_smoothing=self.config.model.label_smoothing,
        )
        if self.ctc is not None:
            total = total.lerp(
                ctc_loss_over(self.ctc(encoded), of_source, batch, self.blank),
                self.config.model.ctc_weight,
            )
        return Loss(total, layout.lengths.sum())

    def losses_per_token(self, batch: Batch) -> Tensor:
        """Without label smoothing."""
        shifted, labels, layout = self._targets(batch)
        encoded, lengths = self.encode(batch.inputs, batch.input_lengths)
        hidden, _ = self.decoder(shifted, None, *self._sources(encoded, lengths))
        each = mean_cross_entropies(self._logits(hidden), torch.where(layout.real, labels, -1))
        if self.ctc is None:
            return each
        aligned = ctc_losses(self.ctc(encoded), lengths, batch, self.blank) / layout.lengths
        return each + self.config.model.ctc_weight * (aligned - each)

    def _targets(self, batch: Batch) -> tuple[Tensor, Tensor, Layout]:
        """The decoder's inputs, its labels, and their layout."""
        if isinstance(batch, PackedBatch):
            return self._packed_targets(batch)
        if batch.decoder_inputs is None:  # speech batches have no BOS or EOS tokens
            labels = real_labels(batch)
            shifted = F.pad(labels, (1, 0), value=self.start)
            labels = F.pad(labels, (0, 1)).scatter(1, batch.target_lengths[:, None], self.end)
            counts = (batch.target_lengths + 1) * (batch.input_lengths > 0)
        else:
            shifted, labels = batch.decoder_inputs, batch.targets[..., 0]
            counts = batch.target_lengths
        layout = Layout(counts, labels.shape[1])
        return shifted * layout.real, labels, layout

    def _packed_targets(self, batch: PackedBatch) -> tuple[Tensor, Tensor, Layout]:
        lengths, starts = batch.target_segments
        if batch.decoder_inputs is not None:
            labels, layout = end_to_end(batch.targets[..., 0], batch.target_segments)
            return layout.taken(batch.decoder_inputs, starts), labels, layout
        # Each item is taken with the place after it, where its EOS token goes.
        counts = (lengths + 1) * (batch.segments.lengths > 0)
        labels, layout = end_to_end(
            F.pad(batch.targets.flatten(), (0, 1))[None], Segments(counts, starts)
        )
        first = layout.positions == 0
        labels = labels.masked_fill(first.roll(-1), self.end)
        return labels.roll(1, 1).masked_fill(first, self.start), labels, layout

    def count_in(self, plan: Plan) -> float:
        return labels_in(plan) + super().count_in(plan)

    def timed_parts(self, batch: Batch) -> dict[str, Work]:
        encoded, lengths = self.encode(batch.inputs, batch.input_lengths)
        labels = real_labels(batch) if batch.decoder_inputs is None else batch.decoder_inputs[:, 1:]
        return {
            "encoder": lambda: self.encode(batch.inputs, batch.input_lengths),
            "decoder": lambda: step_through(self.decoder, labels, *self._sources(encoded, lengths)),
        }

    def _decode(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        """A beam search, in which a hypothesis that has ended keeps its place."""
        items = len(batch.indices)
        encoded, lengths = self.encode(batch.inputs[:items], batch.input_lengths[:items])
        # An item's limit is its own, so that its result does not depend on its neighbours.
        most = 2 * lengths + 10 if self.reads_text else lengths
        width, device = options.beam_size, encoded.device
        lm = fusion() if fusion else None
        share = self.config.model.ctc_weight if options.ctc_weight is None else options.ctc_weight
        ctc = CTCPrefixes(self.ctc(encoded), lengths, self.blank) if self.ctc and share else None
        sources, real = self._sources(encoded, lengths)
        growing: list[tuple[int, Prefix, float]] = [(item, (), 0.0) for item in range(items)]
        ended: list[list[tuple[float, Prefix]]] = [[] for _ in growing]
        state: State | None = None
        while growing:
            owners, prefixes, scores = zip(*growing, strict=True)
            rows, length = torch.tensor(owners, device=device), len(prefixes[0])
            last = torch.tensor(
                [prefix[-1:] or (self.start,) for prefix in prefixes], device=device
            )
            hidden, after = self.decoder(last, state, [part[rows] for part in sources], real[rows])
            step = (self._logits(hidden[:, 0]) / options.temperature).log_softmax(-1).double()
            if ctc:
                heard = ctc.gains(self.end)
                step = torch.where(heard.isfinite(), (1 - share) * step + share * heard, -torch.inf)
            ending = step[:, self.end].clone()
            if lm:
                fused = lm(prefixes)
                lm.keep(prefixes)
                ending += fused[:, self.blank]
                step[:, : fused.shape[1]] += fused
                step[:, self.blank] = -torch.inf  # to a language model, it is only the end
            step += options.token_bonus
            step[:, [self.start, self.pad]] = step[most[rows] <= length] = -torch.inf
            step[:, self.end] = ending
            step += step.new_tensor(scores)[:, None]

            best, tokens = (part.tolist() for part in step.topk(min(width, step.shape[1])))
            candidates: dict[int, list[tuple[float, int, int]]] = {item: [] for item in owners}
            for row, item in enumerate(owners):
                candidates[item] += [
                    (s, row, t) for s, t in zip(best[row], tokens[row], strict=True)
                ]
            growing, parents = [], []
            for item, own in candidates.items():
                for score, row, token in sorted(own, reverse=True)[: width - len(ended[item])]:
                    if score == -torch.inf:
                        break
                    if token == self.end:
                        ended[item].append(
                            (score / (length + 1) ** options.length_penalty, prefixes[row])
                        )
                    else:
                        growing.append((item, (*prefixes[row], token), score))
                        parents.append(row)
            state = tuple(part[parents] for part in after)
            if ctc and growing:
                ctc.extend(parents, [prefix[-1] for _, prefix, _ in growing])
        return [list(max(own, default=(0, ()))[1]) for own in ended]
