"""JSON manifests, Lhotse's among them."""

import json

import numpy as np
import pytest

import workbench as wb
from workbench.storage import reading as storage

RECORDS = [
    {"id": "007", "audio_filepath": "a.wav", "duration": 1.5, "text": "NA"},
    {"id": "b", "audio_filepath": "b.wav", "duration": 2, "text": "né\u2028e"},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.json", LINES.rstrip()),
        ("data.list", LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.json", LINES.encode("utf-16")),
        ("a.json", LINES.replace("1.5", '"1.5"').replace("duration", "Duration")),
        ("a.json", LINES.replace('"id"', '"key"').replace("text", "txt")),
        ("a.json", LINES.replace("}", ', "score": NaN}')),
        ("a.json", json.dumps(RECORDS)),
        ("a.json", {"data": RECORDS}),
        ("a.json", {r["id"]: {"length": r["duration"], "words": r["text"]} for r in RECORDS}),
    ],
)
def test_records_read_the_same_in_any_layout(put, name, content):
    rows = wb.read(put(name, content)).to_frame().iloc[:, :4].values.tolist()
    assert rows == [["007", 150, 2, "NA"], ["b", 200, 4, "né\u2028e"]]


def test_keys_and_types_may_change_late_in_the_file(put, monkeypatch):
    monkeypatch.setattr(storage, "_CHUNK_BYTES", 100)
    records = [{"id": i, "duration": 1} for i in range(40)]
    records[25] = {"id": "x", "duration": "2", "text": "late", "other": [{}]}
    corpus = wb.read(put("a.jsonl", records))
    assert corpus.ids.tolist() == [str(record["id"]) for record in records]
    assert corpus.input_lengths.tolist() == [100] * 25 + [200] + [100] * 14
    assert corpus.texts.tolist() == [""] * 25 + ["late"] + [""] * 14


@pytest.mark.parametrize(
    "line", ['{"duration": 1', "[1]", '{"duration": -1}', '{"duration": true}', '{"text": "x"}']
)
def test_a_bad_line_is_named(put, monkeypatch, line):
    monkeypatch.setattr(storage, "_CHUNK_BYTES", 100)
    with pytest.raises(wb.WorkbenchError, match=r"a\.json, line 41"):
        wb.read(put("a.json", '{"duration": 1}\n\n' * 20 + line))


def test_nemo_offsets(put, clip):
    whole = wb.read(clip("a.wav", 2.0)).audio(0)
    records = [{"audio_filepath": "a.wav", "offset": at, "duration": 0.5} for at in (0, 1.25)]
    corpus = wb.read(put("a.json", records))
    assert corpus.ids.tolist() == ["a.wav", "a.wav@1.25"]
    assert np.array_equal(corpus.audio(0), whole[:8_000])
    assert np.array_equal(corpus.audio(1), whole[20_000:28_000])


def test_wenet_needs_its_audio_for_lengths(put, clip):
    path = put("data.list", [{"key": "k", "wav": "a.wav", "txt": "你好"}])
    with pytest.raises(wb.WorkbenchError, match=r"no length.*a\.wav.*root="):
        wb.read(path)
    clip("a.wav", 1.0)
    assert wb.read(path).to_frame().values.tolist() == [["k", 98, 2, "你好"]]


def test_speechbrain_segments(put, clip):
    whole = wb.read(clip("a.wav", 2.0)).audio(0)
    wav = {"file": "{data_root}/a.wav", "start": 4000, "stop": 12_000}
    corpus = wb.read(put("a.json", {"u": {"wav": wav, "length": 0.5, "words": "HI"}}))
    assert np.array_equal(corpus.audio(0), whole[4_000:12_000])


def cut(path, **changes):
    source = {"type": "file", "channels": [0, 1], "source": str(path)}
    recording = {"id": "r", "sources": [source], "sampling_rate": 16_000, "duration": 2.0}
    said = [{"start": 0.5, "text": "two"}, {"start": 0, "text": "one"}]
    base = {"id": "c", "start": 0.5, "duration": 1.0, "channel": 1, "supervisions": said}
    return base | {"recording": recording | changes}


def test_lhotse_cuts_supervisions_and_recordings(put, clip):
    whole = cut(clip("a.wav", 2.0, channels=2))
    cuts = wb.read(put("cuts.jsonl", [whole]))
    assert cuts.to_frame().values.tolist() == [["c", 100, 7, "one two"]]
    recordings = wb.read(put("x_recordings.jsonl", [whole["recording"]]))
    assert (recordings.input_lengths.tolist(), recordings.texts) == ([200], None)
    part = {"id": "s", "recording_id": "r", "start": 0.5, "duration": 1.0, "channel": 1}
    assert np.array_equal(wb.read(put("x_supervisions.jsonl", [part])).audio(0), cuts.audio(0))
    assert not np.array_equal(cuts.audio(0), recordings.audio(0)[8_000:24_000])


