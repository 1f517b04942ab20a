"""Damaged and oversized files give a corpus or a `WorkbenchError`, and nothing else."""

import contextlib
import gzip
import io
import json
import os

import kaldiio
import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.storage.lines import MAX_LINE_CHARACTERS
from workbench.storage.reading import SMALL_INFLATED_BYTES

pytestmark = pytest.mark.filterwarnings("ignore::workbench.errors.WorkbenchWarning")
reusing_files = settings(
    max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def _archive():
    file, x = io.BytesIO(), np.arange(18, dtype=np.float32).reshape(9, 2)
    for options in (
        *({"compression_method": method} for method in (None, 2, 3, 5)),
        {"text": True},
        {"write_function": "numpy"},
    ):
        kaldiio.save_ark(file, {"k": x}, **options)
    return file.getvalue()


def _audio(kind):
    file = io.BytesIO()
    soundfile.write(file, np.linspace(-1, 1, 40), 16_000, format=kind)
    return file.getvalue()


SOURCE = {"type": "file", "channels": [0], "source": "a.wav"}
SPEED = {"name": "Speed", "kwargs": {"factor": 1.1}}
CUT = {
    "id": "c",
    "start": 0,
    "duration": 0.002,
    "channel": 0,
    "supervisions": [{"start": 0, "text": "hi"}],
    "recording": {"sources": [SOURCE], "transforms": [SPEED]},
}
OUTPUT = {"shape": [2, 9], "text": "ab", "token": "a b", "tokenid": "2 3"}
DOCUMENTS = {
    "data.json": {
        "utts": {"u": {"input": [{"feat": "a.ark:2", "shape": [9, 2]}], "output": [OUTPUT]}}
    },
    "cuts.jsonl": {"id": "m", "tracks": [{"cut": CUT, "offset": 0.5}]},
    "nemo.jsonl": {
        "audio_filepath": "a.wav",
        "offset": 0,
        "duration": 1.5,
        "text": "hi",
        "sr": 8000,
    },
    "columns.json": {"wav": ["a.wav"], "n_frames": [3], "duration": [1.5], "offset": [0]},
    "pairs.jsonl": {"translation": {"en": "a b", "de": "c"}},
    "sound.jsonl": {"input": [{"feat": "a.wav", "filetype": "sound", "shape": [4000, 1]}]},
    "brain.json": {"u": {"wav": {"file": "a.wav", "start": 0, "stop": 20}, "length": 1.5}},
}
SAMPLES = {
    "a.ark": _archive(),
    "a.wav": _audio("WAV"),
    "a.flac": _audio("FLAC"),
    "a.ark.gz": gzip.compress(_archive(), mtime=0),
    "a.scp": b"k a.ark:2[0:3,0:1]\nj a.ark:2\n",
    "segments": b"a r 0 0.001\nb r 0.001 -1 0\n",
    "speech_shape": b"a 398,80\nb 16,80\n",
    "a.csv": b'id,wav,start,end,length,target_len,text\n1,a.wav,0,1,"1,5",2,"a, b"\n',
    "b.tsv": b"/root\na.wav\t40\n",
    "c.tsv": b"x\ta.wav\t1.5\ta b\ny\ta.wav\t2\tc\n",
    "metadata.csv": b"a|b c|d\n",
    "format.data": b"utt:a\tfeat:a.ark:2\tfeat_shape:9,2\ttext:b\n",
    "a.txt": "id\tduration\r\né\t1.5\r\n".encode("utf-16"),
    **{name: json.dumps(document).encode() for name, document in DOCUMENTS.items()},
}
PIECES = st.binary(max_size=4) | st.sampled_from(
    [
        b"\n",
        b"\t",
        b'"',
        b",",
        b"-",
        b" ",
        b"9" * 20,
        b"e99",
        b"nan",
        b"\xff\xff\xff\x7f",
        b"[",
        b":",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


def survives(put, name, content):
    put("a.ark", SAMPLES["a.ark"])
    put("a.wav", SAMPLES["a.wav"])
    put("wav.scp", "r a.wav\n")
    try:
        corpus = wb.read(put(name, content))
    except wb.WorkbenchError as error:
        assert name in str(error)
        return False
    assert set(wb.check(corpus).id) <= set(corpus.ids.tolist())
    for i in np.flatnonzero(corpus.input_lengths < 10_000):
        with contextlib.suppress(wb.WorkbenchError), np.errstate(all="ignore"):
            assert len(corpus.features(i)) <= corpus.input_lengths[i]
        if corpus.texts is not None:
            assert len(corpus.labels(i)) == corpus.target_lengths[i]
    return True


@pytest.mark.parametrize("name", SAMPLES)
def test_the_undamaged_samples_are_read(put, name):
    assert survives(put, name, SAMPLES[name])


@pytest.mark.parametrize("name", SAMPLES)
@reusing_files
@given(data=st.data())
def test_damaged_bytes(put, name, data):
    content = SAMPLES[name]
    for _ in range(data.draw(st.integers(1, 3))):
        at, piece = data.draw(st.integers(0, len(content))), data.draw(PIECES)
        removed = data.draw(st.sampled_from([len(piece), 0, 1, len(content)]))
        content = content[:at] + piece + content[at + removed :]
    survives(put, name, content)


def _with_one_value_changed(data, node):
    if not isinstance(node, dict | list) or data.draw(st.integers(0, 5)) == 5:
        return data.draw(VALUES)
    key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    changed = node.copy()
    changed[key] = _with_one_value_changed(data, node[key])
    return changed


@pytest.mark.parametrize("name", DOCUMENTS)
@reusing_files
@given(data=st.data())
def test_values_of_the_wrong_type(put, name, data):
    survives(put, name, json.dumps(_with_one_value_changed(data, DOCUMENTS[name])))


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_deep_nesting_is_refused(put, name):
    with pytest.raises(wb.WorkbenchError, match="nested beyond the limit"):
        wb.read(put(name, '{"text": ' + "[" * 100_000 + "]" * 100_000 + "}"))


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.txt", "wav.scp"])
def test_an_endless_line_is_refused(put, name):
    with pytest.raises(wb.WorkbenchError, match="line 2: longer than the limit"):
        wb.read(put(name, b"{}\n" + b"x" * (MAX_LINE_CHARACTERS + 1)))


@pytest.mark.parametrize("name", ["a.ark.gz", "a.txt.gz", "a.jsonl.gz"])
def test_a_decompression_bomb_is_refused(put, name):
    member = gzip.compress(b"\n" * (1 << 22))
    with pytest.raises(wb.WorkbenchError, match="inflates past the limit"):
        wb.read(put(name, member * (SMALL_INFLATED_BYTES >> 20)))


def test_a_named_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.jsonl")
    with pytest.raises(wb.WorkbenchError, match="regular file"):
        wb.read(tmp_path / "a.jsonl")
