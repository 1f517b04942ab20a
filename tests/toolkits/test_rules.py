"""Each toolkit's documented rule, on cases small enough to check by hand."""

import numpy as np
import pytest

import workbench as wb


def sizes(toolkit, setting, inputs, targets=None, unit="frames", world_size=1):
    corpus = wb.Corpus.from_lengths(inputs, targets, unit=unit)
    strategy = wb.from_toolkit(toolkit, setting, world_size=world_size)
    return wb.plan(corpus, strategy, world_size=world_size, shuffle=False).batches.sizes.tolist()


def members(ranks):
    return sorted(sorted(batch) for rank in ranks for batch in rank)


def test_lhotse_keeps_the_long_cut_that_fills_a_batch():
    setting = {"sampler": "DynamicCutSampler", "max_duration": 50}
    assert sizes("lhotse", setting, [100] * 5 + [2000]) == [6]


def test_lhotse_counts_a_cut_as_longer_by_its_square():
    setting = {"sampler": "DynamicCutSampler", "max_duration": 60, "quadratic_duration": 10}
    assert sizes("lhotse", setting, [1000] * 6) == [3, 3]


def test_lhotse_puts_a_length_on_an_edge_in_the_lower_bucket(preview):
    corpus = wb.Corpus.from_lengths([100, 200, 201, 300])
    ranks = preview(corpus, "lhotse", {"max_duration": 99, "duration_bins": [2]})
    assert members(ranks) == [[0, 1], [2, 3]]


def test_lhotse_s_sizes_by_bucket_refuse_a_longer_cut():
    with pytest.raises(wb.WorkbenchError, match=r"last bucket.*: 1 \(needs 501\)"):
        sizes("lhotse", {"max_seq_len_buckets": [1, 5], "batch_sizes": [8, 2]}, [50, 501])


def test_nemo_s_max_duration_is_a_filter_and_not_a_budget(preview):
    corpus = wb.Corpus.from_lengths([500, 2001, 2000, 5])
    setting = {"batch_duration": 600, "max_duration": 20, "min_duration": 0.1}
    assert members(preview(corpus, "nemo", setting)) == [[0, 2]]


def test_nemo_s_batch_size_still_caps_a_duration_budget():
    assert sizes("nemo", {"batch_duration": 600, "batch_size": 4}, [100] * 10) == [4, 4, 2]


def test_nemo_s_sizes_by_bucket_override_the_other_keys_and_drop_what_is_longer(preview):
    corpus = wb.Corpus.from_lengths([100, 100, 100, 101, 500, 501])
    setting = {"bucket_duration_bins": [1, 5], "bucket_batch_size": [3, 2], "batch_size": 1}
    assert members(preview(corpus, "nemo", setting)) == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize(("strict", "expected"), [(True, [[0], [1]]), (False, [[0], [1], [2]])])
def test_nemo_s_strict_2d_buckets_drop_an_item_with_too_many_tokens(preview, strict, expected):
    setting = {
        "bucket_duration_bins": [[2, 10], [2, 20], [8, 90]],
        "bucket_batch_size": [9, 6, 3],
        "bucketing_2d_strict_mode": strict,
    }
    corpus = wb.Corpus.from_lengths([100, 100, 100], [10, 20, 21])
    assert members(preview(corpus, "nemo", setting)) == expected


def test_nemo_spaces_its_edges_evenly_up_to_max_duration(preview):
    corpus = wb.Corpus.from_lengths([10, 1000, 1001, 2000])
    setting = {"use_bucketing": True, "batch_duration": 99, "max_duration": 20, "num_buckets": 2}
    assert members(preview(corpus, "nemo", setting)) == [[0, 1], [2, 3]]


def test_nemo_filters_by_tokens_a_second():
    assert sizes("nemo", {"batch_duration": 99, "max_tps": 20}, [100] * 3, [5, 20, 21]) == [2]


