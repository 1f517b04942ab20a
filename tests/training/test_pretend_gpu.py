"""Every kind of model on a stand-in for a GPU: CUDA's device rules and autocast, but no kernel."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

SCRIPT = Path(__file__).with_name("on_pretend_gpu.py")
KINDS = {"ctc", "interctc", "transducer", "seq2seq", "translation", "lstm lm", "transformer lm"}
KINDS |= {"own ctc", "own waveform"}


def test_on_a_pretend_gpu(shared, tmp_path):
    """One test, since the stand-in needs a process of its own and takes a while."""
    if not (shared / "tools" / "pretend_cuda.py").exists() or not shutil.which("cc"):
        pytest.skip("needs tools/pretend_cuda.py in the shared folder, and a C compiler")
    if not torch.__version__.endswith("+cpu"):
        pytest.skip("the stand-in is for a CPU build of torch")
    subprocess.run([sys.executable, SCRIPT, shared / "tools", tmp_path], check=True)
    found = json.loads((tmp_path / "found.json").read_text())

    assert "expected all tensors on the same device" in found.pop("planted")
    failures = [f"{name}: {text}" for name, text in found.items() if isinstance(text, str)]
    assert not failures, "\n".join(failures)
    for kind in [*KINDS, "fp16", *(name for name in found if name.startswith("packed"))]:
        run = found[kind]
        assert (run["device"], run["updates"]) == ("cuda", 2), kind
        assert run["scores"] and all(map(math.isfinite, run["scores"].values())), kind
        assert [sum(waits.values()) for waits in run["waits"]] == [1, 1], (kind, run["waits"])
    assert {kind for kind in KINDS if found[f"same {kind}"] < 1e-5} == KINDS

    assert found["packed audio"]["spectra"] and not found["own waveform"]["spectra"]

    # Their heads have 6 numbers each.
    attending = {kind: found[kind]["head sizes"] for kind in KINDS if found[kind]["head sizes"]}
    assert attending == {k: [8] for k in ("interctc", "seq2seq", "translation", "transformer lm")}
    scaled = {kind for kind in [*KINDS, "fp16"] if found[kind]["scaled"]}
    assert scaled == {"transducer", "lstm lm", "fp16"}
    assert all(found["releases"].values()), found["releases"]
    padded, packed = (found["operations"][name] for name in ("padded", "packed"))
    assert min(padded["frames"], packed["frames"]) > 35_000
    assert padded["all"] < 3500 and packed["all"] < 1.25 * padded["all"], found["operations"]
    assert [(one["attention"], one["waits"]) for one in (padded, packed)] == [(15, 1)] * 2
    # Two updates of two batches: each copy starts before the batch ahead of it is waited for.
    assert found["overlap"] == ["copy", "join", "copy", "wait", "join", "copy", "join", "wait"]
