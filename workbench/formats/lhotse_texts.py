"""The texts of a Lhotse cut: which supervisions are its own, and what its custom fields say."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

#: Seconds by which a supervision may pass the edge of its cut, as rounding explains.
_SLACK = 0.05


class OwnSupervisions(Struct, gc=False):
    supervisions: Sequence[Any]
    #: Whether an edge of the cut runs through any supervision, its own or a neighbour's.
    cut_through: bool = False
    #: Whether the cut starts and ends with its own, so that any other is overlapping speech.
    trimmed: bool = False
    #: Whether a neighbour's speech lies in the cut, and is not in its text.
    overlapped: bool = False


def own_supervisions(cut: Any) -> OwnSupervisions:
    """The one that the cut was trimmed to, or else those of which it holds over half."""
    listed = cut.supervisions
    if len(listed) == 1:
        one = listed[0]
        if one.start >= -_SLACK and one.start + (one.duration or 0) <= cut.duration + _SLACK:
            return OwnSupervisions(listed)
    on_channel = [one for one in listed if _share_a_channel(one.channel, cut.channel)] or listed
    mostly, exact, touched, cut_through = [], [], 0, False
    for one in on_channel:
        end = cut.duration if one.duration is None else one.start + one.duration
        inside = min(end, cut.duration) - max(one.start, 0)
        outside = end - one.start - max(inside, 0)
        if inside >= outside:
            mostly.append(one)
        if max(abs(one.start), abs(end - cut.duration)) < 1e-3 and one.duration is not None:
            exact.append(one)
        touched += inside >= outside or inside > _SLACK
        cut_through |= min(inside, outside) > _SLACK
    # A translation may be a second supervision over the same seconds.
    own = [one for one in exact if one.language == exact[0].language] or mostly
    trimmed = bool(exact) or (len(own) == 1 and _fills(own[0], cut))
    return OwnSupervisions(own, cut_through, trimmed, touched > len(own))


def _fills(supervision: Any, cut: Any) -> bool:
    end = supervision.start + (supervision.duration or 0)
    return bool(max(abs(supervision.start), abs(end - cut.duration)) <= _SLACK)


def _share_a_channel(*channels: int | Sequence[int] | None) -> bool:
    first, second = ({x} if isinstance(x, int) else set(x or ()) for x in channels)
    return not first or not second or not first.isdisjoint(second)


def custom_texts(custom: object) -> dict[str, str]:
    """The custom fields of text. A part of an object or a list is ``field.de`` or ``field.0``."""
    found = {}
    for key, value in custom.items() if isinstance(custom, dict) else ():
        if isinstance(value, str):
            found[key] = value
        elif isinstance(value, list) and all(isinstance(x, str) for x in value):
            found |= {f"{key}.{number}": text for number, text in enumerate(value[:5])}
        elif isinstance(value, dict) and all(isinstance(x, str) for x in value.values()):
            found |= {f"{key}.{language}": text for language, text in value.items()}
    return found
