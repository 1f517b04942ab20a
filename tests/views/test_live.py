import contextlib
import json
import shutil
from unittest import mock

import pytest
import torch
from run_folders import RELEASED, log, write_run
from views.shown import charts, click, markup, text

import workbench as wb
from workbench.launching.background import what_is_saved
from workbench.runs.records import Crash, Record, RecordFile
from workbench.views import live
from workbench.views.chart import PADDING


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def going():
    """A folder that counts as running, and a function that ends it in a given state."""
    folder = write_run("runs/tiny-1", state="running", nproc=2)
    with contextlib.ExitStack() as lock:
        lock.enter_context(folder.locked())

        def end(state):
            folder.write_status(state=state, nproc=2, restarts=0)
            lock.close()

        yield folder, end


def view_of(folder):
    return live.RunView(wb.Run(folder.path))


def test_it_follows_a_run_to_its_scores(going):
    folder, end = going
    view = view_of(folder)
    assert "Waiting for the first update" in text(view)
    log(folder, 1, loss=4.0, progress=0.25)
    log(folder, 2, loss=3.25, progress=0.5)
    view.refresh()
    assert "running, 50%" in text(view) and "updates 2 time 4.0 s loss 3.25" in text(view)
    log(folder, 4, loss=1.0, **{"valid/wer": 12.5, "valid/cer": None})
    end("finished")
    view.refresh()
    assert "finished, 100%" in text(view) and list(charts(view)) == ["Loss", "WER"]
    assert "valid WER 12.5 %" in text(view)
    assert view.stop.disabled and view.resume.disabled and view.bar.value == 1


def test_it_names_its_folder_model_and_ranks_and_where_it_began(going):
    view = view_of(going[0])
    assert "runs/tiny-1 · model ctc · 2 ranks · new run" in text(view)
    code = {"the model's code": "Mine with digest 0"}
    view = view_of(write_run("<b>", [2, 1], identity=code, resumed_from=1200))
    said = "<b> · model Mine · 1 rank · resumed from update 1,200"
    assert said in text(view) and "&lt;b&gt; · model Mine" in view._saved()[0]
    assert "finished, 100%" in view._saved()[0] and "wb-tile" in view._saved()[0]
    released = text(live.RunView(wb.Run(RELEASED / "run-ctc")))
    assert "finished, 100%" in released and "new run" not in released


def test_stop_does_not_block_the_kernel(going):
    view = view_of(going[0])
    click(view, "Stop")
    assert going[0].stop.exists() and "stopping" in text(view) and view.stop.disabled


@pytest.mark.parametrize("same_handle", [True, False])
def test_while_a_cell_waits_it_offers_no_button_and_no_interrupt_that_would_not_stop(
    going, same_handle
):
    run = wb.Run(going[0].path)
    view, seen = live.RunView(run), []
    run.on_poll(lambda: seen.append((view.stop.disabled, "leaves the run going" in text(view))))
    with pytest.raises(TimeoutError):
        (run if same_handle else wb.Run(run)).wait(0)
    assert seen == [(True, True), (False, False)]


def test_a_second_click_on_resume_does_nothing(monkeypatch):
    folder = write_run("run", [2, 1], "stopped")
    monkeypatch.setattr(wb.Run, "resume_obstacle", None)
    view = view_of(folder)
    with folder.locked():  # by the first click
        click(view, "Resume")
        assert "running" in text(view) and "Could not" not in text(view)


def test_resume_says_why_it_is_off_or_why_it_failed(monkeypatch):
    folder = write_run("run", state="stopped")
    view = view_of(folder)
    assert view.resume.disabled and "wb.Run('run').resume(train=...)" in text(view)
    config = json.loads(folder.config.read_text())
    config["data"]["path"] = "gone"
    folder.config.write_text(json.dumps(config))
    view.refresh()
    assert not view.resume.disabled
    click(view, "Resume")
    assert "Could not resume" in text(view) and "gone" in text(view) and not view.resume.disabled
    config["data"]["dataset"] = "theirs:Data"
    folder.config.write_text(json.dumps(config))
    click(view, "Resume")
    assert 'set={"data.dataset": "theirs:Data"}' in text(view)


