"""A plan's batches in other frameworks' training loops."""

from workbench.integrations.adapters import AccelerateLoader, LightningLoader

__all__ = ["AccelerateLoader", "LightningLoader"]
