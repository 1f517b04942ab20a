"""One pretrained model of each family on real data.

    python benchmarks/fine_tuning.py scores|memory|steps [--model NAME] [--rounds 3]

scores: before and after fine-tuning with the defaults.
memory: the peak that `profile` predicts, against that of a bare loop over real batches.
steps: the time of updates through `launch`, against a bare loop over the same batches.
"""

import argparse
import os
import statistics
import tempfile
import time
from typing import NamedTuple

import numpy as np
import torch
from common import shared
from cost_model import Tally

import workbench as wb
from workbench.training.update import seed_all


class Case(NamedTuple):
    options: dict
    train: tuple[str, ...]
    test: tuple[str, ...]
    budget: int
    updates: int


AN4 = ("corpora/an4/train",), ("corpora/an4/test",)
PAIRS = [
    (f"corpora/multi30k/{part}.en", f"corpora/multi30k/{part}.de") for part in ("train", "val")
]
CASES = {
    "openai/whisper-tiny": Case({"language": "en"}, *AN4, 6000, 50),
    "facebook/wav2vec2-base-960h": Case({"freeze": "feature_encoder"}, *AN4, 1500, 50),
    "google-t5/t5-small": Case({"task": "translation_en_to_de"}, *PAIRS, 600, 100),
    "distilbert/distilgpt2": Case({}, PAIRS[0][:1], PAIRS[1][:1], 400, 100),
}
TIMED_UPDATES = 9


def read(paths):
    return wb.read(*map(shared, paths))


def scores(model, corpus, case, _):
    test, began = read(case.test), time.perf_counter()
    print(" before:", wb.evaluate(model, test))
    with tempfile.TemporaryDirectory() as out:
        strategy = wb.Balanced(case.budget)
        run = wb.launch(model, train=corpus, strategy=strategy, max_steps=case.updates, out=out)
        seconds = run.wait().metrics()["seconds"].max()
        items = run.plan.batches.sizes[: case.updates].sum()
        print(f" {case.updates} updates on {items:,} items in {seconds:.0f} s")
        print(" after:", wb.evaluate(out, test), f"({time.perf_counter() - began:.0f} s in all)")


def bare_loop(model):
    """A function that takes one update as transformers' guides do."""
    ours = wb.build_model(model).train()
    for weight in ours.parameters():  # they are mapped from their file, where no profiler sees them
        weight.data = weight.data.clone()
    module, weights = ours.unwrapped(), [w for w in ours.parameters() if w.requires_grad]
    optimizer = torch.optim.AdamW(weights, 3e-5, weight_decay=0, fused=True)

    def update(batch, number):
        seed_all(torch.device("cpu"), 0, number, 0, 0)  # so that a run drops the same layers
        labels, no_cache = batch.targets, {"use_cache": False} if module.can_generate() else {}
        given = ours.arguments(batch)
        if not labels.numel():
            labels = batch.inputs.masked_fill(given["attention_mask"] == 0, -100)
        module(**given, labels=labels, **no_cache).loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return update


def memory(model, corpus, case, _):
    cost = wb.profile(model, corpus, case.budget, repeats=1)
    for budget in (case.budget, case.budget * 2 // 3):
        loader = wb.Loader(corpus, wb.Balanced(budget))
        plan = loader.plan
        heaviest = np.argsort(-cost.bytes_at(*plan.shapes.T))[:6].tolist()
        batches = [batch for k, batch in enumerate(loader) if k in heaviest]
        tally = Tally()
        update = tally.record(bare_loop, model)
        tally.peak = tally.held
        # The first comes twice, since the optimiser has no state yet in the first update.
        for number, batch in enumerate(batches[:1] + batches):
            tally.record(update, batch, number)
        measured, predicted = tally.peak, cost.peak_bytes(plan)
        print(
            f" budget {budget:,}: predicted {predicted / 2**20:,.0f} MiB, measured "
            f"{measured / 2**20:,.0f} MiB ({predicted / measured - 1:+.1%})"
        )


def steps(model, corpus, case, rounds):
    """The first update, which makes the optimiser's state, is left out of both."""
    strategy = wb.Balanced(case.budget)

    def launched():
        with tempfile.TemporaryDirectory() as out:
            options = {"max_steps": 1 + TIMED_UPDATES, "set": {"log_every": 1}, "out": out}
            seconds = wb.launch(model, train=corpus, strategy=strategy, **options).wait().metrics()
            return seconds["seconds"].iloc[-1] - seconds["seconds"].iloc[0]

    def bare():
        update, ends = bare_loop(model), []
        for number, batch in zip(
            range(1 + TIMED_UPDATES), wb.Loader(corpus, strategy), strict=False
        ):
            update(batch, number)
            ends.append(time.perf_counter())
        return ends[-1] - ends[0]

    pairs = [(launched(), bare()) for _ in range(rounds)]
    ratios = [ours / theirs for ours, theirs in pairs]
    print(
        f" launch / bare loop: {statistics.median(ratios):.3f} ({min(ratios):.3f} to "
        f"{max(ratios):.3f}); a bare update takes {pairs[-1][1] / TIMED_UPDATES:.2f} s"
    )


def main():
    measures = {measure.__name__: measure for measure in (scores, memory, steps)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--model", choices=CASES, action="append", help="by default all")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    torch.set_flush_denormal(True)  # as a run's ranks do
    for name in options.model or CASES:
        print(name, flush=True)
        model = wb.pretrained(name, **(case := CASES[name]).options)
        measures[options.measure](model, read(case.train).for_model(model), case, options.rounds)


if __name__ == "__main__":
    main()
