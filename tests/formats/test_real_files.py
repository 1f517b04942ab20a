"""Manifests and archives that the toolkits themselves wrote."""

import csv

import kaldiio
import numpy as np
import pytest

import workbench as wb


def test_every_sample_has_its_expected_size(shared):
    folder = shared / "formats"
    with (folder / "expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert rows
    for row in rows:
        paths = [folder / row[side] for side in ("path", "target") if row[side]]
        if row["items"] == "error":
            with pytest.raises(wb.WorkbenchError, match=r"no length|integers"):
                wb.read(*paths)
            continue
        corpus = wb.read(*paths)
        slack = len(corpus) * int(row["slack_per_item"])
        assert len(corpus) == int(row["items"]), row
        assert abs(corpus.input_lengths.sum() - int(row["sum_input"])) <= slack, row


@pytest.mark.parametrize("kind", ["float", "cm", "cm2", "cm3", "text"])
def test_kaldis_matrices_match_kaldiio(shared, kind):
    path = shared / f"formats/kaldi_ark/an4_kaldi/{kind}.ark"
    corpus = wb.read(path.with_suffix(".scp"))
    for i, (key, expected) in enumerate(kaldiio.load_ark(str(path))):
        assert corpus.ids[i] == key
        np.testing.assert_allclose(corpus.features(i), expected, atol=1e-4)


def test_espnets_token_ids_are_reproduced(shared):
    corpus = wb.read(shared / "formats/espnet1_json/an4_single")
    assert corpus.target_lengths.sum() == 206
    for i, text in enumerate(corpus.texts):
        assert corpus.tokenizer.encode(text) == corpus.labels(i).tolist()


@pytest.mark.parametrize("name", ["cuts_sp1.1.jsonl", "cuts_padded_mixed.jsonl.gz"])
def test_lhotses_cuts_load_at_their_planned_lengths(shared, name):
    corpus = wb.read(shared / "formats/lhotse/librispeech_lhotse" / name)
    for i in range(0, len(corpus), 6):
        assert abs(len(corpus.audio(i)) / 160 - corpus.input_lengths[i]) <= 1


def test_sound_corpora_have_no_problems(shared):
    for name in ("an4/test", "LibriSpeech"):
        assert wb.check(wb.read(shared / "corpora" / name)).empty
