"""What each command does. `cli` parses their arguments."""

import re


def printable(text: str) -> str:
    """An id cannot move the cursor or recolour the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda m: repr(m[0])[1:-1], text)
