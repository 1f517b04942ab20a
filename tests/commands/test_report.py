"""The HTML report of `workbench inspect`."""

import json
import re
from html import unescape

import numpy as np
import pytest
import toys
from evaluation.evaluations import made
from views import lab
from views.shown import words

import workbench as wb
from workbench.cli import main
from workbench.views.report import write_evaluation_report


@pytest.fixture
def inspected(put, tmp_path, capsys):
    """The page and the JSON, for a corpus with a few items far longer than the rest."""
    frames = np.append(np.random.default_rng(0).integers(50, 200, 400), [900, 950])
    path = put("t.tsv", "id\tframes\n" + "".join(f"u{i}\t{n}\n" for i, n in enumerate(frames)))

    def call(*flags):
        assert main(["inspect", str(path), "--json", "--html", str(tmp_path / "r"), *flags]) == 0
        return (tmp_path / "r").read_text("utf-8"), json.loads(capsys.readouterr().out)

    return call


def test_it_says_what_it_used_and_its_code_does_the_same(inspected):
    flags = "--budget 2000 --world-size 4 --lfr 7 6 --subsampling 2"
    page, data = inspected(*flags.split())
    for said in (
        "--budget --world-size --lfr --subsampling",
        "2,000 4 [7, 6] 2",
        "share of the hours in longer items",
        "world_size=4",
        "lfr=(7, 6)",
    ):
        assert said in words(page)
    assert data["settings"] == {"budget": 2000, "world_size": 4, "lfr": [7, 6], "subsampling": 2}
    page, data = inspected()
    assert f"{data['settings']['budget']:,} 1 (1, 1) 1" in words(page)


@pytest.mark.parametrize("flags", ["--world-size 4", "--model tiny-ctc --lfr 4 3 --unit frames"])
def test_its_code_reads_the_corpus_and_plans_what_it_recommends(inspected, flags):
    page, data = inspected(*flags.split())
    code = re.search("<pre[^>]*>(.*?)</pre>", page.partition("Recommended setting")[2], re.S)[1]
    exec(unescape(code), names := {})
    assert names["plan"].metrics() == data["recommended"]["metrics"]
    if "--lfr" in flags:
        assert names["loader"].plan.metrics() == names["plan"].metrics()


def test_every_size_over_the_budget_is_marked_under_plain_headings(inspected):
    page, data = inspected("--budget", "2000")
    sizes = {name: row["max_padded"] for name, row in data["strategies"].items()}
    over = {name: f"{size:,}" for name, size in sizes.items() if size > 2000}
    assert "FixedSize" in over and data["strategies"]["FixedSize"]["peak"] is None
    assert re.findall(r'font-weight:bold">([\d,]+)</td>', page) == list(over.values())
    headings = [words(one) for one in re.findall(r"<(?:th|dt)\b[^>]*>(.*?)</", page)]
    assert "input padding" in headings
    assert [one for one in headings if "_" in one or len(one) < 3] == []


def test_lfr_is_not_claimed_for_text(put, tmp_path):
    path = put("a.txt", "\n".join(wb.demo.translation().sentences[:50].tolist()))
    assert main(["inspect", str(path), "--lfr", "4", "3", "--html", str(tmp_path / "r")]) == 0
    page = words((tmp_path / "r").read_text("utf-8"))
    assert "not used for text" in page and "lfr=" not in page


@pytest.mark.browser
def test_in_a_browser_the_tables_fit_and_the_audio_plays(inspected, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := lab.find_browser()):
        pytest.skip("no Chromium")
    inspected("--world-size", "4")
    corpus = wb.Corpus.from_source(toys.Tones(1))
    write_evaluation_report(tmp_path / "e", [made(["a"], ["b"], corpus=corpus)], [], [])
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program, args=lab._QUIET).new_page()
        page.set_content((tmp_path / "r").read_text("utf-8"))
        hidden = "all => all.map(t => t.parentNode.scrollWidth - t.parentNode.clientWidth)"
        assert set(page.locator("table").evaluate_all(hidden)) == {0}
        page = page.context.browser.new_page()
        page.set_content((tmp_path / "e").read_text("utf-8"))
        seconds = page.locator("audio").evaluate("a => a.play().then(() => a.duration)")
        assert seconds == pytest.approx(len(corpus.audio(0)) / 16_000, abs=0.15)
