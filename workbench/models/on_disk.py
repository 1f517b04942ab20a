"""A model's files as they are on disk, from which ranks import them. A kernel may hold others."""

import contextlib
import json
import os
import pickle
import subprocess
import sys
import time
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

import cloudpickle

from workbench.models.fingerprint import Fingerprint
from workbench.models.function_source import nested

_IMPORTED_AT = time.time()


def fingerprint_for_ranks(model: Any, all_fields: bool = False) -> dict[str, Any]:
    """The `Fingerprint.record` of the model as a new process gets it."""
    here = Fingerprint(model, all_fields)
    # A file that is moved into place keeps its mtime, and a kernel may have imported it long ago.
    times = [max(os.path.getmtime(file), os.path.getctime(file)) for file in here.modules]
    in_kernel = hasattr(sys, "ps1")
    if not any(in_kernel or changed > _IMPORTED_AT for changed in times):
        return here.record
    known = {one.key: one.syntax for one in here.functions}
    command = [sys.executable, "-P", "-m", __name__]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    try:
        given = cloudpickle.dumps((model, all_fields, known))
        done = subprocess.run(command, input=given, env=env, capture_output=True, check=True)
    except (TypeError, pickle.PicklingError, subprocess.CalledProcessError):
        return here.record  # a rank will fail in the same way, and report it
    return dict(json.loads(done.stdout.splitlines()[-1]))


def outdated_modules(fingerprint: Fingerprint) -> list[str]:
    """Those whose functions in this process are not the ones that their files define."""
    outdated = []
    for file, module in fingerprint.modules.items():
        loader = module.__loader__
        if type(loader) is not SourceFileLoader:
            continue
        on_disk: list[CodeType] = []
        with contextlib.suppress(SyntaxError):
            on_disk += nested(loader.source_to_code(loader.get_data(file), file))
        in_memory = [one.code for one in fingerprint.functions if one.code.co_filename == file]
        if any(code not in on_disk for code in in_memory):
            outdated.append(module.__name__)
    return sorted(outdated)


if __name__ == "__main__":
    record = Fingerprint(*pickle.load(sys.stdin.buffer)).record
    print("\n" + json.dumps(record))  # after anything that the user's files have printed
