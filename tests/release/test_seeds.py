"""A seed keeps its batches."""

import pytest
from release import pins

import workbench as wb


@pytest.mark.parametrize("strategy", pins.STRATEGIES)
def test_a_seed_keeps_its_batches(strategy):
    released, now = pins.read("batches")[strategy], pins.batches(strategy)
    for corpus in pins.corpora():  # what was refused may be allowed later
        now[corpus] = [old and new for old, new in zip(released[corpus], now[corpus], strict=True)]
    assert now == released


@pytest.mark.parametrize("collation", pins.LOADERS)
def test_a_seed_keeps_its_tensors(collation):
    assert pins.tensors(list(pins.loader(collation))) == pins.read("loaders")[collation]["tensors"]


@pytest.mark.parametrize(("toolkit", "setting"), pins.ON_AUDIO)
def test_a_seed_keeps_the_batches_of_a_setting_in_seconds_on_audio(toolkit, setting):
    plan = wb.plan(wb.demo.speech(), wb.from_toolkit(toolkit, setting), seed=3)
    digest = pins.digest([batch.tolist() for batch in plan.batches])
    assert digest == pins.ON_AUDIO[toolkit, setting]
