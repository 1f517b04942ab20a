"""From a config to a model."""

from collections.abc import Mapping
from typing import Any

import msgspec

from workbench.config.load import ConfigLike, load_config
from workbench.config.schema import Config
from workbench.errors import WorkbenchError
from workbench.models.base import Model
from workbench.models.ctc import CTC
from workbench.models.custom import ModelLike, as_model
from workbench.models.lm import LanguageModel
from workbench.models.seq2seq import EncoderDecoder
from workbench.models.transducer import Transducer

_CLASSES: dict[str, type[Model]] = {
    "CTC": CTC,
    "InterCTC": CTC,
    "Transducer": Transducer,
    "LM": LanguageModel,
    "EncoderDecoder": EncoderDecoder,
}


def build_model(config_or_preset: ConfigLike, *, set: Mapping[str, Any] | None = None) -> Model:
    """An untrained torch module with `loss(batch)` and `decode(batch)`.

    Its sizes are the config's: `model.input_size`, else the mel bins × LFR's m; and
    `model.vocab_size`, else the tokenizer's size. `set` overrides dotted keys.
    """
    return model_of(load_config(config_or_preset, set))


def _adopted(model: Model, config: Config) -> Model:
    """A model that was built beforehand keeps its weights, and takes the rest of the config."""
    own, needed = model.config.model, config.model
    for key in ("type", "input_size", "vocab_size", "source_vocab_size", "marks"):
        has, wanted = getattr(own, key), getattr(needed, key)
        if wanted is not None and has != wanted and not (key == "vocab_size" and has > wanted):
            raise WorkbenchError(
                f"the model was built with model.{key}={has}, but this run needs {wanted}; "
                "pass its config instead, to have it built to fit with fresh weights"
            )
    model.config, model.updates = msgspec.structs.replace(config, model=own), 0
    return model


def model_of(config: Config, custom: ModelLike | None = None) -> Model:
    model = config.model
    input_size = model.input_size or config.features.bands * config.features.lfr[0]
    size, marks = model.vocab_size or config.tokenizer.size, model.marks
    if size is None:
        raise WorkbenchError("the vocabulary's size is unknown; set model.vocab_size")
    if custom is not None:
        return _adopted(as_model(custom, input_size, size, config), config)
    if model.type == "EncoderDecoder" and marks is None:
        marks, size = (size, size + 1, size + 2), size + 3
    model = msgspec.structs.replace(model, input_size=input_size, vocab_size=size, marks=marks)
    return _CLASSES[model.type](msgspec.structs.replace(config, model=model))
