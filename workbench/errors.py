"""The errors and warnings that a user can cause, and the checks that raise them."""

import contextlib
import difflib
import functools
import importlib
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from workbench.messages import Message


class WorkbenchError(Exception):
    """Base of every error that a user can cause. The message names the cause and the fix."""

    def __init__(self, *parts: object) -> None:
        super().__init__(Message(*parts))


class RankError(WorkbenchError):
    """A rank crashed or was killed. The message holds its traceback, if it has one."""

    def _render_traceback_(self) -> list[str]:
        """For IPython, which would put the lines that only waited for the rank above its error."""
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]


class WorkerLost(RankError):
    """A process that read ahead for a rank has died."""


class AugmentError(WorkbenchError):
    """A fault of the augmentation, for which no item is to blame."""


class WorkbenchWarning(UserWarning):
    """Something was left out or assumed, and the work went on."""


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"


def warn(*parts: object) -> None:
    warnings.warn(WorkbenchWarning(Message(*parts)), stacklevel=3)


@contextlib.contextmanager
def intercepting_warnings(
    handle: Callable[[Warning | str, Callable[[], object]], object],
) -> Iterator[None]:
    """Call ``handle(warning, show)`` for each warning. It is shown only if that calls `show`."""
    usual, active = warnings.showwarning, True

    def intercept(message: Warning | str, *place: Any, **more: Any) -> None:
        show = functools.partial(usual, message, *place, **more)
        if active:
            handle(message, show)
        else:  # another thread has put this function back after the block ended
            show()

    warnings.showwarning = intercept
    try:
        yield
    finally:
        warnings.showwarning, active = usual, False


def warnings_to(handle: Callable[[Warning], object]) -> contextlib.AbstractContextManager[None]:
    """Hand each of our warnings to `handle` instead of showing it."""
    return intercepting_warnings(
        lambda warning, show: handle(warning) if isinstance(warning, WorkbenchWarning) else show()
    )


def each_warning_once() -> contextlib.AbstractContextManager[None]:
    """For work that repeats itself. Python's own memory of warnings is reset by many libraries."""
    shown: set[str] = set()

    def show_if_new(warning: Warning | str, show: Callable[[], object]) -> None:
        if str(warning) not in shown:
            shown.add(str(warning))
            show()

    return intercepting_warnings(show_if_new)


def from_extra(module: str, extra: str) -> Any:
    """Import a library that the base install leaves out."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise WorkbenchError(
            f"{error.name} is not installed; in the folder of batch-workbench, run "
            f'pip install ".[{extra}]"'
        ) from error


def require_int(name: str, value: object, minimum: int = 1) -> int:
    """Return `value` as an int. Whole floats such as 2e4 are accepted, booleans are not."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if number.is_integer() and minimum <= number < 2**63:
            return int(value) if isinstance(value, numbers.Integral) else int(number)
    raise WorkbenchError(f"{name} must be a whole number of at least {minimum}, got {value!r}")


def require_between(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, numbers.Real) and low <= float(value) <= high:
        return float(value)
    raise WorkbenchError(f"{name} must be a number from {low:g} to {high:g}, got {value!r}")


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    options = list(choices)
    if value not in options:
        raise WorkbenchError(f"unknown {name} {value!r}; {suggest(str(value), options)}")


def suggest(word: str, choices: Iterable[str]) -> str:
    """The nearest valid name, and the full list."""
    options = {option.lower(): option for option in choices}
    near = difflib.get_close_matches(word.lower(), options, n=1, cutoff=0.5)
    listing = "choose from " + ", ".join(options.values())
    return f"did you mean {options[near[0]]!r}? ({listing})" if near else listing


def plural(count: int, noun: str) -> str:
    """As in "1 rank", "1,200 items" or "2 batches"."""
    if count != 1:
        noun += "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}"


def some(names: Sequence[object], total: int | None = None, most: int = 5) -> str:
    """The first few of `total` names, for a message."""
    total = len(names) if total is None else total
    shown = [str(name) for name in names[:most]]
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")
