"""A data worker may die at any moment, and torch reports it in whatever code is running."""

import multiprocessing
import os
import sys
from multiprocessing.reduction import DupFd

import pytest
import torch
import toys
from toys import SMALL

from workbench.errors import WorkerLost
from workbench.loading.workers import naming_lost_workers
from workbench.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and waits for a signal")


@pytest.fixture
def lose_worker():
    others = set(multiprocessing.active_children())

    def lose():
        (worker,) = set(multiprocessing.active_children()) - others
        worker.kill()
        os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)

    return lose


def training(folder, speech):
    return toys.training(SMALL, folder, {"data.workers": 1, "dry_run": False}, train=speech)


def test_a_death_within_the_optimisers_step_loses_no_update(tmp_path, speech, lose_worker):
    one = training(tmp_path, speech)
    one.update.optimizers.parts[0].register_step_pre_hook(
        lambda *_: lose_worker() if one.model.updates == 2 else None
    )
    with pytest.raises(WorkerLost, match="killed by signal"), naming_lost_workers(0):
        one.run()
    assert list(RunFolder(tmp_path).checkpoints()) == [3]


def test_a_death_while_a_failed_run_is_saved_loses_no_update(
    tmp_path, speech, lose_worker, monkeypatch
):
    one, save = training(tmp_path, speech), torch.save
    one.model.output.register_forward_pre_hook(lambda *_: [1 / (3 - one.model.updates)].clear())
    monkeypatch.setattr(torch, "save", lambda *arguments: (lose_worker(), save(*arguments)))
    with pytest.raises(WorkerLost), naming_lost_workers(0):
        one.run()
    assert list(RunFolder(tmp_path).checkpoints()) == [3]


def test_a_death_while_a_batch_is_handed_over_is_a_lost_worker():
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: (theirs.send(DupFd(1)), theirs.recv())
    )
    worker.start()
    memory = ours.recv()
    worker.kill()
    worker.join()
    with pytest.raises(WorkerLost, match="rank 2 lost a data worker"), naming_lost_workers(2):
        memory.detach()


def test_a_sources_own_broken_connection_is_no_lost_worker():
    with pytest.raises(ConnectionResetError), naming_lost_workers(0):
        raise ConnectionResetError
