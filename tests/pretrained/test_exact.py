"""Each family is given what the plan shows, and learns what its own documented use would."""

import numpy as np
import pytest
import torch
import transformers as hf
from pretrained import tiny

import workbench as wb
from workbench.models.build import config_and_model, task_of
from workbench.training.group import Group
from workbench.training.update import Updater

EVERY = pytest.mark.parametrize("name", tiny.MODELS)


def documented_batch(name, module, processor, corpus, items):
    """As transformers' task guides prepare one: each item alone, and then padded together."""
    if corpus.kind == "audio":
        tokenizer, extractor = processor.tokenizer, processor.feature_extractor
        key = extractor.model_input_names[0]
        rows = [{key: extractor(corpus.audio(i), sampling_rate=16_000)[key][0]} for i in items]
        batch = dict(extractor.pad(rows, return_tensors="pt"))
        texts = [corpus.texts[i] for i in items]
        if name == "whisper":
            tokenizer.set_prefix_tokens(language="german", task="transcribe")
            texts = [f" {text}" for text in texts]
        made = tokenizer([t.upper() for t in texts] if key == "input_values" else texts)
        made = tokenizer.pad(made, return_tensors="pt")
        labels = made.input_ids.masked_fill(made.attention_mask == 0, -100)
        return batch | {"labels": labels[:, 1:] if name == "whisper" else labels}
    if corpus.texts is None:
        processor.pad_token = processor.eos_token
        texts = [corpus.sentences[i] + processor.eos_token for i in items]
        made = processor(texts, padding=True, return_tensors="pt")
        return {**made, "labels": made.input_ids.masked_fill(made.attention_mask == 0, -100)}
    options = tiny.MODELS[name][2]
    if "language" in options:
        processor.src_lang, processor.tgt_lang = map(options.get, ("source_language", "language"))
    prefix = options.get("prefix", "")
    rows = [processor(prefix + corpus.sentences[i], text_target=corpus.texts[i]) for i in items]
    return hf.DataCollatorForSeq2Seq(processor, module)(rows)


def batches_of(model, corpus, strategy):
    return list(wb.Loader(corpus.for_model(model), strategy, shuffle=False))


@EVERY
def test_the_loss_and_gradients_are_those_of_the_models_own_use(name):
    (model, corpus), (own, processor) = tiny.opened(name), tiny.built(name)
    batch = batches_of(model, corpus, wb.FixedSize(5))[0]
    assert len(set(batch.input_lengths.tolist())) > 1
    ours = wb.build_model(model).train()
    total, count = ours.loss(batch)
    loss = total if getattr(own.config, "ctc_loss_reduction", "") == "sum" else total / count
    theirs = own.train()(**documented_batch(name, own, processor, corpus, batch.indices)).loss
    loss.backward()
    theirs.backward()
    torch.testing.assert_close(loss, theirs)
    gradients = [{k: w.grad for k, w in one.named_parameters()} for one in (ours.unwrapped(), own)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@EVERY
@pytest.mark.parametrize("round_to", [(1, 1, 1), (4, 1, 8)])
def test_the_plans_shapes_are_those_that_the_model_is_given(name, round_to):
    model, corpus = tiny.opened(name)
    counted = corpus.for_model(model)
    budget = 5 * max(counted.widths.fixed[0], counted.input_lengths.max())
    strategy, built, given = wb.Balanced(budget, round_to=round_to), wb.build_model(model), []
    built.unwrapped().register_forward_pre_hook(lambda _, a, k: given.append(k), with_kwargs=True)
    for batch in batches_of(model, corpus, strategy):
        assert built.loss(batch).total.isfinite()
    shapes = wb.plan(counted, strategy, shuffle=False).shapes.tolist()
    assert len(shapes) > 1
    for (n, t, u), arguments in zip(shapes, given, strict=True):
        inputs = arguments[built.unwrapped().main_input_name]
        width = inputs.shape[-1 if name == "whisper" else 1]
        frames = (width - 240) // 160 if "input_values" in arguments else width
        assert (len(inputs), frames) == (n, t) and n * t <= budget
        assert not u or "input_values" in arguments or arguments["labels"].shape == (n, u)


@pytest.mark.parametrize("name", ["hubert", "wavlm", "whisper", "t5", "gpt2"])
@pytest.mark.parametrize("round_to", [(1, 1, 1), (4, 1, 8)])
def test_an_update_of_unequal_batches_has_the_gradient_of_one_batch(name, round_to):
    model, corpus = tiny.opened(name)
    plain = {"optimizer.kind": "SGD", "clip": None}

    def weights_after(strategy):
        built = wb.build_model(model, set=plain)
        Updater(built, Group())(batches_of(model, corpus, strategy), 0.1)
        return built.state_dict()

    parts = wb.Balanced(max_items=8, round_to=round_to, randomness=0)
    torch.testing.assert_close(
        weights_after(parts), weights_after(wb.FixedSize(12)), rtol=1e-3, atol=2e-4
    )


@pytest.mark.parametrize("name", tiny.ONE_OF_EACH)
def test_gradient_checkpointing_keeps_the_gradients_and_fewer_activations(name):
    def measured(on):
        model, corpus = tiny.opened(name, {"gradient_checkpointing": on})
        built, sizes = wb.build_model(model).train(), []
        batch = batches_of(model, corpus, wb.FixedSize(12))[0]
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: (sizes.append(x.numel()), x)[1], lambda x: x
        ):
            built.loss(batch).total.backward()
        return [weight.grad for weight in built.parameters()], sum(sizes)

    (plain, kept), (again, fewer) = measured(False), measured(True)
    torch.testing.assert_close(again, plain)
    assert fewer < 0.7 * kept


