"""Segments are not taken for recordings, speech for text, or 20 ms frames for 10 ms ones."""

import struct

import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.filterwarnings("error::workbench.errors.WorkbenchWarning")


def notes(corpus):
    return " ".join(corpus.notes)


def recording(text="text_tn", subsets=(["{XL}"], ["{XL}"])):
    segments = [
        {"sid": f"R_S{k}", "begin_time": 2.0 * k, "end_time": 2.0 * k + 1, text: "SOME WORDS"}
        | {"subsets": subsets[k]}
        for k in range(2)
    ]
    return {"aid": "R", "title": "t", "path": "audio/r.wav", "duration": 3.0, "segments": segments}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("GigaSpeech.json", {"dataset": "GigaSpeech", "audios": [recording()]}),
        ("WenetSpeech.json", {"audios": [recording("text")]}),
        ("lines.jsonl", [recording("text")]),
        ("one.json", recording("text")),
    ],
)
def test_the_segments_of_a_recording_are_its_items(put, clip, name, content):
    whole = wb.read(clip("audio/r.wav", 3)).audio(0)
    corpus = wb.read(put(name, content))
    assert corpus.ids.tolist() == ["R_S0", "R_S1"] and corpus.input_lengths.tolist() == [100, 100]
    assert corpus.texts.tolist() == ["SOME WORDS"] * 2
    assert np.array_equal(corpus.audio(1), whole[32_000:])


def test_a_first_segment_may_lack_its_text_or_its_start(put):
    record = recording()
    record["segments"][0] |= {"text_tn": None, "begin_time": None}
    with pytest.warns(wb.WorkbenchWarning, match="begin_time is blank for 1 .*segment 1"):
        assert wb.read(put("a.json", {"audios": [record]})).input_lengths.tolist() == [100, 100]


def test_test_segments_do_not_join_the_training_ones_unseen(put):
    path = put("GigaSpeech.json", {"audios": [recording(subsets=(["{XL}", "{L}"], ["{TEST}"]))]})
    with pytest.warns(wb.WorkbenchWarning, match="subset_L, subset_TEST, subset_XL"):
        corpus = wb.read(path)
    assert corpus.select(corpus.columns["subset_XL"]).ids.tolist() == ["R_S0"]


def test_a_recording_with_a_text_of_its_own_is_one_item_and_says_so(put):
    segments = [{"id": 0, "start": 0.5, "end": 1.0, "text": "a"}]
    rows = [{"wav": f"{x}.wav", "duration": 3.0, "text": "a b", "segments": segments} for x in "xy"]
    path = put("m.jsonl", rows)
    assert wb.read(path).input_lengths.tolist() == [300, 300]
    assert 'input_column="segments"' in notes(wb.read(path))
    parts = wb.read(path, input_column="segments")
    assert (parts.ids.tolist(), parts.input_lengths[0]) == (["x.wav@0.5", "y.wav@0.5"], 50)


def test_segments_whose_times_have_unknown_names_are_not_taken_whole_unseen(put, clip):
    whole = wb.read(clip("r.wav", 3)).audio(0)
    path = put("m.csv", "wav,channel,tbeg,tend\nr.wav,A,0,1\nr.wav,A,1,2\n")
    with pytest.raises(wb.WorkbenchError, match=r'the same audio.*time_columns="tbeg,tend"'):
        wb.read(path)
    assert np.array_equal(wb.read(path, time_columns="tbeg,tend").audio(1), whole[16_000:32_000])
    assert 'time_columns="from,to"' in notes(wb.read(put("m.csv", "wav,from,to\nr.wav,1,2\n")))
    with pytest.warns(wb.WorkbenchWarning, match="name the same audio"):
        wb.read(put("m.csv", "wav,x,y,text\nr.wav,0,1,yes\nr.wav,1,2,no\n"))


@pytest.mark.parametrize(
    "times",
    [
        {"onset": 1, "offset": 2},
        {"start_seg": 1.0, "end_seg": 2.0},
        {"start": 1000, "stop": 2000, "duration": 1.0},
        {"start": 8000, "stop": 16_000, "duration": 1.0},
    ],
)
def test_the_second_second_of_a_recording(put, clip, times):
    whole = wb.read(clip("r.wav", 3)).audio(0)
    corpus = wb.read(put("m.jsonl", [{"wav": "r.wav"} | times]))
    assert np.array_equal(corpus.audio(0), whole[16_000:32_000])


