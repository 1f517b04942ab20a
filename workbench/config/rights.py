"""The keys that let other people's code run. A call can set them, and a stored file cannot."""

from collections.abc import Iterator
from typing import Any

from workbench.config.schema import DATA_SECTIONS
from workbench.errors import WorkbenchError
from workbench.messages import Settings

Keys = dict[str, Any]
#: Before the name of a dataset class that only a run folder has named.
_UNCONFIRMED = "unconfirmed "


def drop_permissions(keys: Keys) -> None:
    """Take out what holds for one call only."""
    keys.pop("allow_changed_code", None)
    if isinstance(keys.get("model"), dict):
        keys["model"].pop("trust_remote_code", None)
    for section in _data_sections(keys):
        section.pop("allow_commands", None)


def mark_datasets(keys: Keys, *, confirmed: bool) -> None:
    """A dataset class that is not confirmed keeps its name, and is not imported."""
    for section in _data_sections(keys):
        if isinstance(section.get("dataset"), str):
            name = section["dataset"].removeprefix(_UNCONFIRMED)
            section["dataset"] = name if confirmed else _UNCONFIRMED + name


def require_confirmed(dataset: str, section: str) -> None:
    if dataset.startswith(_UNCONFIRMED):
        name = dataset.removeprefix(_UNCONFIRMED)
        raise WorkbenchError(
            f"the run's config names the dataset class {name!r}, and a run folder cannot have "
            "code imported; if you trust that code, name it yourself with ",
            Settings({f"{section}.dataset": name}),
            " (or in the section or set that has it)",
        )


def _data_sections(keys: Keys) -> Iterator[Keys]:
    """With those of augmentation, and the named sets and the corpora of mixtures inside them."""
    pending = [keys.get(name) for name in DATA_SECTIONS]
    if isinstance(keys.get("augment"), dict):
        pending += keys["augment"].values()
    while pending:
        section = pending.pop()
        if isinstance(section, dict):
            yield section
            for inner in (section.get("sets"), section.get("mix")):
                pending += inner.values() if isinstance(inner, dict) else ()