def test_it_shows_other_runs_that_are_going_and_stops_them(going):
    first, end = going
    second = write_run("runs/tiny-2", state="running")
    write_run("runs/killed", state="running")
    second.path.with_name("latest").symlink_to(second.path)
    with second.locked():
        view = view_of(second)
        assert text(view).count("Another run is still going") == 1 and "runs/tiny-1" in text(view)
        click(view, "Stop that run")
        assert first.stop.exists() and not second.stop.exists()
        end("stopped")
        view.refresh()
        assert "Another run" not in text(view)


def test_skipped_updates_warnings_and_prints_are_shown_as_text():
    folder = write_run("run", [3], nproc=2)
    log(folder, 20, loss=1, skipped=8)
    folder.add_warning(Record(1, "warning", ("of an earlier launch",), 0, time=1))
    for said in ("<i>twice", "<i>twice", "\udc80 second", "third", "fourth"):
        folder.add_warning(Record.of("warning", said, 0))
    for line in range(20):
        RecordFile(folder.prints).append(Record.of("print", f"\x1b[1m<u>{line}.", 1))
    view = view_of(folder)
    assert "finished, 100%, 8 of 20 updates skipped" in text(view)
    assert view.bar.style.bar_color == PADDING
    assert "<i>twice ? second third The last 4 in full" in text(view) and "earlier" not in text(
        view
    )
    assert "rank 1: <u>12. rank 1: <u>13." in text(view) and "<u>11." not in text(view)
    assert "<i>" not in markup(view) and "<u>" not in markup(view)
    assert repr(wb.Run("run")) == "<Run ctc: finished, 8 of 20 updates skipped>"


def test_a_failure_shows_the_exception_and_the_users_line_before_all_else():
    folder = write_run("run", [2, 1])
    try:
        torch.nn.Linear(2, 2)(torch.ones(3, 3))  # <the> mistake
    except RuntimeError as error:
        crash = Crash.of(error, 1)
    fields = {name: getattr(crash, name) for name in Crash.__struct_fields__}
    report = crash.report(what_is_saved(folder))
    folder.write_status(state="failed", restarts=2, error=report, crash=fields)
    view = view_of(folder)
    order = ["on rank 1: RuntimeError: mat1", "test_live.py, line", "# <the> mistake"]
    order += ["Full traceback", "linear.py", "updates 2"]
    places = [text(view).index(part) for part in order]
    assert places == sorted(places) and "restarts: 2" in text(view)
    assert "<the>" not in markup(view) and "linear.py" not in markup(view).partition("<details>")[0]


def test_a_failure_without_an_exception_shows_its_reason():
    view = view_of(write_run("run", state="failed", error="no <room>\nat all"))
    assert "The run failed: no <room> at all" in text(view)


def test_its_timer_sees_a_restart_and_a_deletion_and_ends_with_the_widget(going, monkeypatch):
    (folder, end), timers = going, []
    monkeypatch.setattr(live, "later", lambda _, action: timers.append(action) or True)
    monkeypatch.setattr(wb.Run, "resume_obstacle", None)
    view = view_of(folder)
    end("stopped")
    timers.pop()()
    click(view, "Resume")
    assert "stopped" in text(view) and "Could not resume" in text(view)
    with mock.patch.object(view, "refresh") as refresh:
        timers.pop()()
    assert not refresh.called
    with folder.locked():
        folder.write_status(state="running", nproc=2, restarts=0)
        timers.pop()()
        assert "running" in text(view) and "Could not" not in text(view) and not view.stop.disabled
    shutil.rmtree(folder.path)
    timers.pop()()
    assert "no longer in runs/tiny-1" in text(view) and "running" not in text(view)
    view.close()
    timers.pop()()
    assert not timers


def test_its_text_is_constant_and_its_picture_is_not(going):
    view = view_of(going[0])
    said, saved = repr(view), view._saved_form()
    log(going[0], 1, loss=4.0)
    view.refresh()
    assert repr(view) == said and view._saved_form() != saved


@pytest.mark.parametrize(("waited", "said"), [(1.6, True), (0.6, False)])
def test_it_says_when_a_run_mostly_waits_for_data(waited, said):
    folder = write_run("run")
    for step in range(1, 21):
        log(folder, step, loss=1, wait_seconds=waited)
    assert ("waits for data 80% of the time. Raise data.workers" in text(view_of(folder))) == said


def test_resume_says_so_if_the_folder_was_moved():
    view = view_of(folder := write_run("run", [1804.0], "stopped"))
    assert "loss 1,804" in text(view)
    folder.path.rename("moved")
    view.resume.click()
    assert "no longer in run" in text(view) and view.resume.disabled and not folder.path.exists()
