"""A user's model that returns the wrong thing is told what, and why."""

import pytest
import torch
import toys
from toys import SMALL

import workbench as wb


def returning(change):
    class Mine(toys.Frames):
        def forward(self, inputs, lengths):
            return change(self.output(inputs), lengths)

    return Mine


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, n: (x[:, ::2], n), r"a length of \d+, .* only \d+ frames. A model that subsam"),
        (lambda x, n: (x.transpose(0, 1), n), r"logits of batch \(\d+\) × time"),
        (lambda x, n: (x[:, :3].mT, n), r"time × vocabulary .* shape \(\d+, 5, 3\)"),
        (lambda x, n: (x[..., :-1], n), r"5 with the blank.* shape \(\d+, \d+, 4\)"),
        (lambda x, n: (x, n / 1), r"whole number of frames.* shape \(\d+,\) and torch.float32"),
        (lambda x, n: (x, n[:, None]), r"whole number of frames.* shape \(\d+, 1\)"),
        (lambda x, n: (x, n.tolist()), r"a tensor of each row's.* returned .*\[\d+"),
        (lambda x, n: x, "must return logits"),
    ],
)
def test_wrong_logits_or_lengths_in_training_and_in_decoding(tmp_path, speech, change, message):
    one = toys.training(SMALL, tmp_path, {"dry_run": False}, train=speech, model=returning(change))
    with pytest.raises(wb.WorkbenchError, match=f"Mine.forward.*{message}"):
        one.run()
    with pytest.raises(wb.WorkbenchError, match=message):
        one.model.decode(one.job.task.example((2, 30, 2)))


def test_lengths_on_a_gpu_are_checked_in_the_dry_run(tmp_path, speech):
    class OnGpu(torch.Tensor):
        is_cuda = True

    mine = returning(lambda x, n: (x[:, ::2], n.as_subclass(OnGpu)))
    with pytest.raises(wb.WorkbenchError, match="A model that subsamples"):
        toys.train(SMALL, tmp_path, train=speech, model=mine)


def test_spare_outputs_and_the_negative_length_of_a_short_row_do_no_harm(tmp_path, speech):
    model = returning(lambda x, n: (torch.cat([x, x - 1], -1), n - 31))
    one = toys.training(SMALL, tmp_path, train=speech, model=model)
    assert one.model.decode(one.job.task.example((2, 30, 2))) == [[], []]


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("loss", (torch.ones(2), 2), r"two numbers.*\(a tensor of shape \(2,\) and .*, 2\)"),
        ("loss", (1.0, 2), "as a tensor"),
        ("decode", [[1]], r"each of 2 rows.* returned \[\[1\]\]"),
        ("decode", [[1, -100], [1, 2]], "without padding.* returned .*-100"),
        ("decode", ["12", "3"], "text or logits"),
        ("decode", torch.ones(2, 3, 5), "text or logits"),
    ],
)
def test_a_wrong_loss_or_hypothesis(tmp_path, speech, method, result, message):
    model = type("Mine", (toys.Frames,), {method: lambda self, batch: result})
    one = toys.training(SMALL, tmp_path, train=speech, model=model)
    with pytest.raises(wb.WorkbenchError, match=f"Mine.{method}.*{message}"):
        getattr(one.model, method)(one.job.task.example((2, 30, 2)))


def test_a_language_model_is_not_left_out_of_a_search_in_silence(tmp_path, speech):
    model = type("Mine", (toys.Frames,), {"decode": lambda self, batch: [[1], [2]]})
    one = toys.training(SMALL, tmp_path, train=speech, model=model)
    with pytest.raises(wb.WorkbenchError, match="a language model cannot join"):
        one.model.decode(one.job.task.example((2, 30, 2)), fusion=object)
