"""Speakers and languages are kept on reading, and follow their items."""

import json

import pytest

import workbench as wb

CUT = {"start": 0, "duration": 1, "type": "MonoCut"}
FILES = {
    "utt2dur": {"utt2dur": "a 1\nb 1\nc 1\n", "utt2spk": "c x\nb 007\na x\n", "utt2lang": "a de\n"},
    "t.csv": {"t.csv": "id,duration,Speaker ID,lang\na,1.5,x,de\nb,1.5,007,\nc,1.5,x,\n"},
    "cuts.jsonl": {
        "cuts.jsonl": "".join(
            json.dumps(CUT | {"id": k, "supervisions": [{"speaker": s, "language": language}]})
            + "\n"
            for k, s, language in (("a", "x", "de"), ("b", "007", None), ("c", "x", None))
        )
    },
}


@pytest.mark.parametrize("name", FILES)
def test_a_manifest_s_speakers_and_languages(name, tmp_path):
    for file, text in FILES[name].items():
        (tmp_path / file).write_text(text)
    columns = wb.read(tmp_path / name).select([2, 1, 0]).columns
    found = {key: values.tolist() for key, values in columns.items()}
    assert found == {"speaker": ["x", "007", "x"], "language": ["", "", "de"]}


def test_librispeech_has_its_speakers(shared):
    corpus = wb.read(shared / "corpora/LibriSpeech/train-clean-100")
    assert corpus.columns["speaker"].tolist() == [name.split("-")[0] for name in corpus.ids]


def test_a_column_of_one_s_own_leaves_the_digest_alone():
    corpus = wb.Corpus.from_lengths([5, 6, 7])
    marked = corpus.with_columns(session=[3, 1, 3])
    assert marked.columns["session"].tolist() == [3, 1, 3] and marked.digest == corpus.digest
    with pytest.raises(wb.WorkbenchError, match="a value for each of 3 items"):
        corpus.with_columns(session=[1, 2])
