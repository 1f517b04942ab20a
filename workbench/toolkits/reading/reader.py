"""The steps of reading a setting that all toolkits share, so that no key is passed in silence."""

import difflib
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from workbench.errors import WorkbenchError, some, suggest
from workbench.toolkits.imported import OFF, Imported
from workbench.toolkits.listing import DEFAULT, NOT_READ, UNRELATED, Row
from workbench.toolkits.reading.arguments import Syntax
from workbench.toolkits.reading.configs import Key, Place, flat, overridden, read_config, resolved
from workbench.toolkits.reading.foreign import require_own
from workbench.toolkits.reading.found import KEYWORD, Found
from workbench.toolkits.reading.ranks import settle_ranks

FOR_EVALUATION = re.compile(
    r"(^|[\W_])(val|valid|validation|test|dev|eval|inference|decode|decoding|generat\w+)([\W_]|$)"
)
_ABOUT_BATCHES = re.compile(r"batch(?!_?norm)|bucket|sampler|duration|max_tokens|shuffl|drop_last")
#: Narrower, for other sections: models have durations and buckets too.
_SIZES_BATCHES = re.compile(r"batch_(size|type|bins|duration|len|sampler)|_in_batch|max_tokens$")
#: What a key does that cuts the audio.
CROPS = "the recipe cuts its audio to this length, and the preview has whole items"


