"""Warnings and errors between processes, and their two wordings."""

import json
import pickle
import subprocess
import warnings

import pytest
import toys
from toys import SMALL

import workbench as wb
from workbench.cli import main
from workbench.messages import Option, Settings, for_command
from workbench.runs.folder import RunFolder
from workbench.runs.records import Record, RecordFile


def test_a_message_keeps_both_wordings_through_wrapping_pickling_and_a_file(tmp_path):
    inner = wb.WorkbenchError("pass ", Option("unit", "seconds"), " or ", Settings({"a.b": "x y"}))
    error = pickle.loads(pickle.dumps(wb.WorkbenchError("root=\udc80 --out: ", inner)))
    records = RecordFile(tmp_path / "records")
    records.append(Record.of("error", error, 3))
    with (tmp_path / "records").open("ab") as file:
        file.write(b'{"version": 1, "lev\n{"version": 1')
    (record,) = records.read_new()
    assert (record.rank, records.read_new()) == (3, [])
    error = record.exception()
    assert str(error) == 'root=\udc80 --out: pass unit="seconds" or set={"a.b": "x y"}'
    assert (
        for_command(error, {"unit"}) == "root=\udc80 --out: pass --unit seconds or --set 'a.b=x y'"
    )
    assert "pass --set data.unit=seconds or" in for_command(error, {"set", "train"})


def test_a_folder_in_use_names_out_as_the_caller_spells_it(tmp_path, speech, capsys):
    config, out = toys.write_config(tmp_path / "toy.json"), tmp_path / "run"
    with RunFolder(out).locked():
        with pytest.raises(wb.WorkbenchError, match=r"choose another out=$"):
            wb.launch(config, train=speech, out=out)
        assert main(["train", str(config), "--train", str(speech), "--out", str(out)]) == 2
    assert capsys.readouterr().err.endswith("choose another --out\n")


def test_a_rank_s_error_is_worded_for_its_caller(tmp_path, speech, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(wb.WorkbenchError, match=r'pass set=\{"device": "cpu"\}'):
        wb.launch(SMALL, train=speech, out=tmp_path / "a", set={"device": "cuda"}).wait()
    train = "train", "tiny-lm", "--out", tmp_path / "b", "--set", "device=cuda"
    done = subprocess.run(toys.command(*train), capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.endswith("pass --set device=cpu\n")


def test_only_real_warnings_reach_the_caller_and_they_arrive_whole(tmp_path, speech):
    class Chatty(toys.Frames):
        def forward(self, inputs, lengths):
            print("warning: only a print")
            warnings.warn("two\nlines", wb.WorkbenchWarning, stacklevel=1)
            return super().forward(inputs, lengths)

    with pytest.warns(wb.WorkbenchWarning) as caught:
        wb.launch(SMALL, train=speech, out=tmp_path, model=Chatty, max_steps=1).wait()
    assert {str(warning.message) for warning in caught} == {"two\nlines"}
    stored = json.loads((tmp_path / "warnings.jsonl").read_text().splitlines()[0])
    assert (stored["version"], stored["level"], stored["rank"]) == (1, "warning", 0)
    with pytest.warns(wb.WorkbenchWarning, match="two\nlines"):
        wb.evaluate(tmp_path, speech, model=Chatty, nproc=2)


def test_inspect_words_its_advice_as_flags_and_leaves_the_user_s_text_alone(put, capsys):
    path = put("a.jsonl", [{"audio_filepath": "my root=/a.wav", "duration": 1.0, "text": "hi"}])
    assert main(["inspect", str(path)]) == 0
    said = capsys.readouterr().out
    assert "loading needs --root" in said and "cannot find my root=/a.wav" in said
    assert "holds it as --root" in said and "loading needs root=" in repr(wb.read(path))