def test_clips_that_keep_the_times_of_an_earlier_recording_are_taken_whole(put, clip):
    whole = wb.read(clip("a.wav", 2)).audio(0)
    clip("b.wav", 1)
    path = put("m.csv", "file_name,start,end\na.wav,0.3,2.3\nb.wav,70.5,71.5\n")
    for corpus in wb.read(path), wb.read(path, time_columns="none"):
        assert np.array_equal(corpus.audio(0), whole) and len(corpus.audio(1)) == 16_000
    assert len(wb.read(path, time_columns="start,end").audio(0)) == 27_200


def test_segments_of_a_record_that_has_an_offset(put):
    with pytest.warns(wb.WorkbenchWarning, match="whatever its record's start"):
        wb.read(put("m.jsonl", [recording() | {"offset": 10}]))


def test_speechbrain_segments_under_any_name(put, clip):
    whole = wb.read(clip("r.wav", 3)).audio(0)
    spans = [{"file": "{DATAROOT}/r.wav", "start": at, "stop": at + 16_000} for at in (0, 16_000)]
    items = {f"u{k}": {"wave": span, "words": "some words"} for k, span in enumerate(spans)}
    corpus = wb.read(put("wave.json", items))
    assert (corpus.kind, corpus.input_lengths.tolist()) == ("audio", [100, 100])
    assert np.array_equal(corpus.audio(1), whole[16_000:32_000])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", "id,recording_uri,text\nu,a.wav,yes\n"),
        ("m.jsonl", [{"speech": "a.wav", "text": "yes"}]),
        ("m.csv", "wav,text\na,yes\n"),
        ("m.csv", "wav,text\nb.mp3,yes\n"),
        ("m.tsv", "id\ttext\tgender\na\tyes\tf\n"),
    ],
)
def test_audio_is_found_by_its_ending_or_without_one(put, clip, name, content):
    clip("a.wav"), clip("b.mp3.wav")
    assert len(wb.read(put(name, content)).audio(0)) == 16_000


def test_a_choice_of_audio_is_named(put):
    corpus = wb.read(put("m.csv", "noisy,clean,duration\na.wav,b.wav,1.5\n"))
    assert "no audio was taken from noisy, clean; pass input_column=" in notes(corpus)
    corpus = wb.read(put("m.csv", "wav,clean,duration\na.wav,b.wav,1.5\n"))
    assert "the audio is wav, not clean" in notes(corpus)


def test_other_fields_keep_a_table_from_being_plain_text(put, clip):
    with pytest.raises(
        wb.WorkbenchError, match=r"no length, duration or audio.*\(blob, words, id\)"
    ):
        wb.read(put("m.json", {"u0": {"blob": 7, "words": "some words"}}))
    clip("a.wav")
    with pytest.warns(wb.WorkbenchWarning, match='audio is named after its ids.*input_column="id"'):
        assert wb.read(path := put("m.csv", "id,text\na,yes\n")).kind == "text"
    assert wb.read(path, input_column="id").kind == "audio"


def test_where_a_web_text_is_from_is_not_its_source_sentence(put):
    rows = [{"id": k, "text": f"page {k}", "source": "common-crawl"} for k in "ab"]
    assert wb.read(put("dolma.jsonl", rows)).sentences.tolist() == ["page a", "page b"]
    path = put("web.jsonl", [{"text": "page", "file_path": "s3://crawl/0.warc.gz"}])
    assert wb.read(path, unit="tokens").sentences.tolist() == ["page"]


STM = """;; a comment
talk 1 spk 0.50 3.00 <o,f0,male> good morning to you
talk 1 gap 3.00 3.00 <o,,unknown> ignore_time_segment_in_scoring
talk 1 spk 3.00 4.25 <unk> thank you
"""


