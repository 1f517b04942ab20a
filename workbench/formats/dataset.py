"""A user's own dataset class, named by import path, as a corpus."""

import functools
import importlib
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.arrays import Floats, Ints
from workbench.config.schema import Data
from workbench.corpus.corpus import Corpus
from workbench.corpus.sources import Source, checked_lengths
from workbench.corpus.tables import users_table
from workbench.errors import WorkbenchError
from workbench.progress import progress
from workbench.text.tokenizer import Tokenizer


def read_dataset(data: Data, role: str) -> Corpus:
    """Build ``Dataset(data, is_inference=..., is_test=...)``, whose items are (features, text).

    It is read through once for the lengths, unless it has `lengths` and `texts` of its own.
    """
    source = _DatasetSource(data, role)
    dataset = source.dataset
    if hasattr(dataset, "lengths") and hasattr(dataset, "texts"):
        lengths, texts = dataset.lengths, dataset.texts
    else:
        lengths, texts = [], []
        for row in progress(range(len(dataset)), "reading lengths"):
            features, text = source.item(row)
            lengths.append(len(features))
            texts.append(text)
    written = [_as_text(text) for text in texts]
    table = users_table(
        checked_lengths("the dataset's lengths", lengths),
        getattr(dataset, "ids", None),
        np.array([len(text) for text in written], np.int64),
        written,
    )
    corpus = Corpus(table=table, source=source, name=str(data.dataset), target_unit="characters")
    if all(isinstance(text, str) for text in texts):
        return corpus
    return corpus.with_tokenizer(Tokenizer.train(written, kind="word"))


def _as_text(text: Any) -> str:
    """Labels, such as token ids, are taken as the words of a text."""
    return text if isinstance(text, str) else " ".join(map(str, np.ravel(text).tolist()))


@dataclass(frozen=True, eq=False)
class _DatasetSource(Source):
    kind = "features"
    data: Data
    role: str

    def __reduce__(self) -> tuple[type, tuple[Data, str]]:
        return type(self), (self.data, self.role)  # each rank builds its own

    @functools.cached_property
    def dataset(self) -> Any:
        module, _, name = str(self.data.dataset).partition(":")
        try:
            build = getattr(importlib.import_module(module), name or "Dataset")
        except (ImportError, AttributeError) as error:
            raise WorkbenchError(
                f"cannot import the dataset {self.data.dataset!r}: {error}; name it as "
                '"package.module:Class", importable from the working folder'
            ) from error
        flags = {"is_inference": self.role != "train"}
        if self.role == "test":
            flags["is_test"] = True
        try:
            inspect.signature(build).bind(self.data, **flags)
        except TypeError as error:
            raise WorkbenchError(
                f"{self.data.dataset} must take (data, is_inference=False, is_test=False): {error}"
            ) from error
        return build(self.data, **flags)

    def item(self, row: int) -> tuple[Floats, Any]:
        item = self.dataset[row]
        if not (isinstance(item, tuple | list) and len(item) == 2 and np.ndim(item[0]) == 2):
            raise WorkbenchError(
                f"item {row} of {self.data.dataset} is a {type(item).__name__}; "
                "each must be a pair of a frames × features matrix and its text"
            )
        features, text = item
        return np.asarray(features, np.float32), text

    def __len__(self) -> int:
        return len(self.dataset)

    def header(self, row: int) -> None:
        """A dataset is not read again to be checked."""

    def read(self, rows: Ints) -> list[Floats]:
        return [self.item(row)[0] for row in rows.tolist()]
