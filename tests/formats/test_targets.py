"""Each item gets its own target, and a note names what else could have been one."""

import pyarrow as pa
import pytest

import workbench as wb

pytestmark = pytest.mark.filterwarnings("error::workbench.errors.WorkbenchWarning")


def notes(corpus):
    return " ".join(corpus.notes)


def cut(name, duration, *supervisions, **fields):
    spoken = [
        dict(zip(("start", "duration", "text"), x, strict=False), **dict(*x[3:]))
        for x in supervisions
    ]
    return {"id": name, "duration": duration, "type": "MonoCut", "supervisions": spoken, **fields}


OVERLAPPING = [
    cut("a", 1.1, (0, 1.1, "the whole first sentence"), (1.0, 2.0, "second one", {"speaker": "y"})),
    cut("b", 2.0, (-1, 1.1, "the whole first sentence"), (0, 2.0, "second one", {"speaker": "y"})),
    cut("c", 2.0, (1.0, 0.8, "then this"), (0.1, 0.8, "first this")),
]


def test_a_cut_has_its_own_sentence_and_one_that_joins_parts_of_others_is_listed(put):
    corpus = wb.read(path := put("cuts.jsonl", OVERLAPPING))
    with pytest.warns(wb.WorkbenchWarning, match="runs through a supervision in 2 cuts"):
        joined = wb.read(path, text_column="supervisions")
    assert wb.check(corpus, files=False).empty
    assert corpus.texts.tolist() == [
        "the whole first sentence",
        "second one",
        "first this then this",
    ]
    assert corpus.columns["speaker"].tolist() == ["", "y", ""]
    assert joined.texts[1] == "the whole first sentence second one"
    mixed = wb.mix({"x": joined.select([2, 1]), "y": joined})
    listed = wb.check(mixed, files=False).query("problem == 'cut supervision'")
    assert listed["index"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("record", "text"),
    [
        (cut("a", 4, (0, 4, "mine"), (1, 0.5, "uh-huh")), "mine"),
        (
            cut("a", 4, (0, 4, "hello", {"language": "en"}), (0, 4, "hallo", {"language": "de"})),
            "hello",
        ),
        (cut("a", 4, (1, 1, "A", {"channel": 0}), (2, 1, "B", {"channel": 1}), channel=1), "B"),
        (cut("a", 4, (-0.01, 4.03, "rounded")), "rounded"),
        (cut("a", 4, (0.5, 3, "mine"), (3.99, 5, "the next")), "mine"),
    ],
)
def test_whose_supervision_it_is(put, record, text):
    assert wb.read(put("cuts.jsonl", [record])).texts.tolist() == [text]


def test_a_window_of_a_long_supervision_does_not_get_all_its_words(put):
    windows = [cut("a", 6, (0, 8, "most of it")), cut("b", 2, (-6, 8, "most of it"))]
    with pytest.warns(wb.WorkbenchWarning, match="in 2 cuts"):
        assert wb.read(put("cuts.jsonl", windows)).texts.tolist() == ["most of it", ""]


def test_a_translation_among_a_cut_s_custom_fields(put):
    custom = {"custom": {"translated_text": {"de": "hallo"}}}
    path = put("cuts.jsonl", [cut("a", 1, (0, 1, "hello", custom))])
    assert "not translated_text.de; pass text_column=" in notes(wb.read(path))
    assert wb.read(path, text_column="translated_text.de").texts.tolist() == ["hallo"]
    path = put("cuts.jsonl", [cut("a", 2, (0, 1, "hello", custom), (1, 1, "hello", custom))])
    assert wb.read(path, text_column="translated_text.de").texts.tolist() == ["hallo hallo"]


def test_covost_trains_on_its_translations(put, clip):
    clip("clips/v0.mp3")
    rows = "path\tsentence\ttranslation\tclient_id\nv0.mp3\tGood morning.\tGuten Morgen.\tc\n"
    path = put("covost_v2.en_de.train.tsv", rows)
    assert wb.read(path).texts.tolist() == ["Guten Morgen."]
    assert wb.read(path, text_column="sentence").texts.tolist() == ["Good morning."]


