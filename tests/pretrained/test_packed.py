"""Causal models on packed rows, and Whisper on windows of several utterances."""

import numpy as np
import peft
import pytest
import torch
import toys
import transformers as hf
from integrations import trainers
from pretrained import tiny
from torch.nn.utils.rnn import pad_sequence

import workbench as wb
from workbench.models.build import config_and_model, task_of
from workbench.models.layers import layout
from workbench.models.pretrained.causal.packing import keeps_items_apart

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 14}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
SENTENCES = [" ".join(toys.WORDS[k * k % 4] for k in range(n, 2 * n)) for n in (1, 4, 2, 3, 1, 4)]


def causal(kind, **sizes):
    torch.manual_seed(0)
    module = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(kind, **sizes))
    return wb.pretrained(module, processor=tiny.words("<s> $A"))


CAUSAL = {
    "gpt2": lambda: tiny.opened("gpt2")[0],
    "checkpointed lora": lambda: tiny.opened(
        "llama", {"lora": {"init_lora_weights": False}, "gradient_checkpointing": True}
    )[0],
    "sliding window": lambda: causal("mistral", **SIZES | HEADS, sliding_window=3),
    "a window in the mask alone": lambda: causal(
        "phimoe", **SIZES | HEADS, sliding_window=3, num_local_experts=2, router_jitter_noise=0.0
    ),
    "two kinds of layer": lambda: causal(
        "gemma3_text",
        **SIZES | HEADS,
        sliding_window=2,
        layer_types=["sliding_attention", "full_attention"],
    ),
}


def module_of(model):
    return task_of(*config_and_model(model, None)).build().train()


def loss_and_gradient(module, batch):
    module.zero_grad()
    total, count = module.loss(batch)
    total.backward()
    parts = [weight.grad.flatten() for weight in module.parameters() if weight.grad is not None]
    return torch.cat([total.detach()[None], count[None], *parts])


@pytest.mark.parametrize("name", CAUSAL)
def test_each_sentence_has_the_loss_and_gradient_that_it_has_alone(name, monkeypatch):
    monkeypatch.setattr(layout, "_WASTED_PAIRS", 20)
    model = CAUSAL[name]()
    corpus, module = tiny.text(SENTENCES).for_model(model), module_of(model)
    module.train(name == "checkpointed lora")  # experts are chosen at random in training
    alone = sum(loss_and_gradient(module, one) for one in wb.Loader(corpus, wb.FixedSize(1)))
    loader = wb.Loader(corpus, wb.Packed(2 * int(corpus.input_lengths.max()), 3, gap=1))
    (batch,) = loader
    assert len(batch.inputs) < len(batch.indices) and module.count_in(loader.plan) == alone[1]
    torch.testing.assert_close(loss_and_gradient(module, batch), alone, rtol=1e-4, atol=1e-4)
    # Padded batches, which validation takes, still work.
    (padded,) = wb.Loader(corpus, wb.FixedSize(6))
    torch.testing.assert_close(loss_and_gradient(module, padded), alone, rtol=1e-4, atol=1e-4)


def test_attention_never_sees_the_square_of_a_row(monkeypatch):
    model, widths, attend = CAUSAL["gpt2"](), [], torch.nn.functional.scaled_dot_product_attention

    def noting(query, key, value, attn_mask=None, **options):
        widths.append(key.shape[2])
        return attend(query, key, value, attn_mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noting)
    corpus = tiny.text(SENTENCES * 9).for_model(model)
    (batch,) = wb.Loader(corpus, wb.Packed(5000))
    module_of(model).loss(batch)
    assert max(widths) == corpus.input_lengths.max() < batch.inputs.shape[1] / 20


