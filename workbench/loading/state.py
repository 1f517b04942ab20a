"""A loader's position as a small JSON value, and the checks that it belongs to this plan."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from workbench.batching.plan import EpochPart, Plan
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.files import require_version
from workbench.migrations.digests import is_same_corpus

VERSION = 1


class _State(msgspec.Struct):
    version: int
    epoch: int
    #: The (world size, steps done) of each part of the epoch so far.
    done: list[tuple[int, int]]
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
        "corpus": _corpus(plan.corpus),
        "strategy": repr(plan.strategy),
        "arguments": plan.strategy.arguments,
        "options": _options(plan),
        "batches": _batches(plan),
    } | ({"min_count": plan.min_count} if plan.min_count else {})


def position_in(
    state: Mapping[str, Any], plan: Plan, way_out: str | None = None
) -> tuple[int, tuple[EpochPart, ...], int]:
    """The epoch, what earlier world sizes did, and the steps done on this plan's.

    `way_out` is what a refusal advises where there is no `set_epoch` to call.
    """
    if not isinstance(state, Mapping):
        raise WorkbenchError(
            f"expected the dict of Loader.state_dict(), got {type(state).__name__}"
        )
    require_version("the loader state", state.get("version"), VERSION)
    try:
        saved = msgspec.convert(dict(state), _State)
    except msgspec.ValidationError as error:
        raise WorkbenchError(f"the loader state is damaged: {error}") from error
    possible = all(world >= 1 and steps >= 0 for world, steps in saved.done)
    if saved.epoch < 0 or not saved.done or not possible:
        raise WorkbenchError(f"the loader state is damaged: epoch {saved.epoch}, done {saved.done}")
    if missing := sorted(_options(plan).keys() - saved.options.keys()):
        raise WorkbenchError(f"the loader state is damaged: its options lack {missing[0]}")
    then = {"corpus": saved.corpus, "strategy": saved.strategy, **saved.options}
    now = {"corpus": _corpus(plan.corpus), "strategy": repr(plan.strategy), **_options(plan)}
    if is_same_corpus(saved.corpus, now["corpus"]):
        del then["corpus"]
    for name, value in then.items():
        if value != now.get(name):
            which = _changed_arguments(saved, plan) if name == "strategy" else ""
            way_out = way_out or f"start an epoch afresh with set_epoch({saved.epoch + 1})"
            raise WorkbenchError(
                f"cannot resume: the {name} has changed from {value} to {now.get(name)}{which}. "
                f"Restore it, or {way_out}"
            )
    if saved.min_count != plan.min_count and any(steps for _, steps in saved.done):
        raise WorkbenchError(
            "cannot resume within an epoch: Sampler's epochs has changed, which splits other "
            "batches. Restore it, or resume from the end of an epoch"
        )
    done = list(saved.done)
    while done and done[-1][0] != plan.world_size and not done[-1][1]:
        done.pop()
    steps = done.pop()[1] if done and done[-1][0] == plan.world_size else 0
    return saved.epoch, tuple(done), steps


def under_corrected_labels(state: Any, plan: Plan) -> dict[str, Any] | None:
    """A state as one of this corpus, if it is of its items under a model's earlier labels."""
    then = state.get("corpus") if isinstance(state, Mapping) else None
    model = plan.corpus.model
    if not (model and isinstance(then, str)) or is_same_corpus(then, _corpus(plan.corpus)):
        return None
    former = model.formerly_counted(plan.corpus)
    if former is None or not is_same_corpus(then, _corpus(former)):
        return None
    return {**state, "corpus": _corpus(plan.corpus)}


def require_same_batches(state: Mapping[str, Any], plan: Plan, steps: int) -> None:
    if state["batches"] != _batches(plan):
        raise WorkbenchError(
            "cannot resume: the strategy forms other batches than it did; "
            "restore its cost function or cost model"
        )
    if steps > plan.steps:
        raise WorkbenchError(f"the loader state is damaged: {steps} of {plan.steps} steps are done")


def _changed_arguments(saved: _State, plan: Plan) -> str:
    now = plan.strategy.arguments
    if saved.arguments.keys() != now.keys():
        return ""
    return f" (in {', '.join(name for name in now if now[name] != saved.arguments[name])})"


def _corpus(corpus: Corpus) -> str:
    return f"{len(corpus)} items with digest {corpus.digest}"


def _options(plan: Plan) -> dict[str, Any]:
    names = ("seed", "shuffle", "num_batches", "tail", "stretch", "start_index")
    return {name: getattr(plan, name) for name in names}


def _batches(plan: Plan) -> str:
    """Catches what a strategy's repr does not show."""
    formed = plan.formed
    digest = hashlib.sha256(formed.sizes.astype("<i8").data)
    digest.update(formed.order[formed.starts].astype("<i8").data)
    costs = plan.strategy.step_costs(formed.shapes)
    if costs is not None:
        digest.update(costs.argsort(stable=True).astype("<i8").data)
    return digest.hexdigest()[:16]
