"""The train, runs, average and export commands."""

import math
import re
import signal
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from workbench.commands.evaluation import named, overrides_of, scored
from workbench.commands.terminal import printable
from workbench.errors import WorkbenchError
from workbench.evaluation.job import prepare_evaluation
from workbench.launching.background import stop_on_signals, supervise
from workbench.launching.run import Run
from workbench.launching.supervisor import Supervisor
from workbench.launching.torchrun import join_torchrun, under_torchrun
from workbench.preparing.job import Job
from workbench.preparing.prepare import prepare
from workbench.preparing.splits import role_of, trains
from workbench.progress import say
from workbench.runs.folder import RunFolder


def train(given: Namespace) -> int:
    overrides = overrides_of(given)
    if not trains(given.mode):  # as the recipes have it, one command runs every mode
        data = given.valid or (
            given.train if Path(given.train or "", "dev-clean").is_dir() else None
        )
        ours = {
            k: v for k, v in overrides.items() if k.startswith((role_of(given.mode), "decoding."))
        }
        target = given.valid_target
        scored(given, lambda: prepare_evaluation(given.out, data, target, given.mode, None, ours))
        return 0
    if given.max_steps is not None:
        overrides["max_steps"] = given.max_steps

    def job() -> Job:
        return prepare(
            named(given, given.config),
            RunFolder(given.out),
            train=given.train,
            train_target=given.train_target,
            valid=given.valid,
            valid_target=given.valid_target,
            mode=given.mode,
            overrides=overrides,
        )

    if under_torchrun():
        finished, _ = join_torchrun(job)
        return 0 if finished else 128 + signal.SIGTERM
    return train_here(job, given.nproc)


def train_here(prepared: Callable[[], Job], nproc: int) -> int:
    with Supervisor(nproc) as supervisor:  # its ranks import torch while the data is read
        job = prepared()
        summary = job.summary(nproc)
        supervisor.scratch.write("job", job.for_ranks())
        with stop_on_signals(supervisor) as received:
            finished = supervise(supervisor, job.folder, job.identity, lambda: say(summary))
    return 0 if finished else 128 + (received or [signal.SIGTERM])[0]


def runs(given: Namespace) -> None:
    if (table := Run.list(given.dir)).empty:
        print(f"there are no runs in {given.dir}")
        return
    shown = table.dropna(axis="columns", how="all").reset_index().fillna(math.nan)
    print(printable(shown.to_string(index=False, float_format="{:.4g}".format, na_rep="–")))


def average(given: Namespace) -> None:
    from workbench.training.average import last_epochs

    epochs = None
    if given.epochs is not None:
        spans = [
            re.fullmatch(r"\s*(\d{1,6})(?:-(\d{1,6}))?\s*", s) for s in given.epochs.split(",")
        ]
        if not all(spans):
            raise WorkbenchError(f"--epochs must be as in 76-80 or 70,75,80, got {given.epochs!r}")
        epochs = [e for s in spans if s for e in range(int(s[1]), int(s[2] or s[1]) + 1)]
    path = Run(given.dir).average(epochs, exponential=given.exponential, set=overrides_of(given))
    used = sorted(set(epochs or last_epochs(RunFolder(given.dir))))
    print(f"wrote {path} from epochs {used}; evaluate it with --checkpoint average")


def export(given: Namespace) -> None:
    overrides = overrides_of(given)
    if given.trust_remote_code:
        overrides["model.trust_remote_code"] = True
    options = {"checkpoint": given.checkpoint, "merge": not given.adapter, "set": overrides}
    print(f"wrote {Run(given.dir).export(given.out, blend=given.blend, **options)}")
