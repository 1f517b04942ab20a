"""One of two CPU ranks, which trains under Accelerate and Lightning and writes what it was given.

python ranks.py RANK FOLDER
"""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
from accelerate import Accelerator
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.utils.data import DataLoader

import workbench as wb

CORPUS, EPOCHS = wb.demo.lengths("ami", 90), 4
STRATEGY = wb.Balanced(3000, randomness=1, oversize="alone")


def dataloader(**options):
    return DataLoader(range(len(CORPUS)), batch_sampler=wb.Sampler(CORPUS, STRATEGY, **options))


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), {}

    def training_step(self, batch):
        self.seen.setdefault(self.current_epoch, []).append(batch.tolist())
        return self.layer(batch[:, None].float()).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def train_dataloader(self):
        return dataloader()


def trainer(**options):
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return lightning.Trainer(**{"accelerator": "cpu", "max_epochs": EPOCHS} | quiet | options)


def under_lightning(given=None, **options):
    model = Recorder()
    trainer(devices=2, strategy="ddp", plugins=[LightningEnvironment()], **options).fit(
        model, given
    )
    return list(model.seen.values())


def under_accelerate(loader):
    accelerator, model = Accelerator(cpu=True), torch.nn.Linear(1, 1)
    model, loader = accelerator.prepare(model, loader)
    epochs = []
    for _ in range(EPOCHS):
        epochs.append([])
        for batch in loader:
            accelerator.backward(model(batch[:, None].float()).mean())
            epochs[-1].append(batch.tolist())
        assert len(loader) == len(epochs[-1])
    return epochs


def main(rank, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(
        MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo"
    )
    early = [dataloader(), dataloader()]  # built before there is a process group
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    seen = {
        "plain": [[batch.tolist() for batch in dataloader(epoch=epoch)] for epoch in range(EPOCHS)],
        "accelerate": under_accelerate(dataloader()),
        "accelerate, built early": under_accelerate(early[0]),
        "lightning, from the hook": under_lightning(),
        "lightning, passed to fit": under_lightning(early[1], use_distributed_sampler=False),
    }
    (folder / f"{rank}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
