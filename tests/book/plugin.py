"""A pytest plugin that adds checks to each notebook under nbval, as cells that no reader sees."""

import functools
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell
from nbval.plugin import IPyNbCell, IPyNbFile

TESTS = str(Path(__file__).parents[1])


def pytest_addoption(parser):
    parser.addoption(
        "--every-corpus",
        action="store_true",
        help="run each notebook on every corpus that it takes, instead of on a few",
    )


def in_kernel(call):
    """The code of a cell that calls a function of `in_kernel.py`."""
    return (
        f"import sys as _sys; _sys.path.append({TESTS!r})\n"
        "from book import in_kernel as _checks; _sys.path.pop()\n"
        f"_checks.{call}"
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if isinstance(collector, IPyNbFile) and report.passed:

        def cell(name, call):
            code, options = new_code_cell(in_kernel(call)), defaultdict(bool)
            return IPyNbCell.from_parent(
                collector, name=name, cell_num=len(cells), cell=code, options=options
            )

        # A launch warns of other runs in its folder, so no two notebooks share one.
        folder = tempfile.mkdtemp(prefix="notebook-")
        collector.config.add_cleanup(functools.partial(shutil.rmtree, folder, ignore_errors=True))
        cells = report.result
        report.result = [
            cell("Start", f"start({folder!r})"),
            *cells,
            cell("Controls", "check_controls()"),
            cell("Claims", f"check_claims({collector.path.stem!r})"),
        ]
    return report
