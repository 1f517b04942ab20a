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
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from accelerate.data_loader import BatchSamplerShard
from accelerate.state import GradientState
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.utils.data import BatchSampler, DataLoader

import workbench as wb

CORPUS, EPOCHS = wb.demo.lengths("ami", 90), 4
STRATEGY = wb.Balanced(3000, randomness=1, oversize="alone")


def dataloader(kind=wb.Sampler, workers=0, **options):
    sampler = kind(CORPUS, STRATEGY, **options)
    return DataLoader(range(len(CORPUS)), batch_sampler=sampler, num_workers=workers)


class Recorder(lightning.LightningModule):
    def __init__(self, kind=wb.Sampler):
        super().__init__()
        self.layer, self.seen, self.kind = torch.nn.Linear(1, 1), {}, kind

    def training_step(self, batch):
        self.seen.setdefault(self.current_epoch, []).append(batch.tolist())
        return self.layer(batch[:, None].float()).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def train_dataloader(self):
        return dataloader(self.kind)


def trainer(**options):
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return lightning.Trainer(**{"accelerator": "cpu", "max_epochs": EPOCHS} | quiet | options)


def under_lightning(given=None, kind=wb.Sampler, **options):
    model = Recorder(kind)
    trainer(devices=2, strategy="ddp", plugins=[LightningEnvironment()], **options).fit(
        model, given
    )
    return list(model.seen.values())


def predicted_under_lightning():
    class Predicting(Recorder):
        def predict_step(self, batch):
            return batch.tolist()

    two = {"devices": 2, "strategy": "ddp", "plugins": [LightningEnvironment()]}
    return trainer(use_distributed_sampler=False, **two).predict(Predicting(), dataloader())


def as_the_sampler():
    sampler = wb.Sampler(CORPUS, STRATEGY, epochs=EPOCHS)
    return DataLoader(torch.arange(len(CORPUS)), batch_size=None, sampler=sampler)


def prepared(loader, **config):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**config))
    return accelerator.prepare(loader)


def leave_accelerate():
    """Accelerate takes a loop that was left early as still running."""
    GradientState._reset_state()


def refusal(train):
    """The error that comes in place of the first batch."""
    try:
        return f"no error, but {train()}"
    except wb.WorkbenchError as error:
        return str(error)
    finally:
        leave_accelerate()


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


class SizedSubclass(WalkingSubclass):
    batch_size = None


class Wrapper:
    def __init__(self, *arguments, **options):
        self.sampler = wb.Sampler(*arguments, **options)

    def __iter__(self):
        return (list(batch) for batch in self.sampler)

    def __len__(self):
        return len(self.sampler)


class HidingWrapper:
    def __init__(self, *arguments):
        self.parts = [wb.Sampler(*arguments)]

    def __iter__(self):
        return iter(self.parts[0])


def closing_wrapper(*arguments):
    sampler = wb.Sampler(*arguments)
    return type("Closing", (), {"__iter__": lambda _: iter(sampler)})()


KINDS = [wb.Sampler, Subclass, GeneratorSubclass, WalkingSubclass, SizedSubclass, Wrapper]


def divided_again(rank, early):
    def first_of(kind, **config):
        return lambda: next(iter(prepared(dataloader(kind), **config)))

    as_sampler = DataLoader(range(len(CORPUS)), None, sampler=WalkingSubclass(CORPUS, STRATEGY))
    ways = {kind.__name__: first_of(kind) for kind in [*KINDS, HidingWrapper, closing_wrapper]} | {
        "a wrapper in a shard": lambda: list(
            BatchSamplerShard(Wrapper(CORPUS, STRATEGY), 2, rank, even_batches=False)
        ),
        "built early": lambda: prepared(early),
        "as the sampler": lambda: prepared(as_sampler),
        "for one rank": lambda: list(prepared(dataloader(rank=0, world_size=1))),
        "dispatched": first_of(WalkingSubclass, dispatch_batches=True),
        "split": first_of(wb.Sampler, split_batches=True),
        "skipping": lambda: list(skip_first_batches(prepared(dataloader(Wrapper)), 2)),
        "a shard by hand": lambda: BatchSamplerShard(wb.Sampler(CORPUS, STRATEGY), 2, rank),
    }
    return {name: refusal(way) for name, way in ways.items()}


def own_loop(loader):
    sampler = loader.batch_sampler
    return [sampler.set_epoch(e) or [batch.tolist() for batch in loader] for e in range(EPOCHS)]


def within_a_prepared_loop():
    (epochs,) = [own_loop(dataloader(Subclass)) for _ in prepared(DataLoader(range(2)))]
    return epochs


def beside_another_batch_sampler():
    class Other(BatchSampler):
        pass

    outer = prepared(DataLoader(range(2), batch_sampler=Other(range(2), 1, False)))
    next(iter(outer))
    epochs = own_loop(dataloader())
    leave_accelerate()
    return epochs


def adapted_within_a_prepared_loop():
    adapted = wb.integrations.AccelerateLoader(Accelerator(cpu=True), dataloader())
    outer = prepared(DataLoader(range(2), batch_sampler=[[0], [1]]))
    (epochs,) = [[[b.tolist() for b in adapted] for _ in range(EPOCHS)] for _ in outer]
    return epochs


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
    early = [dataloader(), dataloader(epochs=EPOCHS)]  # built before there is a process group
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    seen = {
        "plain": own_loop(dataloader()),
        "within a prepared loop": within_a_prepared_loop(),
        "beside another": beside_another_batch_sampler(),
        "adapted within one": adapted_within_a_prepared_loop(),
        "divided again": divided_again(rank, early[0]),
        "accelerate's adapter": adapted_to_accelerate(folder),
        "lightning's adapter": adapted_to_lightning(folder),
        "lightning, from the hook": under_lightning(),
        "lightning, passed to fit": under_lightning(early[1], use_distributed_sampler=False),
        "lightning, a subclass": under_lightning(kind=GeneratorSubclass),
        "lightning, predicting": predicted_under_lightning(),
        "lightning, divided again": refusal(lambda: under_lightning(dataloader())),
        "lightning, as the sampler": refusal(lambda: under_lightning(as_the_sampler())),
    }
    (folder / f"{rank}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
