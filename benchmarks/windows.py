"""whisper-tiny on AN4: packed windows, and then one utterance a window for as long.

    python benchmarks/windows.py

Both are scored on the test set, one utterance a window.
"""

import subprocess
import tempfile
import time
from pathlib import Path

from common import shared, workbench

import workbench as wb
from workbench.config.load import load_config

PRESET = "an4-whisper"


def trained(out, *settings):
    """The command's own time, and the seconds that had passed in training at each logged update."""
    train, began = shared("corpora/an4/train"), time.perf_counter()
    subprocess.run(
        workbench("train", PRESET, "--train", train, "--out", out, *settings), check=True
    )
    return time.perf_counter() - began, wb.Run(out).metrics().set_index("step")["seconds"]


def report(name, out, wall, clock, utterances):
    wer = wb.evaluate(out, shared("corpora/an4/test")).scores["wer"]
    print(
        f"| {name} | {wall:.0f} s | {clock.max():.0f} s | {clock.index.max():,} | {utterances:,} "
        f"| {utterances / clock.max():.2f} | {wer:.2f} |",
        flush=True,
    )


def main():
    config, items = load_config(PRESET), len(wb.read(shared("corpora/an4/train")))
    rows = config.batching["rows"]
    with tempfile.TemporaryDirectory() as folder:
        packed, trial, plain = (Path(folder, name) for name in ("packed", "trial", "plain"))
        wall, clock = trained(packed)
        report("Packed", packed, wall, clock, items * config.epochs)

        keys = ["--set", "batching.strategy=FixedSize", f"batching.batch_size={rows}"]
        pace = trained(trial, *keys, "log_every=1", "max_steps=8")[1].diff().median()
        updates = round(clock.max() / pace)
        # The preset's schedule follows epochs, so this run's falls as far by its last update.
        keys += ["schedule.kind=Cosine", f"schedule.end_step={updates}", f"max_steps={updates}"]
        keys += [f"schedule.lr_min={config.schedule.lr_max / 10}"]
        keys += [f"schedule.warmup_steps={config.schedule.warmup_steps}"]
        report("Unpacked", plain, *trained(plain, *keys), updates * rows)


if __name__ == "__main__":
    main()
