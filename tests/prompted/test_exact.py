"""A prompted model gets what the plan shows, and learns what its own documented use would."""

import numpy as np
import pytest
import torch
from prompted import llms

import workbench as wb
from workbench.profiling.memory import Meter
from workbench.training.group import Group
from workbench.training.update import Updater

EVERY = pytest.mark.parametrize("name", ["chat", "gpt2", *llms.SPEECH])
SPEECH = pytest.mark.parametrize("name", llms.SPEECH)
ROOM = {"gpt2": {"n_positions": 128}}


def opened(name, options=None):
    return llms.opened(name, options, **ROOM.get(name, {}))


def request(name, processor, corpus, item):
    """The prompt as each model's page has it, and what the answer begins and ends with."""
    if name not in llms.SPEECH:
        text = llms.PROMPT.format(source=corpus.sentences[item])
        return processor(text, return_tensors="pt"), "", processor.eos_token
    clip = corpus.audio(item)
    if name == "qwen2_audio":
        parts = [
            {"type": "audio", "audio": clip},
            {"type": "text", "text": "Transcribe the speech."},
        ]
        chat = [{"role": "user", "content": parts}]
        text = processor.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return processor(text=text, audio=[clip], return_tensors="pt"), "", "<|im_end|>"
    if name == "voxtral":
        more = {"language": "en", "format": "wav", "sampling_rate": 16_000}
        made = processor.apply_transcription_request(clip, "voxtral", **more)
        # Its request writes the clip with 16 bits, which a chat does not.
        chat = [{"role": "user", "content": [llms.audio_part(processor, clip)]}]
        made["input_features"] = processor.apply_chat_template(chat)["input_features"]
        return made, "", "</s>"
    made = processor.apply_transcription_request(clip)
    if name == "glm_asr":
        return made, "", "<|user|>"
    return made, "language English<asr_text>", "<|im_end|>"


def documented_loss(name, module, processor, corpus, items):
    """Each item alone, with the model's own loss."""
    total = count = 0
    tokenizer = getattr(processor, "tokenizer", processor)
    for item in items:
        made, lead, end = request(name, processor, corpus, item)
        answer = tokenizer(lead + corpus.texts[item], add_special_tokens=False).input_ids
        answer = torch.tensor([[*answer, tokenizer.convert_tokens_to_ids(end)]])
        ids = torch.cat([made["input_ids"], answer], 1)
        labels = torch.cat([torch.full_like(made["input_ids"], -100), answer], 1)
        given = {**made, "input_ids": ids, "attention_mask": torch.ones_like(ids)}
        total = total + module(**given, labels=labels).loss * answer.shape[1]
        count += answer.shape[1]
    return total, count


def gradients_of(module):
    return {name: weight.grad for name, weight in module.named_parameters()}


def exactly_packed(counted, rows=2):
    widest = counted.widths.blocks.width_of(counted.input_lengths).max()
    return wb.Packed(3 * int(widest), rows)


@EVERY
@pytest.mark.parametrize("packed", [False, True])
def test_the_loss_and_gradients_are_those_of_the_models_own_use(name, packed):
    (model, corpus), (own, processor) = opened(name), llms.built(name, **ROOM.get(name, {}))
    counted = corpus.for_model(model)
    batch = next(iter(wb.Loader(counted, exactly_packed(counted) if packed else wb.FixedSize(5))))
    assert len(set(corpus.input_lengths[batch.indices])) > 1
    assert (len(batch.indices) > len(batch.inputs)) == packed
    ours = wb.build_model(model).train()
    total, count = ours.loss(batch)
    theirs, their_count = documented_loss(name, own.train(), processor, corpus, batch.indices)
    (total / count).backward()
    (theirs / their_count).backward()
    assert count == their_count
    torch.testing.assert_close(total, theirs)
    torch.testing.assert_close(
        gradients_of(ours.unwrapped()), gradients_of(own), rtol=1e-3, atol=1e-5
    )


@EVERY
@pytest.mark.parametrize("round_to", [(1, 1, 1), (4, 1, 8)])
def test_the_plans_shapes_are_those_that_the_model_is_given(name, round_to):
    model, corpus = opened(name)
    counted = corpus.for_model(model)
    strategy = wb.Balanced(
        5 * max(llms.WINDOWS.get(name, 0), 160 if name in llms.SPEECH else 50), round_to=round_to
    )
    built, given = wb.build_model(model), []
    built.unwrapped().register_forward_pre_hook(lambda _, a, k: given.append(k), with_kwargs=True)
    planned = wb.plan(counted, strategy)
    for batch, (n, t, u) in zip(wb.Loader(counted, strategy), planned.shapes.tolist(), strict=True):
        assert built.loss(batch).total.isfinite()
        if name in llms.SPEECH:
            clips, _, frames = given[-1]["input_features"].shape
            assert (clips, frames) == (len(batch.indices), t)
            assert given[-1]["input_ids"].shape == (n, u)
        else:
            assert given[-1]["input_ids"].shape == (n, t) and batch.targets.shape == (n, u)
    assert len(given) > 1


