"""A run's view as its user meets it: in JupyterLab, in Chromium, on a laptop's screen."""

import re

import pytest
from toys import until
from views.lab import find_browser, jupyter_lab

import workbench as wb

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
