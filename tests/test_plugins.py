"""The suite's own machinery: the fork server, the time limit and `--quick`."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import fork_server
import pytest
from toys import alive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")

PROBE = """
import json, os, resource, signal, sys, time

state = {
    "arguments": sys.argv,
    "path": sys.path,
    "names": sorted(globals()),
    "folder": os.getcwd(),
    "variables": [os.environ.get(name) for name in ("PROBE", "HOME")],
    "parent": os.getppid(),
    "leads": [os.getsid(0) == os.getpid(), os.getpgrp() == os.getpid()],
    "signals": [repr(signal.getsignal(number)) for number in signal.valid_signals()],
    "files": sorted(os.listdir("/proc/self/fd")),
    "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
    "streams": [(s.encoding, s.errors, s.line_buffering) for s in (sys.stdout, sys.stderr)],
    "input": sys.stdin.readline(),
}
print(json.dumps([os.getpid(), "torch" in sys.modules, state]), flush=True)
print("on stderr", file=sys.stderr)
time.sleep(999) if sys.argv[1] == "wait" else sys.exit(3)
"""


@pytest.mark.parametrize(("ending", "code"), [("exit", 3), ("wait", -signal.SIGTERM)])
def test_a_forked_process_is_like_a_fresh_one(put, tmp_path, ending, code):
    put("workbench/__init__.py", "")
    put("workbench/launching/worker.py", PROBE)
    environment = os.environ | {"PROBE": ending, "PYTHONPATH": str(tmp_path)}
    environment.pop("HOME", None)

    def observe(forked):
        fork_server.install() if forked else fork_server.uninstall()
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "workbench.launching.worker", ending],
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            cwd=tmp_path,
            env=environment,
            start_new_session=ending == "wait",
        ) as process:
            os.write(process.stdin.fileno(), b"an order\n")
            pid, has_torch, state = json.loads(process.stdout.readline())
            assert process.stderr.readline() == b"on stderr\n"
            if ending == "wait":
                os.killpg(process.pid, signal.SIGTERM)
        assert (pid, has_torch, process.returncode) == (process.pid, forked, code)
        return state

    assert observe(forked=True) == observe(forked=False)


def outcomes(folder, *options):
    """Of each test in `folder`, and all that pytest printed."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--verbose", *options],
        cwd=folder,
        env=os.environ
        | {"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    return re.findall(r"::test_(\w+) ([A-Z]+)", done.stdout), done.stdout


HANGS = """
import subprocess, time, pytest

@pytest.fixture
def stuck():
    yield
    time.sleep(999)

def test_hang(stuck):
    subprocess.run("setsid sleep 999 & echo $! > orphan", shell=True)
    with subprocess.Popen(["sleep", "999"]) as process:
        process.wait()

def test_same_file():
    pass
"""


def test_a_hang_fails_with_a_traceback_and_leaves_no_process(put, tmp_path):
    put("test_a.py", HANGS)
    put("test_b.py", "def test_next_file(): pass")
    found, said = outcomes(tmp_path, "-ptime_limit", "--time-limit=2")
    assert found == [
        ("hang", "FAILED"),
        ("hang", "ERROR"),
        ("same_file", "SKIPPED"),
        ("next_file", "PASSED"),
    ]
    assert re.search(r">\s+process.wait\(\)", said) and "still running after 2 s" in said
    assert not alive(int((tmp_path / "orphan").read_text()))


STARTS = """
import multiprocessing, subprocess, threading, pytest

def touch():
    subprocess.run(["touch", "started"])

@pytest.fixture(scope="module")
def server():
    touch()

def test_fixture(server): pass
def test_fixture_again(server): pass

def test_thread():
    (thread := threading.Thread(target=touch)).start()
    thread.join()
    assert False

def test_fork(): multiprocessing.get_context("fork").Process(target=touch).start()
def test_spawn(): multiprocessing.get_context("spawn").Process(target=touch).start()
def test_right(): pass
def test_wrong(): assert False
"""


def test_quick_skips_exactly_the_tests_that_start_a_process(put, tmp_path):
    put("test_a.py", STARTS)
    found, _ = outcomes(tmp_path, "-pquick", "--quick")
    skipped = dict.fromkeys(["fixture", "fixture_again", "thread", "fork", "spawn"], "SKIPPED")
    assert dict(found) == skipped | {"right": "PASSED", "wrong": "FAILED"}
    assert not (tmp_path / "started").exists()
