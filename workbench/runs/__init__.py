"""Run folders: their files, metrics and weights. Only `checkpoints` needs torch."""
