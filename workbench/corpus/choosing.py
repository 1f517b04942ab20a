"""Choosing items by their columns: by a config's `where`, or whole speakers for validation."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.corpus.columns import Columns
from workbench.errors import WorkbenchError, plural, require_between, require_choice, some, warn

Mask = NDArray[np.bool_]
_UNNAMED = ("", "nan", "none", "null", "n/a")


def matching(columns: Columns, conditions: Mapping[str, Any]) -> Mask:
    """The items that meet every condition: a value, a list, or any of "min", "max" and "not"."""
    masks = []
    for name, condition in conditions.items():
        values, codes = columns.coded(name)
        if not isinstance(condition, Mapping):
            fitting = _among(name, values, condition)
        else:
            fitting = np.ones(len(values), bool)
            for test, bound in condition.items():
                fitting &= _passing(name, values, test, bound)
        mask = fitting[codes]
        if not mask.any():
            held = some(values[np.unique(codes)].tolist(), most=12)
            raise WorkbenchError(f"no item has where.{name} = {condition!r}; there are {held}")
        masks.append(mask)
    return np.asarray(np.all(masks, axis=0))


def _passing(name: str, values: NDArray[Any], test: str, bound: Any) -> Mask:
    require_choice(f"condition of where.{name}", test, ("min", "max", "not"))
    if test == "not":
        return ~_among(name, values, bound)
    try:
        if values.dtype.kind == "T":
            values = np.where(values == "", "nan", values).astype(float)
    except ValueError as error:
        raise WorkbenchError(f"where.{name}.{test} needs numbers: {error}") from error
    number = require_between(f"where.{name}.{test}", bound, -np.inf, np.inf)
    return np.asarray(values >= number if test == "min" else values <= number)


def _among(name: str, values: NDArray[Any], wanted: Any) -> Mask:
    """Speaker 19 is the same whether a config writes it as a number or as text."""
    listed = wanted if isinstance(wanted, list | tuple) else [wanted]
    spelling = str if values.dtype.kind == "T" else _number
    held, asked = [*map(spelling, values.tolist())], {*map(spelling, listed)}
    unknown = asked - {*held}
    if 0 < len(unknown) < len(asked):
        warn(f"no item has {name} = {some(sorted(map(str, unknown)))}")
    return np.array([value in asked for value in held], bool)


def _number(value: Any) -> Any:
    try:
        return value if isinstance(value, int) else float(value)
    except (TypeError, ValueError):
        return {"true": True, "false": False}.get(str(value).lower(), str(value))


def held_out_items(
    columns: Columns, by: str, lengths: Ints, parts: Mapping[str, Ints], share: float, seed: int
) -> NDArray[np.bool_]:
    """A mask of whole groups that make up about `share` of each part's input length."""
    values, codes = columns.coded(by)
    named = np.array([str(value).lower() not in _UNNAMED for value in values.tolist()], bool)
    unnamed = int(np.count_nonzero(~named[codes]))
    if unnamed:
        warn(f"{plural(unnamed, 'item')} without a {by} stay in the training part")
    order = np.argsort([_rank(value, seed) for value in values.tolist()], stable=True)
    held = np.zeros(len(values), bool)
    for name, items in parts.items():
        sizes = np.bincount(codes[items], lengths[items].clip(1), len(values))
        candidates = order[((sizes > 0) & named & ~held)[order]]
        if len(candidates) < 2:
            if len(parts) > 1 and not sizes[held].any():
                warn(f"{name} has not two values of {by}, so none of it is chosen to be held out")
            continue
        already = sizes[held].sum()
        missing = share * sizes.sum() - already
        chosen: list[int] = []
        for group in candidates.tolist():
            if sizes[group] < 2 * missing and len(chosen) + 1 < len(candidates):
                chosen.append(group)
                missing -= sizes[group]
        if not chosen and not already:
            chosen = [candidates[sizes[candidates].argmin()]]
        held[chosen] = True
    if not held.any():
        raise WorkbenchError(
            f"there are not two values of {by} to choose from; hold out by another column, "
            "or choose items with select"
        )
    return held[codes]


def _rank(value: Any, seed: int) -> int:
    """It goes by the value, so the order of the items does not matter."""
    return int.from_bytes(hashlib.blake2b(f"{seed} {value}".encode(), digest_size=7).digest())
