"""A local training from start to end: its folder's lock, its supervisor and its status."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from workbench.errors import RankError, WorkbenchError, warnings_to
from workbench.launching.scratch import Scratch
from workbench.launching.supervisor import Supervisor
from workbench.progress import say
from workbench.runs.claim import Claim, FolderLost
from workbench.runs.folder import RunFolder, RunIdentity
from workbench.runs.records import Record

READY = "ready"
#: The exit code of a run that has no folder left to say how it ended.
FOLDER_LOST = 3


def supervise(
    supervisor: Supervisor, folder: RunFolder, identity: RunIdentity, on_ready: Callable[[], None]
) -> bool:
    """Returns whether the run finished. `on_ready` is called once the folder is this run's."""
    with folder.locked():
        claim = supervisor.claim = Claim(folder, nproc=supervisor.nproc, restarts=0)
        folder.take(identity)
        claim.report("running")
        on_ready()
        try:
            finished = supervisor.run(identity.config.stall_seconds, identity.config.max_restarts)
        except WorkbenchError as error:
            claim.require()  # any other error only follows from that
            crash, saved = supervisor.crash, what_is_saved(folder)
            failure = type(error)(error, f". {saved}" if saved else "")
            if crash:
                failure = RankError(crash.report(saved))
            claim.report_failure(str(failure), crash)
            raise failure from None
        claim.report("finished" if finished else "stopped")
        folder.stop.unlink(missing_ok=True)
        return bool(finished)


def what_is_saved(folder: RunFolder) -> str:
    step = max(folder.checkpoints(), default=0)
    return f"The run is saved up to update {step:,}." if step else ""


@contextlib.contextmanager
def stop_on_signals(supervisor: Supervisor) -> Iterator[list[int]]:
    """A signal asks for a checkpoint, and a second Ctrl-C ends at once. Yields those that came."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        again = number == signal.SIGINT and number in received
        (supervisor.kill if again else supervisor.stop).set()
        received.append(number)

    with contextlib.ExitStack() as stack:
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield received


def main(scratch: Scratch, nproc: int, detached: bool) -> None:
    """The process behind `launch`.

    It starts the ranks at once, and waits for a byte on stdin to say that the job is written. It
    answers with one line: READY, or an error's record.
    """
    supervisor, ready = Supervisor(nproc, scratch), threading.Event()

    def follow_launcher() -> None:
        os.read(0, 1)  # returns when the launcher dies
        supervisor.stop.set()

    def on_ready() -> None:
        scratch.write("log", folder.log)
        with folder.log.open("ab"):  # so that a failure is still the launcher's to hear
            print(READY, flush=True)
        scratch.redirect_output()
        print(summary, flush=True)
        ready.set()

    try:
        with supervisor:
            if not os.read(0, 1):
                return
            folder, identity, summary = scratch.read("identity")
            if not detached:
                threading.Thread(target=follow_launcher, daemon=True).start()
            log_warnings = warnings_to(lambda warning: say(f"warning: {warning}"))
            with stop_on_signals(supervisor), log_warnings:
                supervise(supervisor, folder, identity, on_ready)
    except WorkbenchError as error:
        message = str(error) if ready.is_set() else Record.of("error", error).to_line().decode()
        print(message, file=sys.stderr)
        sys.exit(FOLDER_LOST if isinstance(error, FolderLost) else 1)


if __name__ == "__main__":
    main(Scratch(Path(sys.argv[1])), int(sys.argv[2]), sys.argv[3] == "detached")
