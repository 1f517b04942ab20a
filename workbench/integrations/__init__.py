"""A plan's batches in other frameworks' training loops."""

from workbench.integrations.accelerate import AccelerateLoader
from workbench.integrations.lightning import LightningLoader

__all__ = ["AccelerateLoader", "LightningLoader"]
