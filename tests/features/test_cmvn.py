import kaldiio
import numpy as np
import pytest

import workbench as wb
from workbench.features.cmvn import normalize_utterance

MATRICES = [np.random.default_rng(n).normal(10, 3, (n, 4)).astype(np.float32) for n in (5, 0, 90)]


def test_the_data_gets_zero_mean_and_unit_variance():
    x = wb.CMVN(iter(MATRICES))(np.concatenate(MATRICES))
    assert x.dtype == np.float32
    np.testing.assert_allclose([x.mean(0), x.std(0) - 1], 0, atol=1e-5)


def test_saved_statistics_are_kaldis(tmp_path):
    cmvn = wb.CMVN(MATRICES)
    cmvn.save(tmp_path / "cmvn.mat")
    statistics = kaldiio.load_mat(str(tmp_path / "cmvn.mat"))
    assert statistics[:, -1].tolist() == [95, 0]
    np.testing.assert_allclose(statistics[0, :-1], np.concatenate(MATRICES).sum(0), rtol=1e-5)
    assert np.array_equal(wb.CMVN.load(tmp_path / "cmvn.mat").std, cmvn.std)


@pytest.mark.parametrize("text", [False, True])
def test_speakers_statistics_add_up(tmp_path, text):
    speakers = {"a": np.array([[2.0, 2], [4, 0]]), "b": np.array([[6.0, 2], [48, 0]])}
    kaldiio.save_ark(str(tmp_path / "cmvn.ark"), speakers, text=text)
    both, first = (wb.CMVN.load(f"{tmp_path}/cmvn.ark{at}") for at in ("", ":2"))
    assert [both.mean, both.std, first.mean, first.std] == [2, 3, 1, 1]


def test_kaldis_own_statistics(shared):
    folder = shared / "formats/kaldi_ark/an4_kaldi"
    measured = wb.CMVN(wb.read(folder / "float.scp"))
    for name in ("cmvn_global.mat", "cmvn_double.ark"):
        loaded = wb.CMVN.load(folder / name)
        np.testing.assert_allclose([loaded.mean, loaded.std], [measured.mean, measured.std], 2e-3)


def test_bad_input(tmp_path):
    kaldiio.save_mat(str(tmp_path / "features.mat"), MATRICES[0])
    for call, message in (
        (lambda: wb.CMVN([]), "no frames"),
        (lambda: wb.CMVN([np.full((2, 2), np.nan)]), "NaN"),
        (lambda: wb.CMVN([np.ones((2, 3)), np.ones((2, 4))]), "matrix 1 .* 4 features"),
        (lambda: wb.CMVN(MATRICES)(np.ones((2, 5))), "4 features"),
        (lambda: wb.CMVN.load(tmp_path / "features.mat"), "two rows"),
    ):
        with pytest.raises(wb.WorkbenchError, match=message):
            call()


def test_an_utterance_is_normalised_by_itself():
    x = normalize_utterance(MATRICES[2])
    np.testing.assert_allclose([x.mean(0), x.std(0) - 1], 0, atol=1e-5)


@pytest.mark.parametrize("frames", [0, 1, 1001])
def test_constant_bands_become_zero(frames):
    x = normalize_utterance(np.full((frames, 3), -15.9424, np.float32))
    assert np.array_equal(x, np.zeros((frames, 3)))
