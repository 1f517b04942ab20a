"""A tiny Trainer that notes what it is given, and one of two CPU ranks that train with it.

python trainers.py RANK FOLDER
"""

import gc
import hashlib
import json
import os
import random
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.utils.rnn import pad_sequence
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_callback import PrinterCallback

import workbench as wb

COUNT = 40
LENGTHS = [3 + (i * i * 7 + i) % 23 for i in range(COUNT)]
CORPUS = wb.Corpus.from_lengths(LENGTHS, unit="tokens")
#: Its epochs differ in length.
STRATEGY = wb.Balanced(100, randomness=1)
SEED = 42
#: An item's first token is its index. The model takes no `note`.
ITEMS = [{"input_ids": [i, *range(length)], "note": "unused"} for i, length in enumerate(LENGTHS)]


def collate(items):
    assert all(item.keys() == {"input_ids"} for item in items)
    labels = pad_sequence([torch.tensor(item["input_ids"]) for item in items], True, -100)
    return {"input_ids": labels.clamp(0), "labels": labels}


def masking(items):
    """Draws from all three global generators."""
    batch = collate(items)
    for draw in (random.random(), np.random.rand(), torch.rand(()).item()):  # noqa: NPY002
        batch["input_ids"][:, 1 + int(3 * draw)] = int(draw * 1000) % COUNT
    return batch


class Noting:
    def training_step(self, model, inputs, *more):
        self.seen.append(inputs["input_ids"][:, 0].tolist())
        return super().training_step(model, inputs, *more)


class NotingTrainer(Noting, Trainer):
    pass


def arguments(folder, kind=TrainingArguments, **keys):
    usual = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no"}
    usual |= {"dataloader_pin_memory": False, "learning_rate": 0.01, "num_train_epochs": 3}
    return kind(output_dir=str(folder), **usual | keys)


def plain(folder, items=ITEMS, collator=collate, kind=NotingTrainer, dropout=0.1, **keys):
    torch.manual_seed(0)
    sizes = {"vocab_size": COUNT, "n_positions": 32, "n_embd": 8, "n_layer": 1, "n_head": 1}
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    model = GPT2LMHeadModel(GPT2Config(**sizes, **rates, bos_token_id=0, eos_token_id=0))
    model.loss_type = "ForCausalLM"  # or the Trainer counts first tokens, which are not predicted
    trainer = kind(model, arguments(folder, **keys), collator, items)
    trainer.remove_callback(PrinterCallback)
    trainer.seen = []
    return trainer


def planned(folder, **keys):
    wb.use_batches(trainer := plain(folder, **keys), CORPUS, STRATEGY)
    return trainer


def trained(folder, checkpoint=None, **keys):
    (trainer := planned(folder, **keys)).train(checkpoint and str(checkpoint))
    return trainer


def weights(trainer):
    values = torch.cat([p.detach().ravel() for p in trainer.model.parameters()])
    return hashlib.sha256(values.numpy().tobytes()).hexdigest()


def epochs_of(count, rank=0, world_size=1, seed=SEED, strategy=STRATEGY):
    """What `Sampler` gives in so many epochs of one length."""
    sampler = wb.Sampler(
        CORPUS, strategy, rank=rank, world_size=world_size, seed=seed, epochs=count
    )
    return [sampler.set_epoch(epoch) or list(sampler) for epoch in range(count)]


class SavingTwice(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_save = state.global_step - state.max_steps // 3 in (0, 1)


def whole_and_resumed(folder, **keys):
    """An unbroken run, and runs from within its second epoch and from its first one's end."""
    (whole := planned(folder, **keys)).add_callback(SavingTwice)
    whole.train()
    whole.accelerator.wait_for_everyone()
    end = whole.state.max_steps // 3
    runs = {0: whole} | {
        step: trained(folder, folder / f"checkpoint-{step}", **keys) for step in (end + 1, end)
    }
    return [[step, run.seen, weights(run)] for step, run in runs.items()]


def first_gradient(folder, **keys):
    """Of one update, as the step that plain SGD takes with it."""
    keys |= {"optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "max_steps": 1, "dropout": 0}
    trainer = planned(folder, **keys)
    before = trainer.model.transformer.ln_f.weight.detach().clone()
    trainer.train()
    return trainer.seen, (before - trainer.model.transformer.ln_f.weight).tolist()


#: Settings of the Trainer's own batches, which `from_toolkit` previews.
OWN = [
    {"train_sampling_strategy": "sequential"},
    {"train_sampling_strategy": "sequential", "dataloader_drop_last": True},
    {"train_sampling_strategy": "sequential", "accelerator_config": {"split_batches": True}},
    {"train_sampling_strategy": "group_by_length"},
]


def own_and_previewed(folder, keys):
    trainer = plain(folder, per_device_train_batch_size=6, **keys)
    own = [batch["input_ids"][:, 0].tolist() for batch in trainer.get_train_dataloader()]
    plan = wb.plan(CORPUS, wb.from_toolkit("transformers", trainer.args), shuffle=False)
    return own, [batch.tolist() for batch in plan.batches[trainer.args.process_index :: 2]]


def main(rank, folder):
    import sharded

    gc.freeze()  # as the tests' own process does
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(
        MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo"
    )
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    found = {
        f"accumulating {turns}": whole_and_resumed(
            folder / str(turns), gradient_accumulation_steps=turns, collator=masking
        )
        for turns in (1, 3)
    }
    found["gradient"] = first_gradient(folder, gradient_accumulation_steps=2)
    found["own"] = [own_and_previewed(folder, keys) for keys in OWN]
    found["sharded"] = sharded.findings(folder)
    (folder / f"{rank}.json").write_text(json.dumps(found))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
