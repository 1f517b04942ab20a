"""The tuner shows the warnings of its present setting, and its tabs agree with its tiles."""

import re

import ipywidgets as widgets
import numpy as np
import pytest
from views.shown import find, markup, open_tab, text, words

import workbench as wb
from workbench.errors import warn
from workbench.toolkits import export
from workbench.units import format_seconds
from workbench.views import headlines

pytestmark = pytest.mark.filterwarnings("error::workbench.errors.WorkbenchWarning")

PARTS = {
    "short": wb.Corpus.from_lengths(np.arange(100, 500)),
    "<b>long": wb.Corpus.from_lengths(np.arange(900, 940)),
}


@pytest.mark.parametrize("shares", [{}, {"temperature": 3}], ids=["once", "weighted"])
def test_a_corpus_that_a_limit_removes_whole_is_named_while_that_lasts(shares):
    tuner = wb.tune(wb.mix(PARTS, **shares), wb.Balanced(9000))
    for _ in range(2):
        tuner.controls["longest"].value = 800
        tuner.controls["n"].value += 1  # which keeps the plan
        for title in find(tuner, widgets.Tab).titles:
            open_tab(tuner, title)
            assert text(tuner).count("item of <b>long is left") == 1
        assert "<b>long" not in markup(tuner)
        assert "item of <b>long is left" in words(tuner._saved_form()["text/html"])
        tuner.controls["longest"].value = 0
        assert "is left" not in words(tuner._notice.value)
        open_tab(tuner, "Epoch")


def test_items_that_a_mixture_can_never_draw_are_counted():
    tuner = wb.tune(wb.mix(PARTS, temperature=3), wb.Balanced(929, oversize="skip"))
    assert "Items that no epoch holds: 10." in text(tuner)


def test_a_warning_of_the_pasted_setting_s_plan_is_shown():
    tuner = wb.tune(wb.mix(PARTS, temperature=3), wb.Balanced(9000))
    tab = open_tab(tuner, "Compare")
    tuner.controls["toolkit"].value = "nemo"
    tuner.controls["pasted"].value = "batch_size: 8\nmax_duration: 8"
    assert "no item of <b>long is left" in text(tab)


def test_warnings_of_an_export_and_of_reading_an_item_are_shown(speech, monkeypatch):
    def warning_first(function):
        return lambda *given, **named: warn("<i>mind this") or function(*given, **named)

    monkeypatch.setattr(export, "to_toolkit", warning_first(export.to_toolkit))
    monkeypatch.setattr(wb.Corpus, "read_audio", warning_first(wb.Corpus.read_audio))
    tuner = wb.tune(speech, wb.Balanced(9000))
    for title in "Export", "Batch":
        assert "Warning: &lt;i&gt;mind this" in markup(open_tab(tuner, title))


@pytest.mark.parametrize("toolkit", ["lhotse", "nemo", "espnet2", "speechbrain", "fairseq"])
def test_export_has_the_figures_of_the_tiles(toolkit):
    tuner = wb.tune(wb.mix(PARTS, temperature=3), wb.Balanced(4000), world_size=2)
    tab = open_tab(tuner, "Export")
    find(tab, widgets.ToggleButtons).value = toolkit
    for name, value in {"temperature": 9, "shortest": 200, "seed": 4, "epoch": 3}.items():
        tuner.controls[name].value = value
        steps, padding = re.search(r"against (\S+) steps with (\S+) input", text(tab)).groups()
        tiles = words(tuner._tiles.value)
        assert f"steps {steps} " in tiles and f"input padding {padding} " in tiles
    assert "Predicted worst batch" in text(tab)


def test_speech_is_timed_as_the_corpus_times_it(speech):
    tuner = wb.tune(speech, wb.Balanced(9000))
    tuner.controls["shortest"].value = 150
    lost = speech.hours - tuner.corpus.hours
    assert f"{format_seconds(lost * 3600)} of speech ({lost / speech.hours:.1%})" in text(tuner)
    assert headlines.of_corpus(speech)[1].value == pytest.approx(speech.hours * 3600)
