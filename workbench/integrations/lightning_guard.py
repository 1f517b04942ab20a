"""Refusing what Lightning would do wrong with a sampler that has no adapter.

Lightning tells a batch sampler nothing of a resume within an epoch. It only warns, and then trains
on the epoch's start again in place of its end. So that warning is made an error.
"""

import contextlib
import signal
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from workbench.errors import WorkbenchError
from workbench.loading.sampler import PlanSampler

_WARNING = "You're resuming from a checkpoint that ended before the epoch ended"
_USE_ADAPTER = "wrap the DataLoader in wb.integrations.LightningLoader"


def lightning_is_running() -> bool:
    """A Lightning Trainer handles SIGTERM for as long as its loops run."""
    package = type(signal.getsignal(signal.SIGTERM)).__module__.partition(".")[0]
    return package in ("lightning", "pytorch_lightning")


class LightningGuard:
    def __init__(self) -> None:
        #: Whether the sampler is in the middle of a pass.
        self.in_pass = False
        self._started = False
        self._listener: Callable[..., None] | None = None
        self._usual: Any = None

    @contextlib.contextmanager
    def setting_epoch(self, sampler: PlanSampler, epoch: int) -> Iterator[None]:
        if self.in_pass and not self._started and epoch != sampler.epoch:
            raise WorkbenchError(
                f"Lightning starts at epoch {epoch}, but the DataLoader's workers are reading "
                f"epoch {sampler.epoch} already; {_USE_ADAPTER}"
            )
        self._started, told = True, len(sampler)
        yield
        if len(sampler) != told:
            raise WorkbenchError(
                f"epoch {epoch} has {len(sampler):,} steps, but Lightning takes every epoch to "
                f"have {told:,}; {_USE_ADAPTER}, or pass Sampler(..., epochs=max_epochs)"
            )
        self._listen()

    def stop_listening(self) -> None:
        """Once the sampler is used again, Lightning is past the point where it warns."""
        if warnings.showwarning is self._listener:
            warnings.showwarning = self._usual
        self._listener = self._usual = None

    def _listen(self) -> None:
        self.stop_listening()
        usual = warnings.showwarning

        def listener(message: Warning | str, *place: Any, **more: Any) -> None:
            if self._listener is listener and str(message).startswith(_WARNING):
                self.stop_listening()
                raise WorkbenchError(
                    "this checkpoint is from within an epoch and holds no position in it, so "
                    "Lightning would repeat the epoch's start. Resume from the end of an epoch, "
                    f"and {_USE_ADAPTER}, whose checkpoints resume at any step"
                )
            usual(message, *place, **more)

        warnings.filterwarnings("always", _WARNING)
        self._usual = usual
        self._listener = warnings.showwarning = listener
