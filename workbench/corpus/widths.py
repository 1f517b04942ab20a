"""How collation makes an item wider than it is long."""

from typing import NamedTuple


class Window(NamedTuple):
    """How a model with a fixed window joins several items into one example."""

    #: The frames by which a clip's samples may outlast its length.
    overhang: int
    #: The tokens that each further transcript adds to its own: a space, less the prompt and EOS.
    joint: int
    most_tokens: int | None
    #: The most tokens of previous text that a stretch of a recording may be given.
    context: int = 0


class Widths(NamedTuple):
    """How collation widens an item's (input, target), which a plan has to allow for."""

    #: The most tokens that are added, such as BOS, EOS or timestamps.
    added: tuple[int, int] = (0, 0)
    #: The width that every row is padded to; 0 for the longest item's.
    fixed: tuple[int, int] = (0, 0)
    window: Window | None = None


SPEECH_WIDTHS, TEXT_WIDTHS = Widths(), Widths(added=(1, 1))
