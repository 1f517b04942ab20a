"""What a run needs to know of a pretrained model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from workbench.config.load import load_config, preset_names
from workbench.config.schema import Config
from workbench.corpus.corpus import Corpus
from workbench.corpus.labels import blank_texts
from workbench.corpus.tokenizer import SpecialIds, Tokenizer
from workbench.errors import WorkbenchError, plural, some, warn
from workbench.loading.collate import Batch, Collator, InputKind, Shape
from workbench.messages import Message, Settings
from workbench.models.pretrained.families import Family
from workbench.models.pretrained.model import Pretrained
from workbench.models.pretrained.parts import Given
from workbench.models.scores import UNCHANGED, Normalization, basic_normalization
from workbench.models.tasks import Task

if TYPE_CHECKING:
    from workbench.models.base import Model

#: A peak learning rate beyond these, for all weights and for an adapter, is one for a new model.
_HIGHEST_RATE, _HIGHEST_FOR_ADAPTER = 1e-3, 5e-3


def pretrained_task(config: Config, model: Any, stored: Path | None) -> Task:
    """`stored` is where a run has kept the model's files, which then stand for its name."""
    if isinstance(model, Pretrained) and config.model.pretrained:
        builder = model.under(config.model)
    elif model is None:
        path = config.tokenizer.path and str(Path(config.data.root or "", config.tokenizer.path))
        builder = Pretrained.named(config.model, Given(path), stored)
    else:
        raise WorkbenchError(
            f"the config is for {config.model.pretrained or 'a model of another kind'}, "
            f"and the model is {model!r:.60}"
        )
    return PretrainedTask(builder.configure(config), builder)


@dataclass(frozen=True)
class PretrainedTask(Task):
    builder: Pretrained

    needs_free_blank = False

    @property
    def model_inputs(self) -> Family:
        return self.builder.inputs

    @property
    def has_targets(self) -> bool:  # type: ignore[override]
        return self.model_inputs.has_targets

    @property
    def input_kind(self) -> InputKind:
        return self.model_inputs.collator.input_kind

    def collator(self, source: SpecialIds, target: SpecialIds) -> Collator:
        return self.model_inputs.collator

    def unlearnable(self, corpus: Corpus, stretch: float) -> dict[str, NDArray[np.bool_]]:
        empty = blank_texts(corpus) | blank_texts(corpus, inputs=True)
        reasons = {"an empty input or target": empty}
        for item, problem, _ in self.model_inputs.misfits(corpus):
            if (reason := f"being {problem}") not in reasons:
                reasons[reason] = np.zeros(len(corpus), bool)
            reasons[reason][item] = not empty[item]
        return reasons

    def packing_obstacle(self) -> str | None:
        return self.model_inputs.packing_obstacle()

    def require_decodable(self, corpus: Corpus) -> None:
        """Speech beyond a window is decoded window by window."""
        if corpus.unit == "tokens" and (long := list(self.model_inputs.long_inputs(corpus))):
            raise WorkbenchError(
                f"{corpus.name} has {plural(len(long), 'item')} too long for {self.config.name}: "
                f"{some([corpus.ids[one.item] for one in long])} ({long[0].detail}); split them, "
                "or drop them with wb.clean(corpus, model=model)"
            )

    def scoring(self, model: "Model | None" = None) -> str:
        return self.model_inputs.scoring

    def normalization(self) -> Normalization:
        choice = self.config.decoding.text_normalization
        if choice == "none" or self.scoring() != "error rates":
            return UNCHANGED
        return basic_normalization() if choice == "basic" else self.model_inputs.normalization()

    def require_sound_start(self) -> None:
        config = self.config
        highest = _HIGHEST_RATE if config.model.lora is None else _HIGHEST_FOR_ADAPTER
        rate = config.schedule.lr_max or 0
        if rate <= highest or config.optimizer.kind == "SGD":
            return
        problem = Message(
            f"a learning rate of {rate:g} is likely to ruin pretrained weights; launch the "
            "model without a preset, or pass ",
            Settings({"schedule.lr_max": highest / 20}),
        )
        # A preset's rate is for a new model. Any other is the user's own choice.
        if config.name in preset_names() and load_config(config.name).schedule.lr_max == rate:
            raise WorkbenchError(problem)
        warn(problem)

    def sized_for(self, source: Tokenizer, target: Tokenizer, input_size: int | None) -> Self:
        return self.completed()

    def completed(self) -> Self:
        inputs = self.model_inputs
        size = 1 if self.input_kind == "waveform" else None
        return self.with_model(
            input_size=size, vocab_size=inputs.vocab_size, blank=inputs.target.blank
        )

    def example(self, shape: Shape, packed: bool = False) -> Batch:
        inputs, (n, t, u) = self.model_inputs, shape
        if not self.has_targets:
            t, u = max(2, t), 0
        blank = self.completed().config.model.blank % inputs.vocab_size
        return inputs.collator.example((n, t, u), inputs.vocab_size, blank, packed)
