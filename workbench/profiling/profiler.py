"""Measuring a training step at a few shapes, to predict any plan's time and memory."""

import contextlib
import copy
import inspect
import time
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import torch
from torch import nn

from workbench.config.load import ConfigLike
from workbench.config.schema import Config
from workbench.corpus.corpus import Corpus
from workbench.costs.model import FEWEST_SHAPES, CostModel
from workbench.errors import WorkbenchError, require_int, warn
from workbench.models.base import Model
from workbench.models.build import build_model
from workbench.models.custom import as_model
from workbench.profiling.shapes import choose_shapes
from workbench.profiling.trial import Step, Trial
from workbench.progress import progress
from workbench.training.dry_run import synthetic_batch
from workbench.training.optim import build_optimizer


def profile(
    step: Step | nn.Module | type[nn.Module] | ConfigLike,
    corpus: Corpus,
    budget: int,
    *,
    shapes: int = 44,
    repeats: int = 3,
    device: str | torch.device | None = None,
    input_size: int | None = None,
    vocab_size: int | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> CostModel:
    """Time and measure a training step, and fit both as functions of (n, T, U).

    Args:
        step: `step(n, T, U)`, which trains on one batch of that shape; or a model, a preset or a
            config. A model is copied, and the copy runs forward, back and through its optimiser.
        corpus: its lengths decide which shapes are tried. Nothing is loaded.
        budget: the largest padded input size, n·T, to try. Aim a little above what you will use:
            a shape that runs out of memory is halved and tried again.
        shapes: how many to measure. A quarter is held out of the fit, to tell its error.
        repeats: timings of each shape, of which the median counts. On a CPU each is taken at a
            slightly smaller shape that has not run before, as most of an epoch's have not.
        device: for a model; by default the GPU if there is one.
        input_size: the feature width of a plain module; by default the corpus's, else 80.
        vocab_size: for a module given as a class; by default the corpus's.
        clock: `time.process_time` ignores other programs, but suits only one CPU thread.
    """
    if not isinstance(corpus, Corpus) or not len(corpus):
        raise WorkbenchError(f"expected a corpus with items, got {corpus!r}")
    wanted = choose_shapes(
        corpus, require_int("budget", budget), require_int("shapes", shapes, FEWEST_SHAPES)
    )
    repeats = require_int("repeats", repeats)
    with torch.random.fork_rng(range(torch.cuda.device_count())), torch.enable_grad():
        if callable(step) and not isinstance(step, nn.Module | type):
            if (device, input_size, vocab_size) != (None, None, None):
                raise WorkbenchError(
                    "device, input_size and vocab_size are for a model, not a step"
                )
            name, run = _name_of(step), step
        else:
            name, model = _own_copy(step, corpus, input_size, vocab_size)
            run = _training_step(model, device)
        trial = Trial(run)
        for shape in progress(wanted, "measuring memory"):
            trial.measure(shape)
        times = trial.time(repeats, clock)
    if trial.meter is None or len(times) < FEWEST_SHAPES:
        raise WorkbenchError(
            f"only {len(times)} shapes of {name} could be measured and {len(trial.failed)} ran out "
            f"of memory, but a fit needs {FEWEST_SHAPES}; "
            + ("free some memory or use a smaller model" if trial.failed else "raise the budget")
        )
    return CostModel.fit(
        list(times),
        list(times.values()),
        [trial.peaks[shape] for shape in times],
        unit=corpus.unit,
        name=name.strip("<>"),
        device=trial.meter.device_name,
        memory_source=trial.meter.source,
        out_of_memory=np.array(trial.failed, np.int64),
    )


def _name_of(step: Step) -> str:
    name = getattr(step, "__name__", type(step).__name__)
    try:
        with contextlib.suppress(ValueError):  # a built-in may have no signature
            inspect.signature(step).bind(1, 1, 1)
    except TypeError as error:
        raise WorkbenchError(
            f"{name} cannot be called as step(n, T, U): {error}; pass a function that trains on "
            "one batch of that shape, or a model"
        ) from error
    return name


def _own_copy(
    source: Any, corpus: Corpus, input_size: int | None, vocab_size: int | None
) -> tuple[str, Model]:
    text = corpus.unit == "tokens"
    if not isinstance(source, nn.Module | type):
        source = build_model(source)
    elif isinstance(source, nn.Module):
        source = copy.deepcopy(source)
    if isinstance(source, Model):
        if input_size or vocab_size:
            raise WorkbenchError("input_size and vocab_size come from this model's config")
        name, model = source.config.name, source
    else:
        name, config = getattr(source, "__name__", type(source).__name__), Config()
        if text:
            kind = "LM" if corpus.target_lengths is None else "EncoderDecoder"
            reading = msgspec.structs.replace(config.model, type=kind, input="tokens")
            config = msgspec.structs.replace(config, model=reading)
        if input_size is None:
            input_size = 80 if text or corpus._source is None else corpus.features(0).shape[1]
        if vocab_size is None:
            # A module that is built already is given only ids that any vocabulary has.
            vocab_size = len(corpus.tokenizer) if isinstance(source, type) else 3
        sizes = require_int("input_size", input_size), require_int("vocab_size", vocab_size, 2)
        model = as_model(source, *sizes, config)
    if model.config.model.reads_text != text:
        raise WorkbenchError(
            f"{name} reads {'speech' if text else 'text'}, but {corpus.name} counts {corpus.unit}"
        )
    if corpus.target_lengths is None and model.config.model.type != "LM":
        warn(f"{corpus.name} has no target lengths, so {name} is profiled with one label an item")
    return name, model


def _training_step(model: Model, device: str | torch.device | None) -> Step:
    config = model.config
    if device is None:
        device = "cuda" if torch.cuda.is_available() and config.device != "cpu" else "cpu"
    place = str(device).partition(":")[0]
    if place not in ("cpu", "cuda") or (place == "cuda" and not torch.cuda.is_available()):
        raise WorkbenchError(
            f'cannot profile on device={device!r}; use "cpu", or "cuda" with a GPU'
        )
    model.zero_grad()
    optimizer = build_optimizer(model.to(device).train(), config.optimizer)
    # The same work, without fitting the noise: a confident model slows a CPU with denormals.
    optimizer.param_groups[0]["lr"] = 0.0
    half = torch.float16 if config.precision == "fp16" else torch.bfloat16

    def step(n: int, t: int, u: int) -> None:
        try:
            with torch.autocast(place, half, enabled=config.precision != "fp32"):
                total, count = model.loss(synthetic_batch(model, n, t, max(1, u)))
            (total / count).backward()
            if not total.isfinite():  # as when CTC has too few frames for the labels
                model.zero_grad(set_to_none=False)
            if config.clip:
                nn.utils.clip_grad_norm_(model.parameters(), config.clip)
            optimizer.step()
        finally:
            # All but the first batch of an accumulated update find the gradients in place.
            model.zero_grad(set_to_none=config.accumulate == 1)

    return step
