"""What a model that was trained in one run brings to the next."""

from typing import Any

from msgspec.structs import replace

from workbench.config.schema import Config
from workbench.errors import WorkbenchError
from workbench.runs.folder import RunFolder
from workbench.text.tokenizer import Tokenizer
from workbench.training.splits import under_root


def remember(model: Any, folder: RunFolder) -> None:
    """Note on a loaded model its run, and a checksum of its weights as they were loaded."""
    import torch

    from workbench.models.checksum import checksum_of_tensors

    checksum = checksum_of_tensors(filter(torch.is_tensor, model.state_dict().values()))
    model._workbench_source = str(folder.path), f"checksum {checksum:08x}"


def inherited(config: Config, model: Any) -> Config:
    """Trained weights mean something only with the vocabulary and statistics of their run."""
    if config.model.pretrained or not hasattr(model, "_workbench_source"):
        return config
    before = RunFolder(model._workbench_source[0])
    tokenizer, features = config.tokenizer, config.features
    if not tokenizer.path or _names_its_tokens(config, before):
        source = str(before.source_tokenizer) if before.source_tokenizer.exists() else None
        tokenizer = replace(tokenizer, path=str(before.tokenizer), source_path=source)
    if not features.cmvn and before.cmvn.exists():
        features = replace(features, cmvn=str(before.cmvn))
    return replace(config, tokenizer=tokenizer, features=features)


def _names_its_tokens(config: Config, before: RunFolder) -> bool:
    """Whether the config's files list the run's tokens, which then keep the run's special ids."""
    named = [path for path in (config.tokenizer.path, config.tokenizer.source_path) if path]
    stored = [path for path in (before.tokenizer, before.source_tokenizer) if path.exists()]
    try:
        listed = [Tokenizer.load(under_root(config.data, path)).tokens for path in named]
    except WorkbenchError:  # it may be a run folder; any fault is reported when it is opened
        return False
    return listed == [Tokenizer.load(path).tokens for path in stored]
