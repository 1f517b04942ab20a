import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import workbench as wb

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def callback_errors(caplog):
    """ipywidgets logs an error in a button's callback and goes on. Here it fails the test."""
    yield
    pyplot.close("all")
    logged = [record for record in caplog.get_records("call") if record.exc_info]
    assert not logged, f"a callback raised {logged[0].exc_info[1]!r}"


@pytest.fixture(scope="session")
def speech():
    return wb.demo.speech().select(slice(300))


@pytest.fixture(scope="session")
def translation():
    return wb.demo.translation().select(slice(600))


@pytest.fixture(scope="session")
def cost():
    """A step that takes a microsecond and 1,000 bytes for each padded frame."""
    shapes = np.array([(n, t, t // 8) for n in (1, 4, 16, 64) for t in (50, 200, 800, 3200)])
    cells = shapes[:, 0] * shapes[:, 1]
    return wb.CostModel.fit(shapes, cells * 1e-6, cells * 1000)
