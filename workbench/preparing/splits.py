"""A config's data sections: which of them a run mode uses, reading them, and filling them in."""

import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from workbench.config.rights import require_confirmed
from workbench.config.schema import Config, Data, convert
from workbench.corpus.choosing import matching
from workbench.corpus.corpus import Corpus
from workbench.corpus.joining import join_shards, mix
from workbench.errors import WorkbenchError, require_choice
from workbench.files import PathLike
from workbench.formats.audio_folder import read_split
from workbench.formats.dataset import read_dataset
from workbench.formats.read import has_splits, read
from workbench.messages import READING_KEYS, Option, Settings, parts_of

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
#: Keys that choose or label items, which evaluation sections do not take from the training one.
CHOOSING_KEYS = (
    *("split", "subset", "where", "columns", "decisions"),
    *("min_input", "min_target", "max_input", "max_target"),
)
_OWN_KEYS = ("path", "target", "mix", "weights", "temperature", *CHOOSING_KEYS)
#: What a corpus of a mixture may set for itself.
_PART_KEYS = (
    *("path", "target", "split", "subset", "where", "columns", "layout", "allow_commands"),
    "decisions",
    *READING_KEYS,
)
DataLike = Corpus | PathLike
_SPLIT = re.compile(r"(train|dev|test)-(clean|other)")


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
    if data.mix:
        return msgspec.structs.replace(data, layout=None)
    split, _ = mode_splits(mode, data.layout, None)
    return msgspec.structs.replace(data, split=data.split or split) if data.layout else data


def evaluation_sets(config: Config, mode: str) -> dict[str, Data]:
    """The named sets to evaluate on: the training section, overridden by that of the mode."""
    role = role_of(mode)
    section = dict(getattr(config, role))
    named: dict[str, dict[str, Any]] = section.pop("sets", None) or {role: {}}
    sets = {}
    for name, own in named.items():
        keys = section | (own if isinstance(own, dict) else {"path": own})
        data = evaluation_data(config, keys, role)
        if data.layout:
            splits = data.split or mode_splits(mode, config.data.layout, data.layout)[1]
            if isinstance(splits, str):
                splits = [splits]
            for split in splits:
                label = split if len(named) == 1 else f"{name}-{split}"
                sets[label] = msgspec.structs.replace(data, split=split)
        elif data.path or data.mix or (data.dataset and (keys or not trains(mode))):
            sets[name] = data
    return sets


def evaluation_data(config: Config, keys: dict[str, Any], role: str) -> Data:
    base = msgspec.to_builtins(config.data)
    inherited = {key: value for key, value in base.items() if key not in _OWN_KEYS}
    folder = paths_of(config.data, config.data.path or "")
    if keys.get("mix"):
        inherited |= {"layout": None, "dataset": None}
    elif keys.get("layout", base["layout"]) or (
        keys.get("split") and base["path"] and has_splits(folder)
    ):
        inherited["path"] = base["path"]
    options = base["options"] | keys.get("options", {})
    return convert(inherited | keys | {"options": options}, Data, role)


def read_set(data: Data, role: str) -> Corpus:
    """The corpus of one data section, before tokenising and length limits."""
    if data.mix:
        return _mixture(data, role)
    if data.weights or data.temperature:
        raise WorkbenchError("weights and temperature are for the corpora under mix; name some")
    if data.dataset:
        require_confirmed(data.dataset, _section(role))
        return read_dataset(data, role)
    if not data.path:
        raise WorkbenchError(
            "there is no training data; pass ", Option("train"), " or set data.path"
        )
    path = paths_of(data, data.path)
    if data.layout and not isinstance(path, str):
        raise WorkbenchError(f"the layout {data.layout} takes one path, not a list")
    if data.layout == _TEXT:
        return _text_split(Path(str(path)), str(data.split))
    if data.layout:
        return read_split(Path(str(path)), str(data.split))
    if data.split and not has_splits(path):
        raise WorkbenchError(
            f"{path} has no splits, so {data.split} cannot be chosen; to read it whole, pass ",
            Settings({f"{_section(role)}.split": None}),
        )
    try:
        corpus = _read_path(path, data)
    except WorkbenchError as error:
        _require_no_commands([error], path)
        raise
    _require_no_commands(corpus.notes, path)
    return corpus


def _read_path(path: str | list[str], data: Data) -> Corpus:
    options = {key: getattr(data, key) for key in (*READING_KEYS, "allow_commands")}
    if not data.split:
        return read(path, data.target and paths_of(data, data.target), **options)
    splits = [data.split] if isinstance(data.split, str) else data.split
    parts = [read(path, split=split, **options) for split in splits]
    return join_shards(parts, " + ".join(part.name for part in parts))


def _require_no_commands(messages: Iterable[object], path: object) -> None:
    """A reader would advise its own argument, which is not the way to allow them in a run."""
    if any(Option("allow_commands", True) in parts_of(message) for message in messages):
        raise WorkbenchError(
            f"{path} has entries that are commands, and no config file can allow those to run; "
            "if you trust the corpus, pass ",
            Settings({"data.allow_commands": True}),
        ) from None


def _section(role: str) -> str:
    return "data" if role == "train" else role


