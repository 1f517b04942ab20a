"""An item gets the channel that its manifest names."""

import json
import warnings

import numpy as np
import pyarrow as pa
import pytest
import soundfile

import workbench as wb

TONES = 300, 900, 1500


@pytest.fixture
def call(tmp_path):
    """Write a second of audio with a tone for each channel."""

    def write(name="call.wav", tones=TONES[:2]):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        times = np.arange(8000)[:, None] / 8000
        soundfile.write(path, 0.4 * np.sin(2 * np.pi * times * np.array(tones)), 8000)
        return path

    return write


def heard(corpus):
    """The tones of each item."""
    spectra = (np.abs(np.fft.rfft(corpus.audio(i), 16_000)) for i in range(len(corpus)))
    return [[tone for tone in TONES if own[tone] > own.max() / 4] for own in spectra]


def table(first, second):
    return (
        "ID,duration,start,stop,channel,wav,words\n"
        f"u1,1.0,0,8000,{first},call.wav,left side\nu2,1.0,0,8000,{second},call.wav,right side\n"
    )


def quietly(path, **options):
    with warnings.catch_warnings(action="error"):
        return wb.read(path, **options)


@pytest.mark.parametrize("sides", ["A B", "a b", "0 1", "1 2", "left right", "L R"])
def test_a_table_names_each_side_of_a_call(put, call, sides):
    call()
    corpus = quietly(put("m.csv", table(*sides.split())))
    assert heard(corpus) == [[300], [900]]
    assert list(map(str, corpus.columns["channel"].tolist())) == sides.split()


def lines(make):
    return [{"duration": 1.0, "text": "a"} | make(channel) for channel in (0, 1)]


OTHER_FORMATS = {
    "nemo.jsonl": lines(lambda k: {"audio_filepath": "call.wav", "channel_selector": k}),
    "listed.jsonl": lines(lambda k: {"audio_filepath": "call.wav", "channel": [k]}),
    "nested.jsonl": lines(lambda k: {"wav": {"file": "call.wav", "channel": k}}),
    "segments.jsonl": [
        {
            "path": "call.wav",
            "segments": [{"start": 0, "end": 1.0, "text": "a", "channel": k} for k in "AB"],
        }
    ],
    "call.stm": "call 1 s 0.0 1.0 left\ncall 2 s 0.0 1.0 right\n",
    "stm": "call A s 0.0 1.0 left\ncall B s 0.0 1.0 right\n",
}


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_other_formats_name_channels(put, call, name):
    call()
    assert heard(quietly(put(name, OTHER_FORMATS[name]))) == [[300], [900]]


def test_kaldi_names_channels_by_recording_or_by_segment(tmp_path, put, call):
    call()
    put("wav.scp", "a call.wav\nb call.wav\n")
    put("reco2file_and_channel", "a call A\nb call B\n")
    assert heard(quietly(tmp_path)) == [[300], [900]]
    put("segments", "u1 b 0 1\nu2 a 0 1\n")
    assert heard(quietly(tmp_path)) == [[900], [300]]
    put("segments", "u1 a 0 1 1\nu2 a 0 1 0\n")
    assert heard(quietly(tmp_path)) == [[900], [300]]


def test_audio_in_a_table_has_its_channel_beside_it(call):
    audio = [{"bytes": call().read_bytes(), "path": None}] * 2
    corpus = quietly(pa.table({"audio": audio, "channel": [1, 0], "text": ["a", "b"]}))
    assert heard(corpus) == [[900], [300]]


def test_a_number_that_could_count_from_0_or_1_is_refused(put, call):
    call()
    path = put("m.csv", table(1, 1))
    with pytest.raises(wb.WorkbenchError, match=r'from 0 or 1.*channel="from 1"'):
        wb.read(path)
    assert heard(quietly(path, channel="from 1")) == [[300], [300]]
    assert heard(quietly(path, channel="from 0")) == [[900], [900]]
    with pytest.raises(wb.WorkbenchError, match=r'be their number.*channel="mean"'):
        wb.read(put("m.csv", table(2, 2)))
    with pytest.raises(wb.WorkbenchError, match="has a channel 0"):
        wb.read(put("m.csv", table(0, 1)), channel="from 1")


