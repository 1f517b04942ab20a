"""A config's `batching` section as a strategy, and back."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from workbench.batching.balanced import Balanced
from workbench.batching.classic import Adaptive, Bucketed, FixedSize, FrameSum, TokenBudget
from workbench.batching.compare import usual_budget
from workbench.batching.packed import Packed
from workbench.batching.strategy import Strategy, require_strategy
from workbench.config.schema import Config
from workbench.corpus.corpus import Corpus
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, require_choice
from workbench.features.lfr import checked_lfr

PLAN_KEYS = ("shuffle", "tail", "num_batches")
#: In an epoch of packed windows, unless there are fewer windows.
_FEWEST_UPDATES = 100
#: The strategies that a config can name: a class, or the dotted name of a function that makes one
#: and is imported only when a config asks for it.
STRATEGIES: dict[str, type[Strategy] | str] = {
    "Balanced": Balanced,
    "Packed": Packed,
    "FixedSize": FixedSize,
    "Adaptive": Adaptive,
    "FrameSum": FrameSum,
    "TokenBudget": TokenBudget,
    "Bucketed": Bucketed,
    "from_toolkit": "workbench.toolkits.keys:from_toolkit",
}


def strategy_of(keys: Mapping[str, Any], corpus: Corpus) -> Strategy:
    """`Balanced` unless `strategy` names another; with no keys at all, at a usual budget."""
    arguments = {key: value for key, value in keys.items() if key not in PLAN_KEYS}
    name = arguments.pop("strategy", "Balanced")
    require_choice("batching.strategy", name, STRATEGIES)
    row = STRATEGIES[name]
    make: Callable[..., Strategy] = pkgutil.resolve_name(row) if isinstance(row, str) else row
    parameters = [p for p in inspect.signature(make).parameters.values() if p.kind != p.VAR_KEYWORD]
    for key in arguments:
        require_choice(f"batching key of {name}", key, [*(p.name for p in parameters), *PLAN_KEYS])
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in arguments:
            raise WorkbenchError(f"{name} needs batching.{parameter.name}")
    if name == "Balanced" and not arguments.keys() & {"budget", "max_items", "memory"}:
        arguments["budget"] = usual_budget(corpus)
    if isinstance(arguments.get("cost"), str):
        arguments["cost"] = CostModel.load(arguments["cost"])
    return make(**arguments)


def packed_windows(corpus: Corpus) -> Packed:
    """For a run that names no batching. With one clip a window, Whisper unlearns its segments."""
    window = corpus.widths.fixed[0]
    budget = min(usual_budget(corpus), int(corpus.input_lengths.sum()) // _FEWEST_UPDATES)
    return Packed(window, max(1, budget // window))


def require_memory_cap_holds(strategy: Strategy, config: Config) -> None:
    if not (isinstance(strategy, Balanced) and strategy.memory):
        return
    cost, lfr = strategy.cost, checked_lfr(*config.features.lfr)[:2]
    if isinstance(cost, CostModel) and cost.lfr and cost.at_lfr(lfr) is not cost:
        raise WorkbenchError(
            f"{cost!r} was measured at LFR {cost.lfr}, so its memory cap does not hold at {lfr}; "
            f"profile the model at that LFR, or use cost.at_lfr({lfr})"
        )


def plan_options(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: keys[key] for key in PLAN_KEYS if key in keys}


def fits_a_config(strategy: Strategy) -> bool:
    """Whether `keys_of` is enough to rebuild it."""
    require_strategy(strategy)
    row = STRATEGIES.get(strategy.config_keys()["strategy"])
    is_known = row is type(strategy) or isinstance(row, str)
    cost = getattr(strategy, "cost", None)
    return is_known and (isinstance(cost, CostModel) or not callable(cost))


def keys_of(strategy: Strategy, cost_file: Path) -> dict[str, Any]:
    """The section that rebuilds it, once its cost model is saved in `cost_file`."""
    keys = strategy.config_keys()
    if isinstance(getattr(strategy, "cost", None), CostModel):
        keys["cost"] = str(cost_file)
    return keys
