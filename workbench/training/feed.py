"""The batches of each update, read one update ahead."""

import itertools
import time

import torch

from workbench.loading.collate import Batch
from workbench.loading.loader import Loader
from workbench.loading.workers import outlast_sigterm
from workbench.preparing.bad_items import advising
from workbench.preparing.job import Job
from workbench.training.bad_items import BadItems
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
            augment=job.augment,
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
