"""What the toolkits' writers share: their result, and how a setting is written down."""

import json
import textwrap
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.toolkits.caps import Caps
from workbench.toolkits.counting import SLACK_FRAMES


class ExportedSetting(NamedTuple):
    setting: dict[str, Any]
    snippet: str
    notes: list[str]
    #: Where the toolkit can pass the limits in an epoch other than the predicted one.
    exception: str = ""


def require_speech(caps: Caps, title: str) -> None:
    if caps.corpus.unit != "frames":
        raise WorkbenchError(
            f"{title} batches by seconds of audio, but {caps.corpus.name} is text; "
            "export to fairseq, espnet2 or speechbrain"
        )


def edges_in_seconds(caps: Caps) -> list[Any]:
    """The last has room to spare, since a toolkit refuses or drops what lies beyond it."""
    units, (*inner, last) = caps.units, caps.edges.tolist()
    rate = min((1 / timing.shift for timing in units.timings), default=units.frames_a_second)
    return [*map(units.edge_above, inner), (last + SLACK_FRAMES) / rate]


def wrapped(line: str, indent: int) -> str:
    margin = " " * indent
    return textwrap.fill(line, 75, initial_indent=margin, subsequent_indent=margin + "    ")


def yaml_lines(keys: dict[str, Any], indent: int) -> list[str]:
    return [
        wrapped(f"{key}: {value if isinstance(value, str) else json.dumps(value)}", indent)
        for key, value in keys.items()
    ]
