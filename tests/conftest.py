"""Small files of every kind, toy corpora, and a run that was trained on one."""

import gc
import json

import kaldiio
import numpy as np
import pytest
import soundfile
import toys


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Leave imported modules out of garbage collection, where they take a second each time.

    accelerate collects for each `Trainer`, and the profiler for each measurement.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture
def put(tmp_path):
    """Write text, bytes, a JSON object, or a list of records as JSON Lines."""

    def write(name, content):
        if isinstance(content, dict):
            content = json.dumps(content, indent=1)
        elif isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def clip(tmp_path):
    """Write seeded noise, in the format that the name's ending says."""

    def write(name, seconds=1.0, rate=16_000, channels=1, seed=0):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(seed).uniform(-0.5, 0.5, (round(seconds * rate), channels))
        soundfile.write(path, noise, rate)
        return path

    return write


@pytest.fixture
def archive(tmp_path):
    """Write matrices with these shapes to NAME.ark and NAME.scp, and return them by key."""

    def write(name, shapes, **options):
        rng = np.random.default_rng(0)
        matrices = {f"u{i}": rng.normal(size=s).astype(np.float32) for i, s in enumerate(shapes)}
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        kaldiio.save_ark(f"{path}.ark", matrices, scp=f"{path}.scp", **options)
        return matrices

    return write


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    return toys.write_speech(tmp_path_factory.mktemp("speech"))


@pytest.fixture(scope="session")
def held_out(tmp_path_factory):
    return toys.write_speech(tmp_path_factory.mktemp("held-out"), 101, seed=1)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, speech, held_out):
    """The folder of a finished run that has learnt most of the toy words."""
    out = tmp_path_factory.mktemp("trained")
    toys.train(toys.SMALL, out, {"epochs": 8}, train=speech, valid=held_out)
    return out


@pytest.fixture
def own_cache(tmp_path_factory, monkeypatch):
    """An empty cache, outside `tmp_path`."""
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
