"""Real processes that stall, fail, or lose a worker or a machine."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import toys
from toys import SMALL, until

import workbench as wb
from workbench.launching import watchdog
from workbench.runs.folder import RunFolder

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals"),
    pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning"),
]


class Mishaps(toys.Frames):
    """A file named "rank R at N" in the working folder says, once, what befalls that call."""

    def __init__(self, input_size, vocab_size):
        super().__init__(input_size, vocab_size)
        self.norm, self.calls = torch.nn.BatchNorm1d(input_size), 0

    def forward(self, inputs, lengths):
        self.calls += self.training
        out = self.output(self.norm(inputs.mT).mT), lengths
        when = self.calls if self.training else "scoring"
        if (order := Path(f"rank {os.environ['RANK']} at {when}")).exists():
            what = order.read_text()
            order.unlink()
            if what == "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
            elif what == "lose worker":
                psutil.Process().children()[0].kill()
            elif what == "stop unsaved":
                watchdog.STOP_SECONDS, torch.save = 0, None
                signal.raise_signal(signal.SIGTERM)
                time.sleep(999)
            elif what == "raise":
                raise ZeroDivisionError("a bug")
            else:
                time.sleep(float(what))
        return out


@pytest.fixture
def launch(tmp_path, speech, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = []

    def start(mishaps, keys, out="run", **options):
        for name, what in mishaps.items():
            Path(name).write_text(what)
        options |= {"train": speech, "out": out, "model": Mishaps}
        runs.append(wb.launch(SMALL, set={"dry_run": False} | keys, **options))
        return runs[-1]

    yield start
    for run in runs:
        run.stop()


def test_a_frozen_rank_is_named_and_restarted_but_slow_scoring_is_not(launch, speech):
    mishaps = {"rank 1 at 3": "freeze", "rank 1 at scoring": "5"}
    run = launch(mishaps, {"stall_seconds": 4}, nproc=2, valid=speech).wait(120)
    log = (run.folder / "run.log").read_text()
    assert "rank 1 has not answered for 4 s" in log and "resuming after update 2" in log
    assert (run.state, run.restarts) == ("finished", 1)


def test_a_hang_and_a_lost_worker_restart_the_rank_and_change_nothing(launch, speech, monkeypatch):
    mishaps = {"rank 0 at 2": "999", "rank 0 at 4": "lose worker"}
    run = launch(mishaps, {"stall_seconds": 4, "data.workers": 1}).wait(120)
    log = (run.folder / "run.log").read_text()
    assert "rank 0 has stood for 4 s in update 2 (test_recovery.py, line" in log
    assert "rank 0 lost a data worker" in log and "Traceback" not in log
    assert "resuming after update 1" in log and run.restarts == 2
    monkeypatch.setenv("RANK", "0")
    toys.train(SMALL, "whole", {"dry_run": False}, train=speech, model=Mishaps)
    toys.assert_same_weights("whole", run.folder)


def test_another_ranks_error_and_a_stop_during_a_hang_save_the_finished_updates(launch):
    with pytest.raises(wb.WorkbenchError, match=r"(?s)rank 1 failed.*a bug.*saved up to update 3"):
        launch({"rank 1 at 4": "raise"}, {}, nproc=2).wait(120)
    run = launch({"rank 1 at 2": "999"}, {}, nproc=2)
    until(lambda: not Path("rank 1 at 2").exists())
    os.kill(psutil.Process(run.pids[0]).ppid(), signal.SIGTERM)
    assert run.wait(60).state == "stopped" and max(RunFolder(run.folder).checkpoints()) == 4


def test_a_stop_that_cannot_save_fails_and_says_so(launch):
    with pytest.raises(wb.WorkbenchError, match="stopped, but its last updates could not be saved"):
        launch({"rank 0 at 3": "stop unsaved"}, {}).wait(120)


def test_two_torchrun_nodes_restart_together_when_only_one_has_failed(tmp_path, speech):
    """The other node waits in a read, so its agent restarts it without counting a failure."""
    plan = wb.plan(wb.read(speech), wb.FixedSize(4), world_size=2)
    fourth = {str(rank): int(plan.for_rank(rank)[3].max()) for rank in (0, 1)}
    (tmp_path / "flaky.py").write_text(f"""
import os, time, workbench as wb
class Dataset:
    def __init__(self, data, is_inference):
        self.corpus = wb.read({str(speech)!r})
        self.lengths, self.texts = self.corpus.input_lengths, self.corpus.texts.tolist()
    def __len__(self):
        return 40
    def __getitem__(self, i):
        rank = os.environ["RANK"]
        if i == {fourth!r}[rank] and not os.path.exists(rank):
            open(rank, "w").close()
            while rank == "1" and not os.path.exists("0"):
                time.sleep(0.01)
            os._exit(9) if rank == "1" else time.sleep(999)
        if i == {plan[1].max()}:
            raise OSError("bad sector")
        return self.corpus.features(i), self.texts[i]
""")
    data = {"dataset": "flaky:Dataset", "bad_items": "skip"}
    config = toys.write_config(
        tmp_path / "config.json", data=data, batching={"strategy": "FixedSize", "batch_size": 4}
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--max-restarts=1", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
    torchrun += ["--local-addr=127.0.0.1", *toys.command("train", config, "--out", "run")[1:]]
    with (tmp_path / "log").open("ab") as log:
        nodes = [subprocess.Popen(torchrun, stdout=log, stderr=log, cwd=tmp_path) for _ in range(2)]
    try:
        codes = [node.wait(180) for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    said = (tmp_path / "log").read_text()
    assert codes == [0, 0] and "resuming after update 2" in said, said
    run = wb.Run(tmp_path / "run")
    assert run.state == "finished" and run.metrics()["step"].tolist() == list(range(1, 11))
    assert "bad sector" in json.loads((run.folder / "bad_items.jsonl").read_text())["cause"]


def test_a_run_goes_on_when_nobody_reads_its_output(tmp_path, speech):
    config = toys.write_config(tmp_path / "config.json", max_steps=3)
    command = toys.command("train", config, "--train", speech, "--out", tmp_path / "run")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.read(1)
        process.stdout.close()
    assert (process.returncode, wb.Run(tmp_path / "run").state) == (0, "finished")
