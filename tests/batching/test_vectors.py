"""The classic rules give exactly the batches that their recipes give."""

from batching.cases import lists, pairs, vectors

import workbench as wb


def test_adaptive_count():
    for params, given, expected in vectors("count_batching"):
        limits = (params[key] for key in ("batch_size", "max_length_in", "max_length_out"))
        corpus, first = pairs(given["lengths"]), params["num_batches"]
        plan = wb.plan(corpus, wb.Adaptive(*limits), shuffle=False, num_batches=first)
        assert lists(plan.batches) == expected["batches"], (params, given)


def test_frame_sum():
    for params, given, expected in vectors("frame_batching"):
        corpus, rule = wb.Corpus.from_lengths(given["lengths"]), wb.FrameSum(params["batch_frames"])
        plan = wb.plan(corpus, rule, shuffle=False, num_batches=params["num_batches"])
        assert lists(plan.batches) == expected["batches"], (params, given)


def test_length_filter():
    for params, given, expected in vectors("length_filter"):
        rule = wb.TokenBudget(10_000, max_length=params["max_len"], min_length=params["min_len"])
        plan = wb.plan(pairs(given["lengths"], "tokens"), rule)
        kept = {i for batch in lists(plan.batches) for i in batch}
        assert [i in kept for i in range(len(given["lengths"]))] == expected["keep"], params
        assert plan.metrics()["dropped"] == expected["keep"].count(False)


def test_token_budget():
    for params, given, expected in vectors("token_batching"):
        rule = wb.TokenBudget(
            params["batch_size"],
            sort=params["sort_type"],
            pool_size=params["pool_size"],
            max_length=params["max_length"],
            shuffle_items=False,
        )
        plan = wb.plan(pairs(given["lengths"], "tokens"), rule, shuffle=False)
        assert lists(plan.batches) == expected["batches"], (params, given)


def test_inference_batches():
    for params, given, expected in vectors("mt_infer_batching"):
        size, longest = params["infer_batch_size"], params["max_length"]
        rule = wb.FixedSize(size, shuffle_items=False, max_length=longest)
        plan = wb.plan(pairs(given["lengths"], "tokens"), rule, shuffle=False)
        assert lists(plan.batches) == expected["batches"], (params, given)


def test_sharding_batches_with_a_repeated_last_one():
    for params, given, expected in vectors("shard_batches"):
        corpus = wb.Corpus.from_lengths([1] * given["num_batches"])
        rule = wb.FixedSize(1, shuffle_items=False)
        plan = wb.plan(corpus, rule, shuffle=False, tail="repeat_batch", **params)
        ranks = [[batch.item() for batch in plan.for_rank(r)] for r in range(plan.world_size)]
        assert ranks == expected["ranks"], (params, given)


def test_sharding_items_with_wrap_around():
    for params, given, expected in vectors("shard_samples"):
        plan = wb.plan(
            wb.Corpus.from_lengths([1] * given["num_items"]),
            wb.FixedSize(params["batch_size"], shuffle_items=False, drop_last=params["drop_last"]),
            world_size=params["world_size"],
            start_index=params["start_index"],
            shuffle=False,
            tail="repeat_items",
        )
        ranks = [lists(plan.for_rank(r)) for r in range(plan.world_size)]
        assert ranks == expected["ranks"], (params, given)
