"""One rank's part in an evaluation."""

import torch

from workbench.errors import WorkbenchError
from workbench.evaluation.decoding import score
from workbench.evaluation.job import EvalJob
from workbench.evaluation.timing import time_set
from workbench.loading.workers import naming_lost_workers
from workbench.messages import Settings
from workbench.models.base import Model
from workbench.models.search.prefixes import Fusion
from workbench.preparing.tokenizers import stored_pair
from workbench.runs.folder import RunFolder
from workbench.runs.pulse import SLOW_SECONDS
from workbench.runs.trained import load_trained
from workbench.scoring.evaluation import Evaluation
from workbench.training.devices import gpu_kernels, visiting
from workbench.training.group import Group


def evaluate_on_rank(job: EvalJob, group: Group) -> list[Evaluation]:
    device, config = group.device(job.config), job.config
    group.pulse.at("the loading of the model", SLOW_SECONDS)
    if job.folder:
        model = load_trained(job.folder, job.task, job.checkpoint, job.blend)
    else:
        with torch.random.fork_rng([]):  # for weights that the model lacks
            torch.default_generator.manual_seed(config.seed)
            model = job.task.build().eval()
    with naming_lost_workers(group.rank), gpu_kernels(config), visiting(model, device):
        if job.mode.startswith("eval_time"):
            return [time_set(model, job, name, group) for name in job.sets]
        return _scores(model, job, group, device)


def _scores(model: Model, job: EvalJob, group: Group, device: torch.device) -> list[Evaluation]:
    fusion = _fusion(job, device)
    options = job.config.decoding
    results = (
        score(model, job, name, group, options, fusion, timed=job.timed) for name in job.sets
    )
    return [result for result in results if result is not None]


def _fusion(job: EvalJob, device: torch.device) -> Fusion | None:
    options = job.config.decoding
    if not (options.lm and options.lm_weight):
        return None
    folder = RunFolder(options.lm)
    if folder.path.is_file():
        raise WorkbenchError(
            f"decoding.lm is the file {options.lm}, but n-gram files are not used; "
            "give the run folder of a trained language model"
        )
    lm = load_trained(folder, folder.read_task()).to(device)
    fusion = lm.fusion(options.lm_weight, options.lm_temperature)
    if fusion is None:
        raise WorkbenchError(f"decoding.lm: {folder.path} holds no language model")
    ours = job.preprocessor.target
    _, theirs = stored_pair(folder, [ours])
    if (theirs.tokens, theirs.blank) != (ours.tokens, ours.blank):
        raise WorkbenchError(
            f"the language model in {folder.path} has another vocabulary; train it with ",
            Settings({"tokenizer.path": str(job.folder.path) if job.folder else "VOCABULARY"}),
        )
    return fusion
