"""A run that has not learnt does not end as finished; and its best weights are kept."""

import math

import pytest
import torch
import toys
from toys import SMALL

import workbench as wb
from workbench.training.health import Skips

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")


def test_a_run_whose_updates_were_mostly_skipped_fails_each_time_it_is_launched(tmp_path, speech):
    for _ in range(2):
        with pytest.raises(wb.WorkbenchError, match="8 of its last 9 updates were skipped"):
            toys.train(SMALL, tmp_path, {"schedule.lr_max": 1e30, "max_steps": 9}, train=speech)


@pytest.mark.parametrize("steps", [16, 18])
def test_a_run_that_diverges_in_its_last_updates_fails(tmp_path, speech, steps):
    rates = {"kind": "ConstantWithDecay", "lr_values": [0.01, 1e30], "decay_steps": [14]}
    with pytest.raises(wb.WorkbenchError, match="has diverged"):
        toys.train(SMALL, tmp_path, {"schedule": rates, "max_steps": steps}, train=speech)


def test_one_bad_batch_at_the_end_is_no_failure(tmp_path, speech, capsys):
    one = toys.training(SMALL, tmp_path, {"max_steps": 5}, train=speech)

    def spoil(module, inputs, output):
        return output * (math.nan if one.model.updates == 4 else 1)

    one.model.output.register_forward_hook(spoil)
    assert one.run() and "after update 5; skipped updates: 1" in capsys.readouterr().out


def test_a_run_in_which_no_item_counts_fails(tmp_path, speech):
    class Deaf(toys.Frames):
        def forward(self, inputs, lengths):
            return self.output(inputs), lengths * 0

    with pytest.raises(wb.WorkbenchError, match="no update had an item"):
        toys.train(SMALL, tmp_path, {"max_steps": 3}, train=speech, model=Deaf)


def test_skips_that_are_many_but_not_in_a_row_end_a_run():
    skips = Skips()
    with pytest.raises(wb.WorkbenchError, match="over half of the last 100"):
        for step in range(100):
            if step % 3:
                skips.require_room_for_another("it has a NaN", "")
            skips.add(bool(step % 3), False)
    assert skips.total == 50


@pytest.mark.parametrize(("policy", "said"), [("error", "update 1 has"), ("skip", "10th time")])
def test_in_fp16_a_nan_gradient_is_not_taken_for_overflow(tmp_path, speech, policy, said):
    options = {"precision": "fp16", "nonfinite": policy, "max_steps": 300}
    one = toys.training(SMALL, tmp_path, options, train=speech, model=toys.Frames)
    one.model.module.output.bias.register_hook(lambda gradient: gradient * math.nan)
    with pytest.raises(wb.WorkbenchError, match=said) as caught:
        one.run()
    assert "non-finite gradient" in str(caught.value) and one.update.scaler.get_scale() == 256


def test_in_fp16_an_overflow_costs_no_update(tmp_path, speech):
    options = {"precision": "fp16", "nonfinite": "error", "max_steps": 1, "optimizer.kind": "SGD"}
    options["schedule"] = {"kind": "Constant", "lr_value": 0.1}
    high = toys.training(SMALL, tmp_path / "high", options, train=speech)
    high.update.scaler.load_state_dict(high.update.scaler.state_dict() | {"scale": 2.0**24})
    high.run()
    assert high.update.scaler.get_scale() == 2**23 and not high.state.skips.total
    toys.train(SMALL, tmp_path / "usual", options, train=speech)
    first, second = (toys.weights(tmp_path / name) for name in ("high", "usual"))
    torch.testing.assert_close(first, second, rtol=0, atol=1e-3)


def test_in_fp16_a_wild_batch_in_each_epoch_leaves_the_scale_alone(tmp_path, speech):
    class Wild(toys.Frames):
        def loss(self, batch):
            total = self.output(batch.inputs).float().square().mean()
            return total * (1e7 if 7 in batch.indices else 1), 1

    options = {"precision": "fp16", "epochs": 4, "schedule.lr_max": 1e-4}
    one = toys.train(SMALL, tmp_path, options, train=speech, model=Wild)
    assert one.update.scaler.get_scale() >= 128 and not one.state.skips.total


