"""Augmentation in a run, from its config or its launch, and in the tuner."""

import io
import json

import numpy as np
import pytest
import soundfile
import toys
from pretrained import tiny

import workbench as wb
from workbench.preparing.prepare import prepare
from workbench.preparing.resuming import AUGMENTS_WAVEFORMS
from workbench.runs.folder import RunFolder

PLAIN = toys.SMALL | {"augment": {}, "dry_run": False, "max_steps": 4, "epochs": 4}
TONES = wb.Corpus.from_source(source := toys.Tones(16), texts=source.texts)


@pytest.fixture
def noise(clip):
    return clip("noise/hiss.wav").parent


@pytest.mark.parametrize("model", [None, toys.Listener])
def test_a_config_augments_and_resumes_exactly_after_its_noise_has_moved(tmp_path, noise, model):
    def train(name, **keys):
        config = PLAIN | {
            "augment": {"speed": [0.9, 1.1], "noise": str(noise), "reverb": str(noise)}
        }
        return toys.train(config, tmp_path / name, keys, train=TONES, model=model)

    assert set(train("whole").loader.plan.speeds) == {0.9, 1.1}
    train("resumed", max_steps=2)
    noise = noise.rename(tmp_path / "moved")
    train("resumed")
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "resumed")
    train("quiet", **{"augment.noise": None})
    with pytest.raises(AssertionError):
        toys.assert_same_weights(tmp_path / "whole", tmp_path / "quiet")
    with pytest.raises(wb.WorkbenchError, match="augment was"):
        train("quiet")


def test_objects_reach_the_ranks_and_are_asked_for_again(tmp_path, noise, clip, put):
    clip("a.wav")
    data = put("train.jsonl", [{"audio_filepath": "a.wav", "duration": 1, "text": "red"}])
    heard = tmp_path / "heard"
    augment = wb.Augment(speed=1.1, noise=wb.read(noise), waveform=lambda x, _: heard.touch() or x)
    run = wb.launch(PLAIN, train=data, augment=augment, out=tmp_path / "run").wait()
    assert heard.exists() and run.plan.speeds.tolist() == [1.1]
    assert (
        "augmentation: Augment(speed=(1.1,), noise=<1 clip" in (run.folder / "run.log").read_text()
    )
    with pytest.raises(wb.WorkbenchError, match=r"resume\(augment=\.\.\.\)"):
        wb.Run(run.folder).resume(max_steps=5)
    with pytest.raises(wb.WorkbenchError, match="given its noise, waveform as objects"):
        prepare(run.folder / "config.json", RunFolder(tmp_path / "again"))
    with pytest.raises(wb.WorkbenchError, match="replaces all"):
        wb.launch(PLAIN, augment=augment, set={"augment.snr": 3})


def test_a_config_reads_its_sounds_as_it_reads_data(tmp_path, clip, put):
    clip("a/1.wav"), clip("b/2.wav"), clip("rooms/3.wav", 0.1, channels=2)
    sounds = {"noise": ["a/1.wav", "b/2.wav"], "reverb": {"path": "rooms", "channel": 1}}
    sounds["reverb"]["allow_commands"] = True
    file = put("config.json", PLAIN | {"augment": sounds, "data": {"root": str(tmp_path)}})
    job = prepare(file, RunFolder(tmp_path / "run"), train=TONES)
    assert len(job.augment.noise) == 2 and "allow_commands" not in job.config.augment["reverb"]
    assert np.array_equal(
        job.augment.reverb.audio(0), wb.read(tmp_path / "rooms", channel=1).audio(0)
    )


def test_objects_in_a_config_are_refused(tmp_path):
    with pytest.raises(wb.WorkbenchError, match=r"augment=wb\.Augment"):
        prepare(PLAIN, RunFolder(tmp_path), train=TONES, overrides={"augment.noise": TONES})


def test_masks_for_samples_are_refused_unless_they_are_a_presets(tmp_path):
    options = {"train": TONES, "model": toys.Listener}
    job = prepare("tiny-ctc", RunFolder(tmp_path), overrides={"augment.speed": 1.1}, **options)
    assert job.augment.speed == (1.1,) and not job.augment.feature_keys
    with pytest.raises(wb.WorkbenchError, match="time_masks cannot be applied"):
        prepare("tiny-ctc", RunFolder(tmp_path), overrides={"augment.time_masks": 2}, **options)


def test_a_stored_run_that_ignored_its_masks_goes_on_without_them(tmp_path):
    model, corpus = tiny.opened("whisper")
    keys = {"augment.time_masks": 2, "max_steps": 1, "dry_run": False}
    assert toys.train(model, tmp_path, keys, train=corpus).job.augment.time_masks == 2
    record = json.loads((tmp_path / "run.json").read_text())
    del record["identity"][AUGMENTS_WAVEFORMS]
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert prepare(model, RunFolder(tmp_path), overrides=keys, train=corpus).augment == wb.Augment()


@pytest.mark.parametrize("from_config", [False, True])
def test_the_tuner_plays_what_the_loader_gives(noise, from_config):
    augment = wb.Augment(speed=(0.9, 1.1), noise=wb.read(noise), noise_share=1)
    given = {"augment": augment}
    if from_config:
        given = {
            "model": PLAIN
            | {"augment": {"speed": [0.9, 1.1], "noise": str(noise), "noise_share": 1}}
        }
    tuner = wb.tune(TONES, wb.Balanced(200), seed=3, epoch=1, **given)
    tuner._tabs.selected_index = tuner._tabs.titles.index("Batch")
    options = {"seed": 3, "epoch": 1, "augment": augment, "collation": "waveform"}
    batch = next(iter(wb.Loader(TONES, wb.Balanced(200), **options)))
    row = batch.indices.tolist().index(tuner._inspector.item.value)
    played, _ = soundfile.read(io.BytesIO(tuner._inspector.audio.value))
    assert played == pytest.approx(batch.inputs[row, : batch.input_lengths[row]].numpy(), abs=1e-4)
    assert "at speed" in tuner._inspector.about.value

    pasted = {"wb": wb}
    exec(tuner.code, pasted)
    assert np.array_equal(pasted["plan"].shapes, tuner.plan.shapes)
