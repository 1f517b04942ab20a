"""The tokenizers of runs that recorded no fingerprint.

Such a run took its special ids from its tokens' spellings, and read some files as lists of words
that are refused or read otherwise today. It goes on as it began.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar


class _Tokenizer(Protocol):
    tokens: tuple[str, ...]

    @property
    def special_ids(self) -> Any: ...

    @property
    def fingerprint(self) -> str: ...

    def with_spelt_ids(self) -> Any: ...


T = TypeVar("T", bound=_Tokenizer)


def as_trained(loaded: T, fingerprint: str | None) -> T:
    """A run's tokenizer file. A later run that took the tokenizer over has its ids too."""
    by_spelling: T = loaded.with_spelt_ids()
    return by_spelling if fingerprint in (None, by_spelling.fingerprint) else loaded


def on_resume(
    stored: tuple[T, T],
    fingerprint: str | None,
    same_keys: Callable[[], bool],
    choose: Callable[[], tuple[T, T]],
) -> tuple[T, T]:
    """`choose` gives the (source, target) pair that this launch asks for.

    `same_keys` says whether it names the files that the run began with.
    """
    if fingerprint is not None:
        return choose()
    if same_keys():
        return stored
    source, target = (
        old if new.tokens == old.tokens and new.special_ids != old.special_ids else new
        for new, old in zip(choose(), stored, strict=True)
    )
    return source, target
