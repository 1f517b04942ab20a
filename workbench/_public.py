"""The names of `workbench`, for type checkers and editors. At run time they load on first use."""

from workbench.batching.audit import audit
from workbench.batching.balanced import Balanced
from workbench.batching.classic import Adaptive, Bucketed, FixedSize, FrameSum, TokenBudget
from workbench.batching.compare import compare, frontier, usual_budget, usual_strategies
from workbench.batching.cost import CostModel
from workbench.batching.plan import Plan, plan
from workbench.batching.recommend import recommend
from workbench.batching.toolkits import from_toolkit, to_toolkit
from workbench.corpus import demo
from workbench.corpus.cache import cache_features
from workbench.corpus.check import check, clean
from workbench.corpus.corpus import Corpus
from workbench.corpus.formats import read
from workbench.corpus.tokenizer import Tokenizer
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.features.augment import Augment
from workbench.features.cmvn import CMVN
from workbench.features.lfr import lfr
from workbench.loading.loader import Loader
from workbench.loading.sampler import Sampler
from workbench.models.build import build_model
from workbench.training.evaluate import evaluate
from workbench.training.launch import launch
from workbench.training.profiler import profile
from workbench.training.race import race
from workbench.training.run import Run
from workbench.training.trained import load_model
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
    "Plan",
    "Run",
    "Sampler",
    "TokenBudget",
    "Tokenizer",
    "WorkbenchError",
    "WorkbenchWarning",
    "audit",
    "build_model",
    "cache_features",
    "check",
    "clean",
    "compare",
    "demo",
    "evaluate",
    "from_toolkit",
    "frontier",
    "launch",
    "lfr",
    "load_model",
    "plan",
    "plot",
    "profile",
    "race",
    "read",
    "recommend",
    "to_toolkit",
    "tune",
    "usual_budget",
    "usual_strategies",
]
