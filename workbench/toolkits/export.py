"""A strategy as another toolkit's setting, with what that toolkit would make of it."""

import dataclasses
import html
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.batching.balanced import Balanced
from workbench.batching.metrics import input_padding, largest_shape
from workbench.batching.plan import Plan, plan
from workbench.batching.strategy import Strategy, require_strategy
from workbench.corpus.corpus import Corpus, require_corpus
from workbench.errors import WorkbenchError, plural, require_int, some
from workbench.toolkits.caps import Caps
from workbench.toolkits.imported import Imported
from workbench.toolkits.keys import TOOLKITS, from_toolkit, name_of


@dataclass(frozen=True, eq=False, repr=False)
class Export:
    """What `to_toolkit` returns.

    Attributes:
        snippet: the text to paste into the toolkit's config, script or command line.
        setting: the same as keys, which `from_toolkit` reads.
        notes: what does not carry over.
        plan: an epoch as the toolkit would run it. For a mixture, it holds the items that the
            shares draw.
        fits: whether every batch of that epoch keeps the strategy's limits. `summary` says if
            another epoch's may not.
    """

    toolkit: str
    snippet: str
    setting: dict[str, Any]
    notes: tuple[str, ...]
    plan: Plan
    fits: bool
    _exception: str = ""

    @property
    def summary(self) -> str:
        n, t, _ = largest_shape(self.plan.shapes)
        return (
            f"Predicted worst batch: {n:,} × {t:,} = {n * t:,} padded {self.plan.corpus.unit} a "
            f"rank, {'within' if self.fits else 'OVER'} the strategy's limits"
            + (f", but {self._exception}." if self._exception and self.fits else ".")
        )

    def __repr__(self) -> str:
        notes = [textwrap.fill(f"- {note}", 79, subsequent_indent="  ") for note in self.notes]
        return "\n".join([self.snippet, "", self.summary, *notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        return (
            f"<pre>{html.escape(self.snippet)}</pre><p>{html.escape(self.summary)}</p>"
            f"<ul>{notes}</ul>"
        )


def to_toolkit(
    strategy: Strategy,
    corpus: Corpus,
    toolkit: str,
    *,
    world_size: int | None = None,
    num_buckets: int | None = None,
    seed: int = 0,
    epoch: int = 0,
    **options: Any,
) -> Export:
    """The setting under which another toolkit keeps this strategy's limits on this corpus.

    Limits carry over; which items share a batch does not.

    Args:
        world_size: the ranks that will train there; by default an imported setting's own, else 1.
        num_buckets: for Lhotse, NeMo and SpeechBrain. By default 30, or fewer for a small corpus.
        seed, epoch: as in `plan`, for the epoch that is predicted and compared.
        options: `hard_cap=False` writes Lhotse's `max_duration` rather than sizes by bucket.
            `drop_last=True` keeps Lhotse's and NeMo's last step within the limits on several
            ranks, by leaving out short batches.
            `feats_type` ("raw" or "extracted") and `fs` say what ESPnet2's shape files count.

    >>> import workbench as wb
    >>> corpus = wb.demo.translation()
    >>> wb.to_toolkit(wb.TokenBudget(512), corpus, "fairseq").snippet
    '--max-tokens 512 --required-batch-size-multiple 1'
    """
    name = name_of(toolkit)
    _, writer = TOOLKITS[name]
    allowed = list(inspect.signature(writer).parameters)[1:]
    if unknown := [key for key in options if key not in allowed]:
        raise WorkbenchError(
            f"an export to {name} has no option {unknown[0]!r}; "
            f"it takes {', '.join(['world_size', 'num_buckets', *allowed])}"
        )
    require_strategy(strategy)
    if strategy.packs:
        raise WorkbenchError(
            f"no setting of {name} packs rows as {strategy!r} does; give its training loop "
            f"wb.Sampler, or export wb.Balanced({strategy.input_cap})"
        )
    own_ranks = strategy.world_size if isinstance(strategy, Imported) else None
    if world_size is None:
        world_size = own_ranks or 1
    world_size = require_int("world_size", world_size)
    require_corpus(corpus)
    source = plan(corpus, strategy, world_size=own_ranks or world_size, seed=seed, epoch=epoch)
    if not len(source):
        raise WorkbenchError(f"{strategy!r} makes no batch of {corpus.name}: nothing to export")
    buckets = None if num_buckets is None else require_int("num_buckets", num_buckets)
    caps = Caps.of(source, world_size, buckets)
    setting, snippet, notes, exception = writer(caps, **options)
    imported = from_toolkit(name, setting, world_size=world_size)
    imported = dataclasses.replace(imported, true_durations=bool(caps.units.timings))
    predicted = once = plan(caps.corpus, imported, world_size=world_size, seed=seed, epoch=epoch)
    if not len(predicted):
        raise WorkbenchError(f"{name} would leave out every item under {setting}; raise the limits")
    comparison = f"An epoch there takes {_figures(predicted)}, against {_figures(source)} here."
    if corpus.is_weighted:
        once = plan(
            caps.corpus.unweighted(), imported, world_size=world_size, seed=seed, epoch=epoch
        )
        comparison += (
            " That is for the items that the mixture draws, and its shares do not carry over: "
            "set them in the toolkit, or use wb.Sampler. With each item once, an epoch there "
            f"takes {plural(once.steps, 'step')}."
        )
    notes = [comparison, *notes, *_losses(source, once, caps)]
    fits = caps.hold(predicted.shapes) and caps.hold(once.shapes)
    return Export(name, snippet, setting, tuple(notes), predicted, fits, exception)


def _figures(epoch: Plan) -> str:
    padding = input_padding(epoch.corpus, epoch.batches)
    return f"{epoch.steps:,} steps with {padding:.1%} input padding"


def _losses(source: Plan, predicted: Plan, caps: Caps) -> Iterator[str]:
    """What the strategy does that the setting does not. `predicted` was offered each item once."""
    strategy = source.strategy
    if caps.inferred:
        yield "The strategy has no padded budget, so its largest batch serves as one."
    if isinstance(strategy, Balanced):
        yield "randomness, target_weight and the balancing of ranks do not carry over."
    for name in ("mix_updates", "shortest_first"):
        if getattr(strategy, name, None):
            yield f"{name} does not carry over: the toolkit orders batches in its own way."
    for limit in caps.limits.limits:
        if limit.name not in ("budget", "max_items", "bucket size"):
            yield f"The sizes allow for {limit.name} on this corpus only."
    if any(strategy.static_widths) or strategy.multiples != (1, 1, 1):
        yield "Rounded and fixed shapes do not carry over: batches pad to their longest."
    drops = getattr(strategy, "drop_last", False) or getattr(strategy, "drop_last_iter", False)
    if drops and not getattr(predicted.strategy, "drop_last", False):
        yield "drop_last does not carry over: the setting keeps short batches."
    if strategy.usual_accumulation > 1:
        yield f"Accumulate {strategy.usual_accumulation} batches for updates of the same size."
    if skipped := len(source.corpus) - len(caps.corpus):
        yield f"Remove from the data the {plural(skipped, 'item')} that the strategy leaves out."
    lost = np.flatnonzero(np.bincount(predicted.batches.flat(), minlength=len(caps.corpus)) == 0)
    if len(lost):
        ids = some(caps.corpus.ids[lost[:5]].tolist(), len(lost))
        yield f"The toolkit would leave out {plural(len(lost), 'item')}: {ids}."
