"""The tokenizers of runs that recorded no fingerprint.

Such a run took its special ids from its tokens' spellings, and read some files as lists of words
that are refused or read otherwise today. It goes on as it began.
"""

from collections.abc import Callable

from workbench.text.tokenizer import Tokenizer

Pair = tuple[Tokenizer, Tokenizer]


def as_trained(loaded: Tokenizer, fingerprint: str | None) -> Tokenizer:
    """A run's tokenizer file. A later run that took the tokenizer over has its ids too."""
    by_spelling = loaded.with_spelt_ids()
    return by_spelling if fingerprint in (None, by_spelling.fingerprint) else loaded


def on_resume(
    stored: Pair, fingerprint: str | None, same_keys: Callable[[], bool], choose: Callable[[], Pair]
) -> Pair:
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
