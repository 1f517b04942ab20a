"""What a collator declares agrees with what it emits, and the plan follows it."""

import dataclasses

import numpy as np
import pytest
from loading.made import loadable, speech

import workbench as wb
from workbench.corpus.counting import Widths
from workbench.loading import collators
from workbench.loading.collate import NO_MINIMUM, Batch, Collator, padded
from workbench.text.tokenizer import SpecialIds

IDS = SpecialIds(1, 2, 3)


@pytest.mark.parametrize(
    "collator",
    [
        collators.FeatureCollator((4, 3, 0), 2),
        collators.WaveformCollator(),
        collators.TranslationCollator(IDS, IDS),
        collators.LanguageModelCollator(),
    ],
    ids=lambda collator: type(collator).__name__,
)
def test_an_example_is_shaped_as_the_plan_s_real_batch(collator):
    corpus = {
        "features": speech(12),
        "waveform": wb.demo.speech("test").select(slice(6)),
        "tokens": wb.demo.translation("test"),
    }[collator.input_kind]
    loader = wb.Loader(corpus, wb.Balanced(3000, round_to=(1, 3, 1)), collation=collator)
    real, shape = next(iter(loader)), tuple(loader.plan.shapes[0].tolist())
    example = collator.example(shape, vocab_size=5, blank=2)
    for name, tensor in vars(real).items():
        if tensor is not None:
            assert (tensor.shape, tensor.dtype) == (
                vars(example)[name].shape,
                vars(example)[name].dtype,
            )
    assert collator.shape_of(real)[:2] == collator.shape_of(example)[:2] == shape[:2]


def test_an_example_s_labels_avoid_the_blank_and_repeats():
    labels = collators.FeatureCollator(width=2).example((1, 30, 9), 4, blank=2).targets[0]
    assert set(labels.tolist()) == {0, 1, 3} and labels.diff().all()


@dataclasses.dataclass(frozen=True)
class Prompted(Collator):
    input_kind = "tokens"
    widths: Widths

    def __call__(self, indices, inputs, labels, size=NO_MINIMUM):
        before, after = ([0] * count for count in self.widths.added)
        sources = padded([np.append(before, x) for x in inputs], 0, size.rows, size.inputs)
        targets = padded([np.append(y, after) for y in labels], 0, size.rows, size.targets)
        return Batch(indices, *sources, *targets)


@pytest.mark.parametrize("widths", [Widths((7, 2)), Widths((0, 3), (50, 0))], ids=str)
def test_caps_hold_for_any_added_tokens_and_fixed_width(widths):
    corpus = loadable(wb.demo.lengths("multi30k", 300))
    loader = wb.Loader(corpus, wb.Balanced(400, target_budget=300), collation=Prompted(widths))
    emitted = np.array([[*b.inputs.shape, b.targets.shape[1]] for b in loader])
    assert emitted.tolist() == loader.plan.shapes.tolist()
    assert (emitted[:, :1] * emitted[:, 1:] <= [400, 300]).all()
    assert not widths.fixed[0] or set(emitted[:, 1]) == {50}


def test_an_item_beyond_a_fixed_width_is_never_cut():
    corpus = wb.Corpus.from_lengths([10, 31]).with_widths(Widths(fixed=(30, 0)))
    with pytest.raises(wb.WorkbenchError, match=r"fixed width.*1 \(needs 31\)"):
        wb.plan(corpus, wb.Balanced(100))
    assert (
        wb.plan(corpus, wb.Balanced(100, oversize="skip")).metrics()["input_padding"] == 1 - 1 / 3
    )
