"""The model of a run folder: loading it, examining it, and averaging its last epochs."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from workbench.config.schema import Config
from workbench.corpus.corpus import Corpus
from workbench.corpus.tokenizer import Tokenizer
from workbench.errors import WorkbenchError, some, warn
from workbench.files import PathLike
from workbench.loading.loader import Loader
from workbench.models.base import Model
from workbench.models.build import model_of
from workbench.models.custom import Custom, ModelLike
from workbench.models.lm import LanguageModel
from workbench.models.prefixes import Fusion
from workbench.training import checkpoints
from workbench.training.evaluation import Evaluation, score
from workbench.training.folder import RunFolder
from workbench.training.group import Group
from workbench.training.inputs import Inputs
from workbench.training.job import Exam
from workbench.training.prepare import training_corpus
from workbench.training.reuse import remember
from workbench.training.timing import time_set

_REFRESH_BATCHES = 200


def load_model(
    run_folder: PathLike, *, checkpoint: PathLike | None = None, model: ModelLike | None = None
) -> torch.nn.Module:
    """A run's trained model, on the CPU and in evaluation mode.

    Args:
        checkpoint: "average", or a checkpoint file. By default the newest that loads.
        model: the class or function that was given to `launch`, if any. A run folder holds no code.
    """
    folder = RunFolder(run_folder)
    loaded = _load(folder, folder.read_config(), checkpoint, model)
    module: torch.nn.Module = loaded.module if isinstance(loaded, Custom) else loaded
    remember(module, folder)
    return module


def examine(exam: Exam, group: Group) -> list[Evaluation]:
    device = group.device(exam.config)
    model = _load(exam.folder, exam.config, exam.checkpoint, exam.model).to(device)
    if exam.mode.startswith("eval_time"):
        return [time_set(model, exam, name, group) for name in exam.sets]
    fusion = _fusion(exam, device)
    return [score(model, exam, name, group, exam.config.decoding, fusion) for name in exam.sets]


def average(
    folder: RunFolder,
    epochs: Iterable[int] | None,
    exponential: bool,
    train: Corpus | None,
    custom: ModelLike | None,
) -> Path:
    config, kept = folder.read_config(), folder.epochs()
    if not kept:
        raise WorkbenchError(
            f"{folder.path} has nothing to average: no epoch has ended, or keep_epochs is 0"
        )
    chosen = sorted(kept if epochs is None else set(epochs))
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
    model = _load(folder, config, kept[chosen[-1]], custom)
    model.load_state_dict(mean)
    _refresh_statistics(model, Inputs.load(folder, config), folder, train)
    made = {"epochs": chosen, "last_epoch": max(kept)}
    checkpoints.save(folder.average, {"model": model.state_dict()} | made)
    return folder.average


@torch.no_grad()
def _refresh_statistics(
    model: Model, inputs: Inputs, folder: RunFolder, train: Corpus | None
) -> None:
    """Averaged weights have activations of their own, which batch normalisation must measure."""
    norms = [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    if not norms:
        return
    corpus, strategy = training_corpus(inputs, train, folder.read_record()["largest_batch"])
    loader = Loader(
        corpus, strategy, rank=0, world_size=1, **inputs.loader_options(inputs.config.data)
    )
    device = Group().device(inputs.config)
    model.to(device)
    for module in model.modules():  # in training mode, but without dropout
        module.training = module in norms or any(child in norms for child in module.children())
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None
    for batch in itertools.islice(loader, _REFRESH_BATCHES):
        model.loss(batch.to(device))
    model.cpu()


def _load(
    folder: RunFolder, config: Config, checkpoint: PathLike | None, custom: ModelLike | None
) -> Model:
    code = folder.read_record()["identity"]["the model's code"]
    if custom is None and code != "built in":
        raise WorkbenchError(
            f"{folder.path} trained your own {code.split()[0]}, and a run folder holds no code; "
            f"pass it again, as in wb.load_model(folder, model={code.split()[0]})"
        )
    if checkpoint is None:
        if (state := checkpoints.newest(folder)) is None:
            raise WorkbenchError(f"{folder.path} has no checkpoint yet")
    elif checkpoint == "average" and not folder.average.exists():
        raise WorkbenchError(f"there is no average yet; run: workbench average {folder.path}")
    elif checkpoint == "average":
        state = checkpoints.load(folder.average)
        if (last := max(folder.epochs(), default=0)) > state.get("last_epoch", last):
            warn(
                f"the average is of epochs {state['epochs']}, and the run has since reached epoch "
                f"{last}; to renew it, run: workbench average {folder.path}"
            )
    else:
        state = checkpoints.load(_find(folder, Path(checkpoint)))
    with torch.random.fork_rng([]):
        model = model_of(config, custom)
    try:
        model.load_state_dict(state["model"])
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise WorkbenchError(f"the weights in {folder.path} do not fit: {detail}") from error
    return model.eval()


def _find(folder: RunFolder, path: Path) -> Path:
    kept = {one.name: one for one in (*folder.checkpoints().values(), *folder.epochs().values())}
    for place in (path, folder.path / path, kept.get(str(path))):
        if place and place.exists():
            return place
    raise WorkbenchError(f"there is no checkpoint {path}; the run has {some(list(kept), most=12)}")


def _fusion(exam: Exam, device: torch.device) -> Fusion | None:
    options = exam.config.decoding
    if not (options.lm and options.lm_weight):
        return None
    folder = RunFolder(options.lm)
    if folder.path.is_file():
        raise WorkbenchError(
            f"decoding.lm is the file {options.lm}, but n-gram files are not used; "
            "give the run folder of a trained language model"
        )
    lm = _load(folder, folder.read_config(), None, None)
    if not isinstance(lm, LanguageModel):
        raise WorkbenchError(f"decoding.lm: {folder.path} holds no language model")
    if Tokenizer.load(folder.tokenizer).tokens != exam.inputs.target.tokens:
        raise WorkbenchError(
            f"the language model in {folder.path} has another vocabulary; "
            f"train it with --set tokenizer.path={exam.folder.path}"
        )
    return Fusion(lm.to(device), options.lm_weight, options.lm_temperature)
