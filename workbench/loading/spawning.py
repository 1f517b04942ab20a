"""A DataLoader whose workers need not be forked, as on macOS, on Windows and from Python 3.14.

What they need is pickled once, into a temporary file. Each maps that file, and so they all share
its arrays and Arrow tables, as forked workers share their parent's.
"""

import contextlib
import copy
import copyreg
import io
import mmap
import multiprocessing
import multiprocessing.context
import multiprocessing.reduction
import operator
import os
import pickle
import sys
import tempfile
import types
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from workbench.corpus.corpus import Corpus
from workbench.files import needing_temporary_room
from workbench.loading.pickling import Pickler

#: The attributes of a DataLoader that its workers get.
_SENT = ("dataset", "collate_fn", "worker_init_fn")
#: Arrays that a corpus makes of its table in order to read. Each worker would make its own.
_CORPUS_ARRAYS = ("input_lengths", "target_lengths", "selected_rows", "id_texts", "token_ids")
_ALIGNMENT = 64


class PortableLoader(DataLoader[Any]):
    def _get_iterator(self) -> Any:
        """torch calls this whenever it starts workers."""
        context = self.multiprocessing_context or multiprocessing
        if not self.num_workers or context.get_start_method() == "fork":
            return super()._get_iterator()
        parcel = _Parcel({name: getattr(self, name) for name in _SENT})
        stand_in = copy.copy(self)
        vars(stand_in).update({name: _Part(parcel, name) for name in _SENT})
        stand_in.multiprocessing_context = _Context()
        return DataLoader._get_iterator(stand_in)


class _Process(multiprocessing.context.SpawnProcess):
    def start(self) -> None:
        """A new process would first run the user's script again, though it needs nothing of it."""
        main = sys.modules["__main__"]
        sys.modules["__main__"] = types.ModuleType("__main__")
        try:
            super().start()
        finally:
            sys.modules["__main__"] = main


class _Context(multiprocessing.context.SpawnContext):
    """Also in place of a fork server, whose workers would outlive a parent that is killed."""

    Process = _Process


class _SharingPickler(Pickler):
    def __init__(self, file: io.BytesIO, buffers: list[pickle.PickleBuffer]) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffers.append)
        #: Those that the notebook or script defines.
        self.classes: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Corpus):
            state = value.__getstate__() | {name: getattr(value, name) for name in _CORPUS_ARRAYS}
            return copyreg.__newobj__, (type(value),), state  # type: ignore[attr-defined]
        if type(value) is torch.Tensor:
            with contextlib.suppress(TypeError, RuntimeError):  # NumPy cannot hold every tensor
                return torch.from_numpy, (value.numpy(),)
        if isinstance(value, type) and value.__module__ == "__main__":
            self.classes.append(value)
        return super().reducer_override(value)


class _Parcel:
    """It is unpickled as its `content`, by a process that is being started."""

    def __init__(self, content: dict[str, Any]) -> None:
        stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        pickler = _SharingPickler(stream, buffers)
        pickler.send(content, "the data to the loader's workers")
        pickler.dump(pickler.classes)
        #: By address and size, since the slices of an Arrow array each bring all of its buffers.
        written: dict[tuple[int, int], slice] = {}
        self._places = []
        with needing_temporary_room():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for buffer in (pickle.PickleBuffer(stream.getbuffer()), *buffers):
                array = np.frombuffer(buffer.raw(), np.uint8)
                key = array.ctypes.data, array.size
                if key not in written:
                    self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
                    written[key] = slice(self._file.tell(), self._file.tell() + array.size)
                    self._file.write(array.data)
                self._places.append(written[key])
            self._file.flush()

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32":
            return _opened, (self._file.name, self._places)
        return _opened, (multiprocessing.reduction.DupFd(self._file.fileno()), self._places)


def _opened(file: Any, places: list[slice]) -> Any:
    if sys.platform == "win32":
        descriptor = os.open(file, os.O_RDONLY | os.O_TEMPORARY)
    else:
        descriptor = file.detach()
    # A page that a worker writes to becomes its own.
    whole = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
    os.close(descriptor)
    stream, *buffers = (whole[place] for place in places)
    unpickler = pickle.Unpickler(io.BytesIO(stream), buffers=buffers)
    content = unpickler.load()
    # An error or a batch of such a class is pickled by its name, on its way back.
    for defined in unpickler.load():
        setattr(sys.modules["__main__"], defined.__name__, defined)
    return content


@dataclass(frozen=True)
class _Part:
    """It is unpickled as one value of a parcel."""

    parcel: _Parcel
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self.parcel, self.name)
