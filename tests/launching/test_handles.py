"""A handle, after its run was started from elsewhere, its class edited or its folder deleted."""

import os
import shutil
import sys
import types
from pathlib import Path

import pytest
import toys
from run_folders import write_run
from toys import SMALL, alive, until

import workbench as wb
from workbench.launching import race, run
from workbench.runs.folder import RunFolder

ENDLESS = {"epochs": 100_000, "keep_epochs": 0, "dry_run": False}
CELL = """
import toys

class Mine(toys.Frames):
    def forward(self, inputs, lengths):
        print("first version")
        return self.output(inputs), lengths
"""


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def starts(monkeypatch):
    """The arguments of a resume, which then starts nothing."""

    def start(**arguments):
        raise InterruptedError(arguments)

    def arguments_of(handle, **changes):
        with monkeypatch.context() as patch, pytest.raises(InterruptedError) as caught:
            patch.setattr(run, "start", start)
            handle.resume(**changes)
        return caught.value.args[0]

    return arguments_of


def test_a_run_stands_for_its_folder(trained, held_out, tmp_path):
    handle, corpus = wb.Run(trained), wb.read(held_out).select(slice(4))
    assert wb.Run(handle).folder == Path(handle) == trained
    assert wb.predict(handle, corpus) == wb.evaluate(handle, corpus).hypotheses
    assert wb.load_model(handle).config.name == "toy" and len(wb.Run.list(handle)) == 1
    assert toys.training(SMALL, "new", {"tokenizer.path": handle}, train=held_out).job.corpus
    copy = wb.Run(shutil.copytree(handle, tmp_path / "copy"))
    with pytest.raises(wb.WorkbenchError, match="copy holds a different run"):
        toys.training(SMALL, copy, {"seed": 5}, train=held_out)


@pytest.mark.filterwarnings("ignore:.*the model.s code has changed")
def test_a_resume_runs_no_old_class_and_no_old_settings(speech, monkeypatch, starts):
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    exec(CELL, vars(main))
    options = {"train": wb.read(speech), "out": "run", "set": ENDLESS}
    handle = wb.launch(SMALL, model=main.Mine, max_steps=1, **options).wait()
    exec(CELL, vars(main))  # super(Mine, self) would fail in the old class
    assert starts(handle)["model"] is main.Mine
    exec(CELL.replace("first", "second"), vars(main))
    call = r'run.resume\(model=Mine, set={"allow_changed_code": True}\)'
    with pytest.raises(wb.WorkbenchError, match=f"definition of Mine has changed.*{call}"):
        handle.resume(max_steps=2)
    handle.resume(model=main.Mine, max_steps=2, set={"allow_changed_code": True}).wait()
    assert handle.prints == ["second version"]
    again = starts(handle)
    assert not again["config"].allow_changed_code and "set" not in again

    toys.train(SMALL, **options | {"set": ENDLESS | {"max_steps": 3}}, model=main.Mine)
    again = starts(handle)
    assert again["config"].max_steps == 3
    assert again["train"] is options["train"] and again["model"] is main.Mine


@pytest.mark.skipif(os.name != "posix", reason="deletes open files")
def test_a_run_stays_detached_and_ends_with_its_folder(speech, starts):
    def hanging(input_size, vocab_size):
        return toys.Witness("seen", pause=600)

    first = wb.launch(SMALL, train=speech, out="run", set=ENDLESS, model=hanging, detach=True)
    try:
        until(Path("seen").exists)
        (pid,), other = first.pids, wb.Run("run")
        assert not (first.stops_on_interrupt or other.stops_on_interrupt)
    finally:
        Path("run").rename("moved")
    assert first.stop().state == other.state == "failed" and not alive(pid)
    assert not Path("run").exists() and "deleted or moved" in Path("moved/run.log").read_text()
    assert starts(wb.Run("moved"), model=hanging)["detach"]

    with (new := write_run("run", state="running")).locked():
        assert first.stop().state == "failed" and not new.stop.exists()
        for use in (first.wait, first.resume, first.metrics, lambda: wb.load_model(first)):
            with pytest.raises(wb.WorkbenchError, match="no longer in run"):
                use()


def test_an_average_takes_an_edited_class_only_when_told_to(speech):
    class Edited(toys.Frames):
        def forward(self, inputs, lengths):
            return -self.output(inputs), lengths

    toys.train(SMALL, "run", train=speech, model=toys.Frames)
    with pytest.raises(wb.WorkbenchError, match="code has changed"):
        wb.Run("run").average(model=Edited)
    with pytest.warns(wb.WorkbenchWarning, match="code has changed"):
        assert wb.Run("run").average(model=Edited, set={"allow_changed_code": True}).exists()


@pytest.mark.skipif(os.name != "posix", reason="deletes open files")
@pytest.mark.parametrize("replaced", [False, True])
def test_a_rank_writes_nothing_once_its_folder_is_gone(speech, replaced):
    def delete(*_):
        if one.model.updates == 2:
            shutil.rmtree("run")
            if replaced:
                write_run("run")

    with RunFolder("run").locked():
        one = toys.training(SMALL, "run", ENDLESS | {"max_steps": 5}, train=speech)
        one.model.output.register_forward_hook(delete)
        with pytest.raises(wb.WorkbenchError, match="deleted or moved"):
            one.run()
    assert Path("run").exists() == replaced
    assert not (RunFolder("run").checkpoints() or RunFolder("run").read_metrics())


def test_a_stop_that_could_not_save_is_an_error(monkeypatch):
    folder = write_run("run", state="failed", error="no space left")
    handle = wb.Run("run")
    lock = folder.locked()
    lock.__enter__()
    monkeypatch.setattr(RunFolder, "ask_to_stop", lambda _: lock.__exit__(None, None, None))
    with pytest.raises(wb.WorkbenchError, match="no space left"):
        handle.stop()
    assert handle.stop() is handle


def test_a_race_does_not_take_a_stopped_run_for_a_whole_one():
    write_run("run", [2, 1], "stopped")
    with pytest.raises(wb.WorkbenchError, match=r"was stopped .* the race is not over"):
        race._curve(wb.Run("run"))
