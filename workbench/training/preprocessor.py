"""How a run turns any corpus into its model's inputs: tokenizers, filterbank and normalisation."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.arrays import Floats
from workbench.config.schema import Config, Data
from workbench.corpus.corpus import Corpus
from workbench.corpus.sources import TextSource
from workbench.corpus.tokenizer import Tokenizer
from workbench.errors import WorkbenchError
from workbench.features.cmvn import CMVN
from workbench.runs.folder import RunFolder
from workbench.training.splits import under_root

#: Global statistics are measured on evenly spaced items, at most this many.
_CMVN_ITEMS = 5000


@dataclass(frozen=True)
class Preprocessor:
    config: Config
    source: Tokenizer
    target: Tokenizer
    cmvn: CMVN | None = None

    @classmethod
    def load(cls, folder: RunFolder, config: Config) -> "Preprocessor":
        source = target = Tokenizer.load(folder.tokenizer)
        if config.model.source_vocab_size:
            source = Tokenizer.load(folder.source_tokenizer)
        stored = config.features.normalize == "global" and not config.model.reads_text
        return cls(config, source, target, CMVN.load(folder.cmvn) if stored else None)

    @classmethod
    def learn(cls, config: Config, corpus: Corpus, folder: RunFolder) -> "Preprocessor":
        """The config's files, else the corpus's own tokenizer, else the run's, else a new one."""
        tokens, stored = config.tokenizer, None
        if folder.started:
            stored = cls.load(folder, folder.read_config())
        if tokens.path:
            target = _open(config.data, tokens.path, stored.target if stored else None)
            source = target
            if tokens.source_path:
                source = _open(config.data, tokens.source_path, stored.source if stored else None)
        elif tokens.source_path:
            raise WorkbenchError("tokenizer.source_path needs tokenizer.path, for the target side")
        elif corpus.target_unit == "tokens" and corpus._tokenizers:
            source, target = corpus._tokenizers
        elif stored:
            source, target = stored.source, stored.target
        else:
            plain = _as_texts(config, corpus)
            sides = [side.tolist() for side in (plain.sentences, plain.texts) if side is not None]
            source = target = Tokenizer.train(
                itertools.chain(*sides), tokens.size, kind=tokens.kind
            )
        preprocessor = cls(
            config, source if config.model.type == "EncoderDecoder" else target, target
        )
        if config.features.normalize != "global" or config.model.reads_text:
            return preprocessor
        if stored and stored.cmvn:
            cmvn = stored.cmvn
        elif config.features.cmvn:
            cmvn = CMVN.load(under_root(config.data, config.features.cmvn))
        else:
            sample = corpus.select(slice(None, None, 1 + len(corpus) // _CMVN_ITEMS))
            cmvn = CMVN(sample.with_filterbank(config.features.bands, config.features.kind))
        return dataclasses.replace(preprocessor, cmvn=cmvn)

    @property
    def shared(self) -> bool:
        """Whether both sides have one vocabulary."""
        return not self.config.model.reads_text or self.source.tokens == self.target.tokens

    def save(self, folder: RunFolder) -> None:
        self.target.save(folder.tokenizer)
        if not self.shared:
            self.source.save(folder.source_tokenizer)
        if self.cmvn:
            self.cmvn.save(folder.cmvn)

    def tokenized(self, corpus: Corpus) -> Corpus:
        plain = _as_texts(self.config, corpus)
        if plain is corpus and corpus._target_ids is not None and corpus._tokenizers:
            own = corpus._tokenizers  # it counts these very tokens already
            if own[0] is self.source and own[1] is self.target:
                return corpus
        return plain.with_tokenizer((self.source, self.target))

    def limited(self, corpus: Corpus, data: Data) -> Corpus:
        """A tokenized corpus, within the section's length limits and under the run's filterbank."""
        kept = np.ones(len(corpus), bool)
        targets = corpus.input_lengths if self.config.model.type == "LM" else corpus.target_lengths
        if data.max_target and targets is not None:
            kept &= targets <= data.max_target
        if data.max_input:
            kept &= corpus.input_lengths <= data.max_input
        features = self.config.features
        corpus = corpus if kept.all() else corpus.select(kept)
        return corpus.with_filterbank(features.bands, features.kind)

    def loader_options(self, data: Data) -> dict[str, Any]:
        model, features = self.config.model, self.config.features
        options = {
            "num_workers": data.workers,
            "persistent_workers": data.persistent_workers,
            "pin_memory": data.pin_memory,
        }
        if model.reads_text:
            return options | {"collation": "lm" if model.type == "LM" else "translation"}
        normalizers: dict[str, str | Callable[[Floats], Floats] | None] = {
            "utterance": "utterance",
            "global": self.cmvn,
            "fixed": functools.partial(_scaled, features.mean, features.std),
            "none": None,
        }
        normalize = normalizers[features.normalize]
        return options | {
            "lfr": features.lfr,
            "normalize": normalize,
            "cache_mb": features.cache_mb,
        }


def _scaled(mean: float, std: float, x: Floats) -> Floats:
    return (x - np.float32(mean)) / np.float32(std)


def _open(data: Data, path: str, stored: Tokenizer | None) -> Tokenizer:
    """A run folder stands for its tokenizer. A resumed run does not need the file any more."""
    file = Path(under_root(data, path))
    if stored and not file.exists():
        return stored
    return Tokenizer.load(RunFolder(file).tokenizer if file.is_dir() else file)


def _as_texts(config: Config, corpus: Corpus) -> Corpus:
    """The corpus with the texts that this model reads and writes, in the case that it wants."""
    model, sentences, texts = config.model, corpus.sentences, corpus.texts
    if model.type == "LM":
        sentences, texts = sentences if texts is None else texts, None
    if model.reads_text and sentences is None:
        raise WorkbenchError(f"{config.name} reads text, but {corpus.name} holds no sentences")
    if not model.reads_text and corpus.unit != "frames":
        raise WorkbenchError(
            f"{config.name} reads speech, but {corpus.name} is text; use a translation or LM preset"
        )
    if config.tokenizer.lowercase:
        sentences, texts = (
            side if side is None else np.strings.lower(side) for side in (sentences, texts)
        )
    if sentences is corpus.sentences and texts is corpus.texts:
        return corpus
    if sentences is None:
        return dataclasses.replace(corpus, texts=texts)
    return Corpus(
        name=corpus.name,
        unit="tokens",
        input_lengths=corpus.input_lengths,
        texts=texts,
        _ids=corpus.ids,
        _source=TextSource(sentences),
    )
