"""The main plots of a corpus as PNG files, with no display."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from workbench.batching.balanced import Balanced
from workbench.batching.compare import compare
from workbench.batching.plan import plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError
from workbench.files import PathLike, write_whole
from workbench.views.canvas import new_figure, png
from workbench.views.pictures import sides_of
from workbench.views.plot import plans, results
from workbench.views.plot.corpus import joint, lengths


def save_all(
    corpus: Corpus, strategies: Mapping[str, Strategy], folder: PathLike, *, world_size: int = 1
) -> list[Path]:
    """Write lengths.png, padding.png and compare.png, on white, and return their paths.

    With targets there is also joint.png; with a `Balanced`, frontier.png; and on several ranks,
    timeline.png.
    """
    if not isinstance(strategies, Mapping) or not strategies:
        raise WorkbenchError(f'expected strategies as {{"name": strategy}}, got {strategies!r}')
    paths = []
    for name, figure in _figures(corpus, strategies, world_size):
        paths.append(Path(folder) / f"{name}.png")
        write_whole(paths[-1], png(figure, dpi=150, facecolor="white"))
    return paths


def _figures(
    corpus: Corpus, strategies: Mapping[str, Strategy], world_size: int
) -> Iterator[tuple[str, Figure]]:
    sides, count = sides_of(corpus), len(strategies)
    table = compare(corpus, strategies, world_size=world_size)
    planned = {name: plan(corpus, one, world_size=world_size) for name, one in strategies.items()}

    figure, axes = new_figure(1, len(sides), (8, 2.7))
    lengths(corpus, ax=axes)
    yield "lengths", figure
    if "target" in sides:
        figure, axes = new_figure(1, 1, (6, 3.6))
        joint(corpus, ax=axes)
        yield "joint", figure
    figure, axes = new_figure(count, 1, (8, 0.4 + 1.8 * count))
    plans.padding(planned, ax=axes)
    yield "padding", figure
    figure, axes = new_figure(1, len(results.compared(table)), (9, 0.9 + 0.3 * count))
    results.compare(table, ax=axes)
    yield "compare", figure
    if ours := [one for one in strategies.values() if isinstance(one, Balanced)]:
        figure, axes = new_figure(1, 1, (6.6, 3.8))
        plans.frontier(corpus, ours[0], strategies, ax=axes)
        yield "frontier", figure
    if world_size > 1:
        figure, axes = new_figure(count, 1, (8, count * min(3, 0.9 + 0.14 * world_size)))
        for one, ax in zip(planned.values(), axes, strict=True):
            plans.timeline(one, ax=ax)
        yield "timeline", figure
