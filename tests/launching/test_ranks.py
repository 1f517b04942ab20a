"""Real processes: several ranks, signals, restarts and torchrun."""

import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
import toys
from toys import SMALL, alive, until

import workbench as wb
from workbench.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
PLAIN = {"augment": {"band_masks": 0, "time_masks": 0, "stretch": 1.0}, "dry_run": False}
ENDLESS = PLAIN | {"epochs": 100_000, "keep_epochs": 0}


@pytest.fixture
def launch(tmp_path, speech):
    runs = []

    def start(name="run", **options):
        runs.append(wb.launch(SMALL, **{"train": speech, "out": tmp_path / name} | options))
        return runs[-1]

    yield start
    for run in runs:
        run.stop()


def logged(folder):
    return len(RunFolder(folder).read_metrics())


@pytest.mark.parametrize("nproc", [1, 2])
def test_sigkill_and_sigterm_leave_the_weights_of_an_unbroken_run(tmp_path, speech, nproc):
    config = toys.write_config(tmp_path / "config.json", epochs=12, checkpoint_every=2)
    train = ["train", config, "--train", speech, "--nproc", nproc, "--out"]
    subprocess.run(toys.command(*train, tmp_path / "whole"), check=True)
    rng, out = random.Random(nproc), tmp_path / "cut"
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        goal, process = logged(out) + rng.randint(3, 9), toys.start(*train, out)
        until(lambda: logged(out) >= goal or process.poll() is not None)  # noqa: B023
        ranks = wb.Run(out).pids
        process.send_signal(number)
        said = process.communicate()[0]
        until(lambda: not any(map(alive, ranks)))  # noqa: B023
        if number == signal.SIGTERM:
            assert process.returncode == 143 and "stopped after update" in said
            assert max(RunFolder(out).checkpoints()) == logged(out)
    assert wb.Run(out).state == "failed"
    subprocess.run(toys.command(*train, out), check=True)
    toys.assert_same_weights(tmp_path / "whole", out)


def test_two_ranks_then_three_then_one_see_each_item_once(launch, tmp_path):
    options = {"set": PLAIN | {"epochs": 1}, "strategy": wb.Balanced(90)}
    for nproc, steps in ((2, 2), (3, 4), (1, None)):
        model = toys.Witness(tmp_path / "seen")
        run = launch(nproc=nproc, max_steps=steps, model=model, **options).wait()
    assert sorted(np.loadtxt(tmp_path / "seen", int)) == list(range(40))
    assert run.metrics()["ranks"].unique().tolist() == [2, 3, 1]


def test_uneven_ranks_give_the_gradient_of_one_batch(launch, tmp_path):
    """Three items on two ranks over two steps: one is very long, and one batch is empty."""
    data = toys.write_speech(tmp_path / "data", 3, seed=4, longest=100)
    options = PLAIN | {"optimizer.kind": "SGD", "clip": None, "epochs": 3}
    model = toys.Witness(tmp_path / "seen")
    many = {"strategy": wb.FixedSize(1), "set": options | {"accumulate": 3}}
    launch("many", nproc=2, train=data, model=model, **many).wait()
    toys.train(SMALL, tmp_path / "one", options, train=data, model=model, strategy=wb.FixedSize(3))
    torch.testing.assert_close(toys.weights(tmp_path / "one"), toys.weights(tmp_path / "many"))


def test_an_odd_batch_count_and_a_bad_item_keep_ranks_in_step(launch):
    class Poisoned(toys.Frames):
        def loss(self, batch):
            total = self.output(batch.inputs).square().sum()
            return total * (np.nan if 7 in batch.indices else 1), len(batch.indices)

    options = PLAIN | {"accumulate": 3, "epochs": 3, "batching.tail": "empty"}
    with pytest.warns(wb.WorkbenchWarning, match="skipped on all ranks.*u007"):
        run = launch(nproc=2, strategy=wb.FixedSize(6), set=options, model=Poisoned).wait(120)
    assert len(run.plan) == 7 and max(RunFolder(run.folder).checkpoints()) == 3 * 2
    assert (run.folder / "run.log").read_text().count("u007") == 3


def test_a_killed_rank_restarts_a_bounded_number_of_times(launch, tmp_path):
    options = ENDLESS | {"max_restarts": 1, "checkpoint_every": 1}
    run = launch(nproc=2, set=options, model=toys.Witness(tmp_path / "seen", 0.02)).wait(step=3)
    first = run.pids
    os.kill(first[1], signal.SIGKILL)
    until(lambda: run.restarts == 1)
    second = run.wait(step=logged(run.folder) + 3).pids
    assert not any(map(alive, first))
    os.kill(second[0], signal.SIGKILL)
    with pytest.raises(wb.WorkbenchError, match=r"rank 0 was killed by SIGKILL.*all 1 restarts"):
        run.wait()
    assert not any(map(alive, second))


def test_a_ranks_traceback_reaches_the_caller_and_an_edited_model_runs(launch):
    class Model(toys.Frames):
        def forward(self, inputs, lengths):
            if torch.distributed.get_rank() == 1:
                raise ZeroDivisionError("only on rank 1")
            return super().forward(inputs, lengths)

    with pytest.raises(wb.WorkbenchError, match=r"(?s)rank 1 failed.*in forward.*only on rank 1"):
        launch(nproc=2, model=Model, set=PLAIN).wait()

    class Model(toys.Frames):
        def forward(self, inputs, lengths):
            return self.output(inputs.tanh()), lengths

    run = launch(model=Model, max_steps=2).wait()
    assert isinstance(wb.load_model(run.folder, model=Model), Model)
    with pytest.raises(wb.WorkbenchError, match="your own Model"):
        wb.load_model(run.folder)
    with pytest.raises(wb.WorkbenchError, match="the model's code has changed"):
        launch(model=toys.Frames)


