"""How the samples in `stored-43eb78c` are opened, by the tests and by the script that made them."""

import shutil
from pathlib import Path

import torch
import toys
from release import pins
from torch.nn.utils.rnn import pad_sequence

import workbench as wb

FOLDER = pins.HERE / "stored-43eb78c"
#: In the samples' text files, it stands for the folder that they are in.
PLACE = "/SAMPLES"
TEXT_FILES = (".json", ".jsonl", ".log", ".scp")
#: The runs were stopped after the first of these updates, and are resumed up to the second.
STOPPED, RESUMED, WHISPER_STOPPED = 3, 6, 9

#: For each run, the user's model that it trained, if any.
RUNS = {
    "packed": None,
    "mixture": None,
    "own": pins.Mine,
    "text": None,
    "lora-of-loaded": None,
    "lora-of-folder": None,
    "fine-tuned": None,
}
LOADERS = {
    "text": lambda root: wb.Loader(wb.read(root / "text.en"), wb.Balanced(20), seed=5),
    "pairs": lambda root: wb.Loader(wb.read(root / "text.en", root / "text.de"), wb.Balanced(20)),
    "packed": lambda root: wb.Loader(wb.read(root / "text.en"), wb.Packed(12, 2), seed=5),
    "mixture": lambda root: wb.Loader(
        wb.mix({name: wb.read(root / name) for name in ("text.en", "text.de")}, temperature=2),
        wb.Balanced(20),
    ),
}


def replace_in(folder, old, new):
    for path in folder.rglob("*"):
        if path.suffix in TEXT_FILES:
            path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def copy_to(root, folder=FOLDER):
    """As if the samples had been made in `root`."""
    shutil.copytree(folder, root)
    replace_in(root, PLACE, root.as_posix())
    return root


def evaluated(root, name):
    """On the validation data that the run's config names."""
    result = wb.evaluate(root / f"run-{name}", None, model=RUNS[name])
    return {"scores": result.scores, "hypotheses": result.hypotheses}


def resumed(root, name):
    """The losses of all its updates."""
    out = root / f"run-{name}"
    toys.train(out / "config.json", out, {"max_steps": RESUMED}, model=RUNS[name])
    return wb.Run(out).metrics()["loss"].dropna().tolist()


def spoken():
    """German in capitals, with quotes, and with one transcript missing."""
    tones = toys.Tones(24)
    texts = ["", *(f'"{text.upper()}"' for text in tones.texts[1:])]
    return wb.Corpus.from_source(tones, texts=texts).with_columns(language=["German"] * 24)


def tokenized(path):
    tokenizer = wb.Tokenizer.load(path)
    special = [tokenizer.bos, tokenizer.eos, tokenizer.pad, tokenizer.blank, tokenizer.unknown]
    found = {"tokens": list(tokenizer.tokens), "special": special}
    if path.name != "2-own":  # whose code is not stored
        ids = tokenizer.encode("red blue pink")
        found |= {"ids": ids, "text": tokenizer.decode(ids)}
    return found


def rest_of(loader):
    return [[batch.indices.tolist(), batch.inputs.tolist()] for batch in loader]


def trainer(out):
    """It saves within its first epoch, and logs every loss."""
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    def collate(items):
        labels = pad_sequence([torch.tensor(item["input_ids"]) for item in items], True, -100)
        return {"input_ids": labels.clamp(0), "labels": labels}

    lengths = [3 + (i * i * 7 + i) % 13 for i in range(24)]
    items = [{"input_ids": [i, *range(length)]} for i, length in enumerate(lengths)]
    sizes = {"vocab_size": 24, "n_positions": 16, "n_embd": 4, "n_layer": 1, "n_head": 1}
    sizes |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    keys = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "dataloader_pin_memory": False}
    keys |= {"learning_rate": 0.05, "num_train_epochs": 2, "logging_steps": 1, "save_steps": 3}
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    made = Trainer(model, TrainingArguments(str(out), **keys), collate, items)
    wb.use_batches(made, wb.Corpus.from_lengths(lengths, unit="tokens"), wb.Balanced(50))
    return made


def trainer_resumed(root):
    made = trainer(Path(root, "trainer"))
    made.train(str(root / "trainer" / "checkpoint-3"))
    return [row["loss"] for row in made.state.log_history if "loss" in row]
