"""See, tune and train with the batches of a speech or translation corpus.

Names load on first use, so reading and planning never wait for torch or matplotlib.
"""

import importlib
from typing import TYPE_CHECKING, Any

from workbench import views

if TYPE_CHECKING:
    from workbench._public import *  # noqa: F403

__version__ = "0.1.0"

_HOMES = {
    "WorkbenchError": "errors",
    "WorkbenchWarning": "errors",
    "lfr": "features.lfr",
    "Augment": "augmentation.augment",
    "CMVN": "features.cmvn",
    "Corpus": "corpus.corpus",
    "Source": "corpus.sources",
    "Tokenizer": "text.tokenizer",
    "read": "formats.read",
    "mix": "corpus.joining",
    "check": "corpus.checks.check",
    "clean": "corpus.checks.check",
    "cache_features": "formats.feature_cache",
    "Balanced": "batching.balanced",
    "Packed": "batching.packed",
    "Adaptive": "batching.classic",
    "Bucketed": "batching.classic",
    "FixedSize": "batching.classic",
    "FrameSum": "batching.classic",
    "TokenBudget": "batching.classic",
    "Plan": "batching.plan",
    "plan": "batching.plan",
    "audit": "auditing.audit",
    "lengths_of": "auditing.audit",
    "compare": "batching.compare",
    "frontier": "batching.compare",
    "usual_budget": "batching.compare",
    "usual_strategies": "batching.compare",
    "CostModel": "costs.model",
    "recommend": "profiling.recommend",
    "from_toolkit": "toolkits.keys",
    "to_toolkit": "toolkits.export",
    "Sampler": "integrations.sampler",
    "use_batches": "integrations.trainer",
    "Loader": "loading.loader",
    "build_model": "models.build",
    "load_model": "runs.checkpoints",
    "evaluate": "launching.evaluate",
    "predict": "launching.evaluate",
    "suspects": "launching.suspects",
    "pretrained": "models.pretrained.model",
    "launch": "launching.run",
    "Run": "launching.run",
    "profile": "profiling.profiler",
    "race": "launching.race",
    "tune": "views.tuner",
}
_MODULES = {
    "cache": "storage.cache_folder",
    "demo": "corpus.demo",
    "integrations": "integrations",
    "plot": "views.plot",
}

__all__ = [*_HOMES, *_MODULES]

views.attach()


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"workbench.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"workbench.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
