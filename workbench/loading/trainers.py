"""The Lightning Trainers that are running. They tell a loader neither their stage nor a resume."""

import gc
import signal
import sys
import threading
from typing import Any

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def running_trainers() -> list[Any]:
    """On the main thread, a Trainer handles SIGTERM for as long as its loops run."""
    if on_main_thread():
        handler: Any = signal.getsignal(signal.SIGTERM)
        if not type(handler).__module__.startswith(_PACKAGES):
            return []
        return [handler.signal_handlers[0].__self__.trainer]
    # On another thread it leaves no trace, so it takes a search of all objects.
    kinds = [sys.modules[name].loops._FitLoop for name in _PACKAGES if name in sys.modules]
    loops = [one for kind in kinds for one in gc.get_referrers(kind) if type(one) is kind]
    built = [loop.trainer for loop in loops if hasattr(getattr(loop, "trainer", None), "state")]
    return [trainer for trainer in built if trainer.state.status == "running"]


def loaders_in_fit(trainer: Any) -> list[Any]:
    """Those of the training or the validation that `fit` is at. Other loops take every batch."""
    if trainer.state.fn != "fit":
        return []
    combined = getattr(trainer._active_loop, "_combined_loader", None)
    return [] if combined is None else list(combined.flattened)
