"""How `stored-43eb78c` was made. It is kept as the method for a later release, and not run again.

With RELEASE a checkout of that commit:

    PYTHONPATH=RELEASE:tests python tests/release/record_samples.py
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import toys
from pretrained import tiny
from release import pins, samples

import workbench as wb
from workbench.preparing import resuming
from workbench.text.tokenizer import _Vocabulary

SPEECH = toys.SMALL | {"epochs": 3, "batching": {"budget": 100}}
SPEECH["model"] = {"encoder": {"blocks": 1, "width": 8, "subsampling_filters": [4], "kernel": 3}}
TEXT = {"epochs": 3, "log_every": 1, "tokenizer": {"kind": "word"}, "batching": {"budget": 20}}
TEXT["model"] = {"type": "LM", "decoder": {"arch": "lstm", "blocks": 1, "width": 8}}


def write_data(root):
    toys.write_speech(root / "a", 12, longest=3)
    toys.write_speech(root / "b", 6, seed=1, longest=3)
    # One more corpus has lost the archive of an item.
    lossy = toys.write_speech(root / "lossy", 6, seed=2, longest=3)
    corpus = wb.read(lossy)
    pairs = zip(corpus.ids, corpus.input_lengths, strict=True)
    (lossy / "utt2num_frames").write_text("".join(f"{name} {n}\n" for name, n in pairs))
    lines = (lossy / "feats.scp").read_text().splitlines(keepends=True)
    lines[-1] = lines[-1].replace("feats.ark", "lost.ark")
    (lossy / "feats.scp").write_text("".join(lines))
    sentences = toys.Tones(24).texts
    (root / "text.en").write_text("".join(f"{one}\n" for one in sentences), "utf-8")
    german = (" ".join(map(tiny.GERMAN.get, one.split())) for one in sentences)
    (root / "text.de").write_text("".join(f"{one}\n" for one in german), "utf-8")
    tiny.saved("llama", root / "base")


def write_runs(root):
    def launch(name, source, keys=None, **options):
        keys = {"log_every": 1, "threads": 1} | (keys or {})
        out = root / f"run-{name}"
        wb.launch(source, out=out, max_steps=samples.STOPPED, set=keys, **options).wait()

    speech = {"train": root / "a", "valid": root / "b"}
    launch("packed", SPEECH, strategy=wb.Packed(64, 2), **speech)
    launch("own", SPEECH, model=pins.Mine, **speech)

    text = {"train": root / "text.en", "valid": root / "text.en"}
    launch("text", TEXT, **text)
    text |= {"strategy": wb.Balanced(20), "keys": {"schedule.lr_max": 0.05}}
    module, tokenizer = tiny.built("llama")
    launch("lora-of-loaded", wb.pretrained(module, processor=tokenizer, lora={"r": 2}), **text)
    launch("lora-of-folder", wb.pretrained(root / "base", lora={"r": 2}), **text)
    launch("fine-tuned", wb.pretrained(root / "base"), **text)

    resuming._FEWEST_TO_STORE = 1  # so that a small run has a labels.npz too
    data = {"mix": {name: str(root / name) for name in ("a", "lossy")}, "bad_items": "skip"}
    data["weights"] = {"a": 1, "lossy": 3}
    valid = {"mix": {name: str(root / name) for name in ("a", "b")}}
    launch("mixture", SPEECH | {"data": data, "valid": valid, "batching": {"budget": 160}})


def write_whisper(root):
    """It stops within its second epoch."""
    model = wb.pretrained(tiny.saved("whisper", root / "base", seconds=2, whole=True))
    keys = {"log_every": 1, "threads": 1, "epochs": 3, "keep_checkpoints": 2}
    options = {"train": samples.spoken(), "strategy": wb.Packed(200), "set": keys}
    loader = wb.Loader(samples.spoken().for_model(model), wb.Packed(200))
    next(iter(loader))
    (root / "loader.json").write_text(json.dumps(loader.state_dict()))
    wb.launch(model, out=root / "run", max_steps=samples.WHISPER_STOPPED, **options).wait()


def write_tokenizers(root):
    folder = root / "tokenizers"
    tokens = ["nothing", "other", "start", "end", *toys.WORDS]
    special = {"pad": 0, "unknown": 1, "bos": 2, "eos": 3}
    _Vocabulary(tokens, "word", **special).save(folder / "2-special-ids")
    toys.Words().save(folder / "2-own")
    tiny.text().with_tokenizer(tiny.words()).tokenizer.save(folder / "3-hugging-face")


def loader_states(root):
    states = {}
    for name, make in samples.LOADERS.items():
        loader = make(root)
        loader.set_epoch(1)
        batches = iter(loader)
        next(batches), next(batches)
        states[name] = {"state": loader.state_dict(), "rest": samples.rest_of(batches)}
    return states


def write_trainer(root):
    os.chdir(root)  # training_args.bin holds the folder as it is given
    samples.trainer("trainer").train()
    for folder in (root / "trainer").iterdir():
        if folder.name != "checkpoint-3":
            shutil.rmtree(folder)


def main(scratch):
    root = scratch / "made"
    write_data(root)
    write_runs(root)
    write_whisper(root / "whisper")
    write_tokenizers(root)
    write_trainer(root)
    cache = wb.cache_features(pins.stored_corpus("audio/list.jsonl").with_filterbank(8), "cache")
    found = {"loaders": loader_states(root)}
    found["cache"] = [float(np.mean(cache.features(i))) for i in range(len(cache))]

    samples.replace_in(root, str(root), samples.PLACE)
    for path in root.rglob("*"):
        assert path.is_dir() or str(scratch).encode() not in path.read_bytes(), path
    shutil.copytree(root, samples.FOLDER, ignore=shutil.ignore_patterns("*.lock"))

    root = samples.copy_to(scratch / "opened")
    found["runs"] = {}
    for name in samples.RUNS:
        run = wb.Run(root / f"run-{name}")
        logged = {"state": run.state, "logged": run.scores, "warnings": run.warnings}
        logged["warnings"] = [one.replace(str(root), samples.PLACE) for one in run.warnings]
        found["runs"][name] = logged | samples.evaluated(root, name)
        found["runs"][name]["losses"] = samples.resumed(root, name)
    found["tokenizers"] = {x.name: samples.tokenized(x) for x in (root / "tokenizers").iterdir()}
    found["trainer"] = samples.trainer_resumed(root)
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
    (pins.HERE / "stored-43eb78c.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder).resolve())
