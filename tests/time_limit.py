"""A pytest plugin that ends a test that hangs, with a traceback, and every process that it left.

A test's setup, its call and its teardown each get the limit, and so does each cell of a notebook.
pytest-timeout would leave the processes, and a teardown that follows a failure without a limit.
"""

import contextlib
import faulthandler
import os
import signal
import sys

import fork_server
import psutil
import pytest

_STDERR = pytest.StashKey[int]()
_HUNG_FILE = pytest.StashKey[object]()
#: Code that is stuck in C runs no signal handler. So many seconds later, pytest itself is ended.
_GRACE_SECONDS = 60


def pytest_addoption(parser):
    parser.addoption(
        "--time-limit",
        type=float,
        default=600,
        metavar="SECONDS",
        help="for each test, setup and teardown (default: 600; 0 for none)",
    )


def pytest_configure(config):
    config.stash[_STDERR] = os.dup(2)  # which is not captured at this point
    if sys.platform == "linux":  # so that a detached run is found too
        fork_server.adopt_orphans()


def pytest_enter_pdb():
    _cancel()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    if item.config.stash.get(_HUNG_FILE, None) == item.path:
        pytest.skip("a test of this file hung, and the processes of its fixtures were ended")
    with _limited(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with _limited(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    with _limited(item):
        return (yield)


@contextlib.contextmanager
def _limited(item):
    seconds, stash = item.config.getoption("--time-limit"), item.config.stash

    def expire(*_):
        __tracebackhide__ = True
        faulthandler.dump_traceback(2)  # of every thread
        ended = _end_descendants()
        if ended:
            stash[_HUNG_FILE] = item.path
        pytest.fail(f"still running after {seconds:g} s (--time-limit); ended {ended} processes")

    if seconds:
        last = 2 * seconds + _GRACE_SECONDS
        faulthandler.dump_traceback_later(last, exit=True, file=stash[_STDERR])
        if os.name == "posix":
            signal.signal(signal.SIGALRM, expire)
            signal.setitimer(signal.ITIMER_REAL, seconds, seconds)  # a `finally` may hang too
    try:
        yield
    finally:
        _cancel()


def _cancel():
    faulthandler.cancel_dump_traceback_later()
    if os.name == "posix":
        signal.setitimer(signal.ITIMER_REAL, 0)


def _end_descendants():
    """Returns how many there were. It looks again, since a supervisor may restart its ranks."""
    ended = set()
    while found := set(psutil.Process().children(recursive=True)) - ended:
        for process in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        ended |= found
    return len(ended)
