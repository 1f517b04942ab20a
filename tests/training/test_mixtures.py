"""Training on mixtures and shards, from Python and from a config."""

import containers
import datasets
import pyarrow as pa
import pytest
import toys

import workbench as wb
from workbench.preparing.prepare import prepare
from workbench.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
AUDIO = {"features.bands": 6, "tokenizer.kind": "char", "batching.budget": 400}


def job_of(tmp_path, **keys):
    return prepare(toys.SMALL | keys, RunFolder(tmp_path / "run"), overrides=AUDIO)


def test_a_config_mixes_containers_resumes_and_scores_each_by_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    containers.parquet(tmp_path / "hub", durations=True), containers.webdataset(tmp_path / "tars")
    parts = {"hub": "hub", "tars": {"path": "tars/*.tar", "where": {"speaker": ["000", "001"]}}}
    config = toys.SMALL | {"data": {"mix": parts, "weights": {"hub": 1, "tars": 3}}}
    config |= {"valid": {"mix": parts}, "best_by": "tars/cer"}
    whole = toys.train(config, tmp_path / "whole", AUDIO)
    assert whole.job.corpus.shares()["items"].to_dict() == {"hub": 9, "tars": 6}
    assert "tars: 7" in whole.job.summary(1) and "best valid/tars/cer" in capsys.readouterr().out
    assert list(wb.Run(tmp_path / "whole").scores) == ["valid", "valid/hub", "valid/tars"]

    steps = {"schedule": {"kind": "Constant", "lr_value": 0.01}}
    toys.train(config | steps, tmp_path / "a", AUDIO | {"max_steps": 9})
    for most in (3, 9):
        toys.train(config | steps, tmp_path / "b", AUDIO | {"max_steps": most})
    toys.assert_same_weights(tmp_path / "a", tmp_path / "b")
    with pytest.raises(wb.WorkbenchError, match="the corpus"):
        toys.train(config | steps, tmp_path / "b", AUDIO | {"data.weights.hub": 2})
    monkeypatch.chdir("/")
    assert "hub: WER" in repr(wb.evaluate(tmp_path / "whole", None))


def test_a_corpus_s_score_is_what_it_gets_alone(trained, speech, held_out):
    parts = {"seen": wb.read(speech), "new": wb.read(held_out)}
    scores = wb.evaluate(trained, wb.mix(parts, temperature=9)).scores
    for name, corpus in parts.items():
        assert scores[f"{name}/wer"] == wb.evaluate(trained, corpus).scores["wer"]


def test_a_language_model_trains_on_token_ids_and_scores_each_corpus(tmp_path):
    a, b = (wb.read(pa.table({"input_ids": [ids] * 20})) for ids in ([0, 1, 2], [5, 4, 3, 3]))
    mixed, config = wb.mix({"a": a, "b": b}, weights={"a": 1, "b": 2}), {"max_steps": 2}
    training = toys.train("tiny-lm", tmp_path, config, train=mixed, valid=mixed)
    assert training.job.corpus.features(0).tolist() == [0, 1, 2]
    scores = wb.Run(tmp_path).scores
    assert scores["valid/b"] == pytest.approx(wb.evaluate(tmp_path, b).scores, rel=1e-4)


def test_ranks_train_on_a_dataset_and_on_tars(tmp_path):
    parts = {"memory": containers.dataset(), "tars": containers.webdataset(tmp_path, "tar.gz")}
    mixed = wb.mix({name: wb.read(one) for name, one in parts.items()}, temperature=2)
    options = {"nproc": 2, "out": tmp_path / "run", "set": AUDIO | {"epochs": 1}}
    run = wb.launch(toys.SMALL, train=mixed, valid=parts["memory"], **options).wait()
    assert run.metrics()["step"].max() == run.plan.steps and "wer" in run.scores["valid"]


def test_a_config_names_splits_and_lists(tmp_path):
    data = containers.dataset()
    datasets.DatasetDict(train=data, dev=data.select([1, 2])).save_to_disk(tmp_path / "d")
    job = job_of(
        tmp_path, data={"path": str(tmp_path / "d"), "split": "train"}, valid={"split": "dev"}
    )
    assert (len(job.corpus), len(job.sets["valid"].corpus)) == (9, 2)
    folders = [str(tmp_path / "d" / name) for name in ("train", "dev")]
    assert len(job_of(tmp_path, data={"path": folders}).corpus) == 11


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ({"min_input": 60, "max_input": 90}, [1, 2, 3, 4]),
        ({"min_target": 14}, "no item"),
        ({"where": {"speaker": "001", "snr": {"min": 12, "max": 17}}}, [4, 7]),
        ({"where": {"speaker": {"not": ["000", "001"]}, "snr": [12, 15, 16]}}, [2, 5]),
        ({"where": {"speaker": "9"}}, "no item has where.speaker = '9'; there are 000, 001, 002"),
        ({"where": {"corpus": {"min": 1}}}, "needs numbers"),
        ({"where": {"snr": {"above": 1}}}, "unknown condition of where.snr"),
        ({"where": {"lang": "de"}}, "no column 'lang'"),
        ({"temperature": 2}, "for the corpora under mix"),
    ],
)
def test_a_config_filters_by_length_and_column(keys, kept, tmp_path):
    data = containers.dataset(durations=True).add_column("snr", range(10, 19))
    data = data.add_column("corpus", ["made up"] * 9)
    data.map(lambda row: {"sentence": "a b"}).to_parquet(path := tmp_path / "t.parquet")
    if isinstance(kept, str):
        with pytest.raises(wb.WorkbenchError, match=kept):
            job_of(tmp_path, data={"path": str(path)} | keys)
    else:
        job = job_of(tmp_path, data={"path": str(path)} | keys, valid={"path": str(path)})
        assert job.corpus.ids.tolist() == [f"utt{i}" for i in kept]
        assert len(job.sets["valid"].corpus) == 9


def test_a_mixture_takes_the_place_of_a_preset_s_data(tmp_path):
    for name in ("en", "de"):
        containers.parquet(tmp_path / name)
    parts = {"a": {"path": f"{tmp_path}/{{en,de}}", "split": "train"}, "b": "demo:speech-test"}
    config = {"extends": "tiny-ctc", "data": {"mix": parts, "temperature": 2}}
    weights = {"data.weights": {"a": 1, "b": 1}}
    table = prepare(config, RunFolder(tmp_path / "run"), overrides=weights).corpus.shares()
    assert (table["items"]["a"], table["share_of_epoch"]["a"]) == (18, 0.5)
