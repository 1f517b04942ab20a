"""How a run turns any corpus into its model's inputs: tokenizers, filterbank and normalisation."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.arrays import Floats
from workbench.config.schema import Config, Data
from workbench.corpus.chats import TURNS, has_earlier_answers
from workbench.corpus.corpus import Corpus
from workbench.corpus.labels import counted_by, is_encoded_by, tokenizers_of, with_sentences
from workbench.errors import WorkbenchError
from workbench.features.cmvn import CMVN, Scaling
from workbench.loading.collate import Collator
from workbench.loading.workers import workers_beside_a_gpu
from workbench.migrations import tokenizers as migrations
from workbench.models.tasks import Task
from workbench.preparing.bad_items import readable_features
from workbench.preparing.splits import under_root
from workbench.runs.folder import RunFolder
from workbench.text.tokenizer import Tokenizer

#: Global statistics are measured on evenly spaced items, at most this many.
_CMVN_ITEMS = 5000
Pair = tuple[Tokenizer, Tokenizer]
#: For each of a run's tokenizer files, the key of its fingerprint in the run's identity.
FINGERPRINTS = {
    "source_tokenizer.model": "the source tokenizer",
    "tokenizer.model": "the tokenizer",
}


@dataclass(frozen=True)
class Preprocessor:
    task: Task
    source: Tokenizer
    target: Tokenizer
    cmvn: CMVN | None = None

    @classmethod
    def load(cls, folder: RunFolder | None, task: Task, data: object = None) -> "Preprocessor":
        """A user's own tokenizer is not in the folder, and has to come with the `data`."""
        if task.is_pretrained or folder is None:
            assert task.tokenizers is not None
            return cls(task, *task.tokenizers)
        offered = tokenizers_of(data) if isinstance(data, Corpus) else ()
        cmvn = CMVN.load(folder.cmvn) if _needs_cmvn(task) else None
        return cls(task, *stored_pair(folder, offered), cmvn)

    @classmethod
    def learn(cls, task: Task, corpus: Corpus, folder: RunFolder) -> "Preprocessor":
        """What neither the config, the corpus nor the run's folder has is made from the corpus."""
        if task.is_pretrained:
            return cls.load(None, task)
        config, features, cmvn = task.config, task.config.features, None
        pair = _choose_pair(config, corpus, folder)
        source, target = pair or [_train_on(_as_texts(task, corpus), config)] * 2
        if _needs_cmvn(task):
            if folder.started and folder.cmvn.exists():
                cmvn = CMVN.load(folder.cmvn)
            elif features.cmvn:
                cmvn = CMVN.load(under_root(config.data, features.cmvn))
            else:
                sample = corpus.select(slice(None, None, 1 + len(corpus) // _CMVN_ITEMS))
                sample = sample.with_filterbank(features.bands, features.kind)
                cmvn = CMVN(readable_features(sample, config.data))
        return cls(task, source if task.has_source_vocabulary else target, target, cmvn)

    @property
    def config(self) -> Config:
        return self.task.config

    @property
    def collator(self) -> Collator:
        return self.task.collator(self.source.special_ids, self.target.special_ids)

    def files(self, folder: RunFolder) -> dict[Path, bytes | CMVN]:
        """What `load` reads."""
        files: dict[Path, bytes | CMVN] = {folder.tokenizer: self.target.to_bytes()}
        if self.config.model.source_vocab_size:
            files[folder.source_tokenizer] = self.source.to_bytes()
        files |= {folder.pretrained / k: v for k, v in self.task.files().items()}
        return files | ({folder.cmvn: self.cmvn} if self.cmvn else {})

    def tokenized(
        self, corpus: Corpus, encode: Callable[[Corpus, Pair], Corpus] = Corpus.with_tokenizer
    ) -> Corpus:
        plain = _as_texts(self.task, corpus, None if self.task.is_pretrained else self.target)
        if self.task.is_pretrained:
            return self.task.count(plain)
        if not (plain is corpus and is_encoded_by(corpus, self.source, self.target)):
            plain = encode(plain, (self.source, self.target))
        return plain.with_widths(self.collator.widths)

    def limited(self, corpus: Corpus, data: Data) -> Corpus:
        """A tokenized corpus, within the section's length limits and under the run's filterbank."""
        kept = np.ones(len(corpus), bool)
        targets = corpus.target_lengths
        if targets is None and not self.task.has_targets:
            targets = corpus.input_lengths
        if data.max_target and targets is not None:
            kept &= targets <= data.max_target
        if data.min_target and targets is not None:
            kept &= targets >= data.min_target
        if data.min_input:
            kept &= corpus.input_lengths >= data.min_input
        if data.max_input:
            kept &= corpus.input_lengths <= data.max_input
        features = self.config.features
        corpus = corpus if kept.all() else corpus.select(kept)
        if self.task.input_kind != "features":
            return corpus
        return corpus.with_filterbank(features.bands, features.kind)

    def loader_options(self, data: Data, gpu: bool) -> dict[str, Any]:
        features = self.config.features
        usual = workers_beside_a_gpu() if gpu else 0
        options = {
            "collation": self.collator,
            "num_workers": usual if data.workers is None else data.workers,
            "persistent_workers": data.persistent_workers,
            "pin_memory": data.pin_memory and gpu,
            "features_on_device": data.features_on_device and gpu,
        }
        if self.task.input_kind != "features":
            return options
        normalizers: dict[str, str | Callable[[Floats], Floats] | None] = {
            "utterance": "utterance",
            "global": self.cmvn,
            "fixed": Scaling(features.mean, features.std),
            "none": None,
        }
        normalize = normalizers[features.normalize]
        return options | {"normalize": normalize, "cache_mb": features.cache_mb}


def _needs_cmvn(task: Task) -> bool:
    return task.input_kind == "features" and task.config.features.normalize == "global"


def _as_texts(task: Task, corpus: Corpus, target: Tokenizer | None = None) -> Corpus:
    """The corpus with the texts that this model reads and writes, in the case that it wants."""
    name, (sentences, texts) = task.config.name, task.sides(*task.in_its_case(corpus, target))
    other = corpus.model
    if other and not task.is_pretrained:
        raise WorkbenchError(
            f"{corpus.name} was counted for {other.name}, not {name}; pass it as it was read"
        )
    # A model with targets of its own is given the last question, which is all that most chats have.
    loses_prompts = TURNS in corpus.table.column_names and not task.has_targets
    loses_prompts = loses_prompts or has_earlier_answers(corpus.table)
    if loses_prompts and not task.reads_prompts and task.labels_version > 1:
        raise WorkbenchError(
            f"{corpus.name} holds prompts, which {name} would throw away; train a language model "
            "from wb.pretrained on it"
        )
    if task.input_kind == "tokens" and sentences is None and not task.is_pretrained:
        raise WorkbenchError(f"{name} reads text, but {corpus.name} holds no sentences")
    if task.input_kind != "tokens" and corpus.unit != "frames":
        raise WorkbenchError(
            f"{name} reads speech, but {corpus.name} is text; use a translation or LM preset"
        )
    if task.input_kind == "waveform" and not corpus.has_audio:
        raise WorkbenchError(f"the model reads waveforms, but {corpus.name} holds no audio")
    if sentences is corpus.sentences and texts is corpus.texts:
        return corpus
    if sentences is None:
        return corpus.with_model(None).with_table(text=texts)
    return with_sentences(corpus, sentences, texts, corpus.name)


def stored_pair(folder: RunFolder, offered: Sequence[Tokenizer] = ()) -> Pair:
    """A run's (source, target). One that was a user's own is taken from the `offered` pair."""
    separate = folder.read_record()["identity"]["model.source_vocab_size"] != "null"
    source = _open(folder.source_tokenizer if separate else folder.tokenizer, offered)
    return source, _open(folder.tokenizer, offered[::-1])


def _choose_pair(config: Config, corpus: Corpus, folder: RunFolder) -> Pair | None:
    """The config's files, else the corpus's own, else the run's. None if there are none yet."""
    keys = config.tokenizer
    if keys.source_path and not keys.path:
        raise WorkbenchError("tokenizer.source_path needs tokenizer.path, for the target side")
    if not folder.started:
        return _asked_for(config, corpus, None)
    stored = stored_pair(folder, tokenizers_of(corpus))
    return migrations.on_resume(
        stored,
        _fingerprint(folder.tokenizer),
        lambda: bool(keys.path) and keys == folder.read_config().tokenizer,
        lambda: _asked_for(config, corpus, stored) or stored,
    )


def _asked_for(config: Config, corpus: Corpus, stored: Pair | None) -> Pair | None:
    keys, offered = config.tokenizer, tokenizers_of(corpus)
    if not keys.path:
        return counted_by(corpus)
    paths = [under_root(config.data, path or keys.path) for path in (keys.source_path, keys.path)]
    # A resumed run does not need the files any more.
    source, target = (
        stored[side] if stored and not Path(path).exists() else _open(Path(path), offered)
        for side, path in enumerate(paths)
    )
    return source if keys.source_path else target, target


def _train_on(corpus: Corpus, config: Config) -> Tokenizer:
    sides = [side.tolist() for side in (corpus.sentences, corpus.texts) if side is not None]
    texts, keys = list(itertools.chain(*sides)), config.tokenizer
    return Tokenizer.train(texts, keys.size, kind=keys.kind)


def _open(path: Path, offered: Sequence[Tokenizer]) -> Tokenizer:
    """A tokenizer file. A run folder stands for its tokenizer, which is read as the run used it."""
    path = RunFolder(path).tokenizer if path.is_dir() else path
    if not (path.name in FINGERPRINTS and RunFolder(path.parent).record.is_file()):
        return Tokenizer.load(path)
    wanted = _fingerprint(path)
    if own := [tokenizer for tokenizer in offered if tokenizer.fingerprint == wanted]:
        return own[0]
    loaded = migrations.as_trained(Tokenizer.load(path), wanted)
    if wanted in (None, loaded.fingerprint):
        return loaded
    raise WorkbenchError(
        f"{path} is not the tokenizer that its run was trained with; if that was your own, give "
        "it with the data again, as in wb.read(path, tokenizer=yours)"
    )


def _fingerprint(path: Path) -> str | None:
    identity: dict[str, str] = RunFolder(path.parent).read_record()["identity"]
    return identity.get(FINGERPRINTS[path.name])
