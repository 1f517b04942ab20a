"""From a plan to padded tensors, with a position that can be saved and restored."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from workbench.arrays import Floats
from workbench.augmentation.augment import Augment
from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy, require_strategy
from workbench.corpus.corpus import Corpus, require_corpus
from workbench.errors import WorkbenchError, require_choice, require_int, some, warn
from workbench.features.cmvn import normalize_utterance
from workbench.features.lfr import checked_lfr
from workbench.loading import collators
from workbench.loading.clips import Cache, ClipReader
from workbench.loading.collate import Batch, Collator
from workbench.loading.reader import BatchReader, Loaded, Normalize
from workbench.loading.request import BatchRequest
from workbench.loading.rows import RowReader, require_window_for_stretches
from workbench.loading.state import Epochs, state_of
from workbench.loading.trainers import current_loaders, lightning_trainers
from workbench.loading.workers import reading_ahead, start_worker
from workbench.text.tokenizer import SpecialIds


class Loader(Epochs):
    """This rank's batches of one epoch, as padded tensors.

    `rank` and `world_size` default to the process group's. Other options are those of `plan`.
    Each pass starts at the epoch's beginning, except the first after `load_state_dict`.

    Args:
        lfr: (m, n) or (m, n, left), as for `lfr`.
        num_workers: processes that read ahead; 0 reads in this one.
        normalize: "utterance", a `CMVN`, or any function of a matrix. It comes before `augment`,
            which comes before LFR.
        augment: changes to the audio and the features. Its speeds are part of the plan.
        features_on_device: workers only decode, and ``batch.to(device)`` computes the features of
            the whole batch there. It applies to filterbanks and to Whisper's log-mels.
        collation: "features", "waveform", "translation" or "lm". By default, features for speech,
            translation for parallel text and lm for other text; and for a corpus from
            `for_model`, what that model takes.
        keep_empty: keep utterances whose transcript is empty, as evaluation must. By default they
            are left out of their batch, with a warning.
        cache_mb: keep up to so many megabytes of features in memory, in each process that reads;
            or of audio, where that is augmented or goes to the device.
        persistent_workers: keep workers alive from one epoch to the next.
        pin_memory: yield page-locked tensors, where there is a GPU to copy them to.
        on_bad_item: an item that cannot be read or is not finite is an error. With this, it is left
            out instead, and this is called with its index and the cause. A batch may then be empty.
    """

    def __init__(
        self,
        corpus: Corpus,
        strategy: Strategy,
        *,
        lfr: tuple[int, ...] = (1, 1),
        num_workers: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        seed: int = 0,
        normalize: str | Callable[[Floats], Floats] | None = None,
        augment: Augment | None = None,
        features_on_device: bool = False,
        collation: str | Collator | None = None,
        keep_empty: bool = False,
        cache_mb: int = 0,
        persistent_workers: bool = True,
        pin_memory: bool = False,
        worker_init_fn: Callable[[int], None] | None = None,
        on_bad_item: Callable[[int, str], object] | None = None,
        **options: Any,
    ) -> None:
        if np.array(lfr, object).shape not in ((2,), (3,)):
            raise WorkbenchError(f"lfr must be (m, n) or (m, n, left), got {lfr!r}")
        normalize = _normalizer(normalize)
        cache_bytes = require_int("cache_mb", cache_mb, 0) * 10**6
        require_corpus(corpus)
        stacking = checked_lfr(*lfr)
        collator = _collator(corpus, collation, stacking)
        corpus = corpus.with_widths(collator.widths)
        features = collator.input_kind == "features"
        require_strategy(strategy)
        strategy = strategy.for_stride(max(1, int(collator.stride)))
        super().__init__(
            corpus, strategy, rank, world_size, options | {"seed": seed, "augment": augment}
        )
        if strategy.packs and not (collator.packs or collator.widths.window):
            raise WorkbenchError(
                f"{strategy!r} puts several items in a row, and {type(collator).__name__} puts "
                "one; use wb.Balanced(budget, mix_updates=4), or wb.Sampler with a collate "
                "function of your own"
            )
        require_window_for_stretches(corpus, strategy)
        if not features and (stacking[:2] != (1, 1) or normalize):
            raise WorkbenchError(
                f"lfr and normalize need features, not batches of {collator.input_kind}"
            )
        augment = augment or Augment()
        collator.require_distortions(augment.feature_keys)
        for sounds in augment.corpora.values():
            sounds.unpack()
        corpus.unpack()
        if corpus.has_texts and len(corpus):
            corpus.labels(0)  # it may have a vocabulary to learn, which workers then inherit
        clips = ClipReader(corpus, augment, Cache(cache_bytes))
        self._reader = BatchReader(
            corpus=corpus,
            collator=collator,
            normalize=normalize,
            augment=augment,
            clips=clips,
            cache=Cache(cache_bytes),
            skip_bad=bool(on_bad_item),
            rows=RowReader(clips, strategy) if collator.takes_examples and corpus.model else None,
            on_device=collator.on_device(corpus, normalize) if features_on_device else None,
        )
        self._on_bad_item = on_bad_item
        drop_empty = features and corpus.has_texts and not keep_empty
        self._requests = _Requests(self._plan, drop_empty)
        self._workers: Iterable[Loaded | WorkbenchError] | None = None
        self._worker_options: dict[str, Any] = {
            "num_workers": require_int("num_workers", num_workers, 0),
            "persistent_workers": persistent_workers and num_workers > 0,
            "pin_memory": pin_memory and torch.cuda.is_available(),
            "worker_init_fn": functools.partial(start_worker, worker_init_fn),
        }
        self._finished = False
        self._pass = object()

    def __len__(self) -> int:
        """The steps of the pass that is under way or comes next."""
        if not self._finished:
            return self.plan.steps - self.first_step
        if self._done_before:  # the next pass is of the whole epoch
            return dataclasses.replace(self.plan, done_before=()).steps
        return self.plan.steps

    def __iter__(self) -> Iterator[Batch]:
        if not self.resuming:
            self.rewind()
        self._pass = object()
        return self._run(self.plan, self._pass)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out, whatever workers have read."""
        return state_of(self.plan, self.steps_done)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the state of any rank, on any world size, without reading what was done."""
        self.restore(state)
        self._finished, self._pass = False, object()

    def close(self) -> None:
        """End the workers now. The next pass starts new ones."""
        self._workers = None

    def rewind(self) -> None:
        super().rewind()
        self._finished, self._pass = False, object()

    def _run(self, plan: Plan, this_pass: object) -> Iterator[Batch]:
        self._require_current(this_pass)
        self._require_adapter_in_lightning()
        self.resuming = False
        self._requests.first = self.first_step * plan.world_size + self.rank
        self._requests.plan = plan
        for loaded in self._source():
            if isinstance(loaded, WorkbenchError):
                raise loaded
            for item, cause in loaded.bad.items():
                assert self._on_bad_item is not None
                self._on_bad_item(item, cause)
            self.steps_done += 1
            yield loaded.batch
            self._require_current(this_pass)
        self._finished = True

    def _source(self) -> Iterable[Loaded | WorkbenchError]:
        if not (self._worker_options["num_workers"] or self._worker_options["pin_memory"]):
            return map(self._reader.read, self._requests)
        if self._workers is None:
            self._workers = reading_ahead(self._reader, self._requests, **self._worker_options)
        return self._workers

    def _require_adapter_in_lightning(self) -> None:
        for trainer in lightning_trainers():
            one_pass = trainer.max_epochs == 1 and trainer.ckpt_path is None
            if trainer.training and not one_pass and self in current_loaders(trainer):
                raise WorkbenchError(
                    "Lightning would train on this Loader's same batches in every epoch, and "
                    "miscount them on a resume; wrap it in wb.integrations.LightningLoader"
                )

    def _require_current(self, this_pass: object) -> None:
        if self._pass is not this_pass:
            raise WorkbenchError(
                "the loader was restarted while this pass was under way; "
                "use one Loader for each pass that runs at the same time"
            )


@dataclass
class _Requests:
    """What one rank is to read. A DataLoader with lasting workers keeps it from epoch to epoch."""

    plan: Plan
    drop_empty: bool
    first: int = 0

    def __iter__(self) -> Iterator[BatchRequest]:
        plan, corpus = self.plan, self.plan.corpus
        for b in range(self.first, plan.steps * plan.world_size, plan.world_size):
            request = BatchRequest.of(plan, b)
            if self.drop_empty and corpus.target_lengths is not None:
                empty = corpus.target_lengths[request.indices] == 0
                if empty.any():
                    names = some(corpus.ids[request.indices[empty]].tolist())
                    warn(f"left out of a batch for an empty transcript: {names}")
                    request = request.only(~empty)
            yield request


def is_bad(loader: Loader, item: int) -> bool:
    """Whether a loader with `on_bad_item` would leave the item out now."""
    return bool(loader._reader.read(BatchRequest(0, 0, np.array([item]))).bad)


def _normalizer(choice: str | Normalize | None) -> Normalize | None:
    if isinstance(choice, str):
        require_choice("normalisation", choice, ("utterance",))
        return normalize_utterance
    if choice is None or callable(choice):
        return choice
    raise WorkbenchError(f'normalize must be "utterance", a wb.CMVN or a function, got {choice!r}')


def _collator(corpus: Corpus, choice: str | Collator | None, lfr: tuple[int, int, int]) -> Collator:
    if corpus.model and (choice is None or getattr(choice, "takes_examples", False)):
        choice = corpus.model.collator()
    if choice is None:
        for_text = "translation" if corpus.has_texts else "lm"
        choice = for_text if corpus.unit == "tokens" else "features"
    collator = choice
    if not isinstance(collator, Collator):
        source = target = SpecialIds()
        if corpus.kind == "text":
            source, target = corpus.source_tokenizer.special_ids, corpus.tokenizer.special_ids
        by_name = {
            "features": collators.FeatureCollator(lfr),
            "waveform": collators.WaveformCollator(),
            "translation": collators.TranslationCollator(source, target),
            "lm": collators.LanguageModelCollator(source.blank),
        }
        require_choice("collation", collator, by_name)
        collator = by_name[collator]
    if (corpus.unit == "tokens") != (collator.input_kind == "tokens"):
        raise WorkbenchError(f"{choice} collation does not apply to a corpus of {corpus.unit}")
    return collator
