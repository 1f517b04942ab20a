"""Refusing to train on test data that was read together with the training data."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from workbench.corpus.corpus import Corpus, mixture_of
from workbench.errors import WorkbenchError, some
from workbench.messages import Option

#: The items of each split, by its name.
Splits = dict[str, NDArray[np.bool_]]
_HELD_OUT = re.compile(
    r"(subset_)?(test|dev|val|valid|validation|eval)([-_.].*|\d*)", re.IGNORECASE
)
_TRAINING = re.compile(r"train.*|subset_.*", re.IGNORECASE)


def require_no_held_out(corpus: Corpus) -> None:
    """A corpus of a mixture may be a held-out split as a whole, since the user has named it."""
    mixture = mixture_of(corpus)
    parts = list(mixture.parts().values()) if mixture else [np.arange(len(corpus))]
    for splits in _labellings(corpus):
        for items in parts:
            present = [name for name, members in splits.items() if members[items].any()]
            held_out = [name for name in present if _HELD_OUT.fullmatch(name)]
            training = [name for name in present if name not in held_out]
            if held_out and training:
                raise WorkbenchError(
                    f"{corpus.name} holds {some(held_out)} beside {some(training)}, so the run "
                    "would train on held-out data; choose the training items with ",
                    Option("split"),
                    ", data.where or corpus.select, or join the splits that you want with wb.mix",
                )


def _labellings(corpus: Corpus) -> Iterator[Splits]:
    """The ways in which corpora name an item's split: by folder, by column, and by flags."""
    folders, slashes, _ = np.strings.partition(corpus.ids, np.array("/", corpus.ids.dtype))
    yield _by_value(np.where(slashes == "/", folders, ""))
    if "split" in corpus.columns:
        yield _by_value(corpus.columns["split"])
    flags = (name for name in corpus.columns if name.startswith("subset_"))
    yield {name: corpus.columns[name] for name in flags if corpus.columns[name].dtype == bool}


def _by_value(values: NDArray[np.generic]) -> Splits:
    names = sorted(str(value) for value in set(values.tolist()))
    known = (name for name in names if _HELD_OUT.fullmatch(name) or _TRAINING.fullmatch(name))
    return {name: values == name for name in known}
