import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb

CASES = json.loads((Path(__file__).parents[1] / "vectors/lfr.json").read_text())["cases"]


def by_the_rule(x, m, n, left):
    rows = [
        [x[min(max(i * n + j - left, 0), len(x) - 1)] for j in range(m)]
        for i in range(-(-len(x) // n))
    ]
    return np.reshape(rows, (len(rows), m * x.shape[1]))


@pytest.mark.parametrize("case", CASES)
def test_vectors(case):
    stacked = wb.lfr(np.array(case["input"]["features"]), **case["params"])
    assert stacked.tolist() == case["expected"]["features"]


@pytest.mark.parametrize("left", [0, 3])
def test_funasr_setting_keeps_the_tail_in_both_alignments(left):
    for frames in range(1, 21):
        x = np.arange(frames * 2).reshape(frames, 2)
        assert np.array_equal(wb.lfr(x, 7, 6, left=left), by_the_rule(x, 7, 6, left))
    assert len(wb.lfr(np.zeros((7, 2)), 7, 6, left=left)) == 2


@given(st.integers(0, 40), st.integers(1, 9), st.integers(1, 9), st.integers(0, 12), st.booleans())
def test_any_setting_and_layout_follows_the_index_rule(frames, m, n, left, strided):
    x = np.arange(frames * 6, dtype=np.float16).reshape(frames, 6)[:, :: 1 + strided]
    stacked = wb.lfr(x, m, n, left=left)
    assert stacked.dtype == np.float16
    assert np.array_equal(stacked, by_the_rule(x, m, n, left))


@pytest.mark.parametrize(("shape", "m", "n"), [((4, 2), 0, 1), ((4, 2), 1, 0), ((4,), 1, 1)])
def test_bad_arguments(shape, m, n):
    with pytest.raises(wb.WorkbenchError):
        wb.lfr(np.zeros(shape), m, n)