@pytest.mark.parametrize("other", ["translation", "translation_0", "target_text"])
def test_a_transcript_beside_a_translation_is_said_to_be_a_choice(put, other):
    path = put("m.csv", f"ID,duration,wav,transcription,{other}\nu1,1.5,a.wav,good day,guten Tag\n")
    with pytest.warns(wb.WorkbenchWarning, match=f'is transcription.*text_column="{other}"'):
        assert wb.read(path).texts.tolist() == ["good day"]
    assert wb.read(path, text_column=other).texts.tolist() == ["guten Tag"]


@pytest.mark.parametrize(
    "tasks",
    [
        [{"taskname": "asr"}, {"taskname": "ast"}],
        [{"source_lang": "en", "target_lang": "en"}, {"source_lang": "en", "target_lang": "de"}],
    ],
)
def test_each_item_s_task_chooses_its_target(put, tasks):
    rows = [{"duration": 1.0, "text": "yes", "translation": "ja"} | task for task in tasks]
    assert wb.read(put("m.jsonl", rows)).texts.tolist() == ["yes", "ja"]


def test_only_a_field_that_is_surely_the_translation_replaces_the_text(put):
    row = {"duration": 1.0, "text": "ja", "source_lang": "en", "target_lang": "de"}
    corpus = wb.read(put("m.jsonl", [row | {"translation_model": "nllb-200"}]))
    assert corpus.texts.tolist() == ["ja"] and "translation" not in notes(corpus)
    for more in {"answer": "na"}, {"translation_fr": "mais oui", "translation_de": "na ja"}:
        with pytest.warns(wb.WorkbenchWarning, match=f"though {', '.join(more)} may hold"):
            assert wb.read(put("m.jsonl", [row | more])).texts.tolist() == ["ja"]


def test_kaldi_and_espnet_name_their_other_texts(tmp_path, put):
    put("d/utt2dur", "u 1\n"), put("d/text.tc.de", "u ja\n")
    assert "no texts, but they could be in text.tc.de" in notes(wb.read(tmp_path / "d"))
    put("d/text", "u yes\n")
    assert "the text is text, not text.tc.de" in notes(wb.read(tmp_path / "d"))
    assert wb.read(tmp_path / "d", text_column="text.tc.de").texts.tolist() == ["ja"]
    with pytest.raises(wb.WorkbenchError, match=r'"de" is not there; choose from text, text\.tc'):
        wb.read(tmp_path / "d", text_column="de")
    outputs = [{"name": f"target{k}", "text": text} for k, text in ((1, "ja"), (2, "yes"))]
    path = put("data.json", {"utts": {"u": {"input": [{"shape": [9, 80]}], "output": outputs}}})
    assert "the text is target1, not target2" in notes(wb.read(path))
    assert wb.read(path, text_column="target2").texts.tolist() == ["yes"]


def test_fairseq_labels_of_another_ending(put):
    path = put("train.tsv", "/data\na.wav\t16000\n")
    put("train.km", "4 4 17\n")
    assert "could be in km" in notes(wb.read(path))
    assert wb.read(path, text_column="km").texts.tolist() == ["4 4 17"]


def test_texts_under_other_ids_are_not_passed_over(tmp_path, put):
    put("utt2dur", "a 1\nb 1\n"), put("text", "A yes\nB no\n")
    with pytest.warns(wb.WorkbenchWarning, match="2 of 2 transcripts are missing or empty in text"):
        wb.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("SA1.TXT", "0 8000 The boat left at dawn.\n", "The boat left at dawn."),
        ("SA1.txt", "0 8000 The boat left at dawn.\r\n", "The boat left at dawn."),
        ("SA1.lab", "0 1200000 the\n1200000 5000000 boat\n", "the boat"),
        ("SA1.txt", "0.10\t0.45\tthe boat\n", "the boat"),
        ("SA1.WAV.txt", "the boat", "the boat"),
        ("SA1.txt", "0 8 5 is the code", "0 8 5 is the code"),
        ("SA1.txt", "1914 1918 were the years", "1914 1918 were the years"),
        ("SA1.txt", "1914 5000 men left", "1914 5000 men left"),
        ("SA1.lab", "9600 12000 she\n12000 15000 had\n", "she had"),
    ],
)
def test_a_clip_s_own_transcript_has_no_times(tmp_path, put, clip, name, content, text):
    clip("DR1/SA1.WAV"), put(f"DR1/{name}", content)
    assert wb.read(tmp_path).texts.tolist() == [text]
    assert wb.read(f"{tmp_path}/*/*.WAV").texts.tolist() == [text]