def _mixture(data: Data, role: str) -> Corpus:
    """A corpus takes the section's ways of reading, unless it has its own."""
    if data.path or data.dataset:
        raise WorkbenchError(f"{_section(role)} has both mix and a path or dataset; remove one")
    shared, parts = {key: getattr(data, key) for key in (*READING_KEYS, "allow_commands")}, {}
    for name, own in (data.mix or {}).items():
        keys = own if isinstance(own, dict) else {"path": own}
        for key in keys:
            require_choice(f"key of mix.{name}", key, _PART_KEYS)
        part = convert(shared | keys, Data, f"mix.{name}")
        try:
            parts[name] = chosen(read_set(part, role), part)
        except WorkbenchError as error:
            raise WorkbenchError(f"mix.{name}: ", error) from error
    return mix(parts, weights=data.weights, temperature=data.temperature)


def chosen(corpus: Corpus, data: Data) -> Corpus:
    """The items that a section's `subset`, `where` and `decisions` choose, with its `columns`."""
    corpus = corpus if data.subset is None else corpus.select(data.subset)
    corpus = corpus.select(matching(corpus.columns, data.where)) if data.where else corpus
    corpus = corpus.with_decisions(under_root(data, data.decisions)) if data.decisions else corpus
    columns = {name: [value] * len(corpus) for name, value in data.columns.items()}
    return corpus.with_columns(**columns) if columns else corpus


def paths_of(data: Data, given: str | tuple[str, ...]) -> str | list[str]:
    return (
        under_root(data, given) if isinstance(given, str) else [under_root(data, x) for x in given]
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


def section_of(config: Config, role: str) -> Data:
    keys = {key: value for key, value in getattr(config, role).items() if key != "sets"}
    return evaluation_data(config, keys, role)


def as_data(data: Any) -> Any:
    """A path stays one, to be stored in the config. A list, a table or a dataset is read now."""
    known = data is None or isinstance(data, Corpus | str | os.PathLike)
    return data if known else read(data)


def section_for(
    data: DataLike, target: PathLike | None, layout: str | None, by_split: bool = True
) -> dict[str, Any]:
    """Keys that name this data and nothing else. A LibriSpeech root is read split by split."""
    path = None if isinstance(data, Corpus) else absolute(data)
    if not (by_split and path):
        layout = None
    elif splits_in(path):
        layout = "LibriSpeech"
    elif layout != "LibriSpeechCorpus":
        layout = None
    keys = {"path": path, "target": target and absolute(target), "layout": layout}
    unset = ["dataset", "mix", "weights", "temperature"]
    return keys | dict.fromkeys(unset + ([] if layout or has_splits(path or "") else ["split"]))


def with_data(
    config: Config,
    train: DataLike | None,
    train_target: PathLike | None,
    valid: DataLike | None,
    valid_target: PathLike | None,
) -> Config:
    data, sections = msgspec.to_builtins(config.data), {"valid": config.valid, "test": config.test}
    before = config.data.path
    if train is not None:
        data |= section_for(train, train_target, data["layout"])
        if isinstance(train, Corpus) and not config.data.mix:  # they weigh its own corpora
            data |= {"weights": config.data.weights, "temperature": config.data.temperature}
        demo = (train.name if isinstance(train, Corpus) else str(train)).startswith("demo")
        for role, keys in sections.items():
            own = keys.get("path")
            if keys.get("sets") or keys.get("mix") or (demo and str(own).startswith("demo:")):
                continue
            if own is None and keys.get("split") and has_splits(data["path"] or ""):
                continue
            if own in (None, before) or str(own).startswith("demo:"):  # it went with the old data
                sections[role] = keys | _beside(data, role, keys.get("split"))
    elif train_target is not None:
        data["target"] = absolute(train_target)
    keys = sections["valid"]
    if valid is not None:
        named = section_for(valid, valid_target, keys.get("layout", data["layout"]))
        sections["valid"] = {k: v for k, v in keys.items() if k != "sets"} | named
    elif valid_target is not None:
        sections["valid"] = keys | {"target": absolute(valid_target)}
    # So that the stored config means the same from any working folder.
    for keys in (data, *sections.values()):
        anchor(keys, data["root"])
    return msgspec.structs.replace(config, data=convert(data, Data, "data"), **sections)


def anchor(keys: dict[str, Any], root: str | None) -> None:
    """Make a section's root absolute, or its paths if it has no root."""
    root = keys.get("root", root)
    names = ["root"] if root else ["path", "target", "decisions"]
    for name in filter(keys.get, names):
        if isinstance(keys[name], list | tuple):
            keys[name] = [absolute(path) for path in keys[name]]
        else:
            keys[name] = absolute(keys[name])
    if parts := keys.get("mix"):
        keys["mix"] = {k: dict(x) if isinstance(x, dict) else {"path": x} for k, x in parts.items()}
        for part in keys["mix"].values():
            anchor(part, root)


def _beside(data: dict[str, Any], role: str, split: object) -> dict[str, Any]:
    """Evaluation keys for new training data: its own splits if it has any, else none."""
    held_out = [name for name in splits_in(data["path"]) if not name.startswith("train")]
    wanted = role == "test" or split or {"dev-clean", "dev-other"} <= set(held_out)
    if data["layout"] == "LibriSpeechCorpus" or (held_out and wanted):
        return {"path": data["path"], "layout": data["layout"]}
    if dev := [name for name in held_out if name.startswith("dev")]:
        return {"path": data["path"], "layout": data["layout"], "split": dev}
    return {"path": None, "target": None, "layout": None}


def splits_in(path: str | None) -> list[str]:
    folders = Path(path).glob("*-*") if path else ()
    return sorted(one.name for one in folders if _SPLIT.match(one.name) and one.is_dir())


def absolute(path: PathLike) -> str:
    return str(path if str(path).startswith("demo:") else Path(path).expanduser().absolute())
