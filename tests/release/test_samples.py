"""What users stored with 43eb78c opens whole, scores as it did, and goes on as it would have."""

import json

import numpy as np
import pytest
from release import pins, samples

import workbench as wb

THEN = pins.read("stored-43eb78c")
PRETRAINED = ("lora-of-loaded", "lora-of-folder", "fine-tuned")
pytestmark = pytest.mark.filterwarnings("ignore:(a learning rate|skipped u005):")


@pytest.fixture
def root(tmp_path):
    return samples.copy_to(tmp_path.resolve() / "samples")


@pytest.fixture(params=samples.RUNS)
def name(request):
    if request.param in PRETRAINED:
        pytest.importorskip("peft")
    return request.param


def test_a_run_opens_and_scores_as_it_did(root, name):
    run, then = wb.Run(root / f"run-{name}"), THEN["runs"][name]
    warnings = [one.replace(root.as_posix(), samples.PLACE) for one in run.warnings]
    assert (run.state, run.scores, warnings) == (then["state"], then["logged"], then["warnings"])
    now = samples.evaluated(root, name)
    assert {key: now["scores"][key] for key in then["scores"]} == pytest.approx(
        then["scores"], rel=1e-4
    )
    if "perplexity" in then["scores"]:  # log probabilities
        assert np.allclose(*np.array([now["hypotheses"], then["hypotheses"]], float), atol=1e-3)
    else:
        assert now["hypotheses"] == then["hypotheses"]
    assert not wb.load_model(run.folder, model=samples.RUNS[name], checkpoint="best").training


def test_a_run_resumes_with_the_losses_that_it_would_have_had(root, name):
    assert samples.resumed(root, name) == pytest.approx(THEN["runs"][name]["losses"], rel=1e-3)


def test_a_mixture_resumes_from_its_stored_labels_and_keeps_its_bad_item(root, monkeypatch):
    monkeypatch.setattr("workbench.preparing.resuming._FEWEST_TO_STORE", 1)
    files = [root / "run-mixture" / name for name in ("labels.npz", "bad_items.jsonl")]
    before = [file.read_bytes() for file in files]
    losses = samples.resumed(root, "mixture")
    assert losses == pytest.approx(THEN["runs"]["mixture"]["losses"], rel=1e-3)
    assert [file.read_bytes() for file in files] == before
    assert json.loads(before[1])["id"] == "u005"


def test_a_run_goes_on_without_an_item_that_it_has_lost_by_its_list_of_items(root):
    for name in ("feats.scp", "text"):
        (root / "a" / name).write_text((root / "a" / name).read_text().partition("\n")[2])
    with pytest.raises(wb.WorkbenchError, match=r"lost or changed 1 item \(u000\)"):
        samples.resumed(root, "packed")


@pytest.mark.parametrize("name", THEN["tokenizers"])
def test_a_tokenizer(name):
    assert samples.tokenized(samples.FOLDER / "tokenizers" / name) == THEN["tokenizers"][name]


@pytest.mark.parametrize("name", samples.LOADERS)
def test_a_loader_state(name):
    loader, then = samples.LOADERS[name](samples.FOLDER), THEN["loaders"][name]
    loader.load_state_dict(then["state"])
    assert samples.rest_of(loader) == then["rest"] != []


def test_a_feature_cache_is_read_and_is_still_known_for_its_audio(root):
    audio = pins.stored_corpus("audio/list.jsonl").with_filterbank(8)
    for cache in (wb.read(root / "cache"), wb.cache_features(audio, root / "cache")):
        assert cache.texts.tolist() == audio.texts.tolist()
        assert [cache.features(i).mean() for i in range(6)] == pytest.approx(THEN["cache"])


def test_a_trainer_resumes_within_an_epoch(root):
    pytest.importorskip("transformers")
    assert samples.trainer_resumed(root) == pytest.approx(THEN["trainer"], rel=1e-3)
