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


def evaluate(given: Namespace) -> int:
    overrides = overrides_of(given)
    require_writable(given.out, given.data, given.target)
    require_writable(given.html, given.data, given.target, what="the report")
    if not given.against and (given.resample_by or given.normalize):
        raise WorkbenchError("--resample-by and --normalize are for a comparison; add --against")
    if given.against and under_torchrun():
        raise WorkbenchError("--against does not work under torchrun; use --nproc instead")

    def job(source: Any, checkpoint: str | None, keys: dict[str, Any]) -> EvalJob:
        made = prepare_evaluation(source, given.data, given.target, given.mode, checkpoint, keys)
        for one in made.sets.values():  # better said before the decoding than after it
            for column in {*given.by} - {"length"} | {given.resample_by} - {None}:
                require_column(column, one.corpus.columns)
        return made

    baseline = None
    if given.against:  # it decodes as its own config says, but reads the same items
        reading = {k: v for k, v in overrides.items() if k.startswith(("test.", "valid."))}
        baseline = job(given.against, None, reading)

    def own_job() -> EvalJob:
        made = job(named(given, given.dir), given.checkpoint, overrides)
        return dataclasses.replace(made, blend=given.blend)

    results = scored(given, own_job)
    if given.out and results:
        write_hypotheses(results, given.out)
    for result in results:
        _print_errors(given, result, len(results) > 1)
    comparisons = []
    if baseline:
        if [*baseline.sets] != (names := [one.name for one in results]):
            raise WorkbenchError(
                f"{given.against} has the sets {', '.join(baseline.sets)}, not "
                f"{', '.join(names)}; pass --data"
            )
        for first, second in zip(run_evaluation(baseline, given.nproc), results, strict=True):
            found = first.compare(second, by=given.resample_by, normalize=given.normalize)
            if items_of(first).label == items_of(second).label:
                found = dataclasses.replace(found, labels=("baseline", "this run"))
            comparisons.append(found)
            print(printable(f"\n{second.name}: {found}"))
    if given.html and results:
        from workbench.views.report import write_evaluation_report

        write_evaluation_report(given.html, results, given.by, comparisons)
        print(f"\nWrote {given.html}")
    return 0


def versus(given: Namespace) -> None:
    others = {Path(path).name: path for path in given.other}
    if len(others) < len(given.other) or others.keys() & {"clips", "joined"}:
        others = {str(Path(path).absolute()): path for path in given.other}
    options = given.blend, given.nproc, given.checkpoint, overrides_of(given)
    table = versus_original(given.dir, given.data, others, *options).reset_index()
    print(printable(table.to_string(index=False, float_format="{:.2f}".format)))


def scored(given: Namespace, job: Callable[[], EvalJob]) -> list[Evaluation]:
    """Evaluate, and print the scores. Under torchrun, only the first rank gets any results."""
    results, first = (
        join_torchrun(job) if under_torchrun() else (run_evaluation(job(), given.nproc), True)
    )
    if not first:
        return []
    print(*results, sep="\n")
    return list(results)


def named(given: Namespace, name: str) -> Any:
    """Under --pretrained, the config of the model of that name."""
    return {"model": {"pretrained": name}} if given.pretrained else name


def overrides_of(given: Namespace) -> dict[str, Any]:
    if require_int("--nproc", getattr(given, "nproc", 1)) > 1 and under_torchrun():
        raise WorkbenchError("torchrun starts the ranks itself; use its --nproc-per-node")
    sys.path.append(str(Path.cwd()))  # for a dataset class in the working folder
    return parse_overrides(given.set)


def _print_errors(given: Namespace, result: Evaluation, with_name: bool) -> None:
    def show(title: str, text: object) -> None:
        print(printable(f"\n{title}{f' ({result.name})' if with_name else ''}:\n{text}"))

    if given.errors:
        show("The worst items", worst := result.worst(5))
        if worst.chosen and "perplexity" not in result.scores:
            show("The commonest errors", result.confusions(10).to_string(index=False))
        for note in worst.analysis.notes():
            print(f"note: {note}")
    for column in dict.fromkeys(["length", *given.by] if given.errors else given.by):
        table = result.by(column).reset_index(allow_duplicates=True)
        show(f"By {column}", table.to_string(index=False, float_format="{:.2f}".format, na_rep="–"))
