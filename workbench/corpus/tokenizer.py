"""Tokenizers: SentencePiece models, and plain vocabularies of words or characters."""

import collections
import functools
import io
import itertools
import json
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError, require_choice, require_int
from workbench.files import PathLike, require_version, write_whole

_VERSION = 1
_WORD_START = "▁"
_LONGEST_PIECE = 32
# Not str.split, since a no-break space can be a token.
_FIELD = re.compile(r"[^ \t\r]+")
_MARKS = {
    "bos": ("<s>", "<bos>", "<sos>", "<sos/eos>"),
    "eos": ("<e>", "</s>", "<eos>", "<sos/eos>"),
    "pad": ("<pad>",),
}


class Tokenizer(ABC):
    """Text to ids and back. Get one from `Tokenizer.train` or `Tokenizer.load`.

    ``len(tokenizer)`` is the size of the vocabulary. `bos`, `eos` and `pad` are the ids of the
    start, end and padding marks of translation; those that the vocabulary lacks follow its last id.
    """

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = tuple(tokens)
        self._ids = {token: i for i, token in reversed(list(enumerate(tokens)))}
        #: Ids in use, the marks included.
        self.size_with_marks = len(tokens)
        self.bos, self.eos, self.pad = (self._mark(names) for names in _MARKS.values())

    def _mark(self, names: Sequence[str]) -> int:
        for name in names:
            if name in self._ids:
                return self._ids[name]
        self.size_with_marks += 1
        return self.size_with_marks - 1

    @staticmethod
    def train(texts: Iterable[str], size: int | None = None, *, kind: str = "bpe") -> "Tokenizer":
        """Learn at most `size` tokens from `texts`. Id 0 is the unknown token and CTC's blank.

        `kind` is "bpe" or "unigram" (SentencePiece, 1,000 tokens by default), or "word" or "char"
        (the most frequent ones, all by default).
        """
        require_choice("tokenizer kind", kind, ("bpe", "unigram", "word", "char"))
        size = None if size is None else require_int("tokenizer size", size, 2)
        if kind in ("bpe", "unigram"):
            return _SentencePiece.learn(texts, size or 1000, kind)
        counts: collections.Counter[str] = collections.Counter()
        texts = iter(texts)
        while chunk := list(itertools.islice(texts, 10_000)):
            counts.update(
                _characters("".join(chunk)) if kind == "char" else " ".join(chunk).split()
            )
        counts.pop("<unk>", None)
        ranked = sorted(counts, key=lambda token: (-counts[token], token))
        return _Vocabulary(["<unk>", *ranked][:size], kind)

    @staticmethod
    def load(path: PathLike) -> "Tokenizer":
        """Open a SentencePiece model, a saved tokenizer, or a vocabulary file.

        A vocabulary file has one token a line, in the order of their ids. A second column of 0, 1,
        2… or 1, 2, 3… is taken as the ids (Kaldi, ESPnet); any other, such as counts, is ignored.
        A ``.json`` vocabulary is a list of tokens, or an object of their ids.
        """
        try:
            content = Path(path).expanduser().read_bytes()
        except OSError as error:
            raise WorkbenchError(f"cannot open tokenizer {path}: {error.strerror}") from error
        try:
            if content.startswith(b'{"version"'):
                saved = json.loads(content)
                require_version(path, saved["version"], _VERSION)
                return _Vocabulary(saved["tokens"], saved["kind"])
            if Path(path).suffix == ".json":
                return vocabulary(_in_order_of_ids(json.loads(content)))
            if Path(path).suffix == ".model" or (content.startswith(b"\n") and b"\x15" in content):
                return _SentencePiece(content)
        except (RuntimeError, ValueError, KeyError, TypeError) as error:
            raise WorkbenchError(f"{path} is damaged or is not a tokenizer: {error}") from error
        return _Vocabulary.from_file(Path(path).expanduser())

    def save(self, path: PathLike) -> None:
        write_whole(path, self.to_bytes())

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return f"<Tokenizer: {len(self):,} tokens>"

    def normalize(self, text: str) -> str:
        """`text` as this tokenizer would write it, which is how references are scored."""
        return " ".join(text.split())

    def encode_array(self, text: str) -> NDArray[np.int64]:
        return np.array(self.encode(text), np.int64)

    def encode_all(self, texts: Sequence[str]) -> Iterator[list[int]]:
        return map(self.encode, texts)

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The ids of `text`, without start and end marks."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`. Marks and padding are left out."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """What `save` writes."""

    def _real(self, ids: Iterable[int]) -> list[int]:
        marks = (self.bos, self.eos, self.pad)
        return [i for i in map(int, ids) if 0 <= i < len(self) and i not in marks]


def _in_order_of_ids(listed: object) -> list[str]:
    if isinstance(listed, dict):
        if sorted(listed.values()) != list(range(len(listed))):
            raise ValueError("its ids must count from 0 without a gap")
        listed = sorted(listed, key=listed.__getitem__)
    if not (listed and isinstance(listed, list) and all(isinstance(t, str) for t in listed)):
        raise ValueError("expected a list of tokens, or an object of their ids")
    return listed


def _code_points(text: str) -> NDArray[np.int32]:
    return np.frombuffer(text.encode("utf-32", "replace"), np.int32, -1, 4)  # after the BOM


