"""`pretrained`: a model from transformers, as the rest of the workbench takes it."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from workbench.config import schema
from workbench.config.load import load_config
from workbench.config.schema import PRETRAINED_OPTIONS, Config
from workbench.errors import WorkbenchError
from workbench.models.pretrained.families import FAMILIES
from workbench.models.pretrained.hub import checksum_of_weights, commit_of, library, located
from workbench.models.pretrained.parts import Given, Parts, parts_of, read_parts
from workbench.models.tasks import Builder

if TYPE_CHECKING:
    from workbench.models.base import Model
    from workbench.models.pretrained.weights import Snapshot

#: In a run's folder: the weights that the adapter of a loaded model was trained on.
_SNAPSHOT = "frozen.pt"


def pretrained(
    model: Any,
    *,
    language: str | None = None,
    source_language: str | None = None,
    task: str | None = None,
    prefix: str | None = None,
    freeze: str | Sequence[str] = (),
    lora: Any = None,
    gradient_checkpointing: bool = False,
    processor: Any = None,
    tokenizer: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> "Pretrained":
    """A model from transformers, for `launch`, `evaluate`, `profile` and `Corpus.for_model`.

    Its weights are not read until they are needed, and a loaded model is never changed.

    Args:
        model: a hub name, a folder, or a loaded model, which peft may have wrapped. It is a CTC
            model on waveforms, a speech or text encoder-decoder, or a causal language model.
        language: of Whisper's speech; or to translate into, for a model such as NLLB.
        source_language: to translate from, for such a model.
        task: Whisper's "transcribe" or "translate"; or one that T5's config has a prefix for.
        prefix: put before every source sentence.
        freeze: parts that are not trained, such as "feature_encoder" or "encoder.layers.0".
        lora: train a LoRA adapter instead: True, or peft's ``LoraConfig`` or its arguments.
        gradient_checkpointing: compute activations again in the backward pass, to save memory.
        processor, tokenizer: in place of the model's own. For CTC, a ``vocab.json`` will do.
        revision: a branch, tag or commit on the hub. A run keeps the commit that it began with.
        trust_remote_code: run the code that comes with the model.
    """
    given = _given(processor, tokenizer)
    if hasattr(lora, "peft_type"):
        from workbench.models.pretrained.weights import adapter_options

        lora = adapter_options(lora)
    options = {"language": language, "source_language": source_language, "task": task}
    keys: dict[str, Any] = options | {"prefix": prefix, "freeze": freeze, "lora": lora}
    keys |= {"gradient_checkpointing": gradient_checkpointing, "revision": revision}
    keys |= {"trust_remote_code": trust_remote_code}
    if isinstance(model, str | os.PathLike):
        return Pretrained.named(_checked(keys | {"pretrained": located(os.fspath(model))}), given)
    if isinstance(model, Pretrained):
        raise WorkbenchError(f"{model!r} is from wb.pretrained already; pass its name or module")
    return _loaded(model, keys, given)


class Pretrained(Builder):
    """What `pretrained` returns."""

    follows_config = False
    #: Of a model from `load_model`: its run folder, and a checksum of its weights.
    _workbench_source: tuple[str, str] | None = None

    def __init__(
        self, parts: Parts, keys: schema.Model, snapshot: "Snapshot | None", of_run: bool
    ) -> None:
        self._parts, self._snapshot, self._of_run = parts, snapshot, of_run
        self.inputs = FAMILIES[parts.auto](parts, keys)
        self._keys = replace(keys, **self.inputs.options)
        if not parts.model_class.__module__.startswith("transformers"):
            self.own = parts.model_class
        self._try_options()

    @classmethod
    def named(cls, keys: schema.Model, given: Given, stored: Path | None = None) -> "Pretrained":
        """`stored` is the folder in which a run has kept its `files`."""
        from workbench.models.pretrained.weights import Snapshot

        if stored is None:
            keys = replace(keys, pretrained=located(str(keys.pretrained)))
            return cls(read_parts(keys, given), keys, None, False)
        if not (stored / "config.json").is_file():
            raise WorkbenchError(f"{stored} is missing; restore it from a copy of the run")
        if Path(str(keys.pretrained), "config.json").is_file():
            keys = replace(keys, pretrained=os.path.abspath(str(keys.pretrained)))
        snapshot = Snapshot.load(stored / _SNAPSHOT) if (stored / _SNAPSHOT).exists() else None
        return cls(read_parts(keys, Given(), stored), keys, snapshot, True)

    def __repr__(self) -> str:
        return f"<{self.inputs}: {self.inputs.title}>"

    @property
    def settings(self) -> dict[str, Any]:
        """Its name and options, as dotted config keys."""
        usual = schema.Model()
        values = {key: getattr(self._keys, key) for key in ("pretrained", *PRETRAINED_OPTIONS)}
        return {f"model.{k}": v for k, v in values.items() if v != getattr(usual, k)}

    def under(self, keys: schema.Model) -> "Pretrained":
        """The same model with a config's options, which a run may have overridden."""
        if all(getattr(keys, key) == getattr(self._keys, key) for key in self.inputs.options):
            same = copy.copy(self)
            same._keys = keys
            same._try_options()
            return same
        return Pretrained(self._parts, keys, self._snapshot, self._of_run)

    def configure(self, config: Config) -> Config:
        return replace(config, model=self._keys)

    @property
    def is_on_hub(self) -> bool:
        """Whether its weights are read from the hub."""
        return self._snapshot is None and not Path(self._parts.name).is_absolute()

    def weights_id(self) -> str | None:
        """Their commit on the hub, or their folder's checksum. None if neither is known."""
        if self._snapshot and self._of_run:
            return None
        if not self.is_on_hub:
            return checksum_of_weights(Path(self._parts.name))
        return self._parts.commit or commit_of(self._parts.name, self._keys.revision)

    def files(self) -> dict[str, bytes]:
        files = self.inputs.parts.files()
        if self._snapshot and self._keys.lora is not None:
            files[_SNAPSHOT] = self._snapshot.to_bytes()
        return files

    def __call__(self, config: Config) -> "Model":
        from workbench.models.pretrained import modules, weights

        parts, keys = self.inputs.parts, config.model
        if self._snapshot:
            module = weights.from_snapshot(parts, keys, self._snapshot)
        elif self._of_run and keys.lora is None:
            module = weights.without_weights(parts, keys)
        else:
            module = weights.from_source(parts, keys, of_run=self._of_run)
        built: Model = getattr(modules, self.inputs.module)(config, self.inputs, module)
        return built

    def _try_options(self) -> None:
        """So that a mistake is told now, and not by a rank that has loaded the weights."""
        from workbench.models.pretrained.weights import without_weights

        keys = self._keys
        if keys.freeze or keys.lora is not None or keys.gradient_checkpointing:
            without_weights(self.inputs.parts, keys, meta=True)


