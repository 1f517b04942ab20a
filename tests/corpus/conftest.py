"""Small files of every kind, written into the test's own folder."""

import json

import kaldiio
import numpy as np
import pytest
import soundfile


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
