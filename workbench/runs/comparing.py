"""Several runs side by side: finding them, listing them, and the settings in which they differ."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from natsort import natsorted

from workbench.errors import WorkbenchError, warn
from workbench.files import PathLike, short_digest
from workbench.runs.folder import RunFolder
from workbench.runs.history import last_scores

if TYPE_CHECKING:
    import pandas as pd

_DEEPEST = 3
_COLUMNS = ("folder", "state", "model", "ranks", "updates", "skipped", "done", "minutes", "loss")
#: Keys of a run's identity that are not config keys.
_NAMES = {
    "the strategy": "strategy",
    "the plan's options": "plan",
    "the corpus": "corpus",
    "the model's code": "code",
    "the tokenizer": "tokenizer",
    "the source tokenizer": "source tokenizer",
    "the vocabulary": "vocabulary",
}
#: These follow from other settings, so they are named only if nothing else differs.
_DERIVED = (
    *("tokenizer", "source tokenizer", "vocabulary", "code", "model.input_size", "model.marks"),
    *("model.vocab_size", "model.source_vocab_size", "model.blank"),
)
#: How many settings are named in a plot's legend, and in the list.
_MOST_IN_A_LEGEND, _MOST_IN_THE_LIST = 4, 16


def runs_under(path: Path, depth: int = _DEEPEST) -> Iterator[RunFolder]:
    """By name, with "run-2" before "run-10"."""
    with contextlib.suppress(OSError):  # a folder that may not be read
        folder = RunFolder(path)
        if folder.record.is_file():
            yield folder
        elif depth:
            for inner in natsorted(filter(Path.is_dir, path.iterdir()), key=str):
                if not inner.name.startswith("."):
                    yield from runs_under(inner, depth - 1)


def listing(path: PathLike) -> "pd.DataFrame":
    from workbench.runs.tables import RunTable

    root = Path(path).expanduser()
    if not root.is_dir():
        raise WorkbenchError(f"there is no folder {root.absolute()}; name one that holds runs")
    rows, readable = [], {}
    for folder in runs_under(root):
        row = {"folder": folder.short_path, "state": "unreadable"}
        rows.append(row)
        try:
            row |= _summary(folder)
            readable[folder] = row
        except WorkbenchError as error:
            warn(error)
    settings = differences([*readable], leave_out=("model", "ranks"), most=_MOST_IN_THE_LIST)
    for row, text in zip(readable.values(), settings, strict=True):
        row["settings"] = text
    scores = dict.fromkeys(key for row in rows for key in row if "/" in key)
    return RunTable(rows, columns=[*_COLUMNS, *scores, "launched", "settings"]).set_index("folder")


def _summary(folder: RunFolder) -> dict[str, Any]:
    rows, launched = folder.read_metrics(), folder.read_launch().time
    last = {key: value for row in rows for key, value in row.items()}
    return {
        "state": folder.state,
        "model": folder.read_model_name(),
        "ranks": folder.read_ranks(),
        "updates": last.get("step", 0),
        "skipped": last.get("skipped"),
        "done": round(last.get("progress", 0), 3),
        "minutes": round(last.get("seconds", 0) / 60, 1),
        "loss": last.get("loss"),
        "launched": f"{datetime.fromtimestamp(launched):%Y-%m-%d %H:%M}" if launched else None,
    } | last_scores(rows)


def differences(
    folders: Sequence[RunFolder], leave_out: Sequence[str] = (), most: int = _MOST_IN_A_LEGEND
) -> list[str]:
    """For each run, its values of the settings that are not the same in all, as one line."""
    settings = [_settings(folder) for folder in folders]
    keys = [*dict.fromkeys(key for one in settings for key in one)]
    keys = [key for key in keys if _differs(key, settings)]
    layers = [key for key in keys if key.startswith("model.")]
    if "model" in keys and len(layers) > _MOST_IN_A_LEGEND:  # the models' names say it better
        keys = [key for key in keys if key not in layers]
    keys = [key for key in keys if key not in _DERIVED] or keys
    keys = [key for key in keys if key not in leave_out]
    shown, hidden = keys[:most], len(keys[most:])
    return [
        ", ".join(
            one[key] if key in ("model", "strategy") else f"{key}={one[key]}"
            for key in shown
            if key in one
        )
        + (f" and {hidden} more" if hidden else "")
        for one in settings
    ]


def _differs(key: str, settings: Sequence[dict[str, str]]) -> bool:
    """Among the runs that have it. A section that is off, as in model.lora=null, may be on too."""
    values = {one[key] for one in settings if key in one}
    on_elsewhere = (other.startswith(f"{key}.") for one in settings for other in one)
    section_off = (one.get(key.rpartition(".")[0]) == "null" for one in settings)
    return len(values) > 1 or any(section_off) or (values == {"null"} and any(on_elsewhere))


def _settings(folder: RunFolder) -> dict[str, str]:
    """Those that say most about a run come first."""
    config = folder.read_config()
    stored = {
        _NAMES.get(key, key): value.replace('"', "")
        for key, value in folder.read_record()["identity"].items()
    }
    first = {"model": folder.read_model_name(), "strategy": stored["strategy"]}
    items, _, digest = stored.pop("corpus").partition(" with digest ")
    first["corpus"] = f"{items} #{short_digest(digest)[:6]}"
    if ranks := folder.read_ranks():
        first["ranks"] = str(ranks)
    length = {"max_steps": str(config.max_steps), "epochs": str(config.epochs)}
    return first | stored | length
