"""The toolkits by name, and `from_toolkit`."""

from collections.abc import Callable
from typing import Any

from workbench.errors import require_choice, require_int, warn
from workbench.toolkits import espnet, fairseq, lhotse, nemo, speechbrain, transformers
from workbench.toolkits.caps import ExportedSetting
from workbench.toolkits.espnet_recipes import EspnetReader
from workbench.toolkits.imported import Imported
from workbench.toolkits.reading.pasted import SettingLike, parse
from workbench.toolkits.reading.reader import Reader
from workbench.toolkits.reading.setting import Setting

#: Each one's reader and exporter.
TOOLKITS: dict[str, tuple[type[Reader], Callable[..., ExportedSetting]]] = {
    "lhotse": (lhotse.LhotseReader, lhotse.write),
    "nemo": (nemo.NemoReader, nemo.write),
    "espnet2": (EspnetReader, espnet.write),
    "speechbrain": (speechbrain.SpeechBrainReader, speechbrain.write),
    "fairseq": (fairseq.FairseqReader, fairseq.write),
    "transformers": (transformers.TransformersReader, transformers.write),
}


def name_of(toolkit: str) -> str:
    name = str(toolkit).lower()
    name = {"espnet": "espnet2", "icefall": "lhotse"}.get(name, name)
    require_choice("toolkit", name, TOOLKITS)
    return name


def from_toolkit(
    toolkit: str, setting: SettingLike, *, world_size: int | None = None, **keys: Any
) -> Imported:
    """Another toolkit's batch setting as a strategy, whose plan previews what it would do.

    Its `listing` and `explain()` say which keys were used, defaulted and left aside.

    Args:
        toolkit: "lhotse" or "icefall", "nemo", "espnet2", "speechbrain", "fairseq" or
            "transformers".
        setting: a mapping, a YAML or JSON file, a shell script, or pasted YAML, command line or
            constructor call. For transformers, also a `TrainingArguments`. A config that it names
            is read too. Missing keys take the defaults of its recipe or else of the toolkit.
        world_size: the number of ranks, by default the setting's own or else 1. Plan with the same.
        keys: further keys, which override the setting's. `config` is the path of the config that
            a command names, if it is not found.

    >>> import workbench as wb
    >>> wb.from_toolkit("fairseq", "--max-tokens 4096 --update-freq 2 --lr 5e-4")
    wb.from_toolkit('fairseq', {'max_tokens': 4096, 'update_freq': 2})
    """
    reader_class, _ = TOOLKITS[name_of(toolkit)]
    reader = reader_class()
    ranks = None if world_size is None else require_int("world_size", world_size)
    parsed = Setting(str(toolkit).lower(), keys)
    parse(reader.as_mapping(setting), parsed, reader)
    strategy = reader.read(parsed, ranks)
    for caution in strategy._cautions:
        warn(caution)
    return strategy
