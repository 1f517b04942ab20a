"""The steps of reading a setting that all toolkits share, so that no key is passed in silence."""

import difflib
import posixpath
import re
import typing
from collections.abc import Mapping
from typing import Any, ClassVar

from workbench.errors import WorkbenchError, some, suggest
from workbench.toolkits.imported import OFF, UNRELATED, Imported
from workbench.toolkits.reading.configs import (
    Key,
    KeyPath,
    Keys,
    flatten,
    overridden,
    read_config,
    read_text,
    resolved,
)
from workbench.toolkits.reading.setting import KEYWORD, Setting, count_ranks
from workbench.toolkits.reading.shell import Syntax

FOR_EVALUATION = re.compile(
    r"(^|[\W_])(val|valid|validation|test|dev|eval|inference|decode|decoding|generat\w+)([\W_]|$)"
)
_NOT_READ = "it may shape batches, and is not read"
_ABOUT_BATCHES = re.compile(r"batch(?!_?norm)|bucket|sampler|duration|max_tokens|shuffl|drop_last")
#: Narrower, for other sections: models have durations and buckets too.
_SIZES_BATCHES = re.compile(r"batch_(size|type|bins|duration|len|sampler)|_in_batch|max_tokens$")
# Effects that keys of several toolkits have.
CROPS = "the recipe cuts its audio to this length, and the preview has whole items"
FIXED_EPOCH = "it makes an epoch so many batches; the preview is of one pass"
#: Configs that name each other would multiply at each level, or never end.
_MOST_ENTRIES = 200

#: Keys and sections that only one toolkit has.
_MARKS = {
    "nemo": ("train_ds", "batch_duration", "bucket_duration_bins"),
    "espnet2": ("batch_bins", "fold_length", "train_shape_file", "asr_config", "asr_args"),
    "speechbrain": ("max_batch_length", "train_dataloader_opts", "dataloader_options"),
    "fairseq": ("required_batch_size_multiple", "max_sentences"),
    "transformers": ("per_device_train_batch_size",),
    "lhotse": ("max_cuts", "bucketing_sampler"),
}
#: The same for toolkits that are not previewed.
_OF_WENET = (
    *("dataset_conf", "collate_conf", "filter_conf", "sort_conf", "shuffle_conf"),
    *("max_frames_in_batch", "train_data_set_list"),
)
_OF_ESPNET1 = (
    *("maxlen_in", "maxlen_out", "sortagrad", "batch_count", "batch_sort_key", "backend"),
    *("batch_frames_in", "batch_frames_out", "batch_frames_inout", "model_module"),
    *("mtlalpha", "elayers", "n_iter_processes"),
)


