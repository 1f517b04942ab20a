import errno
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import toys
from toys import SMALL

import workbench as wb
from workbench.runs import checkpoints
from workbench.runs.folder import RunFolder
from workbench.runs.records import Tail


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    weight = torch.load(path)["model"]["output.weight"].numpy().tobytes()
    content[content.index(weight)] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [flip_a_bit, lambda p: p.write_bytes(b""), lambda p: p.write_bytes(p.read_bytes()[:999])],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, speech, damage):
    toys.train(SMALL, tmp_path / "whole", train=speech)
    toys.train(SMALL, tmp_path / "run", {"max_steps": 4, "checkpoint_every": 2}, train=speech)
    damage(tmp_path / "run/checkpoints/step-000000004.pt")
    with pytest.warns(wb.WorkbenchWarning, match="4.pt is damaged.*back to step-000000002"):
        toys.train(SMALL, tmp_path / "run", train=speech)
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "run")
    assert wb.Run(tmp_path / "run").metrics()["step"].is_monotonic_increasing


def test_a_run_without_a_sound_checkpoint_does_not_quietly_start_again(tmp_path, speech):
    toys.train(SMALL, tmp_path, {"max_steps": 1}, train=speech)
    (tmp_path / "checkpoints/step-000000001.pt").write_bytes(b"junk")
    with pytest.raises(wb.WorkbenchError, match="no earlier checkpoint loads"):
        toys.train(SMALL, tmp_path, train=speech)
    with pytest.raises(wb.WorkbenchError, match="no checkpoint left"):
        toys.train(SMALL, tmp_path, train=speech)


def test_a_full_disk_loses_nothing(tmp_path, speech, monkeypatch):
    toys.train(SMALL, tmp_path, {"max_steps": 3, "checkpoint_every": 1}, train=speech)
    before = contents(tmp_path / "checkpoints")
    one = toys.training(SMALL, tmp_path, {"checkpoint_every": 1}, train=speech)

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(wb.WorkbenchError, match="No space left on device"):
        one.run()
    assert contents(tmp_path / "checkpoints") == before


def test_a_write_that_fails_halfway_is_reported_plainly(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        with pytest.raises(wb.WorkbenchError, match=r"cannot write.*File too large"):
            checkpoints.save(tmp_path / "big.pt", {"model": {"w": torch.zeros(3 * 10**6)}})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0, now 1"),
        ({"model.encoder.width": 8}, "model.encoder.width was 16, now 8"),
        ({"batching.budget": 300}, r"the strategy was Balanced\(200\), now Balanced\(300\)"),
        ({"data.subset": list(range(30))}, "the corpus was 40 items.*now 30 items"),
    ],
)
def test_a_different_run_is_refused_by_name(tmp_path, speech, change, named):
    toys.train(SMALL, tmp_path, {"max_steps": 1}, train=speech)
    before = contents(tmp_path)
    with pytest.raises(wb.WorkbenchError, match=named):
        toys.train(SMALL, tmp_path, change, train=speech)
    assert contents(tmp_path) == before


def test_a_run_and_its_data_can_move(tmp_path, speech):
    toys.train(SMALL, tmp_path / "old", {"max_steps": 2}, train=speech)
    shutil.move(tmp_path / "old", tmp_path / "new")
    moved = shutil.copytree(speech, tmp_path / "data")
    config = tmp_path / "new/config.json"
    assert toys.train(config, tmp_path / "new", {"max_steps": 3}, train=moved).model.updates == 3


def test_someone_elses_files_are_not_overwritten(tmp_path, speech):
    config = toys.write_config(tmp_path / "config.json")
    with pytest.raises(wb.WorkbenchError, match=r"would overwrite its config\.json"):
        toys.train(config, tmp_path, train=speech)


def test_two_runs_cannot_share_a_folder(tmp_path, speech):
    with RunFolder(tmp_path).locked(), pytest.raises(wb.WorkbenchError, match="in use by another"):
        wb.launch(SMALL, train=speech, out=tmp_path)
    assert not (tmp_path / "config.json").exists()


def test_formats_from_a_later_release_are_refused(tmp_path, trained):
    folder = shutil.copytree(trained, tmp_path / "run")
    last = max((folder / "checkpoints").iterdir())
    torch.save(torch.load(last) | {"version": 99}, last)
    with pytest.raises(wb.WorkbenchError, match="format version 99"):
        wb.load_model(folder)
    (folder / "run.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(wb.WorkbenchError, match="format version 99"):
        wb.Run(folder)


def test_a_stored_run_of_format_1_still_opens_and_resumes(tmp_path):
    """That folder is never regenerated: a later release has to read it as it is."""
    folder = shutil.copytree(Path(__file__).parent / "stored_run_1", tmp_path / "run")
    speech = toys.write_speech(tmp_path / "data")
    assert len(wb.Run(folder).metrics()) == 20
    assert wb.evaluate(folder, speech).scores["wer"] < 50
    resumed = toys.train(folder / "config.json", folder, {"max_steps": 22}, train=speech)
    assert resumed.model.updates == 22 and len(wb.Run(folder).metrics()) == 22


def test_a_followed_file_gives_each_whole_line_once_and_starts_again_if_replaced(tmp_path):
    path = tmp_path / "rows.jsonl"
    tail = Tail(path)
    assert tail.new_lines() == []
    path.write_bytes(b"one\ntw")
    assert tail.new_lines() == [b"one"]
    path.write_bytes(b"one\ntwo\n")
    assert tail.new_lines() == [b"two"] and tail.new_lines() == []
    path.write_bytes(b"another\nfile\n")
    assert tail.new_lines() == [b"another", b"file"]
