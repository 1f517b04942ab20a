"""What a launched run tells its user, and going on with it."""

import contextlib
import json
import math
import os
import shutil
import signal
import sys
import types
import warnings
from pathlib import Path

import pytest
import torch
import toys
from run_folders import RELEASED, log, write_run
from toys import SMALL, until

import workbench as wb
from workbench.launching.starting import Follower, stored_arguments
from workbench.runs import output
from workbench.runs.folder import Launch
from workbench.runs.records import Crash

ENDLESS = {"epochs": 100_000, "keep_epochs": 0, "dry_run": False}


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_launch_holds_its_new_folder_while_it_reads_and_frees_it_if_refused(monkeypatch):
    def overtaken(config, folder, train=None, **_):
        if train:
            with pytest.raises(wb.WorkbenchError, match="toy-2"):
                wb.launch(config)
        raise wb.WorkbenchError(folder.path.name)

    monkeypatch.setattr("workbench.launching.starting.prepare", overtaken)
    with pytest.raises(wb.WorkbenchError, match="toy-1"):
        wb.launch(SMALL, train="any")
    assert not list(Path("runs").iterdir())


def test_a_launch_under_torchrun_is_refused(monkeypatch):
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"):
        monkeypatch.setenv(name, "2")
    with pytest.raises(wb.WorkbenchError, match=r"each of torchrun's.*-m workbench train"):
        wb.launch(SMALL)


@pytest.mark.filterwarnings("ignore:the run.s batches")
def test_the_same_launch_again_says_what_else_there_is_and_a_fresh_handle_resumes(speech):
    corpus = wb.read(speech)
    options = {"train": corpus, "strategy": wb.Balanced(300), "set": ENDLESS}
    toys.train(SMALL, "runs/toy-1", ENDLESS | {"max_steps": 3, "seed": 1}, train=corpus)
    toys.train(SMALL, "runs/toy-2", **options | {"set": ENDLESS | {"max_steps": 2}})
    with pytest.warns(wb.WorkbenchWarning) as caught:
        new = wb.launch(SMALL, **options)
    with contextlib.ExitStack() as stack:
        stack.callback(new.stop)
        said = str(caught[-1].message)
        assert "a new run, from update 1, in runs/toy-3. The stopped run in runs/toy-2" in said
        assert "saved up to update 2" in said and said.endswith('out="runs/toy-2"')
        assert said in new.warnings and new.resumed_from == 0 and caught[-1].filename == __file__
        with pytest.raises(wb.WorkbenchError, match="still going; stop"):
            new.resume()

        old = wb.Run("runs/toy-2")
        with pytest.raises(wb.WorkbenchError, match=r"given objects.*resume\(train=\.\.\.\)"):
            old.resume()
        with pytest.raises(wb.WorkbenchError, match="did you mean 'max_steps'"):
            old.resume(steps=4)
        with pytest.warns(wb.WorkbenchWarning, match=r"still going.*'runs/toy-3'\)\.stop\(\)"):
            assert old.resume(train=corpus, max_steps=4) is old
        stack.callback(old.stop)
    assert old.wait().resumed_from == 2 and old.plan.strategy == wb.Balanced(300)


def test_a_fresh_handle_resumes_a_run_on_paths_without_arguments(speech):
    toys.train(SMALL, "run", {"max_steps": 2}, train=speech, valid=speech)
    config = json.loads(Path("run/config.json").read_text())
    Path("run/config.json").write_text(json.dumps(config | {"max_steps": 4}))
    run = wb.Run("run").resume().wait()
    assert (run.state, run.resumed_from) == ("finished", 2)
    assert run.metrics().dropna(subset="valid/wer")["step"].tolist() == [2, 4]


def test_a_handle_resumes_from_another_working_folder_but_not_once_the_run_is_moved(
    speech, monkeypatch
):
    Path("data").symlink_to(speech)
    toys.write_config(Path("toy.json"))
    keys = {"dry_run": False, "clip": 1, "allow_changed_code": True}
    run = wb.launch("toy.json", train="data", model=toys.Frames, max_steps=2, set=keys, out="a/run")
    run.wait()
    monkeypatch.chdir("a")
    assert run.resume(set={"max_steps": 3}).wait().metrics()["step"].tolist() == [1, 2, 3]
    lifted = run.resume(max_steps=None).wait()
    assert lifted.metrics()["step"].max() == 2 * lifted.plan.steps > 3
    assert json.loads(Path("run/config.json").read_text())["clip"] == 1
    with pytest.raises(wb.WorkbenchError, match="code has changed"):
        run.resume(model=toys.Witness)
    Path("run").rename("moved")
    with pytest.raises(wb.WorkbenchError, match="no longer in"):
        run.resume()
    assert not Path("run").exists()


