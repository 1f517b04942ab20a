"""Everything that ranks need for a training or an evaluation, settled before any of them starts."""

import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from workbench.arrays import Ints
from workbench.augmentation.augment import Augment
from workbench.batching.configured import plan_options
from workbench.batching.plan import Plan, plan
from workbench.batching.strategy import Strategy
from workbench.config.schema import Config, Data
from workbench.corpus.corpus import Corpus
from workbench.corpus.labels import without_texts
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, plural
from workbench.files import short_digest
from workbench.migrations.runs import SCORES_VERSION
from workbench.models.scores import ScoreGroup, normalization_of
from workbench.models.tasks import Task
from workbench.preparing.optimizer import OwnOptimizer, takes_rate
from workbench.preparing.origin import Origin
from workbench.preparing.preprocessor import FINGERPRINTS, Preprocessor
from workbench.preparing.resuming import AUGMENTS_WAVEFORMS, Sample
from workbench.runs.folder import CORPUS, Launch, RunFolder, RunIdentity
from workbench.runs.own_code import CODE, description_for_ranks

#: Config keys that may change when a run resumes, since its updates do not depend on them. Data,
#: tokenizer and batching are compared by what they hold rather than by where they lie.
_FREE = (
    *("version", "name", "max_steps", "compile", "device", "dry_run", "nonfinite", "log_every"),
    *("valid_every", "checkpoint_every", "keep_checkpoints", "keep_epochs", "max_restarts"),
    *("decoding", "data", "valid", "test", "batching", "features.cache_mb", "features.cmvn"),
    *("tokenizer.path", "tokenizer.source_path", "threads", "tf32", "stall_seconds"),
    *("valid_steps", "best_by", "patience", "allow_changed_code", "tensorboard"),
    *("model.gradient_checkpointing", "model.trust_remote_code"),
)


@dataclass(frozen=True)
class EvaluationSet:
    corpus: Corpus
    strategy: Strategy
    data: Data

    @property
    def parts(self) -> dict[str, Ints]:
        """The items of each corpus of a mixture, which is scored by name too."""
        mixture = self.corpus.mixture
        return mixture.parts() if mixture else {}

    def named_parts(self, groups: list[ScoreGroup]) -> dict[str, Ints]:
        """Those that get scores of their own: its corpora, and its languages if it has several."""
        parts, names = self.parts, dict.fromkeys(group.name for group in groups)
        for name in names if len(names) > 1 else ():
            items = np.sort(np.concatenate([one.items for one in groups if one.name == name]))
            is_taken = not np.array_equal(parts.get(name, items), items)
            parts[f"language {name}" if is_taken else name] = items
        return parts


@dataclass(frozen=True, kw_only=True)
class BaseJob:
    preprocessor: Preprocessor
    sets: dict[str, EvaluationSet]

    @property
    def task(self) -> Task:
        return self.preprocessor.task

    @property
    def config(self) -> Config:
        return self.preprocessor.config

    def for_ranks(self) -> Self:
        """The job as it is sent to them."""
        return self