def test_runs_coexist_on_loopback_and_an_interrupt_leaves_nothing(launch, tmp_path):
    options = {"nproc": 2, "model": toys.Witness(tmp_path / "seen", 0.05)}
    runs = [
        launch("a", set=ENDLESS | {"data.workers": 1}, **options),
        launch(set=ENDLESS, **options),
    ]
    supervisors = [psutil.Process(run.wait(step=1).pids[0]).parent() for run in runs]
    family = [
        one
        for supervisor in supervisors
        for one in (supervisor, *supervisor.children(recursive=True))
    ]
    listening = {
        connection.laddr.ip
        for process in family
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening and listening <= {"127.0.0.1", "::1"}
    with pytest.raises(TimeoutError):
        runs[0].wait(0.1)

    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        runs[0].wait()
    assert [run.state for run in runs] == ["stopped", "running"]
    assert wb.Run(runs[1].folder).stop().state == "stopped"
    until(lambda: not any(alive(process.pid) for process in family), 20)


def test_only_a_detached_run_outlives_its_launcher(tmp_path, speech):
    script = f"""
import os, workbench as wb
options = dict(train={str(speech)!r}, set={ENDLESS!r})
runs = [
    wb.launch({SMALL!r}, out=name, detach=name == "detached", **options)
    for name in ("attached", "detached")
]
for run in runs:
    run.wait(step=1)
os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    attached, detached = (wb.Run(tmp_path / name) for name in ("attached", "detached"))
    try:
        assert attached.wait(60).state == "stopped"
        assert detached.wait(step=logged(detached.folder) + 5).state == "running"
    finally:
        detached.stop()
    assert detached.state == "stopped"


@pytest.mark.fresh_interpreters
def test_two_torchrun_nodes_train_as_two_local_ranks_do(launch, tmp_path, speech):
    config = toys.write_config(tmp_path / "config.json")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [
        subprocess.Popen(
            [
                *torchrun,
                f"--node-rank={node}",
                *toys.command("train", config, "--train", speech, "--out", tmp_path / f"{node}")[
                    1:
                ],
            ],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
        for node in (0, 1)
    ]
    try:
        assert [node.wait(180) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert wb.Run(tmp_path / "0").state == "finished" and not (tmp_path / "1").exists()
    toys.assert_same_weights(tmp_path / "0", launch(nproc=2).wait().folder)


def test_evaluation_is_the_same_on_any_number_of_ranks(trained, held_out):
    alone = wb.evaluate(trained, held_out)
    assert alone.ids == [f"u{item:03}" for item in range(101)]
    assert wb.evaluate(trained, held_out, nproc=3) == alone
    unsharded = wb.evaluate(trained, held_out, nproc=2, set={"test.shard": False})
    assert unsharded == alone


def test_a_race_trains_each_strategy_and_seed(speech):
    strategies = {"fixed": wb.FixedSize(4), "$balanced/": wb.Balanced(200)}
    began = time.monotonic()
    table = wb.race(SMALL, strategies, seeds=[5], train=speech, valid=speech)
    assert table[["strategy", "seed"]].value_counts().to_dict() == {(k, 5): 2 for k in strategies}
    assert table["step"].tolist()[:2] == [10, 20] and table["error"].between(0, 200).all()
    assert table["seconds"].between(0, time.monotonic() - began).all()
    assert table._repr_mimebundle_()["image/png"]


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "mixed", "fp16"])
def test_on_a_gpu_after_the_launcher_has_used_it(launch, held_out, precision):
    torch.zeros(1, device="cuda")
    options = {"epochs": 12, "precision": precision, "device": "cuda", "tf32": True}
    launch(valid=held_out, set=options, max_steps=5).wait()
    run = launch(valid=held_out, set=options).wait()
    assert run.scores["valid"]["wer"] < 30
    held = torch.cuda.memory_allocated()
    assert wb.evaluate(run.folder, held_out, set={"decoding.beam_size": 4}).scores["wer"] < 30
    assert torch.cuda.memory_reserved() <= held + 2**27  # cuBLAS keeps a workspace


@pytest.mark.gpu
def test_over_nccl_a_run_learns_and_is_saved_though_a_rank_freezes(launch, held_out):
    if torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs two GPUs")

    options = {"epochs": 200, "device": "cuda", "stall_seconds": 15, "valid_every": 200}
    run = launch(nproc=2, valid=held_out, set=options).wait(step=3)
    os.kill(run.pids[1], signal.SIGSTOP)
    assert "rank 1 has not answered" in (run.wait(200).folder / "run.log").read_text()
    assert run.restarts == 1 and set(run.metrics()["ranks"]) == {2}
    assert run.scores["valid"]["wer"] < 30


@pytest.mark.gpu
def test_a_gpu_that_runs_out_of_memory_gives_a_budget(launch):
    class Greedy(toys.Frames):
        def forward(self, inputs, lengths):
            whole = torch.cuda.get_device_properties(inputs.device).total_memory
            torch.empty(whole * inputs[..., 0].numel() // 150, dtype=torch.uint8, device="cuda")
            return super().forward(inputs, lengths)

    with pytest.raises(wb.WorkbenchError, match=r"out of memory in the dry run.*batching\.budget"):
        launch(model=Greedy).wait()
