import pytest
from auditing.scripts import Clock

from workbench.auditing import findings, sample, trial


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Audits go by this, so no test depends on the machine's speed."""
    clock = Clock()
    for module in (findings, sample, trial):
        monkeypatch.setattr(module, "time", clock)
    return clock
