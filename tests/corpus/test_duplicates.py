"""A duplicate is the same item twice. An id that two items share loses neither."""

import json

import containers
import numpy as np
import pytest

import workbench as wb

SAID = "one word after another"


def segments(put, clip, folder):
    clip("talk.wav", 10)
    rows = "".join(f"talk,talk.wav,{k},{k + 1},{SAID}\n" for k in range(10))
    return put("a.csv", f"file_id,wav,start,end,text\n{rows}")


def segments_without_audio(put, clip, folder):
    rows = "".join(f"talk,{k},{k + 1},{SAID}\n" for k in range(10))
    return put("a.csv", f"id,start,end,text\n{rows}")


def tars(put, clip, folder):
    for shard in range(2):
        members = {}
        for k in range(5):
            members |= {
                f"{k}.wav": clip("x.wav", seed=5 * shard + k).read_bytes(),
                f"{k}.txt": SAID,
            }
        containers.write_tar(folder / f"{shard}.tar", members)
    return folder / "*.tar"


def folders(put, clip, folder):
    for k in range(10):
        clip(f"{k}/a.wav", seed=k), put(f"{k}/wav.scp", "u a.wav\n"), put(f"{k}/text", f"u {SAID}")
    return [folder / str(k) for k in range(10)]


def targets(put, clip, folder):
    clip("a.wav")
    rows = [{"id": "a", "wav": "a.wav", "task": str(k), "text": f"{SAID} {k}"} for k in range(10)]
    return put("a.jsonl", rows)


def sentences(put, clip, folder):
    return put("a.jsonl", [{"id": "a", "source": f"word {k}", "target": "Wort"} for k in range(10)])


@pytest.mark.parametrize("files", [False, True])
@pytest.mark.parametrize(
    "make", [segments, segments_without_audio, tars, folders, targets, sentences]
)
def test_items_that_share_only_an_id_stay_and_copies_go(make, files, put, clip, tmp_path):
    corpus = wb.read(make(put, clip, tmp_path))
    assert set(wb.check(corpus, files=files).problem) == {"duplicate id"}
    assert len(wb.clean(corpus, files=files)) == 10
    twice = corpus.select([*range(10), 7])
    assert wb.check(twice, files=files).detail.iloc[-1] == "it is a copy of item 7"
    with pytest.warns(wb.WorkbenchWarning, match="dropped 1 of 11"):
        assert wb.clean(twice, files=files).to_frame().equals(corpus.to_frame())
    assert len(wb.clean(twice, files=files, keep=["duplicate id"])) == 11


def test_a_shard_that_was_copied_is_found_by_its_bytes(put, clip, tmp_path):
    pattern = tars(put, clip, tmp_path)
    put("2.tar", (tmp_path / "1.tar").read_bytes())
    with pytest.warns(wb.WorkbenchWarning, match="dropped 5 of 15"):
        assert wb.clean(wb.read(pattern)).digest == wb.read(tmp_path / "[01].tar").digest


@pytest.mark.parametrize("make", [segments, tars, folders, targets])
def test_a_feature_cache_keeps_each_of_them(make, put, clip, tmp_path):
    corpus, folder = wb.read(make(put, clip, tmp_path)), tmp_path / "cache"
    made, reopened = (wb.cache_features(corpus, folder) for _ in range(2))
    for cached in (made, reopened, wb.read(folder)):
        assert cached.ids.tolist() == corpus.ids.tolist()
        assert all(np.array_equal(cached.features(i), corpus.features(i)) for i in range(10))
    assert len(json.loads((folder / "data.json").read_text())["utts"]) == 10


def test_cuts_that_lhotse_trimmed_to_overlapping_supervisions_stay(clip, tmp_path):
    lhotse = pytest.importorskip("lhotse")
    cut = lhotse.Recording.from_file(clip("talk.wav", 8)).to_cut()
    cut.supervisions = [
        lhotse.SupervisionSegment(f"s{k}", "talk", 1.5 * k, 2.01, text=f"{SAID} {k}")
        for k in range(5)
    ]
    lhotse.CutSet.from_cuts([cut]).trim_to_supervisions().to_file(tmp_path / "cuts.jsonl")
    cleaned = wb.clean(wb.read(tmp_path / "cuts.jsonl"))
    assert cleaned.texts.tolist() == [one.text for one in cut.supervisions]