@dataclass(frozen=True, kw_only=True)
class Job(BaseJob):
    """A training."""

    folder: RunFolder
    corpus: Corpus
    strategy: Strategy
    augment: Augment
    optimizer: OwnOptimizer | None = None
    #: Files about the corpus that the folder is still to get.
    corpus_files: dict[Path, bytes]
    launch: Launch
    origin: Origin
    samples: list[Sample]
    #: Whether it goes on with a stored run whose labels have since been corrected.
    relabelled: bool = False
    _plans: dict[int, Plan] = dataclasses.field(default_factory=dict, init=False)

    @property
    def options(self) -> dict[str, Any]:
        """For `plan` and `Loader` alike."""
        return plan_options(self.config.batching) | {
            "seed": self.config.seed,
            "augment": self.augment,
        }

    def plan(self, world_size: int) -> Plan:
        if world_size not in self._plans:
            made = plan(self.corpus, self.strategy, world_size=world_size, **self.options)
            self._plans[world_size] = made
        return self._plans[world_size]

    def for_ranks(self) -> Self:
        return dataclasses.replace(self, corpus=without_texts(self.corpus), corpus_files={})

    @functools.cached_property
    def identity(self) -> RunIdentity:
        largest = int(self.plan(1).shapes[:, :2].prod(axis=1).max(initial=1))
        cost = getattr(self.strategy, "cost", None)
        measured = {self.folder.cost: cost} if isinstance(cost, CostModel) else {}
        files = self.preprocessor.files(self.folder) | measured
        descriptions = description_for_ranks(self.task)
        descriptions |= {"origin": self.origin._asdict(), "samples": self.samples}
        descriptions["labels_version"] = self.task.labels_version
        descriptions["scores_version"] = SCORES_VERSION
        return RunIdentity(
            config=self.config,
            settings=self._settings(),
            descriptions=descriptions,
            largest_batch=largest,
            files=files,
            corpus_files=self.corpus_files,
            launch=self.launch,
            relabelled=self.relabelled,
        )

    def _settings(self) -> dict[str, str]:
        """What a resumed run must have in common with the one before, as text."""
        free = _FREE if self.config.schedule.kind in ("OneCycle", "Linear") else (*_FREE, "epochs")
        keys: dict[str, Any] = {}
        config = msgspec.to_builtins(self.config)
        config["augment"] |= self.augment.objects
        pending = list(config.items())
        for name, value in pending:
            if name in free:
                continue
            if isinstance(value, dict) and name != "augment":
                pending += [(f"{name}.{key}", inner) for key, inner in value.items()]
            else:
                keys[name] = msgspec.json.encode(value, order="sorted").decode()
        source, target = self.preprocessor.source, self.preprocessor.target
        keys[FINGERPRINTS[self.folder.tokenizer.name]] = target.fingerprint
        if self.config.model.source_vocab_size:
            keys[FINGERPRINTS[self.folder.source_tokenizer.name]] = source.fingerprint
        return keys | {
            CODE: self.task.code,
            AUGMENTS_WAVEFORMS: "true",
            "the strategy": repr(self.strategy),
            "the plan's options": repr(plan_options(self.config.batching)),
            CORPUS: f"{len(self.corpus)} items with digest {self.corpus.digest}",
            "the vocabulary": short_digest("\n".join([*source.tokens, *target.tokens])),
        }

    def _shares(self, first: Plan) -> list[str]:
        updates, steps = -(-first.steps // self.config.accumulate), self.config.max_steps
        table = first.shares(steps / updates if steps else self.config.epochs)
        return [
            f"  {name}: {row.share_of_epoch:.1%} of an epoch, seen {row.seen_per_epoch:.3g} times "
            f"in each and {row.seen_in_run:.3g} in the run"
            for name, row in table.iterrows()
        ]

    def summary(self, world_size: int) -> str:
        first, preprocessor = self.plan(world_size), self.preprocessor
        if not len(first):
            raise WorkbenchError(
                f"{self.strategy!r} leaves no step for {world_size} ranks; use fewer ranks, "
                'smaller batches, or batching.tail="split"'
            )
        sizes = f"{len(preprocessor.target):,} tokens"
        if self.task.has_source_vocabulary:
            sizes = f"{len(preprocessor.source):,} source and {len(preprocessor.target):,} target"
            sizes += " tokens"
        lines = [
            f"training on {self.corpus.name}: {len(self.corpus):,} items in {len(first):,} "
            f"batches, {first.steps:,} steps an epoch on {plural(world_size, 'rank')}"
            + (f", {self.config.accumulate} to an update" if self.config.accumulate > 1 else ""),
            f"batching: {self.strategy!r}",
            f"vocabulary: {sizes}",
        ]
        if self.corpus.mixture:
            lines += self._shares(first)
        if self.task.is_pretrained:
            lines += [f"fine-tuning {self.task}", *self.corpus.all_notes[len(self.corpus.notes) :]]
        groups = [x for one in self.sets.values() for x in self.task.score_groups(one.corpus)]
        if normalization := normalization_of(groups):
            lines.append(f"scores: {normalization}")
        if self.task.input_kind == "waveform":
            lines.append("input: waveforms at 16 kHz, so the features keys are unused")
        if self.augment.arguments:
            lines.append(f"augmentation: {self.augment!r}")
        if self.optimizer:
            rate = "the schedule's" if takes_rate(self.optimizer) else "its own, and not lr_max"
            lines.append(f"optimiser: your own; the peak learning rate is {rate}")
        for name, one in self.sets.items():
            lines.append(f"scoring on {name} ({one.corpus.name}): {len(one.corpus):,} items")
        return "\n".join(lines)
