"""Whether a user's own model is the one that a run was trained with."""

import os
from typing import Any

from workbench.errors import WorkbenchError, some, warn
from workbench.messages import Message, Option, Settings
from workbench.migrations import runs as migrations
from workbench.models.tasks import BUILT_IN, Task, owner_of

Record = dict[str, Any]
CODE = "the model's code"
_ALLOWING = Settings({"allow_changed_code": True})


def description_for_ranks(task: Task) -> Record:
    """The entries of run.json that describe the model which the ranks will build."""
    if task.own is None:
        return {}
    from workbench.models.fingerprint import fingerprint_for_ranks

    return fingerprint_for_ranks(task.own) | {"code_version": migrations.CODE_VERSION}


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
    if task.own is None:
        return
    from workbench.models.fingerprint import Fingerprint

    now = Fingerprint(task.own)
    if all(os.path.getmtime(file) <= launched for file in now.modules):
        return
    if edits := _edits(record, task.own, now.record):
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
    from workbench.models.fingerprint import Fingerprint, outdated_modules

    now = Fingerprint(own)
    outdated = outdated_modules(now)
    if outdated and not task.config.allow_changed_code:
        raise WorkbenchError(
            f"{some(outdated)} was edited after this process imported it, so its code here cannot "
            f"be compared with that of {run}; import it again, or restart the kernel"
        )
    edits = _edits(record, own, now.record)
    if edits and _is_other_form_as_trained(record, task):
        return
    _require_no_edits(edits, task, run, Message("or pass the model as it was launched"))


def _is_other_form_as_trained(record: Record, task: Task) -> bool:
    """A class may stand for the instance that was launched, and an instance for its class."""
    import torch

    from workbench.models.fingerprint import Fingerprint

    own, sizes = task.own, task.config.model
    is_instance = isinstance(own, torch.nn.Module)
    build = type(own) if is_instance else own
    try:
        with torch.random.fork_rng([]):
            built = build(sizes.input_size, sizes.vocab_size)
    except Exception:  # it takes other arguments, so it cannot stand for the other form
        return False
    if is_instance and Fingerprint(built).attributes != Fingerprint(own).attributes:
        return False
    other = build if is_instance else built
    return not _edits(record, other, Fingerprint(other).record)


def _edits(record: Record, model: Any, now: Record) -> list[str]:
    """The names of the parts that differ."""
    from workbench.models.fingerprint import fingerprint_for_ranks

    def with_all_fields() -> dict[str, str]:
        return dict(fingerprint_for_ranks(model, all_fields=True)["code"])

    then = record["code"]
    code = migrations.code_as_recorded(record, now["code"], with_all_fields, owner_of(model))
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
