"""What each kind of model learns on two CPU cores, through the commands that a user would type.

    python benchmarks/models.py [demo] [an4] [fusion] [multi30k] [conformer] [--parallel 2]

Times are the wall-clock time of `workbench train`, with reading and features. With --parallel 2,
two trainings run side by side on one thread each. A name such as an4-ctc-0 picks one run.
"""

import argparse
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import shared, workbench

import workbench as wb

PARTS = ("demo", "an4", "fusion", "multi30k", "conformer")
TINY = ("ctc", "interctc", "transducer", "seq2seq", "translation", "lm", "transformer-lm")
AN4 = [("transducer", 0), ("seq2seq", 0), ("interctc", 0), ("ctc", 0), ("ctc", 1), ("ctc", 2)]


def run(*arguments: object, threads: int | None = None) -> tuple[str, float]:
    settings = {"OMP_NUM_THREADS": str(threads)} if threads else {}
    began = time.perf_counter()
    done = subprocess.run(
        workbench(*arguments), env=os.environ | settings, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout.strip(), time.perf_counter() - began


def report(out: Path, train: list[object], evaluate: list[object], threads: int | None) -> None:
    if out.exists():
        raise SystemExit(f"{out} exists, and resuming it would not time a whole run")
    _, seconds = run("train", *train, "--out", out, threads=threads)
    scores, _ = run("evaluate", out, *evaluate, threads=threads)
    print(f"| {out.name} | {seconds:.0f} s | {scores} |", flush=True)


def fusion(out: Path) -> None:
    """The weight is fixed beforehand, so nothing is chosen on the test set."""
    train, test = shared("corpora/an4/train"), shared("corpora/an4/test")
    tokens = f"tokenizer.path={out / 'an4-ctc-0'}"
    report(out / "an4-lm", ["an4-lm", "--train", train, "--set", tokens], ["--data", test], None)
    beam = {"decoding.beam_size": 8}
    searches = {"decoding.beam_size": 1}, beam, beam | {"decoding.lm": str(out / "an4-lm")}
    print("\n| WER (%) | Greedy | Beam of 8 | With the LM |")
    for kind, seed in sorted(AN4):
        folder = out / f"an4-{kind}-{seed}"
        rates = [wb.evaluate(folder, test, set=search).scores["wer"] for search in searches]
        print(f"| {folder.name} | {' | '.join(f'{rate:.2f}' for rate in rates)} |", flush=True)


def conformer(out: Path) -> None:
    root = shared("corpora/LibriSpeech")
    settings = [
        f"training_params.{side}_dataset_path={root}" for side in ("training", "evaluation")
    ]
    settings += ["training_params.batch_size=2", "training_params.warmup_steps=1000"]
    settings += ["valid.split=test-clean", "log_every=1"]
    config = shared("formats/efficient_conformer/EfficientConformerCTCSmall.json")
    _, seconds = run("train", config, "--out", out, "--max-steps", 20, "--set", *settings)
    loss = wb.Run(out).metrics()["loss"]
    print(
        f"| {out.name} | {seconds:.0f} s | loss {loss[:5].mean():.0f} to {loss[-5:].mean():.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--parallel", type=int, default=1)
    options = parser.parse_args()
    out, jobs = options.out, []
    for kind, seed in AN4:
        if f"an4-{kind}-{seed}".startswith(tuple(options.parts)):
            train, test = shared("corpora/an4/train"), shared("corpora/an4/test")
            flags = [f"an4-{kind}", "--train", train, "--set", f"seed={seed}"]
            jobs.append((out / f"an4-{kind}-{seed}", flags, ["--data", test]))
    if "demo" in options.parts:
        jobs += [(out / f"tiny-{kind}", [f"tiny-{kind}"], []) for kind in TINY]
    with ThreadPoolExecutor(options.parallel) as pool:
        list(pool.map(lambda job: report(*job, 1 if options.parallel > 1 else None), jobs))
    if "fusion" in options.parts:
        fusion(out)
    if "multi30k" in options.parts:
        data = shared("corpora/multi30k")
        flags = ["--train", data / "train.en", "--train-target", data / "train.de"]
        held_out = ["--data", data / "val.en", "--target", data / "val.de"]
        report(out / "multi30k", ["multi30k-transformer", *flags], held_out, None)
    if "conformer" in options.parts:
        conformer(out / "EfficientConformerCTCSmall")


if __name__ == "__main__":
    main()
