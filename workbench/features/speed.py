"""Audio played faster or slower, which changes its pitch too, as in Kaldi's recipes."""

import numpy as np
import soxr

from workbench.arrays import Floats, Ints, Reals
from workbench.features.fbank import frames_of_samples, most_samples
from workbench.units import SAMPLE_RATE


def at_speed(samples: Floats, speed: float) -> Floats:
    return samples if speed == 1 else soxr.resample(samples, SAMPLE_RATE * speed, SAMPLE_RATE)


def frames_at_speed(lengths: Ints, speeds: Reals, extra_frames: int) -> Ints:
    """The lengths of clips at these speeds. `extra_frames` are those that their filterbank adds."""
    samples = np.ceil(most_samples(lengths - extra_frames) / speeds)
    return np.where(lengths > 0, frames_of_samples(samples) + extra_frames, 0)
