"""Whether a user's own model is the one that a run was trained with."""

import functools
from typing import Any

from workbench.errors import WorkbenchError, some, warn
from workbench.messages import Message, Option, Settings
from workbench.migrations import runs as migrations
from workbench.models.functions import owner_of
from workbench.models.tasks import BUILT_IN, Task

Record = dict[str, Any]
CODE = "the model's code"
_ALLOWING = Settings({"allow_changed_code": True})


def description_for_ranks(task: Task) -> Record:
    """The entries of run.json that describe the model which the ranks will build."""
    if task.own is None:
        return {}
    from workbench.models.attributes import attributes_of
    from workbench.models.code import digests_for_ranks

    return {
        "code": digests_for_ranks(task.own),
        "code_version": migrations.CODE_VERSION,
        "attributes": attributes_of(task.own),
    }


def require_resumable(record: Record, task: Task, now: Record, run: object) -> None:
    """`now` is from `description_for_ranks`."""
    then = record["identity"][CODE]
    if (then == BUILT_IN) != (task.own is None):
        raise WorkbenchError(
            f"{run} holds a different run: {CODE} was {then}, now {task.code}. "
            "Resume it with the same model, or choose another ",
            Option("out"),
        )
    if task.own is not None:
        afresh = Message("to start afresh, choose another ", Option("out"))
        _require_no_edits(_edits(record, task.own, now), task, run, afresh)


def require_unedited(record: Record, task: Task, launched: float) -> None:
    """On a rank. One that was restarted has imported the user's files as they are by now."""
    from workbench.models.code import files_edited_since

    own = task.own
    if own is None or not files_edited_since(own, launched):
        return
    if edits := _edits(record, own, _description(own)):
        raise WorkbenchError(
            f"the model's code was edited while the run went on, in {some(edits)}; to go on with "
            "the new code, resume with ",
            _ALLOWING,
        )


def require_as_trained(record: Record, task: Task, run: object) -> None:
    """Before a run's weights are put into the model, in this process."""
    name, own = record["identity"][CODE], task.own
    if name != BUILT_IN and own is None:
        raise WorkbenchError(
            f"{run} trained your own {name}, and a run folder holds no code; "
            f"pass it again, as in wb.load_model(folder, model={name})"
        )
    if own is None:
        return
    from workbench.models.code import outdated_modules

    outdated = outdated_modules(own)
    if outdated and not task.config.allow_changed_code:
        raise WorkbenchError(
            f"{some(outdated)} was edited after this process imported it, so its code here cannot "
            f"be compared with that of {run}; import it again, or restart the kernel"
        )
    edits = _edits(record, own, _description(own))
    if edits and _is_other_form_as_trained(record, task):
        return
    _require_no_edits(edits, task, run, Message("or pass the model as it was launched"))


def _description(model: Any) -> Record:
    from workbench.models.attributes import attributes_of
    from workbench.models.code import code_digests

    return {"code": code_digests(model), "attributes": attributes_of(model)}


def _is_other_form_as_trained(record: Record, task: Task) -> bool:
    """A class may stand for the instance that was launched, and an instance for its class."""
    import torch

    from workbench.models.attributes import attributes_of

    own, sizes = task.own, task.config.model
    is_instance = isinstance(own, torch.nn.Module)
    build = type(own) if is_instance else own
    try:
        with torch.random.fork_rng([]):
            built = build(sizes.input_size, sizes.vocab_size)
    except Exception:  # it takes other arguments, so it cannot stand for the other form
        return False
    if is_instance and attributes_of(built) != attributes_of(own):
        return False
    other = build if is_instance else built
    return not _edits(record, other, _description(other))


def _edits(record: Record, model: Any, now: Record) -> list[str]:
    """The names of the parts that differ."""
    from workbench.models.code import digests_for_ranks

    then, whole = record["code"], functools.partial(digests_for_ranks, model, whole=True)
    code = migrations.code_as_recorded(record, now["code"], whole, owner_of(model))
    edited = [name for name in then.keys() | code.keys() if then.get(name) != code.get(name)]
    # A library's next version may give its layers other attributes, so only common ones count.
    before, after = record["attributes"], now["attributes"]
    edited += [name for name in before.keys() & after.keys() if before[name] != after[name]]
    return sorted(edited)


def _require_no_edits(edits: list[str], task: Task, run: object, other_way: Message) -> None:
    if edits and not task.config.allow_changed_code:
        raise WorkbenchError(
            f"the model's code has changed since the run in {run} was trained, in {some(edits)}. "
            "To use its weights with the new code, pass ",
            _ALLOWING,
            "; ",
            other_way,
        )
    if edits:
        warn(f"using the run's weights, though the model's code has changed in {some(edits)}")
