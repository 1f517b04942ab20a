"""The same two utterances, as other corpora and toolkits lay them out."""

import json

import numpy as np
import pytest

import workbench as wb

SAID = "the quick brown fox jumps over the lazy dog"
QUOTED = f'"He said, {SAID}'
ITEMS = (("a", 3.25, SAID), ("b", 4.5, QUOTED))


def rows(template, head=""):
    return head + "".join(
        template.format(id=name, s=s, ms=int(s * 1000), n=int(s * 16_000), text=text) + "\n"
        for name, s, text in ITEMS
    )


def records(make):
    return [make(*item) for item in ITEMS]


def by_column(column):
    return {"wav": column(["a.wav", "b.wav"]), "duration": column([3.25, 4.5])}


def espnet(name, seconds, _text, shape=lambda seconds: [int(seconds * 100), 80], **more):
    return {"utt": name, "input": [{"feat": "absent.h5:1", "shape": shape(seconds), **more}]}


def is_the_pair(corpus):
    return corpus.unit == "frames" and corpus.input_lengths.tolist() in ([325, 450], [323, 448])


WITHOUT_AUDIO = {
    "fleurs.tsv": rows("1548\t{id}.wav\t{text}\t{text}\t{n}\tMALE"),
    "flashlight.lst": rows("{id} {id}.flac {ms}.0 {text}"),
    "format.data": rows("utt:{id}\tfeat:{id}.wav\tfeat_shape:{s}\ttext:{text}"),
    "headless.csv": rows("{id}.wav,{s}"),
    "avhubert.tsv": rows("{id}\t{id}.mp4\t{id}.wav\t75\t{n}", "/\n"),
    "speakers.tsv": rows("{id}.wav\t{n}\tspeaker", "audio\n"),
    "s2st.tsv": rows("{id}\t{id}.wav\t{n}", "id\tsrc_audio\tsrc_n_frames\n"),
    "deepspeech.csv": "wav_filename,wav_filesize\na.wav,104044\nb.wav,144044\n",
    "minutes.csv": f"Duration (min)\n{3.25 / 60}\n{4.5 / 60}\n",
    "with_units.csv": rows("{s} s", "clip_duration\n"),
    "timedelta.csv": rows("0 days 00:00:0{s}", "duration\n"),
    "spans.csv": "file,Start (ms),End (ms)\nr.wav,100,3350\nr.wav,0,4500\n",
    "48k.csv": "n_frames,duration\n156000,3.25\n216000,4.5\n",
    "20ms.csv": "wav,n_frames,duration\na.wav,162,3.25\nb.wav,225,4.5\n",
    "utt2dur.3": rows("{id} {s}"),
    "segments.1": rows("{id} r 0 {s}"),
    "speech_shape": rows("{id} {n},16"),
    "feats_shape": "a 325\nb 450\n",
    "paddle.jsonl": records(lambda name, s, _: {"feat": f"{name}.wav", "feat_shape": [s]}),
    "espnet.jsonl": records(espnet),
    "sound.json": {
        "utts": {
            item[0]: espnet(*item, lambda s: [int(s * 16_000), 6], filetype="sound.hdf5")
            for item in ITEMS
        }
    },
    "flat.json": {"utts": {"a": {"ilen": "325", "olen": "2"}, "b": {"ilen": "450", "olen": "3"}}},
    "lists.json": by_column(list),
    "pandas.json": by_column(lambda values: dict(enumerate(values))),
    "durations.json": {"a": 3.25, "b": 4.5},
    "wrapped.json": {"about": {"v": 1}, "data": records(lambda _, s, __: {"duration": s})},
}


@pytest.mark.parametrize("name", WITHOUT_AUDIO)
def test_lengths_are_found_without_the_audio(put, name):
    assert is_the_pair(wb.read(put(name, WITHOUT_AUDIO[name])))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", rows("{id}|1 raw|{text}")),
        ("metadata.csv", rows("{id}|{text}", "id|text\n")),
        ("transcripts.txt", rows("{id}\t{text}")),
        ("manifest.tsv", rows("{id}\twavs/{id}.wav\t{text}")),
        ("manifest.csv", rows("wavs/{id}.wav|8419|{text}")),
        ("manifest.json", records(lambda name, _, text: {"wav": f"{name}.wav", "answer": text})),
    ],
)
def test_a_folder_is_read_through_its_one_list(tmp_path, put, clip, name, content):
    for stem, seconds, _ in ITEMS:
        clip(f"wavs/{stem}.wav", seconds)
    put(name, content)
    corpus = wb.read(tmp_path)
    assert is_the_pair(corpus)
    assert corpus.texts.tolist() == [SAID, QUOTED]
    assert len(corpus.features(1)) == 448


