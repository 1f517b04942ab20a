"""Run folders: their files, metrics and weights. Only `checkpoints` and `trained` need torch."""
