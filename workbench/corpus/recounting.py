"""Counting a corpus's lengths again: in another tokenizer's tokens, in none, or of new texts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.corpus import tables
from workbench.corpus.chats import TURNS
from workbench.corpus.texts import INPUT, SIDES, TARGET, encoded
from workbench.errors import WorkbenchError
from workbench.text.tokenizer import Tokenizer


def tokenized(corpus: Any, pair: tuple[Tokenizer, Tokenizer]) -> Any:
    if not all(hasattr(one, "blank") for one in pair):
        raise WorkbenchError("a tokenizer's __init__ has to call super().__init__(tokens)")
    ids = {}
    for side, texts, own in zip(
        SIDES, (corpus.input_texts, corpus.target_texts), pair, strict=True
    ):
        if texts and not texts.are_ids:
            ids[side] = encoded(texts, own, corpus.name, lambda i: corpus.id_texts[i])
        elif texts and (highest := corpus.token_ids[side].values.max(initial=0)) >= len(own):
            raise WorkbenchError(
                f"{corpus.name} holds the token id {highest:,}, but the tokenizer has only "
                f"{len(own):,} tokens; read all your data with the tokenizer that made it"
            )
    return (corpus.with_model(None) if corpus.model else corpus).with_token_ids(ids, pair)


def recounted(corpus: Any) -> Any:
    """In words or characters, as a corpus is before it has a tokenizer."""
    is_text = corpus.unit == "tokens"
    count = tables.word_counts if is_text else tables.character_counts
    columns = dict.fromkeys((INPUT.ids, TARGET.ids, TARGET.length))
    for side in SIDES:
        if side.text in corpus.table.column_names:
            columns[side.length] = count(corpus.table[side.text])
    return corpus.with_table(**columns).changed(target_unit="words" if is_text else "characters")


def require_correctable(corpus: Any) -> None:
    if corpus.counting.given_ids or TURNS in corpus.table.column_names:
        raise WorkbenchError(
            f"the token ids or chats of {corpus.name} cannot be corrected; drop the item instead"
        )


def with_texts(corpus: Any, corrected: Mapping[int, str]) -> Any:
    """With these items' targets changed, and counted as the others were."""
    require_correctable(corpus)
    texts = np.array(corpus.texts)
    texts[list(corrected)] = list(corrected.values())
    plain = recounted(corpus.with_table(text=tables.column_of(texts)))
    if corpus.model:
        return corpus.model.count(plain.with_model(None))
    if TARGET in corpus.token_ids:
        return tokenized(plain, (corpus.source_tokenizer, corpus.tokenizer))
    # A correction may bring a word that the corpus's own vocabulary lacks.
    return plain.changed(counting=corpus.counting._replace(tokenizers=None))
