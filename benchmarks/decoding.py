"""``wb.check(corpus, decode=True)``, against a serial loop over ``soundfile.read`` in the same run.

python benchmarks/decoding.py [--clips N]
"""

import argparse
import functools
import math
import tempfile
import time
from pathlib import Path

import soundfile
import soxr

import workbench as wb
from workbench.threads import cores

#: Each format at the sample rate that corpora usually have it in.
FORMATS = {"wav": 16_000, "flac": 16_000, "opus": 16_000, "mp3": 48_000}
DISTINCT_CLIPS = 40


def write_clips(folder: Path, suffix: str, rate: int, count: int) -> list[Path]:
    speech, paths = wb.demo.speech(), [folder / f"{i}.{suffix}" for i in range(count)]
    options = {"format": "OGG", "subtype": "OPUS"} if suffix == "opus" else {}
    folder.mkdir()
    for i, path in enumerate(paths):
        if i < DISTINCT_CLIPS:
            soundfile.write(path, soxr.resample(speech.audio(i), 16_000, rate), rate, **options)
        else:
            path.write_bytes(paths[i % DISTINCT_CLIPS].read_bytes())
    return paths


def serial_loop(paths: list[Path]) -> None:
    """It neither resamples nor checks anything."""
    for path in paths:
        soundfile.read(path, dtype="float32")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=2000)
    count = parser.parse_args().clips
    print(f"{count:,} clips on {cores()} cores; the best of 3 runs, by the wall clock\n")
    print("| Format | Serial loop | `check` | Ratio | Hours of audio a minute |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        wb.cache.set_folder(Path(folder, "cache"))
        for suffix, rate in FORMATS.items():
            paths = write_clips(Path(folder, suffix), suffix, rate, count)
            corpus = wb.read(Path(folder, suffix))
            jobs = (
                functools.partial(serial_loop, paths),
                functools.partial(wb.check, corpus, decode=True),
            )
            best = [math.inf, math.inf]
            for k in (0, 1) * 3:
                start = time.perf_counter()
                jobs[k]()
                best[k] = min(best[k], time.perf_counter() - start)
            loop, check = best
            print(
                f"| {suffix}, {rate // 1000} kHz | {loop:.2f} s | {check:.2f} s "
                f"| {check / loop:.2f} | {60 * corpus.hours / check:,.0f} |"
            )


if __name__ == "__main__":
    main()