def test_nemo_without_lhotse_gives_each_rank_batch_size_items():
    assert sizes("nemo", {"batch_size": 4}, [100] * 11, world_size=2) == [4, 4, 2, 2]


def test_espnet_closes_a_batch_only_once_it_is_over():
    assert sizes("espnet2", {"batch_type": "length", "batch_bins": 300}, [100] * 8) == [4, 4]


def test_espnet_folds_by_the_shortest_item():
    assert sizes("espnet2", {"batch_size": 4, "fold_length": [800]}, [100, 200, 700, 3000]) == [4]


def test_espnet_s_numel_counts_samples_and_the_vocabulary():
    # Each item costs 160,000 + 40 × 5,000.
    keys = {"batch_type": "numel", "feats_type": "raw", "vocab_size": 5000}
    assert sizes("espnet2", keys | {"batch_bins": 720_000}, [1000] * 6, [40] * 6) == [3, 3]
    assert sizes("espnet2", keys | {"batch_bins": 719_999}, [1000] * 6, [40] * 6) == [2, 2, 2]


def test_espnet_stops_where_a_batch_has_fewer_items_than_ranks():
    with pytest.raises(wb.WorkbenchError, match="2 items for 4 ranks"):
        sizes("espnet2", {"batch_type": "sorted", "batch_size": 2}, [100] * 8, world_size=4)


@pytest.mark.parametrize("budget", [200, 600])
def test_speechbrain_s_own_edges_make_a_larger_budget_change_nothing(budget):
    setting = {"max_batch_length": budget, "num_buckets": 20}
    assert sizes("speechbrain", setting, [200] * 56) == [28, 28]


def test_speechbrain_sizes_a_batch_by_its_inclusive_edge_and_batches_longer_items_alone():
    setting = {"max_batch_length": 10, "bucket_boundaries": [1, 3], "max_batch_ex": 6}
    found = sizes("speechbrain", setting, [100] * 7 + [101] * 3 + [301] * 2)
    assert sorted(found) == [1, 1, 1, 3, 6]


def test_speechbrain_drops_each_bucket_s_leftovers_on_request():
    setting = {"max_batch_length": 6, "bucket_boundaries": [1, 3], "drop_last": True}
    assert sorted(sizes("speechbrain", setting, [100] * 7 + [300] * 3)) == [2, 6]


def test_speechbrain_repeats_batches_to_even_out_the_ranks():
    setting = {"max_batch_length": 2, "bucket_boundaries": [1]}
    strategy = wb.from_toolkit("speechbrain", setting, world_size=4)
    plan = wb.plan(wb.Corpus.from_lengths([100] * 10), strategy, world_size=4)
    assert (plan.steps, plan.metrics()["repeated"], plan.metrics()["dropped"]) == (2, 6, 0)


def test_speechbrain_s_plain_batches_follow_its_sorting(preview):
    corpus = wb.Corpus.from_lengths([400, 100, 300, 200, 900])
    setting = {"batch_size": 2, "sorting": "ascending", "avoid_if_longer_than": 5}
    assert preview(corpus, "speechbrain", setting) == [[[1, 3], [2, 0]]]


@pytest.mark.parametrize("sides", [(9, 49), (49, 9)])
def test_fairseq_counts_the_longer_side_of_a_pair_with_its_end_mark(sides):
    pairs = [[length] * 40 for length in sides]
    exact = {"max_tokens": 500, "required_batch_size_multiple": 1}
    assert sizes("fairseq", exact, *pairs, "tokens") == [10] * 4
    assert sizes("fairseq", {"max_tokens": 500}, *pairs, "tokens") == [8] * 5


def test_fairseq_rounds_down_but_allows_sizes_below_the_multiple():
    assert sizes("fairseq", {"max_tokens": 1500}, [100] * 19) == [8, 8, 3]
    assert sizes("fairseq", {"max_tokens": 700}, [100] * 14) == [7, 7]


