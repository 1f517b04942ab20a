"""CTC and InterCTC."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workbench.config.schema import Config, Decoding
from workbench.errors import WorkbenchError
from workbench.loading.collate import Batch
from workbench.loading.packed import PackedBatch
from workbench.models.base import Loss, Model, Work, vocab_size
from workbench.models.layers.basic import real_frames
from workbench.models.layers.encoder import Encoder
from workbench.models.layers.layout import EndToEnd, Layout, end_to_end, in_rows, inputs_of
from workbench.models.search import Fusion, ctc_beam, ctc_greedy


class CTC(Model):
    """With `interctc_blocks`, those blocks also predict, and feed their prediction forward."""

    takes_packed = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        model, size = config.model, vocab_size(config)
        self.encoder = Encoder(model.encoder, model.input_size)
        self.output = nn.Linear(self.encoder.width, size)
        taps = model.interctc_blocks if model.type == "InterCTC" else ()
        if model.type == "InterCTC" and not (taps and max(taps) < model.encoder.blocks):
            raise WorkbenchError(
                f"InterCTC needs model.interctc_blocks from 0 to {model.encoder.blocks - 1}, "
                f"got {list(taps)}"
            )
        widths = {str(block): self.encoder.widths[block] for block in taps}
        self.tap_out = nn.ModuleDict({k: nn.Linear(width, size) for k, width in widths.items()})
        self.tap_in = nn.ModuleDict({k: nn.Linear(size, width) for k, width in widths.items()})

    def predictions(self, inputs: Tensor, layout: Layout) -> list[tuple[Tensor, Layout]]:
        """The logits of each tap, and then of the last block."""
        found = []

        def tap(block: int, x: Tensor, layout: Layout) -> Tensor:
            if str(block) in self.tap_out:
                found.append((self.tap_out[str(block)](x), layout))
                x = x + self.tap_in[str(block)](found[-1][0].softmax(-1))
            return x

        encoded, layout = self.encoder.over(inputs, layout, tap)
        return [*found, (self.output(encoded), layout)]

    def forward(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (n × T′ × vocabulary) and their lengths."""
        logits, layout = self.predictions(*in_rows(inputs, lengths))[-1]
        return logits, layout.lengths

    def loss(self, batch: Batch) -> Loss:
        *taps, total = (
            ctc_loss_over(*found, batch, self.blank)
            for found in self.predictions(*inputs_of(batch))
        )
        if taps:
            total = total.lerp(torch.stack(taps).mean(), self.config.model.interctc_weight)
        return Loss(total, utterances(batch))

    def losses_per_token(self, batch: Batch) -> Tensor:
        logits, lengths = self(batch.inputs, batch.input_lengths)
        each = ctc_losses(logits, lengths, batch, self.blank)
        return each / batch.target_lengths.clamp(min=1)

    def _decode(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        logits, lengths = self(batch.inputs, batch.input_lengths)
        return ctc_decode(logits, lengths, options, fusion, self.blank)

    def timed_parts(self, batch: Batch) -> dict[str, Work]:
        """Its decoder is the output layer and the search."""
        encoded, lengths = self.encoder(batch.inputs, batch.input_lengths)
        return {
            "encoder": lambda: self.encoder(batch.inputs, batch.input_lengths),
            "decoder": lambda: ctc_greedy(self.output(encoded), lengths, self.blank),
        }


def utterances(batch: Batch) -> Tensor | int:
    if isinstance(batch, PackedBatch):
        return int((batch.segments.lengths > 0).sum())
    return (batch.input_lengths > 0).sum()


def real_labels(batch: Batch) -> Tensor:
    """The targets, with 0 for padding."""
    return torch.where(real_frames(batch.target_lengths, batch.targets.shape[1]), batch.targets, 0)


def alignable(lengths: Tensor, batch: Batch) -> Tensor:
    """The rows whose labels fit into so many frames."""
    labels, sizes = batch.targets, batch.target_lengths
    repeats = (labels[:, 1:] == labels[:, :-1]) & real_frames(sizes, labels.shape[1])[:, 1:]
    return lengths.to(sizes.device) >= sizes + repeats.sum(1)


def ctc_loss_over(logits: Tensor, layout: Layout, batch: Batch, blank: int) -> Tensor:
    """For any layout."""
    if not isinstance(batch, PackedBatch):
        return ctc_loss(logits, layout.lengths, batch, blank)
    assert isinstance(layout, EndToEnd)
    labels, of_labels = end_to_end(batch.targets, batch.target_segments)
    groups = layout.groups, layout.padded(logits), of_labels.padded(labels, layout)
    losses = []
    for own, (x, _), (targets, _) in zip(*groups, strict=True):
        frames, sizes = (torch.from_numpy(side.counts[own]) for side in (layout, of_labels))
        losses.append(_losses(x, targets, frames.clamp(min=1), sizes * (frames > 0), blank))
    # The groups go from the longest item to the shortest, so those without frames come last.
    return torch.cat(losses)[: int((layout.counts > 0).sum())].sum()


def ctc_loss(logits: Tensor, lengths: Tensor, batch: Batch, blank: int) -> Tensor:
    return ctc_losses(logits, lengths, batch, blank).sum()


def ctc_losses(logits: Tensor, lengths: Tensor, batch: Batch, blank: int) -> Tensor:
    """Of each utterance: infinite if it cannot be aligned, and 0 if it is given a length of 0."""
    (rows, frames, size), counted = logits.shape, lengths > 0
    if logits.is_cuda:
        # torch wants the lengths on the host, and fetching them would wait for the GPU. So every
        # row runs to the end, and what follows its own end is certain to be blanks.
        certain = torch.where(torch.arange(size, device=logits.device) == blank, 0, -torch.inf)
        real = real_frames(lengths, frames)[..., None]
        logits = torch.where(real, logits, certain.to(logits.dtype))
        sizes = torch.full((rows,), frames), batch.host_target_lengths
    else:
        sizes = lengths.clamp(min=1), batch.target_lengths * counted
    labels = F.pad(real_labels(batch), (0, 1))  # torch refuses a tensor without columns
    return torch.where(counted, _losses(logits, labels, *sizes, blank), 0)


def _losses(logits: Tensor, labels: Tensor, frames: Tensor, sizes: Tensor, blank: int) -> Tensor:
    """For numbers of frames and of labels that are on the host."""
    log_probs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    # The kernel behind F.ctc_loss, which would first fetch the labels to see if a vendor's suits.
    # Given the lengths as tensors, it would want them on the GPU, and then fetch those.
    lengths = frames.tolist(), sizes.tolist()
    return torch._ctc_loss(log_probs.transpose(0, 1), labels, *lengths, blank)[0]


def ctc_decode(
    logits: Tensor, lengths: Tensor, options: Decoding | None, fusion: Fusion | None, blank: int
) -> list[list[int]]:
    if options is None or (options.beam_size == 1 and fusion is None):
        return ctc_greedy(logits, lengths, blank)
    return ctc_beam((logits / options.temperature).log_softmax(-1), lengths, options, fusion, blank)
