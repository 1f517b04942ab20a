"""The memory of a resume on each rank, and of frozen weights under LoRA. Needs Linux.

    python benchmarks/large_models.py [--ranks 2]

Each is measured beside the plain way: one pickle of the checkpoint, and fp32 under autocast.
"""

import argparse
import os
import re
import tempfile
import threading
from pathlib import Path
from unittest import mock

import peft
import torch
import transformers as hf

import workbench as wb
from workbench.evaluation.decoding import validate
from workbench.models.pretrained.halving import halve_frozen
from workbench.preparing.job import Job
from workbench.preparing.prepare import prepare
from workbench.runs.folder import RunFolder
from workbench.runs.pulse import Pulse
from workbench.training.group import Group, joined
from workbench.training.loop import Training
from workbench.training.sharing import share_tensors
from workbench.training.state import State

WAYS = {"One pickle": Group.share, "Tensor by tensor": share_tensors}
GOAL = 1.25
#: With AdamW's two moments, its checkpoint has 400 MB.
SETTINGS = {"model.encoder.width": 1024, "model.encoder.blocks": 11, "device": "cpu"}
SETTINGS |= {"batching.budget": 1000, "max_steps": 1, "dry_run": False}


def data() -> dict[str, wb.Corpus]:
    corpus = wb.demo.speech("test")
    short = corpus.select(corpus.input_lengths.argsort()[:16])
    return {"train": short, "valid": short.select([0])}


def resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def resume(rank: int, ranks: int, way: str, scratch: Path) -> None:
    """Writes how far this rank's memory rose while it took up the checkpoint."""

    def measured_state(job: Job, *others: object) -> State:
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew
        before = resident("VmRSS")
        state = State(job, *others)
        (scratch / f"{way} {rank}").write_text(str(resident("VmHWM") - before))
        return state

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with joined(f"file://{scratch}/store{[*WAYS].index(way)}", Pulse()) as group:
        job = None
        if not rank:
            longer = SETTINGS | {"max_steps": 2}
            job = prepare("tiny-ctc", RunFolder(scratch / "run"), overrides=longer, **data())
            job.folder.take(job.identity)
        with (
            mock.patch("workbench.training.loop.State", measured_state),
            mock.patch("workbench.training.state.share_tensors", WAYS[way]),
        ):
            training = Training(group.share(job), group, threading.Event(), validate)
        assert training.model.updates == 1


def resumes(ranks: int) -> bool:
    """Whether the goal is met."""
    with tempfile.TemporaryDirectory() as name:
        scratch, peaks = Path(name), {}
        wb.launch("tiny-ctc", out=scratch / "run", set=SETTINGS, **data()).wait()
        size = RunFolder(scratch / "run").checkpoint(1).stat().st_size
        for way in WAYS:
            torch.multiprocessing.spawn(resume, (ranks, way, scratch), ranks)
            peaks[way] = [int((scratch / f"{way} {r}").read_text()) / size for r in range(ranks)]
    print(f"| Extra peak over a checkpoint of {size / 1e6:.0f} MB | Rank 0 | Worst other rank |")
    print("|---|--:|--:|")
    for way, (first, *others) in peaks.items():
        print(f"| {way} | {first:.2f} | {max(others):.2f} |")
    return max(peaks["Tensor by tensor"]) < GOAL


def bytes_a_parameter(halved: bool) -> float:
    """Of all weights, and all that a forward pass on four tokens keeps for the backward pass."""
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
    net = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, num_hidden_layers=8, vocab_size=16_000))
    count = net.num_parameters()
    peft.get_peft_model(net, peft.LoraConfig(target_modules="all-linear"))
    if halved:
        halve_frozen(net, torch.bfloat16)
    held = list(net.parameters())
    with (
        torch.autocast("cpu", torch.bfloat16),
        torch.autograd.graph.saved_tensors_hooks(held.append, lambda nothing: nothing),
    ):
        net(torch.arange(4)[None])
    storages = {one.untyped_storage().data_ptr(): one.untyped_storage().nbytes() for one in held}
    return sum(storages.values()) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2, choices=range(2, 9))
    is_met = resumes(parser.parse_args().ranks)
    print("\n| Frozen weights under LoRA | Bytes a parameter |\n|---|--:|")
    for way, halved in {"In fp32": False, "In 16 bits": True}.items():
        print(f"| {way} | {bytes_a_parameter(halved):.2f} |")
    raise SystemExit(int(not is_met))


if __name__ == "__main__":
    main()
