"""Averaging the weights of a run's last epochs."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.batching.balanced import Balanced
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, some
from workbench.loading.loader import Loader
from workbench.models.base import Model
from workbench.models.custom import ModelLike
from workbench.preparing.preprocessor import Preprocessor
from workbench.preparing.splits import chosen, read_set, training_set
from workbench.runs import checkpoints
from workbench.runs.checkpoints import load_trained
from workbench.runs.folder import RunFolder
from workbench.training.devices import gpu_kernels, visiting
from workbench.training.feed import BadItems
from workbench.training.group import Group

_REFRESH_BATCHES = 200


def average(
    folder: RunFolder,
    epochs: Iterable[int] | None,
    exponential: bool,
    train: Corpus | None,
    custom: ModelLike | None,
    overrides: Mapping[str, Any] | None = None,
) -> Path:
    task, kept = folder.read_task(custom, overrides), folder.epochs()
    if not kept:
        raise WorkbenchError(
            f"{folder.path} has nothing to average: no epoch has ended, or keep_epochs is 0"
        )
    chosen = last_epochs(folder) if epochs is None else sorted(set(epochs))
    if not chosen or not kept.keys() >= set(chosen):
        raise WorkbenchError(
            f"cannot average epochs {chosen}: {folder.path} keeps the weights after epochs "
            f"[{some(list(kept), most=50)}]; keep_epochs sets how many"
        )
    mean: dict[str, Tensor] = {}
    for count, epoch in enumerate(chosen, 1):
        share = 0.9 if exponential else 1 / count
        for name, value in checkpoints.load(kept[epoch])["model"].items():
            if value.is_floating_point():
                value = mean.get(name, value).double().lerp(value.double(), share)
            mean[name] = value
    model = load_trained(folder, task, kept[chosen[-1]])
    model.load_state_dict(mean)
    _refresh_statistics(model, Preprocessor.load(folder, task, train), folder, train)
    made = {"epochs": chosen, "last_epoch": max(kept)}
    checkpoints.save(folder.average, {"model": model.state_dict()} | made)
    return folder.average


def last_epochs(folder: RunFolder) -> list[int]:
    """The epochs to average by default. Older ones may remain from a higher `keep_epochs`."""
    return list(folder.epochs())[-folder.read_config().keep_epochs :]


@torch.no_grad()
def _refresh_statistics(
    model: Model, preprocessor: Preprocessor, folder: RunFolder, train: Corpus | None
) -> None:
    """Averaged weights have activations of their own, which batch normalisation must measure."""
    # One that is frozen does not train, and keeps its statistics.
    training = (module for module in model.train().modules() if module.training)
    norms = [m for m in training if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    if not norms:
        return
    data = training_set(preprocessor.config, "training")
    if train is None and not (data.path or data.mix or data.dataset):
        raise WorkbenchError("this run was given its corpus as an object; pass it again as train=")
    corpus = chosen(read_set(data, "train") if train is None else train, data)
    corpus = preprocessor.limited(preprocessor.tokenized(corpus), data)
    # Well-mixed batches that are known to fit.
    strategy = Balanced(folder.read_record()["largest_batch"], randomness=1, oversize="skip")
    device = Group().device(preprocessor.config)
    bad = BadItems(corpus, data, Group(), "train")
    options = preprocessor.loader_options(data, device.type == "cuda")
    loader = Loader(corpus, strategy, rank=0, world_size=1, on_bad_item=bad.collector, **options)
    for module in model.modules():  # in training mode, but without dropout
        module.training = module in norms or any(child in norms for child in module.children())
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None
    with gpu_kernels(preprocessor.config), visiting(model, device):
        for batch in itertools.islice(loader, _REFRESH_BATCHES):
            if len(batch.indices):
                model.loss(batch.to(device))
    bad.gather(0)
