"""The manual's Slurm script on two hosts, which are network namespaces joined by a cable."""

import contextlib
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch.distributed as dist
import toys
from toys import until

import workbench as wb
from workbench.launching.interfaces import interface_settings
from workbench.runs.folder import RunFolder

PAGE = Path(__file__).parents[2] / "docs/how-to/resume-on-a-cluster.md"
#: Each host's own name is a loopback address, as Debian has it, or even another name for localhost.
HOSTS = [
    "127.0.0.1 localhost node0\n10.0.0.2 node1\n",
    "127.0.0.1 localhost\n127.0.1.1 node1\n10.0.0.1 node0\n",
]
SLURM = {
    "scontrol": """
        case $1 in show) printf 'node0\\nnode1\\n' ;; requeue) ls run/checkpoints > requeued ;; esac
    """,
    "scancel": """
        for node in 0 1; do kill -TERM $(ip netns pids "$CLUSTER-$node"); done
    """,
    "srun": """
        while [[ $1 = --* ]]; do shift; done
        for node in 0 1; do
            SLURMD_NODENAME=node$node ip netns exec "$CLUSTER-$node" unshare --uts --mount sh -c \\
                'hostname $SLURMD_NODENAME && mount --bind $0 /etc/hosts && exec "$@"' \\
                hosts$node "$@" &
        done
        wait
    """,
    "torchrun": f'exec {sys.executable} -m torch.distributed.run "$@"',
}
SLOW_DISK = """
import time, workbench as wb
from unittest import mock
from workbench.runs import checkpoints
def slow_save(*arguments, save=checkpoints.save):
    with mock.patch("workbench.launching.watchdog.STOP_SECONDS", 0):
        time.sleep(1)
    save(*arguments)
checkpoints.save = slow_save
class Dataset:
    def __init__(self, data, is_inference):
        self.corpus = wb.read(data.path)
    def __len__(self):
        return 40
    def __getitem__(self, i):
        time.sleep(0.01)
        return self.corpus.features(i), self.corpus.texts[i]
"""


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def cluster():
    """The start of both namespaces' names. Each also has an interface that leads nowhere."""
    name = f"workbench-{secrets.token_hex(4)}"

    def remove(space):
        for pid in ip(f"netns pids {space}").split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        ip(f"netns delete {space}")

    with contextlib.ExitStack() as stack:
        try:
            for node in (0, 1):
                ip(f"netns add {name}-{node}")
                stack.callback(remove, f"{name}-{node}")
                ip(f"-n {name}-{node} link add eth0 type veth peer name nowhere")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make network namespaces: {getattr(error, 'stderr', error)}")
        ip(f"-n {name}-0 link add eth1 type veth peer name eth2 netns {name}-1")
        for node in (0, 1):
            addresses = {"eth0": f"10.9.{node}.1", f"eth{node + 1}": f"10.0.0.{node + 1}"}
            for interface, address in addresses.items():
                ip(f"-n {name}-{node} address add {address}/24 dev {interface}")
            for interface in ("lo", "nowhere", *addresses):
                ip(f"-n {name}-{node} link set {interface} up")
        yield name


def test_the_slurm_script_trains_on_two_hosts_and_saves_for_longer_than_torchrun_would_wait(
    cluster, tmp_path, put, speech
):
    for name, script in SLURM.items():
        put(f"bin/{name}", f"#!/bin/bash\n{script}").chmod(0o755)
    for node, names in enumerate(HOSTS):
        put(f"hosts{node}", names)
    put("slow_disk.py", SLOW_DISK)
    data = {"dataset": "slow_disk:Dataset", "path": str(speech)}
    toys.write_config(tmp_path / "config.json", data=data, epochs=1000, dry_run=False)
    (script,) = re.findall(r"```bash\n(.*?)```", PAGE.read_text("utf-8"), re.S)
    assert re.search(r"--shutdown-timeout (\d+)", script)[1] == re.search(r"USR1@(\d+)", script)[1]
    script = script.replace("--nproc-per-node 8", "--nproc-per-node 1")
    script = re.sub(r"(?s)EfficientConformer.*runs/small", "config.json --out run", script)
    settings = {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "CLUSTER": cluster,
        "SLURM_NNODES": "2",
        "SLURM_JOB_ID": "7",
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "0",  # in place of torchrun's usual 30 s
    }
    folder, log = RunFolder(tmp_path / "run"), tmp_path / "log"
    with log.open("wb") as file:
        options = {"cwd": tmp_path, "env": os.environ | settings, "stdout": file, "stderr": file}
        job = subprocess.Popen(["bash", "-c", script], **options)
    until(lambda: folder.read_metrics() or job.poll() is not None)
    job.send_signal(signal.SIGUSR1)
    job.wait(120)
    run = wb.Run(folder.path)
    said = log.read_text()
    assert run.state == "stopped" and "stopped after update" in said, said
    assert "[rank1]" not in said and "had not ended" not in said, said
    assert set(run.metrics()["ranks"]) == {2}
    last = folder.checkpoint(run.metrics()["step"].max())
    assert last.name in (tmp_path / "requeued").read_text()


def test_ranks_on_one_machine_listen_on_loopback_whichever_address_they_met_at():
    addresses = [one for own in psutil.net_if_addrs().values() for one in own]
    for host in {one.address for one in addresses if one.family == socket.AF_INET}:
        store = dist.HashStore()
        with socket.create_server((host, 0)) as server, ThreadPoolExecutor(2) as pool:
            meeting = [(store, rank, 2, *server.getsockname()) for rank in (0, 1)]
            for settings in pool.map(lambda one: interface_settings(*one), meeting):
                assert {settings[f"{x}_SOCKET_IFNAME"] for x in ("GLOO", "NCCL")} <= {"lo", "lo0"}
