"""The training loop, run folders, launching, evaluation and profiling."""
