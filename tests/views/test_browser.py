"""The widgets as a user meets them: in JupyterLab, in Chromium, on a laptop's screen."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from toys import until
from views.lab import box, find_browser, handle, jupyter_lab

import workbench as wb

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect
expect.set_options(timeout=120_000)

pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(not find_browser(), reason="no Chromium on PATH or in WORKBENCH_BROWSER"),
]

TUNE = """import workbench as wb
tuner = wb.tune(wb.demo.speech(), wb.Balanced(9000), world_size=2)
tuner"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


def tile(page, name):
    return page.locator(".wb-panel .wb-tile", has=page.get_by_text(name, exact=True)).locator("b")


def code(page):
    return page.locator(".wb-panel .wb-code").last


def save_and_reopen(page):
    """With a new kernel, which knows none of the widgets."""
    page.evaluate(
        """async () => { await jupyterapp.commands.execute('docmanager:save');
        await jupyterapp.serviceManager.sessions.shutdownAll() }"""
    )
    page.reload()
    page.get_by_text("model not found").first.wait_for(state="attached")
    expect(page.get_by_text("model not found").first).to_be_hidden()
    return page.locator(".wb-saved")


def test_sliders_change_the_figures_and_the_picture(lab):
    with lab.notebook(TUNE) as page:
        picture = page.get_by_role("img", name="Batches as tensors")
        # By its place, since the element is replaced whenever the tuner draws.
        place = until(picture.bounding_box)
        before = page.screenshot(clip=place)
        panel = page.locator(".wb-panel").bounding_box()
        assert panel["height"] <= page.locator(".jp-Notebook").bounding_box()["height"]
        clipped = """labels => labels.filter(label => label.scrollWidth > label.clientWidth)
            .map(label => label.textContent)"""
        assert page.locator(".wb-panel .widget-label").evaluate_all(clipped) == []

        handle(page, "target_weight").press("Home")

        plan = wb.plan(wb.demo.speech(), wb.Balanced(9000, target_weight=0), world_size=2)
        expect(code(page)).to_contain_text(repr(plan.strategy))
        expect(tile(page, "input padding")).to_have_text(f"{plan.metrics()['input_padding']:.1%}")
        assert page.screenshot(clip=place) != before

        handle(page, "budget").press("Home")
        expect(page.locator(".wb-panel .wb-alert")).to_contain_text("needs a cap")
        handle(page, "budget").press("End")
        expect(page.locator(".wb-panel .wb-alert")).to_have_count(0)
        expect(code(page)).to_contain_text("Balanced(45000")

        page.get_by_role("tab", name="Batch").click()
        page.get_by_role("button", name="n·T²").click()
        page.wait_for_function("document.querySelector('.wb-panel audio')?.duration > 10")
        page.wait_for_function("document.querySelector('.wb-spectrogram').naturalWidth > 1000")

        page.get_by_role("button", name="n", exact=True).click()
        items = page.locator(".wb-panel .widget-select select")
        items.locator("option").nth(20).wait_for()
        items.locator("option").first.click()
        for picked in (1, 2):
            page.keyboard.press("ArrowDown")
            name = items.locator("option").nth(picked).inner_text().split()[0]
            expect(page.locator(".wb-panel b", has_text=name)).to_be_visible()
            expect(items).to_be_focused()


#: For each chart, the height of its smallest text, and the texts that lie over another.
TEXTS = """charts => charts.map(chart => {
  const texts = [...chart.querySelectorAll('text')].filter(text => text.textContent);
  const boxes = texts.map(text => text.getBoundingClientRect());
  const over = (a, b) => a !== b && a.left < b.right && b.left < a.right
    && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
  return [
    Math.min(...texts.map(t => parseFloat(getComputedStyle(t).fontSize) * chart.getScreenCTM().a)),
    texts.filter((_, i) => boxes.some(b => over(boxes[i], b))).map(text => text.textContent),
  ];
})"""


