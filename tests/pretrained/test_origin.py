"""A run keeps the weights that it began with, wherever they move, and an export is whole."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import time

import httpx2 as httpx
import huggingface_hub
import pytest
import torch
import toys
from huggingface_hub.utils import _http
from pretrained import tiny

import workbench as wb

FIRST, SECOND = "1" * 40, "2" * 40
NAME = "made/up"


class Hub:
    """Stands in for the hub's server, with a folder for each commit."""

    def __init__(self):
        self.commits, self.main, self.failing = {}, FIRST, None

    def __call__(self, request):
        asked = re.fullmatch(rf"/{NAME}/resolve/([^/]+)/(.+)", request.url.path)
        if not asked:
            return httpx.Response(404)
        if asked[2] == self.failing:
            return httpx.Response(503)
        commit = self.main if asked[1] == "main" else asked[1]
        path, headers = self.commits[commit] / asked[2], {"X-Repo-Commit": commit}
        if not path.exists():
            return httpx.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        content = path.read_bytes()
        headers |= {"ETag": hashlib.sha1(content).hexdigest(), "Content-Length": str(len(content))}
        return httpx.Response(200, headers=headers, content=content)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = Hub()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between its retries
    huggingface_hub.set_client_factory(lambda: httpx.Client(transport=httpx.MockTransport(server)))
    yield server
    huggingface_hub.set_client_factory(_http.default_client_factory)


def other_weights(folder):
    module, tokenizer = tiny.built("gpt2")
    torch.nn.init.normal_(module.transformer.wpe.weight)
    for part in (module, tokenizer):
        part.save_pretrained(folder)
    return folder


def train(source, out, steps, **options):
    model = wb.pretrained(source, **options)
    return toys.train(model, out, {"max_steps": steps}, train=tiny.text()).model.updates


@pytest.mark.parametrize("lora", [None, True])
def test_a_run_stays_on_its_commit_when_the_branch_moves(tmp_path, hub, lora):
    hub.commits[FIRST] = tiny.saved("gpt2", tmp_path / "first")
    hub.commits[SECOND] = other_weights(tmp_path / "second")
    out = tmp_path / "run"
    train(NAME, out, 1, lora=lora)
    before = wb.evaluate(out, tiny.text()).scores
    hub.main = SECOND
    shutil.rmtree(tmp_path / "downloads")
    assert wb.evaluate(out, tiny.text()).scores == before
    assert train(NAME, out, 2, lora=lora) == 2
    assert train(NAME, out, 3, lora=lora, revision=FIRST) == 3
    with pytest.raises(wb.WorkbenchError, match=r"not the same|not those that the adapter"):
        train(NAME, out, 4, lora=lora, revision=SECOND)
    assert json.loads((out / "config.json").read_text())["model"]["revision"] == FIRST
    if lora:
        adapter = wb.Run(out).export(tmp_path / "adapter", merge=False) / "adapter_config.json"
        assert json.loads(adapter.read_text())["revision"] == FIRST


def test_an_adapter_that_was_stored_without_a_commit_takes_its_revision(tmp_path, hub):
    hub.commits[FIRST] = tiny.saved("gpt2", tmp_path / "first")
    hub.commits[SECOND] = other_weights(tmp_path / "second")
    train(NAME, out := tmp_path / "run", 1, lora=True)
    record = json.loads((out / "run.json").read_text())
    del record["origin"]
    record["identity"]["model.revision"] = "null"
    (out / "run.json").write_text(json.dumps(record))
    hub.main = SECOND
    with pytest.raises(wb.WorkbenchError, match="name their revision"):
        train(NAME, out, 2, lora=True)
    assert train(NAME, out, 2, lora=True, revision=FIRST) == 2
    assert train(NAME, out, 3, lora=True) == 3


@pytest.mark.parametrize("lora", [None, True])
def test_a_folder_may_move_but_not_change(tmp_path, monkeypatch, lora):
    out = tmp_path / "run"
    train(tiny.saved("gpt2", tmp_path / "old"), out, 1, lora=lora)
    moved = shutil.move(tmp_path / "old", tmp_path / "new")
    monkeypatch.chdir(tmp_path)
    assert toys.training(out / "config.json", out, {"model.pretrained": "new"}, train=tiny.text())
    assert train(moved, out, 2, lora=lora) == 2
    assert not wb.load_model(out).training
    with pytest.raises(wb.WorkbenchError, match=r"not the same|not those that the adapter"):
        train(other_weights(moved), out, 2, lora=lora)


@pytest.mark.parametrize("file", ["generation_config.json", "normalizer.json", "added_tokens.json"])
def test_a_failing_hub_is_not_taken_for_a_missing_file(tmp_path, hub, file):
    hub.commits[FIRST], hub.failing = tiny.saved("whisper", tmp_path / "first"), file
    with pytest.raises(wb.WorkbenchError, match=f"cannot get {file}"):
        wb.pretrained(NAME, language="de")
    hub.failing = None
    assert "<|de|>" in wb.pretrained(NAME, language="de").parts.generation.lang_to_id


def test_offline_whisper_still_needs_its_languages(tmp_path, hub, monkeypatch):
    hub.commits[FIRST] = tiny.saved("whisper", tmp_path / "first")
    wb.pretrained(NAME, language="de")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert wb.pretrained(NAME, language="de").options["language"] == "de"
    next(tmp_path.glob("downloads/*/snapshots/*/generation_config.json")).unlink()
    hub.failing = "generation_config.json"
    with pytest.raises(wb.WorkbenchError, match="cannot get generation_config"):
        wb.pretrained(NAME, language="de")


@pytest.fixture
def tuned(tmp_path):
    model, corpus = tiny.opened("gpt2")
    toys.train(model, tmp_path / "run", {"max_steps": 1}, train=corpus)
    return wb.Run(tmp_path / "run")


def test_an_export_to_a_full_disk_says_so_and_leaves_nothing(tmp_path, tuned):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(wb.WorkbenchError, match=r"cannot write .*model: .*File too large"):
            tuned.export(tmp_path / "exports/model")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "exports").iterdir())


def test_what_a_killed_export_left_is_in_sight_and_goes_with_the_next(tmp_path, tuned):
    exports = tmp_path / "exports"
    killed = (
        "import os, pathlib, sys; from workbench.files import replacing_folder\n"
        "with replacing_folder(pathlib.Path(sys.argv[1])) as folder: os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", killed, exports / "model"], check=False)
    (left,) = exports.iterdir()
    assert re.fullmatch(r"model\..*\.partial", left.name)
    (exports / "mine.partial").mkdir()
    tuned.export(exports / "model")
    assert sorted(path.name for path in exports.iterdir()) == ["mine.partial", "model"]


def test_a_preset_for_new_models_does_not_ruin_a_pretrained_one(tmp_path):
    model, corpus = tiny.opened("wav2vec2")
    with pytest.raises(wb.WorkbenchError, match="likely to ruin"):
        toys.training("tiny-ctc", tmp_path, train=corpus, model=model)
    assert toys.training("tiny-ctc", tmp_path, {"schedule.lr_max": 5e-5}, train=corpus, model=model)
