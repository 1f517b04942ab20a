"""A corpus's digest. Stored runs and loader states hold it, so it must stay as it is."""

import hashlib
from typing import Any

import numpy as np

from workbench.corpus.chats import stored_chats
from workbench.corpus.texts import INPUT


def digest_of(corpus: Any) -> str:
    digest = hashlib.sha256(corpus.unit.encode())
    for numbers in (corpus.input_lengths, corpus.target_lengths):
        if numbers is not None:
            digest.update(np.ascontiguousarray(numbers, "<i8").data)
    ids = corpus.id_texts if "id" in corpus.table.column_names else None
    for texts in filter(None, (ids, corpus.target_texts)):
        for number, chunk in enumerate(texts.chunks()):
            digest.update(b"\n" if number % 50 else b"")
            digest.update("\n".join(chunk).encode())
    if corpus.mixture and corpus.is_weighted:
        digest.update(repr((corpus.mixture.names, corpus.mixture.setting)).encode())
        digest.update(corpus.mixture.members.astype("<u4").data)
    for chat in stored_chats(corpus.table):
        digest.update(chat.encode())
    if corpus.input_texts is None:
        return digest.hexdigest()[:16]
    inputs = hashlib.sha256()
    if corpus.input_texts.are_ids:  # whichever tokenizer spells them
        inputs.update(corpus.token_ids[INPUT].values.astype("<u4").data)
    else:
        for chunk in corpus.input_texts.chunks():
            inputs.update(("\n".join(chunk) + "\n").encode())
    return digest.hexdigest()[:16] + inputs.hexdigest()[:8]