def test_a_batch_has_the_form_of_transformers_padding_free_collator():
    corpus = tiny.text(SENTENCES).for_model(CAUSAL["gpt2"]())
    (batch,) = wb.Loader(corpus, wb.Packed(60, 3, gap=2))
    samples = [{"input_ids": corpus.features(i).tolist()} for i in batch.indices]
    theirs = hf.DataCollatorWithFlattening(return_flash_attn_kwargs=True)(samples)
    torch.testing.assert_close(batch.padding_free(), dict(theirs) | {"use_cache": False})


@pytest.mark.parametrize(
    "make",
    [
        lambda: (causal("bloom", hidden_size=16, n_layer=1, n_head=2, vocab_size=14), tiny.text()),
        lambda: (causal("mamba", **SIZES), tiny.text()),
        lambda: tiny.opened("t5"),
        lambda: tiny.opened("wav2vec2"),
        lambda: tiny.opened("speech_to_text"),
    ],
    ids=["bloom", "mamba", "t5", "wav2vec2", "speech_to_text"],
)
def test_a_model_that_cannot_be_packed_says_so_before_it_starts(make, tmp_path):
    model, corpus = make()
    with pytest.raises(wb.WorkbenchError, match=r"packed rows exactly.*Balanced\(600, mix_updates"):
        toys.training(model, tmp_path, train=corpus, strategy=wb.Packed(300, 2))


def test_a_model_that_leaks_between_items_is_found_out():
    model = CAUSAL["gpt2"]()
    module, (batch,) = module_of(model), wb.Loader(tiny.text().for_model(model), wb.Packed(999))
    module.net.transformer.h[0].register_forward_pre_hook(lambda _, x: (x[0].cumsum(1), *x[1:]))
    with pytest.raises(wb.WorkbenchError, match=r"logits there.*mix_updates"):
        module.loss(batch)


SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 14}
SAMPLES = [{"input_ids": [(i + k * k) % 14 for k in range(4 + i % 5)]} for i in range(12)]
FLATTENING = hf.DataCollatorWithFlattening()


def net(kind, lora=False, **sizes):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(kind, **SMALL | sizes)
    module = hf.AutoModelForCausalLM.from_config(config)
    adapters = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", r=2)
    return peft.get_peft_model(module, adapters) if lora else module


def packing_trainer(module, folder, collator=FLATTENING, strategy=None, **keys):
    args = trainers.arguments(folder, **{"max_steps": 2} | keys)
    trainer = hf.Trainer(module, args, collator, SAMPLES)
    corpus = wb.Corpus.from_lengths([len(x["input_ids"]) - 1 for x in SAMPLES], unit="tokens")
    wb.use_batches(trainer, corpus, strategy or wb.Packed(20, 2))
    return trainer


def leaking(module, share):
    """Each position gets a share of those before it."""
    module.transformer.h[0].register_forward_pre_hook(
        lambda _, x: (x[0] + share * x[0].cumsum(1), *x[1:])
    )
    return module


@pytest.mark.parametrize(
    "make",
    [
        lambda: net("gpt2"),
        lambda: net("llama", intermediate_size=16).bfloat16(),
        lambda: net("llama", lora=True, intermediate_size=16),
        lambda: net("opt", ffn_dim=16, word_embed_proj_dim=16),
        lambda: net("falcon", alibi=True),
    ],
    ids=["gpt2", "bf16 llama", "lora llama", "opt", "falcon with alibi"],
)
def test_a_trainer_packs_a_model_that_keeps_items_apart(make, tmp_path):
    assert packing_trainer(make(), tmp_path).train().global_step == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: net("bloom"),
        lambda: net("bloom", lora=True),
        lambda: net("mpt"),
        lambda: net("mamba"),
        lambda: net("lfm2", num_key_value_heads=2, layer_types=["conv", "full_attention"]),
        lambda: torch.nn.Linear(1, 1),
    ],
    ids=["bloom", "lora bloom", "mpt", "mamba", "lfm2", "a user's own"],
)
def test_a_trainer_s_model_that_cannot_be_packed_is_refused_at_the_call(make, tmp_path):
    with pytest.raises(wb.WorkbenchError, match=r"packed rows exactly.*mix_updates"):
        packing_trainer(make(), tmp_path)


