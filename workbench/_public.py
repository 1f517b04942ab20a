"""The names of `workbench`, for type checkers and editors. At run time they load on first use."""

from workbench import integrations
from workbench.auditing.audit import audit, lengths_of
from workbench.augmentation.augment import Augment
from workbench.batching.balanced import Balanced
from workbench.batching.classic import Adaptive, Bucketed, FixedSize, FrameSum, TokenBudget
from workbench.batching.compare import compare, frontier, usual_budget, usual_strategies
from workbench.batching.packed import Packed
from workbench.batching.plan import Plan, plan
from workbench.corpus import demo
from workbench.corpus.checks.check import check, clean
from workbench.corpus.corpus import Corpus
from workbench.corpus.joining import mix
from workbench.corpus.sources import Source
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.features.cmvn import CMVN
from workbench.features.lfr import lfr
from workbench.formats.feature_cache import cache_features
from workbench.formats.read import read
from workbench.integrations.sampler import Sampler
from workbench.integrations.trainer import use_batches
from workbench.launching.evaluate import evaluate, predict
from workbench.launching.race import race
from workbench.launching.run import Run, launch
from workbench.launching.suspects import suspects
from workbench.loading.loader import Loader
from workbench.models.build import build_model
from workbench.models.pretrained.model import pretrained
from workbench.profiling.profiler import profile
from workbench.profiling.recommend import recommend
from workbench.runs.checkpoints import load_model
from workbench.storage import cache_folder as cache
from workbench.text.tokenizer import Tokenizer
from workbench.toolkits.export import to_toolkit
from workbench.toolkits.keys import from_toolkit
from workbench.views import plot
from workbench.views.tuner import tune

__all__ = [
    "CMVN",
    "Adaptive",
    "Augment",
    "Balanced",
    "Bucketed",
    "Corpus",
    "CostModel",
    "FixedSize",
    "FrameSum",
    "Loader",
    "Packed",
    "Plan",
    "Run",
    "Sampler",
    "Source",
    "TokenBudget",
    "Tokenizer",
    "WorkbenchError",
    "WorkbenchWarning",
    "audit",
    "build_model",
    "cache",
    "cache_features",
    "check",
    "clean",
    "compare",
    "demo",
    "evaluate",
    "from_toolkit",
    "frontier",
    "integrations",
    "launch",
    "lengths_of",
    "lfr",
    "load_model",
    "mix",
    "plan",
    "plot",
    "predict",
    "pretrained",
    "profile",
    "race",
    "read",
    "recommend",
    "suspects",
    "to_toolkit",
    "tune",
    "use_batches",
    "usual_budget",
    "usual_strategies",
]
