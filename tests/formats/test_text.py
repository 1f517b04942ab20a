"""Text corpora and tokenizers."""

import gzip
import pickle

import pytest

import workbench as wb

TEXTS = ["the cat sat", "the dog sat on the mat", "a cat and a dog"]


def test_only_a_newline_ends_a_sentence(put):
    sources = ["a\rb", "c\u2028d", "", "e\x85f\x0cg", "last"]
    targets = ["1", "2", "3 3", "", "5"]
    corpus = wb.read(
        put("a.en", "\n".join(sources)),
        put("a.de.gz", gzip.compress("".join(f"{t}\r\n" for t in targets).encode("utf-8-sig"))),
    )
    assert (corpus.sentences.tolist(), corpus.texts.tolist()) == (sources, targets)
    assert corpus.input_lengths.tolist() == [len(corpus.features(i)) for i in range(5)]
    assert corpus.target_lengths.tolist() == [1, 1, 2, 0, 1]
    assert (corpus.unit, corpus.target_unit) == ("tokens", "words")


def test_unequal_files_give_both_counts(put):
    with pytest.raises(wb.WorkbenchError, match=r"a\.en has 3 lines but .*a\.de has 2"):
        wb.read(put("a.en", "a\nb\n\n"), put("a.de", "a\nb\n"))


@pytest.mark.parametrize(
    "text",
    [
        "length matters\nsaid nobody\n",
        "{ laughs }\n[ music ]\n",
        "text, duration, id\nis, a, list\n",
    ],
)
def test_plain_text_is_not_mistaken_for_a_manifest(put, text):
    corpus = wb.read(put("lm.txt", text))
    assert (corpus.sentences.tolist(), corpus.texts) == (text.splitlines(), None)


@pytest.mark.parametrize("kind", ["bpe", "unigram", "word", "char"])
def test_a_tokenizer_survives_saving_and_counts_the_lengths(tmp_path, put, kind):
    tokenizer = wb.Tokenizer.train(TEXTS, 30, kind=kind)
    tokenizer.save(tmp_path / "saved")
    for copy in (wb.Tokenizer.load(tmp_path / "saved"), pickle.loads(pickle.dumps(tokenizer))):
        assert [copy.decode(tokenizer.encode(text)) for text in TEXTS] == TEXTS
    path = put("a.txt", "\n".join(TEXTS))
    corpus = wb.read(path, path, tokenizer=tmp_path / "saved").select([2, 0])
    expected = [tokenizer.encode(TEXTS[i]) for i in (2, 0)]
    assert [corpus.labels(i).tolist() for i in range(2)] == expected
    assert corpus.input_lengths.tolist() == corpus.target_lengths.tolist() == [*map(len, expected)]


@pytest.mark.parametrize(
    ("content", "text", "ids"),
    [
        ("<s>\n<e>\n<unk>\nthe\nca@@\n", "the ca@@ dog", [3, 4, 2]),
        ("\ufeff<unk> 1\r\n<space> 2\r\nA 3\r\nB 4", "AB Z", [3, 4, 2, 1]),
        ("<blank> 0\n<unk> 1\n你 2\n好 3\n", "你好", [2, 3]),
        ("| 900\nE 500\nT 400\n", "TE T", [2, 1, 0, 2]),
        ("<unk>\t0\n▁the\t-1\n▁c\t-2\nat\t-3\na\t-4\n", "the cat", [1, 2, 3]),
    ],
)
def test_vocabulary_files(put, content, text, ids):
    tokenizer = wb.Tokenizer.load(put("vocab.txt", content))
    assert tokenizer.encode(text) == tokenizer.encode_array(text).tolist() == ids


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.model", "junk"), ("a", ""), ("a", '{"version": 99}'), ("a", '{"version": 1}')],
)
def test_a_bad_tokenizer_file_is_named(put, name, content):
    path = put(name, content)
    with pytest.raises(wb.WorkbenchError, match=str(path)):
        wb.Tokenizer.load(path)
