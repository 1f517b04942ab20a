"""Pickling for another process, which cannot import what a notebook defines."""

import marshal
import pickle
import types
from typing import Any

import cloudpickle

from workbench.errors import WorkbenchError


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, types.CodeType):
            # cloudpickle would drop the name of its file, which a traceback needs.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)

    def send(self, value: object, what: str) -> None:
        """`what` names the value and its receivers in an error."""
        try:
            self.dump(value)
        except (TypeError, pickle.PicklingError) as error:
            raise WorkbenchError(
                f"cannot send {what}: {error}. A model, source, tokenizer or function of yours "
                "must not refer to a widget, a run, an open file or the like"
            ) from error
