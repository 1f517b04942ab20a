"""Checks of what a user's own model returns. Each error names the method and the likely cause."""

from typing import Any

import torch
from torch import Tensor

from workbench.errors import WorkbenchError


def logits_and_lengths(name: str, out: Any, rows: int, vocab_size: int) -> tuple[Tensor, Tensor]:
    """It looks only at shapes and types, so it waits for no GPU."""
    method = f"{name}.forward(inputs, lengths)"
    pair = isinstance(out, tuple) and len(out) == 2 and all(map(torch.is_tensor, out))
    if not pair or out[0].ndim != 3:
        raise WorkbenchError(
            f"{method} must return logits (batch × time × vocabulary) and their lengths, as "
            f"tensors, but returned {_described(out)}; or give it a loss(batch) method"
        )
    logits, lengths = out
    if len(logits) != rows:
        raise WorkbenchError(
            f"{method} must return logits of batch × time × vocabulary, but for a batch of {rows} "
            f"returned {_described(logits)}; if time comes first, transpose them"
        )
    if logits.shape[2] < vocab_size:
        fix = "give its last layer vocab_size outputs"
        if logits.shape[1] == vocab_size:
            fix = "if time comes last, transpose them"
        raise WorkbenchError(
            f"{method} must return logits of batch × time × vocabulary, and the vocabulary has "
            f"{vocab_size:,} ids with the blank, but it returned {_described(logits)}; {fix}"
        )
    if lengths.shape != (rows,) or lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise WorkbenchError(
            f"{method} must return a whole number of frames for each of its {rows} rows, as in "
            f"lengths // 4, but returned {_described(lengths)} of {lengths.dtype}"
        )
    return logits, lengths


def require_lengths_within(name: str, longest: int, frames: int) -> None:
    if longest > frames:
        raise WorkbenchError(
            f"{name}.forward returned a length of {longest:,}, but its logits (batch × time × "
            f"vocabulary) have only {frames:,} frames. A model that subsamples must shorten the "
            "lengths as it does the frames, such as (lengths - 1) // 2 + 1 after a padded "
            "convolution of stride 2"
        )


def loss_and_count(name: str, out: Any) -> tuple[Tensor, Tensor | int]:
    pair = isinstance(out, tuple) and len(out) == 2 and torch.is_tensor(out[0])
    if not pair or any(torch.is_tensor(part) and part.numel() != 1 for part in out):
        raise WorkbenchError(
            f"{name}.loss(batch) must return two numbers: the loss summed over the batch, as a "
            f"tensor, and the count of utterances or tokens to divide it by. It returned "
            f"{_described(out)}"
        )
    return out[0], out[1]


def token_ids(name: str, out: Any, items: int) -> list[list[int]]:
    """For the batch's items. Any rows after those are filler."""
    method = f"{name}.decode(batch)"
    try:
        rows = [*out][:items]
        found = [[*map(_token_id, row)] for row in rows]
    except (TypeError, ValueError, RuntimeError) as error:
        raise WorkbenchError(
            f"{method} must return a list of token ids for each row, not text or logits, but "
            f"returned {_described(out)}"
        ) from error
    if len(found) < items:
        raise WorkbenchError(
            f"{method} returned {len(found)} rows for a batch of {items}; return an empty list "
            "for a row without tokens"
        )
    lowest = min((token for row in found for token in row), default=0)
    if lowest < 0:
        raise WorkbenchError(f"{method} returned the id {lowest}; cut the padding off each row")
    return found


def _token_id(token: Any) -> int:
    if isinstance(token, str):  # int would take a digit of a transcript
        raise TypeError(f"{token!r} is text")
    return int(token)


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    if isinstance(value, tuple) and len(value) <= 4:
        return f"({', '.join(map(_described, value))})"
    return f"a {type(value).__name__}"
