"""Counting and tokenizing a large corpus a distinct word at a time, since most words are repeats.

Tokenizing sentence by sentence takes several times as long.
"""

import collections
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.arrays import Ragged

_TEXTS_AT_A_TIME, _THREADS = 40_000, 4
#: With fewer texts, finding the distinct words saves nothing.
FEWEST_TEXTS = 20_000


class _Chunk(NamedTuple):
    """Some texts, as the number of each of their words, and where each text's words begin."""

    numbers: NDArray[Any]
    offsets: NDArray[Any]


def count_words(texts: Sequence[str]) -> collections.Counter[str]:
    if len(texts) < FEWEST_TEXTS:
        return collections.Counter(" ".join(texts).split())
    words, chunks = _numbered_words(texts)
    totals = np.zeros(len(words), np.int64)
    for chunk in chunks:
        totals += np.bincount(chunk.numbers, minlength=len(words))
    counts: collections.Counter[str] = collections.Counter()
    for word, total in zip(words, totals.tolist(), strict=True):
        for part in word.split():
            counts[part] += total
    return counts


def encode_by_word(
    texts: Sequence[str], encode_all: Callable[[list[str]], Iterable[list[int]]]
) -> Ragged:
    """For a tokenizer whose ids of a text are those of its words in turn."""
    words, chunks = _numbered_words(texts)
    table = Ragged.of(encode_all(words))
    word_lengths = table.lengths

    def encode(chunk: _Chunk) -> tuple[NDArray[Any], NDArray[Any]]:
        lengths = word_lengths.take(chunk.numbers)
        starts = np.concatenate([[0], np.cumsum(lengths)])
        shifts = np.repeat(table.offsets.take(chunk.numbers) - starts[:-1], lengths)
        return table.values.take(shifts + np.arange(len(shifts))), np.diff(starts[chunk.offsets])

    with ThreadPoolExecutor(_THREADS) as pool:
        ids, text_lengths = zip(*pool.map(encode, chunks), strict=True)
    return Ragged(np.concatenate(ids), np.cumsum(np.concatenate([[0], *text_lengths])))


def _numbered_words(texts: Sequence[str]) -> tuple[list[str], list[_Chunk]]:
    """The distinct words, which may be empty or hold white space other than ASCII's."""

    def split(start: int) -> tuple[Any, NDArray[Any]]:
        some = pa.array(texts[start : start + _TEXTS_AT_A_TIME], pa.large_string())
        words = pc.ascii_split_whitespace(some)
        return words.values.dictionary_encode(), words.offsets.to_numpy()

    with ThreadPoolExecutor(_THREADS) as pool:
        coded, offsets = zip(*pool.map(split, range(0, len(texts), _TEXTS_AT_A_TIME)), strict=True)
    unified = pa.chunked_array(coded).unify_dictionaries().chunks
    numbers = (chunk.indices.to_numpy() for chunk in unified)
    return unified[0].dictionary.to_pylist(), list(map(_Chunk, numbers, offsets))
