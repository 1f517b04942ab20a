"""Everything that ranks need for a training or an evaluation, settled before any of them starts."""

import functools
import hashlib
import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from workbench.batching.plan import Plan, plan
from workbench.batching.strategy import Strategy
from workbench.config.schema import Config, Data
from workbench.corpus.corpus import Corpus
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, plural
from workbench.features.augment import Augment
from workbench.runs.folder import RunFolder
from workbench.training.preprocessor import Preprocessor
from workbench.training.reuse import is_ours
from workbench.training.strategies import plan_options

if TYPE_CHECKING:
    from workbench.models.custom import ModelLike

#: Config keys that may change when a run resumes, since its updates do not depend on them. Data,
#: tokenizer and batching are compared by what they hold rather than by where they lie.
_FREE = (
    *("version", "name", "max_steps", "compile", "device", "dry_run", "nonfinite", "log_every"),
    *("valid_every", "checkpoint_every", "keep_checkpoints", "keep_epochs", "max_restarts"),
    *("decoding", "data", "valid", "test", "batching", "features.cache_mb", "features.cmvn"),
    *("tokenizer.path", "tokenizer.source_path", "threads"),
)


@dataclass(frozen=True)
class EvaluationSet:
    corpus: Corpus
    strategy: Strategy
    data: Data


@dataclass(frozen=True)
class RunIdentity:
    """What a training writes to its folder, and is compared by when it resumes."""

    preprocessor: Preprocessor
    settings: dict[str, str]
    #: In padded input. Evaluation's batches are no larger, so they fit too.
    largest_batch: int
    cost: CostModel | None


@dataclass(frozen=True, kw_only=True)
class BaseJob:
    folder: RunFolder
    preprocessor: Preprocessor
    sets: dict[str, EvaluationSet]
    model: "ModelLike | None"

    @property
    def config(self) -> Config:
        return self.preprocessor.config


@dataclass(frozen=True, kw_only=True)
class Job(BaseJob):
    """A training."""

    corpus: Corpus
    strategy: Strategy
    augment: Augment | None

    @property
    def options(self) -> dict[str, Any]:
        """For `plan` and `Loader` alike."""
        stretch = self.augment.stretch if self.augment else 1.0
        return plan_options(self.config.batching) | {"seed": self.config.seed, "stretch": stretch}

    def plan(self, world_size: int) -> Plan:
        return plan(self.corpus, self.strategy, world_size=world_size, **self.options)

    @functools.cached_property
    def identity(self) -> RunIdentity:
        largest = int(self.plan(1).shapes[:, :2].prod(axis=1).max(initial=1))
        cost = getattr(self.strategy, "cost", None)
        measured = cost if isinstance(cost, CostModel) else None
        return RunIdentity(self.preprocessor, self._settings(), largest, measured)

    def _settings(self) -> dict[str, str]:
        """What a resumed run must have in common with the one before, as text."""
        free = (*_FREE, *["epochs"] * (self.config.schedule.kind != "OneCycle"))
        keys: dict[str, Any] = {}
        pending = list(msgspec.to_builtins(self.config).items())
        for name, value in pending:
            if name in free:
                continue
            if isinstance(value, dict) and name != "augment":
                pending += [(f"{name}.{key}", inner) for key, inner in value.items()]
            else:
                keys[name] = msgspec.json.encode(value, order="sorted").decode()
        vocabulary = "\n".join([*self.preprocessor.source.tokens, *self.preprocessor.target.tokens])
        built_in = self.model is None or is_ours(self.model)
        return keys | {
            "the model's code": "built in" if built_in else _describe(self.model),
            "the strategy": repr(self.strategy),
            "the plan's options": repr(plan_options(self.config.batching)),
            "the corpus": f"{len(self.corpus)} items with digest {self.corpus._digest}",
            "the vocabulary": _digest(vocabulary),
        }

    def summary(self, world_size: int) -> str:
        first, preprocessor = self.plan(world_size), self.preprocessor
        if not len(first):
            raise WorkbenchError(
                f"{self.strategy!r} leaves no step for {world_size} ranks; use fewer ranks, "
                'smaller batches, or batching.tail="split"'
            )
        sizes = f"{len(preprocessor.target):,} tokens"
        if self.config.model.type == "EncoderDecoder" and self.config.model.reads_text:
            sizes = f"{len(preprocessor.source):,} source and {len(preprocessor.target):,} target"
            sizes += " tokens"
        lines = [
            f"training on {self.corpus.name}: {len(self.corpus):,} items in {len(first):,} "
            f"batches, {first.steps:,} steps an epoch on {plural(world_size, 'rank')}",
            f"batching: {self.strategy!r}",
            f"vocabulary: {sizes}",
        ]
        for name, one in self.sets.items():
            lines.append(f"scoring on {name} ({one.corpus.name}): {len(one.corpus):,} items")
        return "\n".join(lines)


def _describe(model: Any) -> str:
    """Changes when the user edits the class or function, but not with a new kernel."""
    owner = model if inspect.isclass(model) or inspect.isfunction(model) else type(model)
    parts = []
    for member in vars(owner).values() if inspect.isclass(owner) else [owner]:
        if inspect.isfunction(member):
            try:
                parts.append(inspect.getsource(member))
            except OSError:
                parts.append(member.__code__.co_code.hex())
    return f"{owner.__name__} with digest {_digest(''.join(parts))}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
