"""What training, evaluation and profiling need of any model."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor, nn

from workbench.config.schema import Config, Decoding
from workbench.loading.collate import Batch

if TYPE_CHECKING:
    from workbench.models.search.prefixes import Fusion


class Loss(NamedTuple):
    #: Summed over the batch's real rows.
    total: Tensor
    #: What it is to be divided by over a whole update: utterances or tokens.
    count: Tensor | int  # type: ignore[assignment]


class Model(nn.Module, ABC):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        #: The updates so far, which training keeps current.
        self.updates = 0

    @abstractmethod
    def loss(self, batch: Batch) -> Loss: ...

    @abstractmethod
    def decode(
        self, batch: Batch, options: Decoding | None = None, fusion: "Fusion | None" = None
    ) -> list[list[int]]:
        """The best token ids for each real row; greedy unless `options` sets a beam."""


def vocab_size(config: Config) -> int:
    assert config.model.vocab_size is not None  # build_model fills it in
    return config.model.vocab_size
