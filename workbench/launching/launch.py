"""`launch`: a training in processes of its own, from a notebook or a script."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.batching.strategy import Strategy
from workbench.config.load import ConfigLike
from workbench.errors import WorkbenchError, require_int
from workbench.files import PathLike
from workbench.launching.background import READY
from workbench.launching.run import Run
from workbench.launching.scratch import GO, Scratch
from workbench.launching.supervisor import Process, child_environment
from workbench.models.build import config_and_model
from workbench.runs.folder import RunFolder
from workbench.runs.records import Record, RecordFile
from workbench.training.data_paths import DataLike
from workbench.training.prepare import prepare

if TYPE_CHECKING:
    from workbench.models.custom import ModelLike

#: A background process stops its run when its stdin closes, so these must outlive the handles.
_PROCESSES: list[Process] = []


def launch(
    config: "ConfigLike | ModelLike",
    *,
    nproc: int = 1,
    train: DataLike | None = None,
    train_target: PathLike | None = None,
    valid: DataLike | None = None,
    valid_target: PathLike | None = None,
    out: PathLike | None = None,
    max_steps: int | None = None,
    mode: str = "training",
    set: Mapping[str, Any] | None = None,
    strategy: Strategy | None = None,
    seed: int | None = None,
    lfr: tuple[int, ...] | None = None,
    model: "ModelLike | None" = None,
    detach: bool = False,
) -> Run:
    """Start or resume a training, and return its handle once the data is read and checked.

    Args:
        config: a preset's name, a config file or a dict. A model alone is trained under the
            config that it was built from, or else under "tiny-ctc"; one from `pretrained`, under
            the defaults for fine-tuning.
        nproc: the number of ranks, each on a GPU of its own if there are any.
        train, valid: a corpus or a path, in place of the config's.
        out: the run folder, by default a new one under ``runs``. A run that is there resumes.
        max_steps: the total number of updates of the run.
        set: dotted config keys to override, such as ``{"epochs": 20}``.
        strategy, seed, lfr: in place of the config's `batching`, `seed` and `features.lfr`.
        model: your own torch module, or a class or function of (input_size, vocab_size) that
            builds one. The manual has a page on this.
        detach: let the run outlive this process. `Run(folder)` finds it again.
    """
    require_int("nproc", nproc)
    named = {"max_steps": max_steps, "seed": seed, "features.lfr": lfr}
    overrides = dict(set or {}) | {key: value for key, value in named.items() if value is not None}
    resolved, model = config_and_model(config, model, overrides)
    folder = RunFolder(_new_folder(resolved.name) if out is None else out)
    with _background(nproc, detach) as (process, scratch):
        job = prepare(
            resolved,
            folder,
            train=train,
            train_target=train_target,
            valid=valid,
            valid_target=valid_target,
            mode=mode,
            strategy=strategy,
            model=model,
        )
        warnings = RecordFile(folder.warnings)
        warnings.read_new()  # those of earlier launches
        scratch.write("identity", (folder, job.identity, job.summary(nproc)))
        scratch.write("job", job.for_ranks())
    _await_ready(process)
    run = Run(job.folder.path)
    run.plan, run._process, run._detached = job.plan(nproc), process, detach
    run._warnings = warnings
    return run


@contextlib.contextmanager
def _background(nproc: int, detach: bool) -> Iterator[tuple[Process, Scratch]]:
    """It starts first, so that its ranks import torch while the data is read."""
    scratch = Scratch.new()
    module = [sys.executable, "-P", "-m", "workbench.launching.background"]
    process = subprocess.Popen(
        [*module, scratch.path, str(nproc), "detached" if detach else "attached"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=child_environment(),
        start_new_session=True,  # interrupting some other cell must not end the run
    )
    assert process.stdin is not None
    try:
        yield process, scratch
    except BaseException:
        process.kill()  # which ends its ranks
        process.communicate()
        shutil.rmtree(scratch.path, ignore_errors=True)
        raise
    _PROCESSES[:] = [*(other for other in _PROCESSES if not _ended(other)), process]
    with contextlib.suppress(OSError):  # it has failed, and will say why
        os.write(process.stdin.fileno(), GO)


def _await_ready(process: Process) -> None:
    assert process.stdout is not None
    said = []
    try:
        with process.stdout:
            for line in process.stdout:
                if line.strip() == READY.encode():
                    return
                if record := Record.from_line(line):
                    raise record.exception()
                said.append(line.decode(errors="replace"))
    except BaseException:
        process.terminate()
        raise
    process.wait()
    raise WorkbenchError("".join(said).strip() or "the run ended before it could start")


def _ended(process: Process) -> bool:
    if process.poll() is not None and process.stdin:
        process.stdin.close()
    return process.returncode is not None


def _new_folder(name: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", name).strip("-.") or "run"
    folders = (Path("runs", f"{stem}-{number}") for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
