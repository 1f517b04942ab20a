"""One of two CPU ranks, which trains under Accelerate and Lightning and writes what it was given.

python ranks.py RANK FOLDER
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.data_loader import BatchSamplerShard
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.utils.data import DataLoader

import workbench as wb

CORPUS, EPOCHS = wb.demo.lengths("ami", 90), 4
STRATEGY = wb.Balanced(3000, randomness=1, oversize="alone")


def dataloader(kind=wb.Sampler, **options):
    return DataLoader(range(len(CORPUS)), batch_sampler=kind(CORPUS, STRATEGY, **options))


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


class Subclass(wb.Sampler):
    def __iter__(self):
        return super().__iter__()

    def __len__(self):
        return super().__len__()


class GeneratorSubclass(wb.Sampler):
    def __iter__(self):
        yield from super().__iter__()


class WalkingSubclass(wb.Sampler):
    def __iter__(self):
        return (batch.tolist() for batch in self.plan.for_rank(self.rank))

    def __len__(self):
        return self.plan.steps


class Wrapper:
    def __init__(self, *arguments):
        self.sampler = wb.Sampler(*arguments)

    def __iter__(self):
        return (list(batch) for batch in self.sampler)

    def __len__(self):
        return len(self.sampler)


class ThreadedWrapper(Wrapper):
    def __iter__(self):
        with ThreadPoolExecutor(1) as pool:
            return iter(pool.submit(list, self.sampler).result())


class Shard(BatchSamplerShard):
    pass


def sharded_by_a_subclass(rank):
    sampler = wb.Sampler(CORPUS, STRATEGY)
    shard = Shard(sampler, 2, rank)
    return [sampler.set_epoch(epoch) or list(shard) for epoch in range(EPOCHS)]


def adapted_to_accelerate(folder):
    """Epochs 9 and 10, where they end an accumulation, and what follows a save in the first."""

    def start():
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=1000)
        given = dataloader()
        return (
            accelerator,
            given.batch_sampler,
            wb.integrations.AccelerateLoader(accelerator, given),
        )

    (accelerator, sampler, loader), whole, ends = start(), [[], []], []
    sampler.set_epoch(9)
    for epoch in whole:
        for batch in loader:
            epoch.append(batch.tolist())
            with accelerator.accumulate():
                ends += [len(epoch)] * accelerator.sync_gradients
            if epoch is whole[0] and len(epoch) == 3:
                accelerator.save_state(folder / "accelerate")
    accelerator.wait_for_everyone()
    accelerator, _, loader = start()
    accelerator.load_state(folder / "accelerate")
    return {"whole": whole, "ends": ends, "resumed": [[b.tolist() for b in loader] for _ in whole]}


class Adapted(Recorder):
    def train_dataloader(self):
        return wb.integrations.LightningLoader(dataloader())


def adapted_to_lightning(folder):
    two = {"devices": 2, "strategy": "ddp", "plugins": [LightningEnvironment()]}
    saving = ModelCheckpoint(folder, "{step}", every_n_train_steps=13, save_top_k=-1)
    whole, resumed = Adapted(), Adapted()
    trainer(callbacks=[saving], enable_checkpointing=True, **two).fit(whole)
    trainer(**two).fit(resumed, ckpt_path=folder / "step=13.ckpt")
    return {"whole": list(whole.seen.values()), "resumed": list(resumed.seen.values())}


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
        "accelerate, a subclass": under_accelerate(dataloader(Subclass)),
        "accelerate, a generator subclass": under_accelerate(dataloader(GeneratorSubclass)),
        "accelerate, a subclass that walks the plan": under_accelerate(dataloader(WalkingSubclass)),
        "accelerate, a threaded wrapper": under_accelerate(dataloader(ThreadedWrapper)),
        "accelerate, a wrapper": under_accelerate(dataloader(Wrapper)),
        "accelerate, a subclass of its shard": sharded_by_a_subclass(rank),
        "accelerate's adapter": adapted_to_accelerate(folder),
        "lightning's adapter": adapted_to_lightning(folder),
        "lightning, from the hook": under_lightning(),
        "lightning, passed to fit": under_lightning(early[1], use_distributed_sampler=False),
    }
    (folder / f"{rank}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
