"""A Loader's position: saved, restored, and carried to other world sizes."""

import gc
import itertools
import json
import os
from pathlib import Path

import pytest
import torch
from batching.cases import seeded
from hypothesis import given, settings
from hypothesis import strategies as st
from loading.made import indices, loadable, speech

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

STRATEGY = wb.Balanced(400)
STRATEGIES = [
    STRATEGY,
    wb.Balanced(400, target_budget=60, round_to=(2, 4, 1)),
    wb.Balanced(400, max_shapes=2),
    wb.FixedSize(5),
    wb.FrameSum(300),
    wb.Bucketed([30, 200], [8, 3]),
]
GOLDEN = json.loads((Path(__file__).parent / "states-v1.json").read_text())


def through_json(state):
    assert json.loads(json.dumps(state)) == state
    return json.loads(json.dumps(state))


def restored(state, corpus=None, strategy=STRATEGY, **options):
    loader = wb.Loader(speech() if corpus is None else corpus, strategy, **options)
    loader.load_state_dict(through_json(state))
    return loader


def take(loader, steps):
    return indices(itertools.islice(loader, steps))


def train(loader, until_epoch):
    """The loop of the manual."""
    for epoch in range(loader.epoch, until_epoch):
        loader.set_epoch(epoch)
        yield from loader


@pytest.mark.parametrize("strategy", STRATEGIES, ids=repr)
@pytest.mark.parametrize("world", [1, 3])
def test_any_step_of_any_rank_resumes_every_rank_exactly(strategy, world):
    corpus, last = speech(), {"rank": world - 1, "world_size": world}
    unbroken = indices(train(wb.Loader(corpus, strategy, **last), 2))
    first = wb.Loader(corpus, strategy, rank=0, world_size=world)
    states = [first.state_dict()] + [first.state_dict() for _ in train(first, 2)]
    assert len(states) == len(unbroken) + 1
    for done, state in enumerate(states):
        once = restored(state, corpus, strategy, **last)
        twice = restored(once.state_dict(), corpus, strategy, **last)
        assert indices(train(twice, 2)) == unbroken[done:]


def test_the_length_counts_what_is_left_and_the_offset_is_used_once():
    loader = wb.Loader(speech(), STRATEGY)
    whole = indices(loader)
    take(loader, 3)
    resumed = restored(loader.state_dict())
    assert len(resumed) == len(whole) - 3
    assert indices(resumed) == whole[3:]
    assert len(resumed) == len(whole)
    assert indices(resumed) == whole


def test_the_pass_after_a_change_of_world_size_is_a_whole_epoch():
    loader = wb.Loader(speech(), STRATEGY, rank=0, world_size=2)
    take(loader, 2)
    resumed, whole = restored(loader.state_dict()), indices(wb.Loader(speech(), STRATEGY))
    assert len(resumed) == len(list(resumed)) == len(whole) - 4
    assert list(restored(resumed.state_dict())) == []
    assert len(resumed) == len(whole)
    assert indices(resumed) == whole


@settings(seeded, max_examples=100)
@given(
    st.integers(1, 120),
    st.sampled_from(STRATEGIES),
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 4)), max_size=4),
    st.integers(1, 5),
    st.booleans(),
)
def test_every_item_comes_once_however_the_world_size_changes(
    count, strategy, parts, last, shuffle
):
    corpus, seen = speech(count), []
    state = wb.Loader(corpus, strategy, epoch=3, shuffle=shuffle).state_dict()
    for world, steps in [*parts, (last, None)]:
        options = {"world_size": world, "shuffle": shuffle}
        loaders = [restored(state, corpus, strategy, rank=r, **options) for r in range(world)]
        taken = [take(loader, steps) for loader in loaders]
        assert len(set(map(len, taken))) == 1
        seen += [i for own in taken for batch in own for i in batch]
        state = loaders[-1].state_dict()
        assert state == loaders[0].state_dict()
    assert sorted(seen) == list(range(count))
    assert len(json.dumps(state)) < 1000


def test_restoring_late_in_a_large_epoch_reads_only_the_next_batch():
    corpus, strategy = loadable(wb.demo.lengths("librispeech", 1_500_000)), wb.Balanced(20_000)
    loader = wb.Loader(corpus, strategy, rank=1, world_size=8)
    done = int(0.9 * len(loader))
    loader.load_state_dict(loader.state_dict() | {"done": [[8, done]]})
    assert corpus.source.reads == []
    batch = next(iter(loader))
    assert sorted(corpus.source.reads) == sorted(batch.indices)
    assert sorted(batch.indices) == sorted(loader.plan.batches[8 * done + 1])


