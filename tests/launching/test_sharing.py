"""The shares of a machine that the runs of a race get."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import toys
from toys import SMALL

import workbench as wb
from workbench.config.load import load_config
from workbench.launching.race import _shares
from workbench.loading.workers import RUNS_AT_ONCE, workers_beside_a_gpu


@pytest.mark.parametrize(
    ("visible", "gpus", "parallel", "nproc", "wanted"),
    [
        (None, 8, 8, 1, "0 1 2 3 4 5 6 7"),
        (None, 8, 3, 2, "0,1 2,3 4,5"),
        (None, 5, 2, 2, "0,1 2,3"),
        (None, 2, 4, 1, "0 1 0 1"),
        (None, 4, 6, 1, "0 1 2 3"),
        (None, 1, 2, 1, "0 0"),
        ("6,GPU-3f,-1,2", 2, 2, 1, "6 GPU-3f"),
        (None, 8, 1, 1, "all"),
        (None, 1, 2, 2, "all all"),
        ("", 0, 3, 1, "all all all"),
    ],
)
def test_runs_get_equal_shares_of_the_gpus(monkeypatch, visible, gpus, parallel, nproc, wanted):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    shares = _shares(parallel, nproc)
    assert [share.get("CUDA_VISIBLE_DEVICES", "all") for share in shares] == wanted.split()
    assert {share[RUNS_AT_ONCE] for share in shares} == {str(len(shares))}


@pytest.mark.parametrize(("platform", "workers"), [("linux", 1), ("darwin", 3), ("win32", 3)])
def test_workers_keep_to_a_runs_share_of_the_cores(monkeypatch, platform, workers):
    monkeypatch.setattr("workbench.loading.workers.cores", lambda: 32)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=512 * 2**20))
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv(RUNS_AT_ONCE, "4")
    assert workers_beside_a_gpu() == workers


def test_a_conformer_preset_leaves_its_workers_to_the_machine():
    assert load_config("EfficientConformerCTCSmall").data.workers is None


def witnessed_race(folder, speech):
    """What the ranks of two runs saw."""

    class Witness(toys.Frames):
        def forward(self, inputs, lengths):
            seen = os.environ["CUDA_VISIBLE_DEVICES"], os.environ[RUNS_AT_ONCE], inputs.device.type
            Path(folder, f"seen-{os.getpid()}").write_text(" ".join(seen))
            return super().forward(inputs, lengths)

    options = {"train": speech, "valid": speech, "model": Witness, "max_steps": 1}
    strategies = {"fixed": wb.FixedSize(4)}
    wb.race(SMALL, strategies, seeds=[0, 1], parallel=8, set={"dry_run": False}, **options)
    return sorted(path.read_text() for path in folder.glob("seen-*"))


def test_each_run_of_a_race_is_started_with_its_share(tmp_path, speech, monkeypatch):
    shares = [{RUNS_AT_ONCE: "3"}, {RUNS_AT_ONCE: "5"}]
    monkeypatch.setattr("workbench.launching.race._shares", lambda *_: shares)
    assert witnessed_race(tmp_path, speech) == [" 3 cpu", " 5 cpu"]


@pytest.mark.gpu
def test_a_race_spreads_over_real_gpus(tmp_path, speech):
    seen = [line.split() for line in witnessed_race(tmp_path, speech)]
    assert [line[1:] for line in seen] == [["2", "cuda"]] * 2
    assert len({line[0] for line in seen}) == min(2, torch.cuda.device_count())
