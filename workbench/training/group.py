"""This process's device and its fellow ranks. Alone, every exchange is with itself."""

import contextlib
import datetime
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.rendezvous import rendezvous

from workbench.config.schema import Config
from workbench.errors import WorkbenchError
from workbench.messages import Message, Option, Settings

T = TypeVar("T")
#: Ranks wait this long while rank 0 reads a large corpus or writes a large checkpoint.
_PATIENCE = datetime.timedelta(hours=2)


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1
    local_rank: int = 0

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
            dist.all_reduce(summed)
        return summed.tolist()

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def share(self, value: Any) -> Any:
        """Rank 0's value."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, 0, device=torch.device("cpu"))
        return box[0]

    def share_buffers(self, model: nn.Module) -> None:
        """Each rank keeps its own running statistics in training, and rank 0's are saved."""
        for buffer in model.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)


@contextlib.contextmanager
def joined(store: str = "env://") -> Iterator[Group]:
    """The group that RANK and WORLD_SIZE describe: NCCL for tensors on GPUs, gloo for the rest."""
    group = Group(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
    if group.size > 1:
        nccl = torch.cuda.is_available() and dist.is_nccl_available()
        backend = "cpu:gloo,cuda:nccl" if nccl else "gloo"
        own = None
        if store == "env://":
            # A restart that reused torchrun's keys would dial the addresses of dead ranks.
            base, _, _ = next(rendezvous(store, group.rank, group.size, timeout=_PATIENCE))
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            own = dist.PrefixStore(f"workbench-{attempt}", base)  # type: ignore[attr-defined]
        dist.init_process_group(
            backend, None if own else store, _PATIENCE, group.size, group.rank, own
        )
    yield group
    if group.size > 1:
        group.total([0])  # no rank hangs up while another still listens
        dist.destroy_process_group()


def autocast(config: Config, device: torch.device) -> contextlib.AbstractContextManager[Any]:
    half = half_type(config, device)
    return torch.autocast(device.type, half) if half else contextlib.nullcontext()


def half_type(config: Config, device: torch.device) -> torch.dtype | None:
    """ "mixed" is whatever is quickest: bf16 on a GPU that has it, else fp16, and fp32 on a CPU."""
    if config.precision == "mixed" and device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(config.precision)
