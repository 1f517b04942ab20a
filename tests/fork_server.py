"""Starts the tests' ranks, supervisors and kernels as forks of a process that has imported torch.

Importing torch takes most of a short run's time. After `install`, `subprocess.Popen` hands the
commands in `_COMMAND` to a server. The new process is the caller's own child, with the arguments,
environment, folder, streams, session and limits that it would have had, and it imports `workbench`
afresh. Any other command starts as usual, and so does everything outside Linux.
"""

import ctypes
import gc
import importlib
import inspect
import io
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import types
from multiprocessing.connection import Connection

_COMMAND = re.compile(r"(-P )?-m (workbench(\.[\w.]+)?|ipykernel_launcher)( |$)")
_RANK = "workbench.launching.worker"
_IMPORTED = ["torch._dynamo", "cloudpickle", "filelock", "msgspec", "soundfile", "soxr", "yaml"]
#: Python, torch or a library below them reads these variables once, so a server has fixed them.
_READ_AT_START = re.compile(
    r"PYTHON(?!PATH)|(PY)?TORCH(?!INDUCTOR_CACHE)|CUDA|ATEN_|OMP_|MKL_|OPENBLAS_|NPY_|TQDM_"
    r"|LD_|LANG|LC_|TMPDIR|TZ"
)
#: The arguments of Popen that a fork does not honour.
_UNSUPPORTED = ("shell", "executable", "preexec_fn", "pass_fds", "uid", "gid", "gids")
_PR_SET_CHILD_SUBREAPER = 36

_start_afresh = subprocess.Popen._execute_child
_lock = threading.Lock()
#: The connection to this process's server for each `_fixed_settings`.
_servers = {}


def install():
    if sys.platform == "linux":
        adopt_orphans()
        subprocess.Popen._execute_child = _start


def uninstall():
    subprocess.Popen._execute_child = _start_afresh


if sys.platform == "linux":
    os.register_at_fork(after_in_child=uninstall)  # a data worker could not adopt a server's forks


def adopt_orphans():
    """From now on, a descendant whose parent ends becomes a child of this process."""
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("this process cannot become a subreaper")


def _start(process, *arguments):
    call = inspect.signature(_start_afresh).bind(process, *arguments).arguments
    if not _can_fork(call):
        return _start_afresh(process, *arguments)
    request = _request(call)
    given = [call["p2cread"], call["c2pwrite"], call["errwrite"]]
    streams = [own if fd == -1 else fd for own, fd in enumerate(given)]
    with _lock:
        server = _server_for(request.environment)
        try:
            server.send(request)
            with socket.socket(fileno=os.dup(server.fileno())) as channel:
                socket.send_fds(channel, [b"."], streams)
            process.pid = server.recv()
        except BaseException:  # or its late answer would be taken for the next one
            server.close()
            raise
    process._child_created = True
    pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
    return process._close_pipe_fds(*(call[name] for name in pipes))


def _can_fork(call):
    if not isinstance(call["args"], list | tuple) or any(call[name] for name in _UNSUPPORTED):
        return False
    program, *words = map(os.fsdecode, call["args"])
    plain = call["umask"] == call["process_group"] == -1 and os.path.isdir(call["cwd"] or ".")
    return plain and program == sys.executable and _COMMAND.match(" ".join(words))


def _request(call):
    """The command, and all that a child would inherit."""
    import resource

    environment = os.environ if call["env"] is None else call["env"]
    limits = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
    ignored = {one for one in signal.valid_signals() if signal.getsignal(one) == signal.SIG_IGN}
    with open("/proc/self/status") as status:
        umask = int(re.search(r"Umask:\s*(\d+)", status.read())[1], 8)
    return types.SimpleNamespace(
        words=[os.fsdecode(word) for word in call["args"][1:]],
        environment={os.fsdecode(k): os.fsdecode(v) for k, v in environment.items()},
        folder=os.path.abspath(call["cwd"] or "."),
        group=None if call["start_new_session"] else os.getpgrp(),
        ignored=ignored,
        limits={limit: resource.getrlimit(limit) for limit in limits},
        cores=os.sched_getaffinity(0),
        umask=umask,
    )


def _fixed_settings(environment):
    return frozenset(item for item in environment.items() if _READ_AT_START.match(item[0]))