def _characters(text: str) -> dict[str, int]:
    counts = np.bincount(_code_points(text))
    return {chr(code): int(counts[code]) for code in np.flatnonzero(counts)}


def vocabulary(tokens: Sequence[str], kind: str | None = None) -> Tokenizer:
    """A tokenizer with these tokens at these ids. They show whether they are letters or words."""
    plain = [token for token in tokens if not (token.startswith("<") and token.endswith(">"))]
    if kind is None and all(len(token) == 1 for token in plain):
        space = next((s for s in (" ", "<space>", _WORD_START, "|") if s in tokens), None)
        # Chinese and Japanese are spelt in characters without any token for a space.
        if space or any(unicodedata.east_asian_width(token) == "W" for token in plain):
            return _Vocabulary([" " if token == space else token for token in tokens], "char")
    pieces = any(token.startswith(_WORD_START) for token in plain)
    return _Vocabulary(tokens, kind or ("piece" if pieces else "word"))


class _Vocabulary(Tokenizer):
    def __init__(self, tokens: Sequence[str], kind: str) -> None:
        super().__init__(tokens if "<unk>" in tokens else [*tokens, "<unk>"])
        self._kind = kind
        self._unknown = self._ids["<unk>"]

    @classmethod
    def from_file(cls, path: Path) -> Tokenizer:
        from workbench.storage.lines import read_rows

        rows = [fields for line in read_rows(path) if (fields := _FIELD.findall(line))]
        if not rows:
            raise WorkbenchError(f"{path} is empty; a vocabulary has one token a line")
        tokens = [row[0] for row in rows]
        if [row[1:] for row in rows] == [[str(i + 1)] for i in range(len(rows))]:
            tokens.insert(0, "<blank>")
        return vocabulary(tokens)

    def encode(self, text: str) -> list[int]:
        tokens: Iterable[str] = text if self._kind == "char" else text.split()
        if self._kind == "piece" and _WORD_START not in text:
            tokens = (piece for word in tokens for piece in self._pieces(_WORD_START + word))
        return [self._ids.get(token, self._unknown) for token in tokens]

    def encode_array(self, text: str) -> NDArray[np.int64]:
        if self._kind != "char":
            return super().encode_array(text)
        return self._by_code_point.take(_code_points(text), mode="clip")

    @functools.cached_property
    def _by_code_point(self) -> NDArray[np.int64]:
        """Each character's id. The last entry stands for every higher code point."""
        ids = {ord(token): i for token, i in self._ids.items() if len(token) == 1}
        table = np.full(max(ids, default=0) + 2, self._unknown, np.int64)
        table[list(ids)] = list(ids.values())
        return table

    def _pieces(self, word: str) -> Iterator[str]:
        """The longest known piece first: a vocabulary alone does not hold its merge rules."""
        while word:
            sizes = range(min(len(word), _LONGEST_PIECE), 1, -1)
            size = next((size for size in sizes if word[:size] in self._ids), 1)
            yield word[:size]
            word = word[size:]

    def decode(self, ids: Iterable[int]) -> str:
        text = (" " if self._kind == "word" else "").join(self.tokens[i] for i in self._real(ids))
        return text.replace(_WORD_START, " ").strip() if self._kind == "piece" else text

    def to_bytes(self) -> bytes:
        saved = {"version": _VERSION, "kind": self._kind, "tokens": self.tokens}
        return json.dumps(saved, ensure_ascii=False).encode()


class _SentencePiece(Tokenizer):
    def __init__(self, model: bytes) -> None:
        import sentencepiece

        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)
        super().__init__([self._processor.id_to_piece(i) for i in range(len(self._processor))])
        # To a model without capitals, every capital would be an unknown token.
        self._lower = all(token == token.lower() for token in self.tokens if token[0] != "<")

    @classmethod
    def learn(cls, texts: Iterable[str], size: int, kind: str) -> "_SentencePiece":
        import sentencepiece

        sentences = [line for text in texts if (line := " ".join(text.split()))]
        if not sentences:
            raise WorkbenchError("cannot train a tokenizer: every text is empty")
        needed = len(set().union(" ", *sentences)) + 1
        if size < needed:
            raise WorkbenchError(
                f"a tokenizer of {size} tokens cannot hold the {needed - 1} distinct characters "
                f"of these texts; raise its size to at least {needed}"
            )
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences[:: 1 + len(sentences) // 2_000_000]),
            model_writer=model,
            model_type=kind,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            max_sentence_length=1 << 20,
            unk_id=0,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model.getvalue())

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self._model,)

    def normalize(self, text: str) -> str:
        return super().normalize(text.lower() if self._lower else text)

    def encode(self, text: str) -> list[int]:
        return list(self._processor.encode(self.normalize(text)))

    def encode_all(self, texts: Sequence[str]) -> Iterator[list[int]]:
        for start in range(0, len(texts), 20_000):
            yield from self._processor.encode([*map(self.normalize, texts[start : start + 20_000])])

    def decode(self, ids: Iterable[int]) -> str:
        unknown = self._processor.unk_id()
        return str(self._processor.decode([i for i in self._real(ids) if i != unknown]))

    def to_bytes(self) -> bytes:
        return self._model