class Reader:
    """How one toolkit writes a setting: tables of names, and methods for what no table can say."""

    strategy: ClassVar[type[Imported]]
    #: Keys of which one gives a batch its size.
    sizes: ClassVar[tuple[str, ...]]
    #: Sections of a whole config that hold the training setting. Inner keys override outer ones.
    sections: ClassVar[tuple[str, ...]] = ()
    #: Other names of keys; "section.key" names one that counts only in that section.
    aliases: ClassVar[Mapping[str, str]] = {}
    #: For a key, other names of its values, in lower case.
    value_aliases: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    #: Keys that look as if they shaped training batches, and do not.
    harmless: ClassVar[tuple[str, ...]] = ()
    #: Keys that change batches in a way that lengths cannot preview, unless they are off.
    unsupported: ClassVar[tuple[str, ...]] = ()
    #: Keys that leave the preview close enough for a warning, with their effects.
    approximate: ClassVar[Mapping[str, str]] = {}
    #: For a key of those two tables, the numbers that turn it off as 0 does.
    off_at: ClassVar[Mapping[str, tuple[int, ...]]] = {}
    #: Keys that name a config, and the suffixes by which a command's positional word does.
    config_keys: ClassVar[tuple[str, ...]] = ()
    config_suffixes: ClassVar[tuple[str, ...]] = ()
    #: The key that CUDA_VISIBLE_DEVICES sets where no launcher starts the processes.
    gpus_key: ClassVar[str | None] = None
    syntax: ClassVar[Syntax] = Syntax()

    def as_mapping(self, given: Any) -> Any:
        """The toolkit's own settings object as a mapping; anything else as it is."""
        return given

    def config_name(self, setting: Setting) -> Any:
        """The config whose keys the setting overrides, if it names one."""
        words = setting.command.positional
        return next((word for word in words if word.endswith(self.config_suffixes)), None)

    def add_configs(self, setting: Setting) -> None:
        """Add the keys of the files that the setting names to its written ones."""
        passed, named = setting.keywords.pop("config", None), self.config_name(setting)
        if not (passed or named):
            return
        path = setting.locate(passed or named, ".yaml")
        if path is None:
            if passed:
                raise WorkbenchError(f"cannot read the config file {passed}: there is no such file")
            setting.missing_configs.append(str(named))
            return
        for key in setting.written.values():
            if key.name in self.config_keys or str(key.value) == named:
                if passed:
                    setting.leave_aside(key, "config= overrides it")
                else:
                    setting.use(key)
        setting.folders.insert(0, path.parent)
        setting.written = overridden(read_config(path), setting.written)

    def is_for_training(self, key: Key) -> bool:
        return key.name in self.aliases or all(name in self.sections for name in key.path[:-1])

    def training_keys(self, setting: Setting) -> list[Key]:
        unread = [key for path, key in setting.written.items() if path not in setting.accounted]
        return list(filter(self.is_for_training, unread))

    def interpret(self, setting: Setting) -> None:
        """Turn the keys that only imply others into those, and add a recipe's defaults."""

    def usual_name(self, path: KeyPath) -> str:
        return self.aliases.get(".".join(path[-2:])) or self.aliases.get(path[-1], path[-1])

    def read(self, setting: Setting, world_size: int | None) -> Imported:
        self.add_configs(setting)
        setting.written = resolved(setting.written)
        _require_own_keys(setting, self.strategy.toolkit)
        self._name_keys(setting)
        sizes = set(filter(setting.is_given, self.sizes))
        if setting.missing_configs and not sizes:
            raise _config_needed(setting)
        setting.warnings += [
            f"cannot find {name}, so {self.strategy.title}'s defaults stand in for its keys; "
            "pass config= with its path"
            for name in setting.missing_configs
        ]
        if unset := setting.command.unexpanded:
            setting.warnings.append(
                f"the text does not set {some(unset)}, so any flags in there are not in the "
                "preview; write them out"
            )
        self.interpret(setting)
        count_ranks(setting, world_size, self.gpus_key)
        self._leave_the_rest(setting)
        strategy = self._build(setting)
        # Such a size only counts under other keys, so those must be in the config.
        if setting.missing_configs and sizes <= strategy._ignored():
            raise _config_needed(setting)
        return strategy

    def _name_keys(self, setting: Setting) -> None:
        """Put the training keys under their usual names. Inner ones win, and then keywords."""

        def depth(key: Key) -> list[int]:
            return [self.sections.index(name) for name in key.path[:-1] if name in self.sections]

        keywords = flatten(setting.keywords, KEYWORD).values()
        for key in (*sorted(self.training_keys(setting), key=depth), *keywords):
            name = self.usual_name(key.path)
            earlier = setting.keys.get(name)
            if earlier and earlier.path not in key.origins and self._matters(name):
                if earlier.value != key.value:
                    winner = KEYWORD if key.source == KEYWORD else key.name
                    setting.leave_aside(earlier, f"{winner} overrides it")
                setting.account_for(earlier)
            setting.keys[name] = key
        for name, values in self.value_aliases.items():
            spelling = str(setting.get(name)).lower()
            if spelling in values:
                setting.change(name, values[spelling])
        for name, value in setting.keywords.items():
            if value is None:  # it also turns off a whole section
                setting.accounted |= {path for path in setting.written if name in path}

    def _matters(self, name: str) -> bool:
        return name in self.strategy._keys() or name in self.unsupported or name in self.approximate

    def _is_off(self, name: str, value: Any) -> bool:
        return not value or str(value).lower() in OFF or value in self.off_at.get(name, ())

    def _leave_the_rest(self, setting: Setting) -> None:
        """List every key that the strategy does not take, or refuse it."""
        for name, effect in self.approximate.items():
            setting.drop(name, effect, warn=not self._is_off(name, setting.get(name)))
        unknown = [name for name in setting.keys if name not in self.strategy._keys()]
        training = [setting.keys.pop(name) for name in unknown]
        for key in setting.keys.values():
            setting.account_for(key)
        for key in training:
            if key.path not in setting.accounted or key.source == KEYWORD:
                why = self._why_unused(key, setting, is_for_training=True)
                setting.leave_aside(key, why, warn=why == _NOT_READ)
        for key in setting.written.values():
            if key.path not in setting.accounted:
                why = self._why_unused(key, setting, is_for_training=False)
                setting.leave_aside(key, why, warn=why == _NOT_READ)

    def _why_unused(self, key: Key, setting: Setting, is_for_training: bool) -> str:
        known, title, name = self.strategy._keys(), self.strategy.title, key.path[-1]
        if FOR_EVALUATION.search(key.name) or name in self.harmless:
            return UNRELATED
        for part in [name] if is_for_training else key.path[:-1]:
            if part in self.unsupported:
                if self._is_off(part, key.value):
                    return "it is off"
                raise WorkbenchError(
                    f"{key.name}={key.value!r} changes {title}'s batches in a way that cannot "
                    f"be previewed from lengths; pass {part}=None to preview without it"
                )
        if is_for_training:
            similar = difflib.get_close_matches(name, known, cutoff=0.9)
            is_misspelt = similar and key.value is not None and setting.get(similar[0]) is None
            if is_misspelt or (key.source == KEYWORD and key.path not in setting.written):
                raise WorkbenchError(f"{title} has no batch key {name!r}; {suggest(name, known)}")
            is_unresolved = str(key.value).startswith(("!include", "!ref", "${"))
            hides_a_section = is_unresolved and name in self.sections
            may_shape = bool(similar or hides_a_section or _ABOUT_BATCHES.search(name))
        else:
            is_under_a_batch_key = key.path[0] in known and key.path[0] not in self.sections
            may_shape = is_under_a_batch_key or bool(_SIZES_BATCHES.search(name))
        is_set = key.value is not None and str(key.value) != ""
        return _NOT_READ if is_set and may_shape else UNRELATED

    def _build(self, setting: Setting) -> Imported:
        title, names = self.strategy.title, [*setting.keys, *setting.defaults]
        if set(names) <= {"world_size"}:
            written = list(dict.fromkeys(path[0] for path in setting.written))
            raise WorkbenchError(
                f"no {title} batch key among {some(written) or 'no keys'}; "
                f"it reads {', '.join(self.strategy._keys())}"
            )
        values = {}
        for name in dict.fromkeys(names):
            if setting.is_given(name):
                setting.use(setting.keys[name], name)
            elif name in setting.defaults:
                setting.rows.append(setting.defaults[name])
            elif type(None) not in typing.get_args(self.strategy._keys()[name]):
                continue  # null stands for the toolkit's default
            values[name] = setting.get(name)
        return self.strategy(**values)._with_record(setting.rows, setting.warnings)


def _config_needed(setting: Setting) -> WorkbenchError:
    return WorkbenchError(
        f"cannot find {setting.missing_configs[0]}, which the setting names and which decides its "
        "batches; pass config= with its path"
    )


class HydraReader(Reader):
    """With the config that a Hydra command names, and those in a config's `defaults` list."""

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


def _require_own_keys(setting: Setting, toolkit: str) -> None:
    """Refuse a setting of another toolkit, whose keys of the same names mean something else."""
    names = {path[0] for path in setting.written}
    if setting.has_section("train_ds"):
        names.add("train_ds")
    suspects: dict[str, tuple[str, ...]] = {}
    if toolkit == "espnet2":  # its relatives have its marks too
        suspects |= {"WeNet or FunASR": _OF_WENET, "ESPnet1": _OF_ESPNET1}
    if names.isdisjoint(_MARKS[toolkit]):
        suspects |= {"WeNet or FunASR": _OF_WENET, **_MARKS}
    for other, marks in suspects.items():
        if found := names.intersection(marks):
            fix = f"pass {other!r} as the toolkit" if other in _MARKS else "it cannot be previewed"
            raise WorkbenchError(
                f"{min(found)} shows this to be a setting of {other}, not of {toolkit}; {fix}"
            )
