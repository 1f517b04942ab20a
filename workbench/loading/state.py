"""A rank's position in a plan, and the small JSON value that it is saved as."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import torch.distributed as dist

from workbench.batching.plan import EpochPart, Plan, plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_int, warn
from workbench.files import require_version
from workbench.migrations.digests import counted_by_spaces, is_same_corpus

VERSION = 1
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Ranks = Annotated[int, msgspec.Meta(ge=1)]


class _State(msgspec.Struct):
    version: int
    epoch: _Count
    #: The (world size, steps done) of each part of the epoch so far.
    done: Annotated[list[tuple[_Ranks, _Count]], msgspec.Meta(min_length=1)]
    corpus: str
    strategy: str
    options: dict[str, Any]
    batches: str
    #: The strategy's, by which a refusal names the one that changed.
    arguments: dict[str, str] = {}
    #: What `Sampler`'s `epochs` evened the epochs out to.
    min_count: int = 0


def state_of(plan: Plan, steps_done: int) -> dict[str, Any]:
    return {
        "version": VERSION,
        "epoch": plan.epoch,
        "done": [list(part) for part in (*plan.done_before, (plan.world_size, steps_done))],
        "corpus": _corpus(plan.recorded),
        "strategy": repr(plan.strategy),
        "arguments": plan.strategy.arguments,
        "options": _options(plan),
        "batches": _batches(plan),
    } | ({"min_count": plan.min_count} if plan.min_count else {})


class Epochs:
    """What `Sampler` and `Loader` share: a rank, an epoch's plan, and a position in it."""

    def __init__(
        self,
        corpus: Corpus,
        strategy: Strategy,
        rank: int | None,
        world_size: int | None,
        options: dict[str, Any],
    ) -> None:
        self._rank = None if rank is None else require_int("rank", rank, 0)
        self._world_size = None if world_size is None else require_int("world_size", world_size)
        if rank is None and self.world_size > 1 and not _in_group():
            raise WorkbenchError(f"world_size={world_size} needs a rank, or a process group")
        if self.rank >= self.world_size:
            raise WorkbenchError(f"rank {self.rank} needs a world_size above it: {self.world_size}")
        self._plan = plan(corpus, strategy, world_size=self.world_size, **options)
        self._epoch = self._plan.epoch
        self._done_before: tuple[EpochPart, ...] = ()
        # The step at which this pass starts, and the one after the last that was handed out.
        self.first_step = self.steps_done = 0
        # Whether the next pass starts at a restored position. An adapter keeps that for the epoch.
        self.resuming = False

    # Read on every use, since a framework may start the process group after this is built.
    @property
    def rank(self) -> int:
        if self._rank is None:
            return dist.get_rank() if _in_group() else 0
        return self._rank

    @property
    def world_size(self) -> int:
        if self._world_size is None:
            return dist.get_world_size() if _in_group() else 1
        return self._world_size

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def plan(self) -> Plan:
        """The current epoch, for all ranks."""
        self._plan = self._plan_at(self._epoch, self._done_before)
        return self._plan

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next pass yields. Without it, every pass is the same."""
        if not (self.resuming and epoch == self._epoch):
            self._epoch = require_int("epoch", epoch, 0)
            self.rewind()

    def rewind(self) -> None:
        self._done_before, self.resuming = (), False
        self.first_step = self.steps_done = 0

    def keep_position(self) -> None:
        """Have the next pass go on after the last batch that was handed out."""
        self.first_step, self.resuming = self.steps_done, True

    def even_out(self, count: int, first: int = 0) -> None:
        """Give so many epochs from the `first` on the same length."""
        plans = (
            dataclasses.replace(self._plan, epoch=epoch, world_size=1, min_count=0)
            for epoch in range(first, first + count)
        )
        self.even_out_to(max(map(len, plans)))

    def even_out_to(self, batches: int) -> None:
        """Split batches until every epoch takes at least the steps that so many would."""
        self._plan = dataclasses.replace(self._plan, min_count=batches)

    def restore(self, state: Mapping[str, Any], way_out: str | None = None) -> None:
        """`way_out` is what a refusal advises where there is no `set_epoch` to call."""
        saved, world_size = _read(state), self.world_size
        relabelled = _is_of_former_labels(saved, self._plan.recorded)
        if relabelled or is_same_corpus(saved.corpus, _corpus(self._plan.recorded)):
            saved.corpus = _corpus(self._plan.recorded)
        _require_same_settings(saved, self._plan, way_out)
        done = list(saved.done)
        while done and done[-1][0] != world_size and not done[-1][1]:
            done.pop()
        steps = done.pop()[1] if done and done[-1][0] == world_size else 0
        plan = self._plan_at(saved.epoch, tuple(done))
        if relabelled:
            warn(
                "the state is of earlier labels, which had other lengths, so the rest of its epoch "
                "may repeat or pass over some items"
            )
            steps = min(steps, plan.steps)
        elif saved.batches != _batches(plan):
            raise WorkbenchError(
                "cannot resume: the strategy forms other batches than it did; "
                "restore its cost function or cost model"
            )
        if steps > plan.steps:
            raise WorkbenchError(f"the loader state is damaged: {steps} of {plan.steps} steps done")
        self._plan, self._epoch, self._done_before = plan, plan.epoch, plan.done_before
        self.steps_done = steps
        self.keep_position()

    def _plan_at(self, epoch: int, done_before: tuple[EpochPart, ...]) -> Plan:
        last, world_size = self._plan, self.world_size
        if (last.epoch, last.world_size, last.done_before) == (epoch, world_size, done_before):
            return last
        return dataclasses.replace(
            last, epoch=epoch, world_size=world_size, done_before=done_before
        )


def _in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _read(state: object) -> _State:
    if not isinstance(state, Mapping):
        raise WorkbenchError(f"expected the dict of Loader.state_dict(), got {state!r:.60}")
    require_version("the loader state", state.get("version"), VERSION)
    try:
        return msgspec.convert(dict(state), _State)
    except msgspec.ValidationError as error:
        raise WorkbenchError(f"the loader state is damaged: {error}") from error


def _is_of_former_labels(saved: _State, corpus: Corpus) -> bool:
    """Whether it is of this corpus's items under the labels that its model used to give them."""
    if is_same_corpus(saved.corpus, _corpus(corpus)):
        return False
    former = corpus.model.formerly_counted(corpus) if corpus.model else counted_by_spaces(corpus)
    return former is not None and is_same_corpus(saved.corpus, _corpus(former))


