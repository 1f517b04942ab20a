"""Whisper's conventions for one item: spaces, case, language, task and its own timestamps."""

import numpy as np
import pytest
from whisper import windows as w

import workbench as wb

ENGLISH = "<|en|><|transcribe|>"


def counted(texts, options=None, changes=None, **columns):
    options = {"language": "en"} if options is None else options
    return w.clips(texts, **columns).for_model(w.model(changes, **options))


def test_a_transcript_begins_with_one_space():
    corpus = counted(["Red lamp.", "  Kettle \n on "])
    texts = " Red lamp.", " Kettle on"
    assert w.labels(corpus) == [f"{ENGLISH}<|notimestamps|>{x}<|endoftext|>" for x in texts]
    assert corpus.target_lengths.tolist() == [4 + len(text) for text in texts]


def test_a_language_without_spaces_gets_none_unless_it_is_translated():
    corpus = counted(["你好", "hello"], {}, language=["zh", "zh"], task=["asr", "translate"])
    assert w.labels(corpus) == [
        "<|zh|><|transcribe|><|notimestamps|>你好<|endoftext|>",
        "<|zh|><|translate|><|notimestamps|> hello<|endoftext|>",
    ]


@pytest.mark.parametrize("column", ["language", "Lang", "locale", "source_lang"])
def test_a_language_comes_from_its_column_in_any_usual_spelling(column):
    spellings = ["de", "German", "de-DE", "deu", "deu_Latn", "<|de|>", " DE ", "Deutsch", "ger"]
    spellings += ["zh-CN", "yue", "Mandarin Chinese", "English (US)"]
    corpus = counted(["a"] * len(spellings), {}, **{column: spellings})
    codes = ["de"] * 9 + ["zh"] * 3 + ["en"]
    assert corpus.columns["language"].tolist() == codes
    assert [text[:6] for text in w.labels(corpus)] == [f"<|{code}|>" for code in codes]


def test_whisper_s_own_codes_are_found_from_the_standard_ones():
    changes = {"languages": ("en", "jw", "no", "tl", "he", "yue")}
    corpus = counted(
        ["a"] * 6, {}, changes, language=["jv", "nb-NO", "fil", "iw", "Cantonese", "tgl"]
    )
    assert corpus.columns["language"].tolist() == ["jw", "no", "tl", "he", "yue", "tl"]


def test_an_option_serves_the_items_that_name_no_language_or_one_that_no_whisper_has():
    corpus = counted(["a"] * 3, {"language": "de"}, language=["", "German", "gsw"])
    assert {text[:6] for text in w.labels(corpus)} == {"<|de|>"}


