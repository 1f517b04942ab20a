"""YAML whose aliases cannot make it endless, or far larger than its text."""

from typing import Any

import yaml  # type: ignore[import-untyped, unused-ignore]

_DEEPEST = 50


class TooLargeError(ValueError):
    """A text that stands for too much data to be a setting."""


def most_expanded(size: int) -> int:
    """The most characters that a text of this size may expand to. Real configs stay far below."""
    return 200_000 + 10 * size


def require_shallow(tree: Any) -> None:
    """For JSON, which has no aliases, but may be nested as deeply as Python's version allows."""
    level = [tree]
    for _ in range(_DEEPEST + 1):
        lists = (x.values() if isinstance(x, dict) else x for x in level if type(x) in (dict, list))
        level = [inner for values in lists for inner in values]
    if level:
        raise TooLargeError(f"it is nested over {_DEEPEST} levels deep")


def load_yaml(text: str, loader: Any = yaml.SafeLoader) -> Any:
    """Raises ValueError, with the line, for invalid YAML."""
    try:
        _require_bounded(text, loader)
        return yaml.load(text, loader)
    except (yaml.YAMLError, LookupError, AttributeError) as error:  # the last two from bad tags
        raise ValueError(" ".join(str(error).split())) from error


def _require_bounded(text: str, loader: Any) -> None:
    """Measure the document as if each alias were written out, without building any of it."""
    size, most = 0, most_expanded(len(text))
    # By anchor, a node's size and the levels that it holds; None while it is still open.
    anchors: dict[str | None, tuple[int, int] | None] = {}
    # For each open node: its anchor and the size before it; and the deepest level reached in it.
    opened: list[tuple[str | None, int]] = []
    deepest = [0]
    for event in yaml.parse(text, loader):
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            node = anchors.get(event.anchor, (0, 0))  # the loader refuses an unknown one
            if node is None:
                raise TooLargeError(f"*{event.anchor} on line {line} holds itself")
            size += node[0]
            deepest[-1] = max(deepest[-1], len(opened) + node[1])
        elif isinstance(event, yaml.ScalarEvent):
            size += 1 + len(event.value)
            anchors[event.anchor] = 1 + len(event.value), 0
        elif isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = None
            opened.append((event.anchor, size))
            deepest.append(len(opened))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), level = opened.pop(), deepest.pop()
            anchors[anchor] = size - before, level - len(opened)
            deepest[-1] = max(deepest[-1], level)
        if size > most:
            raise TooLargeError(f"by line {line}, its aliases stand for over {most:,} characters")
        if deepest[-1] > _DEEPEST:
            raise TooLargeError(f"on line {line}, it is nested over {_DEEPEST} levels deep")