def test_stm_with_or_without_its_audio(tmp_path, put, clip):
    corpus = wb.read(put("stm/talk.stm", STM))
    assert corpus.input_lengths.tolist() == [250, 125]
    assert corpus.texts.tolist() == ["good morning to you", "<unk> thank you"]
    whole = wb.read(clip("sph/talk.wav", 5)).audio(0)
    assert np.array_equal(wb.read(tmp_path).audio(1), whole[48_000:68_000])
    with pytest.raises(wb.WorkbenchError, match="line 5: expected a recording, channel"):
        wb.read(put("b.stm", STM + "talk 1 spk 5.0 thank you\n"))


@pytest.mark.parametrize(
    "line",
    [
        "utt{k} the boat left",
        "spk_{c} the boat left",
        "talk A {k}.5 0.3 boat",
        "the boat left (spk-{k})",
        "{c}\tthe boat left\tmale",
        "{c}|the boat left",
        "{c},the boat left,male",
        '<seg id="{c}">the boat left</seg>',
        "{{'text': 'the boat'}}",
        "{k}\n00:00:0{k},000 --> 00:00:0{k},900\nthe boat\nleft at dawn\n",
    ],
)
def test_lines_with_fields_are_not_sentences_without_a_note(put, line):
    path = put("a.lst", "".join(line.format(k=k, c=c) + "\n" for k, c in enumerate("abcdef")))
    with pytest.warns(wb.WorkbenchWarning, match='each whole line.*format="text"'):
        assert "each whole line" in notes(wb.read(path))
    assert not wb.read(path, format="text").notes


def test_real_sentences_have_no_fields(shared):
    files = [*shared.glob("formats/parallel_text/*/*.txt"), *shared.glob("corpora/multi30k/val*")]
    assert len(files) > 2 and not any(wb.read(path).notes for path in files)


@pytest.mark.parametrize("name", ["a.ctm", "a.rttm", "a.TextGrid"])
def test_lists_of_times_are_refused(put, name):
    with pytest.raises(wb.WorkbenchError, match="it is a list of times"):
        wb.read(put(name, "talk 1 0.5 0.3 boat\n"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.jsonl", [{"wav": "a.wav", "duration": 1.0}]),
        ("m.csv", "wav,duration\na.wav,1.0\n"),
        ("wav.scp", "a a.wav\n"),
        ("talk.stm", STM),
    ],
)
def test_two_manifests_are_not_parallel_text(put, name, content):
    with pytest.raises(wb.WorkbenchError, match="pass them as a list"):
        wb.read(put(f"a/{name}", content), put(f"b/{name}", content))


def test_a_language_may_look_like_the_ending_of_a_format(put):
    assert wb.read(put("a.pt", "sim\n"), put("a.bin", "ee\n")).texts.tolist() == ["ee"]


def lhotse_features(tmp_path, put):
    np.save(tmp_path / "f.npy", np.zeros((100, 4), np.float32))
    stored = {"storage_type": "numpy_files", "storage_path": ".", "storage_key": "f.npy"}
    features = {"num_frames": 100, "frame_shift": 0.02, **stored}
    cut = {"duration": 2.0, "type": "MonoCut", "features": features}
    return put("cuts.jsonl", [cut | {"id": f"c{k}"} for k in range(20)])


def listed(head, row):
    return head + "".join(row.format(k=k) + "\n" for k in range(20))


def kaldi_features(**files):
    def write(tmp_path, put):
        put("feats.scp", listed("", "c{k} f.npy"))
        for name, content in files.items():
            put(name, content)
        return tmp_path

    return write


FRAMES_OF_20_MS = {
    "lhotse": lhotse_features,
    "kaldi": kaldi_features(frame_shift="0.02\n", utt2num_frames=listed("", "c{k} 100")),
    "kaldi durations": kaldi_features(utt2dur=listed("", "c{k} 2.0")),
    "table": lambda _, put: put("m.csv", listed("feat,duration\n", "f.npy,2.0")),
    "lengths": lambda _, put: put("m.csv", listed("n_frames,duration\n", "100,2.0")),
}


