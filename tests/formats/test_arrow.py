"""Parquet, Arrow and datasets: their types, their splits, and their damage."""

import shutil
import tempfile

import containers
import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from containers import SAMPLES, SECONDS, TEXTS, assert_whole, encoded
from pyarrow import feather

import workbench as wb

FLOATS = [(x / 32768).astype(np.float32) for x in SAMPLES]
AUDIO = {
    "bytes": [encoded(x) for x in SAMPLES],
    "floats": FLOATS,
    "integers": SAMPLES,
    "arrays": [{"array": x, "sampling_rate": 16_000} for x in FLOATS],
}


@pytest.fixture(params=["table", "parquet", "feather", "saved"])
def stored(request, tmp_path):
    """Columns as a table in memory, or as files."""

    def store(columns):
        table, path = pa.table(columns), tmp_path / f"t.{request.param}"
        if request.param == "table":
            return table
        if request.param == "saved":
            datasets.Dataset(table).save_to_disk(path := tempfile.mkdtemp(dir=tmp_path))
            return path
        (pq.write_table if request.param == "parquet" else feather.write_feather)(table, path)
        return path

    return store


@pytest.mark.parametrize("kind", AUDIO)
def test_audio_as_bytes_or_samples(kind, stored):
    assert_whole(wb.read(stored({"audio": AUDIO[kind], "text": TEXTS})))


def test_samples_keep_their_rate(stored):
    beside = wb.read(stored({"speech": [np.zeros(8000)], "sampling_rate": [8000]}))
    assert len(beside.audio(0)) == 16_000
    bare = wb.read(stored({"speech": [np.zeros(8000)]}))
    assert "samples at 16,000 Hz" in bare.notes[0]


@pytest.mark.parametrize("embedded", [0, 4])
def test_audio_as_paths(embedded, stored, put):
    paths = [str(put(f"{i}.flac", clip)) for i, clip in enumerate(AUDIO["bytes"])]
    held = [clip if i < embedded else None for i, clip in enumerate(AUDIO["bytes"])]
    audio = pa.StructArray.from_arrays([pa.array(held, pa.binary()), paths], ["bytes", "path"])
    assert_whole(wb.read(stored({"audio": audio, "text": TEXTS})))
    assert_whole(wb.read(stored({"file": paths, "text": TEXTS, "duration": SECONDS})))


def test_embedded_clips_are_whole_whatever_else_the_row_says(stored):
    columns = {"audio": AUDIO["bytes"], "text": TEXTS, "path": ["gone.wav"] * 9}
    columns |= {"begin_time": [50.0] * 9, "end_time": [60.0] * 9, "duration": [4350] * 9}
    corpus = wb.read(stored(columns))
    assert_whole(corpus)
    assert corpus.columns["begin_time"][0] == 50 and "from headers" in corpus.notes[1]


def test_types_are_kept(stored):
    columns = {"id": [2**60 + 1], "duration": pa.array([1.23], pa.float32()), "room": ["1,234"]}
    corpus = wb.read(stored(columns | {"clean": [True], "tags": [["a"]], "page": ["x" * 5000]}))
    assert (corpus.ids[0], corpus.input_lengths[0]) == (str(2**60 + 1), 123)
    assert {k: x.tolist() for k, x in corpus.columns.items()} == {
        "room": ["1,234"],
        "clean": [True],
    }


def test_two_columns_of_audio_need_a_choice(stored):
    source = stored({"speech": AUDIO["bytes"][::-1], "wav": AUDIO["bytes"], "text": TEXTS})
    with pytest.raises(wb.WorkbenchError, match="audio in speech, wav; choose one with input_col"):
        wb.read(source)
    assert_whole(wb.read(source, input_column="wav"))


def test_translation_pairs_in_either_direction(stored):
    source = stored({"translation": [{"de": "ein Haus", "en": "a big house"}]})
    usual, back = wb.read(source), wb.read(source, text_column="de")
    assert (usual.texts[0], back.texts[0], back.sentences[0]) == (
        "a big house",
        "ein Haus",
        "a big house",
    )
    assert "de to en" in usual.notes[0]
    source = stored({"translation": [{"de": "a", "en": "b", "fr": "c"}]})
    with pytest.raises(wb.WorkbenchError, match="de, en, fr; name two"):
        wb.read(source)
    assert wb.read(source, input_column="fr", text_column="de").sentences[0] == "c"
    flat = wb.read(stored({"de": ["a"], "en": ["b"]}), input_column="en", text_column="de")
    assert (flat.sentences[0], flat.texts[0]) == ("b", "a")


def test_plain_text_with_its_fields(stored):
    corpus = wb.read(stored({"text": ["a b c", None], "url": ["x", "y"], "length": [5, 0]}))
    assert (corpus.input_lengths.tolist(), corpus.texts) == ([3, 0], None)
    assert sorted(corpus.columns) == ["length", "url"]


