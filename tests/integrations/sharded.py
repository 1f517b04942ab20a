"""A tiny Llama in a Trainer that shards it with FSDP2, on the ranks that trainers.py starts.

python sharded.py FOLDER does so on one GPU.
"""

import functools
import json
import os
import sys
from pathlib import Path

import peft
import torch
import torch.distributed as dist
import transformers as hf
from accelerate import DistributedType, PartialState
from accelerate.state import AcceleratorState
from torch.distributed.tensor import DTensor
from trainers import CORPUS, COUNT, ITEMS, STRATEGY, NotingTrainer, arguments, collate

import workbench as wb

#: Under its seed, the first item that follows another is on one rank, and the other has none.
UNEVEN = {"strategy": wb.Packed(26, 1), "data_seed": 47}
CASES = {
    "padded": {"strategy": STRATEGY, "gradient_accumulation_steps": 2},
    "packed": UNEVEN | {"fsdp_config": {"activation_checkpointing": True}},
    "adapter": UNEVEN | {"lora": True, "fsdp_config": {"state_dict_type": "SHARDED_STATE_DICT"}},
}


def trainer(folder, strategy, lora=False, collator=None, **keys):
    AcceleratorState._reset_state(reset_partial_state=True)
    os.environ.pop("ACCELERATE_USE_FSDP", None)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
    config = hf.LlamaConfig(
        **sizes, num_hidden_layers=2, vocab_size=COUNT, tie_word_embeddings=True
    )
    model = hf.LlamaForCausalLM(config)
    if lora:
        adapter = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"])
        model = peft.get_peft_model(model, adapter)
    args = arguments(folder, max_steps=4, **keys)
    if args.fsdp and args.use_cpu:  # accelerate shards only what it takes for GPUs
        PartialState().distributed_type = DistributedType.MULTI_GPU
    collator = collator or (hf.DataCollatorWithFlattening() if strategy.packs else collate)
    made = NotingTrainer(model, args, collator, ITEMS)
    made.remove_callback(hf.PrinterCallback)
    made.seen = []
    wb.use_batches(made, CORPUS, strategy)
    return made


def weights_after(one, checkpoint=None):
    one.train(checkpoint and str(checkpoint))
    parts = (x.full_tensor() if isinstance(x, DTensor) else x for x in one.model.parameters())
    return torch.cat([part.detach().ravel() for part in parts])


def compared(folder, **keys):
    """A sharded run, beside one that is not and one that resumes it."""
    new = functools.partial(trainer, folder, **keys)
    expected = weights_after(plain := new())
    weights = weights_after(whole := new(fsdp=True, save_strategy="steps", save_steps=2))
    whole.save_model(folder / "tuned")
    dist.barrier()
    resumed = weights_after(new(fsdp=True, save_steps=2), folder / "checkpoint-2")
    held = sum(weight.to_local().numel() for weight in whole.model.parameters())
    if dist.get_rank() == 0:
        torch.save(weights, folder / "weights.pt")
    return {
        "share held": held / len(weights),
        "batches": [plain.seen, whole.seen],
        "from unsharded": float((weights - expected).abs().max()),
        "from resumed": float((weights - resumed).abs().max()),
    }


def leaking(samples):
    batch = hf.DataCollatorWithFlattening()(samples)
    return batch | {"attention_mask": torch.ones_like(batch["input_ids"])}


def findings(folder):
    found = {name: compared(folder / name, **keys) for name, keys in CASES.items()}
    found["bf16"] = compared(folder / "bf16", **UNEVEN, bf16=True)
    try:
        trainer(folder, **UNEVEN, collator=leaking, fsdp=True).train()
    except wb.WorkbenchError as error:
        found["leaking"] = str(error)
    return found


def on_one_gpu(folder):
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    dist.init_process_group("cpu:gloo,cuda:nccl", f"file://{folder}/store", rank=0, world_size=1)
    found = {
        name: compared(folder / name, strategy=wb.Packed(50, 2), use_cpu=False, bf16=name == "bf16")
        for name in ("fp32", "bf16")
    }
    (folder / "found.json").write_text(json.dumps(found))
    dist.destroy_process_group()


if __name__ == "__main__":
    on_one_gpu(Path(sys.argv[1]))
