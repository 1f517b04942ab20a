"""Run folders that are written by hand, for tests that need no training."""

import json
import shutil
import time
from pathlib import Path

from workbench.runs.folder import Launch, RunFolder

RELEASED = Path(__file__).parent / "release/stored"


def write_run(path, losses=(), state="finished", identity=None, resumed_from=0, **status):
    """A speech run with a row for each loss. Each update takes 2 s and sees half an hour."""
    folder = RunFolder(path)
    folder.path.mkdir(parents=True)
    shutil.copy(RELEASED / "run-ctc/config.json", folder.config)
    record = json.loads((RELEASED / "run-ctc/run.json").read_text())
    record["identity"] |= identity or {}
    folder.record.write_text(json.dumps(record))
    folder.write_launch(Launch(time=time.time(), resumed_from=resumed_from))
    folder.write_status(**{"state": state, "nproc": 1, "restarts": 0} | status)
    for step, loss in enumerate(losses, 1):
        log(folder, step, loss=loss, progress=step / len(losses))
    return folder


def log(folder, step, **values):
    row = {"step": step, "epoch": 0, "progress": 1, "seconds": 2 * step, "ranks": 1, "skipped": 0}
    with folder.metrics.open("a") as file:
        file.write(json.dumps(row | {"hours_seen": step / 2} | values) + "\n")
