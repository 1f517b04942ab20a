"""Signs of life from each rank, and telling a stall from slow work."""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType

import msgspec

from workbench.errors import some

#: What one step of slow work, such as a batch of validation or a compilation, may take on top.
SLOW_SECONDS = 3600.0
_COMPILERS = (
    *("torch._dynamo.convert_frame", "torch._inductor.compile_fx"),
    *("torch.utils.cpp_extension", "triton.compiler.compiler"),
)
#: A watcher that was itself suspended for longer counts no more than this.
_LONGEST_GAP = 2.0
_STARTING_SECONDS = 120


class Beat(msgspec.Struct, frozen=True):
    #: Rises for as long as the process runs at all.
    number: int = 0
    #: Rises with each step of its work.
    steps: int = 0
    place: str = "its start"
    #: The line that it is at, once a step has taken a while.
    line: str = ""
    extra_seconds: float = SLOW_SECONDS
    waiting: bool = False
    #: The share of the work at this place that is done, where that is told.
    share: float = 0.0
    #: Why it has given up, if it has.
    ended: str = ""

    @classmethod
    def decode(cls, text: bytes) -> "Beat | None":
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:  # it is not there yet, or half written
            return None


class Pulse:
    """A rank's main thread says here what it is doing, and another thread takes its `beat`."""

    def __init__(self) -> None:
        self._steps, self._place, self._extra = 0, Beat().place, SLOW_SECONDS
        self._waiting, self._share, self._last = False, 0.0, Beat()
        self.ended = ""

    def at(self, place: str, extra_seconds: float = 0.0) -> None:
        self._place, self._extra, self._share = place, extra_seconds, 0.0
        self._steps += 1

    def advance(self, share: float = 0.0) -> None:
        self._share = share
        self._steps += 1

    @contextlib.contextmanager
    def waiting(self, for_others: bool = True) -> Iterator[None]:
        """A rank that waits for others is not the one that holds them up."""
        self._waiting = for_others
        try:
            yield
        finally:
            self._waiting = False

    def beat(self) -> Beat:
        steps, line, extra = self._steps, "", self._extra
        if steps == self._last.steps:
            stacks = sys._current_frames()
            line = _own_line(stacks[threading.main_thread().ident or 0])
            frames = (frame for top in stacks.values() for frame, _ in traceback.walk_stack(top))
            if any(frame.f_globals.get("__name__") in _COMPILERS for frame in frames):
                extra = max(extra, SLOW_SECONDS)
        number, state = self._last.number + 1, (self._waiting, self._share, self.ended)
        self._last = Beat(number, steps, self._place, line, extra, *state)
        return self._last


def _own_line(top: FrameType) -> str:
    """The innermost line that is not torch's or Python's."""
    for frame, number in traceback.walk_stack(top):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package != "torch" and package not in sys.stdlib_module_names:
            code = frame.f_code
            return f"{Path(code.co_filename).name[-60:]}, line {number}, in {code.co_name[:60]}"
    return ""


class Watch:
    """A run has stalled if a rank falls silent, or if no rank gets any further."""

    def __init__(self, ranks: int) -> None:
        self._beats = [Beat()] * ranks
        #: The seconds since each rank's last beat, and since any rank's last step.
        self._silent = [0.0] * ranks
        self._still, self._time = 0.0, time.monotonic()

    def see(self, beats: Sequence[Beat | None]) -> None:
        before, self._time = self._time, time.monotonic()
        gap = min(self._time - before, _LONGEST_GAP)
        self._still += gap
        for rank, (old, new) in enumerate(zip(self._beats, beats, strict=True)):
            new = new or old
            self._beats[rank] = new
            if new.number == old.number:
                self._silent[rank] += gap
            else:
                self._silent[rank] = 0
            # The end of a compilation is a step too.
            if (new.steps, new.extra_seconds) != (old.steps, old.extra_seconds):
                self._still = 0

    def is_silent(self, rank: int, seconds: float) -> bool:
        # Importing torch can keep a rank's other threads from running. Work begins once all have.
        begun = any(beat.steps for beat in self._beats)
        return self._silent[rank] > seconds + (0 if begun else _STARTING_SECONDS)

    def stall(self, seconds: float | None) -> str | None:
        """Which ranks have held the run up for so long, and where they stand."""
        if seconds is None:
            return None
        return some(self._silent_ranks(seconds) or self._stuck_ranks(seconds), most=4) or None

    def _silent_ranks(self, seconds: float) -> list[str]:
        return [
            f"rank {rank} has not answered for {self._silent[rank]:.0f} s, since {beat.place}"
            for rank, beat in enumerate(self._beats)
            if self.is_silent(rank, seconds)
        ]

    def _stuck_ranks(self, seconds: float) -> list[str]:
        if max(self._silent) > min(seconds, 10) / 2:  # one is about to be named as silent
            return []
        beats = dict(enumerate(self._beats))
        busy = {rank: beat for rank, beat in beats.items() if not beat.waiting} or beats
        if self._still <= seconds + max(beat.extra_seconds for beat in busy.values()):
            return []
        return [
            f"rank {rank} has stood for {self._still:.0f} s in {beat.place}"
            + (f" ({beat.line})" if beat.line else "")
            for rank, beat in busy.items()
        ]
