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


def train(args: Namespace) -> int:
    overrides = overrides_of(args)
    if not trains(args.mode):  # as the recipes have it, one command runs every mode
        data = args.valid or (args.train if Path(args.train or "", "dev-clean").is_dir() else None)
        ours = {
            k: v for k, v in overrides.items() if k.startswith((role_of(args.mode), "decoding."))
        }
        target = args.valid_target
        scored(args, lambda: prepare_evaluation(args.out, data, target, args.mode, None, ours))
        return 0
    if args.max_steps is not None:
        overrides["max_steps"] = args.max_steps

    def job() -> Job:
        return prepare(
            named(args, args.config),
            RunFolder(args.out),
            train=args.train,
            train_target=args.train_target,
            valid=args.valid,
            valid_target=args.valid_target,
            mode=args.mode,
            overrides=overrides,
        )

    if under_torchrun():
        finished, _ = join_torchrun(job)
        return 0 if finished else 128 + signal.SIGTERM
    return train_here(job, args.nproc)


def train_here(prepared: Callable[[], Job], nproc: int) -> int:
    with Supervisor(nproc) as supervisor:  # its ranks import torch while the data is read
        job = prepared()
        summary = job.summary(nproc)
        supervisor.scratch.write("job", job.for_ranks())
        with stop_on_signals(supervisor) as received:
            finished = supervise(supervisor, job.folder, job.identity, lambda: say(summary))
    return 0 if finished else 128 + (received or [signal.SIGTERM])[0]


def runs(args: Namespace) -> None:
    table = Run.list(args.dir)
    if table.empty:
        print(f"there are no runs in {args.dir}")
        return
    shown = table.dropna(axis="columns", how="all").reset_index().fillna(math.nan)
    print(printable(shown.to_string(index=False, float_format="{:.4g}".format, na_rep="–")))


def average(args: Namespace) -> None:
    from workbench.training.average import last_epochs

    epochs = None
    if args.epochs is not None:
        spans = [re.fullmatch(r"\s*(\d{1,6})(?:-(\d{1,6}))?\s*", s) for s in args.epochs.split(",")]
        if not all(spans):
            raise WorkbenchError(f"--epochs must be as in 76-80 or 70,75,80, got {args.epochs!r}")
        epochs = [e for s in spans if s for e in range(int(s[1]), int(s[2] or s[1]) + 1)]
    path = Run(args.dir).average(epochs, exponential=args.exponential, set=overrides_of(args))
    used = sorted(set(epochs or last_epochs(RunFolder(args.dir))))
    print(f"wrote {path} from epochs {used}; evaluate it with --checkpoint average")


def export(args: Namespace) -> None:
    overrides = overrides_of(args)
    if args.trust_remote_code:
        overrides["model.trust_remote_code"] = True
    options = {"checkpoint": args.checkpoint, "merge": not args.adapter, "set": overrides}
    print(f"wrote {Run(args.dir).export(args.out, blend=args.blend, **options)}")
