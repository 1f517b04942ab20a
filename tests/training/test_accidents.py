"""Whatever ends a run, its finished updates are saved; and items that cannot be read."""

import json
import shutil
import threading

import numpy as np
import pytest
import soundfile
import torch
import toys
from toys import SMALL

import workbench as wb
from workbench.runs.folder import RunFolder

SKIP = {"data.bad_items": "skip"}
pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")


def saved(folder):
    return max(RunFolder(folder).checkpoints(), default=0)


def listed(folder):
    return [json.loads(line) for line in (folder / "bad_items.jsonl").read_text().splitlines()]


class Faulty(wb.Source):
    kind = "features"

    def __init__(self, corpus, faults):
        self.corpus, self.faults = corpus, faults

    def __len__(self):
        return len(self.corpus)

    def read(self, rows):
        return [
            self.faults.get(row, np.asarray)(self.corpus.features(row)) for row in rows.tolist()
        ]


def unreadable(x):
    raise OSError("bad sector")


def with_faults(folder, faults):
    sound, source = wb.read(folder), Faulty(wb.read(folder), {})
    corpus = wb.Corpus.from_source(source, sound.input_lengths, texts=sound.texts, ids=sound.ids)
    source.faults = faults
    return corpus


@pytest.fixture
def clips(tmp_path):
    """A wav.scp, so that lengths are measured anew at every launch."""
    folder, tones = tmp_path / "clips", toys.Tones(40)
    folder.mkdir()
    for i, samples in enumerate(tones.read(range(40))):
        soundfile.write(folder / f"c{i:02}.flac", samples, 16_000)
    (folder / "wav.scp").write_text("".join(f"c{i:02} {folder}/c{i:02}.flac\n" for i in range(40)))
    (folder / "text").write_text("".join(f"c{i:02} {t}\n" for i, t in enumerate(tones.texts)))
    return folder


def test_an_error_in_validation_loses_nothing_and_the_resume_validates(tmp_path, speech):
    toys.train(SMALL, tmp_path / "whole", train=speech, valid=speech)
    with pytest.raises(OSError, match="bad sector"):
        toys.train(
            SMALL, tmp_path / "cut", train=speech, valid=with_faults(speech, {9: unreadable})
        )
    assert saved(tmp_path / "cut") == 10
    toys.train(SMALL, tmp_path / "cut", train=speech, valid=speech)
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "cut")
    whole, cut = (wb.Run(tmp_path / name).metrics()["valid/wer"] for name in ("whole", "cut"))
    assert cut.notna().sum() == 2 and cut.equals(whole)


@pytest.mark.parametrize("epochs", [1, 2])
def test_a_stop_cuts_validation_short_after_the_save(tmp_path, speech, held_out, epochs):
    stop, seen = threading.Event(), []
    data = {"set": {"epochs": epochs}, "train": speech, "valid": held_out}
    one = toys.training(SMALL, tmp_path, stop=stop, **data)
    decode = one.model.decode
    one.model.decode = lambda *a: (seen.append(saved(tmp_path)), stop.set(), decode(*a))[-1]
    assert not one.run() and seen == [10] and not wb.Run(tmp_path).scores
    assert toys.training(SMALL, tmp_path, **data).run()
    assert wb.Run(tmp_path).metrics()["valid/wer"].notna().sum() == epochs


@pytest.mark.parametrize("call", [1, 4, 11, 14])
def test_an_error_halfway_through_an_update_saves_the_one_before(tmp_path, speech, call):
    """By then its forward pass has changed the running statistics."""
    options, calls = {"accumulate": 2, "dry_run": False}, []
    toys.train(SMALL, tmp_path / "whole", options, train=speech)
    one = toys.training(SMALL, tmp_path / "cut", options, train=speech)
    one.model.output.register_forward_hook(lambda *_: calls.append(1 / (call - 1 - len(calls))))
    with pytest.raises(ZeroDivisionError):
        one.run()
    assert saved(tmp_path / "cut") == (call - 1) // 2
    toys.train(SMALL, tmp_path / "cut", options, train=speech)
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "cut")


def test_weights_that_the_optimiser_left_half_changed_are_not_saved(tmp_path, speech):
    one = toys.training(SMALL, tmp_path, {"checkpoint_every": 2}, train=speech)
    one.update.optimizers.parts[0].register_step_post_hook(lambda *_: 1 / (3 - one.model.updates))
    with pytest.raises(ZeroDivisionError), pytest.warns(match="could not be saved"):
        one.run()
    assert saved(tmp_path) == 2


