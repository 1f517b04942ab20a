"""Warnings for a widget to show. JupyterLab puts those of a callback in its log console."""

import contextlib
import threading
import warnings
from collections.abc import Iterable, Iterator

from workbench.errors import WorkbenchWarning, warn, warnings_to
from workbench.views import html


@contextlib.contextmanager
def caught_warnings() -> Iterator[list[str]]:
    """A list that gets the different warnings of this thread, even those that were shown before."""
    thread = threading.get_ident()
    caught: list[str] = []
    of_other_threads: list[str] = []

    def keep(warning: Warning) -> None:
        texts = caught if threading.get_ident() == thread else of_other_threads
        if str(warning) not in texts:
            texts.append(str(warning))

    with warnings.catch_warnings(action="always", category=WorkbenchWarning), warnings_to(keep):
        yield caught
    for text in of_other_threads:
        if text not in caught:
            warn(text)


def alerts(texts: Iterable[str]) -> str:
    return "".join(html.alert(f"Warning: {text}") for text in texts)
