"""Measuring packed batches, whose items are of all lengths."""

import numpy as np

from workbench.batching.metrics import work_shape_of
from workbench.corpus.corpus import Corpus
from workbench.loading.made_up import item_widths, thinned
from workbench.profiling.trial import FILLS, Trial

#: Each item's (T, U).
Items = tuple[tuple[int, int], ...]
#: An item's chance to be drawn goes with its length to one of these powers.
_LEANINGS = (0.0, 1.0, -0.5)


def choose_batches(corpus: Corpus, budget: int, count: int) -> list[Items]:
    """Samples of the corpus that fill shares of the budget, the emptiest first."""
    widths, rng, chosen = item_widths(corpus), np.random.default_rng(0), set()
    for k in range(count):
        room = budget * FILLS[k % len(FILLS)] * (1 - k / count / 8)
        fitting = widths[widths[:, 0] <= max(room, widths[:, 0].min())]
        chances = fitting[:, 0] ** _LEANINGS[k % len(_LEANINGS)]
        most = min(int(room // fitting[:, 0].min()) + 1, max(len(widths), 64))
        items: list[tuple[int, int]] = []
        for t, u in rng.choice(fitting, most, p=chances / chances.sum()).tolist():
            if t <= room or not items:
                items.append((t, u))
                room -= t
        chosen.add(tuple(items))
    return sorted(chosen, key=lambda items: (sum(t for t, _ in items), items))


class PackedTrial(Trial[Items]):
    def shape_of(self, case: Items) -> tuple[float, float, float]:
        return work_shape_of(*np.array(case, float).T)

    def _halved(self, case: Items) -> Items | None:
        if len(case) == 1:
            return None
        return tuple((t, u) for t, u in thinned(np.array(case), len(case) // 2).tolist())

    def _neighbour(self, case: Items, distance: int) -> Items:
        return tuple((max(t - distance, -(-t // 2), min(t, 2)), u) for t, u in case)
