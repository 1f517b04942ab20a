"""`Balanced` against each measured peer on real lengths, and its defaults.

For each speech row of peers.tsv, the setting on a 21 × 6 grid that is furthest inside the bounds:
1.05 times the peer's input padding (plus 0.0005), target padding and repeat on one rank, and the
peer's idle share, or 2%, on eight. It exits with 1 if a target is missed.

    python benchmarks/quality.py [--data ../shared] [--seed N]
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import workbench as wb

BUDGET, RANKS = 20_000, 8
GRID = {"randomness": np.linspace(0, 1, 21), "target_weight": np.linspace(0, 1, 6)}
FORMATS = {"input_padding": ".2%", "target_padding": ".1%", "repeat": ".3f", "idle": ".1%"}
DEFAULT_BOUNDS = {
    "ami": {"input_padding": 0.025, "target_padding": 0.11, "repeat": 0.17, "idle": 0.01},
    "librispeech_train_clean_100": {"input_padding": 0.01, "repeat": 0.07, "idle": 0.005},
    "commonvoice_ru": {},
    "librispeech_dev_clean": {},
}


def read(data: Path, name: str, unit: str = "frames") -> wb.Corpus:
    columns = pd.read_csv(data / "lengths" / f"{name}.tsv", sep="\t").to_numpy().T
    return wb.Corpus.from_lengths(*columns, unit=unit)


def measure(corpus: wb.Corpus, strategy: wb.Balanced, seed: int, **grid) -> pd.DataFrame:
    """As the peers were measured: idle on eight ranks, the rest on one."""
    grid = {"randomness": [strategy.randomness]} | grid
    table = wb.frontier(corpus, strategy, seed=seed, **grid)
    table["idle"] = wb.frontier(corpus, strategy, seed=seed, world_size=RANKS, **grid)["idle"]
    return table


def cells(ours: pd.Series, theirs) -> list[str]:
    return [
        "–"
        if pd.isna(ours[key])
        else f"{ours[key]:{form}}" + (f" ({theirs[key]:{form}})" if key in theirs else "")
        for key, form in FORMATS.items()
    ]


def row(*parts: object) -> None:
    print("| " + " | ".join(map(str, parts)) + " |", flush=True)


def header(title: str, *first: str) -> None:
    print(f"\n{title}\n")
    row(*first, *(key.replace("_", " ").capitalize() for key in FORMATS))
    row(*["---"] * (len(first) + len(FORMATS)))


def against_peers(data: Path, peers: pd.DataFrame, seed: int) -> bool:
    header("Ours (the peer's)", "Lengths", "Peer", "Settings that match", "Shown")
    met = True
    for name, rows in peers[peers["table"] != "multi30k"].groupby("table"):
        corpus = read(data, str(name))
        grid = measure(corpus, wb.Balanced(BUDGET), seed, **GRID)
        for _, peer in rows.iterrows():
            bounds = 1.05 * peer[list(FORMATS)].astype(float)
            bounds["input_padding"] += 0.0005
            bounds["idle"] = max(peer["idle"], 0.02)
            used = (grid[list(FORMATS)] / bounds).max(axis=1)
            best = grid.loc[used.idxmin()]
            knobs = f"{best['randomness']:g}, {best['target_weight']:g}"
            row(name, peer["peer"], (used <= 1).sum(), knobs, *cells(best, peer))
            met &= used.min() <= 1
    return met


def defaults(data: Path, seed: int) -> bool:
    header("The defaults (the target)", "Lengths", "Batches (the fewest)")
    met = True
    for name, bounds in DEFAULT_BOUNDS.items():
        corpus, strategy = read(data, name), wb.Balanced(BUDGET)
        ours = measure(corpus, strategy, seed).iloc[0]
        fewest = wb.plan(corpus, strategy, seed=seed).min_batches()
        row(name, f"{ours['batches']:,.0f} ({fewest:,})", *cells(ours, bounds))
        met &= all(ours[key] <= most for key, most in bounds.items())
    return met


def translation(data: Path, peers: pd.DataFrame, seed: int) -> bool:
    header("Multi30k, both budgets at 4,096 (fairseq's)", "Setting")
    fairseq = peers.set_index(["table", "peer"]).loc["multi30k", "fairseq-tuned"]
    strategy = wb.Balanced(4096, target_budget=4096)
    ours = measure(read(data, "multi30k", "tokens"), strategy, seed).iloc[0]
    row("the defaults", *cells(ours, fairseq))
    sides = ["input_padding", "target_padding"]
    return bool(ours[sides].sum() < fairseq[sides].sum() and ours["repeat"] < fairseq["repeat"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    beside = Path(__file__).resolve().parents[2] / "shared"
    parser.add_argument("--data", type=Path, default=os.environ.get("WORKBENCH_TEST_DATA", beside))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not (args.data / "peers.tsv").is_file():
        parser.error(f"{args.data} has no peers.tsv; name the folder with --data")
    peers = pd.read_csv(args.data / "peers.tsv", sep="\t")
    met = [
        against_peers(args.data, peers, args.seed),
        defaults(args.data, args.seed),
        translation(args.data, peers, args.seed),
    ]
    print("\nEvery target is met." if all(met) else "\nA target is missed.")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
