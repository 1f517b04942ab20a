"""Ranking a corpus by a model, the review of the worst, and the file of its decisions."""

import json
import pickle
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import toys
from pretrained import tiny
from prompted import llms
from toys import SMALL

import workbench as wb
from workbench.models.base import Model
from workbench.models.pretrained.ctc.module import CTCModule
from workbench.preparing.prepare import prepare
from workbench.progress import Shares
from workbench.runs.folder import RunFolder

WRONG = {3: "blue blue", 11: "black", 30: "<b>black</b> green"}
ONE_STEP = {"max_steps": 1, "tokenizer.kind": "word"}


@pytest.fixture(scope="module")
def noisy(speech):
    corpus = wb.read(speech)
    texts = corpus.texts.tolist()
    assert all(texts[item] != text for item, text in WRONG.items())
    return corpus.with_table(text=[WRONG.get(item, text) for item, text in enumerate(texts)])


@pytest.fixture(scope="module")
def ranked(trained, noisy):
    return wb.suspects(trained, noisy, decode=10)


def test_the_wrong_transcripts_come_first_with_what_was_heard(ranked, noisy, trained):
    assert ranked.columns.tolist() == ["index", "id", "score", "text", "heard"]
    assert {*ranked["index"][:3]} == {*WRONG} and ranked["score"].is_monotonic_decreasing
    assert sorted(ranked["index"]) == [*range(40)] and ranked["heard"].count() == 10
    assert ranked["id"].tolist() == noisy.ids[ranked["index"]].tolist()
    assert ranked["heard"][:3].tolist() == wb.predict(trained, noisy.select(ranked["index"][:3]))
    assert pickle.loads(pickle.dumps(ranked.drop(columns="heard")))["id"].equals(ranked["id"])


def test_a_notebook_gets_a_bar_for_each_pass_of_other_ranks(monkeypatch):
    bars = []

    def progress(items, what):
        bars.append([])
        return (bars[-1].append(item) or item for item in items)

    monkeypatch.setattr(sys.modules["workbench.progress"], "progress", progress)
    monkeypatch.setitem(sys.modules, "ipykernel", sys.modules.get("ipykernel", mock.Mock()))
    bar = Shares("evaluating")
    for share in (0.1, 0.1, 0.99, 0.25):
        bar.show(share)
    assert [*map(len, bars)] == [99, 25]


def test_two_ranks_give_the_same_table(trained, noisy, ranked):
    both = wb.suspects(trained, noisy, decode=10, nproc=2)
    assert both.drop(columns="score").equals(ranked.drop(columns="score"))
    assert both["score"].tolist() == pytest.approx(ranked["score"].tolist(), abs=1e-5)


def test_a_text_that_cannot_be_aligned_is_first_and_an_empty_one_last(trained, speech):
    corpus = wb.read(speech).select(range(4))
    corpus = corpus.with_table(text=["", "red green " * 30, *corpus.texts[2:]])
    with pytest.warns(wb.WorkbenchWarning, match="1 item come.* last, unjudged.*u000"):
        table = wb.suspects(trained, corpus)
    assert table["index"].iloc[[0, -1]].tolist() == [1, 0]
    assert np.isposinf(table["score"].iloc[0]) and np.isnan(table["score"].iloc[-1])


def scores_alone(model, corpus):
    tables = (wb.suspects(model, corpus.select([item]), decode=0) for item in range(len(corpus)))
    return [table["score"][0] for table in tables]


@pytest.mark.parametrize("name", ["wav2vec2", "hubert", "whisper", "t5", "nllb", "chat", "voxtral"])
def test_a_pretrained_model_s_score_does_not_depend_on_an_item_s_neighbours(name):
    model, corpus = (tiny if name in tiny.MODELS else llms).opened(name)
    corpus = corpus.select(np.unique(corpus.texts, return_index=True)[1][:3])
    table = wb.suspects(model, corpus, decode=1, set={"decoding.max_tokens": 2})
    scores = table.sort_values("index")["score"].tolist()
    assert len({*scores}) == 3 and scores == pytest.approx(scores_alone(model, corpus), rel=1e-4)


@pytest.mark.parametrize("ending", ["", "|"])
def test_a_delimiter_after_the_last_word_is_no_fault(ending, monkeypatch):
    model, corpus = tiny.opened("wav2vec2")
    spelt = [*corpus.for_model(model).labels(0), *map(model.parts.tokenizer.encoder.get, ending)]

    def heard(self, batch):
        path = torch.full((1, 50), self.blank)
        path[0, : 2 * len(spelt) : 2] = torch.tensor(spelt)
        return 50.0 * torch.eye(self.net.config.vocab_size)[path], torch.tensor([50])

    monkeypatch.setattr(CTCModule, "_logits_and_frames", heard)
    assert wb.suspects(model, corpus.select([0]), decode=0)["score"][0] < 1e-6


