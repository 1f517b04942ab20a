"""What a GPU needs and a CPU does not: precision, kernels, copies, and giving memory back."""

import contextlib
import gc
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from workbench.config.schema import Config
from workbench.loading.collate import Batch
from workbench.models.precision import half_type


def autocast(config: Config, device: torch.device) -> contextlib.AbstractContextManager[Any]:
    half = half_type(config, device)
    return torch.autocast(device.type, half) if half else contextlib.nullcontext()


def uses_fp16(model: nn.Module, config: Config, device: torch.device) -> bool:
    """Autocast runs cuDNN's recurrent layers in fp16 even where it is asked for bf16."""
    half = half_type(config, device)
    recurrent = device.type == "cuda" and any(isinstance(m, nn.RNNBase) for m in model.modules())
    return half == torch.float16 or (half is not None and recurrent)


@contextlib.contextmanager
def gpu_kernels(config: Config) -> Iterator[None]:
    """torch's settings for a run, which are put back afterwards."""
    cuda = torch.backends.cuda
    with contextlib.ExitStack() as stack:
        # cuDNN's attention builds a plan for each new shape, and most batches have one.
        stack.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        cuda.enable_cudnn_sdp(False)
        if config.tf32:
            stack.callback(setattr, cuda.matmul, "allow_tf32", cuda.matmul.allow_tf32)
            cuda.matmul.allow_tf32 = True
        yield


def release_gpu_memory() -> None:
    """torch keeps what it has freed, and no other process can have it."""
    if torch.cuda.is_available():
        gc.collect()
        torch.cuda.empty_cache()


@contextlib.contextmanager
def visiting(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Have a model on a device for a while, and leave nothing of it there."""
    home = next(model.parameters()).device
    try:
        model.to(device)
        yield
    finally:
        if home != device:
            model.to(home)
        release_gpu_memory()


def read_together(values: Sequence[Tensor | float]) -> list[list[float]]:
    """The numbers in each value, at the price of one wait for the device."""
    tensors = [torch.as_tensor(value, dtype=torch.float64).detach().flatten() for value in values]
    there = [tensor for tensor in tensors if tensor.is_cuda]
    fetched = iter(torch.cat(there).cpu().split([len(t) for t in there]) if there else ())
    return [(next(fetched) if tensor.is_cuda else tensor).tolist() for tensor in tensors]


class Copier:
    """Copies the next batch to a GPU on a stream of its own, while the present one is computed."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: torch.cuda.Stream | None = None
        self._ahead: tuple[Batch, Batch] | None = None

    def start(self, batch: Batch) -> None:
        if self._device.type == "cuda" and batch.input_lengths.is_pinned():  # or none can overlap
            self._stream = self._stream or torch.cuda.Stream(self._device)
            with torch.cuda.stream(self._stream):
                self._ahead = batch, batch.copied_to(self._device)

    def fetch(self, batch: Batch) -> Batch:
        if self._ahead is None or self._ahead[0] is not batch:
            return batch.to(self._device)
        assert self._stream is not None
        (_, copy), self._ahead = self._ahead, None
        computing = torch.cuda.current_stream(self._device)
        computing.wait_stream(self._stream)
        for tensor in copy.tensors.values():  # or its memory could be reused while it is still read
            tensor.record_stream(computing)
        return copy.to(self._device)  # which computes any features


class Bookmark:
    """A point in a GPU's queue, from which another thread can read though the rest is stuck."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._event = device, None
        if device.type == "cuda" and torch.cuda.is_initialized():
            self._event = torch.cuda.current_stream(device).record_event()

    def branch(self) -> contextlib.AbstractContextManager[Any]:
        if self._event is None:
            return contextlib.nullcontext()
        torch.cuda.set_device(self._device)  # each thread has its own
        stream = torch.cuda.Stream(self._device)
        stream.wait_event(self._event)
        return torch.cuda.stream(stream)