class Reader:
    """One toolkit's names and habits. The setting's class has its rule."""

    kind: ClassVar[type[Imported]]
    #: Sections of a whole config that hold the training setting. Inner keys override outer ones.
    sections: ClassVar[tuple[str, ...]] = ()
    #: Other names of keys; "section.key" names one that counts only in that section.
    aliases: ClassVar[Mapping[str, str]] = {}
    #: Keys that look as if they shaped training batches, and do not.
    harmless: ClassVar[tuple[str, ...]] = ()
    #: Keys that change batches in a way that lengths cannot preview, unless they are off.
    unsupported: ClassVar[tuple[str, ...]] = ()
    #: Keys that leave the preview close enough for a warning, with what they do.
    partial: ClassVar[Mapping[str, str]] = {}
    #: Keys of which one gives a batch its size, and keys that name a config.
    sizes: ClassVar[tuple[str, ...]]
    config_keys: ClassVar[tuple[str, ...]] = ()
    syntax: ClassVar[Syntax] = Syntax()

    def as_keys(self, setting: Any) -> Any:
        """The toolkit's own settings object as a mapping; anything else as it is."""
        return setting

    def prepare(self, found: Found) -> None:
        """Sort out the setting's own keys, before those of its config join them."""

    def config_named(self, found: Found) -> Any:
        """The config whose keys the setting overrides, if it names one."""
        return None

    def complete(self, found: Found) -> None:
        """Add to `found.written` what else the setting stands for."""

    def is_for_training(self, key: Key, found: Found) -> bool:
        return all(section in self.sections for section in key.place[:-1])

    def settle(self, found: Found) -> None:
        """Turn the keys that only imply others into those, and add a recipe's defaults."""

    def usual_name(self, place: Place) -> str:
        return self.aliases.get(".".join(place[-2:])) or self.aliases.get(place[-1], place[-1])

    def read(self, found: Found, world_size: int | None) -> Imported:
        self.prepare(found)
        self._follow_config(found, found.keywords.pop("config", None))
        self.complete(found)
        found.written = resolved(found.written)
        require_own(found, self.kind.toolkit)
        self._pick(found, found.keywords)
        sizes = {name for name in self.sizes if found.get(name) is not None}
        if found.missing and not sizes:
            raise _config_needed(found)
        found.cautions += [
            f"cannot find {name}, so {self.kind.title}'s defaults stand in for its keys; "
            "pass config= with its path"
            for name in found.missing
        ]
        self.settle(found)
        settle_ranks(found, world_size)
        self._leave_the_rest(found)
        strategy = self._built(found)
        # Such a size only counts under other keys, so those must be in the config.
        if found.missing and sizes <= strategy._ignored():
            raise _config_needed(found)
        return strategy

    def _follow_config(self, found: Found, given: Any) -> None:
        named = self.config_named(found)
        if not (name := given or named):
            return
        if (path := found.locate(name, ".yaml")) is None:
            if given:
                raise WorkbenchError(f"cannot read the config file {given}: there is no such file")
            found.missing.append(str(name))
            return
        for key in found.written.values():
            if not (key.name in self.config_keys or str(key.value) == named):
                continue
            if given:
                found.leave(key, "config= overrides it")
            else:
                found.use(key)
        found.folders.insert(0, path.parent)
        found.written = overridden(read_config(path), found.written)

    def _pick(self, found: Found, keywords: dict[str, Any]) -> None:
        """Put the training keys under their usual names. Inner ones win, and then keywords."""

        def depth(key: Key) -> list[int]:
            return [self.sections.index(part) for part in key.place[:-1] if part in self.sections]

        picked = [
            key
            for key in found.written.values()
            if key.place not in found.dealt_with
            and (self.is_for_training(key, found) or key.name in self.aliases)
        ]
        for key in (*sorted(picked, key=depth), *flat(keywords, KEYWORD).values()):
            earlier = found.keys.get(name := self.usual_name(key.place))
            if earlier and earlier.place not in key.needs and self._matters(name):
                by = KEYWORD if key.source == KEYWORD else key.name
                if earlier.value != key.value:
                    found.leave(earlier, f"{by} overrides it")
                found.dealt_with |= {earlier.place, *earlier.needs}
            found.keys[name] = key
        for name in keywords:  # None also turns off a whole section
            if keywords[name] is None:
                found.dealt_with |= {place for place in found.written if name in place}

    def _matters(self, name: str) -> bool:
        return name in self.kind._keys() or name in self.unsupported or name in self.partial

    def _leave_the_rest(self, found: Found) -> None:
        known, title = self.kind._keys(), self.kind.title
        for name, why in self.partial.items():
            found.drop(name, why, caution=True)
        rest = [found.keys.pop(name) for name in list(found.keys) if name not in known]
        taken = {place for key in found.keys.values() for place in (key.place, *key.needs)}
        taken |= found.dealt_with
        picked = {key.place for key in rest}
        rest += [key for place, key in found.written.items() if place not in picked]
        for key in rest:
            if key.place in taken and key.source != KEYWORD:
                continue
            name, is_picked = key.place[-1], key.place in picked
            changing = (name,) if is_picked else key.place[:-1]
            if FOR_EVALUATION.search(key.name) or name in self.harmless:
                found.leave(key, UNRELATED)
            elif bad := next((part for part in changing if part in self.unsupported), None):
                if str(key.value).lower() not in OFF and key.value:
                    raise WorkbenchError(
                        f"{key.name}={key.value!r} changes {title}'s batches in a way that cannot "
                        f"be previewed from lengths; pass {bad}=None to preview without it"
                    )
                found.leave(key, "it is off")
            else:
                near = difflib.get_close_matches(name, known, cutoff=0.9) if is_picked else []
                asked = key.source == KEYWORD and key.place not in found.written
                if asked or (near and found.get(near[0]) is None and key.value is not None):
                    raise WorkbenchError(
                        f"{title} has no batch key {name!r}; {suggest(name, known)}"
                    )
                is_set = key.value is not None and str(key.value)
                shaping = is_set and (near or self._may_shape(key, is_picked))
                found.leave(key, NOT_READ if shaping else UNRELATED)

    def _may_shape(self, key: Key, is_picked: bool) -> bool:
        name = key.place[-1]
        if not is_picked:
            within = key.place[0] in self.kind._keys() and key.place[0] not in self.sections
            return within or bool(_SIZES_BATCHES.search(name))
        unfollowed = name in self.sections and str(key.value).startswith(("!include", "${", "<"))
        return unfollowed or bool(_ABOUT_BATCHES.search(name))

    def _built(self, found: Found) -> Imported:
        given = {name: key for name, key in found.keys.items() if key.value is not None}
        defaults = {name: pair for name, pair in found.defaults.items() if name not in given}
        if not {*found.keys, *defaults} - {"world_size"}:
            names = list(dict.fromkeys(place[0] for place in found.written))
            raise WorkbenchError(
                f"no {self.kind.title} batch key among {some(names) or 'no keys'}; "
                f"it reads {', '.join(self.kind._keys())}"
            )
        for name, key in given.items():
            found.use(key, name)
        rows = [Row(name, value, DEFAULT, whose) for name, (value, whose) in defaults.items()]
        values = {name: key.value for name, key in given.items()}
        values |= {name: value for name, (value, _) in defaults.items()}
        # Where null is a value of its own, it does not stand for the default.
        values |= {
            name: None for name in found.keys.keys() - values if self.kind._allows_none(name)
        }
        try:
            strategy = self.kind(**values)
        except WorkbenchError as error:
            unread = [row.key for row in found.rows if row.why == NOT_READ]
            if not unread or not str(error).startswith(f"{self.kind.title} needs"):
                raise
            raise WorkbenchError(
                f"{error}. The setting has {some(unread)}, which from_toolkit does not read; "
                "pass the nearest of the keys above as a keyword"
            ) from error
        return strategy._with_record([*found.rows, *rows], found.cautions)


def _config_needed(found: Found) -> WorkbenchError:
    return WorkbenchError(
        f"cannot find {found.missing[0]}, which the setting names and which decides its "
        "batches; pass config= with its path"
    )
