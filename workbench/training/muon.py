"""Muon, which makes each matrix's update orthogonal, and the weights that it is meant for."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

#: Of the matrices that are stacked at a time, so that a large model needs little more memory.
_MOST_NUMBERS = 2**24


class Muon(torch.optim.Muon):
    """The update and the state of `torch.optim.Muon`, computed for many matrices at once.

    torch takes one matrix at a time, in bfloat16. A CPU without such instructions then spends
    longer on the step than on the gradients, and a GPU starts 15 products for every matrix.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            rate, momentum = group["lr"], group["momentum"]
            for weights in _stacks(group["params"]):
                for weight in weights:
                    if not self.state[weight]:
                        self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
                averages = [self.state[weight]["momentum_buffer"] for weight in weights]
                gradients: list[Any] = [weight.grad for weight in weights]
                torch._foreach_lerp_(averages, gradients, 1 - momentum)
                updates = torch.stack(averages)
                if group["nesterov"]:
                    updates.lerp_(torch.stack(gradients), 1 - momentum)
                updates = _orthogonal(updates, group).to(updates.dtype)
                size = _size_of_update(group["adjust_lr_fn"], *updates.shape[1:])
                torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
                torch._foreach_add_(weights, updates.unbind(), alpha=-rate * size)


def _stacks(weights: list[Tensor]) -> Iterator[list[Tensor]]:
    alike = defaultdict(list)
    for weight in weights:
        if weight.grad is not None:
            alike[weight.shape, weight.dtype].append(weight)
    for own in alike.values():
        count = max(1, _MOST_NUMBERS // own[0].numel())
        yield from (own[first : first + count] for first in range(0, len(own), count))


def _orthogonal(matrices: Tensor, group: dict[str, Any]) -> Tensor:
    """Newton-Schulz iterations, which take every singular value to about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT, group).mT
    x: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=group["eps"])
    has_bf16 = x.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    x = x.bfloat16() if has_bf16 else x.float()
    a, b, c = group["ns_coefficients"]
    for _ in range(group["ns_steps"]):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _size_of_update(rule: str | None, rows: int, columns: int) -> float:
    if rule == "match_rms_adamw":
        return 0.2 * math.sqrt(max(rows, columns))
    return math.sqrt(max(1, rows / columns))


def hidden_matrices(model: nn.Module, vocab_size: int | None) -> list[nn.Parameter]:
    """The trained matrices, without embeddings and output layers, which learn better by AdamW.

    An output layer has a row for each token. In a numbered block that may be by chance, so there
    it must also be the model's last matrix.
    """
    embedded = {id(one.weight) for one in model.modules() if isinstance(one, nn.Embedding)}
    matrices = [(name, one) for name, one in model.named_parameters() if one.ndim == 2]
    hidden = []
    for name, matrix in matrices:
        is_in_block = any(part.isdigit() for part in name.split("."))
        is_output = len(matrix) == vocab_size and (not is_in_block or matrix is matrices[-1][1])
        if matrix.requires_grad and not is_output and id(matrix) not in embedded:
            hidden.append(matrix)
    return hidden
