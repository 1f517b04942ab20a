"""Special ids, other toolkits' vocabulary files, and a user's own tokenizer."""

import io
import json
import string

import pytest
import sentencepiece
from toys import Words

import workbench as wb

LETTERS = [*string.ascii_lowercase, "'", "|"]
BYTES = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]


def numbered(tokens):
    return {token: i for i, token in enumerate(tokens)}


@pytest.mark.parametrize(
    ("tokens", "pad", "unknown"),
    [
        ([*LETTERS, "[UNK]", "[PAD]"], 29, 28),
        (["[PAD]", "[UNK]", *LETTERS], 0, 1),
        (["<pad>", "<s>", "</s>", "<unk>", *LETTERS], 0, 3),
        ([*LETTERS, "<unk>", "<pad>", "<s>", "</s>"], 29, 28),
    ],
)
def test_a_wav2vec2_vocabulary_keeps_its_ids_and_its_word_separator(put, tokens, pad, unknown):
    loaded = wb.Tokenizer.load(put("vocab.json", numbered(tokens)))
    loaded.save(path := put("saved", ""))
    for tokenizer in (loaded, wb.Tokenizer.load(path)):
        assert (tokenizer.pad, tokenizer.blank, tokenizer.unknown) == (pad, pad, unknown)
        assert tokenizer.encode("a b?") == [*map(tokens.index, "a|b"), unknown]
        assert tokenizer.decode([*tokenizer.encode("it's on"), pad]) == "it's on"
        assert (len(tokenizer), tokenizer.fingerprint) == (len(tokens), loaded.fingerprint)


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("vocab.json", numbered([*BYTES, "Ġthe", "ing", "<|endoftext|>"]), "byte-level BPE"),
        ("vocab.json", {"a": 0, "Ġa": 1, "Ġthe": 70}, "byte-level BPE"),
        ("vocab.txt", "\n".join([*BYTES, "Ġthe"]), "byte-level BPE"),
        ("merges.txt", "#version: 0.2\ni n\nt h\n", "BPE merges"),
        ("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\nplay\n##ing\n", "WordPiece"),
        ("vocab.json", numbered(["a", "the</w>", "<|endoftext|>"]), "CLIP"),
        ("tokenizer.json", {"version": "1.0", "model": {"vocab": {}}}, "Hugging Face"),
        ("tokenizer.json", '{"version":"1.0","model":{"vocab":{}}}', "Hugging Face"),
        ("vocab.json", {"eng": numbered(LETTERS), "deu": numbered(LETTERS)}, "MMS"),
    ],
)
def test_a_vocabulary_that_needs_its_models_rules_is_refused_by_name(put, name, content, kind):
    with pytest.raises(wb.WorkbenchError, match=f"{name} is .*{kind}"):
        wb.Tokenizer.load(put(name, content))


@pytest.mark.parametrize("name", ["VOCAB.JSON", "vocab"])
def test_a_json_vocabulary_is_known_under_any_name(put, name):
    assert wb.Tokenizer.load(put(name, numbered([*LETTERS, "[UNK]", "[PAD]"]))).pad == 29


def test_maltese_is_not_taken_for_bytes(put):
    words = ["<unk>", "Ġ", "Ċ", "Ġanni", *(f"kelma{i}" for i in range(20))]
    assert wb.Tokenizer.load(put("words.txt", "\n".join(words))).encode("Ġanni") == [3]


def test_sentencepiece_declares_its_special_ids_under_any_spelling(put):
    names = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b"]),
        model_writer=(model := io.BytesIO()),
        model_type="char",
        pad_id=3,
        minloglevel=2,
        **names,
    )
    tokenizer = wb.Tokenizer.load(put("a.model", model.getvalue()))
    assert (tokenizer.unknown, tokenizer.bos, tokenizer.eos, tokenizer.pad) == (0, 1, 2, 3)
    assert tokenizer.size_with_marks == len(tokenizer)


def test_a_list_s_blank_is_0_unless_that_is_a_real_token(put):
    assert wb.Tokenizer.load(put("c.txt", "<unk>\na\n<space>\n<blank>\n")).blank == 0
    assert wb.Tokenizer.load(put("a.txt", "a\n<space>\n<unk>\n<blank>\n")).blank == 3
    assert wb.Tokenizer.load(put("b.txt", "<s>\n<pad>\n</s>\n<unk>\n|\na\n")).blank == 0


def test_a_subclass_is_saved_without_its_code(tmp_path):
    own = Words()
    assert (own.blank, own.bos, own.eos, own.pad, own.unknown) == (4, 5, 6, 7, None)
    assert own.fingerprint == Words().fingerprint != Words(blank=5).fingerprint
    own.save(tmp_path / "own")
    saved = wb.Tokenizer.load(tmp_path / "own")
    assert (saved.tokens, saved.blank, saved.fingerprint) == (own.tokens, 4, own.fingerprint)
    with pytest.raises(wb.WorkbenchError, match=r"your own Words.*tokenizer=Words"):
        saved.encode("red")
    assert json.loads((tmp_path / "own").read_text())["version"] == 2
    with pytest.raises(wb.WorkbenchError, match="the blank id must be a whole number"):
        Words(blank=-1)


def test_another_library_s_tokenizer_is_pointed_to_the_subclass():
    with pytest.raises(wb.WorkbenchError, match=r"got \{.*subclass of wb\.Tokenizer"):
        wb.demo.text("test").with_tokenizer({"a": 0})


@pytest.mark.parametrize("wrong", [-1, 4])
def test_an_id_without_a_token_is_refused_with_its_item(put, wrong):
    class Careless(Words):
        def encode(self, text):
            return [wrong if word == "pink" else 0 for word in text.split()]

    corpus = wb.read(put("a.txt", "red\n\nred pink\nred\n")).select([3, 2])
    with pytest.raises(wb.WorkbenchError, match=f"Careless gives id {wrong} for item 2 .* 0 to 3"):
        corpus.with_tokenizer(Careless())


def test_a_subclass_has_to_list_its_tokens():
    class Hasty(Words):
        def __init__(self):
            pass

    with pytest.raises(wb.WorkbenchError, match=r"call super\(\)\.__init__"):
        wb.demo.text("test").with_tokenizer(Hasty())


def test_many_unknown_tokens_are_a_problem_that_clean_does_not_hide(put):
    tokenizer = wb.Tokenizer.train(["a b c d e"], kind="word")
    source, target = put("a.en", "a b c d e\nA B c\na b\n"), put("a.de", "a b c d e X\na\nY\n")
    with pytest.warns(wb.WorkbenchWarning, match="% of the tokens .* are unknown"):
        corpus = wb.read(source, target, tokenizer=tokenizer)
    found = wb.check(corpus.select([2, 1, 0]))
    assert (found.id.tolist(), set(found.problem)) == (["2", "1"], {"unknown tokens"})
    assert "2 of its 3 input tokens, and 20.0% in the whole corpus" in found.detail[1]
    assert len(wb.clean(corpus)) == 3
