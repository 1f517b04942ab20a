"""Kaldi matrices, through `read`."""

import gzip
import io
import pickle
import struct
import tracemalloc
from pathlib import Path

import kaldiio
import numpy as np
import pytest

import workbench as wb
from workbench.storage import kaldi


@pytest.fixture
def mixed(tmp_path):
    """One archive with every kind of matrix."""
    rng, path = np.random.default_rng(0), str(tmp_path / "mixed")
    for key, rows, dtype, options in (
        ("FM", 20, np.float32, {}),
        ("DM", 21, np.float64, {}),
        ("CM", 300, np.float32, {"compression_method": 2}),
        ("CM2", 8, np.float32, {"compression_method": 1}),
        ("text", 3, np.float32, {"text": True}),
        ("CM3", 22, np.float32, {"compression_method": 5}),
        ("one_row", 1, np.float32, {"text": True}),
        ("numpy", 4, np.float32, {"write_function": "numpy"}),
        ("empty", 0, np.float32, {}),
    ):
        matrix = {key: rng.normal(10, 3, (rows, 5)).astype(dtype)}
        kaldiio.save_ark(f"{path}.ark", matrix, scp=f"{path}.scp", append=True, **options)
    return dict(kaldiio.load_scp(f"{path}.scp"))


@pytest.mark.parametrize("name", ["mixed.ark", "mixed.scp", "mixed.ark.gz"])
def test_every_kind_matches_kaldiio(tmp_path, put, mixed, name):
    content = (tmp_path / "mixed.ark").read_bytes()
    assert all(b"\0B" + kind + b" " in content for kind in (b"FM", b"DM", b"CM", b"CM2", b"CM3"))
    put("mixed.ark.gz", gzip.compress(content))
    corpus = wb.read(tmp_path / name)
    assert corpus.ids.tolist() == list(mixed)
    for i, expected in enumerate(mixed.values()):
        assert corpus.input_lengths[i] == len(expected)
        assert corpus.features(i).dtype == np.float32
        np.testing.assert_allclose(corpus.features(i), expected, atol=1e-4)


def test_lengths_come_from_headers_alone(tmp_path, mixed, monkeypatch):
    monkeypatch.setattr(kaldi, "_decode", None)
    assert wb.read(tmp_path / "mixed.scp").input_lengths.tolist() == [*map(len, mixed.values())]


@pytest.mark.parametrize(
    ("written", "part"),
    [
        ("[2:4]", np.s_[2:5]),
        ("[2:4,1:2]", np.s_[2:5, 1:3]),
        ("[:,0:0]", np.s_[:, :1]),
        ("[,1:3]", np.s_[:, 1:4]),
        ("[5:11]", np.s_[5:]),
    ],
)
def test_ranges_include_their_ends(archive, put, written, part):
    x = archive("a", [(10, 4)])["u0"]
    corpus = wb.read(put("ranges.scp", f"u a.ark:3{written}\n"))
    assert corpus.input_lengths[0] == len(x[part])
    assert np.array_equal(corpus.features(0), x[part])


@pytest.mark.parametrize("written", ["[4:2]", "[0:20]", "[0:1,0:4]", "[a:b]"])
def test_bad_ranges(archive, put, written):
    archive("a", [(10, 4)])
    with pytest.raises(wb.WorkbenchError, match=r"ranges\.scp, line 1.*range"):
        wb.read(put("ranges.scp", f"u a.ark:3{written}\n"))


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(
    ("values", "message"),
    [(np.ones(3, np.float32), "a vector"), (np.ones(3, np.int32), "integers|a vector")],
)
def test_other_objects_are_named(tmp_path, values, message, text):
    kaldiio.save_ark(str(tmp_path / "a.ark"), {"k": values}, text=text)
    with pytest.raises(wb.WorkbenchError, match=f"key k: .*({message}).*not a matrix"):
        wb.read(tmp_path / "a.ark")


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path, put):
    marker, objects = tmp_path / "unpickled", io.BytesIO()
    np.save(objects, np.array([[Touch(marker)]]))
    put("objects.npy", objects.getvalue())
    for path in (
        put("a.ark", b"k PKL" + pickle.dumps(Touch(marker))),
        put("a.scp", "k objects.npy\n"),
        put("frame.pkl", pickle.dumps(Touch(marker))),
    ):
        with pytest.raises(wb.WorkbenchError, match=r"pickle|object"):
            wb.read(path)
    assert not marker.exists()


@pytest.mark.parametrize("name", ["a.ark", "a.scp"])
def test_truncation_names_file_key_and_offset(tmp_path, archive, put, name):
    archive("a", [(10, 4), (10, 4)])
    corpus = wb.read(tmp_path / name)
    assert corpus.features(1).shape == (10, 4)
    put("a.ark", (tmp_path / "a.ark").read_bytes()[:-1])
    for call in (lambda: wb.read(tmp_path / name), lambda: corpus.features(1)):
        with pytest.raises(wb.WorkbenchError, match=r"u1.*a\.ark is truncated.* offset 181"):
            call()


@pytest.mark.parametrize(
    "header",
    [
        b"FM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1),
        b"FM " + struct.pack("<bibi", 4, 2**20, 4, 80),
        b"FM " + struct.pack("<bibi", 4, -1, 4, -80),
        b"CM " + struct.pack("<ffii", 0, 1, 2**30, 0),
    ],
)
def test_a_header_that_lies_allocates_nothing(put, header):
    put("a.ark", b"k \0B" + header + bytes(64))
    put("utt2num_frames", "k 5\n")
    corpus = wb.read(put("feats.scp", "k a.ark:2\n"))
    tracemalloc.start()
    try:
        with pytest.raises(wb.WorkbenchError, match="offset 2"):
            corpus.features(0)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["WAV", "FLAC", None])
def test_audio_inside_an_archive(tmp_path, kind):
    samples = (np.arange(8000) % 100).astype(np.int16)
    options = {"write_function": "soundfile", "write_kwargs": {"format": kind}} if kind else {}
    clips = {"a": (16_000, samples[:4000]), "b": (16_000, samples)}
    kaldiio.save_ark(str(tmp_path / "wav.ark"), clips, scp=str(tmp_path / "wav.scp"), **options)
    corpus = wb.read(tmp_path)
    assert corpus.input_lengths.tolist() == [23, 48]
    assert np.array_equal(corpus.audio(1) * 32768, samples)
