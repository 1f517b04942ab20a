"""What must hold of frozen weights in 16 bits, on a real GPU or a stand-in."""

import functools
from unittest import mock

import peft
import torch
import toys
import transformers as hf
from pretrained import tiny

import workbench as wb

KEYS = {"device": "cuda", "data.workers": 0, "data.pin_memory": False, "schedule.lr_max": 1e-3}
KEYS |= {"dry_run": False, "decoding.max_tokens": 2}


def train(model, corpus, out, steps, strategy=None, **keys):
    keys = KEYS | {"max_steps": steps} | keys
    return toys.train(model, out, keys, train=corpus, strategy=strategy or wb.FixedSize(4))


def assert_exact(found, expected):
    for name, value in expected.items():
        assert torch.equal(found[name].cpu(), value), name


def an_adapter_gives_back_unrounded_weights(folder):
    """Whisper's embeddings are tied to its output layer, and it has tables of positions."""
    base, corpus, out = tiny.saved("whisper", folder / "base"), tiny.speech(8), folder / "run"
    load = functools.partial(hf.WhisperForConditionalGeneration.from_pretrained, use_kernels=False)
    model = wb.pretrained(base, language="german", lora=True)
    module = train(model, corpus, out, 1, keep_epochs=2).model.net
    halved = {name for name, x in module.named_parameters() if x.dtype != torch.float32}
    large = ("base_layer.weight", "embed_tokens.weight")
    assert halved == {name for name, _ in module.named_parameters() if name.endswith(large)}
    assert module.proj_out.stored is module.model.decoder.embed_tokens.stored
    train(model, corpus, out, 3, keep_epochs=2)
    train(model, corpus, out, 4, keep_epochs=2, device="cpu")

    run, original = wb.Run(out), load(base).state_dict()
    run.average()
    for checkpoint in (None, "average"):
        adapter = run.export(folder / f"adapter-{checkpoint}", checkpoint=checkpoint, merge=False)
        expected = peft.PeftModel.from_pretrained(load(base), adapter, torch_device="cpu")
        expected = expected.merge_and_unload()
        merged = run.export(folder / f"merged-{checkpoint}", checkpoint=checkpoint)
        assert_exact(load(merged).state_dict(), expected.state_dict())
    adapted = "model.decoder.layers.0.fc1.weight"
    assert not torch.equal(expected.get_parameter(adapted), original[adapted])
    assert_exact(load(run.export(folder / "blend", blend=0)).state_dict(), original)
    assert_exact(wb.load_model(out).unload().state_dict(), original)


def frozen_parts_are_saved_unrounded(folder):
    """Without an adapter, checkpoints hold them too. Returns the weights of two equal runs."""
    module, tokenizer = tiny.built("t5")
    model = wb.pretrained(module, tokenizer=tokenizer, freeze=["encoder.block", "shared"])
    corpus, keys = tiny.pairs(), {"keep_epochs": 1}
    train(model, corpus, folder / "whole", 3, **keys)
    train(model, corpus, folder / "parts", 1, **keys)
    resumed = train(model, corpus, folder / "parts", 3, **keys).model
    frozen = {k: x for k, x in resumed.net.named_parameters() if not x.requires_grad}
    assert {x.dtype for x in frozen.values() if x.numel() > 100} == {torch.bfloat16}
    original = {name: module.get_parameter(name) for name in frozen}
    wb.Run(folder / "parts").average()
    for checkpoint in (None, "average"):
        assert_exact(wb.load_model(folder / "parts", checkpoint=checkpoint).state_dict(), original)
    assert_exact(torch.load(folder / "parts/pretrained/frozen.pt")["state"], original)
    assert_exact(dict(resumed.cpu().net.named_parameters()), original)
    return toys.weights(folder / "whole"), toys.weights(folder / "parts")


def the_loss_is_that_of_autocast(folder, precision):
    """Of weights that 16 bits hold exactly, in packed rows, whose trial runs without autocast."""
    half = {"bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    module, tokenizer = tiny.built("llama")
    model = wb.pretrained(module.to(half).float(), tokenizer=tokenizer, lora=True)
    corpus, options = tiny.text(), {"strategy": wb.Packed(12, 2), "precision": precision}
    halved = train(model, corpus, folder / "halved", 2, **options).model
    with mock.patch("workbench.models.pretrained.modules.halve_frozen"):
        train(model, corpus, folder / "whole", 2, **options)
    losses = [wb.Run(folder / name).metrics()["loss"].tolist() for name in ("halved", "whole")]
    torch.testing.assert_close(*losses, rtol=1e-5, atol=0)
    head = halved.net.lm_head
    assert head.stored.dtype == half and head.original is None
    assert not [x for x in saved_without_autocast(halved.net) if x.shape == head.stored.T.shape]

    on_gpu, on_cpu = (
        wb.evaluate(folder / "halved", corpus, set={"device": device, "precision": kind})
        for device, kind in (("cuda", precision), ("cpu", "fp32"))
    )
    assert abs(on_gpu.scores["perplexity"] / on_cpu.scores["perplexity"] - 1) < 0.01


def saved_without_autocast(net):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda nothing: nothing):
        net(input_ids=torch.arange(3, device=net.device)[None])
    return saved
