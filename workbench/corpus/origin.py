"""What a reader took for what."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The field or file that gave each part of an item, as it is written there; "" if none did.

    Attributes:
        unit: that of the lengths as they were written, such as "samples" or "seconds".
        sample_rate: in Hz, where lengths were in samples and all had the same rate; else 0.
    """

    input: str = ""
    channel: str = ""
    length: str = ""
    unit: str = ""
    sample_rate: int = 0
    target: str = ""