def test_token_ids_reach_the_batch_as_they_are(stored):
    ids, masks = [[5, 0, 9, 1], [7, 8, 1, 1]], [[1, 1, 1, 1], [1, 1, 0, 0]]
    lm = wb.read(stored({"input_ids": ids, "attention_mask": masks, "labels": ids}))
    assert [lm.features(i).tolist() for i in (0, 1)] == [[5, 0, 9, 1], [7, 8]] and lm.texts is None
    assert lm.tokenizer.blank > 9
    pairs = wb.read(stored({"input_ids": ids, "labels": [[3, -100], [2, 4]]})).select([1, 0])
    spelt = pairs.with_tokenizer(wb.Tokenizer.train([" ".join("abcdefghi")], kind="word"))
    assert [spelt.labels(i).tolist() for i in (0, 1)] == [[2, 4], [3]]
    assert (spelt.texts.tolist(), spelt.sentences[0]) == (["b d", "c"], "g h a a")
    (batch,) = wb.Loader(wb.mix({"a": pairs, "b": pairs.select([0])}), wb.FixedSize(3))
    assert sorted(batch.inputs[:, 0].tolist()) == [5, 7, 7]
    with pytest.raises(wb.WorkbenchError, match="token id 9, but the tokenizer has only 3"):
        pairs.with_tokenizer(wb.Tokenizer.train(["a b"], kind="word"))


def test_speech_with_token_ids_for_targets(stored):
    corpus = wb.read(stored({"audio": AUDIO["bytes"][:2], "labels": [[4, 2], [3]]}))
    assert (corpus.labels(0).tolist(), corpus.target_lengths.tolist()) == ([4, 2], [2, 1])


def test_a_dataset_keeps_its_selection_and_the_names_of_its_classes(tmp_path):
    data = containers.dataset().add_column("lang", [i % 2 for i in range(9)])
    data.cast_column("lang", datasets.ClassLabel(names=["en", "de"])).save_to_disk(tmp_path)
    corpus = wb.read(datasets.load_from_disk(tmp_path).select([5, 0, 3]))
    assert_whole(corpus, [5, 0, 3])
    assert corpus.columns["language"].tolist() == ["de", "en", "de"]
    with pytest.raises(wb.WorkbenchError, match="without streaming=True"):
        wb.read(data.to_iterable_dataset())


def test_a_folder_says_which_splits_it_has(tmp_path):
    data = containers.dataset()
    both = datasets.DatasetDict(train=data, test=data.select([1]))
    both.save_to_disk(tmp_path / "saved")
    for name, split in both.items():
        split.to_parquet(tmp_path / f"hub/data/{name}-00000-of-00001.parquet")
        split.to_parquet(tmp_path / f"converted/en/{name}/0000.parquet")
    for source in (both, *tmp_path.iterdir()):
        with pytest.raises(wb.WorkbenchError, match=r"splits (?=.*train).*test.*split="):
            wb.read(source)
        assert_whole(wb.read(source, split="test"), [1])
        with pytest.raises(wb.WorkbenchError, match="did you mean"):
            wb.read(source, split="trian")


def test_a_missing_file_of_a_split_is_noticed(tmp_path):
    next(containers.parquet(tmp_path).glob("data/*00001-of*")).unlink()
    with pytest.raises(wb.WorkbenchError, match="one of 3 files, but its folder has 2"):
        wb.read(tmp_path)


def test_partitions_are_columns(tmp_path):
    pq.write_to_dataset(pa.table({"text": ["a", "b"], "lang": ["de", "en"]}), tmp_path, ["lang"])
    assert wb.read(tmp_path).columns["language"].tolist() == ["de", "en"]


def damage(path, group):
    chunks = pq.read_metadata(path).row_group(group).to_dict()["columns"]
    chunk = next(one for one in chunks if one["path_in_schema"] == "audio.bytes")
    with path.open("r+b") as file:
        file.seek(chunk["dictionary_page_offset"] or chunk["data_page_offset"])
        file.write(b"\xff" * 64)


def test_a_damaged_row_group_names_the_shard_and_the_item(tmp_path):
    for durations in (True, False):
        containers.dataset(durations=durations).to_parquet(tmp_path / f"{durations}.parquet", 3)
        damage(tmp_path / f"{durations}.parquet", 1)
    with pytest.raises(wb.WorkbenchError, match=r"item utt3: row group 1 .*False\.parquet"):
        wb.read(tmp_path / "False.parquet")
    corpus = wb.read(tmp_path / "True.parquet")  # which reads no audio
    with pytest.raises(wb.WorkbenchError, match=r"item utt4 .*row group 1 .*True\.parquet"):
        corpus.audio(4)
    assert wb.check(corpus)["id"].tolist() == ["utt3", "utt4", "utt5"]
    assert_whole(corpus.select([0, 8]), [0, 8])


@pytest.mark.parametrize("kept", [0.5, 0.999])
@pytest.mark.parametrize("write", [containers.parquet, containers.saved])
def test_a_truncated_file_is_named(write, kept, tmp_path):
    path = next(write(tmp_path).rglob("*00001-of*"))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(wb.WorkbenchError, match=f"{path.name}.* is truncated"):
        wb.read(tmp_path)


