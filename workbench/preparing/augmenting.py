"""A run's `Augment`, from its config or from the caller."""

import dataclasses
from typing import Any

from msgspec.structs import replace

from workbench.augmentation.augment import SOUND_KEYS, Augment
from workbench.config.load import load_config, preset_names
from workbench.config.schema import Config
from workbench.errors import WorkbenchError, require_choice
from workbench.formats.read import read
from workbench.models.tasks import Task
from workbench.preparing.splits import absolute, under_root


def with_augment(config: Config, given: Augment | None) -> Config:
    """With all that a config can hold of the given one; else with its own paths made absolute."""
    if given is None:
        paths = {key: config.augment[key] for key in SOUND_KEYS if config.augment.get(key)}
        anchored = {key: absolute(under_root(config.data, str(x))) for key, x in paths.items()}
        return replace(config, augment=config.augment | anchored)
    if not isinstance(given, Augment):
        raise WorkbenchError(f"augment must be a wb.Augment(...), got {given!r:.60}")
    keys = {name: value for name, value in given.arguments.items() if name not in given.objects}
    return replace(config, augment=keys)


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
    """A preset's masks are for its own features. They go with those, where a model takes others."""
    config = task.config
    if task.input_kind == "tokens":
        return {}
    if task.input_kind == "features" or config.name not in preset_names():
        return config.augment
    presets = load_config(config.name).augment
    return {key: value for key, value in config.augment.items() if presets.get(key) != value}


def _from_keys(keys: dict[str, Any]) -> Augment:
    for key in keys:
        require_choice("augment key", key, [field.name for field in dataclasses.fields(Augment)])
    sounds: dict[str, Any] = {key: read(keys[key]) for key in SOUND_KEYS if keys.get(key)}
    return Augment(**keys | sounds)
