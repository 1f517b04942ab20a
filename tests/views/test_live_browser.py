"""A run's view as its user meets it: in JupyterLab, in Chromium, on a laptop's screen."""

import re
import shutil

import pytest
from run_folders import log, write_run
from toys import alive, until
from views.lab import find_browser, jupyter_lab

import workbench as wb
from workbench.runs.folder import RunFolder

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect
expect.set_options(timeout=120_000)

pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(not find_browser(), reason="no Chromium on PATH or in WORKBENCH_BROWSER"),
]

MODEL = """import os, time, torch
import workbench as wb

class Mine(torch.nn.Module):
    def __init__(self, input_size, vocab_size):
        super().__init__()
        self.layer, self.calls = torch.nn.Linear(input_size, 1), 0

    def loss(self, batch):
        self.calls += 1
        print("call", self.calls)
        time.sleep(0.05)
        if os.path.exists("break"):
            self.layer(torch.ones(3, 3))  # the wrong width
        scale = {1: 100, 2: float("nan")}.get(self.calls, 1)
        return self.layer(batch.inputs).square().mean() * scale, 1"""
LAUNCH = """keys = {"epochs": 10_000, "log_every": 1, "dry_run": False, "keep_epochs": 0}
keys["valid_every"] = 10_000
corpus = wb.demo.speech().select(slice(40))
run = wb.launch("tiny-ctc", train=corpus, model=Mine, set=keys)
run"""


def run_in_new_cell(page, code):
    page.evaluate(
        """code => { const book = jupyterapp.shell.currentWidget.content;
        book.model.sharedModel.addCell({cell_type: 'code', source: code});
        book.activeCellIndex = book.widgets.length - 1;
        jupyterapp.commands.execute('notebook:run-cell') }""",
        code,
    )


def test_a_run_is_stopped_resumed_fails_in_a_cells_class_and_is_saved(tmp_path):
    with jupyter_lab(tmp_path) as lab, lab.notebook(MODEL, LAUNCH) as page:
        view = page.locator(".wb-panel")
        expect(view).to_contain_text("runs/tiny-ctc-1 · model Mine · 1 rank · new run")
        expect(view).to_contain_text(re.compile(r"1 of \d+ updates skipped"))
        expect(view).to_contain_text("update 2 has a non-finite loss")
        expect(view).to_contain_text(re.compile(r"Printed by the model.*call \d+", re.S))
        expect(view.get_by_role("img", name="Loss")).to_contain_text("off the scale")

        view.get_by_role("button", name="Stop", exact=True).click()
        expect(view).to_contain_text("stopped")
        step = wb.Run(tmp_path / "runs/tiny-ctc-1").metrics()["step"].max()
        view.get_by_role("button", name="Resume").click()
        expect(view).to_contain_text(f"resumed from update {step:,}")
        expect(view).to_contain_text(re.compile(r"2 of \d+ updates skipped"))

        (tmp_path / "break").touch()
        expect(view.locator(".wb-alert").first).to_contain_text("rank 0: RuntimeError: mat1")
        source, traceback = (view.locator(".wb-code").nth(i) for i in (0, 1))
        expect(source).to_contain_text("Cell In[1], line 14, in loss")
        expect(source).to_contain_text("# the wrong width")
        expect(traceback).to_be_hidden()
        view.get_by_text("Full traceback").click()
        expect(traceback).to_be_visible()

        run_in_new_cell(page, "run.wait()")
        error = page.locator(".jp-Cell").last.locator(".jp-OutputArea-output").last
        expect(error).to_contain_text("RankError")
        lines = error.inner_text().splitlines()
        assert "RuntimeError: mat1" in lines[0] and lines[4].endswith("# the wrong width")

        until(lambda: "The run failed" in page.locator(".wb-saved").text_content())
        page.evaluate(
            """async () => { await jupyterapp.commands.execute('docmanager:save');
            await jupyterapp.serviceManager.sessions.shutdownAll() }"""
        )
        page.reload()
        saved = page.locator(".wb-saved")
        expect(saved.get_by_role("img", name="Loss")).to_be_visible()
        expect(saved).to_contain_text("runs/tiny-ctc-1 · model Mine")


