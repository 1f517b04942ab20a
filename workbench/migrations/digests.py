"""The digests of corpora in stored runs and loader states."""


def is_same_corpus(stored: str, now: str) -> bool:
    """Of two texts that end in a corpus's digest.

    A text corpus's digest has grown: its last part, for the input sentences, may be missing.
    """
    return now.startswith(stored)
