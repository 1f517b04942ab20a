"""Which tokenizers a run uses, and finding them again in its folder."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from workbench.config.schema import Config
from workbench.corpus.corpus import Corpus
from workbench.corpus.labels import counted_by, tokenizers_of
from workbench.errors import WorkbenchError
from workbench.migrations import tokenizers as migrations
from workbench.preparing.splits import under_root
from workbench.runs.folder import RunFolder
from workbench.text.tokenizer import Tokenizer

Pair = tuple[Tokenizer, Tokenizer]
#: For each of a run's tokenizer files, the key of its fingerprint in the run's identity.
FINGERPRINTS = {
    "source_tokenizer.model": "the source tokenizer",
    "tokenizer.model": "the tokenizer",
}


def stored_pair(folder: RunFolder, offered: Sequence[Tokenizer] = ()) -> Pair:
    """A run's (source, target). One that was a user's own is taken from the `offered` pair."""
    separate = folder.read_record()["identity"]["model.source_vocab_size"] != "null"
    source = _open(folder.source_tokenizer if separate else folder.tokenizer, offered)
    return source, _open(folder.tokenizer, offered[::-1])


def choose_pair(config: Config, corpus: Corpus, folder: RunFolder) -> Pair | None:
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


def train_on(corpus: Corpus, config: Config) -> Tokenizer:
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
