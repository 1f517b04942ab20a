"""A setting as Python: the code of its plan, and code that trains on it.

The code reads none of the notebook's variables but `wb`. It asks for what its tuner was opened with
by a label, since the corpus may have no variable's name, and a name can come to mean another.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.augmentation.augment import Augment
from workbench.batching.balanced import Balanced
from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import Widths
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError
from workbench.files import short_digest

_WIDTH = 79
#: By digest, in the order of opening. ipywidgets keeps every tuner alive too.
_OPENED: dict[str, list["Given"]] = {}


class Given(NamedTuple):
    """The arguments of one call of `tune`. The corpus is as the model counts it."""

    corpus: Corpus
    strategy: Strategy
    lfr: tuple[int, int]
    cost: CostModel | None
    model: Any
    augment: Augment | None = None


def _label_of(given: Given) -> str:
    """A digest that a new kernel arrives at again, and a number if it has been used before."""
    corpus = given.corpus
    model = getattr(given.model, "__name__", given.model)
    # Defaults are left out, so that a field which a later release adds does not change the label.
    usual = Widths()._asdict().items()
    widths = [field for field in corpus.widths._asdict().items() if field not in usual]
    counted = corpus.name, corpus.digest, widths, str(corpus.model)
    # What pasted code takes from the strategy and LFR, because it cannot spell it out.
    strategy = given.strategy
    unspelt: list[object] = [
        None if _is_ours(strategy) else repr(strategy),
        given.cost and given.lfr,
    ]
    if getattr(strategy, "cost", None) is not None:
        unspelt[1:] = given.lfr, strategy.step_costs(np.array([[3, 50, 7], [11, 700, 90]]))
    unspelt += [given.augment] if given.augment else []
    digest = short_digest(repr((counted, model, given.cost, tuple(unspelt))))[:8]
    alike = _OPENED.setdefault(digest, [])
    if given not in alike:
        alike.append(given)
    number = alike.index(given) + 1
    return digest if number == 1 else f"{digest}-{number}"


def _is_ours(strategy: Strategy) -> bool:
    return type(strategy).__module__.startswith("workbench.")


def given_to_tune(label: str) -> Given:
    """The `corpus`, `strategy`, `lfr`, `cost`, `model` and `augment` of the tuner so labelled."""
    digest, _, number = str(label).partition("-")
    if digest not in _OPENED:
        raise WorkbenchError(
            f"no tuner with the label {label!r} has been opened in this process; run its wb.tune "
            "cell first. In a script, leave this line out, and write your own corpus in place of "
            "given.corpus"
        )
    # After a restart, a cell that had been run several times has been run once.
    numbered = {str(k): given for k, given in enumerate(_OPENED[digest], 1)}
    return numbered.get(number or "1", _OPENED[digest][-1])


class Setting(NamedTuple):
    plan: Plan
    lfr: tuple[int, int]
    #: The shortest and the longest input that are kept; 0 is no limit.
    limits: tuple[int, int]
    #: What planning it warned of.
    warnings: Sequence[str] = ()


def plan_code(plan: Plan, lfr: tuple[int, int], corpus: str) -> list[str]:
    """The lines that make this plan, from the code of its corpus and a variable `strategy`."""
    ranks = [f"world_size={plan.world_size}"] if plan.world_size > 1 else []
    seed = [f"seed={plan.seed}"] if plan.seed else []
    augment = ["augment=given.augment"] if plan.augment else []
    epoch = [f"epoch={plan.epoch}"] if plan.epoch else []
    lines = [_call("plan = wb.plan", [corpus, "strategy", *ranks, *seed, *epoch, *augment])]
    if lfr != (1, 1):
        arguments = ["plan.recorded" if augment else "plan.corpus", "strategy", f"lfr={lfr}"]
        lines.append(_call("loader = wb.Loader", [*arguments, *seed, *augment]))
    return lines


def launch_options(setting: Setting) -> dict[str, Any]:
    """The arguments of `launch` beside the data and the strategy. They overrule a config's."""
    plan = setting.plan
    options: dict[str, Any] = {"nproc": plan.world_size, "seed": plan.seed}
    if plan.corpus.unit == "frames" and not plan.corpus.model:
        options["lfr"] = setting.lfr
    if plan.corpus.mixture:
        options["set"] = {"data.weights": None, "data.temperature": None}
    return options


