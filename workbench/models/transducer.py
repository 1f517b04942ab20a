"""The RNN transducer, and its loss in plain torch. The blank also starts a sentence."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workbench.config.schema import Config, Decoding
from workbench.errors import WorkbenchError
from workbench.loading.collate import Batch
from workbench.loading.packed import PackedBatch
from workbench.models.base import Loss, Model, Work, vocab_size
from workbench.models.ctc import ctc_loss, real_labels, utterances
from workbench.models.layers.basic import ACTIVATIONS
from workbench.models.layers.decoder import LSTMDecoder, step_through
from workbench.models.layers.encoder import Encoder
from workbench.models.search import Fusion, Prefixes, transducer_beam
from workbench.models.tasks import cannot_pack


class Transducer(Model):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        model, size = config.model, vocab_size(config)
        joint = model.joint
        if model.decoder.arch != "lstm":
            raise WorkbenchError(f"a prediction network must be an LSTM, not {model.decoder.arch}")
        self.encoder = Encoder(model.encoder, model.input_size)
        self.decoder = LSTMDecoder(model.decoder, size)
        widths = self.encoder.width, model.decoder.width
        self.from_encoder, self.from_decoder = (
            nn.Linear(width, joint.width) if joint.width else nn.Identity() for width in widths
        )
        first, second = (joint.width or width for width in widths)
        if joint.mode == "sum" and first != second:
            raise WorkbenchError(f"cannot add widths {first} and {second}; set model.joint.width")
        self.act = ACTIVATIONS[joint.act]()
        self.output = nn.Linear(first if joint.mode == "sum" else first + second, size)
        self.ctc = nn.Linear(self.encoder.width, size) if model.ctc_weight else None

    @property
    def updates(self) -> int:
        return self._updates

    @updates.setter
    def updates(self, count: int) -> None:
        # A compiled model that read the count would be compiled again for each value.
        start = self.config.model.noise_start
        self._updates, self._noisy = count, start is not None and count >= start

    def forward(self, inputs: Tensor, lengths: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (n × T′ × (U + 1) × vocabulary) and their lengths in time."""
        encoded, lengths = self.encoder(inputs, lengths)
        return self._lattice(encoded, labels), lengths

    def join(self, acoustic: Tensor, predicted: Tensor) -> Tensor:
        if self.config.model.joint.mode == "sum":
            logits: Tensor = self.output(self.act(acoustic + predicted))
            return logits
        # A linear layer over a concatenation is the sum of one over each part.
        first, second = self.output.weight.split([acoustic.shape[-1], predicted.shape[-1]], 1)
        return F.linear(self.act(acoustic), first, self.output.bias) + F.linear(
            self.act(predicted), second
        )

    def _lattice(self, encoded: Tensor, labels: Tensor) -> Tensor:
        model, tokens = self.config.model, F.pad(labels, (1, 0), value=self.blank)
        if self.training and self._noisy:
            noisy = {
                name: weight + model.noise_std * torch.randn_like(weight)
                for name, weight in self.decoder.named_parameters()
            }
            predicted, _ = torch.func.functional_call(self.decoder, noisy, (tokens,))
        else:
            predicted, _ = self.decoder(tokens)
        return self.join(
            self.from_encoder(encoded)[:, :, None], self.from_decoder(predicted)[:, None]
        )

    def loss(self, batch: Batch) -> Loss:
        if isinstance(batch, PackedBatch):
            raise cannot_pack(self.config.name, "it is a transducer")
        labels = real_labels(batch)
        encoded, lengths = self.encoder(batch.inputs, batch.input_lengths)
        total = rnnt_loss(
            self._lattice(encoded, labels), lengths, labels, batch.target_lengths, self.blank
        ).sum()
        if self.ctc is not None:
            total = total.lerp(
                ctc_loss(self.ctc(encoded), lengths, batch, self.blank),
                self.config.model.ctc_weight,
            )
        return Loss(total, utterances(batch))

    def losses_per_token(self, batch: Batch) -> Tensor:
        labels, counts = real_labels(batch), batch.target_lengths
        logits, lengths = self(batch.inputs, batch.input_lengths, labels)
        return rnnt_loss(logits, lengths, labels, counts, self.blank) / counts.clamp(min=1)

    def _decode(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        real = len(batch.indices)
        encoded, lengths = self.encoder(batch.inputs, batch.input_lengths)
        acoustic, lengths = self.from_encoder(encoded[:real]), lengths[:real]
        if options.beam_size == 1 and fusion is None:
            return self._greedy(acoustic, lengths, options.max_symbols)
        predictions = Prefixes(self.decoder, self.from_decoder, self.blank)
        return transducer_beam(
            acoustic, lengths, predictions, self.join, options, fusion, self.blank
        )

    def timed_parts(self, batch: Batch) -> dict[str, Work]:
        return {
            "encoder": lambda: self.encoder(batch.inputs, batch.input_lengths),
            "decoder": lambda: step_through(self.decoder, real_labels(batch)),
        }

    def _greedy(self, acoustic: Tensor, lengths: Tensor, max_symbols: int) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in lengths]
        hidden, state = self.decoder(lengths.new_full((len(lengths), 1), self.blank))
        predicted = self.from_decoder(hidden[:, 0])
        for t in range(acoustic.shape[1]):
            rows = (t < lengths).nonzero()[:, 0]
            for _ in range(max_symbols):
                best = self.join(acoustic[rows, t], predicted[rows]).argmax(-1)
                rows, best = rows[best != self.blank], best[best != self.blank]
                if not len(rows):
                    break
                hidden, after = self.decoder(best[:, None], tuple(part[rows] for part in state))
                predicted[rows] = self.from_decoder(hidden[:, 0])
                for part, new in zip(state, after, strict=True):
                    part[rows] = new
                for row, token in zip(rows.tolist(), best.tolist(), strict=True):
                    found[row].append(token)
        return found