def _server_for(environment):
    from workbench.launching.supervisor import RANK_ENVIRONMENT

    settings = _fixed_settings(environment)
    server = _servers.get(settings)
    if server is None or server.closed or server.poll():  # an idle server is readable once dead
        ours, theirs = socket.socketpair()
        environment = RANK_ENVIRONMENT | environment | {"PYTHONPATH": os.path.dirname(__file__)}
        command = [sys.executable, "-P", "-c", "import fork_server; fork_server.main()"]
        streams = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
        with theirs:
            os.posix_spawn(sys.executable, command, environment, file_actions=streams)
        server = _servers[settings] = Connection(ours.detach())
    return server


def main():
    """Runs in a server, and goes on in each process that it starts."""
    import runpy

    del sys.path[0]  # the tests' folder
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # as Popen does, and posix_spawn does not
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    for name in _IMPORTED:
        importlib.import_module(name)
    gc.freeze()
    request = _serve(Connection(os.dup(0)))
    # A supervisor or a kernel needs a server too, forked before anything has run in it.
    while _RANK not in request.words:
        ours, theirs = (Connection(end.detach()) for end in socket.socketpair())
        if os.fork():
            theirs.close()
            _servers[_fixed_settings(request.environment)] = ours
            install()
            break
        ours.close()
        request = _serve(theirs)
    runpy._run_module_as_main(_become(request))


def _serve(caller):
    """Returns a request, in the process made for it. The server itself ends with its caller."""
    with open(os.devnull, "r+b") as nothing:
        for stream in range(3):  # it must not keep the caller's pipes open
            os.dup2(nothing.fileno(), stream)
    while True:
        try:
            request = caller.recv()
            with socket.socket(fileno=os.dup(caller.fileno())) as channel:
                _, streams, _, _ = socket.recv_fds(channel, 1, 3)
        except (EOFError, OSError):
            os._exit(0)
        pid = _fork_orphan(request.group)
        if not pid:
            break
        for stream in streams:
            os.close(stream)
        caller.send(pid)
    caller.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    return request


def _fork_orphan(group):
    """Like `os.fork`, but the caller adopts the child. With no `group`, it gets a new session."""
    reading, writing = os.pipe()
    middle = os.fork()
    if not middle:
        first_parent = os.getpid()
        if os.fork():
            os._exit(0)
        while os.getppid() == first_parent:  # until it is adopted
            time.sleep(0.001)
        if group is None:
            os.setsid()
        else:
            os.setpgid(0, group)
        os.write(writing, str(os.getpid()).encode())
    os.close(writing)
    with open(reading) as answer:
        if not middle:
            return 0
        os.waitpid(middle, 0)
        return int(answer.read())


def _become(request):
    """Take on the state of a new interpreter. Returns the module to run."""
    import resource

    import numpy as np
    import torch

    os.environ.clear()
    os.environ.update(request.environment)
    os.chdir(request.folder)
    os.umask(request.umask)
    os.sched_setaffinity(0, request.cores)
    for limit, values in request.limits.items():
        resource.setrlimit(limit, values)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in request.ignored:
        signal.signal(number, signal.SIG_IGN)

    sys.stdin = sys.__stdin__ = _reopened(sys.stdin)
    sys.stdout = sys.__stdout__ = _reopened(sys.stdout)
    sys.stderr = sys.__stderr__ = _reopened(sys.stderr)
    module, *arguments = request.words[request.words.index("-m") + 1 :]
    sys.argv = ["-m", *arguments]
    folders = filter(None, request.environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:] = dict.fromkeys([*map(os.path.abspath, folders), *sys.path])
    if request.words[0] != "-P":  # even if it is there already, since a kernel removes this one
        sys.path.insert(0, request.folder)
    importlib.invalidate_caches()
    del sys.modules["__main__"].fork_server

    np.random.seed()  # noqa: NPY002 (or all forks would draw the same numbers)
    torch.default_generator.seed()
    gc.enable()
    return module


def _reopened(old):
    """A standard stream remembers whether its file was a terminal, and whether it could seek."""
    number = old.fileno()
    unbuffered = old.write_through and number > 0
    file = open(number, old.mode + "b", 0 if unbuffered else -1, closefd=False)  # noqa: SIM115
    by_line = not unbuffered and (number == 2 or file.isatty())
    new = io.TextIOWrapper(file, old.encoding, old.errors, "\n", by_line, old.write_through)
    new.mode = old.mode
    return new
