"""A pytest plugin for `--quick`, which skips a test when it or a fixture starts a process.

No test needs a mark, so the selection cannot go out of date.
"""

import multiprocessing.util
import sys
import traceback

import pytest

REASON = "starts a process"
_EVENTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn", "os.system"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip the tests that start a process")


def pytest_configure(config):
    if config.getoption("--quick"):
        config.pluginmanager.register(_Guard())


class _Guard:
    def __init__(self):
        self._testing = self._refused = False

        def audit(event, _arguments):  # a method would take thrice as long, at every `id()`
            if event in _EVENTS and self._testing and not _importing():
                self._refuse()

        sys.addaudithook(audit)
        # multiprocessing's "spawn" raises no audit event.
        multiprocessing.util.spawnv_passfds = lambda *_: self._refuse()

    def _refuse(self):
        self._refused = True
        pytest.skip(REASON)

    def pytest_runtest_logstart(self):
        self._testing, self._refused = True, False

    def pytest_runtest_setup(self, item):
        if item.get_closest_marker("browser"):  # a refused Playwright leaves its event loop running
            self._refuse()

    def pytest_runtest_logfinish(self):
        self._testing = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        """The refusal may have been caught, or raised in another thread."""
        report = yield
        if self._refused:
            report.outcome, report.longrepr = "skipped", (__file__, 0, REASON)
        return report


def _importing():
    """A library may ask the system something on import, as ctypes asks ldconfig for a path."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    return "<frozen importlib._bootstrap>" in files
