"""Models and strategies that were handed to a run as objects."""

import shutil

import numpy as np
import pytest
import toys
from toys import SMALL

import workbench as wb
from workbench.runs.folder import RunFolder


def test_a_trained_model_keeps_its_vocabulary_and_goes_on_learning(tmp_path, trained):
    other = toys.write_speech(tmp_path / "other", 6, seed=3, longest=1)
    new = tmp_path / "new"
    toys.train(SMALL, new, {"max_steps": 1}, train=other, model=wb.load_model(trained))
    old_tokens, tokens = (wb.Tokenizer.load(run / "tokenizer.model") for run in (trained, new))
    assert tokens.tokens == old_tokens.tokens
    assert wb.Run(new).metrics()["loss"][0] < wb.Run(trained).metrics()["loss"][0] / 3
    assert len(wb.evaluate(new, other).ids) == 6  # with no model=


def test_a_built_model_is_stored_under_its_own_config(tmp_path, speech):
    keys = {"model.input_size": 6, "model.vocab_size": 20, "model.encoder.width": 8}
    toys.train(
        SMALL, tmp_path, {"max_steps": 1}, train=speech, model=wb.build_model(SMALL, set=keys)
    )
    assert wb.load_model(tmp_path).output.weight.shape == (20, 8)
    with pytest.raises(wb.WorkbenchError, match=r"model\.input_size=80, but this run needs 6"):
        toys.train(SMALL, tmp_path / "other", train=speech, model=wb.build_model(SMALL))


def measured():
    shapes = [(n, t, 3) for n in (1, 2, 4, 8) for t in (10, 20, 40, 60)]
    sizes = [n * t for n, t, _ in shapes]
    about = {"unit": "frames", "name": "toy", "device": "cpu", "memory_source": "made up"}
    return wb.Balanced(cost=wb.CostModel.fit(shapes, sizes, sizes, **about), memory=200)


def imported():
    return wb.from_toolkit("lhotse", {"max_duration": 2, "num_buckets": 2, "shuffle": True})


@pytest.mark.parametrize("make", [measured, imported])
def test_the_stored_config_resumes_a_run_whose_strategy_was_an_object(tmp_path, speech, make):
    toys.train(SMALL, tmp_path, {"max_steps": 1}, train=speech, strategy=make())
    resumed = toys.train(tmp_path / "config.json", tmp_path, {"max_steps": 2})
    assert repr(resumed.job.strategy) == repr(make())
    assert max(RunFolder(tmp_path).checkpoints()) == 2


def test_a_users_ctc_model_learns_from_the_items_that_it_can_align(tmp_path, speech):
    class Coarse(toys.Frames):
        def forward(self, inputs, lengths):
            return self.output(inputs[:, ::20]), (lengths + 19) // 20

    whole = wb.read(speech)
    short, long = (np.flatnonzero(whole.input_lengths == frames) for frames in (10, 50))
    corpus = whole.select([*short, *long[:4]])
    with pytest.warns(wb.WorkbenchWarning, match="too few frames") as caught:
        toys.train(SMALL, tmp_path, {"nonfinite": "error"}, train=corpus, model=Coarse)
    said = " ".join(str(warning.message) for warning in caught)
    assert any(name in said for name in corpus.ids[corpus.input_lengths == 50].tolist())
    assert not any(name in said for name in corpus.ids[corpus.input_lengths == 10].tolist())
    assert wb.Run(tmp_path).metrics()["loss"].notna().any()

    with pytest.warns(), pytest.raises(wb.WorkbenchError, match="frames for 32 of its 40 items"):
        toys.train(SMALL, tmp_path / "most", train=whole, model=Coarse)


def test_an_average_that_the_run_has_outgrown_says_so(tmp_path, trained, speech):
    run = shutil.copytree(trained, tmp_path / "run")
    last = (run / "epochs/epoch-0008.pt").rename(tmp_path / "later.pt")
    wb.Run(run).average()
    last.rename(run / "epochs/epoch-0008.pt")
    with pytest.warns(wb.WorkbenchWarning, match="since reached epoch 8"):
        wb.load_model(run, checkpoint="average")
    wb.load_model(run, checkpoint="epoch-0008.pt")
    with pytest.raises(wb.WorkbenchError, match=r"no checkpoint nine.*epoch-0008"):
        wb.load_model(run, checkpoint="nine")


def test_evaluating_with_other_features_than_trainings_is_flagged(trained, speech):
    with pytest.warns(wb.WorkbenchWarning, match="differ from those that the model"):
        wb.evaluate(trained, speech, set={"features.normalize": "none"})
