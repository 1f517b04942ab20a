"""What a model that was trained in one run brings to the next."""

from typing import Any

from msgspec.structs import replace

from workbench.config.schema import Config
from workbench.runs.folder import RunFolder


def remember(model: Any, folder: RunFolder) -> None:
    model._trained_in = str(folder.path)


def inherited(config: Config, model: Any) -> Config:
    """Trained weights mean something only with the vocabulary and statistics of their run."""
    if not hasattr(model, "_trained_in"):
        return config
    before, tokenizer, features = RunFolder(model._trained_in), config.tokenizer, config.features
    same_file = before.record.exists() and tokenizer.path == before.read_config().tokenizer.path
    if same_file or not tokenizer.path:
        source = str(before.source_tokenizer) if before.source_tokenizer.exists() else None
        tokenizer = replace(tokenizer, path=str(before.tokenizer), source_path=source)
    if not features.cmvn and before.cmvn.exists():
        features = replace(features, cmvn=str(before.cmvn))
    return replace(config, tokenizer=tokenizer, features=features)
