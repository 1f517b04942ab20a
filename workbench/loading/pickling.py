"""Pickling for another process, which cannot import what a notebook defines."""

import functools
import marshal
import pickle
import types
from typing import Any

import cloudpickle

from workbench.errors import WorkbenchError

_CACHED = type(functools.cache(print))


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            # cloudpickle would drop the name of its file, which a traceback needs.
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CACHED and value.__module__ == "__main__":  # it would go by its name
            return _cached, (value.__wrapped__, value.cache_parameters())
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
