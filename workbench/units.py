"""Units of time and size, as they are read and written."""

import math
import re

from workbench.errors import WorkbenchError, require_int

SAMPLE_RATE = 16_000
FRAMES_A_SECOND = 100
USUAL_SHIFT = 1 / FRAMES_A_SECOND
USUAL_RATES = (8_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)


def parse_bytes(size: float | str) -> int:
    """Bytes from a number, or from text such as "24GiB" (binary) or "24 GB" (decimal)."""
    if not isinstance(size, str):
        whole = int(size) if isinstance(size, float) and math.isfinite(size) else size
        return require_int("memory in bytes", whole)
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", size.lower())
    if not match or not float(match[1]):
        raise WorkbenchError(f'memory must be a size such as "24GiB" or "500MB", got {size!r}')
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def format_bytes(size: float) -> str:
    power = min(4, max(0, int(size).bit_length() - 1) // 10)
    return f"{size / 1024**power:.{min(power, 1)}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def time_unit(seconds: float) -> tuple[int, str]:
    """The unit that suits this long a time: its length in seconds, and its symbol."""
    if seconds >= 5400:
        return 3600, "h"
    return (60, "min") if seconds >= 120 else (1, "s")


def format_seconds(seconds: float) -> str:
    scale, unit = time_unit(seconds)
    return f"{seconds / scale:,.1f} {unit}"