def test_a_target_language_of_english_means_translation():
    corpus = counted(["a"] * 2, {}, source_lang=["de", "de"], target_lang=["en", "de"])
    assert [text[:16] for text in w.labels(corpus)] == ["<|de|><|translat", "<|de|><|transcri"]


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ({"language": "en"}, {"language": ["de"]}, "item 0 .* is 'de', but .*language='en'"),
        ({"task": "transcribe"}, {"task": ["ast"]}, "'ast', but .*task='transcribe'"),
        ({}, {"language": ["fr"]}, "no such language"),
        ({"language": "en"}, {"language": ["??"]}, "no such language"),
        ({}, {"language": ["English and German"]}, "no such language"),
        ({}, {"language": ["dv"]}, "no token for; .*related language"),
        ({}, {"task": ["read"]}, "its task is 'read'.*something else"),
        ({}, {"src_lang": ["en"], "tgt_lang": ["de"]}, "translates into English"),
    ],
)
def test_a_column_that_cannot_be_followed_is_refused(options, columns, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        counted(["a"], options, **columns)


def test_a_column_that_is_added_later_changes_the_labels():
    with pytest.warns(wb.WorkbenchWarning, match="set to English"):
        corpus = counted(["a"], {})
    assert w.labels(corpus.with_columns(language=["de"]))[0].startswith("<|de|>")


@pytest.mark.parametrize("counted_first", [True, False])
def test_a_mixture_keeps_each_corpus_s_language_and_case(counted_first):
    if counted_first:
        parts = {"a": counted(["RED"] * 9), "b": counted(["Rot"] * 9, {"language": "de"})}
        mixed = wb.mix(parts, temperature=2)
    else:
        parts = {"a": w.clips(["RED"] * 9, locale=["en-GB"] * 9)}
        parts["b"] = w.clips(["Rot"] * 9, language=["German"] * 9)
        mixed = wb.mix(parts, temperature=2).for_model(w.model())
    found = {w.spelt(mixed, x.labels) for _, x in w.examples(mixed, wb.Packed(w.FRAMES))}
    assert {(x[:6], "red" in x, "Rot" in x) for x in found} == {
        ("<|en|>", True, False),
        ("<|de|>", False, True),
    }
    assert "9 of its transcripts" in repr(mixed) and "differ" not in repr(mixed)


def test_a_corpus_in_capitals_is_lowered_and_says_so():
    texts = ["RED <unk> LAMP", "I'M OK"]
    corpus = counted(texts)
    assert [corpus.tokenizer.decode(corpus.labels(i)) for i in (0, 1)] == [x.lower() for x in texts]
    assert "all in capitals" in repr(corpus) and "all in capitals" in corpus._repr_html_()
    kept = corpus.for_model(w.model(language="en", case="keep"))
    assert "RED" in w.labels(kept)[0] and "capitals" not in repr(kept)


@pytest.mark.parametrize("texts", [["OK", "Red lamp"], ["我们用AI写的字"], ["12 3"]])
def test_other_corpora_keep_their_case(texts):
    corpus = counted(texts)
    assert corpus.tokenizer.decode(corpus.labels(0)) == texts[0] and "capitals" not in repr(corpus)


@pytest.mark.parametrize(
    ("text", "body"),
    [
        ("<|0.00|> Red.<|0.10|>", "<|0.00|> Red.<|0.10|>"),
        ("<|0.02|>Red<|0.10|>Go<|0.20|>", "<|0.02|> Red<|0.10|><|0.10|> Go<|0.20|>"),
        ("<|0.10|> Red", "<|0.10|> Red<|0.46|>"),
        ("<|0.00|> Red<|0.10|><|0.20|>", "<|0.00|> Red<|0.10|><|0.20|>"),
        ("<|startoftranscript|><|en|><|notimestamps|> Red<|endoftext|>", "<|notimestamps|> Red"),
        ("<|startofprev|> a<|startoftranscript|><|0.00|> b<|0.10|>", "<|0.00|> b<|0.10|>"),
        ("<|0.00|><|0.20|>", "<|notimestamps|>"),
    ],
)
def test_a_transcript_s_own_timestamps_are_kept_in_pairs(text, body):
    assert w.labels(counted([text])) == [f"{ENGLISH}{body}<|endoftext|>"]


@pytest.mark.parametrize("text", ["<|0.30|> a<|0.10|>", "<|3.00|> a<|3.40|>"])
def test_timestamps_that_cannot_be_the_clip_s_are_refused(text):
    with pytest.raises(wb.WorkbenchError, match=r"item 0 .* rise from the start of the clip"):
        counted([text])


def test_an_english_only_model_has_no_language_or_task_in_its_prompt():
    changes = {"languages": ()}
    corpus = counted(["Red"], {}, changes)
    assert w.labels(corpus) == ["<|notimestamps|> Red<|endoftext|>"]
    with pytest.raises(wb.WorkbenchError, match="only transcribes English"):
        counted(["Rot"], {}, changes, language=["de"])


def test_shares_are_checked():
    with pytest.raises(wb.WorkbenchError, match="timestamps"):
        w.model(timestamps=1.5)
    with pytest.raises(wb.WorkbenchError, match="no tokens for timestamps"):
        w.model({"whole": False}, timestamps=0.5)


@pytest.mark.hub
def test_the_real_tokenizer_writes_labels_as_whisper_does():
    texts = ["Red lamp on.", "<|0.00|> Go.<|0.10|>"]
    corpus = w.clips(texts).for_model(wb.pretrained("openai/whisper-tiny", language="de"))
    tokens = np.array(corpus.tokenizer.tokens)
    assert tokens[corpus.labels(0)[:4]].tolist() == [
        "<|de|>",
        "<|transcribe|>",
        "<|notimestamps|>",
        "ĠRed",
    ]
    assert tokens[corpus.labels(1)[2:-1]].tolist() == ["<|0.00|>", "ĠGo", ".", "<|0.10|>"]
