"""Plots by column, and a mixture in plots and in the tuner."""

import containers
import numpy as np
import pytest
from matplotlib import pyplot

import workbench as wb
from workbench.views import corpus_charts

PARTS = {"<b>ami": wb.demo.lengths("ami", 400), "voice": wb.demo.lengths("commonvoice", 40)}


def test_lengths_by_a_column():
    corpus = wb.Corpus.from_lengths(np.arange(1, 101))
    corpus = corpus.with_columns(speaker=[f"${i // 5}" for i in range(100)], snr=np.arange(100.0))
    chart = corpus_charts.lengths_by(corpus, "speaker", "input")
    assert (chart.y.names[0], chart.y.names[-1]) == ("$19 (5)", "6 others (30)")
    assert chart.marks[1].sides[0, :2].tolist() == [97, 99]
    assert len(wb.plot.lengths(corpus, by="snr")[0].get_yticks()) == 8
    pyplot.close("all")


def test_the_plot_of_shares_is_the_table():
    mixed = wb.mix(PARTS, temperature=4)
    table = mixed.shares(5)
    size, share, seen = corpus_charts.shares(table, 5)
    for marks, key in (
        (size.marks[0], "hours"),
        (share.marks[1], "share_of_epoch"),
        (seen.marks[1], "seen_in_run"),
    ):
        assert marks.sides[:, 1].tolist() == table[key].tolist()
    assert len(wb.plot.shares(wb.plan(mixed, wb.Balanced(20_000)), 5)) == 3
    assert "<b>ami" not in mixed._repr_html_()
    pyplot.close("all")
    with pytest.raises(wb.WorkbenchError, match="is no mixture"):
        wb.plot.shares(PARTS["voice"])


def test_the_tuner_s_controls_set_the_shares_and_its_code_gives_them():
    corpus = wb.mix(PARTS, weights={"<b>ami": 0.333, "voice": 0.667})
    tuner = wb.tune(corpus, wb.Balanced(20_000))
    assert tuner.plan.corpus.digest == corpus.digest
    tuner.controls["weight voice"].value = 0.333
    assert tuner.plan.shares()["share_of_epoch"]["voice"] == pytest.approx(0.5, abs=0.01)
    tuner.controls["mix_by"].value = "temperature"
    tuner.controls["temperature"].value = 3
    tuner._tabs.selected_index = 3
    assert "&lt;b&gt;ami" in tuner._shares.box.children[1].value
    exec(tuner.code, names := {"wb": wb})
    assert np.array_equal(names["plan"].batches.flat(), tuner.plan.batches.flat())
    assert tuner.corpus.digest == wb.mix(PARTS, temperature=3).digest
    tuner.controls["temperature"].value = -1
    assert "temperature must be" in tuner._notice.value


def test_the_tuner_plays_what_lies_in_a_shard(tmp_path):
    tuner = wb.tune(wb.read(containers.parquet(tmp_path, durations=True)))
    tuner._tabs.selected_index = 1
    item = tuner._inspector.item.value
    assert len(tuner._inspector.audio.value) == 44 + 2 * len(containers.SAMPLES[item])
