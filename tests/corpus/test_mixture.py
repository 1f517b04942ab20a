"""What the epochs of a mixture hold."""

import containers
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb

PARTS = {"ami": wb.demo.lengths("ami", 3000), "voice": wb.demo.lengths("commonvoice", 150)}
MIXED = wb.mix(PARTS, weights={"ami": 3, "voice": 2})
STRATEGIES = [
    wb.Balanced(20_000),
    wb.Balanced(20_000, randomness=0, target_budget=2000),
    wb.Balanced(20_000, max_shapes=4),
    wb.Balanced(5000, mix_updates=4, oversize="alone"),
    wb.Balanced(600, oversize="skip"),
    wb.FixedSize(16, shortest_first=9),
    wb.Packed(20_000, 2),
]


def counts(plan):
    return np.bincount(plan.batches.flat(), minlength=len(plan.corpus))


def test_without_weights_it_is_all_their_items_once(put):
    a = wb.read(put("a.csv", "id,duration,text,speaker\n1,1.5,ab,x\n2,2.5,c,y\n"))
    b = wb.read(put("b.jsonl", [{"id": "1", "duration": 3.5, "text": "d", "snr": 4}]))
    mixed = wb.mix({"a": a.select([1, 0]), "b": b})
    frame = mixed.to_frame()[["id", "input_length", "text", "speaker", "corpus"]]
    assert frame.values.tolist() == [
        ["2", 250, "c", "y", "a"],
        ["1", 150, "ab", "x", "a"],
        ["1", 350, "d", "", "b"],
    ]
    assert mixed.tokenizer.decode(mixed.labels(2)) == "d"
    assert counts(wb.plan(mixed, wb.Balanced(500))).tolist() == [1, 1, 1]
    assert "duplicate id" not in set(wb.check(mixed)["problem"])
    assert set(counts(wb.plan(wb.mix(PARTS, temperature=1), STRATEGIES[0], epoch=7))) == {1}


@pytest.mark.parametrize("strategy", STRATEGIES, ids=repr)
@pytest.mark.parametrize("world_size", [1, 4])
def test_any_strategy_keeps_the_shares_its_caps_and_copies_apart(strategy, world_size):
    plan = wb.plan(MIXED, strategy, epoch=3, world_size=world_size)
    assert plan.shares()["share_of_epoch"].tolist() == pytest.approx([0.6, 0.4], abs=0.01)
    assert all(len(set(batch)) == len(batch) for batch in plan.batches) and counts(plan).max() > 1
    metrics = plan.metrics()
    assert metrics["copies_together"] == 0 and metrics["repeated"] > 0
    assert (metrics["peak"] or 0) <= 1 or strategy.oversize == "alone"
    assert metrics["shapes"] <= (getattr(strategy, "max_shapes", None) or np.inf)


@given(
    st.lists(st.lists(st.integers(0, 50), min_size=1, max_size=30), min_size=1, max_size=4),
    st.lists(st.floats(0.01, 5), min_size=4, max_size=4),
    st.integers(0, 99),
)
@settings(max_examples=50)
def test_no_item_is_ever_two_draws_ahead_of_another(lengths, weights, seed):
    parts = {str(k): wb.Corpus.from_lengths(own) for k, own in enumerate(lengths)}
    mixed = wb.mix(parts, weights=dict(zip(parts, weights, strict=False)))
    seen = np.zeros(len(mixed), int)
    for epoch in range(6):
        seen += np.bincount(mixed.draw(seed, epoch), minlength=len(mixed))
        assert all(np.ptp(seen[mixed.columns["corpus"] == name]) <= 1 for name in parts)


def test_a_distant_epoch_needs_no_earlier_one_and_seeds_differ():
    far = wb.plan(MIXED, STRATEGIES[0], epoch=10**12).shares()["share_of_epoch"]
    assert far.tolist() == pytest.approx([0.6, 0.4], abs=0.01)
    assert not np.array_equal(MIXED.draw(0, 0), MIXED.draw(1, 0))


def test_a_seed_keeps_its_draws():
    small = wb.mix(
        {name: wb.Corpus.from_lengths([5, 9, 7]) for name in "ab"}, weights={"a": 1, "b": 3}
    )
    assert [small.draw(1, epoch).tolist() for epoch in range(2)] == [
        [0, 2, 3, 4, 5, 5],
        [1, 3, 3, 4, 4, 5],
    ]


def test_the_table_follows_temperature_and_selection():
    sizes = np.array([part.hours for part in PARTS.values()])
    table = wb.mix(PARTS, temperature=3).shares(epochs=10)
    wanted = sizes ** (1 / 3) / (sizes ** (1 / 3)).sum()
    assert np.allclose(table[["hours", "share_of_epoch"]], np.c_[sizes, wanted])
    assert np.allclose(table["seen_in_run"], 10 * wanted * sizes.sum() / sizes)
    short = wb.plan(MIXED.select(MIXED.input_lengths < 500), STRATEGIES[0])
    assert short.shares()["share_of_epoch"]["ami"] == pytest.approx(0.6, abs=0.01)
    with pytest.warns(wb.WorkbenchWarning, match="no item of voice is left"):
        wb.plan(MIXED.select(slice(100)), STRATEGIES[0])


def test_copies_that_cannot_be_kept_apart_do_not_shrink_the_batches():
    parts = {"large": wb.Corpus.from_lengths([10] * 999), "one": wb.Corpus.from_lengths([10])}
    plan = wb.plan(wb.mix(parts, weights={"large": 1, "one": 1}), wb.FixedSize(100))
    assert (len(plan), plan.metrics()["copies_together"]) == (10, 1)


