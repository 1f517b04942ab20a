"""Learning from word counts gives what SentencePiece learns from the sentences themselves."""

import pytest

import workbench as wb
from workbench.text import learning, wordwise

ODD = ["Ein  Donaudampfschifffahrtskapitän\t7 ß", "", " \n", "日本\u3000語 <unk> <s>"]


@pytest.mark.parametrize("fewest", [1, 10**9])
@pytest.mark.parametrize("size", [90, 400])
def test_bpe_from_word_counts_has_the_tokens_of_bpe_from_sentences(size, fewest, monkeypatch):
    texts = [*wb.demo.translation().texts[:300], *ODD]
    monkeypatch.setattr(wordwise, "FEWEST_TEXTS", fewest)
    monkeypatch.setattr(wordwise, "_TEXTS_AT_A_TIME", 70)
    from_counts = wb.Tokenizer.train(iter(texts), size)
    monkeypatch.setattr(learning, "_RESERVED", {"a"})
    from_sentences = wb.Tokenizer.train(texts, size)
    assert from_counts.to_bytes() != from_sentences.to_bytes()
    assert from_counts.fingerprint == from_sentences.fingerprint
    assert list(from_counts.encode_all(texts)) == list(from_sentences.encode_all(texts))


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_blank_texts_are_refused(kind):
    with pytest.raises(wb.WorkbenchError, match="every text is empty"):
        wb.Tokenizer.train(["", " \t"], 90, kind=kind)
