"""A model's optimisers, from its config or from a function of the user's, stepped as one."""

import inspect
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves, tree_map_only

from workbench.errors import WorkbenchError, cause_of, some, warn
from workbench.models.base import Model
from workbench.preparing.optimizer import OwnOptimizer, takes_model, takes_rate
from workbench.preparing.schedule import peak_rate
from workbench.training.muon import Muon, hidden_matrices

#: What a checkpoint can hold, in lists, tuples and dicts, since it is loaded without running code.
_STORABLE = (Tensor, torch.nn.Parameter, bool, int, float, str, type(None), torch.dtype, torch.Size)
_USUAL_ATTRIBUTES = ("defaults", "state", "param_groups")


class Optimizers:
    """Each group of weights peaks at the rate that it was built with, along the schedule."""

    def __init__(self, model: Model, own: OwnOptimizer | None = None) -> None:
        peak = peak_rate(model.config.schedule) or 1.0
        self.parts = _from_function(model, own, peak) if own else _from_config(model)
        self._is_own, self._is_checked = own is not None, own is None
        self._shares = [float(x["lr"]) / peak if own else 1 for x in self.param_groups]
        #: By which a resumed run knows a user's optimiser, whose code is not stored.
        self._as_built = [_described(part) for part in self.parts] if own else []

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for part in self.parts for group in part.param_groups]

    def first_rate(self, scheduled: float) -> float:
        return scheduled * self._shares[0]

    def step(self, scheduled: float) -> None:
        for group, share in zip(self.param_groups, self._shares, strict=True):
            group["lr"] = scheduled * share
        for part in self.parts:
            part.step()
        if not self._is_checked:  # now, rather than at the first checkpoint
            self.state()
            self._is_checked = True

    def state(self) -> dict[str, Any]:
        """Their keys of a checkpoint."""
        states = [part.state_dict() for part in self.parts]
        if self._is_own:
            for part, state, as_built in zip(self.parts, states, self._as_built, strict=True):
                _require_storable(part, state)
                state |= {"as_built": as_built, "attributes": _attributes(part)}
        return {"optimizer": states[0], "more_optimizers": states[1:]}

    def restore(self, checkpoint: dict[str, Any], origin: object) -> None:
        states = [checkpoint["optimizer"], *checkpoint["more_optimizers"]]
        then = [state.pop("as_built") for state in states] if self._is_own else []
        if then != self._as_built:
            raise WorkbenchError(
                f"the run in {origin} began with the optimiser {' and '.join(then)}, and now has "
                f"{' and '.join(self._as_built)}; pass the same one, or launch "
                "wb.load_model(folder) as a new run"
            )
        try:
            for part, state in zip(self.parts, states, strict=True):
                attributes = state.pop("attributes", {})
                part.load_state_dict(state)
                if self._is_own:
                    _restore_rest(part, state, attributes)
        except ValueError as error:
            raise WorkbenchError(
                f"the model trains other weights than it did in {origin}, so its optimiser cannot "
                "go on; launch wb.load_model(folder, model=...) as a new run"
            ) from error

    def state_to_come(self) -> list[Tensor]:
        """Each weight, as often as the first step will copy it. A user's is taken to be Adam."""
        weights = []
        for part in self.parts:
            for group in part.param_groups:
                copies = 1 if isinstance(part, torch.optim.Muon) else 2
                if isinstance(part, torch.optim.SGD):
                    copies = 1 if group["momentum"] else 0
                weights += copies * group["params"]
        return weights


def _from_config(model: Model) -> list[Optimizer]:
    keys, decay = model.config.optimizer, model.config.optimizer.weight_decay
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if keys.kind == "SGD":
        return [torch.optim.SGD(weights, 1e-3, keys.momentum, weight_decay=decay)]
    parts: list[Optimizer] = []
    if keys.kind == "Muon":
        matrices = hidden_matrices(model, model.config.model.vocab_size)
        options: dict[str, Any] = {"ns_steps": keys.ns_steps, "adjust_lr_fn": "match_rms_adamw"}
        if matrices:
            parts.append(Muon(matrices, 1e-3, decay, keys.momentum or 0.95, **options))
        else:
            warn("the model trains no hidden matrix for Muon, so AdamW takes all its weights")
        taken = set(matrices)
        weights = [weight for weight in weights if weight not in taken]
    if weights:
        adam = torch.optim.Adam if keys.kind == "Adam" else torch.optim.AdamW
        parts.append(adam(weights, 1e-3, keys.betas, keys.eps, decay, fused=True))
    return parts


