"""Time and memory of a training step as functions of its shape, fitted to measurements."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError, require_int
from workbench.files import PathLike, require_version, write_whole

_UNITS = {"": 1, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_bytes(size: float | str) -> int:
    """Bytes from a number, or from text such as "24GiB" (binary) or "24 GB" (decimal)."""
    if not isinstance(size, str):
        return require_int("memory in bytes", int(size) if isinstance(size, float) else size)
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", size.lower())
    if not match or not float(match[1]):
        raise WorkbenchError(f'memory must be a size such as "24GiB" or "500MB", got {size!r}')
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


class CostModel:
    def seconds_at(self, n: Any, t: Any, u: Any) -> Any: ...
    def bytes_at(self, n: Any, t: Any, u: Any) -> Any: ...
