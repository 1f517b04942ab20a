"""A run's optimiser as its config names it, where that may be a function of the user's."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from workbench.config.schema import OWN_OPTIMIZER, Config, Optimizer, convert
from workbench.errors import WorkbenchError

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
    if getattr(given, "__module__", "").startswith("torch.") and _name(given) == "Muon":
        given = "Muon"  # by itself it would refuse every weight that is no matrix
    if isinstance(given, str):
        kind = convert({"kind": given}, Optimizer, "optimizer").kind
        return with_optimizer(replace(config, optimizer=replace(config.optimizer, kind=kind)), None)
    if not callable(given):
        raise WorkbenchError(
            "each rank builds its own optimiser, so pass a name, a class or a function, as in "
            f"optimizer=lambda weights, lr: torch.optim.RMSprop(weights, lr); got a {_name(given)}"
        )
    return replace(config, optimizer=Optimizer(kind=OWN_OPTIMIZER)), given


def _name(value: object) -> str:
    return str(getattr(value, "__name__", type(value).__name__))


def takes_rate(own: OwnOptimizer) -> bool:
    """Whether it leaves the learning rate to the config."""
    is_fixed = isinstance(own, functools.partial) and "lr" in own.keywords
    return "lr" in inspect.signature(own).parameters and not is_fixed


def require_rate_unset(given: object, overrides: Mapping[str, Any]) -> None:
    if callable(given) and not takes_rate(given) and "schedule.lr_max" in overrides:
        raise WorkbenchError(
            "the optimiser's function fixes its own learning rate, so schedule.lr_max would do "
            "nothing; give the function an argument `lr`, or leave that key out"
        )


def takes_model(own: OwnOptimizer) -> bool:
    return next(iter(inspect.signature(own).parameters), None) == "model"
