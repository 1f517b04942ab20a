"""What the toolkits' writers share: their result, and how a setting is written down."""

import json
import textwrap
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import WorkbenchError
from workbench.toolkits.caps import Caps
from workbench.toolkits.counting import SLACK_FRAMES


class Written(NamedTuple):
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
    roomy = np.append(caps.edges[:-1], caps.edges[-1] + SLACK_FRAMES)
    return list((roomy / caps.units.frames_a_second).tolist())


def wrapped(line: str, indent: int) -> str:
    margin = " " * indent
    return textwrap.fill(line, 75, initial_indent=margin, subsequent_indent=margin + "    ")


def yaml_lines(keys: dict[str, Any], indent: int) -> list[str]:
    return [
        wrapped(f"{key}: {value if isinstance(value, str) else json.dumps(value)}", indent)
        for key, value in keys.items()
    ]
