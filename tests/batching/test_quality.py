"""How good `Balanced` is: on real lengths against the peers' figures, and along both knobs."""

import functools

import numpy as np
import pandas as pd
import pytest

import workbench as wb

BUDGET = 20_000
SPEECH = ["ami", "librispeech_train_clean_100", "commonvoice_ru"]


def table(shared, name, unit="frames"):
    columns = pd.read_csv(shared / "lengths" / f"{name}.tsv", sep="\t").to_numpy().T
    return wb.Corpus.from_lengths(*columns, unit=unit)


def peers(shared, name):
    rows = pd.read_csv(shared / "peers.tsv", sep="\t").set_index("peer")
    return rows[rows["table"] == name]


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("ami", {"input_padding": 0.025, "target_padding": 0.11, "repeat": 0.17, "idle": 0.01}),
        ("librispeech_train_clean_100", {"input_padding": 0.01, "repeat": 0.07, "idle": 0.005}),
    ],
)
@pytest.mark.parametrize(("seed", "epoch"), [(0, 0), (1, 0), (2, 7)])
def test_the_defaults(shared, name, most, seed, epoch):
    plan = wb.plan(table(shared, name), wb.Balanced(BUDGET), world_size=8, seed=seed, epoch=epoch)
    assert {key: plan.metrics()[key] for key in most if plan.metrics()[key] > most[key]} == {}


@pytest.mark.parametrize("name", SPEECH)
def test_some_setting_matches_each_peer_on_every_count_at_once(shared, name):
    corpus = table(shared, name)

    @functools.cache
    def measured(randomness, target_weight, world):
        strategy = wb.Balanced(BUDGET, randomness=randomness, target_weight=target_weight)
        return wb.plan(corpus, strategy, world_size=world).metrics()

    def matched(peer, target_weight):
        for randomness in np.linspace(0, 1, 21):
            one = measured(randomness, target_weight, 1)
            if one["input_padding"] > 1.05 * peer.input_padding + 0.0005:
                return False  # it only grows from here
            if (
                one["repeat"] <= 1.05 * peer.repeat
                and (
                    corpus.target_lengths is None
                    or one["target_padding"] <= 1.05 * peer.target_padding
                )
                and measured(randomness, target_weight, 8)["idle"] <= max(peer.idle, 0.02)
            ):
                return True
        return False

    rows = list(peers(shared, name).itertuples())
    assert rows
    assert [p.Index for p in rows if not any(matched(p, w) for w in np.linspace(0, 1, 6))] == []


def test_translation_pads_less_than_fairseq_with_fresher_batches(shared):
    fairseq = peers(shared, "multi30k").loc["fairseq-tuned"]
    strategy = wb.Balanced(4096, target_budget=4096)
    ours = wb.plan(table(shared, "multi30k", "tokens"), strategy).metrics()
    sides = ("input_padding", "target_padding")
    assert sum(ours[side] for side in sides) < sum(fairseq[side] for side in sides)
    assert ours["repeat"] < fairseq["repeat"]


def made_up(name):
    """Shapes of corpora that the planner was never tried on."""
    rng = np.random.default_rng(0)
    inputs = {
        "uniform": rng.uniform(100, 3000, 15_000),
        "bimodal": np.r_[rng.normal(200, 30, 10_000), rng.normal(1500, 200, 8000)],
        "cut at 30 s": rng.lognormal(7, 0.8, 15_000).clip(10, 3000),
    }[name].astype(int)
    return wb.Corpus.from_lengths(
        inputs, (inputs * rng.lognormal(-2, 0.25, len(inputs))).astype(int)
    )


CORPORA = [functools.partial(wb.demo.lengths, name, 25_000) for name in ("ami", "commonvoice")] + [
    functools.partial(made_up, name) for name in ("uniform", "bimodal", "cut at 30 s")
]
on_many_corpora = pytest.mark.parametrize("make", CORPORA, ids=lambda make: make.args[0])


@on_many_corpora
@pytest.mark.parametrize("target_weight", [0, wb.Balanced(1).target_weight])
def test_each_step_of_randomness_buys_fresher_batches_with_padding(make, target_weight):
    steps = np.linspace(0, 1, 5)
    grid = wb.frontier(make(), BUDGET, randomness=steps, target_weight=[target_weight])
    assert (grid["repeat"].pct_change().dropna() < -0.1).all()
    assert (grid["input_padding"].pct_change().dropna() > 0.1).all()
    assert grid["input_padding"].max() < 0.25


@on_many_corpora
@pytest.mark.parametrize("randomness", [0, wb.Balanced(1).randomness])
def test_each_step_of_target_weight_buys_tighter_targets_with_padding(make, randomness):
    grid = wb.frontier(make(), BUDGET, randomness=[randomness], target_weight=np.linspace(0, 1, 5))
    assert (grid["target_padding"].pct_change().dropna() < -0.1).all()
    assert (grid["input_padding"].pct_change().dropna() > -0.05).all()
    assert grid["input_padding"].iloc[-1] > 1.3 * grid["input_padding"].iloc[0]


@on_many_corpora
def test_ranks_are_busy_and_none_always_gets_the_heavy_batch(make):
    plan = wb.plan(make(), wb.Balanced(BUDGET), world_size=8)
    costs = plan.rank_costs()
    assert plan.metrics()["idle"] < 0.025
    assert (costs > costs.mean(axis=1, keepdims=True) + 1e-6).mean(axis=0).max() < 0.7
    assert abs(np.corrcoef(np.arange(plan.steps), costs.max(axis=1))[0, 1]) < 0.35


@pytest.mark.parametrize(
    "lengths",
    [
        [100] * 3000 + [2000] * 35,
        [1000] * 3000 + [1400] * 3000,
        [*range(400, 600)] * 25 + [6000] * 5,
        [*range(150, 250)] * 50 + [*range(2800, 3200, 2)],
    ],
    ids=["two far apart", "two near", "outliers", "two clusters"],
)
@pytest.mark.parametrize("randomness", [0, 0.4, 1])
def test_a_gap_in_the_lengths_does_not_give_short_items_the_room_of_long_ones(lengths, randomness):
    corpus = wb.Corpus.from_lengths(
        lengths, np.random.default_rng(0).poisson(np.array(lengths) / 7)
    )
    for epoch in range(8):
        plan = wb.plan(corpus, wb.Balanced(BUDGET, randomness=randomness), epoch=epoch)
        assert len(plan) <= (1.1 + 0.15 * randomness) * plan.min_batches()
