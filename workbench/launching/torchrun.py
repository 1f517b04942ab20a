"""One rank's process under torchrun. With no supervisor, the ranks watch each other."""

import contextlib
import datetime
import os
import pickle
import secrets
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import cloudpickle
import msgspec

from workbench.config.schema import Config
from workbench.errors import RankError, WorkbenchError, cause_of, some
from workbench.launching.interfaces import interface_settings
from workbench.launching.watchdog import Watchdog
from workbench.launching.worker import work
from workbench.loading.workers import end_workers
from workbench.preparing.job import BaseJob, Job
from workbench.runs.claim import Claim
from workbench.runs.pulse import SLOW_SECONDS, Beat, Watch
from workbench.runs.records import Crash

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store

_JOINING_SECONDS = 600
#: Ranks read each other's beats only once their own work has stood still for so many.
_STILL_BEATS = 5


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR"))


def join_torchrun(prepare: Callable[[], BaseJob]) -> tuple[Any, bool]:
    """Rank 0 prepares the job and holds its folder. Returns the result, and whether this is it."""
    peers = _Peers(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    watchdog = peers.watchdog
    from workbench.training.group import joined

    with contextlib.ExitStack() as stack:
        group = stack.enter_context(joined(peers.meet(), watchdog.pulse))
        stack.callback(end_workers)
        lock = stack.enter_context(contextlib.ExitStack())
        stack.enter_context(peers.watching())
        payload = None
        if not group.rank:
            watchdog.pulse.at("the reading of the data", 24 * SLOW_SECONDS)
            try:
                job = prepare()
                if isinstance(job, Job):
                    summary = job.summary(group.size)
                    lock.enter_context(job.folder.locked(10))
                    job.folder.take(job.identity)
                    peers.claim = Claim(job.folder, nproc=group.size)
                    peers.report("running")
                    print(summary, flush=True)
                payload = cloudpickle.dumps(job.for_ranks())
            except WorkbenchError as error:
                payload = cloudpickle.dumps(error)
        job = pickle.loads(group.share(payload))
        if isinstance(job, WorkbenchError):
            raise job
        peers.stall_seconds = job.config.stall_seconds
        result = work(job, group, watchdog, supervised=False)
        peers.report("finished" if result else "stopped")
        group.total([0])  # a rank whose beats ended while rank 0 saves would count as stalled
        return result, not group.rank


class _Peers:
    """The other ranks, as torchrun's store shows them."""

    def __init__(self, rank: int, size: int) -> None:
        self._rank, self._size = rank, size
        self.watchdog = Watchdog(rank, self._post, self._conclude)
        self.stall_seconds = Config().stall_seconds
        #: Rank 0's, once it holds the run's folder.
        self.claim: Claim | None = None
        self._watch, self._last, self._still = Watch(size), Beat(), 0

    def meet(self) -> "Store":
        """A store whose keys no earlier start of the ranks has used. Sets their interface too."""
        from torch.distributed import PrefixStore, TCPStore  # type: ignore[attr-defined]
        from torch.distributed.rendezvous import rendezvous

        patience = datetime.timedelta(seconds=_JOINING_SECONDS)
        base, _, _ = next(rendezvous("env://", self._rank, self._size, timeout=patience))
        prefix = f"workbench/{agree_on_name(base, self._rank, self._size, self._pause)}"
        # A connection of its own, since the other blocks while the main thread waits on it.
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        own = TCPStore(*address, timeout=datetime.timedelta(seconds=10))
        self._store = PrefixStore(f"{prefix}/beats", own)
        self._publish(Beat())
        self.watchdog.start()
        store = PrefixStore(prefix, base)
        for name, value in interface_settings(store, self._rank, self._size, *address).items():
            os.environ.setdefault(name, value)
        return store

    def _pause(self) -> None:
        if self.watchdog.stop.wait(0.05):
            sys.exit(128 + signal.SIGTERM)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """An error is made known to the other ranks, unless it only follows from one of theirs."""
        try:
            yield
        except BaseException as error:
            self.watchdog.close()
            reason = f"rank {self._rank} failed: {cause_of(error)}"
            if isinstance(error, WorkbenchError):
                self._fail(reason)
            elif earlier := _first_end(self._beats()):
                self._fail(earlier)
                raise RankError(earlier) from None
            else:
                self._fail(reason, Crash.of(error, self._rank))
            raise
        self.watchdog.close()

    def report(self, state: str) -> None:
        if self.claim:
            self.claim.report(state)

    def _fail(self, reason: str, crash: Crash | None = None) -> None:
        if self.claim:
            self.claim.report_failure(crash.report() if crash else reason, crash)
        self._publish(Beat(ended=reason.encode(errors="replace").decode()))

    def _publish(self, beat: Beat) -> None:
        with contextlib.suppress(OSError, RuntimeError):  # which shows as silence
            self._store.set(str(self._rank), msgspec.json.encode(beat).decode())

    def _beats(self) -> list[Beat | None]:
        keys = [str(rank) for rank in range(self._size)]
        with contextlib.suppress(OSError, RuntimeError):
            if self._store.check(keys):
                return [Beat.decode(text) for text in self._store.multi_get(keys)]
        return [None] * self._size

    def _conclude(self, reason: str | None) -> int:
        if reason is None:
            self.report("stopped")
            self._publish(Beat(ended="rank 0 was stopped"))
            return 128 + signal.SIGTERM
        print(f"error: {reason}", file=sys.stderr)
        self._fail(reason)
        return 1

    def _post(self, beat: Beat) -> str | None:
        self._publish(beat)
        if beat.steps == self._last.steps:
            self._still += 1
        else:
            self._still = 0
        self._last = beat
        if self._still < _STILL_BEATS:
            self._watch = Watch(self._size)
            return None
        beats = self._beats()
        beats[self._rank] = beat
        self._watch.see(beats)
        return _first_end(beats) or self._watch.stall(self.stall_seconds)


def _first_end(beats: list[Beat | None]) -> str | None:
    return next((beat.ended for beat in beats if beat and beat.ended), None)


def agree_on_name(store: "Store", rank: int, size: int, pause: Callable[[], object]) -> str:
    """A name for this start of the ranks, though the store still holds the keys of earlier ones.

    torchrun's count of restarts cannot serve, since each machine keeps its own. So every rank asks
    under a new random key, and rank 0 answers all that ask until each has confirmed.
    """
    own, deadline = secrets.token_hex(8), time.monotonic() + _JOINING_SECONDS

    def wait_for(ranks: list[int]) -> None:
        if time.monotonic() > deadline:
            raise RankError(f"rank {some(ranks)} did not join within {_JOINING_SECONDS} s")
        pause()

    if rank:
        store.set(f"workbench/asking/{rank}", own)
        while not store.check([f"workbench/answer/{own}"]):
            wait_for([0])
        name = store.get(f"workbench/answer/{own}").decode()
        store.set(f"workbench/{name}/joined/{rank}", "")
        return name
    missing = list(range(1, size))
    while True:
        missing = [one for one in missing if not store.check([f"workbench/{own}/joined/{one}"])]
        if not missing:
            return own
        for key in (f"workbench/asking/{one}" for one in missing):
            if store.check([key]):
                store.set(f"workbench/answer/{store.get(key).decode()}", own)
        wait_for(missing)