@pytest.mark.parametrize("name", FRAMES_OF_20_MS)
def test_stored_frames_keep_their_count_and_their_hours(tmp_path, put, name):
    np.save(tmp_path / "f.npy", np.zeros((100, 4), np.float32))
    corpus = wb.read(FRAMES_OF_20_MS[name](tmp_path, put))
    assert set(corpus.input_lengths) == {100} and corpus.hours * 3600 == pytest.approx(40)
    assert "which last 20 ms" in notes(corpus)
    twice = wb.mix({"a": corpus, "b": corpus.select(slice(10))})
    assert (twice.shares()["hours"] * 3600).tolist() == pytest.approx([40, 20])


def test_a_cache_of_features_keeps_their_shift(tmp_path, put):
    corpus = wb.read(lhotse_features(tmp_path, put))
    for _ in "written", "found":
        assert wb.cache_features(corpus, tmp_path / "cache").frame_shift == 0.02
    assert wb.read(tmp_path / "cache").hours == corpus.hours


def test_a_frame_shift_can_be_given_where_nothing_shows_it(put, clip):
    corpus = wb.read(put("m.csv", "n_frames\n100\n"), frame_shift=0.04)
    assert corpus.hours * 3600 == pytest.approx(4)
    with pytest.warns(wb.WorkbenchWarning, match="frames of 10 and 40 ms"):
        mixed = wb.mix({"a": corpus, "b": wb.Corpus.from_lengths([300])})
    assert mixed.hours * 3600 == pytest.approx(7)
    with pytest.raises(wb.WorkbenchError, match="does not count stored frames"):
        wb.read(clip("a.wav"), frame_shift=0.02)


def test_another_front_end_s_frames_are_not_the_audio_s(put, clip):
    clip("a.wav", 2), clip("b.wav", 3)
    corpus = wb.read(put("m.tsv", "audio\tn_frames\na.wav\t99\nb.wav\t149\n"))
    assert corpus.input_lengths.tolist() == [198, 298] and "frames of 20 ms" in notes(corpus)


def test_files_of_one_corpus_that_differ_in_their_unit_say_so(put):
    said = "the boat left the harbour at dawn and came back"
    files = [put(f"{n}.csv", f"n_frames,text\n{n},{said}\n") for n in (400, 64_000)]
    with pytest.warns(wb.WorkbenchWarning, match="n_frames in frames and in samples"):
        wb.read(files)


MUSTC = """\
- {duration: 3.500000, offset: 16.080000, rW: 9, uW: 0, speaker_id: 007, wav: talk_1.wav}
- {duration: 2.250000, offset: 20.000000, rW: 5, uW: 0, speaker_id: 007, wav: talk_1.wav}
"""


def test_mustc(put, clip):
    path = put("en-de/data/train/txt/train.yaml", MUSTC)
    assert "no file such as train.en" in notes(wb.read(path))
    (
        path.with_suffix(".en").write_text("Yes.\nNo.\n"),
        path.with_suffix(".de").write_text("Ja.\nNein.\n"),
    )
    whole = wb.read(clip("en-de/data/train/wav/talk_1.wav", 23)).audio(0)
    corpus = wb.read(path)
    assert corpus.input_lengths.tolist() == [350, 225] and corpus.texts.tolist() == ["Ja.", "Nein."]
    assert np.array_equal(corpus.audio(1), whole[320_000:356_000])
    assert (corpus.columns["speaker"][0], corpus.columns["rW"].tolist()) == ("007", [9, 5])
    assert wb.read(path, text_column="en").texts.tolist() == ["Yes.", "No."]
    path.with_suffix(".de").write_text("Ja.\n")
    with pytest.raises(wb.WorkbenchError, match=r"2 items but .*train\.de has 1 lines"):
        wb.read(path)


def test_mustc_outside_its_folder_and_yaml_that_is_no_corpus(put):
    put("train.en", "Yes.\nNo.\n"), put("train.fr", "Oui.\nNon.\n")
    with pytest.warns(wb.WorkbenchWarning, match=r'train\.fr.*text_column="en"'):
        assert wb.read(put("train.yaml", MUSTC)).texts[0] == "Oui."
    with pytest.raises(wb.WorkbenchError, match=r"wb\.from_toolkit"):
        wb.read(put("config.yaml", "batch_size: 8\n"))
    with pytest.raises(wb.WorkbenchError, match=r"not valid YAML.*line 2"):
        wb.read(put("cut.yaml", MUSTC[:-9]))