@pytest.mark.parametrize("damage", ["cut short", "emptied", "deleted", "unlisted"])
def test_a_run_goes_on_past_a_damaged_clip_with_the_same_plan(tmp_path, clips, damage):
    out, one = tmp_path / "run", toys.training(SMALL, tmp_path / "run", train=clips)
    plan = [batch.tolist() for batch in one.loader.plan.batches]
    name = one.job.corpus.ids[plan[5][0]]
    clip = clips / f"{name}.flac"
    clip.write_bytes(clip.read_bytes()[: 0 if damage == "emptied" else 400])
    with pytest.raises(wb.WorkbenchError, match=f'{name}.*"data.bad_items": "skip"'):
        one.run()
    assert saved(out) == 5
    if damage == "deleted":
        clip.unlink()
    for file in (clips / "wav.scp", clips / "text") if damage == "unlisted" else ():
        lines = file.read_text().splitlines(True)
        file.write_text("".join(line for line in lines if not line.startswith(name)))
    with pytest.raises(wb.WorkbenchError, match=f'{name}.*"data.bad_items": "skip"'):
        toys.train(SMALL, out, train=clips)

    again = toys.training(SMALL, out, SKIP | {"max_steps": 7}, train=clips)
    assert [batch.tolist() for batch in again.loader.plan.batches] == plan
    with pytest.warns(wb.WorkbenchWarning, match=f"skipped {name} of the train set"):
        again.run()
    toys.train(SMALL, out, SKIP, train=clips)
    (row,) = listed(out)
    assert (row["version"], row["id"], row["step"]) == (1, name, 6)
    assert name in row["cause"] and wb.Run(out).progress == 1


def test_clips_that_are_missing_from_the_start_count_and_may_come_back(tmp_path, clips):
    moved = [clip.rename(tmp_path / clip.name) for clip in sorted(clips.glob("*.flac"))[:3]]
    with pytest.raises(wb.WorkbenchError, match=r"3 items .*max_bad_share"):
        toys.training(SMALL, tmp_path / "run", SKIP, train=clips)
    moved[0].rename(clips / moved[0].name)
    toys.train(SMALL, tmp_path / "run", SKIP | {"max_steps": 1}, train=clips)
    assert [row["id"] for row in listed(tmp_path / "run")] == ["c01", "c02"]
    moved[1].rename(clips / moved[1].name)
    with pytest.warns(wb.WorkbenchWarning, match="began without c01"):
        assert len(toys.train(SMALL, tmp_path / "run", train=clips).job.corpus) == 38


def test_a_lost_validation_clip_does_not_cost_the_best_checkpoint(tmp_path, clips):
    data = {"train": wb.read(clips).select(slice(20)), "valid": clips}
    before = toys.train(SMALL, tmp_path / "run", SKIP | {"max_steps": 1}, **data).state.best
    (clips / "c39.flac").unlink()
    assert toys.training(SMALL, tmp_path / "run", SKIP, **data).state.best == before


def test_a_corpus_with_new_or_many_missing_items_is_another_run(tmp_path, speech):
    corpus = wb.read(speech)
    toys.train(SMALL, tmp_path, {"max_steps": 1}, train=corpus.select(slice(39)))
    swapped = corpus.with_table(text=np.strings.replace(corpus.texts, "red", "blue"))
    parts = slice(1, 40), slice(30), slice(37, None, -1)
    for other in (*map(corpus.select, parts), swapped.select(slice(38))):
        with pytest.raises(wb.WorkbenchError, match="holds a different run"):
            toys.training(SMALL, tmp_path, SKIP, train=other)


def test_the_refusal_of_a_corpus_that_lost_many_items_says_how_to_go_on(tmp_path, speech):
    toys.train(SMALL, tmp_path, {"max_steps": 1}, train=speech)
    fewer, longer = wb.read(speech).select(slice(37)), SKIP | {"max_steps": 2}
    with pytest.raises(wb.WorkbenchError, match=r"higher data\.max_bad_share"):
        toys.training(SMALL, tmp_path, longer, train=fewer)
    with pytest.warns(wb.WorkbenchWarning, match="lost or changed 3 items"):
        one = toys.train(SMALL, tmp_path, longer | {"data.max_bad_share": 0.1}, train=fewer)
    assert one.model.updates == 2


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (unreadable, "OSError: bad sector"),
        (lambda x: x * np.nan, "NaN"),
        (lambda x: x[:, :5], "5 features a frame"),
    ],
)
@pytest.mark.parametrize("workers", [0, 1])
def test_a_skipped_item_has_no_weight(tmp_path, speech, fault, cause, workers):
    options = {"max_steps": 1, "optimizer.kind": "SGD", "augment.stretch": 1.0, "clip": None}
    options |= {"augment.band_masks": 0, "augment.time_masks": 0, "data.workers": workers}
    same = {"strategy": wb.FixedSize(40), "model": toys.Frames}
    faulty = with_faults(speech, {3: fault})
    toys.train(SMALL, tmp_path / "skip", options | SKIP, train=faulty, **same)
    options["tokenizer.path"] = str(tmp_path / "skip")
    toys.train(SMALL, tmp_path / "less", options, train=faulty.select(np.arange(40) != 3), **same)
    torch.testing.assert_close(*(toys.weights(tmp_path / name) for name in ("skip", "less")))
    assert [(row["id"], cause in row["cause"]) for row in listed(tmp_path / "skip")] == [
        ("u003", True)
    ]


