"""Lengths can be read, whatever their tail."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib_inline.backend_inline import _fetch_figure_metadata
from views.shown import words

import workbench as wb
from workbench.views import pictures
from workbench.views.chart import INK, LETTER, LINE, Point, place_names
from workbench.views.corpus_charts import histogram
from workbench.views.svg import to_svg


def test_a_long_tail_fills_the_axis():
    chart = histogram(wb.demo.lengths("ami"))
    bars = chart.marks[0]
    tall = bars.high > bars.high.max() / 10
    assert np.ptp(chart.x.position(bars.left[tall])) > 0.5
    assert {"100\n1 s", "1,000\n10 s"} <= {label for _, label in chart.x.ticks(6)}


def test_even_lengths_keep_a_linear_axis():
    assert histogram(wb.demo.lengths("librispeech")).x.kind == "count"


def test_one_long_item_among_thousands_shows_with_its_share_of_the_hours():
    bars, hours, *_ = histogram(wb.Corpus.from_lengths([10] * 39_999 + [100_000])).marks
    assert bars.high[-1] >= bars.high.max() / 50
    assert hours.y[-1] == pytest.approx(100_000 / 499_990)


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=30), st.integers(1, 6))
def test_any_lengths_are_drawn_whole(lengths, step):
    chart = histogram(wb.Corpus.from_lengths(lengths), step=step)
    assert chart.marks[1].y[::2].sum() == pytest.approx(int(any(lengths)))
    assert 1 <= chart.marks[0].high.sum() + 1e-9 < 1.5 and "nan" not in to_svg(chart, 360, 190)


def test_percentiles_have_seconds_and_the_share_of_hours_above():
    corpus = wb.Corpus.from_lengths([100, 100, 200, 600], [4, 3, 2, 1])
    assert corpus.percentiles([0, 75, 100]).to_dict("list") == {
        "input_length": [100, 200, 600],
        "seconds": [1, 2, 6],
        "share_above": [0.8, 0.6, 0],
        "target_length": [1, 3, 4],
    }
    assert "share of the hours in longer items 80.0%" in words(corpus._repr_html_())
    assert "seconds" not in wb.Corpus.from_lengths([3], unit="tokens").percentiles()
    with pytest.raises(wb.WorkbenchError, match="from 0 to 100, got 101"):
        corpus.percentiles(101)


@given(st.lists(st.tuples(*[st.sampled_from([0, 0.01, 0.3, 1])] * 2), min_size=6, max_size=6))
def test_the_frontiers_names_never_collide(spots):
    names = ["now", "baseline", "Adaptive", "Bucketed", "FixedSize", "FrameSum"]
    points = [Point(x, y, INK, name) for (x, y), name in zip(spots, names, strict=True)]
    for a, b in itertools.combinations(place_names(pictures.frontier([], points), 250, 145), 2):
        room = LETTER * len(a.mark.name + b.mark.name) / 2
        assert abs(a.x - b.x) >= room or abs(a.y - b.y) >= LINE


def test_no_plot_asks_the_notebook_for_a_white_sheet(speech):
    plan, table = wb.plan(speech, wb.FixedSize(8)), wb.compare(speech, 4000)
    plots = [wb.plot.joint(speech), wb.plot.padding(plan), wb.plot.timeline(plan)]
    plots += [wb.plot.compare(table)[0], wb.plot.lfr(speech.features(0), 4, 3)[0]]
    assert [_fetch_figure_metadata(ax.figure) for ax in plots] == [None] * 5
