"""The gain that wb.audit predicts for a training script, against the gain after pasting its lines.

    python benchmarks/audit.py [--scripts torch lhotse ...] [--corpora AN4 AMI] [--rounds 2]

Each script reads audio files and trains a CTC model on one thread, with none of the workbench's
code. Whole epochs are timed by the wall clock, before and after pasting, in turns. It exits with 1
unless every prediction is within 15%.
"""

import argparse
import contextlib
import functools
import io
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch
from common import shared
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import workbench as wb

TOLERANCE, SYMBOLS, AMI_ITEMS = 0.15, 30, 600


def clips_of(name, folder):
    """(file, text) pairs. AMI's are noise and letters, of its lengths up to 30 s."""
    if name == "AN4":
        corpus = wb.read(shared("corpora/an4/train"))
        pairs = [(corpus.audio(i), corpus.texts[i]) for i in range(len(corpus))]
    else:
        table = pd.read_csv(shared("lengths/ami.tsv"), sep="\t").query("10 <= input_len <= 3000")
        rng, rows = np.random.default_rng(0), table.sample(AMI_ITEMS, random_state=0)
        pairs = [
            (rng.normal(0, 0.1, 160 * frames), ("ABCDEFG " * letters)[: max(1, letters)])
            for frames, letters in zip(rows.input_len, rows.target_len, strict=True)
        ]
    for number, (samples, _) in enumerate(pairs):
        soundfile.write(folder / f"{name}-{number}.flac", samples, 16_000)
    return [(folder / f"{name}-{k}.flac", text) for k, (_, text) in enumerate(pairs)]


def labels_of(text):
    return torch.tensor([1 + ord(letter) % (SYMBOLS - 1) for letter in text])


class Recogniser(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.first, self.second = nn.Linear(2 * 80, width), nn.Linear(2 * width, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
        self.output = nn.Linear(width, SYMBOLS)
        self.optimizer = torch.optim.AdamW(self.parameters(), 1e-4)

    def learn(self, features, lengths, labels, label_lengths):
        x = nn.functional.pad(features, (0, 0, 0, -features.shape[1] % 4))
        x = self.first(x.reshape(len(x), -1, 2 * 80)).relu()
        x, lengths = self.second(x.reshape(len(x), -1, 2 * x.shape[2])), (lengths + 3) // 4
        x = self.encoder(x, src_key_padding_mask=torch.arange(x.shape[1]) >= lengths[:, None])
        scores = self.output(x).log_softmax(-1).transpose(0, 1)
        nn.functional.ctc_loss(
            scores, labels, lengths, label_lengths, zero_infinity=True
        ).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def own_loop(script):
    for batch in script["loader"]:
        script["step"](batch)


class Spectra:
    """`delay` is the seconds that opening a file takes, as on a network disk."""

    def __init__(self, clips, delay):
        self.clips, self.delay = clips, delay

    def __len__(self):
        return len(self.clips)

    def __getitem__(self, i):
        time.sleep(self.delay)
        samples = torch.from_numpy(soundfile.read(self.clips[i][0], dtype="float32")[0])
        spectrum = torch.stft(samples, 400, 160, window=torch.hann_window(400), return_complex=True)
        return (spectrum.abs()[:80].T + 1e-4).log(), labels_of(self.clips[i][1])


def collate(items):
    features, labels = zip(*items, strict=True)
    lengths = [torch.tensor([*map(len, side)]) for side in (features, labels)]
    return pad_sequence(features, True), lengths[0], pad_sequence(labels, True), lengths[1]


def torch_script(clips, delay=0.0):
    model = Recogniser()
    loader = DataLoader(Spectra(clips, delay), 16, shuffle=True, collate_fn=collate)
    return {"loader": loader, "step": lambda batch: model.learn(*batch), "epoch": own_loop}


def lhotse_script(clips, buckets=0):
    from lhotse import CutSet, Fbank, Recording, SupervisionSegment, dataset

    cuts = [Recording.from_file(file).to_cut() for file, _ in clips]
    for cut, (_, text) in zip(cuts, clips, strict=True):
        cut.supervisions = [
            SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, text=text)
        ]
    cuts, model = CutSet.from_cuts(cuts), Recogniser()
    sampler = dataset.SimpleCutSampler(cuts, max_duration=100, shuffle=True)
    if buckets:
        options = {"max_duration": 100, "num_buckets": buckets, "shuffle": True}
        sampler = dataset.DynamicBucketingSampler(cuts, **options)

    def step(batch):
        labels = [*map(labels_of, batch["supervisions"]["text"])]
        frames, sizes = batch["supervisions"]["num_frames"], torch.tensor([*map(len, labels)])
        model.learn(batch["inputs"], frames, pad_sequence(labels, True), sizes)

    reader = dataset.K2SpeechRecognitionDataset(input_strategy=dataset.OnTheFlyFeatures(Fbank()))
    return {"loader": DataLoader(reader, None, sampler=sampler), "step": step, "epoch": own_loop}


class Waveforms(Spectra):
    def __getitem__(self, i):
        samples = soundfile.read(self.clips[i][0], dtype="float32")[0]
        return {"input_values": samples, "labels": labels_of(self.clips[i][1])}


def trainer_script(clips, sampling="random"):
    import transformers

    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)

    def pad(items):
        inputs = [{"input_values": item["input_values"]} for item in items]
        labels = pad_sequence([item["labels"] for item in items], True, -100)
        return {**extractor.pad(inputs, return_tensors="pt"), "labels": labels}

    config = transformers.Wav2Vec2Config(
        vocab_size=SYMBOLS,
        hidden_size=96,
        intermediate_size=384,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_conv_pos_embeddings=16,
        conv_dim=(16, 32, 48),
        conv_kernel=(20, 8, 8),
        conv_stride=(20, 8, 4),
        mask_time_prob=0,
        layerdrop=0,
        attention_dropout=0,
        ctc_zero_infinity=True,
    )
    arguments = transformers.TrainingArguments(
        output_dir=clips[0][0].parent / "out",
        num_train_epochs=1,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
        train_sampling_strategy=sampling,
    )
    model = transformers.Wav2Vec2ForCTC(config).train()
    trainer = transformers.Trainer(model, arguments, pad, Waveforms(clips, 0), None, extractor)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)

    def step(batch):
        model(**batch).loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()

    script = {"trainer": trainer, "loader": trainer.get_train_dataloader(), "step": step}
    return script | {"epoch": lambda script: script["trainer"].train()}


