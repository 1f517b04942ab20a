"""The Trainers of other frameworks that are running.

They tell a loader neither their stage nor a resume, and keep no list of themselves.
"""

import gc
import math
import signal
import sys
from typing import Any

_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")


def instances_of(module: str, name: str) -> list[Any]:
    """Of that class and its subclasses. If the module is imported, this searches all objects."""
    kinds = [getattr(sys.modules[module], name)] if module in sys.modules else []
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    return [one for one in gc.get_referrers(*kinds) if type(one) in kinds] if kinds else []


def lightning_trainers(*, search: bool = True) -> list[Any]:
    """Without `search`, only one that handles SIGTERM, as it mostly does while its loops run."""
    handler: Any = signal.getsignal(signal.SIGTERM)
    if type(handler).__module__.startswith(_LIGHTNING):
        trainer = handler.signal_handlers[0].__self__.trainer
        if _is_running(trainer):  # one that has crashed may have left its handler behind
            return [trainer]
    packages = _LIGHTNING if search else ()
    found = [trainer for package in packages for trainer in instances_of(package, "Trainer")]
    return [trainer for trainer in found if _is_running(trainer)]


def _is_running(trainer: Any) -> bool:
    return hasattr(trainer, "state") and trainer.state.status == "running"


def accelerate_processes() -> int:
    """0 if Accelerate is not in use, and so no transformers Trainer is either."""
    state = sys.modules.get("accelerate.state")
    return int(state.PartialState._shared_state.get("num_processes", 0)) if state else 0


def current_loaders(trainer: Any) -> list[Any]:
    """Those of the loop that a Lightning Trainer is in."""
    combined = getattr(trainer._active_loop, "_combined_loader", None)
    return [] if combined is None else list(combined.flattened)


def resumes_within_epoch(trainer: Any) -> bool:
    """Whether Lightning, as it sets a run's first epoch, counts only some of its batches done."""
    loop, steps = trainer.fit_loop.epoch_loop, trainer.num_training_batches
    is_partial = loop.batch_progress.current.processed not in (0, steps)
    return bool(trainer.training and loop.restarting and is_partial and math.isfinite(steps))
