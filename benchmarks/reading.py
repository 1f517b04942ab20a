"""Reading a large JSON Lines manifest, against a bare ``json.loads`` loop in the same run.

python benchmarks/reading.py [--lines N]
"""

import argparse
import gc
import json
import random
import tempfile
import time
import tracemalloc
from pathlib import Path

import pyarrow

import workbench as wb

WORDS = "the of and to a in that he was it his is with as had you not be her for on at by".split()  # noqa: SIM905


def write_manifest(path: Path, lines: int) -> int:
    """A NeMo manifest of synthetic items. Returns the bytes of transcript in it."""
    rng = random.Random(0)
    texts = [" ".join(rng.choices(WORDS, k=rng.randint(5, 50))) for _ in range(5000)]
    total = 0
    with path.open("w") as file:
        for i in range(lines):
            text = rng.choice(texts)
            total += len(text)
            file.write(
                f'{{"audio_filepath": "/data/corpus/train/{i % 997}/utterance-{i:08}.flac", '
                f'"duration": {len(text) / 12 + rng.random():.3f}, "text": "{text}"}}\n'
            )
    return total


def bare_loop(path: Path) -> None:
    """Keeps nothing, which makes it the hardest form of the baseline."""
    with path.open() as file:
        for line in file:
            json.loads(line)


def seconds(work, path: Path) -> float:
    wb.cache.clear()
    gc.collect()
    start = time.process_time()
    work(path)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    lines = parser.parse_args().lines
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.jsonl"), Path(folder, "small.jsonl")
        wb.cache.set_folder(Path(folder, "cache"))
        text_bytes = write_manifest(large, lines)
        write_manifest(small, lines // 10)
        runs = [(wb.read, large), (bare_loop, large), (wb.read, small)]
        rounds = [[seconds(*run) for run in runs] for _ in range(3)]
        ours, bare, tenth = map(min, zip(*rounds, strict=True))
        wb.cache.clear()
        tracemalloc.start()
        corpus = wb.read(large)
        held, peak = tracemalloc.get_traced_memory()
        arrow = pyarrow.default_memory_pool()  # which tracemalloc does not see
        held, peak = held + arrow.bytes_allocated(), peak + arrow.max_memory()
        assert len(corpus.ids) == lines
    print(f"{lines:,} lines, CPU seconds, best of 3")
    print(f"wb.read {ours:.2f} s, json.loads loop {bare:.2f} s: {bare / ours:.2f}x (target 1x)")
    print(f"ten times the lines take {ours / tenth:.1f} times as long (target about 10)")
    print(f"{(held - text_bytes) / lines:.0f} bytes an item beyond its text (target under 200)")
    print(f"{peak / lines:.0f} bytes an item at the peak or fewer, text included")


if __name__ == "__main__":
    main()
