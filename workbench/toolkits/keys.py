"""Picking a toolkit's batch keys out of a whole config, so that none is passed over in silence."""

import difflib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError, require_choice, require_int, some, suggest, warn
from workbench.toolkits import espnet, fairseq, lhotse, nemo, speechbrain, transformers
from workbench.toolkits.imported import Imported
from workbench.toolkits.parse import Setting, parse
from workbench.toolkits.snippets import Written


class Toolkit(NamedTuple):
    setting: type[Imported]
    write: Callable[..., Written]


TOOLKITS = {
    "lhotse": Toolkit(lhotse.Lhotse, lhotse.write),
    "nemo": Toolkit(nemo.Nemo, nemo.write),
    "espnet2": Toolkit(espnet.Espnet, espnet.write),
    "speechbrain": Toolkit(speechbrain.SpeechBrain, speechbrain.write),
    "fairseq": Toolkit(fairseq.Fairseq, fairseq.write),
    "transformers": Toolkit(transformers.Transformers, transformers.write),
}

_FOR_EVALUATION = re.compile(r"(^|_)(val|valid|validation|test|dev|eval|inference|decode)(_|$)")
_ABOUT_BATCHES = re.compile(r"batch(?!_?norm)|bucket|sampler|duration|max_tokens|shuffl|drop_last")


def kind_of(toolkit: str) -> type[Imported]:
    name = str(toolkit).lower()
    name = {"espnet": "espnet2", "icefall": "lhotse"}.get(name, name)
    require_choice("toolkit", name, TOOLKITS)
    return TOOLKITS[name].setting


def from_toolkit(
    toolkit: str, setting: Setting, *, world_size: int | None = None, **keys: Any
) -> Imported:
    """Another toolkit's batch setting as a strategy, whose plan previews what it would do.

    Args:
        toolkit: "lhotse", "nemo", "espnet2", "speechbrain", "fairseq" or "transformers".
        setting: a mapping, a YAML or JSON file, or pasted YAML, command line or constructor call.
            For transformers, also a `TrainingArguments`. Missing keys take the toolkit's defaults.
        world_size: the number of ranks, by default the setting's own or else 1. Plan with the same.
        keys: further keys, which override the setting's.

    >>> import workbench as wb
    >>> wb.from_toolkit("fairseq", "--max-tokens 4096 --update-freq 2 --lr 5e-4")
    wb.from_toolkit('fairseq', {'max_tokens': 4096, 'update_freq': 2})
    """
    kind = kind_of(toolkit)
    known = kind._keys()
    given = dict(_training_keys(parse(kind._keys_of(setting)), kind))
    added = dict(_training_keys(keys, kind))
    found = kind._normalise(given | added)

    # A config's "all devices" (−1, 0 or "auto") names no number.
    ranks = found.pop("world_size", None)
    if world_size is None:
        world_size = ranks if isinstance(ranks, int) and ranks > 0 else 1
    unread = []
    for key in [key for key in found if key not in known]:
        value = found.pop(key)
        if key in kind._unsupported:
            if value:
                raise WorkbenchError(
                    f"{key}={value!r} changes {kind.title}'s batches in a way that cannot be "
                    f"previewed from lengths; pass {key}=None to preview without it"
                )
        elif key in kind._harmless or _FOR_EVALUATION.search(key):
            continue
        elif key in added or difflib.get_close_matches(key, known, cutoff=0.9):
            raise WorkbenchError(f"{kind.title} has no batch key {key!r}; {suggest(key, known)}")
        elif _ABOUT_BATCHES.search(key) and value is not None:
            unread.append(key)
    if not found:
        raise WorkbenchError(
            f"no {kind.title} batch key among {some(list(given)) or 'no keys'}; "
            f"it reads {', '.join(known)}"
        )
    strategy = kind(**found, world_size=require_int("world_size", world_size), _unread=(*unread,))
    if unread:
        warn(f"the preview leaves out keys that are not {kind.title}'s own: {', '.join(unread)}")
    return strategy


def _training_keys(
    tree: dict[str, Any], kind: type[Imported], section: str = ""
) -> Iterator[tuple[str, Any]]:
    """Keys under their usual names, those of inner sections last."""
    branches = {key: value for key, value in tree.items() if isinstance(value, dict)}
    for key, value in tree.items():
        if not (key in branches and key in kind._sections):
            yield kind._aliases.get(f"{section}.{key}") or kind._aliases.get(key, key), value
    for name, branch in branches.items():
        if name not in kind._sections:
            own = {key: kind._aliases.get(f"{name}.{key}") for key in branch}
            yield from ((alias, branch[key]) for key, alias in own.items() if alias)
    for name in kind._sections:
        if name in branches:
            yield from _training_keys(branches[name], kind, name)
