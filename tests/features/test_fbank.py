import kaldi_native_fbank as knf
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.features.fbank import Filterbank, frames_of_samples, frames_of_seconds


def kaldi_fbank(audio, bands):
    options = knf.FbankOptions()
    options.frame_opts.dither = 0
    options.mel_opts.num_bins = bands
    fbank = knf.OnlineFbank(options)
    fbank.accept_waveform(16_000, (audio * 32768).tolist())
    fbank.input_finished()
    return np.array([fbank.get_frame(i) for i in range(fbank.num_frames_ready)])


@pytest.mark.parametrize("bands", [23, 40, 80])
@pytest.mark.parametrize("samples", [400, 559, 560, 16_000])
def test_noise_matches_kaldi(bands, samples):
    audio = np.random.default_rng(0).uniform(-0.3, 0.4, samples).astype(np.float32)
    features = Filterbank(bands)(audio)
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, kaldi_fbank(audio, bands), atol=2e-3)


def test_silence_matches_kaldi():
    silence = np.zeros(800, np.float32)
    np.testing.assert_allclose(Filterbank()(silence), kaldi_fbank(silence, 80), atol=1e-5)


def test_real_speech_matches_kaldi(shared):
    corpus = wb.read(shared / "corpora/LibriSpeech/test-clean")
    for i in range(len(corpus)):
        np.testing.assert_allclose(corpus.features(i), kaldi_fbank(corpus.audio(i), 80), atol=5e-3)


def test_centred_bands_add_up_to_the_power_of_a_centred_stft():
    audio = np.sin(np.arange(4000) * 0.5, dtype=np.float32)
    window = torch.hann_window(400)
    stft = torch.stft(torch.tensor(audio), 512, 160, 400, window, return_complex=True)
    total = np.exp(Filterbank(80, "centred")(audio)).sum(axis=1)
    np.testing.assert_allclose(total[2:-2], stft.abs().square().sum(0)[2:-2], rtol=1e-3)


@given(st.integers(0, 3000))
def test_frame_counts_bound_the_frames_that_are_computed(samples):
    audio = np.zeros(samples, np.float32)
    frames, centred = len(Filterbank()(audio)), Filterbank(kind="centred")
    assert frames == frames_of_samples(samples)
    assert len(centred(audio)) <= frames + centred.extra_frames
    assert frames <= frames_of_seconds(samples / 16_000)
    assert frames <= max(1, frames_of_seconds(round(samples / 16_000, 2)))
