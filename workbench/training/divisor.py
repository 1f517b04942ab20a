"""What an update's summed loss is divided by, which decides how much each item weighs."""

import dataclasses
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from workbench.batching.plan import Plan
from workbench.config.schema import Config
from workbench.errors import WorkbenchError
from workbench.messages import Option
from workbench.models.tasks import Task
from workbench.runs.folder import RunFolder

if TYPE_CHECKING:
    from workbench.models.base import Model


def with_divisor(config: Config, task: Task, folder: RunFolder) -> Config:
    """A stored run goes on as it began. What a user's own loss counts is not known."""
    if not folder.started:
        known = task.follows_config or task.is_pretrained
        return replace(config, divide_by=config.divide_by or ("mean" if known else "update"))
    stored = folder.read_record()["identity"]["divide_by"]
    began = msgspec.json.decode(stored)
    if config.divide_by not in (None, began):
        raise WorkbenchError(
            f"{folder.path} holds a different run: divide_by was {began}, now {config.divide_by}. "
            "Resume it with the same settings, or choose another ",
            Option("out"),
        )
    return replace(config, divide_by=began)


def divisor_of(model: "Model", plan: Plan) -> float | None:
    """For the updates of this epoch; None for each one's own count."""
    choice = model.config.divide_by
    if choice != "mean":
        return None if choice == "update" else choice
    whole = dataclasses.replace(plan, done_before=()) if plan.done_before else plan
    return model.count_in(whole) / max(1, whole.steps / model.config.accumulate)