def test_a_folder_names_the_files_that_may_hold_its_texts(tmp_path, put, clip):
    clip("wav/a.wav"), put("wav/a.trn", "by ending"), put("lists/all.txt", "a by list\n")
    put("README.txt", "")
    assert "could be in lists/all.txt, wav/a.trn;" in notes(wb.read(tmp_path))
    assert wb.read(tmp_path, text_column=".trn").texts.tolist() == ["by ending"]
    assert wb.read(tmp_path, text_column="lists/all.txt").texts.tolist() == ["by list"]
    assert wb.read(tmp_path / "wav", text_column="lists/all.txt").texts.tolist() == ["by list"]
    put("words/a.wrd", "in another tree")
    assert wb.read(tmp_path, text_column="wrd").texts.tolist() == ["in another tree"]
    with pytest.warns(wb.WorkbenchWarning, match=r'text_column="\.phn" matches no clip'):
        wb.read(tmp_path, text_column=".phn")


@pytest.mark.parametrize("content", ["Text:  HELLO\nConf:  4", "[0.000,1.500] G01 hello"])
def test_transcripts_with_fields_are_said_to_have_them(tmp_path, put, clip, content):
    clip("a.wav"), put("a.txt", content)
    with pytest.warns(wb.WorkbenchWarning, match="more than words"):
        wb.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.json", [{"audio_filepath": "a.wav", "text_filepath": "a.txt", "duration": 1.0}]),
        ("m.json", {"root": "x", "samples": [{"wav_path": "a.wav", "transcript_path": "a.txt"}]}),
        ("m.csv", "a.wav,a.txt\n"),
        ("m.csv", "wav,text,text_filepath\na.wav,,a.txt\na.wav,some words,\n"),
    ],
)
def test_texts_in_files_that_the_manifest_names(put, clip, name, content):
    clip("a.wav"), put("a.txt", "some words\n")
    assert set(wb.read(put(name, content)).texts.tolist()) == {"some words"}


def test_absent_text_files_leave_a_corpus_that_can_be_planned(put):
    path = put("m.json", [{"audio_filepath": "a.wav", "text_filepath": "a.txt", "duration": 1.0}])
    with pytest.warns(wb.WorkbenchWarning, match=r"text_filepath names are absent, such as a\.txt"):
        assert wb.read(path).texts is None


def test_an_audio_folder_opened_above_its_metadata(tmp_path, put, clip):
    clip("train/a.wav"), put("train/metadata.csv", "file_name,transcription\na.wav,yes\n")
    assert wb.read(tmp_path).texts.tolist() == ["yes"]
    clip("test/a.wav", 2)
    with pytest.warns(wb.WorkbenchWarning, match="with a metadata file were read, not test"):
        assert wb.read(tmp_path).texts.tolist() == ["yes"]
    put("test/metadata.jsonl", [{"file_name": "a.wav", "transcription": "no"}])
    with pytest.warns(wb.WorkbenchWarning, match='read as one corpus.*split="train"'):
        both = wb.read(tmp_path)
    assert (both.texts.tolist(), both.ids.tolist()) == (
        ["no", "yes"],
        ["test/a.wav", "train/a.wav"],
    )
    test = wb.read(tmp_path, split="test")
    assert (test.texts.tolist(), len(test.audio(0))) == (["no"], 32_000)


@pytest.mark.parametrize("field", ["orthography", "label", "src_text"])
@pytest.mark.parametrize("form", ["jsonl", "csv", "arrow", "cuts"])
def test_a_corpus_without_texts_names_the_field_that_could_be_one(put, field, form):
    record = {"wav": "a.wav", "duration": 1.5, "snr": 3, "gender": "f", field: "some words"}
    source = {
        "jsonl": lambda: put("m.jsonl", [record]),
        "csv": lambda: put("m.csv", f"{','.join(record)}\n{','.join(map(str, record.values()))}"),
        "arrow": lambda: pa.Table.from_pylist([record]),
        "cuts": lambda: put("cuts.jsonl", [cut("a", 1.5, custom={field: "some words"})]),
    }[form]()
    assert f"no texts, but they could be in {field}; name one with" in notes(wb.read(source))
    assert wb.read(source, text_column=field).texts.tolist() == ["some words"]


