"""The way into transformers' `Trainer`. Importing this module does not import transformers."""

from typing import Any

from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, from_extra


def use_batches(trainer: Any, corpus: Corpus, strategy: Strategy, **options: Any) -> None:
    """Have a transformers `Trainer` train on this strategy's batches, in place of its own.

    The trainer keeps its dataset, collator and workers. Every epoch is whole and fresh, and its
    checkpoints resume exactly, also within an epoch. A second call replaces the first.
    `mix_updates` sets its `gradient_accumulation_steps`. Under `Packed` the collator has to lay
    the samples end to end, as `DataCollatorWithFlattening` does; their list also has `rows`.
    Under any strategy, a model that lets joined items attend to each other is refused.

    Args:
        trainer: a `Trainer`, a `Seq2SeqTrainer` or a subclass, before `train` is called.
        corpus: item i of it must be item i of the trainer's `train_dataset`. Lengths are enough.
        options: those of `plan`, but for `world_size`, which is the trainer's. `seed` defaults to
            the trainer's `data_seed`, or else its `seed`; `epoch` is the first one to train on.
    """
    transformers = from_extra("transformers", "pretrained")
    if not isinstance(trainer, transformers.Trainer):
        raise WorkbenchError(f"expected a transformers Trainer, got {trainer!r:.80}")
    if not hasattr(trainer, "get_resumed_dataloader"):
        raise WorkbenchError(
            f"the Trainer of transformers {transformers.__version__} cannot be told where an epoch "
            "resumes; upgrade it to 5.26 or later"
        )
    from workbench.integrations.trainer_hooks import Hooks

    Hooks(trainer, corpus, strategy, options).install()
