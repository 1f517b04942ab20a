"""python on_pretend_gpu.py TOOLS FOLDER: what test_pretend_gpu.py asks, in a process of its own.

It writes each case's findings, or its traceback, to FOLDER/found.json.
"""
# ruff: noqa: E402 (the stand-in has to be imported before torch)

import contextlib
import functools
import gc
import json
import sys
import traceback
from pathlib import Path
from unittest import mock

sys.path[:0] = [sys.argv[1], str(Path(__file__).parents[1])]
from pretend_cuda import pretend_cuda  # isort: skip

import attention_kernels
import numpy as np
import torch
import torch._dynamo
import toys

import workbench as wb
from workbench.loading.collate import Packing
from workbench.loading.collators import FeatureCollator
from workbench.training import devices
from workbench.training.group import Group
from workbench.training.loop import Training
from workbench.training.update import Updater

FOLDER = Path(sys.argv[2])
NARROW = {"width": 12, "heads": 2, "blocks": 1}
CONFORMER = NARROW | {"arch": "conformer", "subsampling": "conv2d", "subsampling_filters": [4]}
ATTENDING = NARROW | {"arch": "transformer"}
KINDS = {
    "ctc": {},
    "interctc": {"type": "InterCTC", "encoder": CONFORMER, "interctc_blocks": [0]},
    "transducer": {
        "type": "Transducer",
        "decoder": {"width": 8},
        "joint": {"width": 8},
        "ctc_weight": 0.3,
        "noise_start": 1,
        "noise_std": 0.01,
    },
    "seq2seq": {
        "type": "EncoderDecoder",
        "encoder": ATTENDING | {"subsampling_filters": [8]},
        "decoder": ATTENDING,
        "ctc_weight": 0.3,
    },
    "translation": {
        "type": "EncoderDecoder",
        "input": "tokens",
        "encoder": ATTENDING | {"subsampling_filters": []},
        "decoder": ATTENDING,
    },
    "lstm lm": {"type": "LM", "decoder": {"width": 8}},
    "transformer lm": {"type": "LM", "decoder": ATTENDING | {"relative": True}},
    "own ctc": {},
    "own waveform": {},
}


class Halving(toys.Frames):
    """Some items have too few frames for it."""

    def forward(self, inputs, lengths):
        return self.output(inputs[:, ::8]), lengths // 8


def setting(kind):
    keys = {
        "model": KINDS.get(kind, {}),
        "data.workers": 0,
        "data.pin_memory": False,
        "accumulate": 1,
    }
    keys["accumulate"] += kind == "ctc"
    keys["optimizer.kind"] = "Muon" if kind in ("interctc", "transducer") else "AdamW"
    corpus = wb.read(FOLDER / "speech")
    if kind == "translation" or kind.endswith("lm"):
        lines = FOLDER / "lines.txt"
        lines.write_text("\n".join(corpus.texts) + "\n")
        corpus = wb.read(lines, lines if kind == "translation" else None)
        keys["batching.budget"] = 20
    if kind in ("own waveform", "audio"):
        corpus = wb.Corpus.from_source(tones := toys.Tones(), texts=tones.texts)
    if kind == "own waveform":
        keys["augment"] = {"band_masks": 0, "time_masks": 0, "stretch": 1.0}
    model = {"own ctc": Halving, "own waveform": toys.Listener}.get(kind)
    return keys, {
        "train": corpus,
        "valid": corpus.select(corpus.input_lengths.argsort()[:2]),
        "model": model,
    }


def whole_run(kind, log, precision="mixed", strategy=None):
    """The dry run, training, validation, a resume, and a search."""
    (keys, data), out, waits = setting(kind), FOLDER / f"{kind}-{precision}-{strategy}", []
    data["strategy"] = strategy
    step = Training.step

    def counted(training):
        log.waits.clear()
        stopping = step(training)
        waits.append(dict(log.waits))
        return stopping

    log.clear()
    with mock.patch.object(Training, "step", counted):
        for steps in (1, 2):
            options = keys | {"max_steps": steps, "precision": precision, "dry_run": steps == 1}
            one = toys.train(toys.SMALL, out, options, **data)
    attention = sorted({size for size, _ in log.attention})
    beam = {"decoding.beam_size": 2, "decoding.max_symbols": 1}
    result = wb.evaluate(out, data["valid"].select([0]), model=data["model"], set=beam)
    if not (strategy or kind.endswith("lm")):
        judged = wb.suspects(out, data["valid"], decode=0, model=data["model"])
        assert judged["score"].notna().all()
    return {
        "device": next(one.model.parameters()).device.type,
        "updates": one.model.updates,
        "scores": wb.Run(out).scores["valid"] | result.scores,
        "waits": waits,
        "head sizes": attention,
        "spectra": log.ops["_fft_r2c"],
        "scaled": one.update.scaler.is_enabled(),
    }


def differences(kind, log):
    """Between the CPU's loss and gradients and the GPU's, on a padded batch with a filler row."""
    (keys, data), results = setting(kind), []
    keys |= {"device": "cpu", "batching.round_to": [8, 1, 1], "batching.budget": 800}
    keys |= {"model.encoder.dropout": 0, "model.noise_std": 0}
    one = toys.training(toys.SMALL, FOLDER / f"{kind}-same", keys, **data | {"valid": None})
    model, batch = one.model, min(one.loader, key=lambda batch: len(batch.indices) % 8 == 0)
    for device in ("cpu", "cuda"):
        model.to(device).zero_grad()
        (total := model.loss(batch.to(device)).total).backward()
        parts = [total.detach(), *(weight.grad for weight in model.parameters())]
        results.append(torch.cat([part.cpu().flatten() for part in parts]))
    return float((results[0] - results[1]).abs().max() / results[0].abs().max())


