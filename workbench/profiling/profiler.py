"""Measuring a training step at a few shapes, to predict any plan's time and memory."""

import contextlib
import copy
import dataclasses
import functools
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from workbench.config.load import ConfigLike, load_config
from workbench.corpus.corpus import Corpus
from workbench.costs.model import FEWEST_SHAPES, CostModel
from workbench.errors import WorkbenchError, require_int, warn
from workbench.features.lfr import checked_lfr
from workbench.loading.collate import Batch
from workbench.loading.made_up import packed_example, packs_exactly
from workbench.models.build import config_and_model, task_of
from workbench.models.custom import config_of
from workbench.models.pretrained.model import adopted
from workbench.models.tasks import Task
from workbench.profiling.memory import Work
from workbench.profiling.packed import PackedTrial, choose_batches
from workbench.profiling.trial import PaddedTrial, Trial, choose_shapes, only_width
from workbench.progress import progress
from workbench.training.devices import gpu_kernels, release_gpu_memory
from workbench.training.group import Group
from workbench.training.update import Updater

Step = Callable[[int, int, int], object]


def profile(
    step: Step | nn.Module | type[nn.Module] | Task | ConfigLike,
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
            config. A model is copied, and the copy runs training's own update.
        corpus: its lengths decide which shapes are tried, as a model from `pretrained` counts
            them. Nothing is loaded.
        budget: the largest padded input size, n·T, to try. Aim a little above what you will use:
            a shape that runs out of memory is halved and tried again.
        shapes: how many to measure. A quarter is held out of the fit, to tell its error. For
            a model that takes packed rows, half as many packed batches are measured too.
        repeats: timings of each shape, of which the median counts. On a CPU each is taken at a
            slightly smaller shape that has not run before, as most of an epoch's have not.
        device: for a model; by default the GPU if there is one.
        input_size: the feature width of a plain module; by default the corpus's, else 80.
        vocab_size: for a module given as a class; by default the corpus's.
        clock: `time.process_time` ignores other programs, but suits only one CPU thread.
    """
    if not isinstance(corpus, Corpus) or not len(corpus):
        raise WorkbenchError(f"expected a corpus with items, got {corpus!r}")
    budget, shapes = require_int("budget", budget), require_int("shapes", shapes, FEWEST_SHAPES)
    repeats, step = require_int("repeats", repeats), adopted(step)
    lfr = counted_for = packed = None
    with contextlib.ExitStack() as stack:
        stack.callback(release_gpu_memory)  # last, or the run that follows could not have it
        # An update seeds every generator that a model might use.
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count())))
        stack.enter_context(torch.enable_grad())
        if callable(step) and not isinstance(step, nn.Module | type):
            if (device, input_size, vocab_size) != (None, None, None):
                raise WorkbenchError(
                    "device, input_size and vocab_size are for a model, not a step"
                )
            name, function = getattr(step, "__name__", type(step).__name__), step
            padded = PaddedTrial(lambda shape: functools.partial(function, *shape))
        else:
            name, task = _task_for(step, corpus, input_size, vocab_size)
            lfr = checked_lfr(*task.config.features.lfr)[:2]
            if task.is_pretrained:
                corpus = task.count(corpus)
                counted_for = corpus.model
                fit = np.setdiff1d(range(len(corpus)), [one.item for one in task.misfits(corpus)])
                corpus = corpus.select(fit) if len(fit) else corpus
            template, on = counted_for or task, stack.enter_context(_training_steps(task, device))
            padded = PaddedTrial(lambda shape: on(template.example((*shape[:2], max(1, shape[2])))))
            if packs_exactly(corpus) and not task.packing_obstacle():
                packed = PackedTrial(lambda items: on(packed_example(template, np.array(items))))
        padded.fixed_width = bool(only_width(corpus))
        for shape in progress(choose_shapes(corpus, budget, shapes), "measuring memory"):
            padded.measure(shape)
        cost = _fitted(padded, repeats, clock, name=name.strip("<>"), unit=corpus.unit)
        if cost is None or padded.meter is None:
            raise WorkbenchError(
                f"only {len(padded.peaks)} shapes of {name} could be measured and "
                f"{len(padded.failed)} ran out of memory, but a fit needs {FEWEST_SHAPES}; "
                + ("free memory or use a smaller model" if padded.failed else "raise the budget")
            )
        if packed:
            packed.meter, count = padded.meter, max(FEWEST_SHAPES, shapes // 2)
            # A model may refuse packed rows only once it has tried them, as a run would find.
            with contextlib.suppress(WorkbenchError):
                for items in progress(choose_batches(corpus, budget, count), "measuring memory"):
                    packed.measure(items)
            of_packed = _fitted(packed, repeats, clock, name=cost.name, unit=cost.unit, packed=True)
            cost = dataclasses.replace(cost, packed=of_packed)
    context, gradients = padded.meter.context_bytes(), padded.meter.gradient_bytes
    cost = dataclasses.replace(cost, context_bytes=context, gradient_bytes=gradients, lfr=lfr)
    return cost.of_model(counted_for) if counted_for else cost


def _fitted(
    trial: Trial[Any], repeats: int, clock: Callable[[], float], **options: Any
) -> CostModel | None:
    """Time the batches whose memory is measured. None if they are too few for a fit."""
    times = trial.time(repeats, clock)
    if trial.meter is None or len(times) < FEWEST_SHAPES:
        return None
    return CostModel.fit(
        [trial.shape_of(case) for case in times],
        list(times.values()),
        [trial.peaks[case] for case in times],
        device=trial.meter.device_name,
        memory_source=trial.meter.source,
        out_of_memory=np.ceil(trial.failed).astype(np.int64),
        **options,
    )


def _task_for(
    source: Any, corpus: Corpus, input_size: int | None, vocab_size: int | None
) -> tuple[str, Task]:
    """The name and the task of a config, a class, or a copy of a module."""
    text = corpus.unit == "tokens"
    model = copy.deepcopy(source) if callable(source) else None
    if model is None or config_of(model):
        if input_size or vocab_size:
            raise WorkbenchError("input_size and vocab_size come from this model's config")
        task = task_of(*config_and_model(source if model is None else model, None))
        name = task.config.name
    else:
        name, keys = getattr(source, "__name__", type(source).__name__), {}
        if text:
            kind = "LM" if corpus.target_lengths is None else "EncoderDecoder"
            keys = {"type": kind, "input": "tokens"}
        task = task_of(load_config({"model": keys}), model)
        if input_size is None and task.input_kind == "features" and corpus.kind and not text:
            input_size = corpus.features(0).shape[1]
        if vocab_size is None and isinstance(source, type):
            task = task.sized_for(corpus.tokenizer, corpus.tokenizer, None)
        else:  # a module that is built already is given only ids that any vocabulary has
            size = 3 if vocab_size is None else require_int("vocab_size", vocab_size, 2)
            task = task.with_model(vocab_size=size)
        if input_size is not None:
            task = task.with_model(input_size=require_int("input_size", input_size))
    if (task.input_kind == "tokens") != text:
        raise WorkbenchError(
            f"{name} reads {'speech' if text else 'text'}, but {corpus.name} counts {corpus.unit}"
        )
    if corpus.target_lengths is None and task.has_targets:
        warn(f"{corpus.name} has no target lengths, so {name} is profiled with one label an item")
    return name, task


@contextlib.contextmanager
def _training_steps(
    task: Task, device: str | torch.device | None
) -> Iterator[Callable[[Batch], Work]]:
    """What makes a batch into the work of an update on it."""
    config = task.config
    if device is None:
        device = "cuda" if torch.cuda.is_available() and config.device != "cpu" else "cpu"
    place = str(device).partition(":")[0]
    if place not in ("cpu", "cuda") or (place == "cuda" and not torch.cuda.is_available()):
        raise WorkbenchError(
            f'cannot profile on device={device!r}; use "cpu", or "cuda" with a GPU'
        )
    model = task.build().to(device).train()
    model.zero_grad()
    # Made-up labels can be too many for CTC, and the optimiser has to be measured all the same.
    update = Updater(model, Group(), skip_nonfinite=False)

    def step(batch: Batch) -> None:
        try:
            if config.accumulate > 1:
                update.allocate_gradients()
            # The same work, without fitting the noise: a confident model slows a CPU down.
            update([batch], learning_rate=0.0)
        finally:
            model.zero_grad()

    try:
        with gpu_kernels(config), model.heaviest():
            yield lambda batch: functools.partial(step, batch)
    finally:  # a traceback, or the task of a copied module, may hold on to these
        vars(update).clear()
        model.cpu()