def test_numbers_stay_as_given_or_typed_and_are_saved_with_the_notebook(lab):
    given = "Balanced(8192, max_items=256, randomness=0.33, oversize='skip')"
    cell = f"import workbench as wb\nwb.tune(wb.demo.lengths('ami', 4000), wb.{given})"
    with lab.notebook(cell) as page:
        for label, typed, kept in [
            ("seed", "42", f"{given}\nplan = wb.plan(given.corpus, strategy, seed=42)"),
            ("ranks", "128", "world_size=128"),
            ("budget", "60000", "Balanced(60000, max_items=256, randomness=0.33"),
            ("budget", "12,000", "Balanced(12000, max_items=256, randomness=0.33"),
            ("seed", "7", "seed=7"),
            ("ranks", "4", "world_size=4, seed=7"),
        ]:
            box(page, label).fill(typed)
            box(page, label).press("Enter")
            expect(code(page)).to_contain_text(kept)

        page.evaluate("jupyterapp.shell.expandLeft()")
        charts = page.locator(".wb-panel").get_by_role("img").filter(has=page.locator("text"))
        until(lambda: page.locator(".wb-panel").bounding_box()["width"] < 1000)
        assert charts.evaluate_all(TEXTS) == [[12, []]] * 5
        assert page.locator(".wb-panel").bounding_box()["height"] < 700, "no chart has wrapped"

        expect(page.locator(".wb-saved")).to_contain_text("world_size=4")
        expect(page.locator(".wb-saved")).to_be_hidden()
        saved = save_and_reopen(page)
        expect(saved.get_by_role("img", name="Padding against repeat")).to_be_visible()
        expect(saved.locator(".wb-code")).to_contain_text("Balanced(12000, max_items=256")


def run_cell(page, source):
    """Add it to the end of the notebook and run it. Returns what it prints."""
    page.evaluate(
        """async source => { const panel = jupyterapp.shell.currentWidget;
        panel.model.sharedModel.addCell({cell_type: 'code', source});
        panel.content.activeCellIndex = panel.content.widgets.length - 1;
        await jupyterapp.commands.execute('notebook:run-cell') }""",
        source,
    )
    return page.locator(".jp-Cell").last.locator("[data-mime-type$=stdout]")


def test_a_mixture_s_code_warnings_export_and_packed_rows(lab):
    opening = """import workbench as wb
demo = wb.demo.speech()
short, long = demo.select(demo.input_lengths < 250), demo.select(demo.input_lengths > 400)
mixed = wb.mix({"large": short, "<b>small": long}, temperature=3)
whole = len(mixed)
tuner = wb.tune(mixed, wb.Balanced(9000))
tuner"""
    check = """
same = [b.tolist() for b in plan.batches] == [b.tolist() for b in tuner.plan.batches]
print(same, plan.corpus.digest == tuner.corpus.digest, len(mixed) == whole)"""

    def enter(label, typed, shown):
        box(page, label).fill(typed)
        box(page, label).press("Enter")
        expect(code(page)).to_contain_text(shown)

    with lab.notebook(opening) as page:
        panel = page.locator(".wb-panel")
        warning = panel.locator(".wb-alert", has_text="no item of <b>small is left")
        enter("longest item", "300", "<= 300")
        expect(warning).to_be_visible()
        expect(page.locator(".wb-saved")).to_contain_text("no item of <b>small is left")
        expect(run_cell(page, code(page).inner_text() + check)).to_have_text("True True True")

        enter("longest item", "", "wb.mix(given.corpus, temperature=3.0)")
        enter("seed", "5", "seed=5")
        expect(warning).to_have_count(0)
        rebound = "mixed, whole = short, len(short)\n" + code(page).inner_text()
        expect(run_cell(page, rebound + check)).to_have_text("True True True")

        page.get_by_role("tab", name="Export").click()
        expect(panel).to_contain_text(f"against {tile(page, 'steps').inner_text()} steps")
        page.get_by_role("combobox", name="strategy").select_option("Packed")
        enter("rows", "3", ", 3)")
        page.get_by_role("button", name="Save as CSV").click()
        expect(panel).to_contain_text("batches-1.csv")
        saved = pd.read_csv(lab.folder / "batches-1.csv")
        assert set(saved["row"]) == {0, 1, 2}

        page.get_by_role("tab", name="Batch").click()
        page.get_by_role("button", name="n", exact=True).click()
        items = saved.groupby("batch").size()
        title = re.compile(f"Batch {items.idxmax()}: {items.max()} items")
        expect(page.get_by_role("img", name=title).first).to_be_visible()
        expect(page.locator(".jp-Cell").first.locator("[data-mime-type$=stderr]")).to_have_count(0)


