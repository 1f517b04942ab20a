"""Under mixed precision, a GPU holds frozen weights in 16 bits, and nothing else shows it."""

import gc
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import transformers as hf
from pretrained import halved, tiny

import workbench as wb


def test_on_a_pretend_gpu(shared, tmp_path):
    """One test, since the stand-in needs a process of its own."""
    if not (shared / "tools" / "pretend_cuda.py").exists() or not shutil.which("cc"):
        pytest.skip("needs tools/pretend_cuda.py in the shared folder, and a C compiler")
    if not torch.__version__.endswith("+cpu"):
        pytest.skip("the stand-in is for a CPU build of torch")
    script = Path(__file__).with_name("halved_on_pretend_gpu.py")
    subprocess.run([sys.executable, script, shared / "tools", tmp_path], check=True)


@pytest.mark.parametrize(("train", "frozen"), [((), torch.bfloat16), ("lm_head", torch.float32)])
def test_a_model_that_is_loaded_in_16_bits_trains_only_fp32_weights(train, frozen):
    module, tokenizer = tiny.built("llama")
    model = wb.pretrained(module.bfloat16(), tokenizer=tokenizer, lora=True, train=train).build()
    types = {(weight.requires_grad, weight.dtype) for weight in model.parameters()}
    assert types == {(True, torch.float32), (False, frozen)}


@pytest.mark.gpu
def test_an_adapter_gives_back_unrounded_weights(tmp_path):
    halved.an_adapter_gives_back_unrounded_weights(tmp_path)


@pytest.mark.gpu
def test_frozen_parts_are_saved_unrounded(tmp_path):
    whole, resumed = halved.frozen_parts_are_saved_unrounded(tmp_path)
    torch.testing.assert_close(whole, resumed, rtol=0, atol=1e-3)  # kernels may sum in any order


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_the_loss_is_that_of_autocast(tmp_path, precision):
    halved.the_loss_is_that_of_autocast(tmp_path, precision)


@pytest.mark.gpu
def test_lora_peaks_at_about_two_bytes_a_parameter(tmp_path, capsys):
    """From before the model is built, through the dry run, packed updates and a resume."""
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
    module = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, num_hidden_layers=8, vocab_size=2000))
    model = wb.pretrained(module, tokenizer=tiny.words("<s> $A"), lora={"r": 2})

    def peak(name):
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        for steps in (1, 2):
            halved.train(model, tiny.text(), tmp_path / name, steps, wb.Packed(8, 1), dry_run=True)
            gc.collect()
        return (torch.cuda.max_memory_allocated() - before) / module.num_parameters()

    with mock.patch("workbench.models.pretrained.modules.halve_frozen"):
        in_fp32 = peak("fp32")  # first, so that cuBLAS has its workspaces afterwards
    in_16_bits = peak("halved")
    with capsys.disabled():
        print(f"\nLoRA's peak in bytes a parameter: {in_16_bits:.2f}, and {in_fp32:.2f} in fp32")
    assert in_16_bits < 2.75 and in_fp32 > 5
