"""A program written against the release keeps working, and a seed keeps its batches."""

import pytest
from release import pins

BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(scope="module")
def surface():
    return pins.surface()


def accepts_every_call(then, now):
    """Whether `now` only adds arguments that may be left out."""
    ordered = [argument for argument in then if argument[1] in BY_POSITION]
    added = [argument for argument in now if argument not in then]
    return (
        all(argument in now for argument in then)
        and now[: len(ordered)] == ordered
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_every_released_name_is_there_with_its_arguments_and_defaults(surface):
    released = pins.read("surface")
    assert sorted(released.keys() - surface.keys()) == []
    changed = {
        name: surface[name]
        for name, then in released.items()
        if surface[name] != then and not (then and accepts_every_call(then, surface[name] or []))
    }
    assert changed == {}


def test_every_released_flag_is_there_and_no_new_one_is_required():
    released, now = pins.read("flags"), pins.flags()
    assert {name: now.get(name) for name in released} == released
    commands = {name.split()[0] for name in released}
    added = [name for name in now.keys() - released.keys() if name.split()[0] in commands]
    assert [name for name in added if now[name]["required"]] == []


@pytest.mark.parametrize("strategy", pins.STRATEGIES)
def test_a_seed_keeps_its_batches(strategy):
    released, now = pins.read("batches")[strategy], pins.batches(strategy)
    for corpus in pins.corpora():  # what was refused may be allowed later
        now[corpus] = [old and new for old, new in zip(released[corpus], now[corpus], strict=True)]
    assert now == released


@pytest.mark.parametrize("collation", pins.LOADERS)
def test_a_seed_keeps_its_tensors(collation):
    assert pins.tensors(list(pins.loader(collation))) == pins.read("loaders")[collation]["tensors"]