@pytest.mark.parametrize("preset", ["tiny-ctc", "tiny-transducer", "tiny-translation"])
def test_a_batch_s_losses_are_those_of_its_items_alone(preset, tmp_path):
    corpus = wb.demo.translation("test") if "translation" in preset else wb.demo.speech("test")
    plain = {"model.ctc_weight": 0, "model.label_smoothing": 0, "valid.path": None}
    job = prepare(preset, RunFolder(tmp_path), train=corpus.select(range(60)), overrides=plain)
    loader = wb.Loader(job.corpus, wb.FixedSize(5), collation=job.preprocessor.collator)
    model, batch = job.task.build().eval(), next(iter(loader))
    torch.testing.assert_close(model.losses_per_token(batch), Model.losses_per_token(model, batch))


def test_what_cannot_be_judged_is_refused(trained, speech, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="no transcripts or targets"):
        wb.suspects(trained, wb.read(speech).with_table(text=None))
    with pytest.raises(wb.WorkbenchError, match="writes no target"):
        wb.suspects(
            toys.train("tiny-lm", tmp_path, ONE_STEP, train=tiny.pairs()).job.folder.path,
            tiny.pairs(),
        )


def press(review, name):
    assert not review._buttons[name].disabled
    review._buttons[name].click()


def test_each_decision_is_saved_at_once_and_a_new_review_goes_on(ranked, noisy, speech, tmp_path):
    path, (first, second, third) = tmp_path / "new" / "mine.json", ranked["index"][:3]
    review = ranked.head(5).review(path)
    press(review, "Drop")
    assert len(noisy.with_decisions(path)) == 39
    press(review, "Use the model's text")
    assert review._buttons["Keep"].disabled
    press(review, "Save correction")
    press(review, "Drop")
    press(review, "◀ Back")
    press(review, "Undo")
    again = ranked.review(path)
    assert again.place == 2
    again.keep()
    stored = json.loads(path.read_text())
    assert stored["version"] == 1
    assert [one["action"] for one in stored["decisions"]] == ["drop", "correct", "keep"]
    cleaned = noisy.with_decisions(path)
    texts = dict(zip(cleaned.ids, cleaned.texts, strict=True))
    assert noisy.ids[first] not in texts and texts[noisy.ids[third]] == WRONG[third]
    assert texts[noisy.ids[second]] == wb.read(speech).texts[second]


def test_a_review_shows_text_as_text_and_errors_in_its_place(ranked, tmp_path):
    review = ranked[ranked["index"] == 30].review(tmp_path / "mine.json")
    assert "<b>black" not in review._body.value and "substitution" in review._body.value
    review.text.value = " "
    press(review, "Save correction")
    assert "The text is empty" in review._notice.value and not review.path.exists()


def test_a_review_plays_the_audio(tmp_path):
    model, corpus = tiny.opened("wav2vec2")
    review = wb.suspects(model, corpus.select(range(2))).review(tmp_path / "mine.json")
    assert len(review._player.value) == 44 + 2 * len(corpus.audio(review._item))


def test_a_chat_can_be_dropped_but_not_corrected(tmp_path):
    turns = [{"role": "user", "content": "red"}, {"role": "assistant", "content": "rot"}]
    (chats := tmp_path / "chats.jsonl").write_text(2 * (json.dumps({"messages": 2 * turns}) + "\n"))
    model, corpus = llms.opened("chat", {"prompt": None})[0], wb.read(chats)
    review = wb.suspects(model, corpus, decode=0).review(tmp_path / "mine.json")
    with pytest.raises(wb.WorkbenchError, match="cannot be corrected; drop the item"):
        review.correct("blau")
    review.drop()
    assert len(corpus.with_decisions(review.path)) == 1


def written(path, *decisions, version=1):
    keys = "id", "action", "was", "text"
    listed = [dict(zip(keys, one, strict=False)) for one in decisions]
    path.write_text(json.dumps({"version": version, "decisions": listed}))
    return path


