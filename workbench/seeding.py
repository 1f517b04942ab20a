"""Global random numbers for other people's code, that follow from a seed and disturb nothing."""

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Those of Python, of NumPy, and of torch on the CPU if that is in use."""
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(random.setstate, random.getstate())
        afterwards.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        # Given the same seed, NumPy would draw Python's numbers or torch's.
        np.random.seed([seed, 1])  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            afterwards.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
        yield
