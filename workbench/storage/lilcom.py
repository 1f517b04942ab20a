"""Features as Lhotse compresses them."""

import itertools
from collections.abc import Sequence

import numpy as np

from workbench.arrays import Floats
from workbench.errors import WorkbenchError, from_extra
from workbench.storage.reading import StoredFile

#: A ``lilcom_chunky`` archive compresses so many frames at a time.
CHUNK_FRAMES = 500


def read_lilcom(file: StoredFile, edges: Sequence[int] | None, name: str) -> Floats:
    """The chunks between these offsets, joined; or the whole file."""
    decompress = from_extra("lilcom", "lilcom").decompress
    chunks = [file.read(a, b - a) for a, b in itertools.pairwise(edges or (0, file.size))]
    try:
        x: Floats = np.concatenate([decompress(chunk) for chunk in chunks])
    except (ValueError, RuntimeError, MemoryError) as error:
        raise WorkbenchError(f"{name} is damaged, or is not lilcom's ({error})") from error
    return x
