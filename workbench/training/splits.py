"""Which data a run mode uses, and reading it as a config's data sections describe it."""

import dataclasses
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from workbench.config.schema import Config, Data, convert
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats.audio_folder import read_split
from workbench.corpus.formats.dataset import read_dataset
from workbench.corpus.read import read
from workbench.errors import WorkbenchError, require_choice
from workbench.messages import Option, Settings

_TRAINING = {"training": "train", "training-clean": "train-clean"}
_EVALUATION = {
    "validation-clean": "dev-clean",
    "validation-other": "dev-other",
    "test-clean": "test-clean",
    "test-other": "test-other",
    "eval_time": "dev-clean",
    "eval_time_encoder": "dev-clean",
    "eval_time_decoder": "dev-clean",
}
MODES = (*_TRAINING, *_EVALUATION)
_TEXT = "LibriSpeechCorpus"
#: Keys that choose items, which evaluation sections do not take over from the training one.
_OWN_KEYS = ("path", "target", "split", "subset", "max_input", "max_target")


def trains(mode: str) -> bool:
    require_choice("mode", mode, MODES)
    return mode in _TRAINING


def mode_splits(
    mode: str, train_layout: str | None, eval_layout: str | None
) -> tuple[str | None, list[str]]:
    """The training split, if the mode trains, and the evaluation splits."""
    training = trains(mode)
    if mode == "training-clean" and _TEXT in (train_layout, eval_layout):
        raise WorkbenchError(
            f"unsupported mode: text has no clean part, so use training, not {mode}"
        )
    if eval_layout == _TEXT:
        return _TRAINING.get(mode), ["test" if mode.startswith("test") else "val"]
    return _TRAINING.get(mode), ["dev-clean", "dev-other"] if training else [_EVALUATION[mode]]


def role_of(mode: str) -> str:
    """The config section that a mode evaluates on."""
    return "test" if mode.startswith("test") else "valid"


def training_set(config: Config, mode: str) -> Data:
    data = config.data
    split, _ = mode_splits(mode, data.layout, None)
    return msgspec.structs.replace(data, split=data.split or split) if data.layout else data


def evaluation_sets(config: Config, mode: str) -> dict[str, Data]:
    """The named sets to evaluate on: the training section, overridden by that of the mode."""
    role = role_of(mode)
    section = dict(getattr(config, role))
    named: dict[str, dict[str, Any]] = section.pop("sets", None) or {role: {}}
    sets = {}
    for name, own in named.items():
        keys = section | ({"path": own} if isinstance(own, str) else own)
        data = evaluation_data(config, keys, role)
        if data.layout:
            splits = data.split or mode_splits(mode, config.data.layout, data.layout)[1]
            for split in [splits] if isinstance(splits, str) else splits:
                label = split if len(named) == 1 else f"{name}-{split}"
                sets[label] = msgspec.structs.replace(data, split=split)
        elif data.path or (data.dataset and (keys or not trains(mode))):
            sets[name] = data
    return sets


def evaluation_data(config: Config, keys: dict[str, Any], role: str) -> Data:
    base = msgspec.to_builtins(config.data)
    inherited = {key: value for key, value in base.items() if key not in _OWN_KEYS}
    if keys.get("layout", base["layout"]):
        inherited["path"] = base["path"]
    options = base["options"] | keys.get("options", {})
    return convert(inherited | keys | {"options": options}, Data, role)


def read_set(data: Data, role: str) -> Corpus:
    """The corpus of one data section, before tokenising and length limits."""
    if data.dataset:
        return read_dataset(data, role)
    if not data.path:
        raise WorkbenchError(
            "there is no training data; pass ", Option("train"), " or set data.path"
        )
    path = under_root(data, data.path)
    if data.layout == _TEXT:
        return _text_split(Path(path), str(data.split))
    if data.layout:
        try:
            return read_split(Path(path), str(data.split))
        except WorkbenchError as error:
            section = "data" if role == "train" else role
            raise WorkbenchError(
                error, " (", Settings({f"{section}.split": "NAME"}), " picks another)"
            ) from error
    return read(
        path,
        data.target and under_root(data, data.target),
        format=data.format,
        root=data.root,
        unit=data.unit,
        allow_commands=data.allow_commands,
    )


def under_root(data: Data, path: str) -> str:
    return path if path.startswith("demo:") else str(Path(data.root or "", Path(path).expanduser()))


def _text_split(path: Path, split: str) -> Corpus:
    """A folder's own train.txt, val.txt or test.txt. Of one file, the last two get 1% each."""
    if path.is_dir():
        return read(path / f"{split}.txt")
    require_choice("text split", split, ("train", "val", "test"))
    corpus = read(path)
    part = np.select([np.arange(len(corpus)) % 100 == k for k in (0, 1)], ["val", "test"], "train")
    return dataclasses.replace(corpus.select(part == split), name=f"{corpus.name}, {split}")
