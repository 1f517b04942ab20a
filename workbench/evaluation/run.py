"""One rank's part in an evaluation."""

import torch

from workbench.errors import WorkbenchError
from workbench.evaluation.decoding import score
from workbench.evaluation.job import EvalJob
from workbench.evaluation.timing import time_set
from workbench.messages import Settings
from workbench.models.build import task_of
from workbench.models.search.prefixes import Fusion
from workbench.runs.folder import RunFolder
from workbench.training.evaluation import Evaluation
from workbench.training.group import Group
from workbench.training.tokenizers import stored_pair
from workbench.training.trained import load_trained


def evaluate_on_rank(job: EvalJob, group: Group) -> list[Evaluation]:
    device = group.device(job.config)
    model = load_trained(job.folder, job.task, job.checkpoint).to(device)
    if job.mode.startswith("eval_time"):
        return [time_set(model, job, name, group) for name in job.sets]
    fusion = _fusion(job, device)
    return [score(model, job, name, group, job.config.decoding, fusion) for name in job.sets]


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
    lm = load_trained(folder, task_of(folder.read_config())).to(device)
    if (fusion := lm.fusion(options.lm_weight, options.lm_temperature)) is None:
        raise WorkbenchError(f"decoding.lm: {folder.path} holds no language model")
    ours = job.preprocessor.target
    _, theirs = stored_pair(folder, [ours])
    if (theirs.tokens, theirs.blank) != (ours.tokens, ours.blank):
        raise WorkbenchError(
            f"the language model in {folder.path} has another vocabulary; train it with ",
            Settings({"tokenizer.path": str(job.folder.path)}),
        )
    return fusion
