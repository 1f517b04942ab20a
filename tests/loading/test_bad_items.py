"""An input with NaN or infinity never reaches a batch."""

import kaldiio
import numpy as np
import pytest

import workbench as wb


class Rows(wb.Source):
    def __init__(self, rows, kind):
        self.rows, self.kind = rows, kind

    def __len__(self):
        return len(self.rows)

    def read(self, rows):
        return self.rows[rows]


def spoilt(kind, value, folder, bad=4):
    rows = np.ones((6, 800) if kind == "audio" else (6, 3, 2), np.float32)
    rows[bad, 1] = value
    ids = [f"u{i}" for i in range(6)]
    if kind in ("audio", "features"):
        return wb.Corpus.from_source(Rows(rows, kind), [3] * 6, ids=ids)
    kaldiio.save_ark(str(folder / "a.ark"), dict(zip(ids, rows.astype(kind), strict=True)))
    return wb.read(folder / "a.ark")


@pytest.mark.parametrize("options", [{}, {"lfr": (1, 3)}, {"cache_mb": 1}])
@pytest.mark.parametrize("strategy", [wb.FixedSize(2), wb.Packed(12)], ids=repr)
@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("kind", ["float32", "float64", "features", "audio"])
def test_it_is_named_or_skipped(kind, value, strategy, options, tmp_path):
    corpus, bad = spoilt(kind, value, tmp_path), {}
    corpus.features(0)  # from now on, the fast path reads its archive
    with pytest.raises(wb.WorkbenchError, match=r"item u4 .*holds NaN"):
        list(wb.Loader(corpus, strategy, **options))
    batches = list(wb.Loader(corpus, strategy, on_bad_item=bad.__setitem__, **options))
    assert sorted(i for batch in batches for i in batch.indices) == [0, 1, 2, 3, 5]
    assert list(bad) == [4]


def test_a_bad_first_item_may_be_a_whole_batch(tmp_path):
    corpus = spoilt("float32", np.nan, tmp_path, bad=0)
    loader = wb.Loader(corpus, wb.FixedSize(1), on_bad_item=lambda *_: None)
    assert sorted(len(batch.indices) for batch in loader) == [0, 1, 1, 1, 1, 1]


def test_so_is_one_that_normalisation_spoils(tmp_path):
    corpus = spoilt("features", 0, tmp_path)
    loader = wb.Loader(corpus, wb.FixedSize(3), normalize=lambda x: np.where(x, x, np.nan))
    with pytest.raises(wb.WorkbenchError, match="item u4 holds NaN or infinity once"):
        list(loader)


def test_it_is_not_cached(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="item u4 holds NaN"):
        wb.cache_features(spoilt("float32", np.nan, tmp_path), tmp_path / "cache")