def test_the_state_counts_what_was_consumed_so_training_ends_with_the_same_weights():
    def learn(weights, batches):
        for batch in batches:
            weights = 0.9 * weights + batch.inputs.mean(dim=(0, 1))
        return weights

    options = {"augment": wb.Augment(time_masks=2, time_share=0.3, stretch=1.2)}
    unbroken = learn(torch.zeros(2), train(wb.Loader(speech(), STRATEGY, **options), 2))
    loader = wb.Loader(speech(), STRATEGY, num_workers=4, **options)
    weights = learn(torch.zeros(2), itertools.islice(loader, 5))
    state = loader.state_dict()
    loader.close()
    assert state["done"] == [[1, 5]]
    assert torch.equal(learn(weights, train(restored(state, **options), 2)), unbroken)


def stamp(x):
    return x * 0 + os.getpid()


@pytest.mark.parametrize("persistent", [True, False])
def test_workers_last_across_epochs_and_an_early_exit_changes_no_order(persistent):
    options = {"num_workers": 2, "persistent_workers": persistent, "normalize": stamp}
    loader, plain = wb.Loader(speech(), STRATEGY, **options), wb.Loader(speech(), STRATEGY)
    orders, workers = [], set()
    for epoch in (0, 1):
        loader.set_epoch(epoch)
        plain.set_epoch(epoch)
        take(loader, 2)
        batches = list(loader)
        assert indices(batches) == indices(plain)
        orders.append(indices(batches))
        workers |= {int(batch.inputs.max()) for batch in batches}
    assert orders[0] != orders[1]
    assert len(workers - {os.getpid()}) == (2 if persistent else 4)
    loader.close()
    for pid in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_a_workers_garbage_collection_leaves_inherited_objects_alone():
    inherited, started = [], []

    def mark(x):
        scanned = any(one is inherited for one in gc.get_objects())
        return x * 0 + (started == [0] and not scanned)

    options = {"num_workers": 1, "worker_init_fn": started.append, "persistent_workers": False}
    batch, *_ = wb.Loader(speech(), STRATEGY, normalize=mark, **options)
    assert batch.inputs.max() == 1


def test_an_error_in_a_worker_keeps_its_own_words():
    loader = wb.Loader(
        wb.Corpus.from_lengths([5]), STRATEGY, num_workers=1, persistent_workers=False
    )
    with pytest.raises(wb.WorkbenchError, match=r"^lengths holds lengths only"):
        list(loader)


def test_loading_leaves_the_global_generator_alone_and_honours_its_seed():
    before = torch.get_rng_state()
    orders = [indices(wb.Loader(speech(), STRATEGY, seed=seed)) for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("started", [0, 1])
def test_a_pass_that_another_has_replaced_cannot_move_the_position(started):
    loader = wb.Loader(speech(), STRATEGY)
    stale = iter(loader)
    take(stale, started)
    take(loader, 2)
    with pytest.raises(wb.WorkbenchError, match="restarted"):
        next(stale)
    assert loader.state_dict()["done"] == [[1, 2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"corpus": speech(59)}, "corpus has changed from 60 items"),
        ({"corpus": speech().select(slice(None, None, -1))}, "corpus has changed"),
        ({"strategy": wb.Balanced(500)}, r"Balanced\(400\) to Balanced\(500\) \(in budget\)"),
        ({"strategy": wb.FixedSize(4)}, r"strategy has changed .* to FixedSize\(4\)\. "),
        ({"seed": 1}, "seed has changed from 0 to 1"),
        ({"tail": "drop"}, "tail has changed"),
    ],
)
def test_a_changed_run_is_refused_by_name(change, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        restored(wb.Loader(speech(), STRATEGY).state_dict(), **change)


def test_a_changed_cost_function_is_refused_and_the_loader_stays_as_it_was():
    one = wb.Balanced(cost=lambda n, t, u: n * t, max_cost=900)
    other = wb.Balanced(cost=lambda n, t, u: n * (t + 9 * u), max_cost=900)
    loader = wb.Loader(speech(), other)
    before = indices(loader)
    with pytest.raises(wb.WorkbenchError, match="cost function"):
        loader.load_state_dict(wb.Loader(speech(), one, epoch=4).state_dict())
    assert indices(loader) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"version": 2}, "upgrade"),
        ({"version": None}, "no valid format version"),
        ({"epoch": -1}, "damaged"),
        ({"epoch": "3"}, "damaged"),
        ({"done": []}, "damaged"),
        ({"done": [[0, 1]]}, "damaged"),
        ({"done": [[1, 10_000]]}, "damaged"),
        ({"done": [[2, 10_000]]}, "damaged"),
        ({"options": {}}, "cannot resume"),
    ],
)
def test_a_damaged_state_is_refused(damage, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        restored(wb.Loader(speech(), STRATEGY).state_dict() | damage)


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case["state"]["strategy"])
def test_states_of_version_one_keep_restoring_to_the_same_batches(case):
    """Never regenerate the file: a failure means that users' checkpoints no longer resume."""
    strategy = eval("wb." + case["state"]["strategy"])
    for world, expected in case["rest_of_last_rank"].items():
        options = {"rank": int(world) - 1, "world_size": int(world), "seed": 7}
        assert indices(restored(case["state"], speech(150), strategy, **options)) == expected