SCRIPTS = {
    "torch": torch_script,
    "torch-slow-disk": functools.partial(torch_script, delay=0.01),
    "lhotse": lhotse_script,
    "lhotse-buckets": functools.partial(lhotse_script, buckets=30),
    "trainer": trainer_script,
    "trainer-grouped": functools.partial(trainer_script, sampling="group_by_length"),
}


def seconds_of(script, epoch):
    for name in ("sampler", "batch_sampler"):
        if hasattr(sampler := getattr(script["loader"], name), "set_epoch"):
            sampler.set_epoch(epoch)
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        script["epoch"](script)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scripts", nargs="*", default=list(SCRIPTS), choices=SCRIPTS)
    parser.add_argument("--corpora", nargs="*", default=["AN4", "AMI"], choices=["AN4", "AMI"])
    parser.add_argument("--rounds", type=int, default=2, help="epochs of each side")
    parser.add_argument("--verbose", action="store_true", help="print each audit")
    options, errors = parser.parse_args(), []
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    print(
        "| Lengths | Script | Audit | Largest loss | Epoch | After | Predicted | Measured | Error |"
    )
    with tempfile.TemporaryDirectory() as folder:
        for corpus in options.corpora:
            clips = clips_of(corpus, Path(folder))
            for name in options.scripts:
                before, after = (SCRIPTS[name](clips) | {"wb": wb} for _ in range(2))
                began = time.perf_counter()
                audit = eval("wb.audit(loader, step)", before)  # so that it finds their names
                took = time.perf_counter() - began
                if options.verbose:
                    print(audit)
                exec(audit.code, after)
                times = np.zeros(2)
                for turn in range(options.rounds):
                    for side in (0, 1)[:: 1 - 2 * (turn % 2)]:
                        times[side] += seconds_of((before, after)[side], turn) / options.rounds
                gain, loss = times[0] / times[1], audit.largest_loss
                errors.append(audit.gain / gain - 1)
                print(
                    f"| {corpus} | {name} | {took:.0f} s | {loss}, {audit.shares[loss]:.0%} "
                    f"| {times[0]:.1f} s ({audit.seconds:.1f}) | {times[1]:.1f} s "
                    f"| {audit.gain:.2f} | {gain:.2f} | {errors[-1]:+.0%} |",
                    flush=True,
                )
    sys.exit(int(max(map(abs, errors)) > TOLERANCE))


if __name__ == "__main__":
    main()
