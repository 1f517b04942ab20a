"""Updates that changed nothing, and when there are so many that the run has failed."""

from dataclasses import dataclass, field
from typing import NoReturn

from workbench.errors import WorkbenchError

_MOST_IN_A_ROW = 10
#: More than half of the last so many updates are too many. At a run's end, fewer will do.
_WINDOW = 100


@dataclass
class Skips:
    total: int = 0
    #: The updates that were not skipped, but whose items the model all left out.
    empty: int = 0
    #: For each of the last updates, whether it was skipped.
    recent: list[bool] = field(default_factory=list)

    def add(self, skipped: bool, empty: bool) -> None:
        self.total += skipped
        self.empty += empty and not skipped
        self.recent = [*self.recent, skipped][-_WINDOW:]

    def require_room_for_another(self, problem: str, items: str) -> None:
        recent = [*self.recent, True][-_WINDOW:]
        if sum(recent[-_MOST_IN_A_ROW:]) == _MOST_IN_A_ROW:
            fail(f"{problem}, for the {_MOST_IN_A_ROW}th time in a row", f"; {items}")
        if 2 * sum(recent) > _WINDOW:
            fail(f"{problem}, as have over half of the last {_WINDOW}", f"; {items}")

    def require_few(self, updates: int) -> None:
        if 2 * sum(self.recent) > len(self.recent):
            fail(
                f"the run has failed: {sum(self.recent)} of its last {len(self.recent)} updates "
                "were skipped, for a non-finite loss or gradient or for having no readable item"
            )
        if self.total + self.empty >= updates > 0:
            raise WorkbenchError("the run has failed: no update had an item that its loss counted")


def fail(problem: str, more: str = "") -> NoReturn:
    raise WorkbenchError(
        f"{problem}; look for bad data with wb.check, or lower the learning rate in a new run{more}"
    )