def test_voxpopuli(put, clip):
    ids = [f"{year}0101-0900-PLENARY-en_{year}0101-09:00:00_1" for year in (2020, 2013)]
    for seconds, name in enumerate(ids, 1):
        clip(f"{name[:4]}/{name}.ogg", seconds)
    head = "id\traw_text\tnormalized_text\tspeaker_id\tsplit\tgender\n"
    rows = "".join(f"{name}\tGood day.\tgood day\t1\ttrain\tmale\n" for name in ids)
    corpus = wb.read(put("asr_train.tsv", head + rows))
    assert (corpus.ids.tolist(), corpus.input_lengths.tolist()) == (ids, [98, 198])
    assert corpus.texts[0] == "good day" and "not raw_text" in notes(corpus)


def index(sizes, documents=None):
    head = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, 8, len(sizes))
    body = np.array(sizes, "<i4").tobytes() + bytes(8 * len(sizes))
    return (
        head + body
        if documents is None
        else head + struct.pack("<Q", documents) + body + bytes(8 * documents)
    )


def test_binarized_text_gives_its_lengths(tmp_path, put):
    source, target = (
        put("train.de-en.de.idx", index([4, 9])),
        put("train.de-en.en.idx", index([6, 3])),
    )
    tokens = put("train.de-en.de.bin", bytes(26))
    for corpus in wb.read(source), wb.read(tokens), wb.read(source, target):
        assert (corpus.input_lengths.tolist(), corpus.target_lengths.tolist()) == ([3, 8], [5, 2])
    assert wb.read(put("megatron.idx", index([4, 9], 3))).input_lengths.tolist() == [4, 9]
    with pytest.raises(wb.WorkbenchError, match=r"holds the corpora train\.de-en\.de\.idx"):
        wb.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.bin", bytes(8), r"fairseq has binarized, but a\.idx"),
        ("a.idx", b"TNTIDX\0\0" + bytes(40), "an old fairseq index"),
        ("a.idx", index([4, 9])[:-5], "fairseq index of 2 sentences.*copy it again"),
    ],
)
def test_other_binarized_files_are_named(put, name, content, said):
    with pytest.raises(wb.WorkbenchError, match=said):
        wb.read(put(name, content))


@pytest.mark.parametrize(
    ("columns", "scale", "named"),
    [
        ("onset_s,offset_s", 1, False),
        ("onset_ms,offset_ms", 1000, False),
        ("onset_time,offset_time", 1, False),
        ("seg_start_ms,seg_end_ms", 1000, True),
        ("start,offset", 1, True),
    ],
)
def test_times_keep_their_role_and_their_unit_under_other_names(put, clip, columns, scale, named):
    clip("r.wav", 10)
    rows = f"r.wav,{2 * scale},{3 * scale},a\nr.wav,{5 * scale},{7 * scale},b\n"
    table = put("m.csv", f"file,{columns},text\n{rows}")
    corpus = wb.read(table, time_columns=columns if named else None)
    assert corpus.input_lengths.tolist() == [100, 200]
    assert (corpus.audio(1) == wb.read(table.with_name("r.wav")).audio(0)[80_000:112_000]).all()


@pytest.mark.parametrize(
    ("table", "fix"),
    [
        ("file,start,offset,text\nr.wav,2,3.5,a\n", {"time_columns": "start,offset"}),
        ("file,start,stop,text\nr.wav,2000,3500,a\n", {"unit": "milliseconds"}),
    ],
)
def test_times_that_can_be_read_in_two_ways_are_refused(put, clip, table, fix):
    clip("r.wav", 10)
    with pytest.raises(wb.WorkbenchError, match=f"{next(iter(fix))}="):
        wb.read(put("m.csv", table))
    assert wb.read(put("m.csv", table), **fix).input_lengths.tolist() == [150]


def test_times_within_the_audio_object_cut_the_recording(put, clip):
    clip("r.wav", 10)
    parts = [{"path": "r.wav", "start_time": at, "end_time": 2 * at} for at in (1.0, 2.5)]
    corpus = wb.read(put("m.jsonl", [{"audio": part, "sentence": "a"} for part in parts]))
    assert [len(corpus.audio(i)) for i in (0, 1)] == [16_000, 40_000]
