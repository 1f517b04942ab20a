"""Sending rank 0's checkpoint to the other ranks, without a second copy of it on any."""

import io
import pickle
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from workbench.training.group import Group


class _View(NamedTuple):
    """Where a tensor lies. Tied weights lie in one storage, which is sent once."""

    storage: int
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]


class _Pickler(pickle.Pickler):
    """Leaves the tensors' values out, and lists their storages."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.storages: dict[int, torch.UntypedStorage] = {}

    def persistent_id(self, value: Any) -> _View | None:
        if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_quantized:
            return None
        storage = value.untyped_storage()
        self.storages[storage.data_ptr()] = storage
        offset = int(value.storage_offset())
        return _View(storage.data_ptr(), value.dtype, offset, value.shape, value.stride())


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, storages: dict[int, torch.UntypedStorage]) -> None:
        super().__init__(file)
        self._storages = storages

    def persistent_load(self, view: _View) -> Tensor:
        tensor = torch.empty(0, dtype=view.dtype)
        return tensor.set_(self._storages[view.storage], view.offset, view.shape, view.stride)


def share_tensors(group: Group, value: Any) -> Any:
    """As `Group.share`, for a value that holds large tensors on the CPU.

    Only what surrounds them is pickled. Each goes straight from its memory into its place.
    """
    if group.size == 1:
        return value
    outline = io.BytesIO()
    pickler = _Pickler(outline)
    pickler.dump(value)
    storages = pickler.storages
    outline, sizes = group.share((outline, {key: one.nbytes() for key, one in storages.items()}))
    if group.rank:
        storages = {key: torch.UntypedStorage(size) for key, size in sizes.items()}
    with group.waiting():
        for storage in storages.values():
            dist.broadcast(torch.empty(0, dtype=torch.uint8).set_(storage), 0)
    outline.seek(0)
    return _Unpickler(outline, storages).load()
