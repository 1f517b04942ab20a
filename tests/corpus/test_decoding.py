"""`check` and `clean` with `decode=True`."""

import io
import json
import threading

import containers
import numpy as np
import pytest
import soundfile
from recordings import RATE, made, signal, without_xing

import workbench as wb
from workbench.cli import main
from workbench.threads import each_on_threads

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
SOUND = ["a.wav", "a.flac", "a.mp3", "bare-vbr.mp3", "a.opus", "a.m4a", "a.sph"]


def with_sample(value):
    samples = signal(3)[0]
    samples[20_000] = value
    soundfile.write(file := io.BytesIO(), samples, RATE, "FLOAT", format="WAV")
    return file.getvalue()


def holed(name):
    content = bytearray(made(name))
    content[len(content) // 2 : -300] = bytes(len(content) - len(content) // 2 - 300)
    return bytes(content)


def problems(corpus, **options):
    return dict(wb.check(corpus, **options)[["id", "problem"]].values.tolist())


@pytest.fixture
def damaged(put):
    """The manifest, the problems that headers show, and those that only decoding does."""
    files = {name: made(name) for name in SOUND} | {
        "cut.opus": made("a.opus")[:-2000],
        "cut.m4a": made("a.m4a")[:-2000],
        "empty.wav": b"",
        "short.wav": made("a.wav", 1),
        "long.wav": made("a.wav", 5),
        "cut.flac": made("a.flac")[:20_000],
        "holed.flac": holed("a.flac"),
        "holed.mp3": holed("a.mp3"),
        "nan.wav": with_sample(np.nan),
        "inf.wav": with_sample(-np.inf),
        "huge.wav": with_sample(1e30),
    }
    for name, content in files.items():
        put(name, content)
    barred = ["s3://bucket/a.wav", "cat a.wav |"]
    items = [
        {"id": name, "audio_filepath": name, "duration": 3.0, "text": "some words"}
        for name in (*files, "gone.wav", *barred)
    ]
    shown = dict.fromkeys(["cut.opus", "cut.m4a", "empty.wav"], "unreadable file")
    shown |= dict.fromkeys(["short.wav", "long.wav"], "length mismatch")
    shown["gone.wav"] = "missing file"
    hidden = dict.fromkeys([*files][-6:], "unreadable file")
    return put("m.jsonl", items), shown, hidden | dict.fromkeys(barred, "cannot be loaded")


def test_decoding_finds_what_headers_cannot(damaged):
    path, shown, hidden = damaged
    corpus = wb.read(path)
    assert problems(corpus) == shown
    assert problems(corpus, decode=True) == shown | hidden
    details = wb.check(corpus).set_index("id").detail
    assert "sample 20,000 is nan" in details["nan.wav"]
    assert "allow_commands=True" in details["cat a.wav |"]


@pytest.mark.parametrize(
    ("strategy", "options"),
    [
        (wb.FixedSize(3), {"collation": "features", "num_workers": 1}),
        (wb.FixedSize(3), {"collation": "waveform"}),
        (wb.Packed(700), {}),
    ],
)
def test_a_cleaned_corpus_loads_a_whole_epoch(damaged, strategy, options):
    cleaned = wb.clean(wb.read(damaged[0]), decode=True)
    assert cleaned.ids.tolist() == SOUND
    batches = list(loader := wb.Loader(cleaned, strategy, **options))
    loader.close()
    assert sorted(i for batch in batches for i in batch.indices) == list(range(len(SOUND)))
    assert all(batch.inputs.isfinite().all() for batch in batches)


@pytest.mark.parametrize("collation", ["features", "waveform"])
def test_a_nan_sample_never_reaches_a_batch(damaged, collation):
    corpus = wb.read(damaged[0])
    with pytest.raises(wb.WorkbenchError, match=r"item nan\.wav .* holds NaN"):
        list(
            wb.Loader(corpus.select(corpus.ids == "nan.wav"), wb.FixedSize(1), collation=collation)
        )


class Counted(wb.Source):
    kind = "features"

    def __init__(self):
        self.rows, self.asked, self.threads = np.ones((40, 20, 2)), [], set()

    def __len__(self):
        return len(self.rows)

    def header(self, row):
        return wb.Source.Header(20, width=2)

    def read(self, rows):
        self.asked += rows.tolist()
        self.threads.add(threading.current_thread())
        return self.rows[rows]


def test_clean_after_check_decodes_only_what_failed_and_keeps_what_was_mended():
    corpus = wb.Corpus.from_source(source := Counted())
    source.rows[[5, 9], 3] = np.nan
    assert wb.check(corpus, decode=True).detail.tolist() == ["frame 3 holds NaN or infinity"] * 2
    source.asked, source.rows[9] = [], 1
    assert wb.clean(corpus.select(slice(4, 10))).ids.tolist() == ["4", "6", "7", "8", "9"]
    assert source.asked == [5, 9]


@pytest.mark.parametrize("safe", [False, True])
def test_a_source_is_read_on_threads_only_if_it_allows_that(safe):
    corpus = wb.Corpus.from_source(source := Counted())
    source.thread_safe, source.threads, source.asked = safe, set(), []
    assert wb.check(corpus, decode=True).empty
    assert sorted(source.asked) == list(range(40))
    assert (threading.current_thread() not in source.threads) == safe


def test_work_runs_side_by_side_and_stops_when_it_is_interrupted():
    meeting, done, before = threading.Barrier(2, timeout=60), [], threading.active_count()

    def work(i):
        if i in (0, 16):
            meeting.wait()
        done.append(i)
        return i

    results = each_on_threads(work, range(10**9))
    assert [next(results) for _ in range(40)] == list(range(40))
    with pytest.raises(KeyboardInterrupt):
        results.throw(KeyboardInterrupt)
    assert len(done) < 2000 and threading.active_count() == before


def test_stored_features_are_decoded(tmp_path, archive):
    archive("feats", [(9, 4)] * 3)
    content = (path := tmp_path / "feats.ark").read_bytes()
    path.write_bytes(content[:-4] + np.float32("-inf").tobytes())
    assert problems(wb.read(tmp_path)) == {}
    assert problems(wb.read(tmp_path), decode=True) == {"u2": "unreadable file"}


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_clips_in_shards_are_decoded(tmp_path, mode, own_cache):
    clips = {
        "a.m4a": made("a.m4a"),
        "b.mp3": without_xing(made("a.mp3")),
        "c.flac": holed("a.flac"),
    }
    corpus = wb.read(
        containers.write_tar(tmp_path / f"0.tar{mode[1:].replace(':', '.')}", clips, mode)
    )
    assert corpus.input_lengths.tolist() == [298, 308, 298]
    assert problems(corpus, decode=True) == {"c": "unreadable file"}
    assert [len(wb.clean(corpus).features(i)) for i in (0, 1)] == [298, 308]


def test_commands_run_only_if_they_are_allowed(put, tmp_path):
    put("wav.scp", f"a cat {put('a.wav', made('a.wav'))} |\nb false |\n")
    put("utt2dur", "a 3\nb 3\n")
    assert len(wb.clean(wb.read(tmp_path))) == 2
    with pytest.raises(wb.WorkbenchError, match=r"no item .* would be left.*allow_commands=True"):
        wb.clean(wb.read(tmp_path), decode=True)
    assert wb.clean(wb.read(tmp_path, allow_commands=True), decode=True).ids.tolist() == ["a"]


def test_a_request_that_cannot_decode_anything_says_so():
    with pytest.warns(wb.WorkbenchWarning, match="nothing to decode"):
        wb.check(corpus := wb.Corpus.from_lengths([5]), decode=True)
    with pytest.raises(wb.WorkbenchError, match="decoding opens every file"):
        wb.check(corpus, decode=True, files=False)


def test_inspect_decodes_on_request(damaged, capsys):
    path, shown, hidden = damaged
    assert main(["inspect", str(path), "--decode", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["problems"]
    assert {row["id"]: row["problem"] for row in listed} == shown | hidden