def with_a_mask(samples):
    batch = FLATTENING(samples)
    return batch | {"attention_mask": torch.ones_like(batch["input_ids"])}


@pytest.mark.parametrize(
    ("share", "keys"),
    [
        (0, {"use_cache": True}),
        (0, {"collator": with_a_mask}),
        (0, {"collator": hf.DataCollatorWithFlattening(return_position_ids=False)}),
        (1e-6, {}),
        (1e-6, {"bf16": True}),
    ],
    ids=["a cache", "a mask", "no positions", "a leak below the rounding", "at half precision"],
)
def test_a_trainer_that_leaks_between_items_is_refused_before_an_update(share, keys, tmp_path):
    trainer = packing_trainer(leaking(net("gpt2"), share), tmp_path, **keys)
    with pytest.raises(wb.WorkbenchError, match=r"packed rows exactly.*mix_updates"):
        trainer.train()
    assert trainer.state.global_step == 0


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("bloom", {}),
        ("gpt2", {"use_cache": True}),
        ("gpt2", {"collator": hf.DataCollatorWithFlattening(return_position_ids=False)}),
    ],
)
def test_a_collator_that_joins_items_is_tried_under_any_strategy(name, keys, tmp_path):
    strategy = wb.Balanced(40)
    assert packing_trainer(net("gpt2"), tmp_path, strategy=strategy).train().global_step == 2
    trainer = packing_trainer(net(name), tmp_path, strategy=strategy, **keys)
    with pytest.raises(wb.WorkbenchError, match=r"packed rows exactly.*collator that pads"):
        trainer.train()


def test_a_resumed_trainer_is_tried_too(tmp_path):
    packing_trainer(net("gpt2"), tmp_path, save_strategy="steps", save_steps=1).train()
    with pytest.raises(wb.WorkbenchError, match="packed rows exactly"):
        packing_trainer(net("gpt2"), tmp_path, use_cache=True).train(str(tmp_path / "checkpoint-1"))


def test_a_collator_may_keep_the_rows_and_pad_them(tmp_path):
    def in_rows(samples):
        rows = [FLATTENING(row) for row in samples.rows]
        pads = {"input_ids": 0, "position_ids": 0, "labels": -100}
        return {k: pad_sequence([row[k][0] for row in rows], True, pad) for k, pad in pads.items()}

    assert packing_trainer(net("gpt2"), tmp_path, in_rows).train().global_step == 2


def test_the_trial_disturbs_nothing():
    module = net("gpt2").train()
    module.transformer.h[1].eval()
    module.transformer.ln_f.register_forward_hook(lambda _, x, y: y + 0 * torch.rand(1))
    module(torch.arange(5)[None]).logits.sum().backward()

    def state():
        tensors = [x.clone() for weight in module.parameters() for x in (weight, weight.grad)]
        return tensors, [part.training for part in module.modules()], torch.get_rng_state()

    before = state()
    assert keeps_items_apart(module)
    torch.testing.assert_close(state(), before, rtol=0, atol=0)


def test_a_launch_tries_the_model_without_a_dry_run_too(tmp_path, monkeypatch):
    monkeypatch.setattr(
        hf.models.gpt2.modeling_gpt2.GPT2MLP, "forward", lambda _, x: 1e-7 * x.cumsum(1)
    )
    model = CAUSAL["gpt2"]()
    with pytest.raises(wb.WorkbenchError, match="packed rows exactly"):
        toys.train(model, tmp_path, {"dry_run": False}, train=tiny.text(), strategy=wb.Packed(99))


def whisper(items=30, language="de", **changes):
    model, _ = tiny.opened("whisper", {"language": language}, **changes)
    return model, tiny.speech(items).for_model(model)