def test_objects_are_no_text(put):
    words = [{"word": "yes", "score": 1}]
    path = put("m.jsonl", [{"duration": 1.0, "words": words, "transcript": "yes"}])
    assert wb.read(path).texts.tolist() == ["yes"]
    with pytest.raises(wb.WorkbenchError, match="words holds objects"):
        wb.read(path, text_column="words")
    with pytest.raises(wb.WorkbenchError, match="chunks holds objects"):
        wb.read(put("m.jsonl", [{"duration": 1.0, "chunks": words}]), text_column="chunks")


def test_the_languages_of_a_translation_keep_their_sides(put):
    pair = {"en": "yes", "de": "ja"}
    forward, backward = {"translation": pair}, {"translation": dict(reversed(pair.items()))}
    # Over a megabyte, so that a block of the file starts with the other order.
    padded = [forward] + [backward | {"pad": "x" * 100_000}] * 30
    corpus = wb.read(first := put("a.jsonl", padded))
    assert set(corpus.texts.tolist()) == {"ja"} and "it translates en to de" in notes(corpus)
    assert set(wb.read(first, text_column="en").sentences.tolist()) == {"ja"}
    with pytest.raises(wb.WorkbenchError, match="opposite directions"):
        wb.read([first, put("b.jsonl", [backward])])
    assert set(wb.read([first, first.with_name("b.jsonl")], text_column="de").texts) == {"ja"}


def test_many_files_that_are_alike_give_a_few_warnings(tmp_path, put):
    for k in range(9):
        put(f"{k}.csv", "duration,text,translation\n1.5,yes,ja\n")
    with pytest.warns(wb.WorkbenchWarning) as said:
        wb.read(f"{tmp_path}/*.csv")
    assert len(said) == 4 and "6 more warnings" in str(said[-1].message)


def test_a_region_is_no_other_language_and_an_unknown_task_hides_none(put):
    rows = "a.wav,1,s2t,en-US,en,good day,\nb.wav,1,s2t,en-US,de,good day,guten Tag\n"
    table = put("m.csv", f"wav,duration,task,language,target_lang,text,translation\n{rows}")
    assert wb.read(table).texts.tolist() == ["good day", "guten Tag"]


def test_a_cut_with_a_translation_among_its_custom_fields_gets_a_warning(put):
    cuts = put("cuts.jsonl", [cut("a", 1, (0, 1, "good day"), custom={"answer": "guten Tag"})])
    with pytest.warns(wb.WorkbenchWarning, match='text_column="answer"'):
        assert wb.read(cuts).texts.tolist() == ["good day"]
    assert wb.read(cuts, text_column="answer").texts.tolist() == ["guten Tag"]


def test_a_clip_does_not_get_the_transcript_of_its_namesake(put, clip, tmp_path):
    clip("one/1.wav"), clip("two/1.wav"), put("one/1.txt", "mine")
    assert wb.read(tmp_path, text_column=".txt").texts.tolist() == ["mine", ""]


def test_a_list_that_cannot_tell_two_clips_apart_gets_a_warning(put, clip, tmp_path):
    clip("one/1.wav"), clip("two/1.wav"), put("transcripts.txt", "1 whose\n")
    with pytest.warns(wb.WorkbenchWarning, match="share a name"):
        wb.read(tmp_path)


def test_each_split_has_its_own_list_of_transcripts(put, clip, tmp_path):
    for split in ("dev", "train"):
        clip(f"{split}/audio/1.wav"), put(f"{split}/transcripts.txt", f"1\tof {split}\n")
    assert wb.read(tmp_path).texts.tolist() == ["of dev", "of train"]
    assert "a folder above" in notes(wb.read(tmp_path / "dev" / "audio"))


def test_both_microphones_get_the_transcript_from_a_tree_of_its_own(put, clip, tmp_path):
    clip("wav/p1/p1_001_mic1.flac"), clip("wav/p1/p1_001_mic2.flac")
    put("txt/p1/p1_001.txt", "Please call."), put("speaker-info.txt", "ID AGE")
    assert "p1_001.txt" in notes(wb.read(tmp_path))
    assert wb.read(tmp_path, text_column=".txt").texts.tolist() == ["Please call."] * 2


def test_tiers_on_the_lines_of_a_transcript_get_a_warning(put, clip, tmp_path):
    clip("a.wav"), put("a.wav.trn", "你 好\nni3 hao3\n")
    with pytest.warns(wb.WorkbenchWarning, match="lines of 1 transcript were joined"):
        wb.read(tmp_path, text_column=".trn")
