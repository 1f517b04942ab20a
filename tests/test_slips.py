"""Easy slips get what was meant, or an error that says what to do."""

import pytest

import workbench as wb
from workbench.cli import main


def test_a_frontier_takes_one_number_for_a_knob():
    corpus = wb.demo.lengths("ami", 200)
    table = wb.frontier(corpus, 50_000, randomness=0.5, target_weight=1)
    assert table.equals(wb.frontier(corpus, 50_000, randomness=[0.5], target_weight=[1]))
    with pytest.raises(wb.WorkbenchError, match="randomness must be a number"):
        wb.frontier(corpus, 50_000, randomness=None)


def test_cmvn_of_a_path_points_to_load(tmp_path):
    for path in ("cmvn.mat", tmp_path / "cmvn.mat"):
        with pytest.raises(wb.WorkbenchError, match=r"wb\.CMVN\.load\(path\)"):
            wb.CMVN(path)


@pytest.mark.parametrize("folder", [".", "..", "/"])
def test_a_report_cannot_replace_a_folder(folder, speech, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["inspect", str(speech), "--html", folder]) == 2
    assert "it is a folder; name a file" in capsys.readouterr().err