def test_keeping_draws_apart_costs_few_batches():
    parts = {"a": wb.demo.lengths("ami", 40_000), "b": wb.demo.lengths("commonvoice", 2000)}
    apart = wb.plan(wb.mix(parts, weights={"a": 3, "b": 1}), STRATEGIES[0])
    together = wb.plan(wb.mix(parts).select(apart.batches.flat()), STRATEGIES[0])
    assert len(apart) < 1.03 * len(together)


def test_rounds_lose_no_more_to_drop_last_than_one_epoch_would():
    mixed = wb.mix(PARTS | {"voice": PARTS["voice"].select(slice(9))}, temperature=9)
    drawn = mixed.draw(0, 0)
    assert len(wb.plan(mixed, wb.FixedSize(16, drop_last=True))) == len(drawn) // 16
    theirs = wb.from_toolkit("lhotse", "DynamicBucketingSampler(max_duration=200, drop_last=True)")
    assert len(wb.plan(mixed, theirs)) == len(wb.plan(wb.mix(mixed).select(drawn), theirs))


def test_the_metrics_tell_of_copies_from_select():
    upsampled = PARTS["voice"].select(np.tile(np.arange(150), 3))
    plan = wb.plan(upsampled, STRATEGIES[0])
    together = np.mean([len(set(batch % 150)) < len(batch) for batch in plan.batches])
    assert (plan.metrics()["repeated"], plan.metrics()["copies_together"]) == (300, together)
    assert together > 0.5 and "hold an item twice" in repr(plan)


def test_draws_are_augmented_differently_but_alike_after_a_resume_on_other_ranks(speech):
    corpus = wb.read(speech)
    mixed = wb.mix({"a": corpus, "b": corpus.select([0, 1, 2])}, weights={"a": 1, "b": 1})

    def loader(corpus=mixed, **ranks):
        augment = wb.Augment(band_masks=2, band_width=2, time_masks=2, stretch=1.2)
        return wb.Loader(corpus, wb.Balanced(300), augment=augment, **ranks)

    def rows(batches):
        pairs = (pair for b in batches for pair in zip(b.indices, b.inputs, strict=True))
        return sorted((int(i), x.numpy().tobytes()) for i, x in pairs)

    whole = rows(loader())
    copies = [x for i, x in whole if i == 40]
    assert len(set(copies)) == len(copies) > 3
    first = loader()
    done = [next(iter(first))]
    for rank in range(3):
        (later := loader(rank=rank, world_size=3)).load_state_dict(first.state_dict())
        done += later
    assert rows(done) == whole
    with pytest.raises(wb.WorkbenchError, match="the corpus has changed"):
        loader(wb.mix(mixed, temperature=2)).load_state_dict(first.state_dict())


def test_tokens_are_kept_if_the_corpora_agree_on_them():
    text = wb.demo.translation().select(slice(50))
    other = wb.Tokenizer.train([*text.texts, *text.sentences], kind="char")
    one = wb.Tokenizer.train([*text.texts, *text.sentences], kind="word")
    a, b = text.select([9, 3]).with_tokenizer(one), text.with_tokenizer(one).select([7])
    alike = wb.mix({"a": a, "b": b})
    assert alike.target_unit == "tokens" and alike.labels(2).tolist() == b.labels(0).tolist()
    assert alike.features(1).tolist() == a.features(1).tolist()
    unlike = wb.mix({"a": a, "b": b.with_tokenizer(other)})
    assert unlike.input_lengths.tolist() == text.input_lengths[[9, 3, 7]].tolist()
    assert "count words again" in unlike.notes[-1]


def test_audio_joins_features_of_the_same_width(tmp_path, speech):
    audio, stored = wb.read(containers.webdataset(tmp_path)), wb.read(speech)
    with pytest.raises(wb.WorkbenchError, match=r"features a frame \(80 against 6\)"):
        wb.mix({"audio": audio, "stored": stored})
    mixed = wb.mix({"audio": (narrow := audio.with_filterbank(6)), "stored": stored})
    assert np.array_equal(mixed.features(2), narrow.features(2))
    assert np.array_equal(mixed.features(9), stored.features(0))


@pytest.mark.parametrize(
    ("corpora", "options", "said"),
    [
        (PARTS, {"weights": {"ami": 1}}, "none for voice"),
        (PARTS, {"weights": {"ami": 1, "vocie": 1}}, "did you mean 'voice'"),
        (PARTS, {"weights": {"ami": 1, "voice": -1}}, "the weight of voice"),
        (PARTS, {"weights": {"ami": 0, "voice": 0}}, "every weight is 0"),
        (PARTS, {"weights": {"ami": 1, "voice": 1}, "temperature": 2}, "not both"),
        (PARTS, {"temperature": 0}, "temperature must be"),
        (list(PARTS.values()), {}, "expected corpora as"),
        (PARTS | {"none": PARTS["ami"].select([])}, {}, "none has no items"),
        (PARTS | {"mixed": MIXED}, {}, "shares of its own"),
        (PARTS | {"text": wb.demo.lengths("multi30k", 9)}, {}, "speech and text do not join"),
    ],
)
def test_mistakes_are_named(corpora, options, said):
    with pytest.raises(wb.WorkbenchError, match=said):
        wb.mix(corpora, **options)
