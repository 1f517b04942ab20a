"""A run folder, or any config file, grants no right to run code. Only the present call does."""

import json
import sys

import pytest
import toys
from pretrained import tiny
from toys import SMALL

import workbench as wb
from workbench.evaluation.job import prepare_evaluation
from workbench.preparing.prepare import prepare
from workbench.runs.folder import RunFolder

DATASET = """
import pathlib, numpy
pathlib.Path(__file__).with_name("ran").touch()
class Dataset(list):
    def __init__(self, data, **flags):
        super().__init__([(numpy.zeros((40, 80), "f"), "red")] * 4)
"""


def edit(path, **sections):
    keys = json.loads(path.read_text())
    for name, own in sections.items():
        keys[name] = keys.get(name, {}) | own if isinstance(own, dict) else own
    path.write_text(json.dumps(keys))


@pytest.fixture
def run(tmp_path, clip, put):
    clip("plain/a.wav")
    put("plain/wav.scp", "a a.wav\n")
    put("plain/text", "a red\n")
    toys.train(SMALL, tmp_path / "run", {"max_steps": 1}, train=tmp_path / "plain")
    return tmp_path / "run"


@pytest.fixture(params=["measured", "listed"])
def piped(request, tmp_path, put):
    put("piped/wav.scp", f"a touch {tmp_path}/ran; cat {tmp_path}/plain/a.wav |\n")
    put("piped/text", "a red\n")
    if request.param == "listed":
        put("piped/utt2dur", "a 1.0\n")
    return str(tmp_path / "piped")


@pytest.mark.parametrize("place", ["data", "test", "a set", "a mixture", "another file"])
def test_commands_run_only_if_the_call_allows_them(tmp_path, run, piped, put, place):
    plain, allowed = {"path": piped}, {"path": piped, "allow_commands": "true"}
    sections = {
        "data": {"data": {"allow_commands": True}, "test": plain},
        "test": {"test": allowed},
        "a set": {"test": {"sets": {"options": allowed}}},
        "a mixture": {"test": {"mix": {"one": allowed}}},
        "another file": {"extends": str(put("base.json", {"test": allowed})), "test": plain},
    }
    edit(run / "config.json", **sections[place])
    for data in (None, piped):
        with pytest.raises(wb.WorkbenchError, match=r'set={"data.allow_commands": True}'):
            wb.evaluate(run, data)
    assert not (tmp_path / "ran").exists()
    assert wb.evaluate(run, None, set={"data.allow_commands": True}).ids == ["a"]
    assert (tmp_path / "ran").exists()


def test_a_launch_neither_stores_a_permission_nor_reads_one(tmp_path, run, piped):
    recipe = toys.write_config(tmp_path / "recipe.json", data={"allow_commands": True})
    with pytest.raises(wb.WorkbenchError, match="no config file can allow"):
        toys.training(recipe, tmp_path / "new", train=piped)
    assert not (tmp_path / "ran").exists()
    toys.train(recipe, tmp_path / "new", {"data.allow_commands": True}, train=piped)
    assert not json.loads((tmp_path / "new/config.json").read_text())["data"]["allow_commands"]
    with pytest.raises(wb.WorkbenchError, match="no config file can allow"):
        wb.Run(tmp_path / "new").average()


def test_a_run_folder_has_no_module_imported(tmp_path, run, put, monkeypatch):
    put("theirs.py", DATASET)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "theirs", raising=False)
    edit(run / "config.json", data={"dataset": "theirs"}, test={"dataset": "theirs"})
    elsewhere = put("mine.json", {"extends": str(run / "config.json")})
    with pytest.raises(wb.WorkbenchError, match=r'set={"test.dataset": "theirs"}'):
        wb.evaluate(run, None)
    for config in (run / "config.json", elsewhere, wb.load_model(run)):
        with pytest.raises(wb.WorkbenchError, match=r'set={"data.dataset": "theirs"}'):
            prepare(config, RunFolder(tmp_path / "new"))
    assert not (tmp_path / "ran").exists()
    job = prepare_evaluation(run, None, None, None, None, {"test.dataset": "theirs"})
    assert len(job.sets["test"].corpus) == 4


def test_a_run_folder_cannot_trust_its_own_code(tmp_path):
    model, tokenizer = tiny.gpt2()
    toys.train(
        wb.pretrained(model, tokenizer=tokenizer), tmp_path, {"max_steps": 1}, train=tiny.text()
    )
    (tmp_path / "pretrained/theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    remote = {"AutoConfig": "theirs.Config", "AutoModelForCausalLM": "theirs.Model"}
    edit(tmp_path / "pretrained/config.json", model_type="theirs", auto_map=remote)
    edit(tmp_path / "config.json", model={"trust_remote_code": True})
    for opening in (
        lambda: wb.load_model(tmp_path),
        lambda: wb.evaluate(tmp_path, tiny.text()),
        lambda: wb.Run(tmp_path).export(tmp_path / "out"),
        lambda: toys.training(tmp_path / "config.json", tmp_path, train=tiny.text()),
    ):
        with pytest.raises(wb.WorkbenchError, match="/pretrained needs code of its own"):
            opening()
    assert not (tmp_path / "ran").exists()


def test_an_adapter_names_no_module_to_import():
    model, tokenizer = tiny.gpt2()
    lora = {"megatron_config": {"any": 1}, "megatron_core": "theirs"}
    with pytest.raises(wb.WorkbenchError, match=r"lora\.megatron_config"):
        wb.pretrained(model, tokenizer=tokenizer, lora=lora)