def test_only_what_is_loaded_is_unpacked_and_only_if_it_fits(tmp_path, own_cache, monkeypatch):
    corpus = wb.read(containers.parquet(tmp_path, durations=True))
    wb.plan(corpus, wb.Balanced(300))
    assert set(wb.cache.entries()["kind"]) == {"index"}
    wb.Loader(corpus.select([0]), wb.Balanced(300))
    assert (wb.cache.entries()["kind"] == "unpacked").sum() == 1
    full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(wb.WorkbenchError, match=r"and 1 more shard takes .* free.*WORKBENCH_CACHE"):
        wb.Loader(corpus, wb.Balanced(300))


def test_arrow_files_are_read_in_place(tmp_path, own_cache):
    assert_whole(wb.read(containers.saved(tmp_path)))
    assert set(wb.cache.entries()["kind"]) == {"index"}


def test_an_id_that_repeats_is_a_column(stored):
    audio = [{"bytes": clip, "path": f"{i}.flac"} for i, clip in enumerate(AUDIO["bytes"][:2])]
    by_path = wb.read(stored({"id": [7, 7], "audio": audio}))
    assert by_path.ids.tolist() == ["0.flac", "1.flac"] and "id" in by_path.columns
    other = wb.read(stored({"audio_id": ["a", "a"], "segment_id": ["a1", "a2"], "audio": audio}))
    assert other.ids.tolist() == ["a1", "a2"]


def test_clips_on_disk_are_whole_too(stored, put):
    audio = [{"bytes": None, "path": str(put("a.flac", AUDIO["bytes"][0]))}]
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    columns = {
        "audio": pa.array(audio, kind),
        "text": TEXTS[:1],
        "begin_time": [0.2],
        "end_time": [0.7],
    }
    assert_whole(wb.read(stored(columns)), [0])


def test_samples_count_at_the_stored_rate_not_at_the_one_cast_to(tmp_path):
    data = containers.dataset().add_column("num_samples", [len(x) for x in SAMPLES])
    data = data.cast_column("audio", datasets.Audio(sampling_rate=24_000, decode=False))
    data.to_parquet(path := tmp_path / "t.parquet")
    assert_whole(wb.read(data)), assert_whole(wb.read(path))


def test_where_a_text_came_from_is_not_its_input(stored):
    source = stored({"text": ["a b c"], "source": ["the web"], "file_path": ["s3://x/y.warc.gz"]})
    plain = wb.read(source)
    assert (plain.sentences[0], plain.texts) == ("a b c", None) and "input_column" in plain.notes[0]
    assert wb.read(source, input_column="source").sentences[0] == "the web"


def test_durations_outrank_token_ids():
    columns = {"duration": [1.5], "text": ["a"], "input_ids": [[1, 2]]}
    for source in (pa.table(columns), pd.DataFrame(columns | {"other": [object()]})):
        assert wb.read(source).input_lengths.tolist() == [150]


def test_labels_lose_the_padding_that_the_mask_reveals():
    columns = {"input_ids": [[5, 1, 0], [5, 6, 1]], "attention_mask": [[1, 1, 0], [1, 1, 1]]}
    corpus = wb.read(pa.table(columns | {"labels": [[0, 7, 1, 0], [1, 0, 0, 0]]}))
    assert [corpus.labels(i).tolist() for i in (0, 1)] == [[0, 7, 1], [1]]
    columns["input_ids"] = [[5, 2, 2], [5, 6, 2]]  # one id pads and ends a sentence
    corpus = wb.read(pa.table(columns | {"labels": [[7, 2, 2, 2], [7, 8, 9, 2]]}))
    assert [corpus.labels(i).tolist() for i in (0, 1)] == [[7, 2], [7, 8, 9, 2]]


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("trainset testset", "testset, trainset"),
        ("validated invalidated other", "invalidated, other, validated"),
        ("test2016 test2017", "test2016, test2017"),
        ("train.clean.100 train.clean.360", "train.clean.100, train.clean.360"),
        ("train_0_of_2 train_1_of_2 0000_dev 0001_dev", "dev, train"),
        ("train-1 train-2 train-10 en/dev/0000", "en/dev, train"),
        ("train/part-7f3a train/part-c2 dev/EN-B000", "dev, train"),
        ("xs/0000 s/0000 s/0001", None),
    ],
)
def test_splits_go_by_names_without_their_shards_numbers(names, splits, tmp_path):
    for name in names.split():
        (path := tmp_path / f"{name}.parquet").parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"text": ["a"]}), path)
    if splits is None:
        assert wb.read(tmp_path).notes == ("its folders s, xs were read as one corpus",)
    else:
        with pytest.raises(wb.WorkbenchError, match=f"has the splits {splits}; "):
            wb.read(tmp_path)


def test_a_sample_clip_does_not_hide_the_shards_in_silence(tmp_path, clip):
    containers.parquet(tmp_path), clip("samples/example.wav")
    assert "passed over" in wb.read(tmp_path).notes[0]
    assert_whole(wb.read(tmp_path, split="train"))
