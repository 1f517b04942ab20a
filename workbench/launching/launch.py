"""`launch`: a training in processes of its own, from a notebook or a script."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from workbench.batching.strategy import Strategy
from workbench.config.load import ConfigLike
from workbench.errors import warn
from workbench.files import PathLike
from workbench.launching.callback import Callback
from workbench.launching.other_runs import still_going_warning
from workbench.launching.run import Run
from workbench.preparing.data_paths import DataLike

if TYPE_CHECKING:
    from workbench.models.custom import ModelLike


def launch(
    config: "ConfigLike | ModelLike",
    *,
    nproc: int = 1,
    train: DataLike | None = None,
    train_target: PathLike | None = None,
    valid: DataLike | None = None,
    valid_target: PathLike | None = None,
    out: PathLike | None = None,
    max_steps: int | None = None,
    mode: str = "training",
    set: Mapping[str, Any] | None = None,
    strategy: Strategy | None = None,
    seed: int | None = None,
    lfr: tuple[int, ...] | None = None,
    model: "ModelLike | None" = None,
    detach: bool = False,
    tensorboard: bool | None = None,
    callback: Callback | None = None,
) -> Run:
    """Start or resume a training, and return its handle once the data is read and checked.

    Args:
        config: a preset's name, a config file or a dict. A model alone is trained under the
            config that it was built from, or else under "tiny-ctc"; one from `pretrained`, under
            the defaults for fine-tuning.
        nproc: the number of ranks, each on a GPU of its own if there are any.
        train, valid: a corpus or a path, in place of the config's.
        out: the run folder. A run that is there resumes. Without it, each launch starts a new
            run in a new folder under ``runs``.
        max_steps: the total number of updates of the run.
        set: dotted config keys to override, such as ``{"epochs": 20}``.
        strategy, seed, lfr: in place of the config's `batching`, `seed` and `features.lfr`.
        model: your own torch module, or a class or function of (input_size, vocab_size) that
            builds one. The manual has a page on this.
        detach: let the run outlive this process. `Run(folder)` finds it again.
        tensorboard: also write the metrics as event files, in the run folder's ``tensorboard``.
        callback: called with each row of metrics, as a dict of numbers: once, in order, on a
            thread of this process. If it raises, the run gets a warning and goes on.
    """
    run = Run._launched(dict(locals()))
    if advice := still_going_warning(run._files):
        warn(advice)
    return run
