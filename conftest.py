"""Settings shared by the unit tests and the notebooks."""

import functools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import fork_server
import pytest
from hypothesis import settings

ROOT = Path(__file__).parent

pytest_plugins = ["kernel_sockets", "book.plugin", "quick", "time_limit"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--fresh-interpreters",
        action="store_true",
        help="start every rank and kernel as a user's would start, and not from a fork server",
    )


def pytest_configure(config):
    # A shell's background job starts with SIGINT ignored, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # An absolute path, so that the notebooks also pass when pytest starts in a subfolder.
    config.option.nbval_sanitize_with = str(ROOT / "tests" / "nbval.cfg")
    # Indexes stay out of the user's own cache.
    os.environ["WORKBENCH_CACHE"] = cache = tempfile.mkdtemp(prefix="workbench-cache-")
    config.add_cleanup(functools.partial(shutil.rmtree, cache, ignore_errors=True))
    # Tests ask for any number of ranks, and expect a CPU's bits, whatever GPUs the machine has.
    if "gpu" not in config.option.markexpr.replace("not gpu", ""):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # A progress bar appears only on a slow run, and nbval would compare it.
    if config.option.nbval:
        os.environ["TQDM_DISABLE"] = "1"
    else:  # toy models gain nothing from threads, and tests run side by side
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@functools.cache
def hub_is_reachable():
    import huggingface_hub

    try:
        return bool(huggingface_hub.hf_hub_download("openai/whisper-tiny", "config.json"))
    except OSError:
        return False


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    fresh = item.get_closest_marker("fresh_interpreters") or item.get_closest_marker("gpu")
    if fresh or item.config.option.fresh_interpreters or item.config.option.quick:
        fork_server.uninstall()
    else:
        fork_server.install()
    needs_hub = item.get_closest_marker("hub") or item.path.name == "12_fine_tuning.ipynb"
    if needs_hub and not hub_is_reachable():
        pytest.skip("the Hugging Face hub cannot be reached")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device, and pytest -m gpu")


@pytest.fixture(scope="session")
def shared():
    """The folder of real corpora, lengths and manifests, which is not part of the project."""
    folder = Path(os.environ.get("WORKBENCH_TEST_DATA", ROOT.parent / "shared")).resolve()
    if not (folder / "lengths").is_dir():
        pytest.skip("real data is absent; point WORKBENCH_TEST_DATA at it")
    return folder
