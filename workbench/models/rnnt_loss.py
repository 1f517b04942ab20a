"""The RNN-T loss, in plain torch."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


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
