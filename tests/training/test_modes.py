"""Every run mode, on a generated LibriSpeech tree with all its splits."""

import numpy as np
import pytest
import soundfile
import toys
from toys import SMALL

import workbench as wb
from workbench.cli import main
from workbench.evaluation.job import prepare_evaluation
from workbench.launching.evaluate import run_evaluation

SPLITS = {
    "train-clean-100": 5,
    "train-clean-360": 6,
    "train-other-500": 7,
    "dev-clean": 1,
    "dev-other": 2,
    "test-clean": 3,
    "test-other": 4,
}
SIZES = {"validation-clean": 1, "validation-other": 2, "test-clean": 3, "test-other": 4}
TIMINGS = ("eval_time", "eval_time_encoder", "eval_time_decoder")
MODELS = {
    "CTC": {},
    "InterCTC": {"interctc_blocks": [0]},
    "Transducer": {"decoder": {"width": 8}, "joint": {"width": 8}},
    "EncoderDecoder": {"decoder": {"arch": "transformer", "width": 16}},
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("LibriSpeech"), np.random.default_rng(0)
    for speaker, (split, count) in enumerate(SPLITS.items()):
        folder = root / split / str(speaker) / "1"
        folder.mkdir(parents=True)
        names = [f"{speaker}-1-{item:04}" for item in range(count)]
        for name in names:
            soundfile.write(folder / f"{name}.flac", rng.normal(0, 0.1, 6000), 16000)
        text = "".join(f"{name} {' '.join(rng.choice(toys.WORDS, 2)).upper()}\n" for name in names)
        (folder / f"{speaker}-1.trans.txt").write_text(text)
    return root


def evaluate_on_rank(folder, mode):
    (result,) = run_evaluation(prepare_evaluation(folder, None, None, mode, None, None), 1)
    return result


@pytest.mark.parametrize("kind", MODELS)
def test_speech_modes(root, tmp_path, kind):
    options = {"model": MODELS[kind] | {"type": kind}, "tokenizer.lowercase": True}
    for mode, items in (("training", 18), ("training-clean", 11)):
        job = toys.train(SMALL, tmp_path / mode, options, train=root, mode=mode).job
        assert len(job.corpus) == items and set(job.corpus.tokenizer.tokens[1:]) == set(toys.WORDS)
        assert list(wb.Run(tmp_path / mode).scores) == ["dev-clean", "dev-other"]
    for mode, items in SIZES.items():
        result = evaluate_on_rank(tmp_path / "training", mode)
        assert len(result.ids) == items and result.scores["wer"] >= 0
    for mode in TIMINGS:
        scores = evaluate_on_rank(tmp_path / "training", mode).scores
        assert scores["rtf"] == pytest.approx(scores["seconds"] / 0.38) and scores["rtf"] > 0


def test_text_modes(tmp_path):
    for split, count in (("train", 9), ("val", 2), ("test", 3)):
        (tmp_path / f"{split}.txt").write_text("red green blue\n" * count)
    data = {"layout": "LibriSpeechCorpus", "path": str(tmp_path)}
    config, out = {"model": {"type": "LM"}, "epochs": 1, "data": data}, tmp_path / "run"
    assert len(toys.train(config, out).job.corpus) == 9
    sizes = {mode: len(evaluate_on_rank(out, mode).ids) for mode in SIZES}
    assert sizes == {mode: 3 if mode.startswith("test") else 2 for mode in SIZES}
    assert evaluate_on_rank(out, "eval_time_decoder").scores["tokens_per_second"] > 0
    with pytest.raises(wb.WorkbenchError, match="no encoder to time"):
        evaluate_on_rank(out, "eval_time_encoder")
    with pytest.raises(wb.WorkbenchError, match="unsupported mode"):
        toys.train(config, tmp_path / "clean", mode="training-clean")


def test_modes_from_the_command_line(root, tmp_path, capsys):
    config, out = toys.write_config(tmp_path / "toy.json"), tmp_path / "run"
    toys.train(config, out, train=root)
    evaluate = ["evaluate", str(out), "--data", str(root), "--out", str(tmp_path / "hyp")]
    assert main([*evaluate, "--mode", "test-other"]) == 0
    assert len((tmp_path / "hyp").read_text().splitlines()) == 4
    with pytest.raises(wb.WorkbenchError, match=r"train-clean-100.*would be scored too"):
        wb.evaluate(out, root)
    train = ["train", str(config), "--train", str(root), "--out", str(out), "--mode"]
    capsys.readouterr()
    assert main([*train, "validation-other"]) == 0
    assert capsys.readouterr().out.startswith("dev-other: WER")
    assert main([*train, "test-claen"]) == 2
    assert "did you mean 'test-clean'" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:these config keys are not used")
def test_an_efficient_conformer_file_trains_as_it_is(shared, root, tmp_path):
    options = {
        "training_params.training_dataset_path": str(root),
        "training_params.evaluation_dataset_path": str(root),
        "training_params.batch_size": 2,
        "max_steps": 2,
        "keep_epochs": 0,
    }
    config = shared / "formats/efficient_conformer/EfficientConformerCTCSmall.json"
    toys.train(config, tmp_path, options)
    assert wb.Run(tmp_path).metrics()["loss"].notna().sum() == 2