class Snippets:
    def __init__(self, given: Given) -> None:
        self._given, self._label = given, _label_of(given)

    def plan(self, setting: Setting) -> str:
        lines = plan_code(setting.plan, setting.lfr, self._corpus(setting))
        return "\n".join([*self._opening(setting), *lines])

    def launch(self, setting: Setting) -> str:
        lines, corpus = self._opening(setting), setting.plan.corpus
        model = repr(self._given.model) if isinstance(self._given.model, str) else "given.model"
        if self._given.model is None:
            if corpus.model:
                model = f"wb.pretrained({corpus.model.name!r})"
            elif corpus.unit == "frames":
                model = '"tiny-ctc"'
            else:
                model = '"tiny-lm"' if corpus.target_lengths is None else '"tiny-translation"'
            lines.append(f"# Put your own model, preset or config in place of {model}.")
        options = [f"{name}={value!r}" for name, value in launch_options(setting).items()]
        options += ["augment=given.augment"] if self._given.augment else []
        arguments = [model, f"train={self._corpus(setting)}", "strategy=strategy", *options]
        return "\n".join([*lines, _call("run = wb.launch", arguments)])

    def _opening(self, setting: Setting) -> list[str]:
        """The lines that define `given`, `strategy` and, under length limits, `kept`."""
        lines = [f'given = wb.tune.given("{self._label}")  # what this tuner was opened with']
        shortest, longest = setting.limits
        if shortest:
            lines.append(f"kept = given.corpus.input_lengths >= {shortest}")
        if longest:
            sign = "&=" if shortest else "="
            lines.append(f"kept {sign} given.corpus.input_lengths <= {longest}")
        strategy = setting.plan.strategy
        if _is_ours(strategy):
            code = "wb." + repr(strategy).removeprefix("wb.")
            if isinstance(strategy, Balanced) and strategy.cost is not None:
                named = f"cost={strategy.arguments['cost']}"
                code = code.replace(named, f"cost={self._cost(strategy, setting.lfr)}", 1)
            return [*lines, f"strategy = {code}"]
        changes = self._changes(strategy, setting.lfr)
        replaced = _call("strategy = dataclasses.replace", ["given.strategy", *changes])
        return ["import dataclasses", *lines, replaced]

    def _corpus(self, setting: Setting) -> str:
        code = "given.corpus.select(kept)" if any(setting.limits) else "given.corpus"
        if mixture := setting.plan.corpus.mixture:
            return f"wb.mix({code}, {mixture.setting})" if mixture.setting else f"wb.mix({code})"
        return code

    def _changes(self, strategy: Strategy, lfr: tuple[int, int]) -> list[str]:
        """The arguments in which a strategy of the user's own class differs from the given one."""
        changes = []
        for field in dataclasses.fields(strategy):
            value, first = getattr(strategy, field.name), getattr(self._given.strategy, field.name)
            if isinstance(value, CostModel) and value is not first:
                changes.append(f"{field.name}={self._cost(strategy, lfr)}")
            elif field.init and repr(value) != repr(first):
                changes.append(f"{field.name}={value!r}")
        return changes

    def _cost(self, strategy: Any, lfr: tuple[int, int]) -> str:
        """A strategy's cost function or cost model: one that was given, perhaps at another LFR."""
        given = self._given
        own = getattr(given.strategy, "cost", None)
        for name, cost in ("given.cost", given.cost), ("given.strategy.cost", own):
            if strategy.cost is cost:
                return name
            if isinstance(cost, CostModel) and strategy.cost == cost.at_lfr(lfr, given.lfr):
                return f"{name}.at_lfr({lfr})" if cost.lfr else f"{name}.at_lfr({lfr}, {given.lfr})"
        raise AssertionError(f"the tuner was not given {strategy.cost!r}")


def _call(start: str, arguments: list[str]) -> str:
    """On one line if it fits. Otherwise the arguments fill the lines between the brackets."""
    whole = f"{start}({', '.join(arguments)})"
    if len(whole) <= _WIDTH:
        return whole
    lines = [f"    {arguments[0]},"]
    for argument in arguments[1:]:
        if len(lines[-1]) + len(argument) + 2 > _WIDTH:
            lines.append("   ")
        lines[-1] += f" {argument},"
    return "\n".join([f"{start}(", *lines, ")"])
