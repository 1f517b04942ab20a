"""A corpus's summary shows what was taken for what."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import workbench as wb
from workbench.cli import main

CALL = (
    "ID,Duration (ms),offset,Channel,Wave,words\n"
    "u1,500,0,A,calls/call.wav,left side\nu2,250,500,B,calls/call.wav,<b>right</b> \x1b[31mside\n"
)


def rows(corpus):
    lines = repr(corpus).partition("\n  part ")[2].partition("\n  note")[0].splitlines()
    return [re.split(r"  +", line.strip(), maxsplit=2) for line in lines[1:]]


@pytest.fixture
def call(put, clip):
    clip("calls/call.wav", channels=2)
    return put("m.csv", CALL)


def test_each_part_has_its_field_and_the_first_item_s_value(call):
    second = wb.read(call).select([1])
    assert "in item u2" in repr(second)
    assert rows(second) == [
        ["audio", "Wave", "calls/call.wav, from 0.5 s"],
        ["channel", "Channel", "1, counting from 0"],
        ["length", "Duration (ms), in milliseconds", "25 frames, 0.25 s"],
        ["target", "words", "<b>right</b>  [31mside"],
    ]
    page = second._repr_html_()
    assert "Duration (ms), in milliseconds" in page and "&lt;b&gt;right" in page


def test_the_command_has_the_same_as_data_and_takes_a_channel(call, capsys):
    main(["inspect", str(call), "--json", "--channel", "1"])
    parts = json.loads(capsys.readouterr().out)["corpus"]["parts"]
    assert parts[1] == {
        "name": "channel",
        "taken_from": "channel=1",
        "example": "1, counting from 0",
    }


def test_other_formats(tmp_path, put, clip, archive):
    archive("d/feats", [(30, 4)]), put("d/text", "u0 yes\n")
    assert [row[:2] for row in rows(wb.read(tmp_path / "d"))] == [
        ["features", "feats.scp"],
        ["length", "the files' headers"],
        ["target", "text"],
    ]
    assert rows(wb.read(put("a.en", "yes sir\n"), put("a.de", "ja\n"))) == [
        ["input", "the lines of a.en", "yes sir"],
        ["length", "its words", "2 tokens"],
        ["target", "the lines of a.de", "ja"],
    ]
    table = pa.table({"speech": [{"bytes": clip("a.wav").read_bytes()}], "num_samples": [16_000]})
    for name in "ab":
        pq.write_table(table, tmp_path / f"{name}.parquet")
    audio, channel, length, target = rows(wb.read(f"{tmp_path}/*.parquet").select([1]))
    assert audio[1] == "speech" and audio[2].endswith("b.parquet")
    assert channel[1:] == ["nothing names one", "the mean of all"]
    assert (length[1], target) == ("num_samples, in samples at 16,000 Hz", ["target", "nothing"])


def test_it_is_the_same_from_an_index(put, own_cache):
    path = put("m.jsonl", [{"wav": f"{k}.wav", "duration": 1.5, "text": "a"} for k in range(1000)])
    first = repr(wb.read(path))
    assert len(wb.cache.entries()) == 1 and repr(wb.read(path)) == first and rows(wb.read(path))
