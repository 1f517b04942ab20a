"""A run's optimiser as its config names it, where that may be a function of the user's."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_args

from msgspec.structs import replace

from workbench.config.schema import OWN_OPTIMIZER, Config, Optimizer, OptimizerName
from workbench.errors import WorkbenchError, suggest

#: A class or function of the weights, or of `model`, that builds one optimiser or a list of them.
OwnOptimizer = Callable[..., Any]


def with_optimizer(
    config: Config, given: OwnOptimizer | str | None
) -> tuple[Config, OwnOptimizer | None]:
    """The config, and the function if the config cannot stand for it."""
    if given is None:
        if config.optimizer.kind == OWN_OPTIMIZER:
            raise WorkbenchError(
                "the config is of a run that was given its optimiser as a function, which no file "
                "holds; pass optimizer= again"
            )
        return config, None
    if _is_muon(given):
        given = "Muon"  # by itself it would refuse every weight that is no matrix
    if isinstance(given, str):
        named = get_args(OptimizerName)
        if given not in named:
            raise WorkbenchError(
                f"unknown optimiser {given!r}; {suggest(given, named)}. Pass others as classes"
            )
        return replace(config, optimizer=replace(config.optimizer, kind=given)), None
    if not callable(given):
        raise WorkbenchError(
            "each rank builds its own optimiser, so pass a name, a class or a function, as in "
            f"optimizer=lambda weights, lr: torch.optim.RMSprop(weights, lr); got a {_name(given)}"
        )
    return replace(config, optimizer=Optimizer(kind=OWN_OPTIMIZER)), given


def _is_muon(given: object) -> bool:
    return getattr(given, "__module__", "").startswith("torch.") and _name(given) == "Muon"


def _name(value: object) -> str:
    return str(getattr(value, "__name__", type(value).__name__))


def takes_rate(own: OwnOptimizer) -> bool:
    """Whether it leaves the learning rate to the config."""
    is_fixed = isinstance(own, functools.partial) and "lr" in own.keywords
    arguments = inspect.signature(own).parameters.values()
    return any(x.name == "lr" or x.kind is x.VAR_KEYWORD for x in arguments) and not is_fixed


def require_keys_used(given: object, overrides: Mapping[str, Any]) -> None:
    """Of those that the call itself sets."""
    if not callable(given) or _is_muon(given):
        return
    named = [*overrides, *(f"schedule.{key}" for key in overrides.get("schedule") or ())]
    if unused := [key for key in named if key.partition(".")[0] == "optimizer"]:
        raise WorkbenchError(f"{unused[0]} would do nothing; set it in the optimiser's function")
    if not takes_rate(given) and "schedule.lr_max" in named:
        raise WorkbenchError(
            "the optimiser's function fixes its own learning rate, so schedule.lr_max would do "
            "nothing; give the function an argument `lr`, or leave that key out"
        )


def takes_model(own: OwnOptimizer) -> bool:
    return next(iter(inspect.signature(own).parameters), None) == "model"
