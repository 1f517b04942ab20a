"""Configs from presets, files and dicts, with overrides. The caller's is never changed."""

import copy
import functools
import json
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from workbench.config import efficient_conformer
from workbench.config.rights import drop_permissions, mark_datasets
from workbench.config.schema import DATA_SECTIONS, VERSION, Config, Data, convert
from workbench.errors import WorkbenchError, suggest
from workbench.files import PathLike, bundled, require_version
from workbench.safe_yaml import load_yaml

ConfigLike = Config | Mapping[str, Any] | PathLike
Keys = dict[str, Any]
AS_PRETRAINED = "A pretrained model goes in as wb.pretrained(name), or with --pretrained"
#: A data section that sets one of these does not inherit the others.
_RIVALS = {
    "mix": ("path", "target", "dataset", "layout", "split"),
    "path": ("mix", "weights", "temperature"),
    "weights": ("temperature",),
    "temperature": ("weights",),
}
_SECTIONS = [name for name, usual in msgspec.to_builtins(Config()).items() if type(usual) is dict]


def load_config(source: ConfigLike, overrides: Mapping[str, Any] | None = None) -> Config:
    """`overrides` maps dotted keys, such as "batching.budget", to values."""
    keys, overrides = _keys_of(source), dict(overrides or {})
    if "model_type" in keys:
        theirs = [key for key in overrides if efficient_conformer.owns(key)]
        for key in theirs:
            _put(keys, key, overrides.pop(key))
        keys = efficient_conformer.translate(keys)
    if "batching.strategy" in overrides:  # first, since another strategy clears the section
        _put(keys, "batching.strategy", overrides.pop("batching.strategy"))
    for key, value in overrides.items():
        _put(keys, key, value)
    keys = _with_fine_tuning_defaults(keys)
    require_version("the config", keys.get("version", VERSION), VERSION)
    # Recipes write "None" for a root or a seed that is not set.
    if keys.get("seed") in (None, "None"):
        keys["seed"] = 0
    for section in DATA_SECTIONS:
        if isinstance(keys.get(section), dict) and keys[section].get("root") == "None":
            keys[section]["root"] = None
    _require_plain(keys.get("augment"))
    config = convert(keys, Config)
    for role in ("valid", "test"):
        convert({k: v for k, v in getattr(config, role).items() if k != "sets"}, Data, role)
    return config


def _require_plain(augment: object) -> None:
    values = augment.values() if isinstance(augment, dict) else [augment]
    if not all(isinstance(x, str | int | float | list | tuple | dict | None) for x in values):
        raise WorkbenchError(
            "a config's augment holds numbers and paths; for corpora or a function, pass "
            "augment=wb.Augment(...) to wb.launch"
        )


def _with_fine_tuning_defaults(keys: Keys) -> Keys:
    """The schema's defaults are for training from scratch, and would ruin pretrained weights."""
    model = keys.get("model")
    if not (isinstance(model, dict) and model.get("pretrained")):
        return keys
    for key in ("freeze", "train"):
        if isinstance(model.get(key), str):
            model[key] = [model[key]]
    if isinstance(model.get("lora"), bool):
        model["lora"] = {} if model["lora"] else None
    defaults = _keys_of("_full" if model.get("lora") is None else "_lora")
    schedule = keys.get("schedule")
    if isinstance(schedule, dict) and schedule.get("kind", "Linear") != "Linear":
        del defaults["schedule"]["warmup_steps"]
    keys.setdefault("name", Path(str(model["pretrained"])).name)
    return _merge(defaults, keys)


def parse_overrides(settings: Iterable[str]) -> Keys:
    """KEY=VALUE pairs from a command line. A value is JSON where it can be, else text."""
    overrides: Keys = {}
    words = {"None": None, "True": True, "False": False}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals or not key.strip():
            raise WorkbenchError(f"--set needs KEY=VALUE, as in epochs=20, got {setting!r}")
        try:
            overrides[key.strip()] = msgspec.json.decode(text)
        except msgspec.DecodeError:
            overrides[key.strip()] = words.get(text, text)
    return overrides


def preset_names() -> list[str]:
    return [name for name in _presets() if not name.startswith("_")]


@functools.cache
def _presets() -> Keys:
    return tomllib.loads((bundled("data") / "presets.toml").read_text("utf-8"))


def _keys_of(source: ConfigLike, depth: int = 0) -> Keys:
    file = None
    if isinstance(source, Config):
        keys: Keys = msgspec.to_builtins(source)
    elif isinstance(source, Mapping):
        keys = copy.deepcopy(dict(source))
    elif Path(source).expanduser().is_file():
        file = Path(source).expanduser()
        keys = _read_file(file)
    else:
        keys = _preset(str(source))
    for section in _SECTIONS:  # YAML reads a heading with no keys as null
        if section in keys and keys[section] is None:
            del keys[section]
    base = keys.pop("extends", None)
    if base is not None:
        if depth > 20:
            raise WorkbenchError(f"config {base!r} extends itself")
        beside = (file.parent if file else Path()) / str(base)
        keys = _merge(_keys_of(beside if beside.is_file() else str(base), depth + 1), keys)
    if file:
        drop_permissions(keys)
        if any((place.parent / "run.json").exists() for place in (file, file.resolve())):
            mark_datasets(keys, confirmed=False)
    return keys


def _preset(given: str) -> Keys:
    for name, keys in _presets().items():
        if name.lower() == given.lower():
            return copy.deepcopy(dict(keys)) | {"name": name}
    fix = suggest(given, preset_names())
    if "/" in given:
        fix += f". {AS_PRETRAINED}"
    raise WorkbenchError(f"{given!r} is neither a config file nor a preset; {fix}")


def _read_file(path: Path) -> Keys:
    decoders: dict[str, Any] = {".toml": tomllib.loads, ".yaml": load_yaml, ".yml": load_yaml}
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content)).lstrip("\ufeff")
        keys = decoders.get(path.suffix.lower(), json.loads)(text)  # its errors name the line
    except (OSError, ValueError, RecursionError) as error:
        raise WorkbenchError(f"cannot read the config {path}: {error}") from error
    if not isinstance(keys, dict):
        raise WorkbenchError(f"the config {path} must hold keys and values, as JSON, TOML or YAML")
    return keys if "model_type" in keys else {"name": path.stem} | keys


def _merge(base: Keys, own: Keys, section: str = "") -> Keys:
    if section in DATA_SECTIONS:
        for key in filter(own.get, _RIVALS):
            for rival in _RIVALS[key]:
                base.pop(rival, None)
    for key, value in own.items():
        # One strategy's arguments mean nothing to another.
        if isinstance(value, dict) and isinstance(base.get(key), dict) and "strategy" not in value:
            value = _merge(base[key], value, "nested" if section else key)
        base[key] = value
    return base


def _put(keys: Keys, dotted: str, value: Any) -> None:
    *sections, last = dotted.split(".")
    for name in sections:
        if keys.get(name) is None:
            keys[name] = {}
        keys = keys[name]
        if not isinstance(keys, dict):
            raise WorkbenchError(f"cannot set {dotted}: {name} is a value, not a section")
    if last == "strategy" and value != keys.get(last, "Balanced"):
        keys.clear()
    if isinstance(value, os.PathLike):  # such as a run, for its tokenizer or as a language model
        value = os.fspath(value)
    _merge(keys, {last: copy.deepcopy(value)}, ".".join(sections))
