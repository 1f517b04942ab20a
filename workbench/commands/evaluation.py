"""The evaluate and versus commands, and what others share with them."""

import dataclasses
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.commands.terminal import printable
from workbench.config.load import parse_overrides
from workbench.errors import WorkbenchError, require_int
from workbench.evaluation.job import EvalJob, prepare_evaluation
from workbench.launching.evaluate import require_writable, run_evaluation, write_hypotheses
from workbench.launching.torchrun import join_torchrun, under_torchrun
from workbench.launching.versus import versus_original
from workbench.scoring.evaluation import Evaluation, items_of
from workbench.scoring.items import require_column


def evaluate(args: Namespace) -> int:
    overrides = overrides_of(args)
    require_writable(args.out, args.data, args.target)
    require_writable(args.html, args.data, args.target, what="the report")
    if not args.against and (args.resample_by or args.normalize):
        raise WorkbenchError("--resample-by and --normalize are for a comparison; add --against")
    if args.against and under_torchrun():
        raise WorkbenchError("--against does not work under torchrun; use --nproc instead")

    def job(source: Any, checkpoint: str | None, keys: dict[str, Any]) -> EvalJob:
        made = prepare_evaluation(source, args.data, args.target, args.mode, checkpoint, keys)
        for one in made.sets.values():  # before any decoding
            for column in {*args.by} - {"length"} | {args.resample_by} - {None}:
                require_column(column, one.corpus.columns)
        return made

    baseline = None
    if args.against:  # it decodes as its own config says, but reads the same items
        reading = {k: v for k, v in overrides.items() if k.startswith(("test.", "valid."))}
        baseline = job(args.against, None, reading)

    def own_job() -> EvalJob:
        made = job(named(args, args.dir), args.checkpoint, overrides)
        return dataclasses.replace(made, blend=args.blend)

    results = scored(args, own_job)
    if args.out and results:
        write_hypotheses(results, args.out)
    for result in results:
        _print_errors(args, result, len(results) > 1)
    comparisons = []
    if baseline:
        names = [one.name for one in results]
        if [*baseline.sets] != names:
            raise WorkbenchError(
                f"{args.against} has the sets {', '.join(baseline.sets)}, not "
                f"{', '.join(names)}; pass --data"
            )
        for first, second in zip(run_evaluation(baseline, args.nproc), results, strict=True):
            found = first.compare(second, by=args.resample_by, normalize=args.normalize)
            if items_of(first).label == items_of(second).label:
                found = dataclasses.replace(found, labels=("baseline", "this run"))
            comparisons.append(found)
            print(printable(f"\n{second.name}: {found}"))
    if args.html and results:
        from workbench.views.report import write_evaluation_report

        write_evaluation_report(args.html, results, args.by, comparisons)
        print(f"\nWrote {args.html}")
    return 0


def versus(args: Namespace) -> None:
    others = {Path(path).name: path for path in args.other}
    if len(others) < len(args.other) or others.keys() & {"clips", "joined"}:
        others = {str(Path(path).absolute()): path for path in args.other}
    options = args.blend, args.nproc, args.checkpoint, overrides_of(args)
    table = versus_original(args.dir, args.data, others, *options).reset_index()
    print(printable(table.to_string(index=False, float_format="{:.2f}".format)))


def scored(args: Namespace, job: Callable[[], EvalJob]) -> list[Evaluation]:
    """Evaluate, and print the scores. Under torchrun, only the first rank gets any results."""
    results, first = (
        join_torchrun(job) if under_torchrun() else (run_evaluation(job(), args.nproc), True)
    )
    if not first:
        return []
    print(*results, sep="\n")
    return list(results)


def named(args: Namespace, name: str) -> Any:
    """Under --pretrained, the config of the model of that name."""
    return {"model": {"pretrained": name}} if args.pretrained else name


def overrides_of(args: Namespace) -> dict[str, Any]:
    if require_int("--nproc", getattr(args, "nproc", 1)) > 1 and under_torchrun():
        raise WorkbenchError("torchrun starts the ranks itself; use its --nproc-per-node")
    sys.path.append(str(Path.cwd()))  # for a dataset class in the working folder
    return parse_overrides(args.set)


def _print_errors(args: Namespace, result: Evaluation, with_name: bool) -> None:
    def show(title: str, text: object) -> None:
        print(printable(f"\n{title}{f' ({result.name})' if with_name else ''}:\n{text}"))

    if args.errors:
        worst = result.worst(5)
        show("The worst items", worst)
        if worst.chosen and "perplexity" not in result.scores:
            show("The commonest errors", result.confusions(10).to_string(index=False))
        for note in worst.analysis.notes():
            print(f"note: {note}")
    for column in dict.fromkeys(["length", *args.by] if args.errors else args.by):
        table = result.by(column).reset_index(allow_duplicates=True)
        show(f"By {column}", table.to_string(index=False, float_format="{:.2f}".format, na_rep="–"))
