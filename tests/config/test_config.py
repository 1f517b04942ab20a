import copy
import json

import msgspec
import pytest
import torch

import workbench as wb
from workbench.config.load import load_config, parse_overrides, preset_names


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"model": {"type": "Tranducer"}}, "did you mean 'Transducer'"),
        ({"model": {"encoder": {"widht": 3}}}, "model.encoder.widht; did you mean 'width'"),
        ({"valid": {"pth": "x"}}, "valid.pth; did you mean 'path'"),
        ({"epochs": -1}, "epochs is -1"),
        ({"optimizer": {"betas": "high"}}, "optimizer.betas is 'high'"),
        ({"version": 2}, "format version 2"),
        ({"model_type": "CTCC"}, "did you mean 'CTC'"),
        ({"model_type": "LM"}, "needs model_name"),
    ],
)
def test_a_wrong_key_is_named_with_the_nearest_right_one(keys, said):
    with pytest.raises(wb.WorkbenchError, match=said):
        wb.build_model(keys)


@pytest.mark.parametrize("name", preset_names())
def test_a_resolved_config_reads_back_the_same(name, tmp_path):
    (tmp_path / "config.json").write_bytes(msgspec.json.encode(load_config(name)))
    assert load_config(tmp_path / "config.json") == load_config(name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("my.toml", 'extends = "tiny-ctc"\r\nepochs = 3\r\n[batching]\r\nbudget = 77'),
        ("my.yaml", "extends: tiny-ctc\nepochs: 3\nbatching: {budget: 77}"),
        ("my.json", '\ufeff{"extends": "tiny-ctc", "epochs": 3, "batching": {"budget": 77}}'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_files_extend_presets(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    expected = load_config("tiny-ctc", {"name": "my", "epochs": 3, "batching.budget": 77})
    assert load_config(tmp_path / name) == expected


def test_overrides_leave_the_callers_config_alone():
    keys = {"batching": {"budget": 5}, "data": {"root": "None"}, "seed": "None"}
    before = copy.deepcopy(keys)
    settings = [
        "batching.batch_size=4",
        "batching.strategy=FixedSize",
        "features.lfr=[4,3]",
        "clip=None",
    ]
    config = load_config(keys, parse_overrides(settings))
    assert config.batching == {"strategy": "FixedSize", "batch_size": 4} and keys == before
    assert (config.features.lfr, config.clip, config.data.root, config.seed) == (
        (4, 3),
        None,
        None,
        0,
    )


@pytest.mark.filterwarnings("ignore:these config keys are not used")
def test_efficient_conformer_files_give_the_presets_of_their_names(shared):
    files = sorted((shared / "formats/efficient_conformer").glob("*.json"))
    assert files
    for file in files:
        with torch.device("meta"):
            theirs, ours = (wb.build_model(source).state_dict() for source in (file, file.stem))
        assert {k: v.shape for k, v in theirs.items()} == {k: v.shape for k, v in ours.items()}


def test_their_keys_are_used_reported_or_refused():
    keys = {
        "model_name": "mine",
        "model_type": "CTC",
        "encoder_params": {"arch": "Conformer", "num_blocks": 1, "dim_model": 8},
        "tokenizer_params": {"vocab_size": 9},
        "training_params": {"batch_size": 3, "train_audio_max_length": 16000},
        "decoding_params": {"ngram_path": "6gram.arpa", "lm_config": "LM.json"},
    }
    with pytest.warns(wb.WorkbenchWarning, match="ngram_path .n-gram files are not used") as caught:
        config = load_config(keys, {"training_params.batch_size": 5})
    assert len(caught) == 1 and "lm_config" in str(caught[0].message)
    assert (config.batching["batch_size"], config.data.max_input) == (5, 98)
    linear = json.loads(json.dumps(keys).replace('"arch"', '"linear_att": true, "arch"'))
    with pytest.raises(wb.WorkbenchError, match="linear_att=True is not supported"):
        load_config(linear)
