"""The file of an index: arrays end to end, and the objects that they belong to as JSON.

Only the classes listed here can be in one, so opening it runs nothing of its own choosing. Nor can
it allow commands that the present call does not.
"""

import dataclasses
import json
from typing import Any, BinaryIO

import msgspec
import numpy as np

from workbench import lazy
from workbench.arrays import Ragged
from workbench.corpus.columns import Columns
from workbench.corpus.corpus import Corpus
from workbench.corpus.joining import Joined
from workbench.corpus.manifests import shard_sources, sources
from workbench.corpus.manifests.paths import Locator
from workbench.corpus.origin import Origin
from workbench.corpus.sources import TextSource
from workbench.corpus.token_ids import Spelt
from workbench.features.fbank import Filterbank
from workbench.messages import Message, Part
from workbench.storage import cache
from workbench.storage.arrow import ColumnShard
from workbench.storage.shards import Shard
from workbench.storage.tar import GzippedTar
from workbench.text.tokenizer import Tokenizer, from_saved

_CLASSES: dict[str, Any] = {
    one.__name__: one
    for one in (
        *(Corpus, Columns, Origin, Filterbank, Ragged, Locator, Shard, GzippedTar, ColumnShard),
        *(lazy.Encoded, lazy.Picked, lazy.Chained, lazy.Numbered, Spelt, Joined, TextSource),
        *(sources.StoredAudio, sources.StoredMatrices, sources.LilcomMatrices),
        *(shard_sources.Places, shard_sources.ShardAudio, shard_sources.ShardMatrices),
    )
}


class UnstorableError(Exception):
    pass


def write(path: str, source: str, recipe: str, value: object) -> None:
    with cache.writing(path) as file:
        writer = _Writer(file)
        writer.add(value)
        cache.seal(file, source, recipe=recipe, nodes=writer.nodes, sum=writer.sum)


def read(path: str, recipe: str, allow_commands: bool) -> Any:
    """What was written with this recipe. Strings come back undecoded, and arrays read-only."""
    with open(path, "rb") as file:
        if (description := cache.description_of(file))["recipe"] != recipe:
            raise LookupError(recipe)
        # Not mapped: that keeps a file open, and kills the process if another machine removes it.
        size = cache.content_bytes(file)
        file.seek(0)
        content = np.fromfile(file, np.uint8, size).data.toreadonly()
    if _sum_of(content) != description["sum"]:
        raise ValueError(f"{path} is damaged")
    made: list[Any] = []

    def value(one: Any) -> Any:
        return made[one[0]] if type(one) is list else one

    for kind, *parts in description["nodes"]:
        if kind == "array":
            made.append(np.frombuffer(content, *parts))
        elif kind == "tuple":
            made.append(tuple(map(value, parts)))
        elif kind == "message":
            made.append(Message(*msgspec.convert(parts, list[Part])))
        elif kind == "tokenizer":
            made.append(from_saved(path, json.loads(parts[0])))
        else:
            fields = {name: value(one) for name, one in parts[0].items()}
            if fields.get("allow_commands") and kind == "Locator" and not allow_commands:
                raise ValueError(f"{path} allows commands")
            made.append(fields if kind == "dict" else _CLASSES[kind](**fields))
    return made[-1]


def _sum_of(content: memoryview) -> int:
    """Of its 64-bit words. A CRC would take longer than all the rest of opening an index."""
    whole = len(content) // 8
    total = int(np.frombuffer(content, "<u8", whole).sum())
    return (total + int.from_bytes(content[8 * whole :], "little")) % 2**64


class _Writer:
    """A node comes after those that it refers to, by a list that holds their number."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._seen = file, dict[int, tuple[object, int]]()
        self.nodes: list[Any] = []
        self.sum = 0

    def add(self, value: object) -> Any:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if id(value) not in self._seen:
            self.nodes.append(self._node(value))
            self._seen[id(value)] = value, len(self.nodes) - 1
        return [self._seen[id(value)][1]]

    def _write(self, content: bytes | memoryview) -> None:
        view, spare = memoryview(content), -self._file.tell() % 8
        # Its first bytes are the high ones of a word that has begun.
        self.sum += (int.from_bytes(view[:spare], "little") << 8 * (-spare % 8)) + _sum_of(
            view[spare:]
        )
        self.sum %= 2**64
        self._file.write(content)

    def _node(self, value: Any) -> list[Any]:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufT":
            self._write(bytes(-self._file.tell() % 8))
            start = self._file.tell()
            if value.dtype.kind != "T":
                self._write(np.ascontiguousarray(value).view(np.uint8).data)
                return ["array", value.dtype.str, len(value), start]
            starts = lazy.Encoded.write(value, self._write)
            self.nodes.append(["array", "u1", self._file.tell() - start, start])
            return ["Encoded", {"content": [len(self.nodes) - 1], "starts": self.add(starts)}]
        if isinstance(value, Message):
            return ["message", *msgspec.to_builtins(value.parts)]
        if isinstance(value, Tokenizer):
            return ["tokenizer", value.to_bytes().decode()]
        if isinstance(value, tuple):
            return ["tuple", *map(self.add, value)]
        if isinstance(value, dict):
            return ["dict", {name: self.add(one) for name, one in value.items()}]
        if _CLASSES.get(name := type(value).__name__) is not type(value):
            raise UnstorableError(name)
        fields = {
            field.name: value._texts if field.name == "texts" else getattr(value, field.name)
            for field in dataclasses.fields(value)
            if field.init
        }
        defaults = {field.name for field in dataclasses.fields(value) if field.default is None}
        kept = {k: self.add(x) for k, x in fields.items() if x is not None or k not in defaults}
        return [name, kept]
