"""Run folders: their files, metrics and comparison. Nothing here imports torch."""
