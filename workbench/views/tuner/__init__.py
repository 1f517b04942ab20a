"""The dashboard that `wb.tune` opens."""

from workbench.views.tuner.dashboard import Tuner, tune

__all__ = ["Tuner", "tune"]
