"""The paired bootstrap, against other ways to compute it."""

import dataclasses

import jiwer
import numpy as np
import pytest
import sacrebleu
from evaluation.evaluations import made, noisy

import workbench as wb


@pytest.fixture(scope="module")
def pair():
    return noisy(0.3), noisy(0.2, seed=1)


@pytest.mark.parametrize("by", [None, "speaker"])
def test_the_interval_is_scipys(pair, by):
    stats = pytest.importorskip("scipy.stats")
    groups = 25 if by else 150
    errors, words = np.zeros((2, groups)), np.zeros(groups)
    for run, result in enumerate(pair):
        for group in range(groups):
            found = jiwer.process_words(
                result.references[group::groups], result.hypotheses[group::groups]
            )
            errors[run, group] = found.substitutions + found.deletions + found.insertions
            words[group] = found.hits + found.substitutions + found.deletions
    expected = stats.bootstrap(
        (*errors, words),
        lambda a, b, n, axis: 100 * (b - a).sum(axis) / n.sum(axis),
        paired=True,
        method="percentile",
        confidence_level=0.9,
        random_state=np.random.default_rng(7),
    )
    row = pair[0].compare(pair[1], by=by, resamples=10_000, confidence=0.9).scores.loc["wer"]
    assert row["difference"] == pair[1].scores["wer"] - pair[0].scores["wer"]
    assert [row["low"], row["high"]] == pytest.approx(
        list(expected.confidence_interval), abs=0.12 * expected.standard_error
    )
    assert row["second_better"] == pytest.approx(
        np.mean(expected.bootstrap_distribution < 0), abs=0.02
    )


def test_each_resample_is_scored_as_sacrebleu_scores_its_sentences():
    first, second = (noisy(x, "translation", order=range(8)) for x in (0.3, 0.05))
    rng, differences = np.random.default_rng(3), []
    for _ in range(100):
        drawn = rng.integers(8, size=8)
        references = [[first.references[i] for i in drawn]]
        a, b = (
            sacrebleu.corpus_bleu([one.hypotheses[i] for i in drawn], references).score
            for one in (first, second)
        )
        differences.append(b - a)
    comparison = first.compare(second, resamples=100, seed=3)
    assert comparison.scores.loc["bleu", ["low", "high"]].tolist() == pytest.approx(
        np.quantile(differences, [0.025, 0.975])
    )
    assert comparison.verdict("bleu") == "second is better"
    assert "With only 8 items" in repr(comparison) and "loses most" in comparison._repr_html_()


def test_items_are_matched_by_id_and_only_the_seed_changes_the_result(pair):
    first, second = pair
    usual, backwards = first.compare(second), noisy(0.2, seed=1, order=range(149, -1, -1))
    assert first.compare(backwards).scores.equals(usual.scores)
    assert first.compare(backwards).items.equals(usual.items)
    assert backwards.compare(first).scores["low"].tolist() == pytest.approx(-usual.scores["high"])
    assert not first.compare(second, seed=1).scores.equals(usual.scores)
    assert first.compare(first).verdict("wer") == "no clear difference"


def test_it_reads_as_a_verdict():
    references = ["a b", "c d", "e f", "g h"] * 10
    first = made(references, ["a x", "x x", "e f", "g x"] * 10, label="small")
    second = made(references, ["a b", "c d", "e x", "g x"] * 10, label="large")
    lines = repr(comparison := first.compare(second)).splitlines()
    assert lines[0] == "small → large" and lines[1].startswith("  WER 50.00% → 25.00%: -25.00 (95%")
    assert lines[1].endswith("large is better") and second.compare(first).verdict("wer")[0] == "l"
    assert lines[3] == "large is better on 20 items, worse on 10 and level on 10."
    assert comparison.items["difference"].iloc[[0, -1]].tolist() == [-2, 1]
    by_halves = first.compare(second, by=[0] * 20 + [1] * 20)
    assert by_halves.scores["high"]["wer"] < 0
    assert by_halves.verdict("wer") == "too little data to tell"


def test_runs_that_normalise_differently_are_compared_under_one_normalisation():
    first = made(["A B", "C D"], ["A B", "C X"])
    second = made(["a b", "c d"], ["A, b.", "C d!"])
    with pytest.raises(
        wb.WorkbenchError, match=r'differ for 2 items, as for u0.*normalize="basic"'
    ):
        first.compare(second)
    assert first.compare(second, normalize="basic").scores["second"]["wer"] == 0
    assert first.compare(second, normalize=str.lower).scores["second"]["wer"] == 75


def test_what_cannot_be_compared_is_refused(pair):
    first = pair[0]
    for second, options, said in [
        (noisy(0.2, order=range(1, 150)), {}, "only the first has u000"),
        (noisy(0.2, "translation"), {}, "WER and the other BLEU"),
        (dataclasses.replace(first, references=None, scores={}), {}, "no references"),
        ("runs/other", {}, "result of wb.evaluate"),
        (first, {"by": [0] * 150}, "at least two groups"),
        (first, {"by": "room"}, "no column 'room'"),
        (first, {"confidence": 95}, "confidence must be"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=said):
            first.compare(second, **options)
