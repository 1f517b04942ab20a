"""The data paths of a command or a call, written into a config's sections."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec

from workbench.config.schema import Config, Data, convert
from workbench.corpus.corpus import Corpus
from workbench.files import PathLike
from workbench.formats.read import has_splits, read

DataLike = Corpus | PathLike
_SPLIT = re.compile(r"(train|dev|test)-(clean|other)")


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
        _anchor(keys, data["root"])
    return msgspec.structs.replace(config, data=convert(data, Data, "data"), **sections)


def _anchor(keys: dict[str, Any], root: str | None) -> None:
    """Make a section's root absolute, or its paths if it has no root."""
    root = keys.get("root", root)
    names = ["root"] if root else ["path", "target"]
    for name in filter(keys.get, names):
        if isinstance(keys[name], list | tuple):
            keys[name] = [absolute(path) for path in keys[name]]
        else:
            keys[name] = absolute(keys[name])
    if parts := keys.get("mix"):
        keys["mix"] = {k: dict(x) if isinstance(x, dict) else {"path": x} for k, x in parts.items()}
        for part in keys["mix"].values():
            _anchor(part, root)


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
