"""How loud one sound is beside another."""

import math

import numpy as np

from workbench.arrays import Floats


def power_of(samples: Floats) -> float:
    return float(np.einsum("i,i", samples, samples)) / max(1, len(samples))


def gain_for(power: float, samples: Floats, decibels: float) -> float:
    """What puts the samples so many decibels below this power. Silence is left as it is."""
    own = power_of(samples)
    return math.sqrt(power / own / 10 ** (decibels / 10)) if power and own else 1.0
