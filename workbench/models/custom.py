"""Models that are given as objects: a user's own torch module, or one of ours with its weights."""

import contextlib
import reprlib
from collections.abc import Callable
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from workbench.batching.plan import Plan
from workbench.config.schema import Config, Decoding
from workbench.errors import WorkbenchError, require_choice
from workbench.loading.collate import Batch
from workbench.messages import Settings
from workbench.models.base import Loss, Model, vocab_size
from workbench.models.ctc import alignable, ctc_decode, ctc_loss
from workbench.models.search import Fusion
from workbench.models.tasks import Task

#: A module, a pretrained model, or a class or function of (input_size, vocab_size) that builds one.
ModelLike = nn.Module | Task | Callable[[int, int], nn.Module]


class Custom(Model):
    """A module with ``loss(batch) -> (sum, count)``, and optionally ``decode(batch) -> ids``.

    One without `loss` is a CTC model: ``forward(inputs, lengths) -> (logits, lengths)``.
    """

    uses_all_weights = False

    def __init__(self, config: Config, module: nn.Module) -> None:
        super().__init__(config)
        self.module: Any = module
        self.takes_packed = self._has_loss and getattr(module, "takes_packed", False)
        self._name = type(module).__name__
        self._before_dry_run = config.dry_run

    def unwrapped(self) -> nn.Module:
        module: nn.Module = self.module
        return module

    @property
    def decodes(self) -> bool:
        return hasattr(self.module, "decode") or not self._has_loss

    @property
    def _has_loss(self) -> bool:
        own = getattr(self.module, "loss", None)
        return callable(own) and not isinstance(own, nn.Module)

    def forward(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Its check looks only at shapes and types, so it waits for no GPU."""
        out, size = self.module(inputs, lengths), vocab_size(self.config)
        if isinstance(out, tuple) and len(out) == 2 and all(map(torch.is_tensor, out)):
            logits, frames = out
            logits_fit = logits.ndim == 3 and len(logits) == len(inputs) and logits.shape[2] >= size
            are_whole = not frames.is_floating_point() and frames.dtype != torch.bool
            if logits_fit and are_whole and frames.shape == (len(inputs),):
                return logits, frames
        raise self._wrong_result(
            "forward(inputs, lengths)",
            f"logits of batch ({len(inputs)}) × time × vocabulary ({size:,} with the blank) and "
            "a tensor of each row's whole number of frames, unless the model has a loss(batch)",
            out,
        )

    def loss(self, batch: Batch) -> Loss:
        if not self._has_loss:
            return self._ctc_loss(batch)
        out = self.module.loss(batch)
        is_pair = isinstance(out, tuple) and len(out) == 2 and torch.is_tensor(out[0])
        if is_pair and all(part.numel() == 1 for part in filter(torch.is_tensor, out)):
            return Loss(*out)
        raise self._wrong_result(
            "loss(batch)",
            "two numbers: the loss summed over the batch, as a tensor, and the count of "
            "utterances or tokens to divide it by",
            out,
        )

    def count_in(self, plan: Plan) -> float:
        if self._has_loss:
            raise WorkbenchError(
                f"only {self._name} knows what its loss counts; pass the mean "
                "count of an update as a number, as in ",
                Settings({"divide_by": 500}),
            )
        return super().count_in(plan)

    def _ctc_loss(self, batch: Batch) -> Loss:
        """Its output lengths are known only now, so items with too few frames are left out here."""
        logits, lengths = self(batch.inputs, batch.input_lengths)
        # An update must not wait for a GPU's lengths, or break a compiled graph to read them.
        if self._before_dry_run or not (lengths.is_cuda or torch.compiler.is_compiling()):
            self._before_dry_run = False
            self._require_within(logits, lengths)
        fits = alignable(lengths, batch)
        self.unaligned = ~fits
        kept = fits & (batch.input_lengths > 0)
        return Loss(ctc_loss(logits, lengths.to(kept.device) * kept, batch, self.blank), kept.sum())

    def _decode(self, batch: Batch, options: Decoding, fusion: Fusion | None) -> list[list[int]]:
        if hasattr(self.module, "decode"):
            if fusion is not None:
                raise WorkbenchError(
                    f"{self._name}.decode does its own search, which a language model cannot join; "
                    "pass ",
                    Settings({"decoding.lm": None}),
                )
            return self._token_ids(self.module.decode(batch), len(batch.indices))
        logits, lengths = self(batch.inputs, batch.input_lengths)
        lengths = lengths.cpu().clamp(min=0)  # where the search reads them
        self._require_within(logits, lengths)
        return ctc_decode(logits, lengths, options, fusion, self.blank)

    def _require_within(self, logits: Tensor, lengths: Tensor) -> None:
        if lengths.max() > logits.shape[1]:
            raise WorkbenchError(
                f"{self._name}.forward returned a length of {int(lengths.max()):,}, but its logits "
                f"(batch × time × vocabulary) have only {logits.shape[1]:,} frames. A model that "
                "subsamples must shorten the lengths as it does the frames, such as "
                "(lengths - 1) // 2 + 1 after a padded convolution of stride 2"
            )

    def _token_ids(self, out: Any, items: int) -> list[list[int]]:
        """Any rows after those of the items are filler."""
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            found = [[*map(_token_id, row)] for row in [*out][:items]]
            if len(found) == items:
                return found
        wanted = f"a list of token ids for each of {items} rows, without padding, text or logits"
        raise self._wrong_result("decode(batch)", wanted, out)

    def _wrong_result(self, call: str, wanted: str, out: object) -> WorkbenchError:
        return WorkbenchError(
            f"{self._name}.{call} must return {wanted}. It returned {_described(out)}"
        )


def _token_id(token: Any) -> int:
    if isinstance(token, str) or int(token) < 0:  # int would take a digit of a transcript
        raise ValueError(token)
    return int(token)


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)} and {value.dtype}"
    if isinstance(value, tuple) and len(value) <= 4:
        return f"({', '.join(map(_described, value))})"
    return reprlib.repr(value)


def config_of(model: object) -> Config | None:
    """The config of a model from `build_model` or `load_model`."""
    config = getattr(model, "config", None)
    return config if isinstance(config, Config) else None


def configured(config: Config, model: Any) -> Config:
    """The config, with what a user's own model has to say."""
    if not _wants_waveforms(model):
        return config
    if config.model.input == "tokens":
        raise WorkbenchError(f"{config.name} reads text; waveforms need a speech config")
    return replace(config, model=replace(config.model, input="waveform"))


def prebuilt(model: Model, config: Config) -> Model:
    """It keeps its layers and weights, and takes the rest of the config."""
    own = model.config.model
    for key in ("type", "input_size", "vocab_size", "source_vocab_size", "marks", "blank"):
        has, wanted = getattr(own, key), getattr(config.model, key)
        if wanted is not None and has != wanted and not (key == "vocab_size" and has > wanted):
            raise WorkbenchError(
                f"the model was built with model.{key}={has}, but this run needs {wanted}; "
                "build it with that, or pass its config to have it built with fresh weights"
            )
    model.config, model.updates = replace(config, model=own), 0
    return model


def from_own_code(module: Any, config: Config) -> Model:
    if not isinstance(module, nn.Module):
        assert config.model.input_size is not None  # the task fills it in
        module = module(config.model.input_size, vocab_size(config))
    if not isinstance(module, nn.Module):
        raise WorkbenchError(
            f"model(input_size, vocab_size) must return a torch module: {module!r}"
        )
    if _wants_waveforms(module) and config.model.input != "waveform":
        raise WorkbenchError(
            f"{type(module).__name__} asks for waveforms only once it is built; make "
            "input_kind an attribute of the class that you pass, or pass ",
            Settings({"model.input": "waveform"}),
        )
    return prebuilt(module, config) if isinstance(module, Model) else Custom(config, module)


def _wants_waveforms(model: object) -> bool:
    kind = getattr(model, "input_kind", "features")
    require_choice("input_kind", kind, ("features", "waveform"))
    return kind == "waveform"
