"""Fitting a cost that never falls as a batch grows.

A cost is the largest of one or two polynomials in (n, T, U) with no negative coefficient. Two are
needed where the bottleneck moves: memory peaks in the optimiser for a small batch and in the
backward pass for a large one, and a GPU waits for kernel launches until a batch is large enough.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
#: For each polynomial, a coefficient for each of `TERMS`.
Pieces = tuple[tuple[float, ...], ...]

TERMS = ("1", "T", "U", "T²", "T·U", "U²", "n", "n·T", "n·U", "n·T²", "n·T·U", "n·U²")

_FOLDS = 5
#: A second polynomial has to cut the error on unseen shapes to this share to be kept.
_WORTHWHILE = 0.75


def evaluate(pieces: Pieces, n: Any, t: Any, u: Any) -> Any:
    n, t, u = (np.asarray(x, float) for x in (n, t, u))

    def part(c: tuple[float, ...]) -> Any:
        return c[0] + t * (c[1] + c[3] * t + c[4] * u) + u * (c[2] + c[5] * u)

    first, *others = (part(piece[:6]) + n * part(piece[6:]) for piece in pieces)
    return np.maximum(first, others[0]) if others else first


def scaled(pieces: Pieces, factor: float) -> Pieces:
    """The pieces that give at T what these give at `factor` × T."""
    powers = [term.count("T") + term.count("T²") for term in TERMS]
    return tuple(
        tuple(c * factor**power for c, power in zip(piece, powers, strict=True)) for piece in pieces
    )


def fit(shapes: NDArray[Any], values: Doubles, packed: bool = False) -> Pieces:
    """The pieces with the least relative error, counting large values somewhat more.

    A packed batch has no common T or U, so all but its constant is a sum over its items.
    """
    if not values.any():
        return ((0.0,) * len(TERMS),)
    n, t, u = shapes.T.astype(float)
    per_batch = np.column_stack([np.ones_like(t), t, u, t * t, t * u, u * u])
    weights = 1 / np.maximum(values, values.max() * 1e-3) ** 0.75
    terms = np.hstack([per_batch, n[:, None] * per_batch])
    if packed:
        terms[:, 1 : per_batch.shape[1]] = 0
    a, b = terms * weights[:, None], values * weights
    fold = np.argsort(np.argsort(values, kind="stable")) % _FOLDS

    def validation_error(side: NDArray[np.bool_]) -> float:
        errors = []
        for k in np.unique(fold):
            pieces = _alternate(a[fold != k], b[fold != k], side[fold != k])
            errors.append((a[fold == k] @ pieces.T).max(axis=1) - b[fold == k])
        return float(np.abs(np.concatenate(errors)).mean())

    best = np.zeros(len(b), bool)
    if len(b) >= 3 * _FOLDS:
        sides = list(_splits(values, t, u))
        errors = [validation_error(side) for side in sides]
        if min(errors) < _WORTHWHILE * validation_error(best) - 1e-9 * b.mean():
            best = sides[int(np.argmin(errors))]
    return tuple(tuple(piece) for piece in _alternate(a, b, best).tolist())


def _splits(values: Doubles, t: Doubles, u: Doubles) -> Iterator[NDArray[np.bool_]]:
    """First guesses at which shapes have another bottleneck."""
    for key in (values, t, u / t):
        for share in (0.25, 0.5, 0.75):
            yield key <= np.quantile(key, share)


def _alternate(a: Doubles, b: Doubles, side: NDArray[np.bool_]) -> Doubles:
    """Fit each side, move each row to the side that predicts more, and keep the best round."""
    rounds = []
    for _ in range(6):
        pieces = np.array([non_negative(a[rows], b[rows]) for rows in (side, ~side) if rows.any()])
        predicted = a @ pieces.T
        rounds.append((float(((predicted.max(axis=1) - b) ** 2).sum()), pieces))
        moved = predicted.argmax(axis=1) == 0
        if len(pieces) == 1 or (moved == side).all():
            break
        side = moved
    return min(rounds, key=lambda entry: entry[0])[1]


def non_negative(a: Doubles, b: Doubles) -> Doubles:
    """Least squares with x ≥ 0, by Lawson and Hanson's active set."""
    scale = np.linalg.norm(a, axis=0).clip(1e-300)
    a = a / scale
    x, active = np.zeros(a.shape[1]), np.zeros(a.shape[1], bool)
    for _ in range(3 * len(x)):
        gain = np.where(active, 0, a.T @ (b - a @ x))
        if gain.max() <= 1e-10 * np.linalg.norm(b):
            break
        active[gain.argmax()] = True
        while active.any():
            free = np.zeros_like(x)
            free[active] = np.linalg.lstsq(a[:, active], b)[0]
            if (free[active] > 0).all():
                x = free
                break
            # Walk towards the free solution until the first coefficient reaches zero.
            reach = np.where(active & (free <= 0), x / (x - free).clip(1e-300), np.inf)
            x = x + reach.min() * (free - x)
            active[reach.argmin()] = False
            x = np.where(active, x.clip(0), 0)
    solution: Doubles = x / scale
    return solution