@pytest.mark.parametrize("gap", [0, 7])
def test_a_window_is_its_utterances_audio_and_transcripts_joined(gap):
    model, corpus = whisper()
    loader, processor = wb.Loader(corpus, wb.Packed(100, 2, gap=gap)), tiny.built("whisper")[1]
    plan, module, counted = loader.plan, module_of(model), 0
    processor.tokenizer.set_prefix_tokens("de", "transcribe", False)
    for b, batch in enumerate(loader):
        assert (*batch.inputs.shape[:2], batch.targets.shape[1]) == tuple(plan.shapes[b])
        counted += int(module.loss(batch).count)
        for row, x, y, size in zip(
            plan.rows(b), batch.inputs, batch.targets, batch.target_lengths, strict=True
        ):
            clips = [np.pad(corpus.audio(i), (160 * gap * bool(k), 0)) for k, i in enumerate(row)]
            assert sum(map(len, clips)) <= 16_000 and size <= 32
            own = processor(
                np.concatenate(clips), text=" " + " ".join(corpus.texts[row]), sampling_rate=16_000
            )
            np.testing.assert_allclose(x.T, own["input_features"][0], atol=1e-5)
            assert y[:size].tolist() == own["labels"][1:]
    assert sorted(plan.batches.flat()) == list(range(30)) and plan.shapes[:, 0].sum() < 20
    assert module.count_in(plan) == pytest.approx(counted, rel=0.05)
    assert plan.metrics()["target_padding"] > 0


def test_a_language_without_spaces_is_joined_without():
    model, corpus = whisper(language="zh")
    loader = wb.Loader(corpus, wb.Packed(100))
    for b, batch in enumerate(loader):
        assert model.target.decode(batch.targets[0]) == "".join(corpus.texts[loader.plan[b]])


def test_a_window_never_joins_languages_or_tasks_and_may_keep_to_a_speaker():
    i = np.arange(120)
    corpus = tiny.speech(120).with_columns(
        language=np.array(["de", "zh"])[i % 2],
        task=np.array(["asr", "ast"])[i // 60],
        speaker=i % 3,
    )
    corpus = corpus.for_model(tiny.opened("whisper", {"language": None})[0])
    for within, alike in (None, ["language", "task"]), ("speaker", corpus.columns):
        plan = wb.plan(corpus, wb.Packed(100, 3, within=within))
        rows = [row for b in range(len(plan)) for row in plan.rows(b)]
        assert len(rows) < 80
        assert all(len(set(corpus.columns[name][row])) == 1 for name in alike for row in rows)
        assert any(len(set(i[row] % 3)) > 1 for row in rows) == (within is None)


def test_any_other_model_with_a_window_joins_its_transcripts_as_one_text():
    ids = {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 0}
    module, processor = tiny.built("whisper", **ids)
    model = wb.pretrained(module, processor=processor.feature_extractor, tokenizer=tiny.words())
    texts = ["" if i == 2 else text for i, text in enumerate(toys.Tones(12).texts)]
    corpus = wb.Corpus.from_source(toys.Tones(12), texts=texts).for_model(model)
    for batch in wb.Loader(corpus, wb.Packed(100)):
        joined = " ".join(corpus.texts[batch.indices])
        assert batch.targets[0].tolist() == tiny.words()(joined).input_ids


def test_a_row_cannot_outlast_the_window():
    with pytest.raises(wb.WorkbenchError, match=r"window is 100 frames.*Packed\(100, rows=4\)"):
        wb.plan(whisper()[1], wb.Packed(400))


def test_whisper_trains_on_windows_and_is_scored_one_utterance_at_a_time(tmp_path):
    model, corpus = whisper(12)
    options = {"train": corpus, "valid": corpus, "strategy": wb.Packed(100, 2, gap=3)}
    run = toys.train(model, tmp_path, {"epochs": 1}, **options)
    assert run.model.updates == len(run.job.plan(1)) < 6
    assert not run.job.sets["valid"].strategy.packs
    assert "wer" in wb.Run(tmp_path).scores["valid"]
