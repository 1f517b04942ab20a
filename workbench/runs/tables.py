"""The DataFrames of `Run.list` and `race`, which have views of their own."""

from typing import Any

from workbench.display import show
from workbench.table import Table


class RunTable(Table):
    """A notebook shows each run's settings on a line of their own."""

    @property
    def _constructor(self) -> type["RunTable"]:
        return RunTable


class Race(Table):
    """A notebook shows its plot. What is derived from it is a plain table."""

    def _repr_mimebundle_(self, **_: object) -> Any:
        return show(self, "mimebundle")

    def _repr_html_(self) -> None:
        return None