def test_a_moved_run_finds_its_cost_model():
    folder = write_run("run", [1], "stopped")
    config = json.loads(folder.config.read_text())
    folder.config.write_text(json.dumps(config | {"batching": {"budget": 9, "cost": "/gone.json"}}))
    shutil.copy(RELEASED / "cost.json", folder.cost)
    batching = stored_arguments(folder, {"train": "path"})["config"].batching
    assert batching["cost"] == str(folder.cost)


def test_a_fresh_handle_names_all_that_it_lacks():
    folder = write_run("run", [1], "stopped", identity={"the model's code": "Mine with digest 0"})
    folder.write_launch(Launch(objects=("valid", "strategy")))
    with pytest.raises(wb.WorkbenchError, match=r"\(train=\.+, valid=\.+, model=\.+, strategy="):
        wb.Run("run").resume()
    write_run("cluster").write_status(state="stopped", nproc=16)
    with pytest.raises(wb.WorkbenchError, match="torchrun started this run"):
        wb.Run("cluster").resume(train="corpus")


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_a_callback_gets_each_row_once_through_a_restart_a_failure_and_a_resume(speech):
    class Fragile(toys.Frames):
        calls = 0

        def forward(self, inputs, lengths):
            self.calls += self.training
            print("call", self.calls, file=sys.stderr)
            warnings.warn("from a library", FutureWarning, stacklevel=1)
            if self.calls == 4 and not os.path.exists("killed"):
                Path("killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            if self.calls == 4:
                raise ValueError("the fourth")
            return super().forward(inputs, lengths)

    rows = []

    def callback(row):
        rows.append(row)
        raise KeyError("no network")

    keys = {"dry_run": False, "checkpoint_every": 2, "valid_steps": 5}
    options = {"train": speech, "valid": speech, "set": keys, "max_steps": 7}
    run = wb.launch(SMALL, model=Fragile, callback=callback, out="run", **options)
    until(lambda: rows)  # nothing waits for the run, and nothing shows it
    with (
        pytest.warns(wb.WorkbenchWarning, match="callback failed at update 1 with KeyError"),
        pytest.raises(wb.WorkbenchError) as failure,
    ):
        run.wait()
    first, place, *_, line, saved, _, header = str(failure.value).splitlines()[:8]
    assert first == "rank 0 failed: ValueError: the fourth" and place.endswith("in forward")
    assert line.startswith("-->") and line.endswith('raise ValueError("the fourth")')
    assert (saved, header[:9]) == ("The run is saved up to update 5.", "Traceback")
    assert run.prints[:4] == [f"call {n}" for n in (1, 2, 3, 4)]
    assert all(line.startswith("call") for line in run.prints)
    assert "FutureWarning: from a library" in run.warnings
    assert any("killed by SIGKILL; restart 1" in said for said in run.warnings)

    with pytest.warns(wb.WorkbenchWarning, match="callback failed"):
        assert run.resume().wait().state == "finished"
    assert [row["step"] for row in rows if "loss" in row] == [1, 2, 3, 4, 5, 6, 7]
    assert [row["step"] for row in rows if "valid/wer" in row] == [5, 7]
    assert [row["step"] for row in rows] == sorted(row["step"] for row in rows)


def test_a_follower_skips_old_rows_waits_for_whole_ones_and_passes_only_numbers():
    folder, rows, code = write_run("run", [9, 9, 9]), [], [None]
    follower = Follower(folder, rows.append, types.SimpleNamespace(poll=lambda: code[0]))
    follower.start()
    folder.metrics.write_text("")  # with no checkpoint, the run starts afresh
    log(folder, 1, loss=None)
    with folder.metrics.open("a", buffering=1) as file:
        print('{"step": 2,', end="", file=file, flush=True)
        until(lambda: rows)
        assert len(rows) == 1 and math.isnan(rows[0]["loss"])
        print('"loss": 1}', file=file)
    code[0] = 0
    follower.join()
    assert rows[1:] == [{"step": 2, "loss": 1}]
    with pytest.raises(wb.WorkbenchError, match="callback must be a function"):
        wb.launch(SMALL, callback="wandb")


def test_a_model_that_prints_without_end_keeps_only_its_latest_lines(monkeypatch, capsys):
    monkeypatch.setattr(output, "_MOST_BYTES", 2000)
    folder = write_run("run")
    with output.recording(folder, 0, supervised=True):
        for number in range(100):
            print("line", number)
        output.log_line("update 1: loss 3")
        print("10%\r100%")
    assert wb.Run("run").prints[-2:] == ["line 99", "100%"] and folder.prints.stat().st_size <= 2000
    assert capsys.readouterr().out.count("\n") == 102


class Unreadable(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, i):
        return {}["audio"]


def test_an_exception_in_a_data_worker_is_traced_to_the_users_line():
    with pytest.raises(KeyError) as caught:
        next(iter(torch.utils.data.DataLoader(Unreadable(), num_workers=1)))
    crash = Crash.of(caught.value, 0)
    assert crash.exception == "KeyError: 'audio'" and crash.place.endswith("in __getitem__")
    assert crash.source.endswith('return {}["audio"]')
