"""A transformers module with its weights, adapters and frozen parts."""

import copy
import dataclasses
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from workbench.config import schema
from workbench.errors import WorkbenchError, from_extra, require_choice, some, suggest, warn
from workbench.files import require_version
from workbench.models.pretrained.ctc import adapters
from workbench.models.pretrained.families import CAUSAL, CTC
from workbench.models.pretrained.hub import quiet, reading
from workbench.models.pretrained.parts import Parts
from workbench.models.pretrained.processing import Given, has_new_vocabulary

_VERSION = 1
#: What a peft config notes of its origin, rather than of its adapter.
_ABOUT = ("base_model_name_or_path", "revision", "inference_mode", "auto_mapping", "peft_version")
#: What wav2vec2 puts in place of masked frames in training. Most of its checkpoints lack it.
_MASK_VECTOR = "masked_spec_embed"

#: The options that a module from `load_model` takes along, since its configs do not hold them.
_LABEL_OPTIONS = ("timestamps", "previous_text", "case", "prompt", "join_clips")


class Snapshot(NamedTuple):
    """A loaded model's weights. A new module is built from them, so the user's never changes."""

    state: dict[str, Tensor]
    trained: list[str]
    #: Whether the names are those within a peft wrapper.
    wrapped: bool

    @classmethod
    def of(cls, module: nn.Module) -> "Snapshot":
        state = {name: value.cpu() for name, value in module.state_dict().items()}
        trained = [name for name, weight in module.named_parameters() if weight.requires_grad]
        return cls(state, trained, base_of(module) is not module)

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        torch.save({"version": _VERSION, **self._asdict()}, file)
        return file.getvalue()

    @classmethod
    def load(cls, path: Path) -> "Snapshot":
        with reading("the frozen weights", str(path.parent)):
            stored = torch.load(path, weights_only=True, mmap=True)
        require_version(path, stored.pop("version"), _VERSION)
        return cls(**stored)


def base_of(module: Any) -> Any:
    """Within any peft wrapper. Its layers hold the adapters all the same."""
    return module.get_base_model() if hasattr(module, "get_base_model") else module


def adapter_of(module: Any) -> dict[str, Any] | None:
    """The `lora` option that rebuilds a loaded model's peft wrapper, if it has one."""
    configs = getattr(module, "peft_config", None)
    if not configs:
        return None
    if base_of(module) is module or list(configs) != ["default"]:
        raise WorkbenchError('a model may have one adapter, "default", from peft.get_peft_model')
    return adapter_options(configs["default"])


def adapter_options(own: Any) -> dict[str, Any]:
    """A peft config as the `lora` option."""
    usual, now = dataclasses.asdict(type(own)()), dataclasses.asdict(own)
    keys = {k: v for k, v in now.items() if k not in _ABOUT and (v != usual[k] or k == "peft_type")}
    return dict(msgspec.json.decode(msgspec.json.encode(keys, order="sorted")))


def starts_at_random(name: str) -> bool:
    """Whether a weight is an adapter's, or another that the model's source need not have."""
    return ".default" in name or name.endswith(_MASK_VECTOR)


def require_all_in_adapter(module: nn.Module) -> None:
    """peft saves no other trained weights, such as the output layer of a new vocabulary."""
    peft = from_extra("peft", "pretrained")
    saved = peft.get_peft_model_state_dict(module, save_embedding_layers=False)
    trained = [name for name, weight in module.named_parameters() if weight.requires_grad]
    if lost := [name for name in trained if not (starts_at_random(name) or name in saved)]:
        names = some([name.removeprefix("base_model.model.") for name in lost])
        raise WorkbenchError(
            f"the run also trained {names}, which the adapter alone would lack; export it merged"
        )


def require_rebuildable(module: nn.Module, parts: Parts, keys: schema.Model) -> None:
    """So that a layer which was replaced by hand is not silently put back."""
    rebuilt = parts.skeleton()
    if base_of(module) is not module:
        rebuilt = _adapted(rebuilt, keys)
    has, gets = _layers(module), _layers(rebuilt)
    if odd := [name for name in has | gets if has.get(name) != gets.get(name)]:
        raise WorkbenchError(
            f"{parts.name} differs from what its config builds, in {some(odd, most=3)}; make such "
            "changes through its config. Quantised models are not supported"
        )


def _layers(module: nn.Module) -> dict[str, object]:
    """Resizing the embeddings makes tied layers one, and can leave a linear layer's repr stale."""
    kinds: dict[str, object] = {
        name: (type(layer).__name__, "" if isinstance(layer, nn.Linear) else layer.extra_repr())
        for name, layer in module.named_modules(remove_duplicate=False)
        if not isinstance(layer, nn.ParameterDict)
    }
    return kinds | {name: w.shape for name, w in module.named_parameters(remove_duplicate=False)}