def test_by_default_a_nan_item_ends_the_run_and_an_evaluation(tmp_path, speech, trained):
    corpus = with_faults(speech, {3: lambda x: x * np.nan})
    with pytest.raises(wb.WorkbenchError, match=r"u003 .*NaN.*bad_items"):
        toys.train(SMALL, tmp_path, {"epochs": 1, "features.normalize": "none"}, train=corpus)
    with pytest.raises(wb.WorkbenchError, match=r"u003 .*NaN.*bad_items"):
        wb.evaluate(trained, corpus)


def test_too_many_bad_items_end_the_run(tmp_path, speech):
    corpus = with_faults(speech, dict.fromkeys((0, 1, 2), unreadable))
    with pytest.raises(wb.WorkbenchError, match=r"3 items .*share \(0.05\).*u00\d: .*bad sector"):
        toys.train(SMALL, tmp_path, SKIP, train=corpus)
    assert toys.training(SMALL, tmp_path, SKIP | {"data.max_bad_share": 0.1}, train=corpus).run()
    assert len(listed(tmp_path)) == 3


def test_launching_again_does_not_wear_the_share_down_but_mended_items_leave_it(tmp_path, speech):
    faults, options = {}, SKIP | {"epochs": 1}
    corpus = with_faults(speech, faults)
    plan = toys.train(SMALL, tmp_path, options | {"max_steps": 1}, train=corpus).loader.plan
    first, *later = (int(plan[step][0]) for step in (1, 3, 5))
    faults.update(dict.fromkeys((first, *later), unreadable))
    for _ in range(2):
        with pytest.raises(wb.WorkbenchError, match=r"3 items .*max_bad_share"):
            toys.train(SMALL, tmp_path, options, train=corpus)
    del faults[first]
    assert toys.training(SMALL, tmp_path, options, train=corpus).run()


def test_data_that_vanishes_ends_the_run_whatever_the_share(tmp_path, speech):
    corpus = with_faults(speech, faults := {})
    one = toys.training(SMALL, tmp_path, SKIP | {"data.max_bad_share": 1}, train=corpus)
    faults.update(dict.fromkeys(range(40), unreadable))
    with pytest.raises(wb.WorkbenchError, match="no readable item, for the 10th time"):
        one.run()


def test_a_bad_validation_item_is_listed_and_not_scored(tmp_path, speech):
    valid = with_faults(speech, {0: unreadable})
    toys.train(SMALL, tmp_path, SKIP, train=speech, valid=valid)
    assert [(row["set"], row["id"]) for row in listed(tmp_path)] == [("valid", "u000")]
    with pytest.warns(wb.WorkbenchWarning, match="skipped u000 of the test set"):
        assert wb.evaluate(tmp_path, valid).ids == valid.ids[1:].tolist()


def test_a_nan_item_is_named_by_global_normalisation_or_skipped(tmp_path, speech):
    corpus, options = (
        with_faults(speech, {4: lambda x: x * np.nan}),
        {"features.normalize": "global"},
    )
    with pytest.raises(wb.WorkbenchError, match=r"u004 holds NaN.*bad_items"):
        toys.train(SMALL, tmp_path, options, train=corpus)
    with pytest.raises(wb.WorkbenchError, match="u004 holds NaN"):
        wb.CMVN(corpus)
    assert toys.train(SMALL, tmp_path, options | SKIP, train=corpus).state.skips.total == 0


@pytest.mark.parametrize("name", ["config.json", "status.json"])
def test_a_truncated_file_says_how_to_mend_it(tmp_path, trained, speech, name):
    out = shutil.copytree(trained, tmp_path / "run")
    (out / name).write_text('{"sta')
    with pytest.raises(wb.WorkbenchError, match=f"{name}.*launch the run again"):
        wb.Run(out).state  # noqa: B018
    assert wb.launch(SMALL, train=speech, out=out, set={"epochs": 8}).wait().state == "finished"


def test_a_full_temporary_folder_is_named(tmp_path, speech, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("workbench.loading.pickling.Pickler.dump", full)
    with pytest.raises(wb.WorkbenchError, match=r"temporary folder.*No space left.*TMPDIR"):
        wb.launch(SMALL, train=speech, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