def _from_function(model: Model, own: OwnOptimizer, peak: float) -> list[Optimizer]:
    trained = {one: name for name, one in model.unwrapped().named_parameters() if one.requires_grad}
    given = model.unwrapped() if takes_model(own) else list(trained)
    try:
        built = own(given, lr=peak) if takes_rate(own) else own(given)
    except (AttributeError, TypeError, ValueError) as error:
        hint = '. optimizer="Muon" gives all but the matrices to AdamW'
        raise WorkbenchError(
            f"the optimiser could not be built: {cause_of(error)}. Its function gets the list of "
            "trained weights, or the module if its first argument is named `model`"
            + (hint if "Muon" in str(error) else "")
        ) from error
    parts = list(built) if isinstance(built, list | tuple) else [built]
    for part in parts:
        _require_steppable(part)
    counts = Counter(x for part in parts for group in part.param_groups for x in group["params"])
    if missed := [name for weight, name in trained.items() if not counts[weight]]:
        raise WorkbenchError(
            f"no optimiser has {some(missed)}; give it those, return a list with a second "
            "optimiser for them, or freeze them in the model"
        )
    if twice := [name for weight, name in trained.items() if counts[weight] > 1]:
        raise WorkbenchError(f"{some(twice)} would be stepped twice; give each to one optimiser")
    return parts


def _require_steppable(part: object) -> None:
    name = type(part).__name__
    if not isinstance(part, Optimizer):
        raise WorkbenchError(f"optimizer= must build torch optimisers, but built a {name}")
    arguments = inspect.signature(part.step).parameters
    if "closure" in arguments and arguments["closure"].default is inspect.Parameter.empty:
        raise WorkbenchError(f"{name} computes the loss again within a step, which a run cannot")
    if hasattr(part, "eval"):
        raise WorkbenchError(
            f"{name} swaps the model's weights in train() and eval(), so a run would score and "
            "save the wrong ones; use it in your own loop, with wb.Loader"
        )
    if any(group.get("lr") is None for group in part.param_groups):
        raise WorkbenchError(f"{name} has no learning rate for the schedule to set; give it `lr`")


def _described(part: Optimizer) -> str:
    groups = (
        ", ".join(f"{key}={value}" for key, value in group.items() if _is_setting(key, value))
        for group in part.param_groups
    )
    return f"{type(part).__name__}({'; '.join(groups)})"


def _is_setting(key: str, value: object) -> bool:
    """Without what torch sets by itself, which its next version may change."""
    leaves = tree_leaves(value)
    return key != "param_names" and all(isinstance(x, int | float | str) and x for x in leaves)


def _attributes(part: Optimizer) -> dict[str, Any]:
    """Numbers and tensors that it keeps beside its `state_dict`, such as a count of its steps."""
    return {
        name: value
        for name, value in vars(part).items()
        if name not in _USUAL_ATTRIBUTES
        and (leaves := tree_leaves(value))
        and all(type(leaf) in (int, float, Tensor) for leaf in leaves)
    }


def _require_storable(part: Optimizer, state: dict[str, Any]) -> None:
    def is_leaf(value: object) -> bool:
        return not (isinstance(value, dict) or type(value) in (list, tuple))

    odd = {type(x).__name__ for x in tree_leaves(state, is_leaf) if type(x) not in _STORABLE}
    if odd:
        raise WorkbenchError(
            f"the state of {type(part).__name__} holds {some(sorted(odd))}, which a checkpoint "
            "could not load without running code; keep it in tensors, numbers, lists and dicts"
        )


def _restore_rest(part: Optimizer, stored: dict[str, Any], attributes: dict[str, Any]) -> None:
    """What `load_state_dict` leaves out, or rounds: it casts all state to its weight's type."""
    weights = [weight for group in part.param_groups for weight in group["params"]]
    for number, weight in enumerate(weights):
        for key, value in stored.get("state", {}).get(number, {}).items():
            now = part.state[weight].get(key)
            if isinstance(now, Tensor) and isinstance(value, Tensor) and now.dtype != value.dtype:
                part.state[weight][key] = value.to(now.device)
    moved = tree_map_only(Tensor, lambda x: x.to(weights[0].device), attributes)
    vars(part).update(moved)
