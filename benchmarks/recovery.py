"""Kill a run at random moments, restart it with the same command, and compare its weights.

    python benchmarks/recovery.py [--kills 20] [--ranks 1 2]

Every third kill waits for a checkpoint to be half written. Every other one takes the command
alone, and the rest take it with all its ranks.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from common import workbench

import workbench as wb

SETTINGS = [
    *("epochs=40", "valid_every=40", "checkpoint_every=3", "log_every=1"),
    *(f"data.subset={list(range(120))}", "model.encoder.dropout=0.1"),
    *("augment.time_masks=2", "augment.stretch=1.1", "batching.budget=4000"),
]


def train(out: Path, ranks: int) -> subprocess.Popen[bytes]:
    command = workbench("train", "tiny-ctc", "--out", out, "--nproc", ranks, "--set", *SETTINGS)
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def rows(out: Path) -> bytes:
    return (out / "metrics.jsonl").read_bytes() if (out / "metrics.jsonl").exists() else b""


def half_written(out: Path) -> bool:
    return any(out.glob("checkpoints/.*.partial"))


def kill_once(out: Path, ranks: int, number: int, rng: random.Random) -> bool:
    """Whether it left a checkpoint half written."""
    before, process = rows(out), train(out, ranks)
    while before.startswith(rows(out)) and process.poll() is None:  # until it has a new update
        time.sleep(0.005)
    victims = [process.pid] + wb.Run(out).pids * (number % 2 or number % 3 == 0)
    time.sleep(rng.uniform(0, 0.25))
    while number % 3 == 0 and not half_written(out) and process.poll() is None:
        pass
    for pid in reversed(victims):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    if process.wait() != -signal.SIGKILL:
        raise SystemExit(f"the run ended before kill {number + 1}; give it more epochs")
    time.sleep(0.2)
    return half_written(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    options, same = parser.parse_args(), []
    print("| Ranks | Updates | Kills | During a checkpoint write | Tensors that differ |")
    print("|--:|--:|--:|--:|--:|")
    for ranks in options.ranks:
        with tempfile.TemporaryDirectory() as scratch:
            whole, cut, rng = Path(scratch, "whole"), Path(scratch, "cut"), random.Random(ranks)
            torn = sum(kill_once(cut, ranks, number, rng) for number in range(options.kills))
            if any(train(out, ranks).wait() for out in (whole, cut)):
                raise SystemExit("a run failed")
            first, second = (wb.load_model(out).state_dict() for out in (whole, cut))
            differ = sum(not torch.equal(first[name], second[name]) for name in first)
            updates = wb.Run(cut).metrics()["step"].max()
        print(
            f"| {ranks} | {updates} | {options.kills} | {torn} | {differ} of {len(first)} |",
            flush=True,
        )
        same.append(not differ)
    raise SystemExit(int(not all(same)))


if __name__ == "__main__":
    main()