def planted(log):
    def without_device(lengths, width):
        return torch.arange(width) < lengths[:, None]

    with mock.patch("workbench.models.layers.layout.real_frames", without_device):
        return whole_run("ctc", log, "fp32")


def releases(log):
    """Whether each ends by emptying the cache, with none of its weights left on the GPU."""
    keys, data = setting("ctc")
    model, found = toys.Frames(6, 5), {}
    options = keys | {"epochs": 1, "device": "cpu"}
    toys.train(toys.SMALL, FOLDER / "own", options, **data | {"model": model})
    toys.train(toys.SMALL, FOLDER / "ours", keys | {"epochs": 1, "accumulate": 20}, **data)
    config = json.loads((FOLDER / "ours" / "config.json").read_text())
    one = toys.training(toys.SMALL, FOLDER / "dry", keys, **data)
    on_gpu = {"device": "auto"}
    works = {
        "evaluate": lambda: wb.evaluate(FOLDER / "own", data["valid"], model=model, set=on_gpu),
        "average": lambda: wb.Run(FOLDER / "ours").average(train=data["valid"]),
        "dry run": lambda: one.dry_run.start(one.loader.plan, one.group),
        "profile": lambda: wb.profile(config, data["train"], 200, shapes=8, repeats=1),
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch("workbench.profiling.memory.Meter.peak", return_value=1))
        stack.enter_context(mock.patch.object(torch.cuda, "get_device_name", return_value="GPU"))
        stack.enter_context(mock.patch("torch.random.fork_rng"))
        for name, work in works.items():
            with mock.patch.object(torch.cuda, "empty_cache", lambda: log.ops.clear()):
                log.ops["unreleased"] = 1
                work()
                found[name] = not log.ops
    return found | {"model moved back": not model.output.weight.is_cuda}


def overlap(log):
    """The order of copies, steps and waits, with streams that only take notes."""
    events, (keys, data) = [], setting("ctc")
    start, read = devices.Copier.start, devices.read_together

    def noted(name, work):
        return lambda *arguments: (events.append(name), work(*arguments))[1]

    computing = mock.Mock(wait_stream=lambda side: events.append("join"))
    on_gpu = type(torch.zeros(1, device="cuda"))
    with (
        mock.patch.object(torch.Tensor, "is_pinned", lambda tensor: True),
        mock.patch.object(on_gpu, "record_stream", lambda *_: None),
        mock.patch.multiple(torch.cuda, Stream=mock.DEFAULT, stream=mock.DEFAULT),
        mock.patch.object(torch.cuda, "current_stream", lambda device: computing),
        mock.patch.object(devices.Copier, "start", noted("copy", start)),
        mock.patch("workbench.training.update.read_together", noted("wait", read)),
    ):
        options = keys | {"max_steps": 2, "dry_run": False}
        toys.train(toys.SMALL, FOLDER / "overlap", options, train=data["train"])
    return events


def operations(log):
    """Of an update of 40,000 frames. The model is narrowed, which changes only their sizes."""
    keys = {"model.encoder.width": [8, 12, 20], "model.encoder.subsampling_filters": [1]}
    keys |= {"features.bands": 2, "model.vocab_size": 3, "precision": "fp32"}
    model = wb.build_model("EfficientConformerCTCSmall", set=keys).to("cuda").train()
    update, collator, found = Updater(model, Group()), FeatureCollator(), {}
    frames = wb.demo.lengths("ami").input_lengths
    corpus = wb.Corpus.from_lengths(frames[(frames >= 50) & (frames <= 3000)][:4000])

    def batch(lengths, packed):
        inputs = [np.random.default_rng(n).random((n, 2), np.float32) for n in lengths]
        given = np.arange(len(lengths)), inputs, [1 + np.arange(n // 25) % 2 for n in lengths]
        return (
            collator.pack(*given, Packing(np.array([len(lengths)]))) if packed else collator(*given)
        )

    update([batch([50], True)], 0.0)  # compares the kernels, and makes the optimiser's state
    for name, strategy in {"padded": wb.Balanced(40_000), "packed": wb.Packed(40_000)}.items():
        lengths = corpus.input_lengths[wb.plan(corpus, strategy)[0]]
        log.clear()
        update([batch(lengths, strategy.packs)], 0.0)
        calls = log.attention.total() + log.ops["_efficient_attention_forward"]
        found[name] = {"all": log.ops.total(), "attention": calls, "waits": log.waits.total()}
        found[name]["frames"] = int(lengths.sum())
    return found


def main():
    toys.write_speech(FOLDER / "speech", 30)
    cases = {kind: (whole_run, kind) for kind in KINDS}
    cases |= {f"same {kind}": (differences, kind) for kind in KINDS}
    for kind in "interctc", "seq2seq", "translation", "lstm lm", "audio":
        packed = wb.Packed(100 if kind in ("interctc", "seq2seq", "audio") else 15, 2)
        cases[f"packed {kind}"] = (functools.partial(whole_run, kind, strategy=packed),)
    cases |= {"fp16": (lambda log: whole_run("ctc", log, "fp16"),)}
    cases |= {work.__name__: (work,) for work in (planted, releases, overlap, operations)}
    found = {}
    gc.freeze()  # so that collecting is quick
    with pretend_cuda() as log, attention_kernels.on_the_cpu("cuda"):
        for name, (work, *arguments) in cases.items():
            try:
                found[name] = work(*arguments, log)
            except Exception:
                found[name] = traceback.format_exc()
    (FOLDER / "found.json").write_text(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
