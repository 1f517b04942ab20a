"""Refusing the epochs that Lightning would cut short or partly repeat."""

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


class ResumeWarning:
    """Makes an error of Lightning's warning that it resumes within an epoch without a position.

    It tells the DataLoader nothing, and would train on the epoch's start again in place of its
    end. The warning comes after it sets the epoch, and before it takes a batch.
    """

    def __init__(self, way_out: str) -> None:
        self._way_out = way_out
        self._listener: Callable[..., None] | None = None
        self._usual: Any = None

    def listen(self) -> None:
        self.stop_listening()
        usual = warnings.showwarning

        def listener(message: Warning | str, *place: Any, **more: Any) -> None:
            if self._listener is listener and str(message).startswith(_WARNING):
                self.stop_listening()
                raise WorkbenchError(
                    "Lightning resumes within an epoch but has restored no position in it, so it "
                    f"would repeat the epoch's start. {self._way_out}"
                )
            usual(message, *place, **more)

        warnings.filterwarnings("always", _WARNING)
        self._usual = usual
        self._listener = warnings.showwarning = listener

    def stop_listening(self) -> None:
        if warnings.showwarning is self._listener:
            warnings.showwarning = self._usual
        self._listener = self._usual = None


class SamplerGuard(ResumeWarning):
    """For a sampler without an adapter."""

    def __init__(self) -> None:
        super().__init__(
            f"Resume from the end of an epoch, and {_USE_ADAPTER}, whose checkpoints resume at "
            "any step"
        )
        #: Whether the sampler is in the middle of a pass.
        self.in_pass = False
        self._started = False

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
        self.listen()
