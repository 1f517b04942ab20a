"""Warnings for a widget to show. JupyterLab puts those of a callback in its log console."""

import contextlib
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from workbench.errors import WorkbenchWarning, warn
from workbench.views import html


@contextlib.contextmanager
def caught_warnings() -> Iterator[list[str]]:
    """A list that gets the different warnings of this thread, even those that were shown before."""
    thread, usual, is_open = threading.get_ident(), warnings.showwarning, True
    caught: list[str] = []
    of_other_threads: list[str] = []

    def show(message: Warning | str, *about: Any, **named: Any) -> None:
        texts = caught if threading.get_ident() == thread else of_other_threads
        # A cell that runs meanwhile may put this function back after the block has ended.
        if not (is_open and isinstance(message, WorkbenchWarning)):
            usual(message, *about, **named)
        elif str(message) not in texts:
            texts.append(str(message))

    with warnings.catch_warnings(action="always", category=WorkbenchWarning):
        warnings.showwarning = show
        try:
            yield caught
        finally:
            is_open = False
    for text in of_other_threads:
        if text not in caught:
            warn(text)


def alerts(texts: Iterable[str]) -> str:
    return "".join(html.alert(f"Warning: {text}") for text in texts)
