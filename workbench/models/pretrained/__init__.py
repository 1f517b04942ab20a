"""Models from transformers, which is imported only once one is asked for."""
