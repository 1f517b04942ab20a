"""Noise, reverberation and a function of the user's."""

import random

import numpy as np
import pytest
import soundfile
import torch
import toys
from pretrained import tiny

import workbench as wb
from workbench.augmentation.acoustics import reverberated
from workbench.augmentation.augment import SOUND_KEYS


def tones(items=12):
    return wb.Corpus.from_source(source := toys.Tones(items), texts=source.texts)


@pytest.fixture
def folder_of(tmp_path):
    def write(name, *clips):
        (tmp_path / name).mkdir()
        for k, samples in enumerate(clips):
            soundfile.write(tmp_path / name / f"{k}.wav", samples, 16_000, "FLOAT")
        return wb.read(tmp_path / name)

    return write


def always(**keys):
    return wb.Augment(**keys, **{f"{name}_share": 1 for name in keys.keys() & SOUND_KEYS})


def hiss(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, round(16_000 * seconds))


def heard(corpus, augment, epoch=0, **options):
    loader = wb.Loader(corpus, wb.Balanced(200), augment=augment, collation="waveform", **options)
    loader.set_epoch(epoch)
    rows = (zip(b.indices, b.inputs, b.input_lengths, strict=True) for b in loader)
    return {int(i): x[:length].numpy() for own in rows for i, x, length in own}


@pytest.mark.parametrize("seconds", [0.05, 2, 31])
def test_noise_of_any_length_is_added_throughout_at_the_asked_ratio(folder_of, seconds):
    corpus, ratios = tones(), []
    augment = always(noise=folder_of("noise", hiss(seconds), hiss(seconds, 1)), snr=(5, 20))
    for i, x in heard(corpus, augment).items():
        clean = corpus.audio(i)
        ratios.append(10 * np.log10(np.square(clean).sum() / np.square(x - clean).sum()))
        assert (x != clean).mean() > 0.999
    assert 4.99 < min(ratios) < max(ratios) - 5 and max(ratios) < 20.01


def test_an_excerpt_of_a_noise_that_is_a_segment_lies_within_it(tmp_path, put):
    soundfile.write(tmp_path / "long.wav", np.repeat([-0.5, 0.5, -0.5], 16_000 * 31), 16_000)
    noise = wb.read(put("n.jsonl", [{"audio_filepath": "long.wav", "offset": 31, "duration": 31}]))
    corpus = tones(40)
    assert all((x > corpus.audio(i)).all() for i, x in heard(corpus, always(noise=noise)).items())


def test_shares_leave_the_other_items_clean(folder_of):
    corpus, noise = tones(200), folder_of("noise", hiss(1))
    for keys, share in ({"noise": noise}, 0.5), ({"reverb": noise, "reverb_share": 0.2}, 0.2):
        found = heard(corpus, wb.Augment(**keys))
        changed = [not np.array_equal(x, corpus.audio(i)) for i, x in found.items()]
        assert np.mean(changed) == pytest.approx(share, abs=0.1)


def test_silence_gives_no_nan(folder_of):
    silence = folder_of("silence", np.zeros(800))
    corpus = tones()
    for i, x in heard(corpus, always(noise=silence, reverb=silence)).items():
        assert np.array_equal(x, corpus.audio(i))


