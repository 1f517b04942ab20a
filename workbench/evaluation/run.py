"""One rank's part in an evaluation."""

import torch

from workbench.corpus.tokenizer import Tokenizer
from workbench.errors import WorkbenchError
from workbench.evaluation.decoding import score
from workbench.evaluation.job import EvalJob
from workbench.evaluation.timing import time_set
from workbench.models.lm import LanguageModel
from workbench.models.search.prefixes import Fusion
from workbench.runs.folder import RunFolder
from workbench.training.evaluation import Evaluation
from workbench.training.group import Group
from workbench.training.trained import load_trained


def evaluate_on_rank(job: EvalJob, group: Group) -> list[Evaluation]:
    device = group.device(job.config)
    model = load_trained(job.folder, job.config, job.checkpoint, job.model).to(device)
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
    lm = load_trained(folder, folder.read_config(), None, None)
    if not isinstance(lm, LanguageModel):
        raise WorkbenchError(f"decoding.lm: {folder.path} holds no language model")
    if Tokenizer.load(folder.tokenizer).tokens != job.preprocessor.target.tokens:
        raise WorkbenchError(
            f"the language model in {folder.path} has another vocabulary; "
            f"train it with --set tokenizer.path={job.folder.path}"
        )
    return Fusion(lm.to(device), options.lm_weight, options.lm_temperature)