def test_fairseq_counts_only_the_frames_of_speech_and_the_samples_of_wav2vec():
    assert sizes("fairseq", {"max_tokens": 400}, [100] * 8, [300] * 8) == [4, 4]
    wav2vec = {"task": "audio_finetuning", "max_tokens": 32_000}
    assert sizes("fairseq", wav2vec, [100] * 4) == [2, 2]


def test_fairseq_leaves_out_an_item_over_its_budget(preview):
    corpus = wb.Corpus.from_lengths([100, 501, 100])
    assert members(preview(corpus, "fairseq", {"max_tokens": 500})) == [[0, 2]]


def test_fairseq_s_grouped_shuffling_drops_the_incomplete_step():
    setting = {"batch_size": 2, "grouped_shuffling": True}
    assert sizes("fairseq", setting, [100] * 10, world_size=2) == [2] * 4


def test_fairseq_says_which_limit_closed_its_batches():
    strategy = wb.from_toolkit("fairseq", "--max-tokens 3000 --batch-size 16")
    closed = wb.plan(wb.Corpus.from_lengths([200] * 16 + [10] * 49), strategy).closed_by()
    assert set(closed) == {"batch_size", "max_tokens, rounded down", "leftover"}


@pytest.mark.parametrize(("tokens", "most", "multiple"), [(300, 99, 8), (900, 40, 8), (200, 9, 1)])
def test_fairseq_s_sizes_are_those_of_adding_one_pair_at_a_time(text, tokens, most, multiple):
    pairs = sorted(zip(text.input_lengths.tolist(), text.target_lengths.tolist(), strict=True))
    waiting, expected = [max(pair) + 1 for pair in pairs], []
    while waiting:
        room = range(1, min(most, len(waiting)) + 1)
        n = max(n for n in room if n * max(waiting[:n]) <= tokens)
        expected.append(n if n < multiple else n - n % multiple)
        del waiting[: expected[-1]]
    setting = {"max_tokens": tokens, "batch_size": most, "required_batch_size_multiple": multiple}
    assert sizes("fairseq", setting, *np.transpose(pairs), "tokens") == expected


@pytest.mark.parametrize(
    ("toolkit", "setting", "frozen"),
    [
        ("espnet2", {"batch_size": 20}, True),
        ("fairseq", {"max_tokens": 8000}, True),
        ("lhotse", {"max_duration": 80}, True),
        ("lhotse", {"max_duration": 80, "shuffle": True}, False),
        ("speechbrain", {"max_batch_length": 80, "num_buckets": 30}, False),
    ],
)
def test_batches_repeat_between_epochs_where_the_toolkit_s_do(speech, toolkit, setting, frozen):
    repeat = wb.plan(speech, wb.from_toolkit(toolkit, setting)).metrics()["repeat"]
    assert repeat == 1 if frozen else repeat < 0.5


def test_shuffling_the_plan_keeps_each_of_espnet_s_global_batches_in_one_step(speech):
    strategy = wb.from_toolkit("espnet2", {"batch_size": 20}, world_size=4)
    steps = [
        {frozenset(np.concatenate(list(plan.batches[k : k + 4]))) for k in range(0, len(plan), 4)}
        for plan in (wb.plan(speech, strategy, world_size=4, shuffle=s) for s in (True, False))
    ]
    assert steps[0] == steps[1]


@pytest.mark.parametrize(
    ("toolkit", "setting"),
    [
        ("lhotse", {"max_duration": 80}),
        ("nemo", {"batch_duration": 80}),
        ("espnet2", {"feats_type": "raw"}),
        ("speechbrain", {"max_batch_length": 80, "num_buckets": 30}),
        ("fairseq", {"max_tokens": 8000, "task": "speech_to_text"}),
    ],
)
def test_a_speech_setting_refuses_text(text, toolkit, setting):
    with pytest.raises(wb.WorkbenchError, match="the corpus is text"):
        wb.plan(text, wb.from_toolkit(toolkit, setting))
