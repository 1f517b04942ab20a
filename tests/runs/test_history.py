"""What a run's folder says of it: data seen, skips, TensorBoard, and the list of runs."""

import math
import shutil
import sys
from pathlib import Path

import pytest
import toys
from run_folders import log, write_run
from toys import SMALL

import workbench as wb
from workbench.cli import main
from workbench.runs.folder import RunFolder


def crash_after(path, step):
    """Leave the folder as a kill would: with rows that no checkpoint covers."""
    for later, file in RunFolder(path).checkpoints().items():
        if later > step:
            file.unlink()


def test_data_seen_is_the_corpus_once_an_epoch_across_resumes_thin_logs_and_lfr(tmp_path, speech):
    keys = {"log_every": 4, "checkpoint_every": 3, "features.lfr": (3, 3), "keep_checkpoints": 9}
    keys |= {"model.encoder.subsampling_filters": [16]}
    toys.train(SMALL, tmp_path, keys | {"max_steps": 5}, train=speech)
    assert wb.Run(tmp_path).resumed_from == 0
    crash_after(tmp_path, 3)
    corpus = toys.train(SMALL, tmp_path, keys, train=speech).job.corpus
    run = wb.Run(tmp_path)
    metrics = run.metrics()
    assert metrics["hours_seen"].iloc[-1] == pytest.approx(2 * corpus.hours)
    assert (metrics[["step", "seconds", "hours_seen"]].diff().dropna() > 0).all().all()
    assert run.resumed_from == 3


def test_a_released_run_goes_on_counting_where_it_was(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "stored_run_1", tmp_path / "run")
    speech, before = toys.write_speech(tmp_path / "data"), wb.Run(folder).metrics()["hours_seen"]
    assert wb.Run(folder).resumed_from is None
    assert wb.Run(folder).metrics().notna().any().all()  # an empty column would upset dropna()
    toys.train(folder / "config.json", folder, {"max_steps": 22}, train=speech)
    frames = wb.Run(folder).metrics()["hours_seen"].diff().dropna() * 360_000
    assert len(before) == 20 and frames.between(10, 200).all() and len(frames) == 21


def test_a_fallback_to_an_older_checkpoint_is_what_it_resumed_from(tmp_path, speech):
    toys.train(SMALL, tmp_path, {"max_steps": 4, "checkpoint_every": 2}, train=speech)
    RunFolder(tmp_path).checkpoint(4).write_bytes(b"")
    with pytest.warns(wb.WorkbenchWarning, match="damaged"):
        toys.train(SMALL, tmp_path, {"max_steps": 3}, train=speech)
    assert wb.Run(tmp_path).resumed_from == 2


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_skipped_updates_are_counted_up_to_the_last(tmp_path, speech):
    class Shaky(toys.Frames):
        calls = 0

        def loss(self, batch):
            self.calls += 1
            scale = math.nan if self.calls % 5 in (0, 3) and self.calls <= 20 else 1
            return self.output(batch.inputs).square().mean() * scale, 1

    toys.train(SMALL, tmp_path, {"max_steps": 20, "dry_run": False}, train=speech, model=Shaky)
    run = wb.Run(tmp_path)
    assert (run.skipped, run.progress) == (8, 1)
    assert run.metrics()["loss"].notna().tolist() == [True] * 12
    assert [row["step"] for row in RunFolder(tmp_path).read_metrics() if "loss" not in row] == [20]


def scalars(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return {
        tag: [(event.step, event.value) for event in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


@pytest.mark.filterwarnings("ignore:the best valid.wer so far")
def test_tensorboard_has_each_value_once_across_resumes(tmp_path, speech):
    pytest.importorskip("tensorboard")
    keys, data = {"checkpoint_every": 2, "valid_steps": 3}, {"train": speech, "valid": speech}
    toys.train(SMALL, tmp_path, keys | {"max_steps": 2}, **data)
    assert not (tmp_path / "tensorboard").exists()
    toys.train(SMALL, tmp_path, keys | {"max_steps": 5, "tensorboard": True}, **data)
    crash_after(tmp_path, 4)
    toys.train(SMALL, tmp_path, keys | {"max_steps": 7, "tensorboard": True}, **data)
    found, metrics = scalars(tmp_path / "tensorboard"), wb.Run(tmp_path).metrics().set_index("step")
    for tag in ("train/loss", "train/seconds", "train/hours_seen", "valid/wer"):
        known = metrics[tag.removeprefix("train/")].dropna()
        assert found[tag] == [(step, pytest.approx(value)) for step, value in known.items()]
    assert len(found["train/loss"]) == 7 and len(found["valid/wer"]) == 4


def test_without_tensorboard_the_launch_says_how_to_install_it(tmp_path, speech, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(wb.WorkbenchError, match=r'pip install "\.\[tensorboard\]"'):
        wb.launch(SMALL, train=speech, out=tmp_path / "run", tensorboard=True)
    assert not (tmp_path / "run").exists()


def test_the_list_has_each_runs_state_scores_and_differing_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(wb.WorkbenchError, match="there is no folder"):
        wb.Run.list()
    Path("runs/notes").mkdir(parents=True)
    assert wb.Run.list().empty
    log(write_run("runs/a-10", [3, 2]), 2, skipped=1, **{"valid/wer": 12.5})
    write_run("runs/a-2", state="running", identity={"seed": "7"})
    going = write_run("runs/sweep/b", [1], "running", nproc=4)
    write_run("runs/broken").config.write_text("{")
    with going.locked(), pytest.warns(wb.WorkbenchWarning, match="cannot read.*broken"):
        table = wb.Run.list()
    assert table["state"].to_dict() == {
        "runs/a-2": "failed",
        "runs/a-10": "finished",
        "runs/broken": "unreadable",
        "runs/sweep/b": "running",
    }
    assert table.index[0] == "runs/a-2" and table.loc["runs/sweep/b", "ranks"] == 4
    row = table.loc["runs/a-10", ["model", "updates", "skipped", "loss", "valid/wer", "settings"]]
    assert row.tolist() == ["ctc", 2, 1, 2, 12.5, "seed=0"]
    assert "seed=7" in table._repr_html_() and len(wb.Run.list("runs/a-10")) == 1


def test_the_list_names_many_settings_on_a_line_of_their_own(tmp_path):
    keys = ["seed", "clip", "accumulate", "precision", "optimizer.kind", "schedule.lr_max"]
    write_run(tmp_path / "a", [1], identity={"model.lora": "null"})
    other = dict.fromkeys(keys, "<i>") | {"model.lora.rank": "8"}
    record = write_run(tmp_path / "b", [2], identity=other).record
    record.write_text(record.read_text().replace('"model.lora": "null",', ""))
    table = wb.Run.list(tmp_path)
    first, second = table["settings"]
    assert "model.lora=null" in first and "model.lora.rank=8" in second
    assert all(f"{key}=<i>" in second for key in keys)
    shown = table.sort_values("loss")._repr_html_()
    assert shown.count("colspan") == 2 and "<i>" not in shown
    assert "colspan" not in table[["loss"]]._repr_html_()


def test_the_command_prints_the_list(tmp_path, capsys):
    assert main(["runs", str(tmp_path)]) == 0 and "no runs" in capsys.readouterr().out
    log(write_run(tmp_path / "a", [3], "stopped"), 1, **{"valid/wer": 12.5})
    assert main(["runs", str(tmp_path)]) == 0
    names, values = (line.split() for line in capsys.readouterr().out.splitlines())
    row = dict(zip(names, values, strict=False))
    assert (row["state"], row["valid/wer"]) == ("stopped", "12.5")
