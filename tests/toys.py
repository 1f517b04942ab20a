"""Corpora, configs and models small enough to train in a moment."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import kaldiio
import numpy as np
import psutil
import torch
from torch import nn

import workbench as wb
from workbench.evaluation.decoding import validate
from workbench.preparing.prepare import prepare
from workbench.runs import checkpoints
from workbench.runs.folder import RunFolder
from workbench.training.group import Group
from workbench.training.loop import Training

WORDS = ["red", "green", "blue", "black"]
SMALL = {
    "name": "toy",
    "epochs": 2,
    "log_every": 1,
    "tokenizer": {"kind": "word"},
    "model": {"encoder": {"blocks": 1, "width": 16, "subsampling_filters": [16, 16], "kernel": 3}},
    "augment": {"band_masks": 1, "band_width": 2, "time_masks": 1, "stretch": 1.1},
    "batching": {"budget": 200},
    "schedule": {"lr_max": 0.02},
}


def write_speech(folder, items=40, seed=0, longest=5):
    """A Kaldi directory in which each word is 6 frames with one loud band, between pauses."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, matrices, lines = np.random.default_rng(seed), {}, []
    for item in range(items):
        words = rng.integers(len(WORDS), size=rng.integers(1, longest + 1))
        x = rng.normal(0, 0.1, (len(words), 10, 6)).astype(np.float32)
        x[np.arange(len(words)), 2:8, words] += 1
        matrices[f"u{item:03}"] = x.reshape(-1, 6)
        lines.append(f"u{item:03} {' '.join(WORDS[word] for word in words)}\n")
    kaldiio.save_ark(str(folder / "feats.ark"), matrices, str(folder / "feats.scp"))
    (folder / "text").write_text("".join(lines))
    return folder


def write_config(path, **changes):
    path.write_text(json.dumps(SMALL | changes))
    return path


def training(config, out, set=None, stop=None, **options):
    """A training in this process, ready to run."""
    job = prepare(config, RunFolder(out), overrides=set, **options)
    job.folder.take(job.identity)
    return Training(job, Group(), stop or threading.Event(), validate)


def train(config, out, set=None, **options):
    one = training(config, out, set, **options)
    one.run()
    return one


def weights(folder):
    return checkpoints.newest(RunFolder(folder))["model"]


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def command(*arguments):
    return [sys.executable, "-m", "workbench", *map(str, arguments)]


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command(*arguments), **pipes, **options)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Frames(nn.Module):
    """A CTC model without batch normalisation or dropout."""

    def __init__(self, input_size, vocab_size):
        super().__init__()
        self.output = nn.Linear(input_size, vocab_size)

    def forward(self, inputs, lengths):
        return self.output(inputs), lengths


class Listener(nn.Module):
    """A CTC model of samples."""

    input_kind = "waveform"

    def __init__(self, input_size, vocab_size):
        super().__init__()
        self.layer = nn.Conv1d(1, vocab_size, 320, stride=320)

    def forward(self, samples, lengths):
        return self.layer(samples[:, None]).mT, lengths // 320


class Tones(wb.Source):
    """Audio in which each word is a tone of 0.1 s, between pauses."""

    kind = "audio"

    def __init__(self, items=32):
        rng = np.random.default_rng(0)
        self.words = [rng.integers(len(WORDS), size=rng.integers(1, 4)) for _ in range(items)]
        self.texts = [" ".join(WORDS[word] for word in words) for words in self.words]

    def __len__(self):
        return len(self.words)

    def read(self, rows):
        tones = np.sin(np.outer([0.3, 0.8, 1.4, 2.2], np.arange(1600))) / 2
        return [np.pad(tones[self.words[row]], [(0, 0), (480, 480)]).ravel() for row in rows]


class Words(wb.Tokenizer):
    """Its first id is a word, and its blank follows the last."""

    def __init__(self, blank=4):
        super().__init__(WORDS, blank=blank)

    def encode(self, text):
        return [WORDS.index(word) for word in text.split()]

    def decode(self, ids):
        return " ".join(WORDS[i] for i in ids)


class Witness(nn.Module):
    """Writes down which items it trained on. Its loss is a sum over frames."""

    def __init__(self, notes, pause=0.0):
        super().__init__()
        self.notes, self.pause, self.layer = Path(notes), pause, nn.Linear(6, 1)

    def loss(self, batch):
        if self.training:
            with self.notes.open("a") as file:
                file.write("".join(f"{index}\n" for index in batch.indices))
            time.sleep(self.pause)
        real = torch.arange(batch.inputs.shape[1]) < batch.input_lengths[:, None]
        return ((self.layer(batch.inputs)[..., 0] - 1) ** 2 * real).sum(), real.sum()