@SPEECH
def test_packed_rows_have_the_planned_shapes_and_no_padded_clips(name):
    model, corpus = opened(name)
    counted = corpus.for_model(model)
    strategy = exactly_packed(counted)
    planned = wb.plan(counted, strategy)
    for b, batch in enumerate(wb.Loader(counted, strategy)):
        n, t, u = planned.shapes[b].tolist()
        frames = sum(one["input_features"][:, 0].numel() for one in batch.audio.groups)
        assert batch.inputs.shape == (n, u) and frames <= n * t
        assert frames == pytest.approx(planned.work_shapes[b, :2].prod())


@SPEECH
def test_audio_tokens_are_counted_as_the_processor_makes_them(name):
    model, _ = opened(name)
    voice, rng = model.format, np.random.default_rng(0)
    lengths = np.append(rng.integers(1, 450, 25), [98, 99, 100, 198, 199, 200, 201])
    for frames, most in zip(lengths, voice.tokens_of(lengths), strict=True):
        fewest, longest = (
            len(voice.hear(np.zeros(frames * 160 + extra, np.float32)).tokens)
            for extra in (240, 399)
        )
        assert most - 1 <= fewest <= longest == most


@pytest.mark.parametrize("name", llms.WINDOWS)
@pytest.mark.parametrize("gap", [0, 10])
def test_joined_clips_are_one_example_within_the_plan(name, gap):
    model, corpus = opened(name, {"join_clips": True})
    counted = corpus.for_model(model)
    strategy = wb.Packed(llms.WINDOWS[name], 2, gap=gap)
    planned, built, learnt = wb.plan(counted, strategy), wb.build_model(model), 0
    assert planned.batches.joints.sum() > 0
    for b, batch in enumerate(wb.Loader(counted, strategy)):
        n, t, u = planned.shapes[b].tolist()
        assert batch.audio.groups[0]["input_features"].shape[::2] == (n, t)
        assert len(batch.inputs) == n and u - 30 <= batch.inputs.shape[1] <= u
        for row, items in zip(batch.labels, planned.rows(b), strict=True):
            assert model.target.decode(row[row >= 0][:-1].tolist()) == " ".join(corpus.texts[items])
        learnt += int(built.loss(batch).count)
    assert built.count_in(planned) == pytest.approx(learnt, rel=0.1)


@EVERY
def test_an_answer_does_not_depend_on_its_neighbours_and_is_the_models_own(name):
    changes = ROOM.get(name, {}) | {"initializer_range": 0.5}
    model, corpus = llms.opened(name, **changes)
    own, processor = llms.built(name, **changes)
    corpus, keys = corpus.select(range(5)), {"decoding.max_tokens": 6}
    found = wb.evaluate(model, corpus, set=keys | {"test.batching": {"max_items": 5}}).hypotheses
    assert len(set(found)) > 1 or name == "voxtral"
    for item, hypothesis in enumerate(found):
        made, lead, _ = request(name, processor, corpus, item)
        if lead:
            made = processor.apply_transcription_request(corpus.audio(item), language="en")
        stops = model.format.stops
        ids = own.eval().generate(**made, max_new_tokens=6, eos_token_id=stops, do_sample=False)
        ids = [i for i in ids[0, made["input_ids"].shape[1] :].tolist() if i not in stops]
        assert hypothesis == " ".join(model.target.decode(ids).split())


@pytest.mark.parametrize("name", ["chat", *llms.SPEECH])
def test_predicted_peak_memory_is_within_a_tenth(name):
    model, _ = llms.opened(name, {"join_clips": name == "glm_asr" or None}, num_hidden_layers=3)
    corpus = llms.speech(24) if name in llms.SPEECH else opened(name)[1].select([*range(12)] * 3)
    counted = corpus.for_model(model)
    budget = 6 * llms.WINDOWS.get(name, 200)
    cost = wb.profile(model, counted, budget, shapes=16, repeats=1)
    packed = wb.Packed(200, 6) if name == "glm_asr" else wb.Packed(budget)
    for strategy in (wb.Balanced(budget), packed)[name == "glm_asr" :]:
        update = Updater(wb.build_model(model).train(), Group())
        batches = list(wb.Loader(counted, strategy))
        meter = Meter(lambda: update([batches[0].cloned()], 0.0))  # noqa: B023
        peak = max(meter.peak(lambda: update([one.cloned()], 0.0)) for one in batches)  # noqa: B023
        margin = 0.04 if strategy.packs and cost.packed else 0.1
        assert cost.peak_bytes(wb.plan(counted, strategy)) == pytest.approx(peak, rel=margin)
    assert (cost.packed is None) == (name == "glm_asr")  # which fills its windows