def from_snapshot(parts: Parts, keys: schema.Model, snapshot: Snapshot) -> Any:
    module = _adapted(parts.fresh(), keys) if snapshot.wrapped else parts.fresh()
    module.load_state_dict(snapshot.state)
    trained = set(snapshot.trained)
    for name, weight in module.named_parameters():
        weight.requires_grad_(name in trained)
    return _readied(module if snapshot.wrapped else _adapted(module, keys), parts, keys)


def _read(parts: Parts, keys: schema.Model) -> tuple[Any, set[str]]:
    """With the weights on the hub or in the folder, and the names of those that they lack."""
    with reading("the weights", parts.name):
        module, report = parts.model_class.from_pretrained(
            parts.name,
            config=copy.deepcopy(parts.config),
            revision=keys.revision or parts.commit,
            dtype=torch.float32,
            # On a GPU it would fetch code from the hub, which a model that is rebuilt lacks.
            use_kernels=False,
            ignore_mismatched_sizes=parts.family == CTC,  # for a new vocabulary
            output_loading_info=True,
        )
    absent = {*report["missing_keys"], *(key[0] for key in report["mismatched_keys"])}
    if parts.family == CTC and has_new_vocabulary(parts.tokenizer, parts.config, keys):
        # Also where it happens to be as large as the old one.
        head = "lm_head" if hasattr(module, "lm_head") else "ctc_head"
        nn.init.normal_(getattr(module, head).weight, std=module.config.initializer_range)
        nn.init.zeros_(getattr(module, head).bias)
        absent |= {f"{head}.weight", f"{head}.bias"}
    elif adapters.is_asked_for(parts.config, keys):
        with reading("the adapter", parts.name):
            module.load_adapter(parts.tokenizer.target_lang, revision=keys.revision or parts.commit)
        absent -= module._get_adapters().keys()
    return module, absent


def _lacking(absent: set[str]) -> list[str]:
    """Those that a source would be expected to have."""
    return sorted(name for name in absent if not name.endswith(_MASK_VECTOR))


def as_released(parts: Parts, keys: schema.Model) -> Any:
    """Without any adapter, and without any weight that starts at random."""
    module, absent = _read(parts, keys)
    if names := _lacking(absent):
        raise WorkbenchError(f"{parts.name} has no original weights for {some(names)}")
    return module


def from_source(parts: Parts, keys: schema.Model, *, of_run: bool) -> Any:
    """A run's checkpoint has any weights that the source lacks."""
    module, absent = _read(parts, keys)
    new = [weight for name, weight in module.named_parameters() if name in absent]
    names = _lacking(absent)
    if names and not of_run:
        warn(f"{parts.name} has no weights that fit {some(names)}, which start at random")
    module = _adapted(module, keys)
    for weight in new:
        weight.requires_grad_()
    return _readied(module, parts, keys)


def without_weights(parts: Parts, keys: schema.Model, *, meta: bool = False) -> Any:
    """For a checkpoint that holds them all; or, with `meta`, to try the options on."""
    module = parts.skeleton() if meta else parts.fresh()
    return _readied(_adapted(module.requires_grad_(), keys), parts, keys)


def _adapted(module: Any, keys: schema.Model) -> Any:
    if keys.lora is None:
        return module
    peft = from_extra("peft", "pretrained")
    options = {"peft_type": "LORA"} | keys.lora
    require_choice("lora.peft_type", options["peft_type"], [kind.value for kind in peft.PeftType])
    kind = peft.PEFT_TYPE_TO_CONFIG_MAPPING[options["peft_type"]]
    for key in options:
        if key.startswith("megatron"):  # peft would import whatever module they name
            raise WorkbenchError(f"lora.{key} is for Megatron's layers, which are not supported")
        require_choice("lora key", key, [field.name for field in dataclasses.fields(kind)])
    if excluded := _without_adapter(module, keys):
        options.setdefault("exclude_modules", rf"({'|'.join(map(re.escape, excluded))})(\..*)?")
    if kind is peft.LoraConfig and not options.keys() & {"target_modules", "target_parameters"}:
        options["target_modules"] = "all-linear"
    try:
        with quiet(), next(module.parameters()).device:
            config = kind.from_peft_type(**options)
            if not config.is_prompt_learning:
                return peft.get_peft_model(module, config)
    except (ValueError, TypeError) as error:
        raise WorkbenchError(
            f"peft cannot add this adapter to {keys.pretrained}: {error}"
        ) from error
    raise WorkbenchError(f"{options['peft_type']} adds tokens that no plan counts; use LoRA")


