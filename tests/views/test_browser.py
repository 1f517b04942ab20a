"""The widgets as a user meets them: in JupyterLab, in Chromium, on a laptop's screen."""

import re

import pytest
from toys import until
from views.lab import find_browser, handle, jupyter_lab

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
    return page.locator(".wb-tile", has=page.get_by_text(name, exact=True)).locator("b")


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
        expect(page.locator(".wb-code")).to_contain_text(repr(plan.strategy))
        expect(tile(page, "input padding")).to_have_text(f"{plan.metrics()['input_padding']:.1%}")
        assert page.screenshot(clip=place) != before

        handle(page, "budget").press("Home")
        expect(page.locator(".wb-alert")).to_contain_text("needs a cap")
        handle(page, "budget").press("End")
        expect(page.locator(".wb-alert")).to_have_count(0)
        expect(page.locator(".wb-code")).to_contain_text("Balanced(45000")

        page.get_by_role("tab", name="Batch").click()
        page.get_by_role("button", name="n·T²").click()
        page.wait_for_function("document.querySelector('.wb-panel audio')?.duration > 10")
        page.wait_for_function("document.querySelector('.wb-spectrogram').naturalWidth > 1000")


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
    with lab.notebook(TUNE, count) as page:
        expect(page.locator(".jp-OutputArea-output").last).to_have_text("ready")
        expect(page.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute(
            "data-status", "idle"
        )
        handle(page, "seed").hover()
        box = handle(page, "seed").bounding_box()
        page.mouse.down()
        page.mouse.move(box["x"] + 200, box["y"], steps=40)
        page.mouse.up()
        (lab.folder / "released").touch()

        expect(page.locator(".wb-code")).to_contain_text("seed=20")
        redraws = int(re.search(r"epoch=(\d+)", page.locator(".wb-code").inner_text())[1])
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
