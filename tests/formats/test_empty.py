"""A file that gives no items is an error, in any format."""

import containers
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import workbench as wb

EMPTY = {
    "wav.scp": "",
    "d/wav.scp": "\n\n",
    "feats.scp": "",
    "utt2dur": "",
    "feats.ark": "",
    "speech_shape": "",
    "data.json": '{"utts": {}}',
    "a.jsonl": "",
    "a.csv": "id,wav,duration,text\n",
    "a.tsv": "source\ttarget\n",
    "a.stm": ";; a comment\n",
    "a.yaml": "[]",
    "a.txt": "",
    "a.tar": bytes(10240),
}


@pytest.mark.parametrize("name", EMPTY)
def test_alone(name, put):
    with pytest.raises(wb.WorkbenchError, match=name):
        wb.read(put(name, EMPTY[name]))


@pytest.mark.parametrize("name", [name for name in EMPTY if name != "a.tar"])
def test_among_others(name, put):
    with pytest.raises(wb.WorkbenchError, match=name):
        wb.read([put("good/utt2dur", "a 1\n"), put(name, EMPTY[name])])


def test_folders_tables_and_parallel_text(put, tmp_path):
    table = pa.table({"text": pa.array([], pa.string())})
    pq.write_table(table, tmp_path / "a.parquet")
    frame = pd.DataFrame({"id": [], "duration": []})
    for source in (put("d/wav.scp", "").parent, frame, table, tmp_path / "a.parquet"):
        with pytest.raises(wb.WorkbenchError, match="no items"):
            wb.read(source)
    with pytest.raises(wb.WorkbenchError, match=r"b\.en is empty"):
        wb.read([put("a.en", "yes"), put("b.en", "")], [put("a.de", "ja"), put("b.de", "")])


def test_an_empty_shard_among_others_is_named(tmp_path):
    containers.webdataset(tmp_path), containers.write_tar(tmp_path / "shard-003.tar", {})
    with pytest.warns(wb.WorkbenchWarning, match=r"no items in shard-003\.tar"):
        containers.assert_whole(wb.read(tmp_path))


def test_transcripts_without_an_input_are_not_left_out_in_silence(tmp_path, put, clip):
    clip("a.wav"), put("wav.scp", "a a.wav\n"), put("text", "a yes\nb no\nc no\n")
    with pytest.warns(wb.WorkbenchWarning, match="3 lines, but only 1 items have an input"):
        assert len(wb.read(tmp_path)) == 1
