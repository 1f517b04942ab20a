"""Pictures of packed rows and of updates show the plan's own numbers."""

import numpy as np
import pandas as pd
import pytest
from views.shown import charts, click, find, open_tab, text

import workbench as wb
from workbench.views import pictures
from workbench.views.chart import PADDING
from workbench.views.corpus_charts import lengths_of
from workbench.views.panel import Number

CORPUS = wb.demo.speech("test")


def boxes(chart, padding=False):
    return np.concatenate([m.sides for m in chart.marks if (m.colour == PADDING) == padding])


@pytest.mark.parametrize(("side", "step"), [("input", 1), ("input", 3), ("target", 1)])
def test_each_item_is_drawn_in_its_row_and_the_rest_is_padding(side, step):
    plan = wb.plan(CORPUS, wb.Packed(3000, 3, gap=9, align=3))
    lengths, chart = lengths_of(CORPUS, side, step)[0], pictures.batch(plan, 0, side, step)
    drawn = boxes(chart)
    drawn = drawn[np.lexsort((drawn[:, 0], drawn[:, 2]))]
    assert (drawn[:, 1] - drawn[:, 0]).tolist() == lengths[plan[0]].tolist()
    assert drawn[:, 2:].mean(axis=1).round().tolist() == plan.batches.row_of(0).tolist()
    padded, cells = pictures.batch_padding(plan, side, step)
    assert np.diff(boxes(chart, padding=True)[:, :2]).sum() == padded[0]
    assert f"{padded[0] / cells[0]:.1%} padding" in chart.title
    whole = boxes(pictures.cells(plan, side, step, count=99))
    assert np.diff(whole[:, 2:]).sum() == lengths.sum()


def test_an_update_is_drawn_from_its_shortest_item_to_its_longest():
    plan = wb.plan(CORPUS, wb.Balanced(3000, mix_updates=2), world_size=2)
    second = CORPUS.input_lengths[plan.batches[4:8].flat()]
    assert pictures.updates(plan).marks[0].sides[1, 2:].tolist() == [second.min(), second.max()]
    assert f"mixing {plan.metrics()['mixing']:.2f}" in wb.plot.updates(plan).get_title("left")
    with pytest.raises(wb.WorkbenchError, match="there is no update 99"):
        wb.plot.updates(plan, start=99)


def test_the_tuner_packs_under_lfr_as_a_loader_would():
    tuner = wb.tune(CORPUS, lfr=(4, 3))
    tuner.controls["strategy"].value = "Packed"
    before = charts(tuner)["Lengths by update"]
    tuner.controls["within"].value = "speaker"
    assert charts(tuner)["Lengths by update"] != before
    names = {"wb": wb}
    exec(tuner.code, names)
    assert np.array_equal(names["loader"].plan.shapes, tuner.plan.shapes)
    open_tab(tuner, "Batch")
    assert any("items in 1 ×" in title for title in charts(tuner))
    assert "wb.Sampler" in str(open_tab(tuner, "Export").children[2].value)


@pytest.mark.parametrize("window", [0, 3300])
def test_the_worst_packed_batch_by_n_has_the_most_items(window):
    corpus = CORPUS.with_widths(CORPUS.widths._replace(fixed=(window, 0)))
    tuner = wb.tune(corpus, wb.Packed(3300, 2))
    sizes, tab = tuner.plan.batches.sizes, open_tab(tuner, "Batch")
    click(tab, "n")
    assert find(tab, Number, "batch").value == sizes.argmax()
    assert f"{sizes.max()} items in 2 ×" in text(tab)
    assert tuner.plan.worst().loc["n", "size"] == sizes.max()


def test_the_csv_of_packed_rows_has_each_item_s_row(tmp_path):
    tuner = wb.tune(CORPUS.with_columns(row=["mine"] * len(CORPUS)), wb.Packed(3300, 3))
    saved = pd.read_csv(tuner.to_csv(tmp_path / "rows.csv"))
    rows = [CORPUS.ids[row].tolist() for b in range(len(tuner.plan)) for row in tuner.plan.rows(b)]
    assert saved.groupby(["batch", "row"])["id"].agg(list).tolist() == rows
    assert set(saved["row"]) == {0, 1, 2} and set(saved["row_column"]) == {"mine"}
