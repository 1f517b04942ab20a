"""How a documented name is reached and called, and what a command takes."""

import argparse
import functools
import inspect
from unittest import mock

from release import pins

import workbench as wb
from workbench.cli import main


@functools.cache
def objects():
    """One of each kind whose members the docs show, reached as a program reaches it."""
    corpus, text = wb.demo.speech("test"), pins.stored_corpus("text.de")
    strategy, cost = wb.Balanced(5000), wb.CostModel.load(pins.STORED / "cost.json")
    evaluation = wb.evaluate(pins.STORED / "run-ctc", pins.stored_corpus("cache"))
    return {
        "Corpus": corpus,
        "Tokenizer": corpus.tokenizer,
        "CMVN": wb.CMVN.load(pins.STORED / "cmvn.mat"),
        "CostModel": cost,
        "Plan": wb.plan(corpus, strategy),
        "Batches": wb.plan(corpus, strategy).batches,
        "Sampler": wb.Sampler(corpus, strategy),
        "Loader": wb.Loader(corpus, strategy),
        "Batch": next(iter(wb.Loader(text, strategy))),
        "PackedBatch": next(iter(wb.Loader(text, wb.Packed(40, 2)))),
        "Run": wb.Run(pins.STORED / "run-ctc"),
        "Model": wb.load_model(pins.STORED / "run-ctc"),
        "Evaluation": evaluation,
        "Examples": evaluation.worst(),
        "Comparison": evaluation.compare(evaluation),
        "Recommendation": wb.recommend(corpus, 10**6, cost=cost),
        "Imported": wb.from_toolkit("fairseq", {"batch_size": 4}),
        "Export": wb.to_toolkit(strategy, corpus, "fairseq"),
        "Tuner": wb.tune(corpus),
    }


def reach(name):
    """What "wb.plot.batch" or "Plan.steps" stands for. A property is not computed."""
    first, *others = name.split(".")
    found = wb if first == "wb" else objects()[first]
    for part in others:
        described = getattr(type(found), part, None)
        is_property = isinstance(described, property | functools.cached_property)
        found = described if is_property else getattr(found, part)
    return found


def arguments(function):
    """As in a `def`, with "=" for any default: ["x", "n=", "*", "left="]."""
    written = []
    for one in inspect.signature(function).parameters.values():
        if one.kind == one.KEYWORD_ONLY and "*" not in written:
            written.append("*")
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY) and one.name[0] != "_":
            written.append(one.name if one.default is one.empty else f"{one.name}=")
    return written


def require_calls_to_bind(then, function):
    """Raises unless each call that these arguments allowed gives every value to the same name."""
    names = [word.rstrip("=") for word in then if word != "*"]
    required = [word for word in then if word != "*" and not word.endswith("=")]
    by_position = names[: then.index("*")] if "*" in then else names
    signature = inspect.signature(function)
    for given in (required, names):
        signature.bind(**dict.fromkeys(given))
    keywords = dict.fromkeys(name for name in required if name not in by_position)
    bound = signature.bind(*by_position, **keywords).arguments
    if moved := [name for name in by_position if bound.get(name) != name]:
        raise TypeError(f"{moved[0]} has another position")


def commands():
    """For each command, how many values its positional arguments and its flags take."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = KeyboardInterrupt
        main([])
    top = parse.call_args.args[0]
    (parsers,) = (action.choices for action in top._actions if action.dest == "command")
    return {
        command: {
            "positional": [one.nargs or 1 for one in parser._actions if not one.option_strings],
            "flags": {
                flag: 1 if one.nargs is None else one.nargs
                for one in parser._actions
                for flag in one.option_strings
            },
            "required": [
                flag for one in parser._actions for flag in one.option_strings if one.required
            ],
        }
        for command, parser in {"": top, **parsers}.items()
    }
