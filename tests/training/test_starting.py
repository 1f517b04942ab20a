"""The short cuts by which a large corpus starts sooner give what the long ways give."""

import time

import numpy as np
import pytest
import torch
import toys
from hypothesis import given
from hypothesis import strategies as st
from toys import SMALL

import workbench as wb
from workbench.preparing import resuming
from workbench.text import learning, tokenizer, wordwise
from workbench.training import dry_run

TEXTS = st.lists(st.text("aab é日\t\n\u3000\0Σ ", max_size=40), min_size=1, max_size=12)
SENTENCES = [*wb.demo.translation().texts[:300], "Ein Donaudampfschifffahrtskapitän 7 ß", ""]
TOKENIZERS = [wb.Tokenizer.train(SENTENCES, 90, kind=k) for k in ("bpe", "unigram", "word", "char")]


@pytest.fixture(scope="module", autouse=True)
def small_is_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wordwise, "FEWEST_TEXTS", 1)
        patch.setattr(tokenizer, "FEWEST_TEXTS", 1)
        patch.setattr(wordwise, "_TEXTS_AT_A_TIME", 5)
        patch.setattr(learning, "_FOR_WORDS", 7)
        patch.setattr(resuming, "_FEWEST_TO_STORE", 1)
        yield


@given(TEXTS)
def test_words_are_counted_as_split_counts_them(texts):
    words = " ".join(texts).split()
    assert wordwise.count_words(texts) == {word: words.count(word) for word in words}
    words = " ".join(texts).replace("日", " 日 ").split()
    ranked = sorted(set(words), key=lambda word: (-words.count(word), word))
    assert wb.Tokenizer.train(iter(texts), kind="word").tokens == ("<unk>", *ranked)


@given(TEXTS, st.sampled_from(TOKENIZERS), st.sampled_from(["", "a▁ b", SENTENCES[-2]]))
def test_a_column_is_encoded_as_each_text_is(texts, one, last):
    ids = one.encode_column(texts := [*texts, last])
    assert [ids[row].tolist() for row in range(len(texts))] == [*map(one.encode, texts)]


def test_bpe_needs_some_text_and_goes_by_word():
    with pytest.raises(wb.WorkbenchError, match="every text is empty"):
        wb.Tokenizer.train(["", " \t"], 90)
    assert TOKENIZERS[0]._goes_by_word(SENTENCES) and not TOKENIZERS[1]._goes_by_word(SENTENCES)


def test_a_resume_takes_the_stored_labels_unless_they_are_stale(tmp_path, speech, monkeypatch):
    toys.train(SMALL, tmp_path / "whole", train=speech)
    toys.train(SMALL, out := tmp_path / "cut", {"max_steps": 3}, train=speech)
    corpus = wb.read(speech)
    with pytest.raises(wb.WorkbenchError, match="holds a different run"):
        swapped = np.strings.replace(corpus.texts, "red", "blue")
        toys.training(SMALL, out, train=corpus.with_table(text=swapped))
    (out / "labels.npz").write_bytes((out / "labels.npz").read_bytes()[:99])
    toys.train(SMALL, out, {"max_steps": 6}, train=speech)
    monkeypatch.delattr("workbench.corpus.recounting.encoded")
    toys.train(SMALL, out, train=speech)
    toys.assert_same_weights(tmp_path / "whole", out)


def test_the_worst_batch_of_a_late_epoch_is_tried_early(tmp_path, speech, monkeypatch):
    monkeypatch.setattr(dry_run, "_ITEMS_AT_ONCE", 1)
    options = {"epochs": 30, "batching.budget": 270}
    one = toys.training(SMALL, tmp_path, options, train=speech, model=toys.Frames)
    plan = one.loader.plan
    first, late = (plan.worst_batches(epochs)["n"] for epochs in (1, 30))
    assert first.size < late.size and late.epoch > 1

    def limit(module, inputs):
        time.sleep(0.02)
        if len(inputs[0]) >= late.size:
            raise torch.OutOfMemoryError("CUDA out of memory")

    one.model.module.register_forward_pre_hook(limit)
    with pytest.raises(wb.WorkbenchError, match=r"out of memory in the dry run .* epoch [1-9]"):
        one.run()