def adopted(model: Any) -> Any:
    """A model of transformers' or peft's own as from `pretrained`; anything else as it is."""
    kind = model if isinstance(model, type) else type(model)
    theirs = kind.__module__.startswith(("transformers.", "transformers_modules.", "peft."))
    # peft can also wrap a module of the user's own.
    if not (theirs and hasattr(model, "can_generate")) or hasattr(model, "loss"):
        return model
    return pretrained(model)


def _checked(keys: dict[str, Any]) -> schema.Model:
    return load_config({"model": keys}).model


def _given(processor: Any, tokenizer: Any) -> Given:
    own = library()
    if isinstance(processor, own.ProcessorMixin):
        extractor = getattr(processor, "feature_extractor", None)
        return Given(processor.tokenizer if tokenizer is None else tokenizer, extractor)
    if isinstance(processor, own.PreTrainedTokenizerBase):
        return Given(processor)
    if not (processor is None or isinstance(processor, own.FeatureExtractionMixin)):
        raise WorkbenchError(f"processor must be one from transformers, got {processor!r:.60}")
    return Given(tokenizer, processor)


def _loaded(model: Any, options: dict[str, Any], given: Given) -> Pretrained:
    import torch

    from workbench.models.pretrained import weights

    if isinstance(model, type) or not isinstance(weights.base_of(model), library().PreTrainedModel):
        raise WorkbenchError(
            "expected a hub name, a folder, or a model that transformers has loaded, got "
            + (f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__)
        )
    base, adapter = weights.base_of(model), weights.adapter_of(model)
    if adapter and options["lora"]:
        raise WorkbenchError("the model has an adapter already; leave lora out")
    name = base.name_or_path or type(base).__name__
    earlier, frozen = weights.built_with(base)
    given = Given(*(old if new is None else new for new, old in zip(given, earlier, strict=True)))
    options["freeze"] = options["freeze"] or frozen
    if base.is_activation_checkpointing:
        options["gradient_checkpointing"] = True
    keys = _checked(options | {"pretrained": name} | ({"lora": adapter} if adapter else {}))
    parts = parts_of(base, keys, given)
    # Most updates would be lost in rounding to 16 bits, but weights that are frozen get none.
    parts.config.dtype = torch.float32 if keys.lora is None else base.dtype
    weights.require_rebuildable(model, parts, keys)
    made = Pretrained(parts, keys, weights.Snapshot.of(model), False)
    made._workbench_source = getattr(model, "_workbench_source", None)
    return made
