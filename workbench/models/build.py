"""The table of models, and from a config to its task and its model."""

import functools
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from workbench.config.load import ConfigLike, load_config
from workbench.config.schema import PRETRAINED_OPTIONS, Config
from workbench.config.schema import Model as ModelKeys
from workbench.corpus.corpus import Corpus, require_corpus
from workbench.errors import WorkbenchError, require_choice
from workbench.models.pretrained.model import adopted, pretrained_task
from workbench.models.pretrained.task import Pretrained
from workbench.models.tasks import (
    CTCTask,
    EncoderDecoderTask,
    LanguageModelTask,
    Task,
    TransducerTask,
)

if TYPE_CHECKING:
    from workbench.models.base import Model
    from workbench.models.custom import ModelLike

#: By `model.type`: its task, and its class. That is imported when it is built, and torch with it.
MODELS: dict[str, tuple[type[Task], str]] = {
    "CTC": (CTCTask, "workbench.models.ctc:CTC"),
    "InterCTC": (CTCTask, "workbench.models.ctc:CTC"),
    "Transducer": (TransducerTask, "workbench.models.transducer:Transducer"),
    "LM": (LanguageModelTask, "workbench.models.lm:LanguageModel"),
    "EncoderDecoder": (EncoderDecoderTask, "workbench.models.seq2seq:EncoderDecoder"),
}


def build_model(config_or_preset: ConfigLike, *, set: Mapping[str, Any] | None = None) -> "Model":
    """An untrained torch module with `loss(batch)` and `decode(batch)`.

    Its sizes are the config's: `model.input_size`, else the mel bins × LFR's m; and
    `model.vocab_size`, else the tokenizer's size. `set` overrides dotted keys.
    """
    return task_of(*config_and_model(config_or_preset, None, set)).build()


def config_and_model(
    source: Any, model: "ModelLike | None", overrides: Mapping[str, Any] | None = None
) -> "tuple[Config, ModelLike | None]":
    """From the arguments of a call whose first may be either. A model alone brings a config."""
    if callable(source) or isinstance(source, Pretrained):
        from workbench.models.custom import config_of

        other, model = model, adopted(source)
        has_two = other is not None and other is not source
        if has_two and any(isinstance(one, Pretrained) for one in (model, adopted(other))):
            raise WorkbenchError(
                "there are two models; give one as the first argument, and leave model= out"
            )
        if own := config_of(source):
            source = replace(own, max_steps=None)
        else:
            source = {} if isinstance(model, Pretrained) else "tiny-ctc"
    model = adopted(model)
    settings = model.settings if isinstance(model, Pretrained) else {}
    return load_config(source, settings | dict(overrides or {})), model


def as_model_sees(corpus: Corpus, model: Any) -> tuple[Corpus, bool]:
    """The corpus as a model, preset or config counts it, and whether that takes packed rows."""
    require_corpus(corpus)
    if model is None:
        counted_for = corpus.model
        return corpus, bool(counted_for and not counted_for.packing_obstacle())
    task = model if isinstance(model, Pretrained) else task_of(*config_and_model(model, None))
    return task.count(corpus), not task.packing_obstacle()


def task_of(config: Config, model: "ModelLike | None" = None, stored: Path | None = None) -> Task:
    """The config's task, for its own model or for the one that is given.

    `stored` is where a run has kept its task's `files`.
    """
    model = adopted(model)
    if isinstance(model, Pretrained) or config.model.pretrained:
        return pretrained_task(config, model, stored)
    for key in PRETRAINED_OPTIONS:
        if getattr(config.model, key) != getattr(ModelKeys(), key):
            raise WorkbenchError(f"model.{key} is for a pretrained model; set model.pretrained too")
    require_choice("model.type", config.model.type, MODELS)
    kind, path = MODELS[config.model.type]
    if model is None:
        return kind(config, functools.partial(_from_config, path))
    if not callable(model):
        raise WorkbenchError(f"model must be a torch module or build one, got {model!r}")
    from workbench.models import custom

    own = custom.config_of(model)
    own_path = f"{type(model).__module__}:{type(model).__name__}"
    if own and any(own_path == path for _, path in MODELS.values()):  # one of ours, already built
        kind, _ = MODELS[own.model.type]
        make = functools.partial(custom.prebuilt, model)
        return kind(replace(config, model=own.model), make, vocab_size=own.model.vocab_size or 0)
    make = functools.partial(custom.from_own_code, model)
    return kind(custom.configured(config, model), make, own=model)


def _from_config(path: str, config: Config) -> "Model":
    model: Model = pkgutil.resolve_name(path)(config)
    return model
