"""Ids and transcripts stay text wherever they go."""

import csv
import dataclasses
import io
import re
import warnings
from xml.etree import ElementTree

import ipywidgets as widgets
import pandas as pd
import pytest
from views.shown import find, markup, open_tab, text, words

import workbench as wb
from workbench.views import pictures
from workbench.views.report import Inspection, write_report
from workbench.views.svg import to_svg

TAG = '<blink a="1">&'
FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)"]


def corpus_of(names, title="table"):
    frames = [100 + 10 * i for i in range(len(names))]
    corpus = wb.read(pd.DataFrame({"id": names, "frames": frames, "text": names}))
    return dataclasses.replace(corpus, name=title, notes=(title,))


@pytest.fixture
def tagged():
    return corpus_of([TAG, TAG], TAG)


def png(figure):
    figure.savefig(written := io.BytesIO(), format="png")
    return written.getvalue()


def assert_escaped(html):
    assert "<blink" not in html and TAG in words(html)


def test_rich_forms_escape_names(tagged):
    assert_escaped(tagged._repr_html_())
    assert_escaped(wb.plan(tagged, wb.FixedSize(2))._repr_html_())
    assert_escaped(wb.compare(tagged, {TAG: wb.FixedSize(2)})._repr_html_())


def test_a_cost_model_escapes_its_name(cost):
    assert_escaped(dataclasses.replace(cost, name=TAG)._repr_html_())


def test_widgets_escape_names(tagged):
    tuner = wb.tune(tagged, wb.Balanced(200))
    assert_escaped(markup(open_tab(tuner, "Batch")))
    tuner.controls["budget"].value = 50
    assert f"{TAG} (needs 110)" in text(tuner)
    assert_escaped(markup(tuner))
    assert_escaped(markup(wb.plot.lfr_sliders(tagged)))


def test_a_chart_is_well_formed_whatever_the_ids(tagged):
    svg = to_svg(pictures.batch(wb.plan(tagged, wb.FixedSize(2)), 0), 400, 200)
    assert TAG in ElementTree.fromstring(svg).itertext()


def test_the_report_is_escaped_complete_and_self_contained(tagged, tmp_path):
    plan, table = wb.plan(tagged, wb.Balanced(300)), wb.compare(tagged, {TAG: wb.FixedSize(2)})
    found = Inspection(plan, TAG, [TAG], wb.check(tagged), 300, {TAG: wb.FixedSize(2)}, table)
    write_report(tmp_path / "r", found, {"model": TAG}, (1, 1), f"wb.read({TAG!r})", str)
    page = (tmp_path / "r").read_text("utf-8")
    assert_escaped(page)
    assert "duplicate id" in page and "wb.Balanced(300)" in page and page.count("<svg") == 5
    assert f"input padding {plan.metrics()['input_padding']:.1%}" in words(page)
    assert not re.search(r"<script|<link|\bsrc=|\bhref=|url\(", page)


def test_dollar_signs_are_not_mathematics():
    names = [r"$\nosuch{$", "a_$b^$", "$5 or $6"]
    corpus = corpus_of(names)
    ax = wb.plot.batch(wb.plan(corpus, wb.FixedSize(3)))
    table = wb.compare(corpus, {name: wb.FixedSize(2) for name in names})
    # Drawing raises for the first two names if they are parsed.
    assert png(ax.figure) and png(wb.plot.compare(table)[0].figure)
    assert ax.get_yticklabels()[0].get_text() == r"\$5 or \$6"
    assert table._repr_html_().startswith('<div class="mathjax_ignore')


def test_chinese_and_cyrillic_raise_no_font_warnings(caplog):
    names = ["привет мир", "你好世界", "こんにちは"]
    corpus = corpus_of(names, "корпус 语料")
    plans = {name: wb.plan(corpus, wb.FixedSize(3)) for name in names}
    with warnings.catch_warnings(action="error"):
        ax = wb.plot.batch(plans[names[0]])
        others = wb.plot.padding(plans)[0], wb.plot.frontier(corpus, 400, {"你好": wb.FixedSize(2)})
        assert all(png(one.figure) for one in (ax, *others))
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    assert ax.get_yticklabels()[-1].get_text() == "привет мир"
    items = find(open_tab(wb.tune(corpus, wb.FixedSize(3)), "Batch"), widgets.Select)
    assert "你好世界" in items.options[1][0]


def test_an_exported_csv_holds_no_formulas(tmp_path):
    tuner = wb.tune(corpus_of([*FORMULAS, '你好, "world"']), wb.FixedSize(2))
    with tuner.to_csv(tmp_path / "batches.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    wanted = {f"'{formula}" for formula in FORMULAS} | {'你好, "world"'}
    assert {row["id"] for row in rows} == {row["text"] for row in rows} == wanted


def test_rich_forms_have_the_figures_and_are_the_same_every_time(speech):
    plan = wb.plan(speech, wb.FrameSum(4000), world_size=2)
    metrics, html = plan.metrics(), plan._repr_html_()
    assert html == wb.plan(speech, wb.FrameSum(4000), world_size=2)._repr_html_()
    assert f"input padding {metrics['input_padding']:.1%}" in words(html)
    assert f"{metrics['peak']:.2f} times the budget" in words(html)
    assert f"longest input {speech.input_lengths.max():,} frames" in words(speech._repr_html_())
    assert "items 0" in words(speech.select([])._repr_html_())
