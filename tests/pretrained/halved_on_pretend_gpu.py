"""python halved_on_pretend_gpu.py TOOLS FOLDER: the checks of halved.py, on the stand-in."""
# ruff: noqa: E402 (the stand-in has to be imported before torch)

import gc
import sys
from pathlib import Path
from unittest import mock

sys.path[:0] = [sys.argv[1], str(Path(__file__).parents[1])]
from pretend_cuda import OnGPU, pretend_cuda  # isort: skip

import torch
import torch._dynamo
from pretrained import halved, tiny

import workbench as wb


def no_large_weight_arrives_in_fp32():
    """`target_parameters` adds its adapter into a weight, which is therefore spared."""
    lora = {"target_modules": ["v_proj"], "target_parameters": ["up_proj.weight"]}
    model, arrived, new = tiny.opened("llama", {"lora": lora})[0].build(), [], OnGPU.__new__
    with mock.patch.object(OnGPU, "__new__", lambda kind, x: arrived.append(x) or new(kind, x)):
        model.to("cuda")
    shapes = {x.shape for x in arrived if x.dtype == torch.float32 and x.ndim == 2}
    assert {shape for shape in shapes if 8 not in shape} == {(32, 16)}  # adapters have rank 8


def a_profile_measures_what_training_runs():
    (model, corpus), types = tiny.opened("llama", {"lora": True}), set()

    def note(layer, inputs):
        types.update(x.dtype for x in layer.parameters(recurse=False) if x.shape == (14, 16))

    with (
        mock.patch("workbench.profiling.memory.Meter.peak", return_value=1),
        mock.patch.object(torch.cuda, "get_device_name", return_value="GPU"),
        torch.nn.modules.module.register_module_forward_pre_hook(note),
    ):
        wb.profile(model, corpus, 20, shapes=8, repeats=1)
    assert types == {torch.bfloat16}


def main(folder):
    OnGPU.__format__ = lambda tensor, form: format(tensor.item(), form)  # as a plain tensor does
    gc.freeze()  # so that collecting is quick
    with pretend_cuda(), mock.patch("torch.random.fork_rng"):
        no_large_weight_arrives_in_fp32()
        a_profile_measures_what_training_runs()
        halved.an_adapter_gives_back_unrounded_weights(folder / "adapter")
        halved.assert_exact(*halved.frozen_parts_are_saved_unrounded(folder / "frozen"))
        for precision in ("bf16", "fp16"):
            halved.the_loss_is_that_of_autocast(folder / precision, precision)


if __name__ == "__main__":
    main(Path(sys.argv[2]))
