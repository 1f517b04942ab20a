"""Telling a stall from slow work, by the ranks' beats alone."""

import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from msgspec.structs import replace

from workbench.launching.torchrun import agree_on_name
from workbench.runs import pulse
from workbench.runs.pulse import SLOW_SECONDS, Beat, Pulse, Watch

AT_WORK = Beat(steps=1, place="update 7", line="mine.py, line 3, in forward", extra_seconds=0)
WAITING, SLOW = replace(AT_WORK, waiting=True), replace(AT_WORK, extra_seconds=SLOW_SECONDS)


@pytest.fixture
def verdict(monkeypatch):
    """After so many seconds of these beats, with a limit of 20 s."""

    def watch(beats, seconds, frozen=(), advancing=(), gap=1):
        clock = types.SimpleNamespace(monotonic=lambda: now)
        monkeypatch.setattr(pulse, "time", clock)
        now = 0
        one = Watch(len(beats))
        for now in range(1, seconds, gap):
            numbers = [1 if rank in frozen else now for rank in range(len(beats))]
            steps = [now if rank in advancing else beat.steps for rank, beat in enumerate(beats)]
            one.see(
                [
                    replace(b, number=n, steps=s)
                    for b, n, s in zip(beats, numbers, steps, strict=True)
                ]
            )
            if found := one.stall(20):
                return found
        return one.stall(None)

    return watch


def test_the_rank_that_holds_the_others_up_is_named(verdict):
    assert verdict([WAITING, AT_WORK, WAITING], 30) == (
        "rank 1 has stood for 21 s in update 7 (mine.py, line 3, in forward)"
    )
    silent = "rank 1 has not answered for 21 s, since update 7"
    assert verdict([WAITING, WAITING], 30, frozen=[1]) == silent
    assert verdict([SLOW, SLOW], 30, frozen=[1], advancing=[0]) == silent
    assert "rank 0" in verdict([WAITING, WAITING], 30)


def test_slow_work_is_no_stall_until_it_has_taken_an_hour(verdict):
    assert verdict([WAITING, AT_WORK], 9000, advancing=[1]) is None
    assert verdict([WAITING, SLOW], 3600) is None
    assert "rank 1 has stood" in verdict([WAITING, SLOW], 3700)


def test_a_rank_may_be_silent_for_longer_only_until_any_has_begun(verdict):
    assert verdict([Beat(), Beat()], 100, frozen=[1]) is None
    assert "rank 1 has not answered for 21 s" in verdict([WAITING, Beat()], 30, frozen=[1])


def test_a_machine_that_slept_has_not_stalled(verdict):
    assert verdict([AT_WORK], 20_000, frozen=[0], gap=10_000) is None


def test_a_compilation_counts_as_slow_work():
    own, beats = Pulse(), []
    own.at("update 1")

    def take(*_):
        with ThreadPoolExecutor(1) as pool:
            beats.append([pool.submit(own.beat).result() for _ in range(2)][1])

    take()
    torch.compile(lambda x: x + 1, backend=lambda graph, _: take() or graph.forward)(torch.ones(1))
    assert [beat.extra_seconds for beat in beats] == [0, SLOW_SECONDS]


def test_ranks_agree_on_a_new_name_in_a_used_store():
    store, names = torch.distributed.HashStore(), set()

    def join(rank, delay):
        threading.Event().wait(delay)
        return agree_on_name(store, rank, 3, lambda: threading.Event().wait(0.002))

    for delays in ([0, 0, 0], [0, 0.05, 0.1], [0.1, 0, 0]):
        with ThreadPoolExecutor(3) as pool:
            (name,) = set(pool.map(join, range(3), delays))
        names.add(name)
    assert len(names) == 3
