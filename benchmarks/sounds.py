"""Made-up noises and rooms, since the benchmarks' data has no recorded ones."""

import numpy as np
import soundfile

import workbench as wb

RATE = 16_000


def noises(folder, speech, seed=0):
    """A folder of 5 to 60 s clips: babble of five voices from this speech, and coloured noise."""
    (folder := folder / f"noises-{seed}").mkdir()
    rng, corpus = np.random.default_rng(seed), wb.read(speech)
    voices = np.concatenate([corpus.audio(i) for i in range(len(corpus))])
    for k in range(24):
        size = int(rng.uniform(5, 60) * RATE)
        if k % 2:
            starts = rng.integers(len(voices), size=5)
            noise = sum(np.resize(np.roll(voices, start), size) for start in starts)
        else:  # from white to brown
            spectrum = np.fft.rfft(rng.normal(size=size))
            slope = np.maximum(50, np.fft.rfftfreq(size, 1 / RATE)) ** -rng.uniform(0, 1)
            noise = np.fft.irfft(spectrum * slope, size)
        soundfile.write(folder / f"{k}.wav", 0.9 * noise / np.abs(noise).max(), RATE)
    return folder


def rooms(folder, seed=0):
    """A folder of impulse responses: a direct sound, and noise that fades in 0.2 to 0.8 s."""
    (folder := folder / f"rooms-{seed}").mkdir()
    rng = np.random.default_rng(seed)
    for k in range(50):
        size = int(rng.uniform(0.2, 0.8) * RATE)
        tail = rng.normal(size=size) * 10 ** np.linspace(0, -3, size)
        tail *= 10 ** (-rng.uniform(0, 10) / 20) / np.linalg.norm(tail)
        soundfile.write(folder / f"{k}.wav", 0.9 * np.append(1, tail), RATE)
    return folder
