"""What each tuner was opened with, kept under a label by which pasted code asks for it.

A variable's name would not do: the corpus may have none, and a name can come to mean another.
"""

from typing import Any, NamedTuple

import numpy as np

from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError
from workbench.files import short_digest


class Given(NamedTuple):
    """The arguments of one call of `tune`. The corpus is as the model counts it."""

    corpus: Corpus
    strategy: Strategy
    lfr: tuple[int, int]
    cost: CostModel | None
    model: Any


#: By digest, in the order of opening. ipywidgets keeps every tuner alive too.
_OPENED: dict[str, list[Given]] = {}


def label_of(given: Given) -> str:
    """A digest that a new kernel arrives at again, and a number if it has been used before."""
    corpus = given.corpus
    model = getattr(given.model, "__name__", given.model)
    counted = corpus.name, corpus.digest, corpus.widths, str(corpus.model)
    about = counted, model, given.cost, _beyond_the_code(given)
    digest = short_digest(repr(about))[:8]
    alike = _OPENED.setdefault(digest, [])
    if given not in alike:
        alike.append(given)
    number = alike.index(given) + 1
    return digest if number == 1 else f"{digest}-{number}"


def _beyond_the_code(given: Given) -> object:
    """What pasted code takes from the strategy and LFR, because it cannot spell it out."""
    strategy = given.strategy
    is_ours = type(strategy).__module__.startswith("workbench.")
    if getattr(strategy, "cost", None) is None:
        return None if is_ours else repr(strategy), given.cost and given.lfr
    costs = strategy.step_costs(np.array([[3, 50, 7], [11, 700, 90]]))
    return None if is_ours else repr(strategy), given.lfr, costs


def given_to_tune(label: str) -> Given:
    """The `corpus`, `strategy`, `lfr`, `cost` and `model` of the tuner that shows this label."""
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