def scripted(out, speech, scores, options):
    """A training whose validation after update 3·k gives scores[k − 1]."""
    options = {"valid_steps": 3, "epochs": 5, "keep_epochs": 1} | options
    one = toys.training(SMALL, out, options, train=speech, valid=speech)

    def validate(model, *_):
        score = scores[model.updates // 3 - 1]
        return {"valid/wer": score, "valid/cer": -score}

    one.validate = validate
    return one


def test_the_best_weights_outlast_later_epochs_and_resumes(tmp_path, speech):
    scores = [9, 4, 6, 4, math.nan, 7, 8, 5]
    for steps in (9, 24):
        scripted(tmp_path / "run", speech, scores, {"max_steps": steps}).run()
    logged = wb.Run(tmp_path / "run").metrics().dropna(subset="valid/wer")
    assert logged["step"].tolist() == [3, 6, 9, 12, 18, 21, 24]
    toys.train(SMALL, tmp_path / "six", {"max_steps": 6, "epochs": 5}, train=speech)
    best = wb.load_model(tmp_path / "run", checkpoint="best").state_dict()
    torch.testing.assert_close(best, toys.weights(tmp_path / "six"), rtol=0, atol=0)
    with pytest.raises(wb.WorkbenchError, match="no best checkpoint"):
        wb.evaluate(tmp_path / "six", speech, checkpoint="best")


def test_the_best_weights_outlast_a_launch_without_validation(tmp_path, speech):
    scripted(tmp_path, speech, [1], {"max_steps": 3}).run()
    toys.train(SMALL, tmp_path, {"max_steps": 6, "epochs": 5}, train=speech)
    scripted(tmp_path, speech, [1, 2, 3], {"max_steps": 9}).run()
    assert torch.load(tmp_path / "best.pt")["step"] == 3


def test_a_lower_rate_goes_on_from_the_weights_as_the_refusal_says(tmp_path, speech):
    toys.train(SMALL, tmp_path / "old", {"max_steps": 3}, train=speech)
    lower = {"max_steps": 1, "schedule.lr_max": 1e-9}
    with pytest.raises(wb.WorkbenchError, match=r"lr_max was .* model=wb.load_model\(folder"):
        toys.training(SMALL, tmp_path / "old", lower, train=speech)
    model = wb.load_model(tmp_path / "old")
    toys.train(SMALL, tmp_path / "new", lower, train=speech, model=model)
    before, after = (toys.weights(tmp_path / name)["output.weight"] for name in ("old", "new"))
    torch.testing.assert_close(before, after)


def test_the_best_checkpoint_scores_the_best(trained, held_out):
    lowest = wb.Run(trained).metrics()["valid/wer"].min()
    assert wb.evaluate(trained, held_out, checkpoint="best").scores["wer"] == lowest


def test_early_stopping_holds_across_a_resume_until_patience_is_raised(tmp_path, speech, capsys):
    scores = [9, 4, 6, 5, 7, 3, 8, 8, 8, 8, 8]
    scripted(tmp_path, speech, scores, {"max_steps": 9, "patience": 2}).run()
    for patience, last, best in ((2, 12, 6), (2, 12, 6), (4, 30, 18)):
        one = scripted(tmp_path, speech, scores, {"patience": patience})
        assert one.run() and (one.model.updates, one.state.best.step) == (last, best)
        assert f"since {patience} validations brought no gain" in capsys.readouterr().out
    assert wb.Run(tmp_path).progress == 1


def test_the_score_is_named_and_a_change_of_it_starts_anew(tmp_path, speech):
    scripted(tmp_path, speech, [1, 2], {"max_steps": 3}).run()
    with pytest.warns(wb.WorkbenchWarning, match="another score"):
        one = scripted(tmp_path, speech, [1, 2], {"max_steps": 6, "best_by": "cer"})
    assert one.run() and (one.state.best.name, one.state.best.step) == ("valid/cer", 6)
    assert torch.load(tmp_path / "best-3.pt")["score"] == "valid/wer"
    with pytest.raises(wb.WorkbenchError, match="did you mean 'valid/wer'"):
        scripted(tmp_path, speech, [], {"best_by": "WER"})
    with pytest.raises(wb.WorkbenchError, match="patience needs data"):
        toys.training(SMALL, tmp_path / "other", {"patience": 2}, train=speech)


def test_a_nan_score_is_reported_and_costs_no_patience(tmp_path, speech):
    one = scripted(tmp_path, speech, [math.nan] * 3, {"max_steps": 9, "patience": 1})
    with pytest.warns(wb.WorkbenchWarning, match="valid/wer is nan after update 3"):
        one.run()
    assert one.model.updates == 9


def test_for_translation_higher_is_better(tmp_path, put):
    text = put("text", "a b\nb a\n")
    one = toys.training(
        "tiny-translation", tmp_path / "run", train=(both := wb.read(text, text)), valid=both
    )
    assert [one.state.best.beaten_by({"valid/bleu": bleu}, 1) for bleu in (5, 4, 6)] == [
        True,
        False,
        True,
    ]
