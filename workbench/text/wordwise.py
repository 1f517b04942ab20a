"""Tokenizing a large corpus a distinct word at a time, since most of its words are repeats."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Ragged

_TEXTS_AT_A_TIME, _THREADS = 40_000, 4
#: With fewer texts, finding the distinct words saves less than importing pandas takes.
FEWEST_TEXTS = 20_000
#: For a piece of 0 to 8 bytes, ones in the bytes after its end. No UTF-8 has such a byte.
_BEYOND = np.array([2**64 - 2 ** (8 * size) for size in range(9)], np.uint64)
#: The distinct words; and for some texts at a time, their words' numbers and each text's last.
_Numbered = tuple[list[str], list[tuple[NDArray[Any], Ints]]]
_counted: ContextVar[list[tuple[Sequence[str], _Numbered]]] = ContextVar("counted")


@contextlib.contextmanager
def finding_words_once() -> Iterator[None]:
    """Within it, encoding the texts that were last counted takes the words that were found then."""
    token = _counted.set([])
    try:
        yield
    finally:
        _counted.reset(token)


def encode_by_word(
    texts: Sequence[str], encode_all: Callable[[list[str]], Iterable[list[int]]]
) -> Ragged:
    """For a tokenizer whose ids of a text are those of its words in turn."""
    words, parts = _as_counted(texts) or _numbered_words(texts)
    table = Ragged.of(encode_all(words))
    lengths = table.lengths

    def encode(numbers: NDArray[Any], last_words: Ints) -> tuple[NDArray[Any], Ints]:
        own = lengths.take(numbers)
        values = _spans(table.values, table.offsets.take(numbers), own)
        return values, np.diff(np.cumsum(own)[last_words], prepend=0)

    with ThreadPoolExecutor(_THREADS) as pool:
        values, sizes = zip(*pool.map(lambda part: encode(*part), parts), strict=True)
    return Ragged(np.concatenate(values), np.cumsum(np.concatenate([[0], *sizes])))


def count_words(texts: Sequence[str]) -> collections.Counter[str]:
    if len(texts) < FEWEST_TEXTS:
        return collections.Counter(" ".join(texts).split())
    words, parts = numbered = _numbered_words(texts)
    _counted.get([])[:] = [(texts, numbered)]
    totals = np.zeros(len(words), np.int64)
    for numbers, _ in parts:
        totals += np.bincount(numbers, minlength=len(words))
    counts: collections.Counter[str] = collections.Counter()
    for word, total in zip(words, totals.tolist(), strict=True):
        for part in word.split():
            counts[part] += total
    return counts


def _as_counted(texts: Sequence[str]) -> _Numbered | None:
    if not (last := _counted.get([])):
        return None
    counted, numbered = last.pop()
    return numbered if counted == texts else None


def _numbered_words(texts: Sequence[str]) -> _Numbered:
    """A word is whatever lies between two spaces, so it may be empty or hold other white space."""

    def number(start: int) -> tuple[bytes, NDArray[Any], Ints]:
        chunk = [t.encode(errors="surrogatepass") for t in texts[start : start + _TEXTS_AT_A_TIME]]
        distinct, numbers, stops = _distinct(b" ".join([*chunk, b""]))
        text_stops = np.cumsum(np.fromiter(map(len, chunk), np.int64) + 1) - 1
        return distinct, numbers.astype(np.int32), np.searchsorted(stops, text_stops)

    with ThreadPoolExecutor(_THREADS) as pool:
        chunks = list(pool.map(number, range(0, len(texts), _TEXTS_AT_A_TIME)))
    distinct, overall, _ = _distinct(b"".join(own for own, _, _ in chunks))
    firsts = np.cumsum([own.count(b" ") for own, _, _ in chunks])
    tables = np.split(overall.astype(np.int32), firsts[:-1])
    parts = [(one.take(own), last) for one, (_, own, last) in zip(tables, chunks, strict=True)]
    return distinct.decode(errors="surrogatepass").split(" ")[:-1], parts


def _distinct(data: bytes) -> tuple[bytes, Ints, Ints]:
    """Of words that each end in a space: the distinct ones, and each one's number and end."""
    letters = np.frombuffer(data, np.uint8)
    stops = np.flatnonzero(letters == ord(" "))
    sizes = np.diff(stops, prepend=-1) - 1
    numbers = _number(data + bytes(8), starts := stops - sizes, sizes)
    examples = np.full(numbers.max() + 1, -1)
    examples[numbers] = np.arange(len(numbers))
    numbers, examples = (np.cumsum(examples >= 0) - 1).take(numbers), examples[examples >= 0]
    return _spans(letters, starts[examples], sizes[examples] + 1).tobytes(), numbers, stops


def _spans(values: NDArray[Any], starts: Ints, sizes: Ints) -> NDArray[Any]:
    """These parts of `values`, end to end."""
    places = np.repeat(starts + sizes - np.cumsum(sizes), sizes)
    places += np.arange(len(places))
    return values.take(places)


def _number(data: bytes, starts: Ints, sizes: Ints) -> Ints:
    """Equal numbers for equal spans of bytes, which are compared eight at a time."""
    import pandas as pd

    eights = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    numbers, distinct = pd.factorize(eights[starts] | _BEYOND[np.minimum(sizes, 8)])
    used, done, longer = len(distinct), 8, np.flatnonzero(sizes > 8)
    while len(longer):
        left = sizes[longer] - done
        more, _ = pd.factorize(eights[starts[longer] + done] | _BEYOND[np.minimum(left, 8)])
        pairs, distinct = pd.factorize(numbers[longer] << 32 | more)
        numbers[longer] = used + pairs
        used, done, longer = used + len(distinct), done + 8, longer[left > 8]
    return np.asarray(numbers)