def _require_same_settings(saved: _State, plan: Plan, way_out: str | None) -> None:
    then = {"corpus": saved.corpus, "strategy": saved.strategy, **saved.options}
    now = {"corpus": _corpus(plan.recorded), "strategy": repr(plan.strategy), **_options(plan)}
    for name in now | then:
        if then.get(name) != now.get(name):
            which = _changed_arguments(saved, plan) if name == "strategy" else ""
            way_out = way_out or f"start an epoch afresh with set_epoch({saved.epoch + 1})"
            raise WorkbenchError(
                f"cannot resume: the {name} has changed from {then.get(name)} to "
                f"{now.get(name)}{which}. Restore it, or {way_out}"
            )
    if saved.min_count != plan.min_count and any(steps for _, steps in saved.done):
        raise WorkbenchError(
            "cannot resume within an epoch: Sampler's epochs has changed, which splits other "
            "batches. Restore it, or resume from the end of an epoch"
        )


def _changed_arguments(saved: _State, plan: Plan) -> str:
    now = plan.strategy.arguments
    if saved.arguments.keys() != now.keys():
        return ""
    return f" (in {', '.join(name for name in now if now[name] != saved.arguments[name])})"


def _corpus(corpus: Corpus) -> str:
    return f"{len(corpus)} items with digest {corpus.digest}"


def _options(plan: Plan) -> dict[str, Any]:
    names = ("seed", "shuffle", "num_batches", "tail", "stretch", "start_index")
    options = {name: getattr(plan, name) for name in names}
    if plan.augment and plan.augment.changes_speed:
        options["speed"] = list(plan.augment.speed)
    return options


def _batches(plan: Plan) -> str:
    """Catches what a strategy's repr does not show."""
    formed = plan.formed
    digest = hashlib.sha256(formed.sizes.astype("<i8").data)
    digest.update(formed.order[formed.starts].astype("<i8").data)
    costs = plan.strategy.step_costs(formed.shapes)
    if costs is not None:
        digest.update(costs.argsort(stable=True).astype("<i8").data)
    return digest.hexdigest()[:16]