def test_the_caller_overrules_the_manifest(tmp_path, put, call):
    call()
    path = put("m.csv", table("A", "B"))
    assert heard(quietly(path, channel=1)) == [[900], [900]]
    assert heard(quietly(path, channel="mean")) == [[300, 900]] * 2
    assert heard(quietly(tmp_path, channel="0")) == [[300]]
    with pytest.raises(wb.WorkbenchError, match="unknown channel 'first'"):
        wb.read(path, channel="first")


def test_clips_that_were_cut_from_their_channels_are_taken_whole(put, call):
    call(tones=[1500])
    for sides in ("A", "B"), (1, 1), ("news", "sport"):
        assert heard(quietly(put("m.csv", table(*sides)))) == [[1500], [1500]]


@pytest.mark.parametrize("name", ["channel", "side", "channels"])
def test_mono_and_stereo_files_in_one_manifest(put, call, name):
    call(), call("mono.wav", [1500])
    rows = f"wav,{name}\nmono.wav,B\ncall.wav,A\ncall.wav,B\nmono.wav,B\n"
    assert heard(quietly(put("m.csv", rows))) == [[1500], [300], [900], [1500]]


def test_a_count_of_channels_names_none(put, call):
    call()
    assert heard(quietly(put("m.csv", "wav,channels\ncall.wav,2\n"))) == [[300, 900]]


def test_what_is_no_channel_is_named_beside_stereo(put, call):
    call()
    with pytest.raises(wb.WorkbenchError, match=r'channel holds agent, caller.*channel="mean"'):
        wb.read(path := put("m.csv", table("agent", "caller")))
    assert heard(quietly(path, channel="mean")) == [[300, 900]] * 2


def test_a_file_for_each_channel_is_refused_until_one_is_chosen(tmp_path, put, call):
    call("a0.wav", [300]), call("my a1.wav", [900])
    put("wav.scp", "a a0.wav my a1.wav\n"), put("text", "a hi\n")
    with pytest.raises(wb.WorkbenchError, match=r"wav\.scp has several columns.*channel="):
        wb.read(tmp_path)
    assert heard(quietly(tmp_path, channel=1)) == [[900]]
    path = put("m.jsonl", [{"audio_filepath": ["a0.wav", "my a1.wav"], "duration": 1.0}])
    with pytest.warns(wb.WorkbenchWarning, match="can be planned but not loaded"):
        corpus = wb.read(path)
    with pytest.raises(wb.WorkbenchError, match="audio_filepath has several columns"):
        corpus.audio(0)
    assert heard(quietly(path, channel=0)) == [[300]]


def test_a_cut_of_some_channels_does_not_get_all(put, call):
    call(tones=TONES)
    source = {"type": "file", "channels": [0, 1, 2], "source": "call.wav"}
    cut = {"id": "c", "duration": 1, "type": "MultiCut", "recording": {"sources": [source]}}
    path = put("cuts.jsonl", json.dumps(cut | {"channel": [0, 2]}))
    with pytest.raises(wb.WorkbenchError, match="only some channels"):
        wb.read(path).audio(0)
    assert heard(wb.read(put("cuts.jsonl", json.dumps(cut | {"channel": [0, 1, 2]})))) == [[*TONES]]


def test_the_two_sides_of_a_call_are_no_duplicates(put, clip):
    clip("call.wav", channels=2)
    corpus = wb.read(put("m.csv", "wav,channel,text\ncall.wav,A,hello\ncall.wav,B,good day\n"))
    assert corpus.ids.tolist() == ["call.wav#0", "call.wav#1"]
    assert wb.check(corpus).empty


@pytest.mark.parametrize(("field", "value"), [("channel", "agent"), ("speaker_channel", "1")])
def test_stereo_is_not_averaged_unasked_beside_a_field_of_channels(put, clip, field, value):
    clip("mono.wav"), clip("stereo.wav", channels=2)
    table = put("m.csv", f"wav,{field},text\nmono.wav,{value},a\nstereo.wav,{value},b\n")
    with pytest.raises(wb.WorkbenchError, match=f"{field} holds {value}"):
        wb.read(table)
