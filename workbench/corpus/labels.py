"""What checking and training need to know of a corpus's token ids."""

import copy
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Ragged
from workbench.corpus.corpus import Corpus, changed
from workbench.corpus.counting import TOO_SHORT, Finding
from workbench.text.tokenizer import Tokenizer


def tokenizers_of(corpus: Corpus) -> tuple[Tokenizer, ...]:
    """The (source, target) tokenizers that it was given; none if it was given none."""
    return corpus._tokenizers or ()


def counted_by(corpus: Corpus) -> tuple[Tokenizer, Tokenizer] | None:
    """The (source, target) tokenizers whose tokens the lengths count, if they count any."""
    if corpus._given_ids:
        return corpus._tokenizer_pair
    return corpus._tokenizers if corpus.target_unit == "tokens" else None


def is_encoded_by(corpus: Corpus, source: Tokenizer, target: Tokenizer) -> bool:
    """Whether it holds the labels of these very tokenizers already."""
    return corpus._target_ids is not None and corpus._tokenizers == (source, target)


def with_labels(
    corpus: Corpus, tokenizer: Tokenizer, encode: Callable[[Ints], Iterable[list[int]]]
) -> Corpus:
    """For labels that depend on more than an item's text. `encode` gives those of some items."""
    rows, items = np.unique(corpus._row_numbers, return_index=True)
    chunks = np.array_split(items, 1 + len(items) // 2000)
    own = Ragged.of(ids for chunk in chunks for ids in encode(chunk))
    sizes = np.zeros(rows.max(initial=-1) + 1, np.int64)
    sizes[rows] = own.lengths
    return changed(
        corpus,
        target_lengths=sizes[corpus._row_numbers],
        target_unit="tokens",
        _target_ids=Ragged(own.values, np.append(0, np.cumsum(sizes))),
        _tokenizers=(tokenizer, tokenizer),
    )


def without_texts(corpus: Corpus) -> Corpus:
    """The same digest and labels, without the targets' texts, which are slow to send."""
    if corpus._target_ids is None:
        return corpus
    bare = copy.copy(corpus)
    vars(bare).update(digest=corpus.digest, _texts=None)
    return bare


def label_lengths(corpus: Corpus) -> Ints | None:
    """The labels' own lengths, which are below `target_lengths` where those count characters."""
    ids = corpus._target_ids
    return corpus.target_lengths if ids is None else ids.lengths[corpus._row_numbers]


def blank_texts(corpus: Corpus, *, inputs: bool = False) -> NDArray[np.bool_]:
    """The items whose target, or input, is empty, whatever tokens a model adds to it."""
    lengths, texts = corpus.target_lengths, corpus.texts
    if inputs:
        lengths, texts = corpus.input_lengths, corpus.sentences if corpus._model else None
    blank = np.zeros(len(corpus), bool) if lengths is None else lengths == 0
    return blank if texts is None else blank | (texts == "") | np.strings.isspace(texts)


def highest_label(corpus: Corpus) -> int:
    """The highest id in its targets, or in its inputs if it has none; −1 if it has no ids."""
    ids = corpus._input_ids if corpus._target_ids is None else corpus._target_ids
    return -1 if ids is None else int(ids.values.max(initial=-1))


def count_token(corpus: Corpus, token: int | None, *, inputs: bool = False) -> Ints:
    """How often each item's target, or its input, holds this id. Unencoded text holds none."""
    ids = corpus._input_ids if inputs else corpus._target_ids
    if ids is None or token is None:
        return np.zeros(len(corpus), np.int64)
    rows = np.searchsorted(ids.offsets, np.flatnonzero(ids.values == token), side="right") - 1
    return np.bincount(rows, minlength=len(ids.offsets) - 1)[corpus._row_numbers]


def ctc_frames_needed(corpus: Corpus) -> Ints:
    """The fewest encoder frames that can spell each target: its tokens plus its adjacent repeats.

    Where only the targets' lengths are known, repeats cannot be counted.
    """
    if corpus.target_lengths is None:
        return np.zeros(len(corpus), np.int64)
    if corpus._target_ids is not None:
        ids = corpus._target_ids
        return corpus.target_lengths + _repeats(ids.values, ids.offsets)[corpus._row_numbers]
    needed = corpus.target_lengths.copy()
    for start in range(0, 0 if corpus.texts is None else len(corpus), 50_000):
        assert corpus.texts is not None
        texts = corpus.texts[start : start + 50_000].tolist()
        if corpus.target_unit == "characters":
            values = np.frombuffer("".join(texts).encode("utf-32-le"), np.int32)
            ids = Ragged(values, np.cumsum([0, *map(len, texts)]))
        else:
            ids = Ragged.of(corpus.tokenizer.encode_all(texts))
        needed[start : start + len(texts)] += _repeats(ids.values, ids.offsets)
    return needed


def too_short_for_ctc(corpus: Corpus, left: Ints) -> Iterator[Finding]:
    """`left` are the frames that an encoder leaves of each item."""
    inputs, needed = corpus.input_lengths, ctc_frames_needed(corpus)
    for i in np.flatnonzero((left < needed) & (inputs > 0)).tolist():
        detail = f"{inputs[i]} frames become {left[i]}, but its tokens and repeats need {needed[i]}"
        yield Finding(i, TOO_SHORT, detail)


def _repeats(values: NDArray[np.int32], offsets: Ints) -> Ints:
    """How many tokens of each row equal the one before them."""
    places = np.flatnonzero(values[1:] == values[:-1]) + 1
    rows = np.searchsorted(offsets, places, side="right") - 1
    return np.bincount(rows[offsets[rows] != places], minlength=len(offsets) - 1)
