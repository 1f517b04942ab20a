"""The description that a feature cache has in its ``data.json``."""

from typing import Any

VERSION = 2


def upgraded(description: dict[str, Any], frame_shift: float) -> dict[str, Any]:
    """As it would be written today for a corpus with this frame shift.

    Version 1 has a fingerprint of eight items' features. That misses a change to any other item,
    and varies with the number of threads, so it is dropped. Such a folder has no checksums
    either, and is therefore compared with its corpus item by item. It may not state its frame
    shift.
    """
    if description["version"] != 1:
        return description
    kept = {key: value for key, value in description.items() if key != "fingerprint"}
    return {"frame_shift": frame_shift} | kept | {"version": VERSION}
