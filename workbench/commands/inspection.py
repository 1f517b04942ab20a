"""The inspect command."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from workbench.batching.advice import advise, resized, update_size, usual_packed
from workbench.batching.compare import compare, usual_budget, usual_strategies
from workbench.batching.plan import plan
from workbench.commands import printable
from workbench.config.load import load_config, parse_overrides, preset_names
from workbench.config.schema import PRETRAINED_OPTIONS, Config, Model
from workbench.corpus.checks.check import find_problems, problem_table
from workbench.corpus.corpus import Corpus
from workbench.corpus.summary import parts_of
from workbench.errors import WorkbenchError, plural, require_int, some
from workbench.formats.read import read
from workbench.messages import READING_KEYS, for_command
from workbench.models.build import as_model_sees
from workbench.views.headlines import FORMATS, applicable, count
from workbench.views.report import Inspection, write_report

#: Of the layout of --json.
_VERSION = 1
_READ_OPTIONS = (*READING_KEYS, "tokenizer", "split", "allow_commands")
_COLUMNS = (
    *("input_padding", "target_padding", "idle", "waste"),
    *("repeat", "mixing", "max_padded", "steps"),
)


def inspect(args: Namespace) -> None:
    path = [args.path, *args.more] if args.more else args.path
    options = {key: getattr(args, key) for key in _READ_OPTIONS}
    corpus, model = read(path, args.target, **options), _model(args)
    corpus, packs = as_model_sees(corpus, model)
    world_size = require_int("--world-size", args.world_size)
    budget = usual_budget(corpus) if args.budget is None else require_int("--budget", args.budget)
    files = not args.no_files
    faults = find_problems(corpus, tuple(args.lfr), args.subsampling, files, args.decode)
    problems = problem_table(corpus, [one._replace(detail=_worded(one.detail)) for one in faults])
    strategy, reason = advise(corpus, budget, world_size, packs=packs)
    lfr = tuple(args.lfr) if corpus.unit == "frames" and not corpus.model else (1, 1)
    strategy = strategy.for_stride(lfr[1])  # as a loader aligns packed rows
    strategies, notes = usual_strategies(corpus, budget), []
    if not args.model:
        strategies["Packed"] = usual_packed(corpus, budget)
        notes.append("Packed needs a model that takes packed rows; name yours with --model.")
    strategies["recommended"] = strategy
    table = compare(corpus, strategies, world_size=world_size)
    recommended = plan(corpus, strategy, world_size=world_size)
    usual = plan(corpus, strategies["Balanced"], world_size=world_size)
    if change := resized(update_size(usual), update_size(recommended)):
        notes.insert(0, f"Against the Balanced row: {change[0].lower()}{change[1:]}")
    settings = {"budget": budget, "world_size": world_size}
    settings |= {"lfr": args.lfr, "subsampling": args.subsampling}
    found = Inspection(recommended, reason, notes, problems, budget, strategies, table)
    if args.html:
        reading = _reading_code(path, {"target": args.target, **options}, model)
        used = settings | {"model": args.model, "decode": args.decode, "no_files": args.no_files}
        write_report(args.html, found, used, lfr, reading, _worded)
    if args.json:
        print(json.dumps(_as_data(found) | {"settings": settings}, indent=1))
        return
    lines = _problem_lines(problems, corpus, args.decode)
    print(printable(_worded(corpus.summary())), "", *lines, sep="\n")
    ranks = plural(world_size, "rank")
    print(f"\nStrategies, each set for about {budget:,} padded {corpus.unit} a batch, on {ranks}:")
    print(comparison_text(table))
    over = table.index[table["max_padded"] > budget]
    if len(over):
        print(f"The largest batch passes the budget under {', '.join(over)}.")
    print(f"\nRecommended: wb.{recommended.strategy!r}")
    print(f"  {reason}", repr(recommended).partition("\n")[2], *notes, sep="\n")
    if args.html:
        print(f"\nWrote {args.html}")


def _model(args: Namespace) -> Config | None:
    """A preset, a config file, or else the name or folder of a pretrained model."""
    overrides = parse_overrides(args.set)
    if other := [key for key in overrides if not (args.model and key.startswith("model."))]:
        raise WorkbenchError(
            f"--set takes the options of --model, as in model.task; got {other[0]}"
        )
    if args.model is None:
        return None
    if args.tokenizer:
        overrides["tokenizer.path"] = args.tokenizer
    path = Path(args.model)
    ours = path.is_file() or (args.model in preset_names() and not path.is_dir())
    return load_config(args.model if ours else {"model": {"pretrained": args.model}}, overrides)


def _reading_code(path: object, options: dict[str, Any], config: Config | None) -> str:
    """The corpus of this command as a Python expression."""
    chosen = [f"{k}={v!r}" for k, v in options.items() if v is not None and v is not False]
    code = f"wb.read({', '.join([repr(path), *chosen])})"
    if config is None or not config.model.pretrained:
        return code
    arguments = [repr(config.model.pretrained)]
    for key in PRETRAINED_OPTIONS:
        if getattr(config.model, key) != getattr(Model(), key):
            arguments.append(f"{key}={getattr(config.model, key)!r}")
    if config.tokenizer.path:
        arguments.append(f"tokenizer={str(Path(config.data.root or '', config.tokenizer.path))!r}")
    return f"{code}.for_model(wb.pretrained({', '.join(arguments)}))"


def comparison_text(table: pd.DataFrame) -> str:
    shown = {}
    for key in applicable(table, _COLUMNS):
        heading = key.replace("max_padded", "largest batch").replace("_", " ")
        shown[heading] = table[key].map(FORMATS.get(key, count))
    return pd.DataFrame(shown).rename_axis(None).to_string()


def _problem_lines(problems: pd.DataFrame, corpus: Corpus, decoded: bool) -> list[str]:
    if problems.empty:
        return ["No problems found."]
    clean = "wb.clean(corpus, decode=True)" if decoded else "wb.clean"
    lines = [f"Problems (--json lists them all, and {clean} drops the faulty items):"]
    for problem, rows in problems.groupby("problem", sort=False):
        hours = f", {rows['hours'].sum():.3g} h" if corpus.unit == "frames" else ""
        items = plural(len(rows), "item")
        lines.append(f"  {problem}: {items}{hours}: {some(rows['id'].head().tolist(), len(rows))}")
        lines.append(f"    {rows['id'].iloc[0]}: {rows['detail'].iloc[0]}")
    return [printable(line) for line in lines]


def _as_data(found: Inspection) -> dict[str, Any]:
    def spread(lengths: Any) -> dict[str, float] | None:
        if lengths is None:
            return None
        ends = {"min": int(lengths.min()), "max": int(lengths.max()), "total": int(lengths.sum())}
        return ends | {"median": float(np.median(lengths))}

    recommended, corpus = found.plan, found.plan.corpus
    return {
        "version": _VERSION,
        "corpus": {
            "name": corpus.name,
            "items": len(corpus),
            "hours": corpus.hours,
            "unit": corpus.unit,
            "target_unit": None if corpus.target_lengths is None else corpus.target_unit,
            "input_lengths": spread(corpus.input_lengths),
            "target_lengths": spread(corpus.target_lengths),
            "columns": list(corpus.columns),
            "frame_shift": corpus.frame_shift if corpus.unit == "frames" else None,
            "parts": [part._asdict() for part in parts_of(corpus)[1:]],
            "counted_for": str(corpus.model) if corpus.model else None,
            "notes": [_worded(note) for note in corpus.all_notes],
        },
        "problems": json.loads(found.problems.to_json(orient="records")),
        "strategies": json.loads(found.table.to_json(orient="index")),
        "recommended": {
            "strategy": repr(recommended.strategy),
            "world_size": recommended.world_size,
            "metrics": recommended.metrics(),
            "closed_by": recommended.closed_by(),
            "reason": found.reason,
            "notes": found.notes,
        },
    }


def _worded(message: str) -> str:
    return for_command(message, _READ_OPTIONS)
