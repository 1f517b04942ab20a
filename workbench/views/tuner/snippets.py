"""The tuner's setting as Python: the code of its plan, and code that trains on it."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.batching.plan import Plan
from workbench.corpus.corpus import Corpus, mixture_of, model_of
from workbench.costs.model import CostModel


class Setting(NamedTuple):
    plan: Plan
    lfr: tuple[int, int] = (1, 1)
    #: The shortest and the longest input that are kept; 0 is no limit.
    limits: tuple[int, int] = (0, 0)


class Call(NamedTuple):
    """What `tune` was given, and the global variables of the notebook that called it."""

    corpus: Corpus
    cost: CostModel | None
    model: Any
    variables: Mapping[str, Any]

    def name_of(self, value: Any) -> str:
        """As code; "" if no variable holds it. In IPython, `_3` holds what cell 3 showed."""
        if isinstance(value, str | dict):
            return repr(value)
        names = [name for name, held in list(self.variables.items()) if held is value]
        names = [name for name in names if re.fullmatch(r"[^_].*|_\d+", name)]
        return "" if value is None else min(names, key=lambda name: name[0] == "_", default="")


def python_of(plan: Plan, lfr: tuple[int, int], limits: tuple[int, int] = (0, 0)) -> str:
    """Code that makes this plan again from `corpus`, and from `cost` if it has a cost model."""
    options = {"world_size": (plan.world_size, 1), "seed": (plan.seed, 0), "epoch": (plan.epoch, 0)}
    given = {k: f", {k}={value}" if value != usual else "" for k, (value, usual) in options.items()}
    lines = ["corpus = corpus.for_model(model)"] if model_of(plan.corpus) else []
    lines += [
        *_narrowing("corpus", plan, limits),
        f"strategy = {_strategy(plan, 'cost')}",
        f"plan = wb.plan(corpus, strategy{''.join(given.values())})",
    ]
    if lfr != (1, 1):
        lines.append(f"loader = wb.Loader(corpus, strategy, lfr={lfr}{given['seed']})")
    return "\n".join(lines)


def launch_of(setting: Setting, call: Call, tuner: object) -> str:
    """Code that trains on this setting, in the names of the notebook that made the tuner."""
    (plan, lfr, limits), corpus = setting, setting.plan.corpus
    preset = "tiny-lm" if corpus.target_lengths is None else "tiny-translation"
    model = '"tiny-ctc"' if corpus.unit == "frames" else f'"{preset}"'
    if inputs := model_of(corpus):
        model = f"wb.pretrained({inputs.name!r})"
    lines = ["import workbench as wb"]
    if own := call.name_of(call.model):
        model = own
    else:
        lines.append(f"# Put your own model, preset or config in place of {model}.")
    cost = getattr(plan.strategy, "cost", None)
    data, cost_name = call.name_of(call.corpus), call.name_of(cost)
    if (not data or (cost and not cost_name)) and (name := call.name_of(tuner)):
        return "\n".join([*lines, f"run = {name}.launch({model})"])
    if not data:
        lines.append("# `corpus` stands for the one that you gave to wb.tune.")
    options = f"nproc={plan.world_size}, seed={plan.seed}"
    if corpus.unit == "frames" and not inputs:  # also (1, 1), since a config may have another
        options += f", lfr={lfr}"
    return "\n".join(
        [
            *lines,
            f"tuned = {data or 'corpus'}",
            *_narrowing("tuned", plan, limits),
            f"strategy = {_strategy(plan, cost_name or 'cost')}",
            f"run = wb.launch({model}, train=tuned, strategy=strategy, {options})",
        ]
    )


def _narrowing(name: str, plan: Plan, limits: tuple[int, int]) -> list[str]:
    """The lines that give the corpus of this name its shares and its length limits."""
    lines = []
    if mixture := mixture_of(plan.corpus):
        lines.append(f"{name} = wb.mix({', '.join(filter(None, (name, mixture.setting)))})")
    signs = zip((">=", "<="), limits, strict=True)
    if tests := [f"{name}.input_lengths {sign} {limit}" for sign, limit in signs if limit]:
        mask = f"({') & ('.join(tests)})" if len(tests) > 1 else tests[0]
        lines.append(f"{name} = {name}.select({mask})")
    return lines


def _strategy(plan: Plan, cost_name: str) -> str:
    code = "wb." + repr(plan.strategy).removeprefix("wb.")
    cost = getattr(plan.strategy, "cost", None)
    return code.replace(repr(cost), cost_name) if isinstance(cost, CostModel) else code
