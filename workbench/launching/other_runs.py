"""Other runs that a launch should mention: those still going, and one that it could resume."""

import contextlib
from pathlib import Path

from workbench.errors import WorkbenchError, some
from workbench.messages import Message, Option
from workbench.runs.comparing import runs_under
from workbench.runs.folder import RunFolder, RunIdentity

#: The folders of the runs that this process has launched.
LAUNCHED: list[Path] = []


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
