"""The config that a Hydra command names, and those in a config's `defaults` list."""

import itertools
import posixpath
from collections.abc import Collection, Iterator
from typing import Any

from workbench.errors import WorkbenchError
from workbench.toolkits.reading.configs import Keys, overridden, read_config, text_of
from workbench.toolkits.reading.found import Found

CONFIG_KEYS = ("config_name", "config_path", "config_dir")
#: Configs that name each other would multiply at each level, or never end.
_MOST_ENTRIES = 200


def config_named(found: Found) -> Any:
    if name := found.top("config_name"):
        folder = found.top("config_path") or found.top("config_dir") or ""
        return posixpath.join(str(folder), str(name))
    return None


def follow_defaults(found: Found, sections: Collection[str]) -> None:
    """Groups that are none of these sections hold no batch keys, and are not looked for."""
    found.written = _with_defaults(found.written, found, sections, "", itertools.count())


def _with_defaults(
    keys: Keys, found: Found, sections: Collection[str], group: str, entries: Iterator[int]
) -> Keys:
    place = (*filter(None, group.split("/")), "defaults")
    if place not in keys or not isinstance(keys[place].value, list):
        return keys
    defaults = keys[place]
    found.use(defaults)
    merged: Keys = {}
    for entry in defaults.value:
        if next(entries) > _MOST_ENTRIES:
            raise WorkbenchError(
                f"the defaults of {defaults.source} lead to over {_MOST_ENTRIES} configs; "
                "pass the batch keys alone"
            )
        if entry == "_self_":
            merged, keys = overridden(merged, keys), {}
            continue
        if isinstance(entry, dict) and entry:
            folder, option = next(iter(entry.items()))
            folder = str(folder).rpartition(" ")[2]  # after "override" or "optional"
            option = found.top(folder) or option
        else:
            folder, _, option = str(entry).rpartition("/")
        folder, _, package = posixpath.join(group, folder).strip("/").partition("@")
        first = (package or folder).replace(".", "/").partition("/")[0]
        if not option or (first and first not in (*sections, "_global_")):
            continue
        if (path := found.locate(name := posixpath.join(folder, str(option)), ".yaml")) is None:
            found.missing.append(f"{name.removesuffix('.yaml')}.yaml")
            continue
        everywhere = first == "_global_" or "@package _global_" in text_of(path)
        within = "" if everywhere else package.replace(".", "/") or folder
        inner = read_config(path, tuple(filter(None, within.split("/"))))
        inner = _with_defaults(inner, found, sections, within, entries)
        merged = overridden(merged, inner)
    return overridden(merged, keys)
