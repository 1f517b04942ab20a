import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb


def test_masks_are_whole_bands_and_frames_within_their_widths():
    augment = wb.Augment(band_masks=2, band_width=5, time_masks=2, time_share=0.1)
    x, masked = np.ones((100, 40), np.float32), []
    for seed in range(50):
        zero = augment(x, np.random.default_rng(seed)) == 0
        frames, bands = zero.all(axis=1), zero.all(axis=0)
        assert np.array_equal(zero, frames[:, None] | bands)
        masked.append((frames.sum(), bands.sum()))
    assert 10 < max(frames for frames, _ in masked) <= 20
    assert 5 < max(bands for _, bands in masked) <= 10
    assert x.all()


@given(st.integers(0, 60), st.integers(0, 1000))
def test_stretching_is_bounded_and_seeded(frames, seed):
    augment = wb.Augment(stretch=1.2, warp=0.1, band_masks=1, time_masks=1)
    x = np.random.default_rng(0).normal(size=(frames, 8)).astype(np.float32)
    first, second = (augment(x, np.random.default_rng(seed)) for _ in range(2))
    assert np.array_equal(first, second)
    assert frames / 1.2 - 1 <= len(first) <= frames * 1.2
    assert (first.dtype, first.shape[1]) == (np.float32, 8)


@pytest.mark.parametrize("options", [{"stretch": 0.5}, {"time_masks": -1}, {"time_share": 2}])
def test_bad_settings_are_named(options):
    with pytest.raises(wb.WorkbenchError, match=next(iter(options))):
        wb.Augment(**options)
