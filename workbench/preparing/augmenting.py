"""A run's `Augment`, from its config or from the caller."""

import dataclasses
from typing import Any

from msgspec.structs import replace

from workbench.augmentation.augment import FEATURE_KEYS, SOUND_KEYS, Augment, require_augment
from workbench.config.load import load_config, preset_names
from workbench.config.schema import Config, Data, convert
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_choice, some
from workbench.models.tasks import Task
from workbench.preparing.splits import anchor, chosen, paths_of, read_set

#: What a stored config has in place of a corpus or a function.
_OBJECT = "<an object>"


def with_augment(config: Config, given: Augment | None) -> Config:
    """With all that a config can hold of the given one; else with its own paths made absolute."""
    require_augment(given)
    if given is not None:
        return replace(config, augment=given.arguments | dict.fromkeys(given.objects, _OBJECT))
    if objects := [key for key, value in config.augment.items() if value == _OBJECT]:
        raise WorkbenchError(
            f"the config is of a run that was given its {some(objects)} as objects, which no file "
            "holds; pass augment=wb.Augment(...) again"
        )
    named = (key for key in SOUND_KEYS if config.augment.get(key))
    sections = {key: _section(config.augment[key], config.data, f"augment.{key}") for key in named}
    return replace(config, augment=config.augment | sections)


def _section(value: Any, data: Data, role: str) -> dict[str, Any]:
    """A path or a list of them stands for a data section that has only that."""
    keys = dict(value) if isinstance(value, dict) else {"path": value}
    own = convert(keys, Data, role)
    if own.path and not own.root:
        keys["path"] = paths_of(data, own.path)
    anchor(keys, None)
    return keys


def augment_of(task: Task, given: Augment | None) -> Augment:
    """The task's config is from `with_augment`."""
    augment = given or _from_keys(_keys_for(task))
    if task.input_kind == "waveform":
        task.collator().require_distortions(augment.feature_keys)
    return augment


def audio_augment_of(config: Config) -> Augment | None:
    """The config's, if it changes the audio."""
    augment = _from_keys(with_augment(config, None).augment)
    return augment if augment.changes_audio else None


def _keys_for(task: Task) -> dict[str, Any]:
    """A preset's masks are for its own features, so no model is refused for them."""
    config = task.config
    if task.input_kind == "tokens":
        return {}
    if task.input_kind == "features" or config.name not in preset_names():
        return config.augment
    presets, possible = load_config(config.name).augment, task.collator().distortions
    dropped = [
        x for x in FEATURE_KEYS if x not in possible and config.augment.get(x) == presets.get(x)
    ]
    return {key: value for key, value in config.augment.items() if key not in dropped}


def _from_keys(keys: dict[str, Any]) -> Augment:
    for key in keys:
        require_choice("augment key", key, [field.name for field in dataclasses.fields(Augment)])
    sounds: dict[str, Any] = {key: _read(key, keys[key]) for key in SOUND_KEYS if keys.get(key)}
    return Augment(**keys | sounds)


def _read(key: str, section: dict[str, Any]) -> Corpus:
    data = convert(section, Data, f"augment.{key}")
    try:
        return chosen(read_set(data, f"augment.{key}"), data)
    except WorkbenchError as error:
        raise WorkbenchError(f"augment.{key}: ", error) from error
