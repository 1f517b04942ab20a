"""The batches of each update, read one update ahead, and the items that cannot be read."""

import contextlib
import itertools
import time
from collections.abc import Callable
from pathlib import Path

import torch

from workbench.config.schema import Data
from workbench.corpus.corpus import Corpus
from workbench.loading.collate import Batch
from workbench.loading.loader import Loader
from workbench.loading.workers import outlast_sigterm
from workbench.preparing.bad_items import advising, most_allowed, report_lines, require_few
from workbench.preparing.job import Job
from workbench.runs.pulse import SLOW_SECONDS
from workbench.training.group import Group


class Feed:
    def __init__(self, job: Job, group: Group, device: torch.device) -> None:
        config, self._data, self._accumulate = job.config, job.config.data, job.config.accumulate
        self.bad = BadItems(job.corpus, config.data, group, "train", job.folder.bad_items)
        self.loader = Loader(
            job.corpus,
            job.strategy,
            rank=group.rank,
            world_size=group.size,
            worker_init_fn=outlast_sigterm,
            on_bad_item=self.bad.collector,
            **job.options,
            **job.preprocessor.loader_options(config.data, device.type == "cuda"),
        )
        #: The seconds that the batches last read were waited for.
        self.waited = 0.0

    def start_epoch(self) -> None:
        """From the loader's position."""
        #: The steps of the epoch that `take` has still to hand out.
        self.left = len(self.loader)
        self._batches = iter(self.loader)
        self._ahead: list[Batch] | Exception | None = None

    def take(self) -> list[Batch]:
        self.look_ahead()
        batches, self._ahead = self._ahead, None
        if isinstance(batches, Exception):
            raise batches
        assert batches is not None
        self.left -= len(batches)
        return batches

    def look_ahead(self) -> Batch | None:
        """The next update's first batch. An error waits for its own update, so this one ends."""
        if self.left and self._ahead is None:
            began = time.perf_counter()
            try:
                with advising(self._data):
                    count = min(self.left, self._accumulate)
                    self._ahead = list(itertools.islice(self._batches, count))
            except Exception as error:
                self._ahead = error
            self.waited = time.perf_counter() - began
        return self._ahead[0] if isinstance(self._ahead, list) else None


class BadItems:
    """The unreadable items of one set. Rank 0 lists them in `file`, if there is one."""

    def __init__(
        self, corpus: Corpus, data: Data, group: Group, name: str, file: Path | None = None
    ) -> None:
        self._corpus, self._data, self._group = corpus, data, group
        self._name, self._file = name, file
        self._known: set[int] = set()
        #: What this rank has found since the last `gather`: each item's cause.
        self.found: dict[int, str] = {}
        #: Those of earlier launches, which may have been mended since, and the test of that.
        self._earlier: set[int] = set()
        self._is_bad: Callable[[int], bool] = lambda item: True

    def state(self) -> list[int]:
        return sorted(self._known | self._earlier)

    def restore(self, items: list[int], is_bad: Callable[[int], bool]) -> None:
        self._earlier, self._is_bad = set(items), is_bad

    @property
    def collector(self) -> Callable[[int, str], None] | None:
        """For a `Loader`."""
        return self.found.__setitem__ if self._data.bad_items == "skip" else None

    def gather(self, step: int) -> None:
        """Collect what the ranks have found, and end the run if that is too much. All call it."""
        found = {i: cause for own in self._group.gather(self.found) for i, cause in own.items()}
        self.found.clear()
        new = {i: cause for i, cause in sorted(found.items()) if i not in self._known}
        self._known.update(new)
        if new and not self._group.rank:
            lines = report_lines(self._corpus, self._name, new, step)
            if self._file:
                _append_unlisted(self._file, lines)
        if self._earlier and len(self.state()) > most_allowed(self._corpus, self._data):
            self._try_earlier_again()
        require_few(self._corpus, self._data, len(self._known), found)

    def _try_earlier_again(self) -> None:
        group = self._group
        group.pulse.at("the checking of items that were bad before", SLOW_SECONDS)
        own = sorted(self._earlier - self._known)[group.rank :: group.size]
        self._known = self._known.union(*group.gather(list(filter(self._is_bad, own))))
        self._earlier = set()


def _append_unlisted(path: Path, lines: list[str]) -> None:
    with contextlib.suppress(OSError), path.open("a+") as file:
        file.seek(0)
        listed = set(map(_without_step, file))
        file.writelines(line for line in lines if _without_step(line) not in listed)


def _without_step(line: str) -> str:
    return line.rpartition(', "step"')[0]