def test_lhotse_padding_and_speed(put, clip):
    fast = cut(
        clip("a.wav", 2.0, channels=2), transforms=[{"name": "Speed", "kwargs": {"factor": 1.1}}]
    )
    padding = {"id": "p", "duration": 0.25, "type": "PaddingCut"}
    tracks = [{"cut": padding, "offset": 0}, {"cut": fast, "offset": 0.25}]
    corpus = wb.read(put("cuts.jsonl", [fast, {"id": "m", "tracks": tracks}]))
    assert corpus.input_lengths.tolist() == [100, 125]
    assert np.array_equal(corpus.audio(1), np.pad(corpus.audio(0), (4000, 0)))
    assert wb.check(corpus).empty


@pytest.mark.filterwarnings("ignore:.*an edge runs through")
def test_noisy_cuts_sound_as_they_do_in_lhotse(tmp_path, clip):
    lhotse = pytest.importorskip("lhotse")
    speech, hum, click = (
        lhotse.Recording.from_file(clip(f"{seed}.wav", seconds, seed=seed)).to_cut()
        for seed, seconds in enumerate([1.0, 0.4, 3.0])
    )
    speech.supervisions = [lhotse.SupervisionSegment("s", "0", 0, 1.0, text="one", speaker="A")]
    noises = lhotse.CutSet([hum, click])
    cuts = [
        speech.mix(hum, 0.3, snr=10),
        speech.pad(1.5, direction="left").mix(click.truncate(offset=1, duration=2), snr=-3),
        speech.mix(hum, 0.8).mix(click, snr=20).truncate(offset=0.1, duration=1.5),
        speech.append(speech.with_id("again")),
        *lhotse.CutSet([speech]).repeat(4).mix(noises, snr=(5, 20), random_mix_offset=True),
    ]
    lhotse.CutSet(cuts).to_file(tmp_path / "cuts.jsonl.gz")
    for corpus in (wb.read(tmp_path / "cuts.jsonl.gz") for _ in ("parsed", "from its index")):
        assert corpus.texts.tolist() == ["one"] * 3 + ["one one"] + ["one"] * 4
        assert set(corpus.columns["speaker"]) == {"A"}
        for i, one in enumerate(cuts):
            assert corpus.audio(i) == pytest.approx(one.load_audio()[0], abs=1e-5)


@pytest.mark.parametrize("wrong", [{"offset": -0.2}, {"snr": 1e9}])
def test_an_impossible_track_is_named_by_its_line(put, clip, wrong):
    plain = cut(clip("a.wav", 2.0, channels=2))
    with pytest.raises(wb.WorkbenchError, match=r"line 1: .*a track's time"):
        wb.read(
            put("cuts.jsonl", [{"id": "m", "tracks": [{"cut": plain}, {"cut": plain} | wrong]}])
        )


def test_what_only_lhotse_can_load_is_planned_but_never_loaded_wrongly(put, clip):
    plain = cut(wav := clip("a.wav", 2.0, channels=2))
    louder = cut(wav, transforms=[{"name": "Volume"}])
    mixed = {"id": "m", "tracks": [{"cut": plain}, {"cut": louder, "offset": 0.5, "snr": 10}]}
    rates = {"source_sampling_rate": 16_000, "target_sampling_rate": 8000}
    by_telephone = cut(wav, transforms=[{"name": "Resample", "kwargs": rates}])
    in_a_room = {"id": "r", "tracks": [{"cut": plain}], "transforms": [{"name": "Reverb"}]}
    corpus = wb.read(put("cuts.jsonl", [mixed, louder, in_a_room, by_telephone]))
    assert corpus.input_lengths.tolist() == [150, 100, 100, 100]
    for i in range(4):
        with pytest.raises(wb.WorkbenchError, match="save_audios"):
            corpus.features(i)


def test_a_bad_cut_is_named_by_line_and_field(put):
    with pytest.raises(wb.WorkbenchError, match=r"cuts\.jsonl, line 2: .*duration"):
        wb.read(put("cuts.jsonl", [cut("a.wav"), cut("a.wav") | {"duration": "long"}]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_lhotse_loads_the_same_samples_and_features(tmp_path, clip):
    lhotse = pytest.importorskip("lhotse")
    whole = lhotse.Recording.from_file(clip("a.wav", 2.0)).to_cut()
    part = whole.truncate(offset=0.5, duration=1.0)
    cuts = [part, part.pad(duration=1.5), part.pad(duration=1.5, direction="both")]
    lhotse.CutSet(cuts).to_file(tmp_path / "cuts.jsonl.gz")
    corpus = wb.read(tmp_path / "cuts.jsonl.gz")
    for i, expected in enumerate(cuts):
        np.testing.assert_allclose(corpus.audio(i), expected.load_audio()[0], atol=1e-6)

    with lhotse.NumpyFilesWriter(tmp_path / "features") as writer:
        stored = whole.compute_and_store_features(lhotse.Fbank(), writer)
    stored = stored.truncate(offset=0.5, duration=1.0)
    lhotse.CutSet([stored]).to_file(tmp_path / "stored.jsonl")
    assert np.array_equal(wb.read(tmp_path / "stored.jsonl").features(0), stored.load_features())