def rnnt_loss(
    logits: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor, blank: int = 0
) -> Tensor:
    """Each row's negative log probability over all alignments; 0 for a row without frames.

    Within one label position a path only takes blanks, so a whole column of the lattice is one
    cumulative sum and the loop runs over labels alone. The sums are in double precision, since they
    are differences of large numbers.
    """
    (rows, frames), device = logits.shape[:2], logits.device
    kind = torch.promote_types(logits.dtype, torch.float32)
    wanted = torch.stack([F.pad(labels * 0, (0, 1)) + blank, F.pad(labels, (0, 1))], -1)
    picked = logits.log_softmax(-1, dtype=kind).gather(
        -1, wanted[:, None].expand(-1, frames, -1, -1)
    )
    stay, emit = picked.double().permute(3, 2, 0, 1)  # each is labels × rows × frames
    through = stay.cumsum(-1)
    before = through - stay
    steps = F.pad(before[:-1] + emit[:-1] - before[1:], (0, 0, 0, 0, 0, 1))
    # After its last label, a row can only go straight on from its last frame.
    last = (lengths - 1).clamp(min=0)
    straight = torch.where(torch.arange(frames, device=device) == last[:, None], 0, -torch.inf)
    labelled = torch.arange(len(steps), device=device)[:, None] < label_lengths
    steps = torch.where(labelled[..., None], steps, straight)
    paths = _SumOfPaths.apply(steps)  # type: ignore[no-untyped-call]
    blanks = through[label_lengths, torch.arange(rows, device=device), last]
    losses: Tensor = -(paths + blanks) * (lengths > 0)
    return losses.to(kind)


class _SumOfPaths(torch.autograd.Function):
    """Over all ways to take each step in turn at a frame no earlier, the log of the sum.

    A step's gradient is the share of paths that take it, which the same loop gives when it is run
    from the end. Autograd would need five times the operations.
    """

    @staticmethod
    def forward(ctx: Any, steps: Tensor) -> Tensor:
        taken = _reaching(steps) + steps
        total = taken[-1].logsumexp(-1)
        ctx.save_for_backward(steps, taken, total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        steps, taken, total = ctx.saved_tensors
        onwards = _reaching(steps.flip(0, 2)).flip(0, 2)
        shares: Tensor = (taken + onwards - total[:, None]).exp()
        return shares * gradient[:, None]


def _reaching(steps: Tensor) -> Tensor:
    """For each step and frame, the paths that have taken all earlier steps by then."""
    columns = [torch.zeros_like(steps[0])]
    for step in steps[:-1].unbind():
        columns.append((columns[-1] + step).logcumsumexp(-1))
    return torch.stack(columns)