def test_the_dark_theme_has_light_text_no_white_plots_and_no_bar_left_behind(lab):
    plots = """import time, workbench as wb
from workbench.progress import progress
corpus = wb.demo.lengths("ami", 2000)
display(corpus)
wb.plot.lengths(corpus);"""
    slow = """for i in progress(range(1000), "waiting"):
    time.sleep(0.1)
    if pathlib.Path("seen").exists():
        break
print("done")"""
    with lab.notebook(plots, "import pathlib\n" + slow, color_scheme="dark") as page:
        bar = page.locator(".widget-hprogress")
        expect(bar).to_be_visible()
        (lab.folder / "seen").touch()
        expect(page.locator(".jp-OutputArea-output").last).to_have_text("done")
        expect(bar).to_be_hidden()
        expect(page.locator("[data-mime-type$=stderr]")).to_have_count(0)
        saved = page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells[1].outputs")
        assert "widget-view" not in str(saved)

        def greys(picture):
            return np.asarray(Image.open(io.BytesIO(picture.screenshot())).convert("L"))

        assert np.median(greys(page.locator(".jp-RenderedImage img"))) < 40
        title = greys(page.get_by_role("img", name="Input lengths"))[:16, :100]
        assert np.median(title) < 40 and title.max() > 160


def test_dragging_skips_stale_values_and_ends_on_the_last(lab):
    # The first redraw lasts until the whole drag is over, as on a very large corpus.
    count = """import pathlib, time
seen, released = [], pathlib.Path("released")
def redraw(change):
    seen.append(change.new)
    while not released.exists():
        time.sleep(0.05)
    tuner.controls["epoch"].value = len(seen)
tuner.controls["seed"].observe(redraw, "value")
print("ready")"""
    # An Output widget, as under `interact`, must hide neither the tuner nor what follows it.
    nested = """import ipywidgets
with (outer := ipywidgets.Output()):
    display(tuner)
display(outer)
"""
    with lab.notebook(TUNE + ";", nested + count) as page:
        expect(page.locator(".jp-OutputArea-output").last).to_have_text("ready")
        expect(page.locator(".wb-panel")).to_be_visible()
        expect(page.locator(".jp-OutputArea-output").last).to_be_visible()
        expect(page.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute(
            "data-status", "idle"
        )
        handle(page, "seed").hover()
        start = handle(page, "seed").bounding_box()
        page.mouse.down()
        page.mouse.move(start["x"] + 200, start["y"], steps=40)
        page.mouse.up()
        (lab.folder / "released").touch()

        expect(code(page)).to_contain_text("seed=20")
        redraws = int(re.search(r"epoch=(\d+)", code(page).inner_text())[1])
        assert redraws <= 3, "the drag passed twenty values"
        expect(page.get_by_role("img", name="Batches as tensors")).to_have_count(1)


def test_a_run_starts_from_the_tuner_and_stops_from_its_view(lab):
    start = """import workbench as wb
tuner = wb.tune(wb.demo.speech().select(slice(100)), wb.Balanced(4000))
tuner.launch("tiny-ctc", out="run", set={"epochs": 10_000})"""
    with lab.notebook(start) as page:
        expect(page.get_by_role("img", name="Loss")).to_be_visible()
        expect(tile(page, "updates")).not_to_have_text(tile(page, "updates").inner_text())

        page.get_by_role("button", name="Stop", exact=True).click()

        expect(page.locator(".wb-panel")).to_contain_text("stopped")
        expect(page.get_by_role("button", name="Stop", exact=True)).to_be_disabled()
        assert list((lab.folder / "run").glob("checkpoints/*.pt"))
