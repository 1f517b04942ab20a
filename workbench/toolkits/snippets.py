"""What the toolkits' writers share: their result, and how a setting is written down."""

import json
import textwrap
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import Ints
from workbench.errors import WorkbenchError
from workbench.toolkits.caps import Caps
from workbench.units import FRAMES_A_SECOND

#: An utterance lasts up to one window longer than its frames say.
SLACK_FRAMES = 3


class Written(NamedTuple):
    setting: dict[str, Any]
    snippet: str
    notes: list[str]


def require_speech(caps: Caps, title: str) -> None:
    if caps.corpus.unit != "frames":
        raise WorkbenchError(
            f"{title} batches by seconds of audio, but {caps.corpus.name} is text; "
            "export to fairseq, espnet2 or speechbrain"
        )


def edges_in_seconds(edges: Ints) -> list[Any]:
    roomy = np.append(edges[:-1], edges[-1] + SLACK_FRAMES)
    return list((roomy / FRAMES_A_SECOND).tolist())


def wrapped(line: str, indent: int) -> str:
    margin = " " * indent
    return textwrap.fill(line, 92, initial_indent=margin, subsequent_indent=margin + "    ")


def yaml_lines(keys: dict[str, Any], indent: int) -> list[str]:
    return [
        wrapped(f"{key}: {value if isinstance(value, str) else json.dumps(value)}", indent)
        for key, value in keys.items()
    ]
