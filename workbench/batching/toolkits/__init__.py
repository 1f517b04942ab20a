"""Batch settings in and out of Lhotse, NeMo, ESPnet2, SpeechBrain and fairseq."""

from workbench.batching.toolkits.export import Export, to_toolkit
from workbench.batching.toolkits.imported import Imported
from workbench.batching.toolkits.keys import TOOLKITS, from_toolkit

__all__ = ["TOOLKITS", "Export", "Imported", "from_toolkit", "to_toolkit"]