@pytest.mark.parametrize(("size", "taps"), [(1, 1), (50, 4000), (4000, 50), (60_000, 3000)])
def test_reverberation_is_a_convolution_that_keeps_times_and_power(size, taps):
    speech, response = hiss(size / 16_000).astype("f"), hiss(taps / 16_000, 1).astype("f")
    response[taps // 3] = 2
    wanted = np.convolve(speech, response)[taps // 3 :][:size]
    wanted *= np.linalg.norm(speech) / np.linalg.norm(wanted)
    assert reverberated(speech, response) == pytest.approx(wanted, abs=1e-5)


def test_it_is_the_same_on_any_rank_or_worker_and_after_a_resume(folder_of):
    def louder(samples, rng):
        samples *= rng.uniform(1, 2)
        return samples

    noise, rooms = folder_of("noise", hiss(1), hiss(31)), folder_of("rooms", hiss(0.1), hiss(0.2))
    augment = always(speed=(0.9, 1.1), noise=noise, reverb=rooms, waveform=louder)
    corpus, split = tones(), {}
    wanted = heard(corpus, augment, 1)
    for rank in range(3):
        split |= heard(corpus, augment, 1, rank=rank, world_size=3)
    for found in split, heard(corpus, augment, 1, num_workers=2):
        assert found.keys() == wanted.keys()
        assert all(np.array_equal(found[i], wanted[i]) for i in wanted)
    assert not any(np.array_equal(x, wanted[i]) for i, x in heard(corpus, augment).items())

    first, second = (
        wb.Loader(corpus, wb.Balanced(90), augment=augment, cache_mb=mb) for mb in (9, 0)
    )
    list(first)  # which fills its cache
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert all(torch.equal(a.inputs, b.inputs) for a, b in zip(batches, second, strict=True))


@pytest.mark.parametrize("name", ["wav2vec2", "whisper", "speech_to_text"])
def test_pretrained_models_hear_it(name):
    model, corpus = tiny.opened(name)
    backwards = wb.Augment(waveform=lambda samples, rng: samples[::-1])

    class Backwards(toys.Tones):
        def read(self, rows):
            return [clip[::-1] for clip in super().read(rows)]

    reference = wb.Corpus.from_source(Backwards(len(corpus)), texts=corpus.texts)
    found = wb.Loader(corpus.for_model(model), wb.FixedSize(4), augment=backwards)
    wanted = wb.Loader(reference.for_model(model), wb.FixedSize(4))
    assert all(torch.equal(a.inputs, b.inputs) for a, b in zip(found, wanted, strict=True))


@pytest.mark.parametrize("name", ["whisper", "speech_to_text"])
def test_an_extractors_features_are_masked_where_they_are_real(name):
    model, corpus = tiny.opened(name)
    counted, masks = corpus.for_model(model), wb.Augment(time_masks=3, time_share=0.3)
    plain, masked = (
        next(iter(wb.Loader(counted, wb.FixedSize(8), augment=x))) for x in (None, masks)
    )
    changed = (plain.inputs != masked.inputs).any(-1)
    assert changed.any() and not masked.inputs[changed].any()
    assert not any(
        row[length:].any() for row, length in zip(changed, plain.input_lengths, strict=True)
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, rng: x[1:], "must return as many floats"),
        (lambda x, rng: None, "must return as many floats"),
        (lambda x, rng: x * np.nan, "returned NaN"),
        (lambda x: x, "failed with TypeError"),
    ],
)
def test_a_faulty_function_is_named_and_no_item_is_blamed(function, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        heard(tones(), wb.Augment(waveform=function), on_bad_item=pytest.fail)


def test_a_lost_noise_is_named_and_no_item_is_blamed(folder_of, tmp_path):
    augment = always(noise=folder_of("noise", hiss(1)))
    (tmp_path / "noise" / "0.wav").unlink()
    with pytest.raises(wb.WorkbenchError, match=r"augmentation's noise.*0\.wav"):
        heard(tones(), augment, on_bad_item=pytest.fail)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"speed": ()}, "speed must be a number"),
        ({"speed": (90, 100, 110)}, "from 0.5 to 2"),
        ({"snr": (20, 5)}, "lowest, highest"),
        ({"noise": "musan"}, r"wb\.read"),
        ({"reverb": wb.Corpus.from_lengths([5])}, "holds none"),
        ({"waveform": 3}, "function of"),
        ({"noise_share": 50}, "noise_share must"),
        ({"snr": 10}, "snr does nothing without noise"),
        ({"reverb_share": 1}, "reverb_share does nothing without reverb"),
    ],
)
def test_bad_arguments_are_named(keys, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Augment(**keys)


def test_what_cannot_be_applied_is_refused(speech):
    faster, (model, corpus) = wb.Augment(speed=1.1), tiny.opened("wav2vec2")
    with pytest.raises(wb.WorkbenchError, match="holds stored features"):
        wb.Loader(wb.read(speech), wb.Balanced(200), augment=faster)
    with pytest.raises(wb.WorkbenchError, match="is text"):
        wb.plan(tiny.text(), wb.Balanced(200), augment=faster)
    with pytest.raises(wb.WorkbenchError, match="gives only indices"):
        wb.Sampler(corpus, wb.Balanced(200), augment=faster)
    with pytest.raises(wb.WorkbenchError, match="time_masks cannot be applied"):
        wb.Loader(corpus.for_model(model), wb.Balanced(200), augment=wb.Augment(time_masks=1))


def test_noises_are_drawn_by_their_weights_and_never_silent(folder_of):
    up = folder_of("up", np.append(np.full(4000, 0.5), np.zeros(20_000)), np.zeros(0))
    parts, corpus = {"up": up, "down": folder_of("down", np.full(900, -0.5))}, tones(100)
    for weight in 0, 1, 9:
        noise = wb.mix(parts, weights={"up": weight, "down": 1})
        added = [(x - corpus.audio(i)).sum() for i, x in heard(corpus, always(noise=noise)).items()]
        assert all(added)
        least, most = {0: (0, 0), 1: (0.1, 0.5), 9: (0.55, 0.95)}[weight]
        assert least <= np.mean(np.array(added) > 0) <= most


def test_long_noises_are_not_taken_for_rooms(folder_of):
    with pytest.raises(wb.WorkbenchError, match="clips of over 10 s, such as 1"):
        wb.Augment(reverb=folder_of("both", hiss(0.5), hiss(11)))


def test_a_function_may_use_the_global_generators():
    def function(samples, _):
        return samples * random.random() * np.random.rand() * torch.rand(1).item()  # noqa: NPY002

    before = random.getstate()
    first, second = (heard(tones(), wb.Augment(waveform=function)) for _ in range(2))
    assert all(np.array_equal(first[i], second[i]) for i in first)
    assert len({float(x.max()) for x in first.values()}) == 12 and random.getstate() == before
