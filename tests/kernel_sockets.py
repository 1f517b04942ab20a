"""A pytest plugin that puts the tests' Jupyter kernels on Unix sockets.

Over TCP, Jupyter picks five free ports and releases them for the kernel to bind a moment later.
A kernel that starts beside it may pick one of the same, and then one of the two dies.
"""

import os
import tempfile
import uuid

import nbval.kernel
from jupyter_client import KernelManager
from traitlets.config import Config


def own_sockets():
    """The settings of one kernel, whose addresses no other process can be given."""
    if os.name != "posix":
        return Config()
    address = os.path.join(tempfile.gettempdir(), f"kernel-{uuid.uuid4().hex}")
    return Config(KernelManager={"transport": "ipc", "ip": address})


def pytest_configure():
    # nbval has no option for the transport.
    nbval.kernel.KernelManager = lambda **options: KernelManager(config=own_sockets(), **options)