def test_a_config_applies_decisions_to_training_alone(speech, held_out, tmp_path, monkeypatch):
    corpus, before = wb.read(speech), (speech / "text").read_bytes()
    monkeypatch.chdir(tmp_path)
    drop, correct = ("u000", "drop", corpus.texts[0]), ("u001", "correct", corpus.texts[1], "pink")
    keys = {"data.decisions": written(tmp_path / "mine.json", drop, correct).name}
    job = prepare(SMALL, RunFolder("run"), train=speech, valid=held_out, overrides=keys)
    assert len(job.corpus) == 39 and job.corpus.tokenizer.decode(job.corpus.labels(0)) == "pink"
    assert len(job.sets["valid"].corpus) == 101 and (speech / "text").read_bytes() == before
    assert job.config.data.decisions == str(tmp_path / "mine.json")


def test_a_correction_is_counted_as_its_corpus_is(tmp_path):
    model, corpus = tiny.opened("t5")
    path = written(tmp_path / "mine.json", (corpus.ids[1], "correct", corpus.texts[1], "rot rot"))
    tokenizer = wb.Tokenizer.train([*corpus.sentences, *corpus.texts], kind="char")
    for count in (lambda x: x, lambda x: x.for_model(model), lambda x: x.with_tokenizer(tokenizer)):
        first, second = count(corpus).with_decisions(path), count(corpus.with_decisions(path))
        assert first.target_lengths.tolist() == second.target_lengths.tolist()
        assert first.labels(1).tolist() == second.labels(1).tolist()


def test_in_a_mixture_a_decision_is_on_the_item_with_its_text(tmp_path):
    first, second = tiny.text(["a", "b"], ["x", "y"]), tiny.text(["c", "d"], ["z", "w"])
    both = wb.mix({"first": first, "second": second})
    for name in (both.ids[0], first.ids[0]):
        path = written(tmp_path / "mine.json", (name, "drop", "x"))
        assert both.with_decisions(path).texts.tolist() == ["y", "z", "w"]


def test_ids_that_the_corpus_lacks_are_named(noisy, tmp_path):
    lacking, present = ("u00O", "drop", "red"), ("u003", "drop", WRONG[3])
    with pytest.raises(wb.WorkbenchError, match="u00O, so it would change nothing"):
        noisy.with_decisions(written(tmp_path / "mine.json", lacking))
    with pytest.warns(wb.WorkbenchWarning, match="lacks 1 item of .*: u00O"):
        assert len(noisy.with_decisions(written(tmp_path / "mine.json", lacking, present))) == 39


def test_a_second_review_of_the_cleaned_corpus_counts_too(trained, ranked, noisy, tmp_path):
    path = tmp_path / "mine.json"
    first = ranked[ranked["index"].isin(WRONG)].sort_values("index").review(path)
    first.drop(), first.correct("red"), first.correct("blue")
    first.keep()  # the last row is still on show, as corrected
    again = wb.suspects(trained, noisy.with_decisions(path), decode=0)
    second = again[again["id"].isin(["u011", "u030"])].sort_values("id").review(path)
    second.drop(), second.correct("black")
    cleaned = noisy.with_decisions(path)
    assert len(cleaned) == 38 and cleaned.texts[cleaned.ids == "u030"].tolist() == ["black"]


def test_a_table_that_has_lost_its_items_is_not_reviewed(ranked, tmp_path):
    for table in (ranked[["index", "id"]], ranked.drop(columns="index").reset_index()):
        with pytest.raises(wb.WorkbenchError, match="index"):
            table.review(tmp_path / "mine.json")


@pytest.mark.parametrize(
    ("decisions", "version", "message"),
    [
        ([("u000", "correct", "red", " ")], 1, "needs a text"),
        ([("u000", "drop", "since edited")], 1, "not the one that was judged: u000"),
        ([("u000", "delete", "red")], 1, "Invalid enum value 'delete'"),
        ([("u000", "correct", "red")], 1, "needs a text"),
        ([("u000", "drop", "red"), ("u000", "keep", "red")], 1, "different decisions on u000"),
        ([], 2, "version 2"),
    ],
)
def test_a_wrong_file_is_neither_applied_nor_written_over(
    ranked, noisy, tmp_path, decisions, version, message
):
    path = written(tmp_path / "mine.json", *decisions, version=version)
    for use in (noisy.with_decisions, ranked.review):
        with pytest.raises(wb.WorkbenchError, match=message):
            use(path)


def test_a_file_of_the_corpus_is_no_place_for_decisions(ranked, speech):
    with pytest.raises(wb.WorkbenchError, match="not a file of decisions"):
        ranked.review(speech / "text")


def test_a_model_of_the_user_s_is_a_judge_too(speech, noisy, tmp_path):
    toys.train(SMALL, tmp_path, {"epochs": 12, "augment": {}}, train=speech, model=toys.Frames)
    table = wb.suspects(tmp_path, noisy, model=toys.Frames)
    assert table["index"][0] in WRONG and np.isfinite(table["score"]).all()
