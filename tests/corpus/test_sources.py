"""A user's own source."""

import threading
import time

import numpy as np
import pytest
import torch
from toys import Tones

import workbench as wb
from workbench.threads import read_on_threads


class Listed(wb.Source):
    def __init__(self, kind, values):
        self.kind, self.values, self.asked = kind, values, []

    def __len__(self):
        return len(self.values)

    def read(self, rows):
        self.asked.append(rows.tolist())
        return [self.values[row] for row in rows]


def test_audio_is_measured_planned_and_loaded_as_files_are(put, tmp_path):
    import soundfile

    source = Tones(6)
    for row, samples in enumerate(source.read(range(6))):
        soundfile.write(tmp_path / f"{row}.wav", samples, 16_000, "FLOAT")
        put(f"{row}.txt", source.texts[row])
    own, files = wb.Corpus.from_source(source, texts=source.texts), wb.read(tmp_path)
    assert own.to_frame().equals(files.to_frame()) and wb.check(own).empty
    for options in ({"lfr": (4, 3), "num_workers": 1}, {"collation": "waveform"}):
        loaders = (wb.Loader(corpus, wb.Balanced(100), **options) for corpus in (own, files))
        for ours, theirs in zip(*loaders, strict=True):
            assert ours.inputs.equal(theirs.inputs) and ours.targets.equal(theirs.targets)


@pytest.mark.parametrize("options", [{}, {"normalize": "utterance"}], ids=str)
def test_a_batch_is_one_read_and_given_lengths_spare_the_rest(options):
    source = Listed("features", [torch.ones(n, 3, dtype=torch.float64) for n in (5, 9, 7, 8)])
    corpus = wb.Corpus.from_source(source, [5, 9, 7, 8], ids="abcd").select([3, 1, 2])
    (batch,) = wb.Loader(corpus, wb.FixedSize(3, shuffle_items=False), **options)
    assert source.asked == [[0], [0], [3, 1, 2]]  # the first row, for its header and its length
    assert (batch.inputs.dtype, corpus.ids[batch.indices].tolist()) == (torch.float32, [*"bdc"])


def test_text_is_counted_and_translated():
    corpus = wb.Corpus.from_source(Listed("text", ["a b c", "b"]), texts=["x", "y z"])
    assert (corpus.input_lengths.tolist(), corpus.target_lengths.tolist()) == ([3, 1], [1, 2])
    assert corpus.select([1]).sentences.tolist() == ["b"]
    (batch,) = wb.Loader(corpus, wb.FixedSize(2, shuffle_items=False))
    assert corpus.source_tokenizer.decode(batch.inputs[0]) == "a b c"


def test_headers_give_lengths_and_are_checked():
    class Headed(Listed):
        def header(self, row):
            return wb.Source.Header(len(self.values[row]), width=self.values[row].shape[1])

    source = Headed("features", [np.ones((4, 3)), np.ones((5, 3)), np.ones((6, 2))])
    assert wb.Corpus.from_source(source).input_lengths.tolist() == [4, 5, 6]
    found = wb.check(wb.Corpus.from_source(source, [4, 50, 6]))
    assert found.problem.tolist() == ["length mismatch", "mixed feature width"]
    assert source.asked == [[0], [0]]
    for header, message in (
        (4, "must return a wb.Source.Header"),
        (wb.Source.Header(0.5), "whole"),
    ):
        source.header = lambda row: header  # noqa: B023
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.Corpus.from_source(source)
    source.header = lambda row: 4
    with pytest.raises(wb.WorkbenchError, match="must return"):
        wb.Corpus.from_source(source, [4, 5, 6])


def test_without_headers_rows_are_read_to_be_checked_and_nothing_is_cut_silently():
    clips = {0: np.ones(8000), 1: np.ones(160_000), 2: np.full(8000, np.nan), 9: None}
    corpus = wb.Corpus.from_source(Listed("audio", clips), [48] * 4)
    assert wb.check(corpus).problem.tolist() == ["length mismatch", *["unreadable file"] * 2]
    for collation in ("features", "waveform"):
        with pytest.raises(
            wb.WorkbenchError, match="item 1 has 998 frames, but Listed declares 48"
        ):
            list(wb.Loader(corpus.select([0, 1]), wb.FixedSize(2), collation=collation))
        with pytest.raises(wb.WorkbenchError, match="item 2 of Listed holds NaN"):
            list(wb.Loader(corpus.select([0, 2]), wb.FixedSize(2), collation=collation))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Listed, {}, "an instance of a wb.Source"),
        (Listed("sound", []), {}, "did you mean|choose from"),
        (Listed("audio", [np.ones(900, np.int16)]), {}, "row 0 .* int16 .* floats between"),
        (Listed("audio", [np.ones((2, 900))]), {}, r"shape \(2, 900\)"),
        (Listed("audio", [np.full(900, 3e4)]), {}, "reaches 30000; scale"),
        (Listed("audio", [(np.ones(900), 16_000)]), {}, "row 0 .* is a tuple"),
        (Listed("features", [np.ones(9)]), {}, "frames × features"),
        (Listed("audio", [np.ones(16_000)]), {"input_lengths": [16_000]}, "has 98 frames"),
        (Listed("audio", [np.ones(16_000)]), {"input_lengths": [98, 98]}, "2 input lengths"),
        (Listed("audio", [np.ones(900)]), {"texts": ["a", "b"]}, "2 texts; give one for each item"),
        (Listed("audio", [np.ones(900)]), {"texts": [None]}, "must be strings, got None"),
        (Listed("text", ["a", float("nan")]), {}, "must be strings, got nan"),
        (Listed("text", ["a"]), {"input_lengths": [1]}, "are counted"),
    ],
)
def test_a_source_that_gives_something_else_is_refused(source, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Corpus.from_source(source, **options)


def test_a_failure_names_its_item_and_a_short_answer_is_refused():
    source = Listed("features", {0: np.ones((2, 2)), 1: np.ones((2, 2)), 9: None})
    corpus = wb.Corpus.from_source(source, [2, 2, 2], ids=["a", "b", "lost"])
    with pytest.raises(KeyError, match="while reading item lost of Listed"):
        list(wb.Loader(corpus, wb.FixedSize(3)))
    source.read = lambda rows: [np.ones((2, 2))]
    with pytest.raises(wb.WorkbenchError, match="each of its 3 rows"):
        list(wb.Loader(corpus, wb.FixedSize(3)))


def test_slow_clips_are_read_on_threads_and_keep_their_order(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    meeting = threading.Barrier(2, timeout=60)

    def read(rows):
        time.sleep(0.002) if rows[0] > 3 else meeting.wait()
        return rows.tolist()

    assert read_on_threads(read, np.arange(6)[::-1]) == [5, 4, 3, 2, 1, 0]