def test_a_view_stays_true_through_restarts_an_edit_and_the_loss_of_its_folder(tmp_path):
    folder = tmp_path / "runs/tiny-ctc-1"
    detached = LAUNCH.replace("set=keys", "set=keys, detach=True")
    with jupyter_lab(tmp_path) as lab, lab.notebook(MODEL, detached) as page:
        try:
            view = page.locator(".wb-panel").first
            stop, resume = (view.get_by_role("button", name=name) for name in ("Stop", "Resume"))
            expect(view).to_contain_text(re.compile(r"detached · new run.*call \d+", re.S))
            stop.click()
            expect(view).to_contain_text("stopped")
            resume.dblclick()
            expect(view).to_contain_text("resumed from update")
            stop.click()
            expect(view).to_contain_text("stopped")
            expect(view).not_to_contain_text("Could not")

            run_in_new_cell(page, MODEL.replace('"call"', '"mended"'))
            expect(page.locator(".jp-InputPrompt").last).to_have_text("[3]:")
            resume.click()
            expect(view).to_contain_text('run.resume(model=Mine, set={"allow_changed_code": True})')

            changes = 'train=corpus, model=Mine, set={"allow_changed_code": True}'
            run_in_new_cell(page, f"wb.Run(run).resume({changes}).wait()")
            expect(view).to_contain_text(re.compile(r"leaves the run going.*mended \d+", re.S))
            expect(view).not_to_contain_text("Could not")
            page.evaluate("jupyterapp.commands.execute('kernelmenu:interrupt')")
            expect(stop).to_be_enabled()

            stop.click()
            expect(view).to_contain_text("stopped")
            with RunFolder(folder).locked():  # as a command in a terminal would
                RunFolder(folder).write_status(state="running", nproc=1, restarts=0)
                expect(view).to_contain_text("running")
                RunFolder(folder).write_status(state="stopped", nproc=1, restarts=0)
            expect(view).to_contain_text("stopped")

            run_in_new_cell(page, f"wb.Run(run).resume({changes})")
            expect(stop).to_be_enabled()
            pids = until(lambda: wb.Run(folder).pids)
            page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
            write_many_runs(tmp_path / "sweep")
            run_in_new_cell(page, 'import workbench as wb\nwb.Run.list("sweep")')
            page.evaluate("jupyterapp.shell.expandLeft()")
            table = page.locator(".jp-Cell").last.locator("table")
            expect(table).to_contain_text("schedule.lr_max=0.003")
            assert table.evaluate("one => one.offsetWidth <= one.parentElement.clientWidth")
            assert table.bounding_box()["height"] < 400

            run_in_new_cell(page, 'wb.Run("runs/tiny-ctc-1")')
            view = page.locator(".jp-Cell").last.locator(".wb-panel")
            expect(view).to_contain_text("running")
            assert all(map(alive, pids))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        expect(view).to_contain_text("no longer in runs/tiny-ctc-1")
        until(lambda: not any(map(alive, pids)))


def write_many_runs(parent):
    for number in range(5):
        keys = ("seed", "clip", "accumulate", "optimizer.weight_decay", "model.encoder.blocks")
        identity = dict.fromkeys(keys, str(number)) | {"schedule.lr_max": f"0.00{number}"}
        identity["the strategy"] = f"Balanced({number + 1}000, randomness=0.5, max_items=64)"
        run = write_run(parent / f"conformer-small-{number}", [123.456], identity=identity)
        sets = ("dev-clean", "dev-other")
        log(run, 12_000, **{f"{one}/{score}": 12.345 for one in sets for score in ("wer", "cer")})
