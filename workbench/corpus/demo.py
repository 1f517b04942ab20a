"""Corpora that need no download: synthetic speech and translation, and real length profiles."""

import dataclasses
import functools
import json
from dataclasses import dataclass

import numpy as np

from workbench.arrays import Floats, Ints, Strings, strings
from workbench.corpus import tables
from workbench.corpus.columns import for_table
from workbench.corpus.corpus import Corpus
from workbench.corpus.sources import Source, TextSource
from workbench.errors import require_choice, require_int
from workbench.features.fbank import frames_of_samples
from workbench.files import bundled

__all__ = ["lengths", "speech", "text", "translation"]

_SPLITS = ("train", "test")
_PAUSE = 640  # samples before and after each word
_PROFILES = ("librispeech", "librispeech-dev", "ami", "commonvoice", "multi30k")


def speech(split: str = "train") -> Corpus:
    """Synthetic robot commands with long-tailed lengths. "test" has two held-out voices."""
    require_choice("demo split", split, _SPLITS)
    lines = (bundled("data") / "speech" / f"{split}.tsv").read_text("utf-8").splitlines()
    ids, voices, texts = zip(*(line.split("\t") for line in lines[1:]), strict=True)
    samples = [
        _PAUSE + sum(_spans()[voice][word][1] + _PAUSE for word in text.split())
        for voice, text in zip(voices, texts, strict=True)
    ]
    columns = {
        "id": ids,
        "input_length": frames_of_samples(samples),
        "target_length": np.array([len(text) for text in texts]),
        "text": texts,
    }
    return Corpus(
        table=tables.updated(None, columns | for_table({"speaker": voices})),
        source=_JoinedWords(strings(voices), strings(texts)),
        name=f"demo speech, {split} (synthetic)",
        target_unit="characters",
    )


def translation(split: str = "train") -> Corpus:
    """Synthetic robot commands from English to German."""
    require_choice("demo split", split, _SPLITS)
    source, target = (
        (bundled("data") / "translation" / f"{split}.{language}").read_text("utf-8").splitlines()
        for language in ("en", "de")
    )
    name = f"demo translation, {split} (synthetic)"
    return Corpus.from_source(TextSource(strings(source)), texts=target, name=name)


def text(split: str = "train") -> Corpus:
    """The transcripts of `speech`, for a language model."""
    texts = speech(split).texts
    assert texts is not None
    return Corpus.from_source(TextSource(texts), name=f"demo text, {split} (synthetic)")


def lengths(name: str, size: int | None = None, *, seed: int = 0) -> Corpus:
    """Lengths drawn from the histogram of a real corpus, as many as it has unless `size` is given.

    `name` is "librispeech" (train-clean-100, without targets), "librispeech-dev", "ami",
    "commonvoice" or "multi30k".
    """
    name = str(name).lower()
    require_choice("length profile", name, _PROFILES)
    histogram = json.loads((bundled("data") / "lengths" / f"{name}.json").read_text())
    rng = np.random.default_rng(require_int("seed", seed, 0))
    every = np.repeat(np.arange(len(histogram["counts"])), histogram["counts"])
    cell = rng.permutation(every) if size is None else rng.choice(every, require_int("size", size))
    drawn = []
    for edges, bins in zip(histogram["edges"], histogram["cells"], strict=True):
        low, high = np.array(edges[:-1])[bins], np.array(edges[1:])[bins]
        drawn.append(rng.integers(low[cell], high[cell]))
    return dataclasses.replace(
        Corpus.from_lengths(*drawn, unit=histogram["unit"]),
        name=f"{name} lengths (drawn from a histogram)",
        target_unit="characters" if histogram["unit"] == "frames" else "words",
    )


def named(name: str) -> Corpus:
    """The corpus that "demo:NAME" stands for in place of a path."""
    corpora = {
        f"{make.__name__}{suffix}": functools.partial(make, split)
        for make in (speech, translation, text)
        for suffix, split in (("", "train"), ("-test", "test"))
    }
    require_choice("demo corpus", name, [*corpora, *_PROFILES])
    return corpora[name]() if name in corpora else lengths(name)


@dataclass(frozen=True, eq=False)
class _JoinedWords(Source):
    kind = "audio"
    voices: Strings
    texts: Strings

    def __len__(self) -> int:
        return len(self.texts)

    def header(self, row: int) -> None:
        """It is made, not stored, so there is nothing to check."""

    def read(self, rows: Ints) -> list[Floats]:
        return [self._audio(row) for row in rows.tolist()]

    def _audio(self, row: int) -> Floats:
        voice, rng = self.voices[row], np.random.default_rng(row)
        pause = np.zeros(_PAUSE, np.float32)
        parts = [pause]
        for word in self.texts[row].split():
            start, size = _spans()[voice][word]
            parts += [_recording(voice)[start : start + size] * rng.uniform(0.6, 1), pause]
        joined = np.concatenate(parts)
        noisy: Floats = joined + (rng.random(len(joined), np.float32) - 0.5) * 0.004
        return noisy


@functools.cache
def _spans() -> dict[str, dict[str, list[int]]]:
    """For each voice and word, its first sample and its length."""
    return dict(json.loads((bundled("data") / "speech" / "words.json").read_text()))


@functools.cache
def _recording(voice: str) -> Floats:
    import soundfile

    return np.asarray(
        soundfile.read(bundled("data") / "speech" / f"{voice}.opus", dtype="float32")[0]
    )
