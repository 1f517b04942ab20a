"""What the exporters share: the limits to keep, the buckets that keep them, and their result."""

import json
import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import Ints
from workbench.batching.balanced import Balanced
from workbench.batching.batches import Items
from workbench.batching.classic import Bucketed, FixedSize, TokenBudget
from workbench.batching.limits import (
    Limit,
    Limits,
    bucket_limit,
    budget_limit,
    count_limit,
    target_limit,
)
from workbench.batching.plan import Plan
from workbench.batching.stages import draw
from workbench.batching.strategy import items_of
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.toolkits.counting import SLACK_FRAMES, Units
from workbench.toolkits.imported import Imported

_CANDIDATE_EDGES = 200
_ENDLESS = 2**31


@dataclass(frozen=True, eq=False)
class Caps:
    """A strategy's limits for one rank, with the items that it trains on."""

    corpus: Corpus
    items: Items
    limits: Limits
    world_size: int
    #: The edges of buckets, for the toolkits that need them.
    edges: Ints
    #: Whether the strategy states no limit, so that its largest batch stands in for one.
    inferred: bool

    @classmethod
    def of(cls, plan: Plan, world_size: int, num_buckets: int | None) -> "Caps":
        strategy, corpus = plan.strategy, plan.corpus
        # What a rule or a mixture only leaves out of this epoch may well be in the next.
        chosen, alone, _ = draw(corpus.unweighted(), strategy, strategy.items(corpus), 0, 0)
        corpus = corpus if chosen is None else corpus.select(np.union1d(chosen, alone))
        items = items_of(corpus)
        stated = _stated_limits(plan)
        limits = stated or [budget_limit(int(plan.shapes[:, :2].prod(axis=1).max()))]
        if isinstance(strategy, Bucketed) and num_buckets is None:
            edges = np.array(strategy.edges) + corpus.widths.added[0]
            longest = items.input_widths.max()
            edges = edges if longest <= edges[-1] else np.append(edges, longest)
        else:
            # Every bucket ends in a short batch, so a small corpus gets few.
            usual = min(30, max(1, len(plan) // 4))
            edges = least_padding_edges(items.input_widths, num_buckets or usual)
        return cls(corpus, items, Limits(tuple(limits)), world_size, edges, not stated)

    @property
    def units(self) -> Units:
        return Units.of(self.corpus)

    def cap(self, name: str) -> int | None:
        return next((int(limit.cap) for limit in self.limits.limits if limit.name == name), None)

    @property
    def only_counts(self) -> bool:
        return all(limit.name == "max_items" for limit in self.limits.limits)

    @property
    def counts_targets(self) -> bool:
        """Whether shorter targets would make room for more items in some bucket."""
        return bool((self.room(self.edges, np.ones_like(self.edges)) > self.sizes()).any())

    def room(self, t: Ints, u: Ints) -> Ints:
        """The most items of these widths in a batch. One is always allowed."""
        return np.maximum(1, self.limits.room(t, u, _ENDLESS))

    def hold(self, shapes: Ints) -> bool:
        return bool((self.limits.fits(*shapes.T) | (shapes[:, 0] == 1)).all())

    def sizes(self, edges: Ints | None = None) -> Ints:
        """Each bucket's batch size, whichever of its items meet."""
        edges = self.edges if edges is None else edges
        widest = np.zeros_like(edges)
        # By its true duration, an utterance just below an edge may fall in the next bucket.
        for slack in range(1 if self.items.is_text else 1 + SLACK_FRAMES):
            bucket = np.searchsorted(edges[:-1], self.items.input_widths + slack)
            np.maximum.at(widest, bucket, self.items.target_widths)
        return self.room(edges, widest)

    def padded_budget(self, widths: Ints, room: Ints) -> int:
        """The largest budget that gives no more than room[k] items of widths[k].

        `max_items` is left to the toolkit's own key for it.
        """
        binding = room < (self.cap("max_items") or _ENDLESS)
        budget = self.cap("budget") or int((room * widths).max())
        return int(((room + 1) * widths.clip(1) - 1)[binding].min(initial=max(1, budget)))


def _stated_limits(plan: Plan) -> list[Limit]:
    strategy = plan.strategy
    if isinstance(strategy, Balanced):
        return list(strategy.limits.limits)
    if isinstance(strategy, FixedSize):
        return [count_limit(strategy.batch_size)]
    if isinstance(strategy, Bucketed):
        return [
            bucket_limit(np.array(strategy.edges) + plan.corpus.widths.added[0], strategy.sizes)
        ]
    if isinstance(strategy, TokenBudget):
        return [budget_limit(strategy.max_tokens), target_limit(strategy.max_tokens)]
    if isinstance(strategy, Imported):
        return strategy.for_corpus(plan.corpus)._intended()
    return [budget_limit(strategy.input_cap)] if strategy.input_cap else []


def least_padding_edges(widths: Ints, most: int) -> Ints:
    """At most `most` upper edges, for the least total of items padded to their edge."""
    ordered = np.sort(widths).clip(1)
    by_count = np.linspace(0, len(ordered) - 1, _CANDIDATE_EDGES).astype(np.int64)
    by_length = np.searchsorted(ordered, np.geomspace(ordered[0], ordered[-1], _CANDIDATE_EDGES))
    edges = np.unique(ordered[np.append(by_count, by_length).clip(0, len(ordered) - 1)])
    held = np.searchsorted(ordered, edges, side="right")
    # joined[i, j] is the bucket above edge i and up to edge j.
    joined = np.where(held[:, None] < held, (held - held[:, None]) * edges, np.inf)
    total, choices = (held * edges).astype(float), []
    for _ in range(min(most, len(edges)) - 1):
        options = total[:, None] + joined
        choices.append(options.argmin(axis=0))
        total = options.min(axis=0)
    chosen = [len(edges) - 1]
    for choice in reversed(choices):
        chosen.append(choice[chosen[-1]])
    return edges[chosen[::-1]]


class ExportedSetting(NamedTuple):
    setting: dict[str, Any]
    snippet: str
    notes: list[str]
    #: Where the toolkit can pass the limits in an epoch other than the predicted one.
    exception: str = ""


def require_speech(caps: Caps, title: str) -> None:
    if caps.corpus.unit != "frames":
        raise WorkbenchError(
            f"{title} batches by seconds of audio, but {caps.corpus.name} is text; "
            "export to fairseq, espnet2 or speechbrain"
        )


def edges_in_seconds(caps: Caps) -> list[Any]:
    """The last has room to spare, since a toolkit refuses or drops what lies beyond it."""
    units, (*inner, last) = caps.units, caps.edges.tolist()
    rate = min((1 / timing.shift for timing in units.timings), default=units.frames_a_second)
    return [*map(units.edge_above, inner), (last + SLACK_FRAMES) / rate]


def wrapped(line: str, indent: int) -> str:
    margin = " " * indent
    return textwrap.fill(line, 75, initial_indent=margin, subsequent_indent=margin + "    ")


def yaml_lines(keys: dict[str, Any], indent: int) -> list[str]:
    return [
        wrapped(f"{key}: {value if isinstance(value, str) else json.dumps(value)}", indent)
        for key, value in keys.items()
    ]
