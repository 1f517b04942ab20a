"""Reading, reopening, planning and loading in this checkout, against another in the same run.

python benchmarks/two_checkouts.py OTHER_CHECKOUT [--only WORD]

Each checkout has a process and a cache of its own. They take turns, and the best round counts.
"""

import argparse
import functools
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import shared

import workbench as wb

READ = {
    "JSON Lines": "large.jsonl",
    "TSV": "large.tsv",
    "Kaldi lists": "kaldi",
    "Lhotse cuts": "cuts.jsonl",
    "parallel text": ("text.en", "text.de"),
    "a folder of FLAC": "flac/loose",
    "Parquet": "flac/parquet",
    "tars": "flac/tar",
}
LOADED = {
    "archives": "archives",
    "FLAC": "flac/loose.jsonl",
    **{f"{kind} in {x}": f"{kind}/{x}" for kind in ("flac", "wav") for x in ("tar", "parquet")},
}


def write(root: Path, lines: int) -> None:
    import loading
    import shards

    for kind, name in (("flac", "LibriSpeech/train-clean-100"), ("wav", "an4/train")):
        shards.write(
            root / kind, wb.read(shared(f"corpora/{name}")), kind, 6 if kind == "flac" else 2
        )
    shards.write_manifests(root, lines)
    loading.write_corpus(root / "archives", 1000, compress=False)
    rows = [json.loads(line) for line in (root / "large.jsonl").read_text().splitlines()]
    (root / "kaldi").mkdir()
    lists = {
        "wav.scp": "audio_filepath",
        "utt2dur": "duration",
        "utt2spk": "speaker",
        "text": "text",
    }
    for name, key in lists.items():
        (root / "kaldi" / name).write_text(
            "".join(f"u{i:08} {x[key]}\n" for i, x in enumerate(rows))
        )
    for language in ("en", "de"):
        (root / f"text.{language}").write_text("".join(f"{row['text']}\n" for row in rows))
    with (root / "cuts.jsonl").open("w") as file:
        for i, row in enumerate(rows[: lines // 5]):
            span = {"id": f"u{i}", "start": 0, "duration": row["duration"], "channel": 0}
            sources = [{"type": "file", "channels": [0], "source": row["audio_filepath"]}]
            supervisions = [span | {"text": row["text"], "speaker": row["speaker"]}]
            cut = span | {"supervisions": supervisions, "recording": {"sources": sources}}
            file.write(json.dumps(cut) + "\n")


def serve(root: Path) -> None:
    """Time each job that the standard input names."""

    def read(name):
        files = READ[name] if isinstance(READ[name], tuple) else [READ[name]]
        return wb.read(*(root / file for file in files))

    @functools.cache
    def loader(name):
        if name == "archives":
            return wb.Loader(wb.read(root / name), wb.Balanced(15_000), lfr=(4, 3))
        return wb.Loader(wb.read(root / LOADED[name]), wb.Balanced(20_000), collation="waveform")

    for line in sys.stdin:
        step, name = json.loads(line)
        if step == "first reading":
            wb.cache.clear()
        corpus = read(name) if step in ("planning", "a first batch's labels") else None
        gc.collect()
        start = time.perf_counter()
        if step == "loading":
            sum(1 for _ in loader(name))
        elif step == "planning":
            wb.plan(corpus, wb.Balanced(20_000), world_size=8)
        elif corpus is not None:
            corpus.labels(0), corpus.digest
        else:
            read(name)
        print(time.perf_counter() - start, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="write the data here, or use what is here")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        return serve(given.other)
    jobs = [(step, name) for name in READ for step in ("first reading", "reopening")]
    jobs += [(step, "JSON Lines") for step in ("planning", "a first batch's labels")]
    jobs += [("loading", name) for name in LOADED]
    with tempfile.TemporaryDirectory() as scratch:
        root = given.keep or Path(scratch)
        if not (root / "cuts.jsonl").exists():
            write(root, given.lines)
        sides = []
        for k, checkout in enumerate((given.other, Path(__file__).parents[1])):
            own = {"PYTHONPATH": str(checkout.resolve()), "WORKBENCH_CACHE": f"{scratch}/cache{k}"}
            command = [sys.executable, __file__, str(root), "--serve"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            sides.append(subprocess.Popen(command, env=os.environ | own, **pipes))

        def seconds(side, job):
            print(json.dumps(job), file=side.stdin, flush=True)
            return float(side.stdout.readline())

        print(f"{'':45} {'other, s':>9} {'this, s':>9}  ratio")
        for job in (job for job in jobs if given.only in " ".join(job)):
            rounds, until = [], time.monotonic() + 4
            while len(rounds) < 4 or (time.monotonic() < until and len(rounds) < 40):
                rounds.append([seconds(side, job) for side in sides])
            other, this = map(min, zip(*rounds, strict=True))
            print(f"{', '.join(job):45} {other:9.4f} {this:9.4f}  {this / other:.2f}", flush=True)
        for side in sides:
            side.communicate()
    return None


if __name__ == "__main__":
    main()