def _without_adapter(module: Any, keys: schema.Model) -> list[str]:
    """The parts that are trained in full, and those of a speech LLM that are frozen."""
    named = _parts_of_speech_llm(module)
    parts = [*keys.train, *(part for part in keys.freeze if part in named)]
    return [path for part in parts for path in _paths_of(module, part)]


def _readied(module: Any, parts: Parts, keys: schema.Model) -> Any:
    base = base_of(module)
    if parts.generation is not None:
        base.generation_config = copy.deepcopy(parts.generation)
    if parts.family == CAUSAL:  # or GPT-2 logs that it falls back on this
        base.loss_type = base.loss_type or "ForCausalLM"
    if keys.train and keys.lora is None and not keys.freeze:
        raise WorkbenchError("without lora or freeze, every part is trained; leave train out")
    if both := {*keys.train} & {*keys.freeze}:
        raise WorkbenchError(f"{some(sorted(both))} cannot be both frozen and trained")
    for part in keys.freeze:
        _freeze(base, part)
    for weight in (weight for part in keys.train for weight in _weights_of(base, part)):
        weight.requires_grad_()
    if not any(weight.requires_grad for weight in module.parameters()):
        raise WorkbenchError(f"every weight of {parts.name} is frozen, so nothing would be trained")
    for layer in base.modules():  # wav2vec2's convolutions would compute gradients all the same
        if hasattr(layer, "_requires_grad"):
            layer._requires_grad = any(weight.requires_grad for weight in layer.parameters())
    if keys.gradient_checkpointing:
        if not base.supports_gradient_checkpointing:
            raise WorkbenchError(f"{parts.name} does not support gradient_checkpointing")
        base.activation_checkpointing_enable({"use_reentrant": False})
    # Plain objects, so that a pickle of the module needs no workbench.
    own = (None, None, parts.processor) if parts.processor else (parts.tokenizer, parts.extractor)
    base._built_with = own, keys.freeze, _trainable(base)
    base._label_options = {name: getattr(keys, name) for name in _LABEL_OPTIONS}
    return module


def built_with(base: Any) -> tuple[Given, Sequence[str]]:
    """What a module from `load_model` had in its run, and the parts that are frozen as then."""
    processing, freeze, trainable = getattr(base, "_built_with", ((), (), None))
    return Given(*processing), freeze if trainable == _trainable(base) else ()


def _trainable(module: nn.Module) -> list[bool]:
    return [weight.requires_grad for weight in module.parameters()]


def _freeze(base: Any, part: str) -> None:
    """By the model's own freeze_… method, or by any run of names in a weight's path."""
    if own := getattr(base, f"freeze_{part}", None):
        own()
        return
    for weight in _weights_of(base, part):
        weight.requires_grad_(False)


def _weights_of(base: Any, part: str) -> list[Tensor]:
    starts = tuple(f"{path}." for path in _paths_of(base, part))
    return [weight for name, weight in base.named_parameters() if f"{name}.".startswith(starts)]


def _paths_of(base: Any, part: str) -> list[str]:
    """Of the layers or weights whose paths end in this run of names."""
    named = _parts_of_speech_llm(base)
    layers = [name for name, _ in base.named_modules() if name]
    weights = [name for name, _ in base.named_parameters()]
    found = [name for name in (*layers, *weights) if f".{name}".endswith(f".{part}")]
    found = [path for path in found if any(f"{name}.".startswith(f"{path}.") for name in weights)]
    if part in named or found:
        return named.get(part, found)
    names = [name.removeprefix("freeze_") for name in dir(base) if name.startswith("freeze_")]
    names += [*named, *(name for name in layers if name.count(".") < 2)]
    raise WorkbenchError(
        f"the model has no part {part!r} to freeze or train; {suggest(part, names)}"
    )


def _parts_of_speech_llm(base: Any) -> dict[str, list[str]]:
    """The paths of its three parts, whatever the model calls them. Other models have none."""
    if not hasattr(base.config, "audio_token_id"):
        return {}
    path_of = {layer: name for name, layer in base.named_modules()}
    encoder, decoder = base.get_encoder(modality="audio"), base.get_decoder()
    head = base.get_output_embeddings()
    others = (one for one in base.base_model.children() if one not in (encoder, decoder, head))
    return {
        "encoder": [path_of[encoder]],
        "projector": [path_of[layer] for layer in others],
        "language_model": [path_of[decoder], path_of[head]],
    }
