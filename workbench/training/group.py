"""This process's device, and its exchanges with the other ranks, if there are any."""

import contextlib
import datetime
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from workbench.config.schema import Config
from workbench.errors import WorkbenchError
from workbench.loading.workers import prefer_fork
from workbench.messages import Message, Option, Settings
from workbench.runs.pulse import Pulse

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store

T = TypeVar("T")
#: torch's own limit on a wait. It cannot tell slow work from a stall, as the ranks' pulses can.
_PATIENCE = datetime.timedelta(days=7)


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    pulse: Pulse = field(default_factory=Pulse)

    def waiting(self) -> contextlib.AbstractContextManager[None]:
        return self.pulse.waiting(self.size > 1)

    def device(self, config: Config) -> torch.device:
        count = torch.cuda.device_count() if config.device != "cpu" else 0
        if not count and config.device != "cuda":
            return torch.device("cpu")
        if self.local_rank >= count:
            raise WorkbenchError(
                f"rank {self.rank} needs GPU {self.local_rank}, but this machine has {count}; ",
                Message("lower ", Option("nproc"), ", or ") if count else "",
                "pass ",
                Settings({"device": "cpu"}),
            )
        torch.cuda.set_device(self.local_rank)
        return torch.device("cuda", self.local_rank)

    def total(self, values: Sequence[float]) -> list[float]:
        summed = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            with self.waiting():
                dist.all_reduce(summed)
        return summed.tolist()

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            with self.waiting():
                dist.all_gather_object(values, value)
        return values

    def share(self, value: Any) -> Any:
        """Rank 0's value."""
        box = [value]
        if self.size > 1:
            with self.waiting():
                dist.broadcast_object_list(box, 0, device=torch.device("cpu"))
        return box[0]

    def share_buffers(self, model: nn.Module) -> None:
        """Each rank keeps its own running statistics in training, and rank 0's are saved."""
        if self.size > 1:
            with self.waiting():
                for buffer in model.buffers():
                    dist.broadcast(buffer, 0)

    def connect(self, device: torch.device) -> None:
        """NCCL takes its share of a GPU's memory at the first exchange."""
        if self.size > 1:
            with self.waiting():
                dist.all_reduce(torch.zeros(1, device=device))


@contextlib.contextmanager
def joined(store: "str | Store", pulse: Pulse) -> Iterator[Group]:
    """The group that RANK and WORLD_SIZE describe: NCCL for tensors on GPUs, gloo for the rest."""
    rank, size, local = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    group = Group(rank, size, local, pulse)
    prefer_fork()
    if sys.platform == "linux" and "PYTORCH_ALLOC_CONF" not in os.environ:
        # Batches of ever new shapes would otherwise leave a GPU's memory in fragments.
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    if size > 1:
        nccl = torch.cuda.is_available() and dist.is_nccl_available()
        backend = "cpu:gloo,cuda:nccl" if nccl else "gloo"
        address, own = (store, None) if isinstance(store, str) else (None, store)
        with group.waiting():
            dist.init_process_group(backend, address, _PATIENCE, size, rank, own)
    yield group
    if size > 1:
        group.total([0])  # no rank hangs up while another still listens
        dist.destroy_process_group()
