"""A step's peak memory: the tensors that outlive it, and the most that it allocates on top."""

import contextlib
import gc
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from workbench.errors import WorkbenchError

Work = Callable[[], object]
#: Whatever else of a GPU is in use is taken to be other programs'.
_LARGEST_CONTEXT = 2**30


class _Touched(TorchDispatchMode):
    """Collects the storages that any operation reads or writes, for as long as they live."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.storages: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.gpus: list[torch.device] = []
        #: The bytes of each weight that is trained.
        self.weights: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for value in tree_leaves((args, kwargs, result)):
            if isinstance(value, torch.Tensor) and value.layout == torch.strided:
                storage = value.untyped_storage()
                self.storages[id(storage)] = storage
                if isinstance(value, torch.nn.Parameter) and value.requires_grad:
                    self.weights[id(value)] = value.nbytes
                if value.is_cuda and value.device not in self.gpus:
                    self.gpus.append(value.device)
        return result


class Meter:
    """Measures steps on the device that a first one turns out to use.

    That first step also shows what training keeps between steps: weights, gradients and optimiser
    state. Other tensors of the process do not count.
    """

    def __init__(self, first: Work) -> None:
        touched = _Touched()

        def watched() -> None:
            with touched:
                first()

        # Recorded too, because the release of a block is reported only if its allocation was.
        _cpu_changes(watched, [])
        gc.collect()
        if len(touched.gpus) > 1:
            raise WorkbenchError(f"the step uses {touched.gpus}; profile one rank on one device")
        self.device = touched.gpus[0] if touched.gpus else torch.device("cpu")
        self.resident = sum(
            storage.nbytes()
            for storage in list(touched.storages.values())
            if storage.device == self.device
        )
        self.gradient_bytes = sum(touched.weights.values())
        self.on_gpu = self.device.type == "cuda"
        self.source, self.device_name = "tracking tensor allocations on the CPU", "cpu"
        if self.on_gpu:
            self.source = "the CUDA allocator"
            self.device_name = torch.cuda.get_device_name(self.device)
            self._allocated = torch.cuda.memory_allocated(self.device)

    def peak(self, work: Work) -> int:
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats(self.device)
            work()
            return self.resident + torch.cuda.max_memory_allocated(self.device) - self._allocated
        changes: list[int] = []
        before = self.resident
        try:
            _cpu_changes(work, changes)
        finally:
            # A step that failed may have released the gradients and not made new ones.
            self.resident += sum(changes)
        return before + int(np.cumsum(changes).max(initial=0))

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)

    def context_bytes(self) -> int:
        """What this process holds of a GPU outside torch's allocator: kernels and libraries."""
        if not (self.on_gpu and torch.cuda.is_initialized()):
            return 0
        free, total = torch.cuda.mem_get_info(self.device)
        return min(_LARGEST_CONTEXT, total - free - torch.cuda.memory_reserved(self.device))


def _cpu_changes(work: Work, changes: list[int]) -> None:
    """Append the bytes of each allocation and release, those within an operation too.

    The allocator reports to either of torch's profilers. The older one is used because the newer
    writes to the terminal whenever it starts or stops.
    """
    autograd: Any = torch.autograd  # its stubs leave out the older profiler
    if autograd._profiler_enabled():
        raise WorkbenchError("torch's profiler is running; call wb.profile outside of it")
    autograd._enable_profiler_legacy(
        autograd.ProfilerConfig(
            autograd.ProfilerState.CPU,
            False,  # shapes
            True,  # memory
            False,  # stacks
            False,  # flops
            False,  # modules
            torch._C._profiler._ExperimentalConfig(),
        )
    )
    try:
        work()
    finally:
        threads = autograd._disable_profiler_legacy()
        events = [e for thread in threads for e in thread if e.kind() == "memory_alloc"]
        changes += [e.cpu_memory_usage() for e in sorted(events, key=lambda e: e.start_us())]


def host_memory() -> float:
    """The bytes that this process may use before the system ends it."""
    sizes = [np.inf]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes)