def test_a_bare_length_in_milliseconds_needs_its_audio_or_its_unit(put, clip):
    path = put("m.tsv", rows("{id}.wav\t{ms}\t{text}", "path\tlength\ttext\n"))
    with pytest.raises(wb.WorkbenchError, match="cannot tell the unit of length"):
        wb.read(path)
    assert is_the_pair(wb.read(path, unit="ms"))
    for stem, seconds, _ in ITEMS:
        clip(f"{stem}.wav", seconds)
    assert is_the_pair(wb.read(path))


def test_guessed_columns_are_stated_and_doubtful_ones_refused(put):
    assert "taken as path, length" in repr(wb.read(put("a.csv", "a.wav,1.5\n")))
    with pytest.raises(
        wb.WorkbenchError, match="no header, and its columns could mean several things"
    ):
        wb.read(put("b.csv", "a.wav,0.5,1.5,hello there\n"))


def test_offsets_share_the_unit_of_their_lengths(put, clip):
    whole = wb.read(clip("a.wav", 2.0)).audio(0)
    corpus = wb.read(put("a.csv", "wav,offset,duration_ms\na.wav,500,250\n"))
    assert np.array_equal(corpus.audio(0), whole[8_000:12_000])


def test_a_stand_in_transcript_says_nothing_about_the_unit(put):
    with pytest.raises(wb.WorkbenchError, match="cannot tell the unit"):
        wb.read(put("a.jsonl", [{"duration": 1800, "text": "-"}]))


def test_slow_chinese_in_frames_is_not_taken_for_milliseconds(put):
    path = put("a.csv", "wav,length,text\na.wav,700,广州市房地产中介协会分析\n")
    assert wb.read(path).input_lengths.tolist() == [700]


def test_one_record_with_nested_values(put):
    path = put("a.json", json.dumps({"wav": "a.wav", "duration": 3, "about": {"a": 1}}))
    assert wb.read(path).input_lengths.tolist() == [300]


def test_a_folder_with_several_manifests_asks_which(tmp_path, put):
    put("train_cuts.jsonl", [{"id": "a", "type": "MonoCut", "duration": 1}])
    assert wb.read(tmp_path).input_lengths.tolist() == [100]
    put("dev_cuts.jsonl", "")
    with pytest.raises(wb.WorkbenchError, match=r"dev_cuts\.jsonl, train_cuts\.jsonl; name one"):
        wb.read(tmp_path)


def test_a_list_of_shards_is_not_read_as_sentences(put):
    with pytest.raises(wb.WorkbenchError, match=r"line 1: cannot find shards/000\.tar"):
        wb.read(put("data.list", "shards/000.tar\nshards/001.tar\n"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "Go home now.\tGeh heim.\n"),
        ("a.tsv", "en\tde\nGo home now.\tGeh heim.\n"),
        ("a.csv", "source,target,length\nGo home now.,Geh heim.,3\n"),
        ("a.jsonl", [{"translation": {"en": "Go home now.", "de": "Geh heim."}}]),
    ],
)
def test_sentence_pairs_in_one_file(put, name, content):
    frame = wb.read(put(name, content)).to_frame().iloc[:, :5]
    assert frame.values.tolist() == [["0", 3, 2, "Go home now.", "Geh heim."]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("text", "u1 play it\nu2 song.mp3, please\n"),
        ("a.txt", "play it\nsong.mp3, please\n"),
        ("a.txt", "play it\rsong.mp3, please\r"),
        ("a.jsonl", [{"text": "play it"}, {"text": "song.mp3, please"}]),
    ],
)
def test_sentences_for_a_language_model(put, name, content):
    put("utt2spk", "u1 s\nu2 s\n")
    assert wb.read(put(name, content)).sentences.tolist() == ["play it", "song.mp3, please"]


def test_a_json_vocabulary_keeps_its_ids(put):
    tokenizer = wb.Tokenizer.load(put("vocab.json", {"a": 2, "<unk>": 0, "|": 1, "b": 3}))
    assert tokenizer.encode("ab a") == [2, 3, 1, 2]
    with pytest.raises(wb.WorkbenchError, match="without a gap"):
        wb.Tokenizer.load(put("vocab.json", {"a": 2}))
