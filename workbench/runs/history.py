"""What run folders tell: a run's metrics and scores, and several runs side by side."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from natsort import natsorted

from workbench.errors import WorkbenchError, some, warn
from workbench.files import PathLike, short_digest
from workbench.messages import Message, Option
from workbench.migrations import runs as migrations
from workbench.runs.folder import RunFolder, RunIdentity

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
_COLUMNS = (
    *("step", "epoch", "progress", "seconds", "ranks", "rate"),
    *("loss", "frames_per_second", "padding", "wait_seconds", "skipped"),
)
#: By the unit of a corpus's lengths, the column that counts the input so far.
SEEN = {"frames": "hours_seen", "tokens": "tokens_seen"}
_LISTED = ("folder", "state", "model", "ranks", "updates", "skipped", "done", "minutes", "loss")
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
#: The folders of the runs that this process has launched.
LAUNCHED: list[Path] = []


def metrics_table(folder: RunFolder) -> "pd.DataFrame":
    """Its ``attrs["folder"]`` lets a plot look up the run's settings."""
    import pandas as pd

    unit = folder.read_unit()
    rows = metrics_rows(folder, unit)
    by_step: dict[int, Row] = {}
    for row in rows:
        by_step.setdefault(row["step"], {}).update(row)
    scores = last_scores(rows)
    # A run's last row has neither loss nor scores if its updates were all skipped.
    measured = [row for row in by_step.values() if "loss" in row or row.keys() & scores.keys()]
    columns = migrations.metric_columns([*_COLUMNS, SEEN[unit], *scores], rows)
    table = pd.DataFrame(measured, columns=columns)
    table.attrs["folder"] = str(folder.path)
    return table


def metrics_rows(folder: RunFolder, unit: str) -> list[Row]:
    """Each with the count of the data seen."""
    return migrations.metrics(folder.read_metrics(), SEEN[unit])


def last_scores(rows: Iterable[Row]) -> Row:
    """By names such as "valid/wer"."""
    return {key: value for row in rows for key, value in row.items() if "/" in key}


def runs_under(path: Path, depth: int = 3) -> Iterator[RunFolder]:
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
    return RunTable(rows, columns=[*_LISTED, *scores, "launched", "settings"]).set_index("folder")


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


def still_going(folder: RunFolder) -> list[RunFolder]:
    """The other runs that are going: beside this one, or launched from this process."""
    beside = (other.path for other in runs_under(folder.path.parent, 1))
    going = {folder.path.resolve(): folder}  # a link such as runs/latest is no other run
    for other in map(RunFolder, dict.fromkeys([*LAUNCHED, *beside])):
        with contextlib.suppress(WorkbenchError, OSError):
            if other.read_status().get("state") == "running" and other.in_use:
                going.setdefault(other.path.resolve(), other)
    return [*going.values()][1:]


def still_going_warning(folder: RunFolder) -> str | None:
    paths = [other.short_path for other in still_going(folder)]
    if not paths:
        return None
    which = "another run is" if len(paths) == 1 else f"{len(paths)} other runs are"
    return (
        f"{which} still going, in {some(paths)}. To see it, show wb.Run({paths[0]!r}); "
        f"to stop it, call wb.Run({paths[0]!r}).stop()"
    )


def new_run_warning(folder: RunFolder, identity: RunIdentity) -> Message | None:
    """For a folder that `launch` chose, if an unfinished run beside it has the same settings."""
    unfinished = []
    for other in runs_under(folder.path.parent, 1):
        with contextlib.suppress(WorkbenchError, LookupError):
            record = other.read_record()
            same = record["identity"].items() <= identity.settings.items()
            same = same and record["code"] == identity.descriptions.get("code", {})
            saved = other.checkpoints()
            if same and saved and other.state in ("stopped", "failed"):
                unfinished.append((max(saved), other.short_path, other.state))
    if not unfinished:
        return None
    step, path, state = max(unfinished)
    return Message(
        f"this is a new run, from update 1, in {folder.short_path}. The {state} run in {path} has "
        f"the same settings and is saved up to update {step:,}; to resume that one instead, stop "
        "this one and launch with ",
        Option("out", path),
    )
