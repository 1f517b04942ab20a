"""The config that a Hydra command names, and those in a config's `defaults` list."""

import posixpath
from typing import Any

from workbench.errors import WorkbenchError
from workbench.toolkits.reading.configs import Keys, overridden, read_config, read_text
from workbench.toolkits.reading.reader import Reader
from workbench.toolkits.reading.setting import Setting

#: Configs that name each other would multiply at each level, or never end.
_MOST_ENTRIES = 200


class HydraReader(Reader):
    config_keys = ("config_name", "config_path", "config_dir")
    _entries_read = 0

    def config_name(self, setting: Setting) -> Any:
        name, path, folder = map(setting.top_level, self.config_keys)
        return name and posixpath.join(str(path or folder or ""), str(name))

    def add_configs(self, setting: Setting) -> None:
        super().add_configs(setting)
        setting.written = self._with_defaults(setting.written, "", setting)

    def _with_defaults(self, keys: Keys, group: str, setting: Setting) -> Keys:
        defaults = keys.get((*_parts(group), "defaults"))
        if defaults is None or not isinstance(defaults.value, list):
            return keys
        setting.use(defaults)
        self._entries_read += len(defaults.value)
        if self._entries_read > _MOST_ENTRIES:
            raise WorkbenchError(
                f"the defaults of {defaults.source} lead to over {_MOST_ENTRIES} configs; "
                "pass the batch keys alone"
            )
        entries = defaults.value if "_self_" in defaults.value else [*defaults.value, "_self_"]
        merged: Keys = {}
        for entry in entries:
            later = keys if entry == "_self_" else self._read_entry(entry, group, setting)
            merged = overridden(merged, later)
        return merged

    def _read_entry(self, entry: Any, group: str, setting: Setting) -> Keys:
        """An entry is "folder/option" or {folder: option}; "folder@package" moves its keys."""
        if isinstance(entry, dict) and entry:
            folder, option = next(iter(entry.items()))
            folder = str(folder).rpartition(" ")[2]  # after "override" or "optional"
            option = setting.top_level(folder) or option
        else:
            folder, _, option = str(entry).rpartition("/")
        folder, _, package = posixpath.join(group, folder).strip("/").partition("@")
        section = (package or folder).replace(".", "/")
        outermost = section.partition("/")[0]
        if not option or outermost not in ("", "_global_", *self.sections):
            return {}  # other sections hold no batch keys, so their files are not looked for
        name = posixpath.join(folder, str(option))
        path = setting.locate(name, ".yaml")
        if path is None:
            setting.missing_configs.append(f"{name.removesuffix('.yaml')}.yaml")
            return {}
        if outermost == "_global_" or "@package _global_" in read_text(path):
            section = ""
        return self._with_defaults(read_config(path, _parts(section)), section, setting)


def _parts(section: str) -> tuple[str, ...]:
    return tuple(filter(None, section.split("/")))
