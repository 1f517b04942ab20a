"""What a reader took for what."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.errors import some

HEADERS = "the files' headers"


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

    @classmethod
    def joined(cls, parts: Sequence["Origin"]) -> "Origin":
        """Where the parts differ, it lists what they had."""
        if cls() in parts:
            return cls()

        def listed(name: str) -> str:
            return some([*dict.fromkeys(filter(None, (getattr(x, name) for x in parts)))], most=3)

        rates = {part.sample_rate for part in parts}
        names = "input", "channel", "length", "unit", "target"
        return cls(
            sample_rate=rates.pop() if len(rates) == 1 else 0, **{x: listed(x) for x in names}
        )
