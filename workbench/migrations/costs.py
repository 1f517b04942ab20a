"""The JSON of a saved cost model."""

from typing import Any

VERSION = 2


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 measured no packed batches, so it goes on predicting them from padded ones."""
    if stored["version"] != 1:
        return stored
    return stored | {"packed": None, "version": VERSION}