@pytest.mark.parametrize("name", [name for name in tiny.MODELS if name not in ("gpt2", "llama")])
def test_decoding_in_batches_gives_what_the_model_gives_each_item_alone(name):
    changes = {"init_std": 1.0} if name == "whisper" else {}
    (model, corpus), (own, processor) = tiny.opened(name, **changes), tiny.built(name, **changes)
    corpus, own = corpus.select(slice(4)), own.eval()
    found = wb.predict(model, corpus, set={"test.max_input": 1000})
    options = {
        "whisper": {"language": "de", "task": "transcribe"},
        "bart": {"forced_bos_token_id": 0},
        "nllb": {"forced_bos_token_id": processor_id(processor, "deu_Latn")},
        "mbart": {"decoder_start_token_id": processor_id(processor, "de_DE")},
    }.get(name, {})
    for i, ours in enumerate(found):
        batch = documented_batch(name, own, processor, corpus, [i])
        inputs = batch[own.main_input_name]
        if not own.can_generate():
            theirs = processor.decode(own(inputs).logits[0].argmax(-1), skip_special_tokens=False)
            for mark in ("<s>", "</s>", "<unk>"):
                theirs = theirs.replace(mark, "")
            assert ours == " ".join(theirs.split())
            continue
        ids = own.generate(inputs, max_new_tokens=6, forced_eos_token_id=None, **options)[0]
        theirs = processor.decode(ids[:-1], skip_special_tokens=True).strip(" �")
        assert ours.strip(" �").startswith(" ".join(theirs.split()))


@pytest.mark.parametrize("kind", [hf.Wav2Vec2ConformerForCTC, hf.HubertForCTC])
def test_only_a_model_that_hears_padding_in_spite_of_its_mask_decodes_clips_alone(kind):
    torch.manual_seed(0)
    module, processor = tiny.ctc(kind, masked=True, initializer_range=1.0)
    model, corpus = wb.pretrained(module, processor=processor), tiny.speech()
    built, calls = wb.build_model(model).eval(), []
    alone = [built.decode(one)[0] for one in batches_of(model, corpus, wb.FixedSize(1))]
    built.unwrapped().register_forward_hook(lambda *_: calls.append(1))
    assert built.decode(batches_of(model, corpus, wb.FixedSize(12))[0]) == alone
    assert len(calls) == (1 if kind is hf.HubertForCTC else 12)


def processor_id(processor, token):
    return getattr(processor, "tokenizer", processor).convert_tokens_to_ids(token)


def test_a_batch_shorter_than_a_time_mask_trains():
    model, _ = tiny.opened("wav2vec2", mask_time_prob=0.5)
    task = task_of(*config_and_model(model, None))
    built = task.build().train()
    assert np.isfinite(built.loss(task.example((2, 8, 2))).total.item())
    assert built.unwrapped().config.mask_time_prob == 0.5
